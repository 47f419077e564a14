"""Profile-likelihood intervals. Each limit of each interval is a batch element.

A quadratic penalty pulls the quantity towards a target. The penalized maximum is a point of the profile, so only the
target needs a root search, and a target beyond a bound leaves the fit exactly on that bound.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.maximization import OptimizationResult
from hmmjax.estimation.multistart import Search
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.penalties import MIN_VARIANCE_PENALTY_WEIGHT, VARIANCE_PENALTY_WEIGHT
from hmmjax.inference.likelihood import total_log_base
from hmmjax.models.forms import Form, Output
from hmmjax.models.model import Model
from hmmjax.models.parameters import Support
from hmmjax.models.quantities import value_range
from hmmjax.optimization.batched_optimizer import get_max_dataset_count
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import assign, take
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import map_parallel, split_evenly

_ROUNDS = 60
_FARTHEST = 1e7  # Steps from the estimate, beyond which an interval counts as unbounded.
_FARTHEST_LOG = 120.0  # The same for a logarithm, in its own units, since its argument would overflow.


def _is_logarithm(form: Form) -> bool:
    return [isinstance(term, Output) and term.operation.function == "log" for term in form.terms] == [True]


def _ends(
    model: Model,
    data: SequenceBatch,
    maxima: OptimizationResult,
    effort: FitOptions,
    forms: Sequence[Form],
    steps: np.ndarray,
    roots: np.ndarray,
) -> np.ndarray:
    """Where twice the fall in log-likelihood reaches `roots` squared, for each data set and form with a finite step."""
    datasets, quantities = (np.repeat(index, 2) for index in np.nonzero(np.isfinite(steps)))
    ends = np.full((*steps.shape, 2), np.nan)
    if not len(datasets):
        return ends
    lanes, sides = np.arange(len(datasets)), np.arange(len(datasets)) % 2
    step, goal = steps[datasets, quantities] * (2 * sides - 1), roots[datasets, quantities]
    bound = np.array([value_range(form, model.structure) for form in forms])[quantities, sides]
    reach = np.array([_FARTHEST_LOG * abs(*form.terms.values()) if _is_logarithm(form) else np.inf for form in forms])
    farthest = np.minimum(_FARTHEST, reach[quantities] / np.abs(step))

    optimizer = HostProblem(model, data, effort, profiled=forms).optimizer
    angles = model.structure.layout.having(Support.ANGLE)
    optimizer.statistics.scaling.origin[:, angles] = maxima.theta[:, angles]  # The seam is then opposite the estimate.
    rows = optimizer.shared.is_constraint.sum() + quantities
    weight = np.where(np.isnan(maxima.penalty), MIN_VARIANCE_PENALTY_WEIGHT, VARIANCE_PENALTY_WEIGHT)[datasets]
    jobs = optimizer.create_jobs(maxima.theta[datasets], datasets, weight)
    top = (maxima.log_likelihood - total_log_base(model.emission, data.values) - np.nan_to_num(maxima.penalty))[
        datasets
    ]
    estimate = optimizer.shared.expressions.linearised(model.structure, maxima.theta)[0][datasets, rows]
    estimate = np.where(np.isfinite(estimate), estimate, optimizer.evaluate_expressions(jobs)[0][lanes, rows])
    jobs.settings.constraint_weight[lanes, rows] = 20 / step**2

    # Each side of the bracket holds the anchor's distance in steps, the root's excess over the goal, and the quantity.
    inside = np.stack([0 * goal, -goal, estimate])
    outside = np.full_like(inside, np.nan)
    last_inside = take(jobs, lanes)
    distance, searching, was_inside = goal * 1.05, np.ones(len(lanes), bool), np.ones(len(lanes), bool)
    for _ in range(_ROUNDS):
        active = np.flatnonzero(searching)
        if not len(active):
            break
        trial = take(last_inside, active)  # From inside, so that the profile follows the fitted mode.
        trial.settings.constraint_target[np.arange(len(active)), rows[active]] = (estimate + distance * step)[active]
        trial.progress.evaluations[:] = 0
        trial = Search(optimizer, 1e-8).refine_jobs(trial)
        report = trial.progress.accepted.report
        excess = (
            np.sqrt(2 * np.maximum(top[active] - report.log_likelihood + report.variance_penalty, 0.0)) - goal[active]
        )
        value = optimizer.evaluate_expressions(trial)[0][np.arange(len(active)), rows[active]]
        point, is_inside = np.stack([distance[active], excess, value]), excess < 0

        at_bound = is_inside & (np.abs(value - bound[active]) < 1e-6 * np.abs(step[active]))
        stuck = np.abs(value - inside[2, active]) < 1e-6 * np.abs(step[active])
        unbracketed = is_inside & np.isnan(outside[0, active])
        unbounded = unbracketed & (distance[active] >= farthest[active])
        found = (np.abs(excess) < 1e-5) | (unbracketed & stuck) | (outside[0, active] - inside[0, active] < 1e-7)
        failed = np.isin(trial.progress.status, (Status.ZERO_LIKELIHOOD, Status.INFEASIBLE))
        done = (at_bound | unbounded | found) & ~failed
        ends[datasets[active], quantities[active], sides[active]] = np.where(
            at_bound | unbounded, bound[active], np.where(done, value, np.nan)
        )
        searching[active] = ~done & ~failed

        # The Illinois rule: halve the weight of an end that has stayed put.
        repeated = is_inside == was_inside[active]
        outside[1, active[repeated & is_inside]] /= 2
        inside[1, active[repeated & ~is_inside]] /= 2
        inside[:, active[is_inside]], outside[:, active[~is_inside]] = point[:, is_inside], point[:, ~is_inside]
        assign(last_inside, active[is_inside], take(trial, is_inside))
        was_inside[active] = is_inside
        growth = np.clip(1.1 * goal / np.maximum(inside[1] + goal, 1e-9), 1.2, 8.0)
        between = inside[0] - inside[1] * (outside[0] - inside[0]) / (outside[1] - inside[1])
        distance = np.where(np.isnan(outside[0]), np.minimum(inside[0] * growth, farthest), between)
    return ends


def profile_intervals(
    model: Model,
    data: SequenceBatch,
    maxima: OptimizationResult,
    effort: FitOptions,
    forms: Sequence[Form],
    steps: np.ndarray,
    one_sided: np.ndarray,
    level: float,
) -> np.ndarray:
    """Intervals of shape (data sets, forms, 2). `steps` are rough standard errors; NaN skips an interval."""
    roots = np.where(one_sided, *(NormalDist().inv_cdf(p) for p in (max(level, 0.5 + 1e-6), (1 + level) / 2)))
    size = model.structure.layout.size
    most = min(
        get_max_dataset_count(data.values.shape[1]), get_max_item_count(8 * len(forms) * size * (size + len(forms)))
    )
    wanted = np.flatnonzero(np.isfinite(steps).any(1))

    def of_part(part: slice) -> np.ndarray:
        chosen = wanted[part]
        return _ends(model, take(data, chosen), take(maxima, chosen), effort, forms, steps[chosen], roots[chosen])

    intervals = np.full((*steps.shape, 2), np.nan)
    if len(wanted):
        intervals[wanted] = np.concatenate(map_parallel(of_part, split_evenly(len(wanted), most, min_size=4)))
    return intervals
