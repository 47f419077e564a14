"""The modified likelihood-ratio tests of Chen, Chen and Kalbfleisch, for one component (2001) and for two (2004).

At the penalised maximum the many components of the alternative share a few locations, and those that share one have
equal weights. So the search is over locations and how many components each holds, whatever their number.
"""

from itertools import permutations

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.hypotheses.order.components import FINAL, SCREENING, Components, Solution, Tables, best_of, in_order
from hmmjax.hypotheses.order.family import Family, splitting_correlations
from hmmjax.runtime.arrays import assign, take

LOCATIONS = 6
"""The most distinct locations in the alternative. The null's limit law needs four."""

_STARTS = 4
_ROUNDS = 50

Findings = dict[str, np.ndarray]


def homogeneity(family: Family, penalty: float, data: SequenceBatch) -> Findings:
    tables = Tables(family, data, 2)
    null, penalties = tables.null_fit(1, 2, tables.bounds), tables.bounds._replace(weight=penalty)
    split = best_of(tables.solve(tables.starts(2, 3 * _STARTS), penalties, FINAL))
    count = len(data.values)
    return {
        "statistic": 2 * (split.penalised + penalty * np.log(4) - null.log_likelihood)[:, 0],
        "correlations": np.ones((count, 1, 1)),
        "penalty": np.full(count, penalty),
        "components": np.full(count, 2.0),
        "mixing_weight": np.full(count, 0.5),
    }


def _allocate(weights: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to the weights: one for each slot while they last, the rest by largest remainder."""
    counts = (np.arange(weights.shape[-1]) < total).astype(float) * np.ones_like(weights)
    wanted = np.maximum(weights * total - 1, 1e-9) * counts
    quota = wanted / wanted.sum(-1, keepdims=True) * (total - counts.sum(-1, keepdims=True))
    counts += np.floor(quota)
    return counts + (np.argsort(np.argsort(-(quota % 1), -1), -1) < total - counts.sum(-1, keepdims=True))


class _Alternative:
    """The fit of `total` components to some of the data sets."""

    def __init__(self, tables: Tables, datasets: np.ndarray, total: np.ndarray, penalty: float) -> None:
        self._tables, self._datasets, self._total, self._penalty = tables, datasets, total[:, None, None], penalty

    def _solve(self, start: Components, counts: np.ndarray, tolerance: float, rows: np.ndarray) -> Solution:
        bounds = self._tables.bounds
        low, high = take(bounds[:2], self._datasets[rows])
        start = start._replace(weight=np.where(counts > 0, start.weight, 0.0))
        penalties = bounds._replace(low=low, high=high, weight=self._penalty * counts)
        found = self._tables.solve(start, penalties, tolerance, self._datasets[rows])
        sharing = self._penalty * (counts * np.log(np.maximum(counts, 1))).sum(-1)
        return found._replace(penalised=found.penalised - sharing)

    def _best(self, start: Components, counts: np.ndarray, rows: np.ndarray) -> tuple[Solution, np.ndarray]:
        found = self._solve(start, counts, SCREENING, rows)
        chosen = np.nan_to_num(found.penalised, nan=-np.inf).argmax(1)
        counts = counts[np.arange(len(rows)), chosen][:, None]
        return self._solve(best_of(found).components, counts, FINAL, rows), counts

    def _neighbours(self, best: Components, counts: np.ndarray) -> tuple[Components, np.ndarray]:
        """Every move of one component to another slot. In an empty slot, it starts beside its old place."""
        slots = counts.shape[-1]
        source, target = (np.eye(slots)[list(side)] for side in zip(*permutations(range(slots), 2), strict=True))
        moved = np.where((counts * source).sum(-1, keepdims=True) > 0, counts - source + target, counts)
        origin = (best.location * source).sum(-1, keepdims=True)
        side = np.where((source - target) @ np.arange(slots) > 0, -0.7, 0.7)[:, None]
        beside = origin + side * (self._tables.family.sd(origin) + (origin == self._tables.family.lowest))
        weight = np.where(counts > 0, best.weight / np.maximum(counts, 1), 1 / counts.sum(-1, keepdims=True)) * moved
        return Components(weight, np.where(counts > 0, best.location, beside), best.spread), moved

    def search(self, starts: Components) -> Solution:
        rows = np.arange(len(self._datasets))
        # With hardly any penalty the locations settle, and the weights then say how many components each should hold.
        relaxed = self._solve(starts, np.full_like(starts.weight, 0.05 / self._penalty), 1e-3, rows).components
        starts = Components(*(np.concatenate(pair, axis=1) for pair in zip(starts, relaxed, strict=True)))
        best, counts = self._best(starts, _allocate(np.nan_to_num(starts.weight, nan=1.0), self._total), rows)
        for _ in range(_ROUNDS):
            found, moved = self._best(*self._neighbours(*take((best.components, counts), rows)), rows)
            gains = found.penalised[:, 0] > best.penalised[rows, 0] + 1e-7
            assign((best, counts), rows[gains], take((found, moved), gains))
            if not len(rows := rows[gains]):
                break
        return best


def _splits(family: Family, null: Components, slots: int) -> Components:
    """Starts in which each of the two null components is spread over half of the slots."""
    weight, location, spread = (np.repeat(part[..., :2], slots // 2, axis=-1) for part in null)
    offsets = np.tile(np.linspace(-1, 1, slots // 2), 2) * np.array([0.3, 0.8])[:, None]
    location = np.maximum(location, family.lowest + 0.05)
    return Components(*np.broadcast_arrays(weight / (slots // 2), location + offsets * family.sd(location), spread))


def two_against_more(
    family: Family, penalty: float, components: int | None, at_penalised: bool, data: SequenceBatch
) -> Findings:
    tables, count = Tables(family, data, 4), len(data.values)
    null = tables.null_fit(2, 4, tables.bounds._replace(weight=penalty * (np.arange(4) < 2)))
    fitted = in_order(null.components)
    total = (
        np.maximum(4, np.floor(1.5 / fitted.weight[:, 0, :2].min(1)))
        if components is None
        else np.full(count, float(components))
    )
    statistic = np.full(count, np.nan)
    for slots, chosen in (4, total == 4), (LOCATIONS, total > 4):
        if len(rows := np.flatnonzero(chosen)):
            kinds = take((_splits(family, fitted, slots), tables.starts(slots, _STARTS)), rows)
            starts = Components(*(np.concatenate(pair, axis=1) for pair in zip(*kinds, strict=True)))
            found = _Alternative(tables, rows, total[rows], penalty).search(starts)
            statistic[rows] = 2 * (found.log_likelihood - null.log_likelihood[rows])[:, 0]

    if not at_penalised:
        fitted = in_order(tables.null_fit(2, 4, tables.bounds).components)
    correlations = splitting_correlations(family, fitted.weight[:, 0, :2], fitted.location[:, 0, :2])
    return {
        "statistic": statistic,
        "correlations": correlations,
        "penalty": np.full(count, penalty),
        "components": total,
        "mixing_weight": np.arccos(correlations[:, 0, 1]) / (2 * np.pi),
    }
