"""Steps of EM ahead of the optimizer, for models with too many parameters for its dense matrix.

The gradient is the mean of the complete-data gradient, so it holds the expected sufficient statistics. The steps
therefore run on the optimiser's own passes, and missing values need no code here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.estimation.coordinates import unconstrain_params
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.matrices import held
from hmmjax.estimation.objective import DataTerms
from hmmjax.estimation.window_optimizer import WindowOptimizer, compute_data_terms
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import get_padded_length
from hmmjax.models import covariances
from hmmjax.models.parameters import Params, Support
from hmmjax.models.structure import IndependentStates, MarkovChain, Structure, Theta
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.step_rules import is_dense
from hmmjax.runtime.arrays import pad_array, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.threads import map_parallel

_MAX_STEP_COUNT = 60
_SLOW = 0.9  # Once a small step's gain is this share of the last, quasi-Newton steps do better.


def _has_em_step(problem: HostProblem) -> bool:
    """A step can satisfy only these constraints: zero probabilities, and diagonal or shared covariance matrices."""
    structure, rules, shared = problem.model.structure, problem.model.rules, problem.optimizer.shared
    layout, is_fixed = structure.layout, held(rules)
    is_tied = np.zeros(layout.size, bool) if shared.ties is None else shared.ties != np.arange(layout.size)
    return (
        structure.emission.maximised is not None
        and type(structure.chain) in (MarkovChain, IndependentStates)
        and not (is_dense(layout.size) or problem.options.optimiser or shared.is_constraint.any())
        and not (
            is_fixed & ((rules.elimination.offset != 0) | ~layout.having(Support.SIMPLEX, Support.COVARIANCE))
        ).any()
        and not (is_tied & ~layout.having(Support.COVARIANCE)).any()
    )


class _Task(NamedTuple):
    """The numbers in one job's steps."""

    unit: Any
    spread_weight: Any
    sequences: Any
    source: Any
    """The coordinate that each entry reads."""


def _update_covariance(scatter: Array, occupancy: Array, unit: Array, source: Array, task: _Task) -> Array:
    """From each state's own maximum to that under the constraints and the penalty."""

    def pooled(values: Array) -> Array:
        return jnp.zeros_like(task.unit).at[source].add(jnp.broadcast_to(values, scatter.shape))[source]

    weight = occupancy[:, None, None]
    count, is_free = pooled(weight), (unit > 0) | (unit > 0).swapaxes(1, 2)
    loadings, variances = covariances.factors(pooled(weight * scatter) / count * is_free)
    count, prior = covariances.diagonal(count / pooled(jnp.ones(()))), 2 * task.spread_weight
    return covariances.product(
        loadings, (count * variances + prior * covariances.diagonal(unit) ** 2) / (count + prior)
    )


@partial(jit_compile, static_argnums=0)
def _run_m_step(structure: Structure, theta: Theta, sums: DataTerms, task: _Task) -> tuple[Theta, Array]:
    """The maximum of the expected, penalised log-likelihood, and roughly what it gains."""
    layout = structure.layout
    params, slopes, units, sources = map(layout.unpack, (theta, sums.gradient, task.unit, task.source))
    occupancy = jnp.maximum(sums.occupancy.total, 1e-100)
    new: Params = structure.emission.maximised(params, slopes, occupancy)  # type: ignore[misc]
    for name, support in ((each.name, each.support) for each in layout.parameters):
        if support is Support.SIMPLEX:  # A stationary first state can make a slope negative.
            counts = params[name] * slopes[name]
            counts = jnp.maximum(counts, params[name] * (1e-3 * jnp.abs(counts).sum(-2, keepdims=True) + 1e-100))
            new[name] = counts / counts.sum(-2, keepdims=True)
        elif support is Support.COVARIANCE:
            new[name] = _update_covariance(new[name], occupancy, units[name], sources[name], task)
    moved = layout.pack(new)
    scale = structure.standard_scale((theta + moved) / 2, occupancy, task.sequences)
    return moved, (jnp.where(moved == theta, 0.0, (moved - theta) / scale) ** 2).sum() / 2


def _iterate_em(step: Callable, theta: np.ndarray, tolerance: float, most: int) -> tuple[np.ndarray, int]:
    """Where the steps of one job end, and how many they were."""
    before, last_gain = theta, 0.0
    for count in range(most):
        moved, gain = jax.device_get(step(theta))
        if not np.isfinite(gain):
            return before, count + 1
        rate = min(gain / last_gain, 1.0) if count else 1.0
        if not (gain * rate > tolerance / 10 and (gain > 1 or rate < _SLOW or not count)):
            return moved, count + 1
        before, theta, last_gain = theta, moved, gain
    return theta, max(most, 0)


def run_em(problem: HostProblem, jobs: Jobs, indices: np.ndarray, tolerance: np.ndarray) -> Jobs:
    """Move the jobs with these `indices`, which must await their first evaluation, by EM steps if the model has any."""
    if not (len(indices) and _has_em_step(problem)):
        return jobs
    data, optimizer, objective, settings = problem.data, problem.optimizer, problem.objective, jobs.settings
    structure, length, thetas = optimizer.structure, data.values.shape[1], optimizer.compute_thetas(jobs)
    source = np.arange(structure.layout.size) if optimizer.shared.ties is None else optimizer.shared.ties
    length_multiple = max(get_padded_length(1), get_padded_length(length) // 8)  # Padding costs a table memory.

    def get_evaluator(dataset: int) -> Callable[[np.ndarray], DataTerms]:
        if isinstance(problem.minimizer, WindowOptimizer):
            return partial(problem.minimizer.datasets[dataset].sum_data_terms, objective, level=0)
        values, first, design = jax.tree.map(
            lambda part: pad_array(part[dataset, ..., None], (length + -length % length_multiple, *part.shape[2:], 1)),
            (data.values, data.first, data.design),
        )
        rows = jax.device_put(Rows(values, first, np.int64(length), design))
        return lambda theta: compute_data_terms(objective, theta, rows)

    def run_job(job: int) -> tuple[np.ndarray, int]:
        max_count = min(_MAX_STEP_COUNT, optimizer.max_iterations - jobs.progress.evaluations[job] - 1)
        numbers = settings.scaling.unit[job, :, None], settings.variance_weight[job], settings.sequence_count[job, None]
        task, evaluate = _Task(*numbers, source), get_evaluator(jobs.dataset[job])
        return _iterate_em(
            lambda theta: _run_m_step(structure, theta, evaluate(theta), task),
            thetas[job, :, None],
            tolerance[job],
            max_count,
        )

    estimates, step_counts = zip(*map_parallel(run_job, list(indices)), strict=True)
    point, evaluations = jobs.progress.point.copy(), jobs.progress.evaluations.copy()
    point[indices] = unconstrain_params(
        structure.layout, np.concatenate(estimates, axis=1).T, take(settings.scaling, indices)
    )
    evaluations[indices] += step_counts
    return jobs._replace(progress=jobs.progress._replace(point=point, evaluations=evaluations))
