"""The shapes in which the recursions run. They are few, so that different inputs share compiled programs."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from hmmjax.data.lazy_matrices import DeviceMatrix
from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.arithmetic import FEW_STATES
from hmmjax.kernels.rows import Rows
from hmmjax.runtime.arrays import concatenate, pad_array, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64, get_max_item_count, get_selection, is_cpu_selected
from hmmjax.runtime.threads import split_evenly

_MIN_PADDED_LENGTH = 384  # The lengths avoid round numbers, so that similar series share a program.
_CPU_WIDTH = 32  # The compiler vectorizes a loop over this many elements, and unrolls shorter ones into scalar code.
_WINDOW_WIDTH = 64
_GPU_WIDTH = 4096
_GPU_NARROWING = 16

MIN_LARGE_BATCH = 1000
"""The number of data sets from which a batch is simulated and fitted by programs that take it whole."""


def has_fused_loops(state_count: int) -> bool:
    """Return whether a recursion compiles into one kernel, so that running it many times costs no dispatch."""
    return is_cpu_selected() and state_count <= FEW_STATES


def get_padded_length(length: int) -> int:
    """Return the number of time steps to which a series of `length` steps is padded."""
    return _MIN_PADDED_LENGTH << (max(0, int(length) - 1) // _MIN_PADDED_LENGTH).bit_length()


def round_up_length(length: int) -> int:
    """Return `length` with less padding than `get_padded_length`, for programs whose cost includes the padding."""
    return length + -length % (get_padded_length(length) // 6)


def get_tile_width(element_count: int, length: int, state_count: int, is_time_varying: bool = False) -> int:
    """Return how many of `element_count` batch elements one pass of a recursion processes.

    A CPU uses a width of one unless over half of a vectorized tile would be filled. With time-varying transition
    matrices it vectorizes over time instead.
    """
    if is_time_varying and is_cpu_selected():
        return 1
    floats_per_step = 2 * state_count + 1 + 4 * state_count**2 * is_time_varying
    max_width = get_max_item_count(get_padded_length(length) * floats_per_step + 4 * state_count**2)
    if not is_cpu_selected():
        return min(_GPU_WIDTH, 1 << max_width.bit_length() - 1, 16 ** -(-(element_count - 1).bit_length() // 4))
    is_vectorized = element_count > _CPU_WIDTH // 2 and max_width >= _CPU_WIDTH and state_count <= FEW_STATES
    return _CPU_WIDTH if is_vectorized else 1


def get_window_tile_width(window_count: int) -> int:
    """Return the tile width for a series that is long enough for `window_count` windows."""
    if is_cpu_selected():
        return _WINDOW_WIDTH
    return min(_GPU_WIDTH, max(_WINDOW_WIDTH, 1 << window_count.bit_length() >> 1))


def get_straggler_count(width: int) -> int:
    """Return the number of running elements at which a tile of `width` should give way to a narrower one."""
    return width // 8 if is_cpu_selected() else width // _GPU_NARROWING


def get_compiled_widths(job_count: int, length: int, state_count: int) -> tuple[int, ...]:
    """Return the decreasing tile widths in which a compiled search runs up to `job_count` jobs."""
    if not is_cpu_selected():
        return job_count, job_count // _GPU_NARROWING
    width = get_tile_width(job_count, length, state_count)
    return (1,) if width == 1 else (min(job_count, 2 * width if state_count <= 3 else width), 1)


def is_large_batch(data: SequenceBatch) -> bool:
    """Return whether `data` is large enough to repay the compilation of programs for whole batches."""
    if isinstance(data.values, DeviceMatrix):  # A large part of a simulated batch reuses the programs of the whole.
        return 8 * len(data.values) >= min(len(data.values.buffer), 8 * MIN_LARGE_BATCH)
    return len(data.values) >= MIN_LARGE_BATCH


def get_max_compiled_batch(length: int, state_count: int, start_count: int = 1) -> int:
    """Return the most data sets that one compiled program takes; a power of two."""
    floats_per_step = 2 if is_cpu_selected() else 2 + 2 * state_count
    limit = get_max_item_count(get_padded_length(length) * floats_per_step + 32 * state_count * start_count)
    return min(2**12 if is_cpu_selected() else 2**17, 1 << limit.bit_length() - 1)


def round_up_capacity(count: int) -> int:
    """Return the number of data sets to which a large batch of `count` is padded."""
    return max(_GPU_NARROWING, 1 << (count - 1).bit_length())


def split_large_batch(data: SequenceBatch, max_count: int) -> tuple[list[slice], int]:
    """Return parts of at most `max_count` data sets for the workers, and the count to which each part is padded."""
    parts = split_evenly(len(data.values), max_count, 256 if is_cpu_selected() else 2**15)
    if isinstance(data.values, DeviceMatrix) and len(parts) == 1 and len(data.values.buffer) <= max_count:
        return parts, max(len(data.values.buffer), round_up_capacity(len(data.values)))
    return parts, round_up_capacity(-(-len(data.values) // len(parts)))


@jit_compile
def _gather_rows(buffer: Array, indices: Array) -> Array:
    return buffer[indices]


def load_batch(data: SequenceBatch, capacity: int) -> Rows:
    """Return `data` on the selected device, with a leading axis of `capacity` data sets and a padded length."""
    length, device = data.values.shape[1], get_selection().devices[0]
    shape = capacity, get_padded_length(length)

    def load_part(part: np.ndarray) -> Array:
        if not (isinstance(part, DeviceMatrix) and part.buffer.device.platform == device.platform):
            return jax.device_put(pad_array(np.asarray(part), shape + part.shape[2:]), may_alias=True)
        if len(part.buffer) == capacity and np.array_equal(part.indices, np.arange(len(part))):
            return part.buffer
        return _gather_rows(part.buffer, pad_array(part.indices, (capacity,)))

    with eager_float64():
        values, first, design = jax.tree.map(load_part, (data.values, data.first, data.design))
    return Rows(values, first, np.int64(length), design)


def map_length_groups[Result](
    function: Callable[[np.ndarray | slice, SequenceBatch], Result], data: SequenceBatch
) -> Result:
    """Apply `function(indices, group)` to each group of data sets with one padded length, and merge the results."""
    buckets = np.frexp(np.maximum(data.lengths - 1, 0) // _MIN_PADDED_LENGTH)[1]
    if (buckets == buckets[0]).all():
        return function(slice(None), data.trimmed())
    order = np.argsort(data.lengths, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(buckets[order])))
    return take(concatenate([function(rows, take(data, rows).trimmed()) for rows in groups]), np.argsort(order))
