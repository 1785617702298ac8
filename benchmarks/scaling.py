"""Programs of any size, to show how tensorsan's own time and memory grow."""

MAIN = """
import time, numpy
def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
import warm_up
before = time.process_time(), megabytes()
import work
print(time.process_time() - before[0], megabytes() - before[1])
"""


def prepare(folder, source):
    (folder / "main.py").write_text(MAIN)
    (folder / "warm_up.py").write_text(findings(1))
    (folder / "work.py").write_text(source)


def source_lines(count):
    """Functions that each run once, and assignments that all bind the same name."""
    block = "def f{0}(x, k={0}):\n    y = np.tanh(x) * k\n    return y.sum() + len([k])\n"
    block += "n = n + 1\nx = x + f{0}(x) % n\n"
    return "import numpy as np\nx, n = np.ones(3), 0\n" + "".join(map(block.format, range(count // 5)))


def live_arrays(count):
    """Each array is made by a statement that is awake, and so has a tag."""
    lines = "".join(
        f"for _ in range(20): kept += [np.ones(2) * {n}, np.ones(2)]\n" for n in range(count // 40)
    )
    return "import numpy as np\nkept = []\n" + lines


def findings(count):
    return "import numpy as np\n" + "".join(f"x{n} = np.ones(2)\nx{n}.astype('int8')\n" for n in range(count))


PROGRAMS = (
    ("source: {:,} and {:,} lines", 1_000, source_lines),
    ("live arrays: {:,} and {:,}", 2_000, live_arrays),
    ("findings: {:,} and {:,}", 100, findings),
)
