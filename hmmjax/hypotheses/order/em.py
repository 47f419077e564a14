"""The EM-test of any order: Li and Chen (2010), and for normals with unknown variances Chen, Li and Fu (2012).

Each null component is split in two with given shares, the rest is maximised, and two EM steps then free the shares.
"""

from itertools import product
from statistics import NormalDist

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.hypotheses.order.components import FINAL, SCREENING, Components, Penalties, Solution, Tables, in_order
from hmmjax.hypotheses.order.family import Family, splitting_correlations
from hmmjax.hypotheses.order.modified import Findings
from hmmjax.runtime.arrays import take

MAX_ORDER = 5
SHARES = (0.1, 0.3, 0.5)
STEPS = 2
_SELECTION_PENALTY = 0.5


def _expit(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0.0, -x))


def _share_penalty(correlations: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The authors' formulas, tuned by simulation to hold the level."""
    neighbours = np.diagonal(correlations, 1, 1, 2).sum(1)
    formulas = {
        1: np.full(len(count), 0.54),
        2: _expit(5 - 10.6 * neighbours - 123 / count) / 2,
        3: _expit(3.3 - 5.5 * neighbours - 165 / count) / 2,
    }
    return formulas.get(correlations.shape[1], np.full(len(count), 0.2))


def _overlap(weight: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The mean of the two Bayes misclassification rates of two normal components."""
    grid = np.array([NormalDist().inv_cdf(level) for level in np.linspace(0, 1, 4001)[1::2]])[:, None, None]
    draws = (mean + sd * grid)[..., None]
    log_joint = np.log(weight / sd)[:, None] - ((draws - mean[:, None]) / sd[:, None]) ** 2 / 2
    return np.clip((log_joint.argmax(-1) != np.arange(2)).mean((0, 2)), 1e-4, 0.5)


def _spread_penalty(null: Components, count: np.ndarray) -> np.ndarray:
    if null.weight.shape[-1] != 2:
        return np.full(len(count), 0.25 if null.weight.shape[-1] == 1 else 0.2)
    overlap = _overlap(*(part[:, 0] for part in null))
    return 0.35 * _expit(-1.859 - 0.577 * np.log(overlap / (1 - overlap)) - 60.453 / count)


def _null_fit(tables: Tables, states: int) -> Solution:
    if not tables.family.has_free_spread:
        return tables.null_fit(states, 2 * states, tables.bounds)
    # The test's own penalty is too weak to tell a spike from a mode, so a stronger one chooses.
    penalties = tables.bounds._replace(spread=_SELECTION_PENALTY, spread_centre=tables.summary.local_sd[:, None, None])
    mode = tables.null_fit(states, 2 * states, penalties).components
    weak = penalties._replace(spread=1 / tables.count[:, None, None], spread_centre=tables.summary.sd[:, None, None])
    return tables.solve(mode, weak, FINAL)


def _split_starts(family: Family, parents: Components, shares: np.ndarray, bounds: Penalties) -> Components:
    """Of shape (data sets, shares, ways, slots): each pair parted by location in either direction, and by spread."""
    ways = [(0.5, 1.0), (-0.5, 1.0), (1.5, 0.7), (-1.5, 0.7)] + [(0.1, 0.4), (-0.1, 1.6)] * family.has_free_spread
    (shift, stretch), is_minor = np.array(ways).T[..., None], np.arange(shares.shape[1]) % 2 == 0
    shift = np.where(is_minor, shift, -shift * ((1 - shares) / shares)[:, None])
    weight, location, spread = (part[:, :, None] for part in parents)
    location = np.maximum(location, family.lowest + 0.02)
    low, high = bounds.low[:, :, None], bounds.high[:, :, None]
    moved = location + shift * family.sd(location, spread)
    moved = np.clip(moved, low + (location - low) / 10, high - (high - location) / 10)
    spread = spread * np.where(is_minor & family.has_free_spread, stretch, 1.0)
    return Components(*np.broadcast_arrays(weight * shares[:, None], moved, spread))


def _best_splits(tables: Tables, starts: Components, bounds: Penalties) -> Solution:
    """The maximum for each choice of shares. The pairs hardly interact, so their ways are tried one pair at a time."""
    count, choices, ways, slots = starts.weight.shape
    best = take(starts, np.s_[:, :, 0])
    for pair in range(slots // 2):
        is_own = np.arange(slots) // 2 == pair
        tried = (
            np.where(is_own, new, old[:, :, None]).reshape(count, -1, slots)
            for new, old in zip(starts, best, strict=True)
        )
        found = tables.solve(Components(*tried), bounds, SCREENING)
        values = np.nan_to_num(found.penalised, nan=-np.inf).reshape(count, choices, ways)
        best = take(found.components, (np.arange(count)[:, None], values.argmax(2) + ways * np.arange(choices)))
    return tables.solve(best, bounds, FINAL)


def penalised_share(first: np.ndarray, pair: np.ndarray, penalty: np.ndarray | float) -> np.ndarray:
    """The EM step for the share of a pair's `first` members, which the penalty draws towards a half."""
    return np.clip(0.5, first / (pair + penalty), (first + penalty) / (pair + penalty))


def _em_step(family: Family, found: Solution, penalties: Penalties, share_penalty: np.ndarray) -> Components:
    """For the mean of an exponential family, one step of Fisher scoring is the weighted maximiser."""
    (_, location, spread), members = found.components, np.maximum(found.members, 1e-100)
    move = family.sd(location, spread) ** 2 * found.slopes[0] / members
    if family.has_free_spread:
        squares = spread**2 * (members + spread * found.slopes[1]) - members * move**2
        prior = 2 * penalties.spread
        spread = np.sqrt((squares + prior * penalties.spread_centre**2) / (members + prior))
    first, pair = members[..., ::2], members[..., ::2] + members[..., 1::2]
    share = penalised_share(first, pair, share_penalty)
    weight = np.stack([pair * share, pair * (1 - share)], axis=-1).reshape(members.shape)
    return Components(weight / weight.sum(-1, keepdims=True), location + move, spread)


def em_test(family: Family, states: int, penalty: float | None, data: SequenceBatch) -> Findings:
    tables = Tables(family, data, 2 * states, group=2)
    null, findings = _null_fit(tables, states), {}
    parents = take(in_order(null.components), np.s_[..., :states])
    free = tables.bounds
    if family.has_free_spread:
        findings["penalty"], findings["variance_penalty"] = (
            np.ones(len(tables.count)),
            _spread_penalty(parents, tables.count),
        )
        free = free._replace(
            spread=findings["variance_penalty"][:, None, None], spread_centre=np.repeat(parents.spread, 2, -1)
        )
    else:
        findings["correlations"] = splitting_correlations(family, parents.weight[:, 0], parents.location[:, 0])
        findings["penalty"] = _share_penalty(findings["correlations"], tables.count)
    if penalty is not None:
        findings["penalty"][:] = penalty

    cuts = np.concatenate([free.low, (parents.location[..., 1:] + parents.location[..., :-1]) / 2, free.high], axis=-1)
    confined = free._replace(low=np.repeat(cuts[..., :-1], 2, -1), high=np.repeat(cuts[..., 1:], 2, -1))
    minor = np.array(list(product(SHARES, repeat=states)))
    shares = np.stack([minor, 1 - minor], axis=-1).reshape(len(minor), -1)
    starts = _split_starts(family, Components(*(np.repeat(part, 2, -1) for part in parents)), shares, confined)
    found = _best_splits(tables, starts, confined)

    share_penalty = findings["penalty"][:, None, None]
    for _ in range(STEPS):
        found = tables.solve(_em_step(family, found, free, share_penalty), free, None)
    first, second = found.components.weight[..., ::2], found.components.weight[..., 1::2]
    values = found.penalised + (share_penalty * np.log(2 * np.minimum(first, second) / (first + second))).sum(-1)
    statistic = 2 * (np.fmax.reduce(values, axis=1) - null.log_likelihood[:, 0])
    return findings | {"statistic": statistic, "components": np.full(len(statistic), 2.0 * states)}
