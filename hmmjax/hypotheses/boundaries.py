"""The limit law of a likelihood ratio at each fitted null, with the bounds that it lies on or near."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.estimation.bootstrap import mean_information
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.results import Estimates
from hmmjax.estimation.uncertainty import Uncertainty
from hmmjax.hypotheses.laws import ChiBarSquare, chi_square, cone_law, subsets, unit_rows
from hmmjax.hypotheses.outcome import Evidence, refer
from hmmjax.hypotheses.restriction import FEWEST_SEQUENCES, Restriction
from hmmjax.models.forms import Form
from hmmjax.runtime.arrays import take

_SIMULATED_OBSERVATIONS = 20_000


def near_walls(
    restriction: Restriction, data: SequenceBatch, null_maxima: OptimizationResult, effort: FitOptions
) -> np.ndarray:
    """Which untested bounds lie within sqrt(log n) standard errors of each null fit.

    A log-likelihood is far from quadratic near zero, so a bound that looks near is confirmed by a fit on it.
    """
    walls, layout = restriction.other_walls, restriction.model.structure.layout
    if not walls:
        return np.zeros((len(data.values), 0), bool)
    null, log_count = Uncertainty(restriction.null, data, null_maxima), np.log(np.maximum(data.observed, 3))
    distances, slopes = null.slopes(walls)
    # What a binding constraint holds in place has no standard error, and is judged by its standard scale.
    errors = np.where(null.classify(slopes)[0], np.linalg.norm(slopes, axis=2), null.stderr(slopes))
    near = ~(distances > np.sqrt(log_count)[:, None] * errors)
    for column, wall in enumerate(walls):
        entry = next(iter(wall.terms))
        if not isinstance(entry, int) or wall not in (Form({entry: 1.0}), Form({entry: -1.0}, 1.0)):
            continue
        if layout.names[entry].startswith("initial"):
            near[:, column] &= data.sequences >= FEWEST_SEQUENCES
        doubtful = np.flatnonzero(near[:, column] & (distances[:, column] > 0))
        if len(doubtful):
            with suppress(InputError):  # The null may keep the entry away from its bound.
                on_wall = restriction.null.with_constraints(f"{layout.names[entry]} = {wall.constant:g}")
                found = maximize_likelihood(
                    on_wall, take(data, doubtful), replace(effort, starts=1), null_maxima.theta[doubtful, None]
                )
                near[doubtful, column] = (
                    2 * (null_maxima.log_likelihood[doubtful] - found.log_likelihood) < log_count[doubtful]
                )
    return near


def _may_bind(restriction: Restriction, data: SequenceBatch, null_maxima: OptimizationResult) -> np.ndarray:
    """Which of the null's inequalities are within sqrt(2 log n) standard errors of binding. No others count."""
    if len(restriction.inequalities) < 2:
        return np.ones((len(data.values), len(restriction.inequalities)), bool)
    local = Uncertainty(restriction.model, data, null_maxima)
    margins, slopes = local.slopes(restriction.inequalities)
    reach = np.sqrt(2 * np.log(np.maximum(data.observed, 3)))[:, None] * local.stderr(slopes)
    return ~(margins > reach) | (margins == margins.min(1, keepdims=True))


def _whitening(information: np.ndarray, manifold: np.ndarray, floor: float = 0.0) -> Any:
    """Maps slopes to coordinates in which the information is the identity; None if it is not positive definite."""
    if not np.isfinite(information).all():
        return None
    values, vectors = np.linalg.eigh(manifold @ information @ manifold + np.eye(len(manifold)) - manifold)
    return manifold @ vectors / np.sqrt(np.maximum(values, floor)) if floor or values[0] > 1e-5 else None


def refer_to_limits(
    evidence: Evidence,
    chosen: np.ndarray,
    restriction: Restriction,
    data: SequenceBatch,
    null_maxima: OptimizationResult,
    near: np.ndarray,
    marginal: Estimates | None,
) -> None:
    """Fill in the p-values of the `chosen` data sets.

    Where an untested parameter is `near` a bound, the p-value is the largest of those with and without that bound.
    A `marginal` fit gives the information and the excess covariance, which must be taken at one and the same point.
    """
    excess, maxima = (None, null_maxima) if marginal is None else (marginal.excess, marginal.maxima)
    data, null_maxima, maxima, near, excess = take((data, null_maxima, maxima, near, excess), chosen)
    rank, tested, one_sided = restriction.dimension, len(restriction.tested_walls), len(restriction.inequalities)
    needs_information = near.any(1) | (tested + one_sided > 1) | (excess is not None)
    simple = ChiBarSquare((0.0,) * (rank - tested) + (0.5, 0.5)) if tested + one_sided else chi_square(rank)
    refer(evidence, chosen[~needs_information], simple)
    if not needs_information.any():
        return

    batch = chosen, near, data, null_maxima, maxima, excess
    chosen, near, data, null_maxima, maxima, excess = take(batch, needs_information)
    may_bind = _may_bind(restriction, data, null_maxima)
    model = restriction.model
    local = Uncertainty(model, data, maxima, excess)
    groups = restriction.equalities, restriction.inequalities, restriction.tested_walls, restriction.other_walls
    slopes = np.nan_to_num(local.slopes([form for group in groups for form in group])[1], posinf=0.0, neginf=0.0)
    ends = np.cumsum([len(group) for group in groups])[:-1]
    for row, index in enumerate(chosen):
        scale = np.outer(local.scale[row], local.scale[row])
        whitening = _whitening(local.information[row] * scale, local.manifold[row])
        if whitening is None:  # Away from the maximum, the observed information need not be positive definite.
            like = take(data, [row]).trimmed()
            replications = -(-_SIMULATED_OBSERVATIONS // int(like.lengths[0]))
            expected = mean_information(model, maxima.theta[row], like, replications, seed=0)
            whitening = _whitening(np.nan_to_num(np.clip(expected * scale, -1e8, 1e8)), local.manifold[row], floor=1e-3)
        equalities, inequalities, tested_walls, others = np.split(unit_rows(slopes[row] @ whitening), ends)
        inequalities, nuisance = inequalities[may_bind[row]], others[near[row]]
        count = len(nuisance)
        candidates = subsets(count) if count <= 3 else [[], *([wall] for wall in range(count)), list(range(count))]
        inverse = np.linalg.pinv(whitening)
        added = inverse @ local.scaled_excess[row] @ inverse.T
        laws = [cone_law(equalities, inequalities, tested_walls, nuisance[walls], added) for walls in candidates]
        statistic = evidence.statistic[index]
        refer(evidence, index, max(laws, key=lambda law: law.tail(statistic)) if len(laws) > 1 else laws[0])
