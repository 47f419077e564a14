"""Chunks on Dask workers. Settings go out and results come back over the network, so no disk is shared."""

import functools
import json
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

from hmmjax.errors import InputError
from hmmjax.version import __version__

# The scheduler imports this module to read its tasks, and has no use for JAX.
if TYPE_CHECKING:
    from hmmjax.studies.chunks import Span
    from hmmjax.studies.config import Scenario
    from hmmjax.studies.jobs import Job
    from hmmjax.studies.plans import Functions, Plan

_QUEUED = 3  # chunks for each of the workers' threads


@functools.lru_cache(maxsize=8)
def _planned(settings: str) -> tuple["Scenario", "Plan"]:
    from hmmjax.studies.config import scenarios
    from hmmjax.studies.plans import make_plan

    (scenario,) = scenarios(json.loads(settings))
    return scenario, make_plan(scenario)


def _study_chunk(version: str, settings: str, span: tuple[int, int, int], functions: "Functions") -> bytes:
    """Runs on a worker, whose process keeps the compiled programs for later chunks."""
    if version != __version__:
        raise InputError(f"A worker has hmmjax {__version__}, not {version}. Install the same version everywhere.")
    from hmmjax.runtime.threads import run_as_worker
    from hmmjax.studies.chunks import Span
    from hmmjax.studies.jobs import chunk_of

    with run_as_worker():
        return chunk_of(*_planned(settings), Span(*span), functions)


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    """A client of the caller's is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: pip install 'hmmjax[cluster]'.") from None
    if isinstance(client, Client):
        yield client
        return
    if not isinstance(client, str) or not client.strip():
        raise InputError(f"client must be a Dask client or a scheduler's address, not {client!r}.")
    try:
        own = Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {client}: {error}.") from error
    with own:
        yield own


def on_workers(client: Any, job: "Job", missing: list["Span"], chunk: int | None) -> Generator[tuple["Span", bytes]]:
    """Each chunk as it is finished. Workers may join and leave: the scheduler reruns what a lost one held."""
    with _connected(client) as client:
        from distributed import KilledWorker, as_completed

        def threads() -> int:
            return sum(client.nthreads().values())

        if not threads():
            warnings.warn("The scheduler has no workers yet. The study begins when one joins.", stacklevel=4)
        waiting = iter(job.in_chunks(missing, max(1, threads()), chunk))
        finished = as_completed(loop=client.loop)
        running: dict[Any, Span] = {}
        try:
            while True:
                for span in islice(waiting, max(0, _QUEUED * max(1, threads()) - len(running))):
                    settings = json.dumps(job.scenarios[span.scenario].settings.model_dump(exclude_defaults=True))
                    future = client.submit(_study_chunk, __version__, settings, tuple(span), job.functions, pure=False)
                    running[future] = span
                    finished.add(future)
                if not running:
                    return
                future = next(finished)
                content = future.result()
                yield running.pop(future), content
        except KilledWorker as error:
            raise InputError(
                "One chunk ended several workers in turn. Give them more memory, or a smaller chunk, and run again."
            ) from error
        except (CancelledError, OSError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(f"The Dask cluster failed ({cause}). Run again to resume.") from error
        finally:
            for future in running:
                future.release()
