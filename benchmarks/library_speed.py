"""How long `conform` takes beside the helpers it replaces, as ratios within one run.

    python benchmarks/library_speed.py

Exits with 1 if `conform` misses a target on a batch that needs no converting.
"""

import statistics
import sys
import time
import timeit

import torch
from accelerate.utils import send_to_device
from lightning.fabric.utilities import move_data_to_device

from tensorsan import conform

ROUNDS = 41
ROUND_SECONDS = 0.01


def flat_batch(dtype=torch.float32):
    return {
        "x": torch.ones(32, 16, dtype=dtype),
        "mask": torch.ones(32, 16).bool(),
        "y": torch.ones(32).long(),
    }


def nested_batch():
    """50 tensors, three levels deep."""
    return {
        f"view{view}": {
            "maps": [torch.ones(8, 4) for _ in range(8)],
            "pair": (torch.ones(8), torch.arange(8)),
        }
        for view in range(5)
    }


def measure(statements, names):
    """CPU seconds a call for each statement, one figure a round. The statements take turns."""
    timers = {
        label: timeit.Timer(code, timer=time.process_time, globals=names)
        for label, code in statements.items()
    }
    counts = {
        label: max(1, int(ROUND_SECONDS / (timer.timeit(200) / 200))) for label, timer in timers.items()
    }
    rounds = {label: [] for label in timers}
    for _ in range(ROUNDS):
        for label, timer in timers.items():
            rounds[label].append(timer.timeit(counts[label]) / counts[label])
    return rounds


def compare(title, batch, model, rivals):
    """Print conform's time over each rival's. `rivals` maps a label to its code and the ratio allowed."""
    calls = {call.__name__: call for call in (conform, send_to_device, move_data_to_device)}
    names = {**calls, "torch": torch, "batch": batch, "model": model, "device": torch.device("cpu")}
    statements = {"conform": "conform(batch, model)", **{label: code for label, (code, _) in rivals.items()}}
    rounds = measure(statements, names)
    print(f"{title}: conform takes {statistics.median(rounds['conform']) * 1e6:.2f} us")
    held = True
    for label, (_, allowed) in rivals.items():
        ratio = statistics.median(
            ours / theirs for ours, theirs in zip(rounds["conform"], rounds[label], strict=True)
        )
        missed = allowed is not None and ratio > allowed
        held &= not missed
        verdict = f"  MISSED: the target is {allowed}" if missed else ""
        print(f"  {label:14} {statistics.median(rounds[label]) * 1e6:8.2f} us   ratio {ratio:.2f}{verdict}")
    return held


def main():
    torch.set_num_threads(1)
    small = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    large = torch.nn.Transformer(16, 2, dim_feedforward=16, batch_first=True)
    helpers = {
        "accelerate": ("send_to_device(batch, device)", 1),
        "Lightning": ("move_data_to_device(batch, device)", 1),
    }
    by_hand = {"comprehension": ("{key: value.to(device) for key, value in batch.items()}", 2)}
    casting = "{k: v.to(device, torch.float32 if v.is_floating_point() else None) for k, v in batch.items()}"
    held = [
        compare("dict of 3, MLP", flat_batch(), small, helpers | by_hand),
        compare("dict of 3, Transformer", flat_batch(), large, helpers | by_hand),
        compare("nested 50, MLP", nested_batch(), small, helpers),
    ]
    for name, model in {"MLP": small, "Transformer": large}.items():
        rivals = {"comprehension": (casting, None)}
        compare(
            f"dict of 3 with a float64 to check and cast, {name}", flat_batch(torch.float64), model, rivals
        )
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
