"""The peak memory added by feeding a 200 MB uint8 one-hot to a TensorFlow float32 placeholder.

    python benchmarks/library_memory.py

Each way of feeding runs in a process of its own. It reads the peak resident size from Linux's /proc, and
exits with 1 if `batches` adds 100 MB or more.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROWS, WINDOW, VOCABULARY, BATCH_SIZE = 20_000, 100, 100, 256
WAYS = ("fed whole", "conformed whole", "sliced by hand", "batches", "batches, shuffled")


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def added_by(way):
    import numpy
    import tensorflow.compat.v1 as tf

    from tensorsan import batches, conform

    tf.disable_eager_execution()
    onehot = numpy.eye(VOCABULARY, dtype="uint8")[
        numpy.random.default_rng(0).integers(0, VOCABULARY, (ROWS, WINDOW))
    ]
    placeholder = tf.placeholder(tf.float32, [None, WINDOW, VOCABULARY])
    total = tf.reduce_sum(placeholder)
    feeds = {
        "fed whole": lambda: [onehot],
        "conformed whole": lambda: [conform(onehot, placeholder)],
        "sliced by hand": lambda: (
            onehot[start : start + BATCH_SIZE] for start in range(0, ROWS, BATCH_SIZE)
        ),
        "batches": lambda: batches(onehot, BATCH_SIZE, like=placeholder),
        "batches, shuffled": lambda: batches(onehot, BATCH_SIZE, like=placeholder, shuffle=True, seed=0),
    }
    with tf.Session() as session:
        session.run(total, {placeholder: onehot[:1]})
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
        before = megabytes("VmRSS")
        ones = sum(session.run(total, {placeholder: feed}) for feed in feeds[way]())
    assert ones == ROWS * WINDOW
    return megabytes("VmHWM") - before


def main():
    if len(sys.argv) > 1:
        print(added_by(sys.argv[1]))
        return 0
    added = {}
    for way in WAYS:
        environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
        done = subprocess.run(
            [sys.executable, __file__, way], env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        added[way] = float(done.stdout)
        print(f"{way:18} {added[way]:7,.0f} MB")
    return 0 if max(added["batches"], added["batches, shuffled"]) < 100 else 1


if __name__ == "__main__":
    sys.exit(main())
