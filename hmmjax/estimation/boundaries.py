"""Checks of a converged job: false and true maxima on a bound, and collapsed scale parameters."""

import numpy as np

from hmmjax.estimation.constrained_optimizer import ConstrainedOptimizer
from hmmjax.estimation.coordinates import find_nearest_bounds
from hmmjax.estimation.objective import untie_coordinates
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import AnyArray, get_namespace


def _compute_bound_distances(optimizer: ConstrainedOptimizer, jobs: Jobs) -> tuple[AnyArray, AnyArray]:
    """Return each coordinate's nearest bound, and the distance in standard errors (infinite if none applies)."""
    xp, layout, progress, ties = get_namespace(jobs), optimizer.structure.layout, jobs.progress, optimizer.shared.ties
    is_free = layout.can_vanish & (ties is None or ties == np.arange(layout.size)) & (jobs.settings.scaling.unit > 0)
    bounds = find_nearest_bounds(layout, progress.point)[0]
    distances = xp.abs(progress.point - bounds) / progress.accepted.scale
    return bounds, xp.where(is_free & (progress.status == Status.CONVERGED)[:, None], distances, xp.inf)


def release_false_bounds(optimizer: ConstrainedOptimizer, jobs: Jobs) -> tuple[Jobs, AnyArray]:
    """Move inward the coordinates that stopped at a bound with a positive one-sided derivative.

    With `theta = x**2`, the gradient in `x` is zero at `x = 0` even if that is not a maximum. The second result says
    which jobs were changed.
    """
    point, accepted = jobs.progress.point, jobs.progress.accepted
    bounds, distances = _compute_bound_distances(optimizer, jobs)
    with np.errstate(all="ignore"):
        is_released = (distances < 0.05) & (-accepted.gradient * accepted.scale**2 / (point - bounds) > 1e-3)
    point = get_namespace(jobs).where(is_released, bounds + 0.5 * accepted.scale, point)
    return jobs._replace(progress=jobs.progress._replace(point=point)), is_released.any(1)


def project_onto_bounds(optimizer: ConstrainedOptimizer, jobs: Jobs) -> tuple[Jobs, AnyArray]:
    """Fix at exactly zero or one the parameters that are very close to it, and say which jobs were changed."""
    xp, scaling = get_namespace(jobs), jobs.settings.scaling
    is_fixed = untie_coordinates((_compute_bound_distances(optimizer, jobs)[1] < 3e-3).T, optimizer.shared).T
    is_one = is_fixed & find_nearest_bounds(optimizer.structure.layout, optimizer.get_coordinates(jobs))[1]
    scaling = scaling._replace(origin=xp.where(is_one, 1.0, scaling.origin), unit=xp.where(is_fixed, 0.0, scaling.unit))
    return jobs._replace(settings=jobs.settings._replace(scaling=scaling)), is_fixed.any(1)


def has_collapsed(optimizer: ConstrainedOptimizer, penalized: Jobs, unpenalized: Jobs) -> AnyArray:
    """Return whether removing the variance penalty sent a scale to zero, or shrank a small state to a spike.

    A small state that is well separated keeps its occupancy when the penalty is removed, and is not a spike.
    """
    xp, layout = get_namespace(unpenalized), optimizer.structure.layout
    scales = np.flatnonzero(layout.spreads)
    states = layout.states_of_entries[scales]
    relative_scale = xp.exp(optimizer.get_coordinates(unpenalized)[:, scales])
    # The scale of a column is conditional on the columns before it, each of which uses up one observation.
    count, previous_count = (
        jobs.progress.accepted.report.occupancy.total[:, states] - np.maximum(layout.variance_of[scales], 0)
        for jobs in (unpenalized, penalized)
    )
    is_separated = (count > 3.5) & (xp.abs(count - previous_count) < 0.05)
    is_spike = ~(relative_scale > 1e-6) | ((relative_scale < 1 / 6) & (count < 15) & ~is_separated)
    return (is_spike & (unpenalized.settings.scaling.unit[:, scales] > 0)).any(1)
