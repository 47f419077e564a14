"""What a study would cost, from a short trial that stores nothing."""

import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from hmmjax.errors import passes_on
from hmmjax.estimation.description import counted
from hmmjax.runtime.devices import is_cpu_selected
from hmmjax.runtime.threads import get_worker_count, map_parallel
from hmmjax.studies.chunks import Span
from hmmjax.studies.jobs import Config, Job
from hmmjax.studies.plans import Functions

_LONG_TRIAL = 30.0  # seconds, beside which compilation is too little to be worth a second trial


@dataclass(frozen=True, repr=False)
class StudyEstimate:
    scenarios: int
    replications: int
    """Those still to run, over all scenarios."""
    seconds: float
    memory: int
    """The peak of this process during the trial, in bytes. It does not grow with the replications."""
    disk: int
    workers: int
    device: str

    def __repr__(self) -> str:
        return (
            f"The config is valid: {counted(self.scenarios, 'scenario')}, {self.replications:,} replications to run.\n"
            f"Time: roughly {timedelta(seconds=round(self.seconds))} on {counted(self.workers, self.device)}\n"
            f"Memory: {decimal(self.memory)}\nDisk: {decimal(self.disk)}"
        )


def _peak_memory() -> int:
    import resource  # not on every system

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _trial(job: Job, span: Span, chunk: int | None) -> tuple[float, float, float]:
    """Seconds and bytes for each replication, and the seconds of compilation, from one chunk on every worker."""
    parts = job.in_chunks([span], get_worker_count(), chunk)[: get_worker_count()]
    count = sum(part.size for part in parts)
    seconds: list[float] = []
    while len(seconds) < 2 and sum(seconds) < _LONG_TRIAL:
        started = time.perf_counter()
        size = sum(map(len, map_parallel(job.compute, parts)))
        seconds.append(time.perf_counter() - started)
    return seconds[-1] / count, size / count, max(0.0, seconds[0] - seconds[-1])


@passes_on()
def estimate_study(
    config: Config,
    out: str | Path | None = None,
    *,
    functions: Functions | None = None,
    shard: tuple[int, int] | None = None,
    chunk: int | None = None,
) -> StudyEstimate:
    """Check a config, and estimate what `run_study` or one shard would take on this machine.

    The scenarios with the least, the median and the most data are tried, and the others interpolated by their size.
    What `out` already holds is not counted.
    """
    job = Job(config, functions)
    folder, spans = job.folder(out or "."), job.spans if shard is None else job.shard(*shard)
    if out is not None:
        folder.check()
        spans = [gap for span in spans for gap in folder.missing(span)]
    spans = sorted((span for span in spans if span.size), key=lambda span: job.plans[span.scenario].steps)
    seconds = disk = 0.0
    with job.select_device():
        workers = get_worker_count(), "core" if is_cpu_selected() else "accelerator thread"
    if spans:
        steps, counts = np.array([(job.plans[span.scenario].steps, span.size) for span in spans]).T
        tried = sorted({0, len(spans) // 2, len(spans) - 1})
        with job.select_device():
            trials = np.array([_trial(job, spans[place], chunk) for place in tried])
        sizes = np.unique(steps[tried])
        means = np.array([trials[steps[tried] == size].mean(0) for size in sizes])
        seconds, disk = (counts @ np.interp(steps, sizes, each) for each in means.T[:2])
        seconds += trials[:, 2].sum()
    head = len(job.scenarios), sum(span.size for span in spans), float(seconds), _peak_memory(), int(disk)
    return StudyEstimate(*head, *workers)
