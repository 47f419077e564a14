"""Device selection and precision. Jobs run on the CPU unless they are large enough to gain from an accelerator."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import jax
from jax.extend.core import get_opaque_trace_state

from hmmjax.runtime.cpu_client import get_cpu_device

MIN_ACCELERATOR_WORK = 2**22
"""The smallest job, in time steps times states over all batch elements, that runs on an accelerator."""

_CPU_TASK_BYTES = 2**27
_ACCELERATOR_MEMORY_DIVISOR = 16  # Several tasks share a device, and each holds several arrays of the requested size.

with jax.core.eval_context():
    _TOP_LEVEL_TRACE_STATE = get_opaque_trace_state()


class DeviceSelection(NamedTuple):
    """The devices of one thread. Its own programs run on `devices[0]`, and its workers use all of `devices`."""

    devices: Sequence[jax.Device]
    for_small_jobs: Sequence[jax.Device]
    for_large_jobs: Sequence[jax.Device]


class _ThreadState(threading.local):
    selection: DeviceSelection | None = None


_thread = _ThreadState()


def is_top_level() -> bool:
    """Return whether no JAX transformation encloses the caller."""
    return get_opaque_trace_state() == _TOP_LEVEL_TRACE_STATE


def get_selection() -> DeviceSelection:
    """Return this thread's selection. A device that the caller set with `jax.default_device` gets every job."""
    if _thread.selection is not None:
        return _thread.selection
    cpu = [get_cpu_device()]
    if (device := jax.config.jax_default_device) is None:
        return DeviceSelection(cpu, cpu, cpu if jax.default_backend() == "cpu" else jax.local_devices())
    device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
    requested = cpu if device.platform == "cpu" else [device]
    return DeviceSelection(requested, requested, requested)


def is_cpu_selected() -> bool:
    """Return whether the code that is being run or traced targets a CPU."""
    if _thread.selection is None and not is_top_level():  # Part of the caller's own program.
        return jax.default_backend() == "cpu"
    return get_selection().devices[0] is get_cpu_device()


@contextmanager
def use_selection(selection: DeviceSelection) -> Iterator[None]:
    """Run the enclosed programs on the first device of `selection`."""
    previous, _thread.selection = _thread.selection, selection
    try:
        with jax.default_device(selection.devices[0]):
            yield
    finally:
        _thread.selection = previous


def select_device(work: float) -> AbstractContextManager[None]:
    """Select the accelerators if there are any and `work` reaches `MIN_ACCELERATOR_WORK`, and otherwise the CPU."""
    selection = get_selection()
    devices = selection.for_large_jobs if work >= MIN_ACCELERATOR_WORK else selection.for_small_jobs
    return use_selection(selection._replace(devices=devices))


@contextmanager
def eager_float64() -> Iterator[None]:
    """Compute immediately and in float64 on the selected device, whatever the caller's settings or enclosing `jit`."""
    with jax.enable_x64(True), jax.core.eval_context(), use_selection(get_selection()):
        yield


def get_max_item_count(floats_per_item: int) -> int:
    """Return how many items of `floats_per_item` float64 values one task may hold on the selected devices."""
    task_bytes = _CPU_TASK_BYTES
    if not is_cpu_selected():
        limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in get_selection().for_large_jobs]
        task_bytes = max(task_bytes, min(limits) // _ACCELERATOR_MEMORY_DIVISOR)
    return max(1, task_bytes // (8 * floats_per_item))
