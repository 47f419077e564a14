"""One large data set as overlapping windows, which run as lanes under one `theta`.

Each window begins from an arbitrary law. If it has forgotten that by the end of its overlap, it agrees there with the
window before, and the results of the windows join to those of the whole. That agreement is checked to rounding. Data
that fail the check get longer overlaps, and at last run from end to end.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from hmmjax.data.series import SequenceBatch
from hmmjax.inference.likelihood import total_log_base
from hmmjax.inference.tiles import over_tiles
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import FEW_STATES, Arithmetic, exactly
from hmmjax.kernels.forward_backward import forward
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import get_padded_length, get_window_tile_width
from hmmjax.models.constraints import reachable
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import pad_array, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import map_parallel

LaneFunction = Callable[[Any, Rows], Any]

_SIZES = (48, 1536), (192, 3072), (768, 6144), (3072, 24576)  # an overlap, and the most rows in its windows
_AGREEMENT = 1e-12
_PIECE = 20_000


def has_windows(structure: Structure, length: int) -> bool:
    is_long = length >= (2**14 if structure.hidden <= FEW_STATES else 2**11)
    # Windows cannot show that they lack an emission's past: a single state, or a mixture, agrees whatever it saw.
    outreaches = structure.emission.has_long_memory or structure.emission.lags > _SIZES[0][0]
    return is_long and not (structure.chain.varies_by_row or structure.conditions or outreaches)


class Tile(NamedTuple):
    """Windows, and their overlaps alone."""

    whole: Rows
    overlaps: Rows

    def net(self, function: LaneFunction, theta: np.ndarray) -> Any:
        """A sum over the windows less that over their overlaps. Flags are the windows'."""
        whole, overlaps = jax.device_get([function(theta, rows) for rows in self])
        with np.errstate(invalid="ignore"):
            return jax.tree.map(lambda own, twice: own if own.dtype == bool else own - twice, whole, overlaps)


