"""Whole processes that fit two normal states to a file of 500 rows, beside a statsmodels script that does the same."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_heading, print_row

REPEATS = 5
STATSMODELS = """
import pandas as pd
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
print(MarkovRegression(pd.read_csv("y.csv")["y"], 2, switching_variance=True).fit().summary())
"""
SCRIPT = """
import pandas as pd
import hmmjax as hj
print(hj.fit(hj.HMM(hj.Normal(), 2), pd.read_csv("y.csv")["y"]).summary())
"""
COMMAND = "-m", "hmmjax", "fit", "y.csv", "--family", "normal"
JOBS = {  # The arguments, and whether the compilation cache is kept from run to run.
    "statsmodels script": (("-c", STATSMODELS), False),
    "`hmmjax fit`, cache filled": (COMMAND, True),
    "`hmmjax fit`, first run": (COMMAND, False),
    "script with a first `hj.fit`": (("-c", SCRIPT), False),
    "`hmmjax --help`": (("-m", "hmmjax", "--help"), False),
}


def write_series(path):
    generator, state, lines = random.Random(1), 0, ["y"]
    for _ in range(500):
        state ^= generator.random() < 0.2
        lines.append(f"{generator.gauss(3 * state, 1):.4f}")
    path.write_text("\n".join(lines))


def measure(arguments, keeps_cache, folder):
    """Wall seconds, CPU seconds and peak megabytes. It needs Linux, for the cache's place and the unit of memory."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("XLA_", "JAX_", "HMMJAX", "PYTHONDONT"))
    }
    environment["XDG_CACHE_HOME"] = f"{folder}/cache" if keeps_cache else tempfile.mkdtemp(dir=folder)
    started = time.perf_counter()
    with open(f"{folder}/output", "w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path(folder, "output").read_text())
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(repeats):
    with tempfile.TemporaryDirectory() as folder:
        write_series(Path(folder, "y.csv"))
        # The first round is not counted: it fills the caches of programs, bytecode and files.
        rounds = [[measure(*job, folder) for job in JOBS.values()] for _ in range(1 + repeats)][1:]
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
    print_heading(["jax", "statsmodels"], "Process", "Wall time", "Ratio", "CPU time", "Ratio", "Peak memory")
    for name, (wall, cpu, memory) in zip(JOBS, medians, strict=True):
        ratios = f"{wall / medians[0][0]:.2f}", f"{cpu / medians[0][1]:.2f}"
        print_row(name, f"{wall:.2f} s", ratios[0], f"{cpu:.2f} s", ratios[1], f"{memory:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else REPEATS)
