"""Running a study: whole, or in shards that are merged."""

import shutil
import tempfile
import weakref
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from hmmjax.errors import InputError, passes_on
from hmmjax.runtime.threads import get_worker_count, map_as_completed
from hmmjax.studies import cluster
from hmmjax.studies.chunks import Span
from hmmjax.studies.config import identity_of
from hmmjax.studies.folders import Folder, read_manifest
from hmmjax.studies.jobs import Config, Job
from hmmjax.studies.plans import Functions
from hmmjax.studies.store import Study
from hmmjax.version import __version__


def _locally(job: Job, missing: list[Span], chunk: int | None) -> Generator[tuple[Span, bytes]]:
    """A chunk to a thread, so that no core waits for another's bookkeeping."""
    spans = job.in_chunks(missing, get_worker_count(), chunk)
    yield from ((spans[place], content) for place, content in map_as_completed(job.compute, spans))


def _fill(job: Job, folder: Folder, wanted: list[Span], client: Any, chunk: int | None, progress: bool) -> None:
    """Compute and store what the folder lacks."""
    for span in wanted:
        folder.repair(span)
    missing = [gap for span in wanted for gap in folder.missing(span)]
    if not missing:
        return
    total, left = (sum(span.size for span in spans) for spans in (wanted, missing))
    finished = _locally(job, missing, chunk) if client is None else cluster.on_workers(client, job, missing, chunk)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=2, disable=not progress)
    with bar, job.select_device(), closing(finished):
        task = bar.add_task("Replications", total=total, completed=total - left)
        for span, content in finished:
            folder.add(span, content)
            bar.advance(task, span.size)


def _temporary(job: Job) -> Folder:
    """It lasts as long as the study that reads its replications from it."""
    folder = replace(job.folder("."), path=Path(tempfile.mkdtemp(prefix="hmmjax-")))
    weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
    return folder


@passes_on()
def run_study(
    config: Config,
    out: str | Path | None = None,
    *,
    functions: Functions | None = None,
    client: Any = None,
    chunk: int | None = None,
    progress: bool = True,
) -> Study:
    """Run the Monte Carlo study that a TOML file, a bundled config's name, or a dict of the same shape describes.

    Args:
        out: A folder for the replications and the tables. A run there resumes or extends what the folder holds, and
            never mixes with or replaces the results of a different config.
        functions: By name, those that the config's procedures of kind `"function"` use.
        client: A Dask client, or a scheduler's address, whose workers compute in place of this machine.
        chunk: The replications in a unit of work, which is the most that a crash costs a worker.
        progress: Whether to show a progress bar on standard error.
    """
    job = Job(config, functions)
    if out is None:
        folder = _temporary(job)
        _fill(job, folder, job.spans, client, chunk, progress)
        return job.study(folder)
    folder = job.folder(out)
    with folder.claimed(job.config, job.fingerprints):
        _fill(job, folder, job.spans, client, chunk, progress)
        folder.publish(study := job.study(folder))
    return study


@passes_on()
def run_shard(
    config: Config,
    out: str | Path,
    index: int,
    count: int,
    *,
    functions: Functions | None = None,
    client: Any = None,
    chunk: int | None = None,
    progress: bool = True,
) -> None:
    """Run one of `count` parts of a study, for `merge_shards` to join. The other arguments are those of `run_study`.

    Shards count from 0 or from 1. They may share one folder, at the same time.
    """
    job = Job(config, functions)
    wanted, folder = job.shard(index, count), job.folder(out)
    with folder.claimed(job.config, job.fingerprints, f"shard-{index % count}-of-{count}"):
        _fill(job, folder, wanted, client, chunk, progress)


def _copy(source: Folder, target: Folder, span: Span) -> None:
    gaps = target.missing(span)
    for chunk in source.listed(span.scenario):
        is_needed = any(chunk.start < gap.stop and gap.start < chunk.stop for gap in gaps)
        if is_needed and (content := source.content(span.scenario, chunk)) is not None:
            target.add(Span(span.scenario, chunk.start, chunk.stop), content)


def merge_shards(folders: str | Path | Sequence[str | Path], out: str | Path | None = None) -> Study:
    """Check that the shards' folders hold every replication of one study, and make its tables.

    The chunks are copied to `out`, which may be left out if all shards wrote to one folder.
    """
    paths = [Path(each).expanduser().absolute() for each in ([folders] if isinstance(folders, str | Path) else folders)]
    if len(paths) != 1 and (out is None or not paths):
        raise InputError("Give the one folder that the shards share, or their folders and another to merge them into.")
    manifests = [read_manifest(path) for path in paths]
    for path, manifest in zip(paths, manifests, strict=True):
        if not manifest:
            raise InputError(f"{path} is not the folder of a study or of a shard.")
        if manifest["identity"] != manifests[0]["identity"] or manifest["versions"].get("hmmjax") != __version__:
            raise InputError(f"{path} holds the results of a different config, function or version of hmmjax.")
    configs = {repr(manifest["config"]): manifest["config"] for manifest in manifests}
    job = max(map(Job, configs.values()), key=lambda job: sum(span.size for span in job.spans))
    fingerprints = manifests[0]["functions"]
    target = Folder(Path(out or paths[0]).expanduser().absolute(), identity_of(job.scenarios, fingerprints))
    with target.claimed(job.config, fingerprints):
        for span in job.spans:
            target.repair(span)
            for path in paths:
                _copy(Folder(path, target.identity), target, span)
        if gaps := [gap for span in job.spans for gap in target.missing(span)]:
            raise InputError(
                f"{sum(gap.size for gap in gaps):,} replications are missing or damaged, first {gaps[0].start:,} to "
                f"{gaps[0].stop - 1:,} of scenario {gaps[0].scenario}. Run their shards again, or run the whole study "
                f"on {target.path} to fill the gaps."
            )
        target.publish(study := job.study(target))
    return study
