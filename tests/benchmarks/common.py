"""The benchmarks' shared code. Each is a script: `python tests/benchmarks/NAME.py DATA [PART...]`."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' helpers

BENCHMARKS = {}
EXECUTABLE = Path(sys.executable).with_name("tj-skeleton")


def register_benchmark(function):
    """Register `function(data_directory, temporary_directory)` as a part of the script.

    The part's name is the function's, without a leading `score_` or `time_`.
    """
    BENCHMARKS[re.sub("^(score|time)_", "", function.__name__)] = function
    return function


def run_benchmarks():
    if len(sys.argv) < 2 or set(sys.argv[2:]) - BENCHMARKS.keys():
        sys.exit(f"usage: {sys.argv[0]} DATA [{' | '.join(BENCHMARKS)} ...]")
    for name in sys.argv[2:] or BENCHMARKS:
        print(f"## {name}", flush=True)
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[name](Path(sys.argv[1]).absolute(), Path(temporary_directory))


def time_alternately(*functions, repeats=7):
    """Return the median seconds of each function. They run in turn, after one warm-up round."""
    durations = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, seconds in zip(functions, durations, strict=True):
            start = time.perf_counter()
            function()
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in durations]


def measure_command(*command, environment=None):
    """Return a command's seconds, and the peak gigabytes of its largest process."""
    # A child's peak memory starts from its parent's size, so a small parent starts it.
    parent = "import resource as r, subprocess as s, sys, time; t = time.perf_counter(); "
    parent += "s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
    parent += "print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss * 1024e-9)"
    process = subprocess.run(
        [sys.executable, "-c", parent, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | (environment or {}),
    )
    if process.returncode:
        sys.exit(process.stderr)
    return tuple(map(float, process.stdout.split()))


def print_metrics(label, **metrics):
    text = ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in metrics.items()
    )
    print(f"{label}: {text}", flush=True)
