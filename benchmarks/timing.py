"""Timing and tables for the benchmarks."""

import os
import platform
import time
from importlib.metadata import version

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def timed(call, repeats=3):
    """The result of `call`, the seconds of its first run, and the median seconds of the later ones."""
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    return result, seconds[0], sorted(seconds[1:] or seconds)[repeats // 2]


def print_heading(packages, *columns):
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    print(f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}, {versions}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
