"""Applying a function with lanes last to a batch of any size, a tile at a time."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import get_padded_length, get_tile_width
from hmmjax.runtime.arrays import pad_array
from hmmjax.runtime.threads import map_parallel, split_evenly

_STEPS_WORTH_A_THREAD = 20_000


def over_tiles(
    function: Callable[[Any, Rows], Any], thetas: np.ndarray, data: SequenceBatch, states: int, by_step: bool = False
) -> np.ndarray:
    """`function(theta, rows)` for each row of `thetas` with its data set; either may be a batch of one.

    The batch is the first axis of the result. With `by_step`, the second is time.
    """
    count, length = max(len(thetas), len(data.values)), data.values.shape[1]
    lanes = get_tile_width(count, length, states, data.drives_moves)

    def lanes_last(batch: np.ndarray, start: int) -> np.ndarray:
        """Spare lanes repeat the last member."""
        is_full = start + lanes <= len(batch)
        members = (
            slice(start, start + lanes) if is_full else np.minimum(np.arange(start, start + lanes), len(batch) - 1)
        )
        return batch[members].transpose(*range(1, batch.ndim), 0)

    def tile(start: int) -> np.ndarray:
        values, first, design = jax.tree.map(
            lambda part: pad_array(lanes_last(part, start), (get_padded_length(length), *part.shape[2:], lanes)),
            (data.values, data.first, data.design),
        )
        result = np.asarray(function(lanes_last(thetas, start), Rows(values, first, np.int64(length), design)))
        return np.moveaxis(result[:length] if by_step else result, -1, 0)

    starts = range(0, count, lanes)
    shares = split_evenly(len(starts), len(starts), min_size=-(-_STEPS_WORTH_A_THREAD // (length * lanes)))
    tiles = map_parallel(lambda share: [tile(start) for start in starts[share]], shares)
    return np.concatenate([result for share in tiles for result in share])[:count]
