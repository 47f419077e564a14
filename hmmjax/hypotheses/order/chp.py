"""Carrasco, Hu and Ploberger's (2014) test of one state against Markov switching, which needs only the null's fit.

If the parameters wander along a direction with autocorrelation r, the likelihood changes at second order by the sum of
(u' + u²) / 2 + u Σ r^lag · earlier u, where u and u' are the derivatives of a row's log-density along that direction.
"""

from functools import cache

import numpy as np

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.results import Estimates
from hmmjax.hypotheses.order.directions import (
    RowDerivatives,
    less_projection,
    orthonormal,
    state_entries,
    switching_directions,
)
from hmmjax.hypotheses.order.family import refusal
from hmmjax.hypotheses.order.nested import resized
from hmmjax.hypotheses.outcome import Evidence, blank_evidence
from hmmjax.hypotheses.resampling import Bootstrap
from hmmjax.models.emissions import Observed
from hmmjax.models.hmm import HMM
from hmmjax.models.marginal import with_independent_states
from hmmjax.models.model import Model
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import map_parallel, split_evenly

AUTOCORRELATIONS = (*np.arange(-7, 10) / 10, 0.95)
MAX_DIRECTIONS = 16
_RANDOM_DIRECTIONS = 256
_VANISHING = 1e-11  # the share of a sum of squares that is left by rounding alone


def check_chp(model: Model) -> None:
    if not isinstance(model, HMM) or isinstance(model.emission, Observed):
        raise refusal("chp", "it needs an HMM in discrete time, with hidden states")
    if model.states > 1:
        raise refusal("chp", "it tests one state against more")
    switching = with_independent_states(resized(model, 2))
    if not model.emission.is_complete:  # The data decide the number of parameters.
        return
    if any(relation.is_equality for relation in switching.rules.others):
        raise refusal("chp", "its equality constraints, and whatever is common, must be linear in the parameters")
    if not 0 < (count := len(switching_directions(switching))) <= MAX_DIRECTIONS:
        raise refusal("chp", f"{count} parameters switch, and it needs from 1 to {MAX_DIRECTIONS}")


@cache
def searched_directions(count: int) -> np.ndarray:
    """Each axis, the diagonals of each pair of axes, and a fixed random sample."""
    axes, (first, second) = np.eye(count), np.triu_indices(count, 1)
    sample = np.random.default_rng(0).normal(size=(_RANDOM_DIRECTIONS * (count > 1), count))
    return np.vstack([axes, axes[first] + axes[second], axes[first] - axes[second], sample])


def _discounted(scores: np.ndarray, correlation: float, begins: np.ndarray | None) -> np.ndarray:
    """The sum of correlation^lag times each earlier score in the sequence. `begins` is each row's first row."""
    from scipy.signal import lfilter  # slow to import

    sums = lfilter([0.0, correlation], [1.0, -correlation], scores)
    if begins is None:
        return sums
    return sums - correlation ** (np.arange(scores.shape[2]) - begins) * np.take_along_axis(sums, begins, 2)


def _statistic(model: Model, directions: np.ndarray, thetas: np.ndarray, data: SequenceBatch) -> np.ndarray:
    rows, (first, second) = RowDerivatives(model, thetas, data), np.triu_indices(len(directions))
    basis, steps = orthonormal(rows.scores())[0], rows.standardised(directions)
    # Along these steps the scores are orthonormal, so the search favours no unit or origin of a covariate.
    scores, combinations = orthonormal(rows.first(steps))
    steps = combinations @ steps
    curvature = rows.second(steps[:, first], steps[:, second])[1]
    left, right = scores[:, first], scores[:, second]
    searched = searched_directions(len(directions))
    weights = (searched[:, first] * searched[:, second] * np.where(first == second, 1, 2)).T

    begins = None
    if data.first is not None:
        begins = np.maximum.accumulate(Inputs.of_batch(data).begins.T * np.arange(scores.shape[2]), axis=1)[:, None]
    present, largest = curvature + left * right, np.zeros(len(thetas))
    size = np.linalg.norm(curvature, axis=2) + np.linalg.norm(left * right, axis=2)
    floor = _VANISHING * (size @ np.abs(weights)) ** 2
    for correlation in AUTOCORRELATIONS:
        past = _discounted(scores, correlation, begins)
        # The residuals have the terms' own sum at an interior maximum, and stay centred at one on a boundary.
        residuals = less_projection(present + left * past[:, second] + right * past[:, first], basis)
        squares = (residuals @ residuals.mT @ weights * weights).sum(1)
        ratios = residuals.sum(2) @ weights / np.sqrt(np.where(squares <= floor, np.inf, squares))
        largest = np.maximum(largest, ratios.max(1))
    return largest**2 / 2


def chp_statistic(model: Model, maxima: OptimizationResult, data: SequenceBatch) -> np.ndarray:
    """NaN where the fit of the one-state `model` failed."""
    gaps = switching_directions(with_independent_states(model).with_states(2))
    directions = np.zeros((len(gaps), model.structure.layout.size))
    directions[:, state_entries(model)[0]] = gaps
    statistic, usable = np.full(len(maxima.status), np.nan), np.flatnonzero(maxima.status == Status.CONVERGED)
    if len(usable):
        floats = (5 * len(gaps) * (len(gaps) + 1) + 3 * model.degrees_of_freedom) * (data.values.shape[1] + 128)
        parts = split_evenly(len(usable), min(64, get_max_item_count(floats)), min_size=32)
        statistic[usable] = concatenate(
            map_parallel(lambda part: _statistic(model, directions, *take((maxima.theta, data), usable[part])), parts)
        )
    return statistic


def chp_evidence(null: Estimates, bootstrap: Bootstrap) -> Evidence:
    check_chp(model := null.model)

    def statistic_of(data: SequenceBatch) -> np.ndarray:
        return chp_statistic(model, maximize_likelihood(model, data, null.effort), data)

    evidence = blank_evidence(chp_statistic(model, null.maxima, null.data))
    chosen = np.flatnonzero(np.isfinite(evidence.statistic))
    bootstrap.refer(evidence, chosen, statistic_of, model.structure, null.maxima.theta, null.data)
    return evidence
