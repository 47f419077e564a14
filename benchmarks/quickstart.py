"""The quickstart study's warm throughput: python benchmarks/quickstart.py [--replications 50000]

Each row is a process of its own. The share of time outside compiled programs is measured on one core.
"""

import argparse
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from timing import CORES, print_heading, print_row

CONFIG = tomllib.loads((Path(__file__).parents[1] / "configs" / "quickstart.toml").read_text())


def measure_study(replication_count):
    """Print the seconds of the study, and those spent inside compiled programs."""
    import jax

    import hmmjax as hj

    durations, call_executable = [], jax.stages.Compiled.__call__

    def time_executable(*arguments):
        started = time.perf_counter()
        result = jax.block_until_ready(call_executable(*arguments))
        durations.append(time.perf_counter() - started)
        return result

    jax.stages.Compiled.__call__ = time_executable
    for count in min(replication_count, 7000), replication_count:  # The first run compiles the same programs.
        durations.clear()
        started = time.perf_counter()
        hj.run_study(CONFIG | {"replications": count}, progress=False)
    print(time.perf_counter() - started, sum(durations))


def run_on_cores(core_count, replication_count):
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    command = [sys.executable, __file__, "--measure", "--replications", str(replication_count)]
    return map(float, subprocess.check_output(command, preexec_fn=lambda: os.sched_setaffinity(0, cores)).split())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=50_000, help="For each of the three scenarios.")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure_study(arguments.replications)
        sys.exit()
    total = 3 * arguments.replications
    print_heading(["jax"], "cores", "replications a second", "comparison")
    single, compiled = run_on_cores(1, arguments.replications)
    print_row(1, f"{total / single:,.0f}", f"{1 - compiled / single:.1%} of the time outside compiled programs")
    parallel, _ = run_on_cores(CORES, arguments.replications)
    print_row(CORES, f"{total / parallel:,.0f}", f"{single / parallel:.2f} times as fast")
