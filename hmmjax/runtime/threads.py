"""Worker threads. Compiled programs and NumPy release the interpreter lock, so the threads run concurrently."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import count, islice

from hmmjax.runtime.devices import DeviceSelection, eager_float64, get_selection, is_cpu_selected, use_selection

_WORKERS_PER_ACCELERATOR = 4  # Some workers process results on the host while another one's program runs.


class _WorkerState(threading.local):
    index = 0
    is_active = False
    cancellation: threading.Event | None = None


_worker = _WorkerState()


def get_worker_count() -> int:
    """Return how many tasks `map_parallel` would run at once from this thread."""
    if _worker.is_active:
        return 1
    if is_cpu_selected():
        return os.process_cpu_count() or 1
    return _WORKERS_PER_ACCELERATOR * len(get_selection().devices)


@contextmanager
def run_as_worker(cancellation: threading.Event | None = None) -> Iterator[None]:
    """Keep nested parallel work on this thread. That work raises `CancelledError` once `cancellation` is set."""
    previous = _worker.is_active, _worker.cancellation
    _worker.is_active, _worker.cancellation = True, cancellation
    try:
        with eager_float64():
            yield
    finally:
        _worker.is_active, _worker.cancellation = previous


@cache
def _get_pool(worker_count: int) -> ThreadPoolExecutor:
    indices = count()
    return ThreadPoolExecutor(worker_count, "hmmjax", initializer=lambda: setattr(_worker, "index", next(indices)))


def _call_on_worker[Item, Result](
    function: Callable[[Item], Result], item: Item, selection: DeviceSelection, cancellation: threading.Event
) -> Result:
    devices = [selection.devices[_worker.index % len(selection.devices)]]
    with use_selection(DeviceSelection(devices, selection.for_small_jobs, devices)), run_as_worker(cancellation):
        return function(item)


def _call_inline[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    if _worker.cancellation is not None and _worker.cancellation.is_set():
        raise CancelledError
    with eager_float64():
        return function(item)


def map_as_completed[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[tuple[int, Result]]:
    """Yield the index and result of each item in order of completion. At most two items per worker are pending."""
    worker_count = get_worker_count()
    if len(items) == 1 or worker_count == 1:
        yield from enumerate(_call_inline(function, item) for item in items)
        return
    pool, selection = _get_pool(worker_count), get_selection()
    remaining, cancellation = enumerate(items), threading.Event()
    pending: dict[Future[Result], int] = {}
    try:
        while True:
            for index, item in islice(remaining, 2 * worker_count - len(pending)):
                pending[pool.submit(_call_on_worker, function, item, selection, cancellation)] = index
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    finally:
        cancellation.set()
        for future in pending:
            future.cancel()


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function(item)` for each item, computed on the worker threads."""
    results = dict(map_as_completed(function, items))
    return [results[index] for index in range(len(items))]


def split_evenly(item_count: int, max_size: int, min_size: int = 1) -> list[slice]:
    """Return slices of at most `max_size` items: one or more per worker, if each then has at least `min_size`."""
    worker_count = min(get_worker_count(), max(1, item_count // min_size))
    part_count = min(item_count, worker_count * -(-item_count // (max_size * worker_count)))
    return [slice(item_count * part // part_count, item_count * (part + 1) // part_count) for part in range(part_count)]
