"""The empirical characteristic function of consecutive observations, and its block bootstrap."""

from typing import NamedTuple

import numpy as np

from hmmjax.data.summary import Summary
from hmmjax.runtime.devices import get_max_item_count

NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
"""The frequencies t of a pair's second member, in units of the highest."""

HALF = len(NODES) // 2
"""The first member's frequencies s are `NODES[HALF:]`: the others give complex conjugates."""

_AREAS = np.outer(_WEIGHTS[HALF:], _WEIGHTS) / 2
MOST_BLOCKS, _SCANNED_PAIRS, _SCANNED_FREQUENCIES = 2048, 2**15, 24


def consecutive(values: np.ndarray, first: np.ndarray | None) -> np.ndarray:
    """The observed pairs within sequences, with shape (2, pairs)."""
    pairs = np.stack([values[:-1], values[1:]])
    return pairs[:, ~np.isnan(pairs).any(0) & (True if first is None else ~first[1:])]


def highest_frequency(pairs: np.ndarray, states: int) -> float:
    """A multiple of the frequency s at which the covariance of exp(isY) over a pair reaches half of its peak.

    That covariance is the noise's squared characteristic function times a wave in the shifts, so the result follows
    the wider of the two. A rule from the data's spread would be misled by heavy tails, or by a rare and distant state.
    """
    pairs = pairs[:, :: -(-pairs.shape[1] // _SCANNED_PAIRS)]
    summary = Summary(pairs[:1], states)
    span = np.ptp(summary.quantiles(np.array([0.002, 0.998]))) + summary.local_sd[0]
    frequencies = np.geomspace(0.5 / span, 2 / summary.local_sd[0], _SCANNED_FREQUENCIES)
    waves = np.exp(1j * frequencies[:, None, None] * pairs)
    waves -= waves.mean(2, keepdims=True)
    strength = np.abs(np.vecdot(waves[:, 0], waves[:, 1]))
    reached = int(np.argmax(strength >= strength.max() / 2))
    rising = slice(max(0, reached - 1), reached + 1)
    return 2.0 * states * float(np.interp(strength.max() / 2, strength[rising], frequencies[rising]))


class Tables(NamedTuple):
    """Complex arrays over the frequencies (s, t), times the square root of each one's weight in the contrast."""

    joint: np.ndarray
    product: np.ndarray
    """Of the two margins."""

    def dependence(self) -> np.ndarray:
        """The contrast of a single state, whose mean is one if the observations are independent."""
        return (np.abs(self.joint - self.product) ** 2).sum((-2, -1))


def tables_of(moments: np.ndarray, scale: np.ndarray = _AREAS**0.5) -> Tables:
    """From a characteristic function at the frequencies `[0, *NODES[HALF:]]` by `[0, *NODES]`."""
    return Tables(scale * moments[..., 1:, 1:], scale * moments[..., 1:, :1] * moments[..., :1, 1:])


class Blocks:
    """One data set's characteristic function, as sums over blocks of neighbouring pairs in units of the frequency."""

    def __init__(self, pairs: np.ndarray, length: int | None) -> None:
        count = pairs.shape[1]
        self.length = length or max(round(1.5 * count ** (1 / 3)), -(-count // MOST_BLOCKS))
        chunk = self.length * get_max_item_count(16 * len(NODES) * self.length)
        self._sums = np.concatenate([self._summed(pairs[:, start : start + chunk]) for start in range(0, count, chunk)])
        moments = self._sums.sum(0) / count
        variances = (1 - np.abs(moments[1:, :1]) ** 2) * (1 - np.abs(moments[:1, 1:]) ** 2)
        self._scale = np.sqrt(count * _AREAS / (_AREAS * variances).sum())
        self.tables = tables_of(moments, self._scale)
        self.noise = _WEIGHTS[HALF:] * variances.sum(1) / (_WEIGHTS[HALF:] @ variances.sum(1))
        """Each frequency's share of the tables' sampling variance."""

    def _summed(self, pairs: np.ndarray) -> np.ndarray:
        waves = np.exp(1j * pairs[..., None] * np.r_[0, NODES[HALF:]])
        waves = np.pad(waves, ((0, 0), (0, -pairs.shape[1] % self.length), (0, 0)))
        first, second = waves.reshape(2, -1, self.length, 1 + HALF)
        second = np.concatenate([second[..., :1], second[..., :0:-1].conj(), second[..., 1:]], axis=2)
        return first.swapaxes(1, 2) @ second

    def resampled(self, draws: int, generator: np.random.Generator) -> Tables:
        blocks = len(self._sums)
        repeats = generator.multinomial(blocks, np.full(blocks, 1 / blocks), draws).astype(float)
        sums = (repeats @ self._sums.reshape(blocks, -1).view(float)).view(complex).reshape(draws, 1 + HALF, -1)
        return tables_of(sums / sums[:, :1, :1], self._scale)