class Windows:
    """Each holds `overlap` rows of the window before, `stride` of its own, and if `looks_ahead`, the next `overlap`."""

    def __init__(self, data: SequenceBatch, overlap: int, most: int, looks_ahead: bool, is_dear: bool) -> None:
        self._data, self.overlap, margins = data, overlap, overlap * (1 + looks_ahead)
        self.lanes = get_window_tile_width(data.values.shape[1] // (8 * overlap))
        tiles = -(-data.values.shape[1] // (self.lanes * (most - margins)))
        self.tiles = range(tiles + tiles % 2 * (tiles > 1))  # Cores come in pairs.
        self.stride = -(-data.values.shape[1] // (self.lanes * len(self.tiles)))
        self.padding = self.stride * self.lanes * len(self.tiles) - data.values.shape[1]
        self.length, self._is_dear = self.stride + margins, is_dear
        # Where even unused rows are dear, more shapes and so more programs are the lesser cost.
        self._capacity = self.length + -self.length % (2 * overlap) if is_dear else get_padded_length(self.length)

    def rows(self, tile: int) -> Rows:
        data, start = self._data, tile * self.lanes * self.stride - self.overlap
        size = (self.lanes - 1) * self.stride + self.length

        def cut(part: np.ndarray, filler: Any = 0) -> np.ndarray:
            own = part[0, max(start, 0) : max(start + size, 0)]
            stretch = np.full((size, *own.shape[1:]), filler, own.dtype)
            stretch[max(-start, 0) :][: len(own)] = own
            windows = sliding_window_view(stretch, self.length, 0)[:: self.stride].swapaxes(0, -1)
            return pad_array(windows, (self._capacity, *own.shape[1:], self.lanes))

        # Each row of padding is a sequence of its own, so that nothing passes through it.
        first = cut(np.broadcast_to(False, data.values.shape[:2]) if data.first is None else data.first, True)
        if not tile:
            first[self.overlap, 0] = True
        design = data.design and data.design.each(cut)
        return Rows(cut(data.values, np.nan), first, np.int64(self.length), design, is_window=np.True_)

    def tile(self, tile: int) -> Tile:
        rows = self.rows(tile)
        head = rows.holding(jax.tree.map(lambda part: part[: self.overlap], rows.by_row))
        whole = jax.device_put(rows, may_alias=True)
        overlaps = jax.device_put(head, may_alias=True) if self._is_dear else whole
        return Tile(whole, overlaps._replace(length=np.int64(self.overlap), is_window=whole.is_window))


def window_plans(structure: Structure, data: SequenceBatch, looks_ahead: bool = False) -> Iterator[Windows]:
    """With ever longer overlaps, while they are still worth it."""
    is_dear = structure.is_tabulated or structure.hidden > 8
    for overlap, most in _SIZES:
        shrinkage = 1 + (structure.hidden > 4) + 2 * (structure.hidden > 32)  # A tile should stay in the cache.
        windows = Windows(data, overlap, max(4 * overlap, most // shrinkage), looks_ahead, is_dear)
        is_too_big = windows.length > get_max_item_count(windows.lanes * (structure.hidden + data.width))
        if overlap > _SIZES[0][0] and (is_too_big or 4 * windows.stride < overlap):
            return
        yield windows


def _agree(ends: np.ndarray, beginnings: np.ndarray) -> bool:
    """Whether the log-weights at the end of each window are those after the next one's overlap. Windows are last."""
    with np.errstate(invalid="ignore"):
        ends, beginnings = ends[..., :-1], beginnings[..., 1:]
        return bool(((ends == beginnings) | (np.abs(ends - beginnings) < _AGREEMENT * (1 + np.abs(ends)))).all())


@partial(jit_compile, static_argnums=(0, 3))
def _forward(structure: Structure, theta: Theta, rows: Rows, arithmetic: Arithmetic) -> tuple[tuple, Array]:
    result = forward(structure.density, structure.trellis(theta, rows), rows, arithmetic, keep_trace=False)
    return (result.log_likelihood, arithmetic.to_log(result.predicted)), result.inexact


def joined_log_likelihood(
    structure: Structure, theta: np.ndarray, windows: Windows, tile_of: Callable[[int], Tile] | None = None
) -> float | None:
    """Less its data-only term; None unless the windows agree. `theta` is a single lane."""

    def passes(tile: int) -> list:
        both = (tile_of or windows.tile)(tile)
        return [np.asarray(part) for each in both for part in exactly(partial(_forward, structure, theta, each))]

    whole, ends, overlaps, beginnings = (
        np.concatenate(each, -1) for each in zip(*map_parallel(passes, windows.tiles), strict=True)
    )
    is_sound = _agree(ends, beginnings) and np.isfinite(whole).all()
    return float((whole - overlaps).sum()) if is_sound else None


def whole_sequences(data: SequenceBatch) -> list[SequenceBatch]:
    """One data set in pieces that are short, unless a sequence is long."""
    begins = np.zeros(1, int) if data.first is None else np.r_[0, 1 + np.flatnonzero(data.first[0, 1:])]
    cuts = np.unique(begins[np.searchsorted(begins, np.arange(0, data.lengths[0], _PIECE), side="right") - 1])
    return [data.during(slice(*ends)) for ends in pairwise([*cuts, data.lengths[0]])]


def _total(function: LaneFunction, is_value: bool, structure: Structure, theta: np.ndarray, data: SequenceBatch) -> Any:
    for windows in window_plans(structure, data) if has_windows(structure, data.values.shape[1]) else ():
        if (value := joined_log_likelihood(structure, theta.T, windows)) is None:
            continue
        if is_value:
            return value + np.sum(total_log_base(structure.emission, data.values))
        parts = map_parallel(lambda tile, own=windows: own.tile(tile).net(function, theta.T), windows.tiles)  # type: ignore[misc]
        if np.isfinite(total := np.sum(parts, axis=0)[..., 0]).all():
            return total
    pieces = map_parallel(lambda piece: over_tiles(function, theta, piece, structure.hidden), whole_sequences(data))
    return np.sum(pieces, axis=0)[0]


def _each_member(single: Callable[[np.ndarray, SequenceBatch], Any], thetas: np.ndarray, data: SequenceBatch) -> Any:
    def member(batch: Any, size: int, index: int) -> Any:
        return take(batch, slice(index, index + 1)) if size > 1 else batch

    sizes = len(thetas), len(data.values)
    results = [single(member(thetas, sizes[0], at), member(data, sizes[1], at)) for at in range(max(sizes))]
    return np.asarray(results[0])[None] if len(results) == 1 else np.array(results)


def totals(
    function: LaneFunction, structure: Structure, thetas: np.ndarray, data: SequenceBatch, is_value: bool = False
) -> np.ndarray:
    """`over_tiles` for a derivative of the log-likelihood or, if it `is_value`, for that itself."""
    if data.values.shape[1] < 2**16 and not has_windows(structure, data.values.shape[1]):
        return over_tiles(function, thetas, data, structure.hidden)
    return _each_member(partial(_total, function, is_value, structure), thetas, data)


@partial(jit_compile, static_argnums=0)
def _best_path(structure: Structure, marks: Array, theta: Theta, rows: Rows) -> tuple[Array, Array]:
    path, scores = paths.viterbi(structure.density, structure.trellis(theta, rows), rows)
    return structure.owner(path).T, jnp.concatenate([scores[marks], path[marks, None]], axis=1)


def _joined_steps(function: LaneFunction | None, structure: Structure, theta: np.ndarray, windows: Windows) -> Any:
    """The laws that `function` gives, or without one the best path; None unless the windows agree."""
    start, stop = windows.overlap, windows.overlap + windows.stride
    shape = len(windows.tiles), windows.lanes, windows.stride
    joined = np.empty(shape, np.int32) if function is None else np.empty((*shape, structure.states))

    def decoded(tile: int) -> np.ndarray:
        """Stores the windows' own rows, and gives what must agree at their two ends."""
        if function is None:
            steps, marked = jax.device_get(_best_path(structure, np.array([start, stop]), theta, windows.rows(tile)))
            joined[tile] = steps[:, start:stop]
            return marked
        steps = np.asarray(function(theta, windows.rows(tile)))
        joined[tile] = np.moveaxis(steps[start:stop], -1, 0)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(steps[[start, stop]], 1e-250))

    beginnings, ends = np.concatenate(map_parallel(decoded, windows.tiles), -1)
    return joined.reshape(-1, *joined.shape[3:]) if _agree(ends, beginnings) else None


def by_step(
    function: LaneFunction, structure: Structure, thetas: np.ndarray, data: SequenceBatch, is_path: bool = False
) -> np.ndarray:
    """`over_tiles` for the filter, the smoother or, if it `is_path`, the most probable path."""

    def single(theta: np.ndarray, data: SequenceBatch) -> np.ndarray:
        params = structure.layout.unpack(theta[0])
        # A state that cannot be reached again can be far too improbable to compare, and yet matter later.
        is_irreducible = "transition" not in params or reachable(params["transition"] > 0).all()
        for windows in window_plans(structure, data, looks_ahead=True) if is_irreducible else ():
            if (steps := _joined_steps(None if is_path else function, structure, theta.T, windows)) is not None:
                return steps[: data.values.shape[1]]
        return over_tiles(function, theta, data, structure.hidden, by_step=True)[0]

    # The laws of the model's states say too little about those of expanded ones.
    if has_windows(structure, data.values.shape[1]) and (is_path or structure.hidden == structure.states):
        return _each_member(single, thetas, data)
    return over_tiles(function, thetas, data, structure.hidden, by_step=True)
