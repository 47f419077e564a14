"""How many starts a data set gets: few if they agree on a well-separated mode, and many if they do not agree."""

from typing import NamedTuple

import numpy as np

from hmmjax.estimation.constrained_optimizer import ConstrainedOptimizer
from hmmjax.estimation.initialization import SKEWED_START_COUNT
from hmmjax.estimation.options import get_base_start_count, get_max_start_count
from hmmjax.models.model import Model
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import AnyArray, get_namespace

MODE_TOLERANCE = 0.01
"""Starts whose objectives differ by less than this have reached the same mode."""

_MIN_PURITY = 0.8
_MIN_OCCUPANCY = 30.0
_MIN_BOUND_DISTANCE = 2.0  # in standard errors
_MAX_PEAK_RATIO = 1.5
_MIN_AGREEING_COUNT = 5


class StartSchedule(NamedTuple):
    """The numbers of starts after which the search may stop. They include the caller's own starts."""

    first_count: AnyArray
    base_count: AnyArray
    """The minimum unless the best mode is well separated."""
    max_count: AnyArray


def create_fixed_schedule(start_count: int) -> StartSchedule:
    """Return the schedule that runs exactly `start_count` starts."""
    return StartSchedule(*np.full(3, start_count))


def create_adaptive_schedule(model: Model, length: int, given_count: int) -> StartSchedule:
    """Return the default schedule for series of `length` steps, with `given_count` starts from the caller."""
    base_count, max_count = get_base_start_count(model, length), get_max_start_count(model, length)
    skewed_count = SKEWED_START_COUNT if max_count > base_count else 0  # Expensive fits get no further starts.
    # With several columns, covariates or lags, a well-separated mode can hide a better one that few starts reach.
    first_count = min(model.states + 1, base_count) if model.structure.is_plain else base_count + skewed_count
    counts = np.array([first_count, base_count + skewed_count, max_count + skewed_count])
    return StartSchedule(*counts + given_count)


def count_agreeing_starts(objectives: AnyArray) -> AnyArray:
    """Return, for each row of screened `objectives`, how many starts reached the best mode."""
    return ((objectives <= objectives.min(1, keepdims=True) + MODE_TOLERANCE) & (objectives < np.inf)).sum(1)


def _has_unexplained_peak(optimizer: ConstrainedOptimizer, jobs: Jobs) -> AnyArray:
    """Return whether the data are somewhere much denser than any fitted state, so a narrower one may fit better."""
    xp, layout = get_namespace(jobs), optimizer.structure.layout
    occupancy = jobs.progress.accepted.report.occupancy.total
    if not len(scales := np.flatnonzero(layout.spreads)):
        return xp.zeros(len(occupancy), bool)
    weights = occupancy[:, layout.states_of_entries[scales]] / occupancy.sum(1, keepdims=True)
    fitted_peak = (weights / xp.exp(optimizer.get_coordinates(jobs)[:, scales])).max(1) / np.sqrt(2 * np.pi)
    return ~(optimizer.statistics.relative_peak_density[jobs.dataset] < _MAX_PEAK_RATIO * fitted_peak)


def is_well_separated(optimizer: ConstrainedOptimizer, jobs: Jobs) -> AnyArray:
    """Return whether each job converged to an interior mode whose states are large and decoded with little doubt.

    The purity of a state is its mean smoothed probability, over time steps weighted by that probability.
    """
    progress, layout = jobs.progress, optimizer.structure.layout
    occupancy, settings = progress.accepted.report.occupancy, jobs.settings
    is_distinct = (occupancy.squared > _MIN_PURITY * occupancy.total) & (occupancy.total > _MIN_OCCUPANCY)
    thetas = optimizer.compute_thetas(jobs)
    errors = optimizer.structure.scales(thetas, occupancy.total, settings.sequence_count, settings.units)
    # One sequence always puts the estimate of a free initial distribution on a bound.
    is_exempt = layout.pack(
        {p.name: np.full(layout.indices[p.name].shape, p.informed_by == "sequences") for p in layout.parameters}
    )
    is_interior = (layout.clearance(thetas) > _MIN_BOUND_DISTANCE * errors) | is_exempt
    return (
        (progress.status == Status.CONVERGED)
        & is_distinct.all(1)
        & is_interior.all(1)
        & ~_has_unexplained_peak(optimizer, jobs)
    )


def get_next_start_count(
    schedule: StartSchedule, optimizer: ConstrainedOptimizer, best: Jobs, objectives: AnyArray, tried_count: AnyArray
) -> AnyArray:
    """Return the number of starts to run in total before the next decision; `tried_count` to stop."""
    xp, agreeing_count = get_namespace(objectives), count_agreeing_starts(objectives)
    is_dominant = (agreeing_count == tried_count) | (agreeing_count >= 2 * schedule.first_count)
    with np.errstate(all="ignore"):
        is_separated = is_well_separated(optimizer, best)
    is_early = tried_count < schedule.base_count
    is_settled = xp.where(is_early, is_dominant & is_separated, agreeing_count >= _MIN_AGREEING_COUNT)
    early_count = xp.where(is_separated, xp.minimum(3 * tried_count, schedule.base_count), schedule.base_count)
    next_count = xp.where(is_early, early_count, xp.minimum(2 * tried_count, schedule.max_count))
    return xp.where(is_settled, tried_count, next_count)
