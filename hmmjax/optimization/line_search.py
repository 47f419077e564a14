"""A backtracking line search with one evaluation per pass, so that no batch element waits for another."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from hmmjax.optimization.step_rules import StepRule, compute_direction, compute_dot, get_initial_state
from hmmjax.runtime.arrays import AnyArray, get_namespace

_MAX_STALLED_EVALUATIONS = 25


class Status(IntEnum):
    """How the fit of one data set ended."""

    INVALID_DATA = 0
    RUNNING = 1
    CONVERGED = 2
    ITERATION_LIMIT = 3
    STALLED = 4
    ZERO_LIKELIHOOD = 5
    INFEASIBLE = 6
    TOO_LITTLE_DATA = 7


class Evaluation(NamedTuple):
    """The objective at one point."""

    value: AnyArray
    gradient: AnyArray
    scale: AnyArray
    """For each coordinate, a distance over which the value changes by about one."""
    report: PyTree
    """Auxiliary output of the objective."""


class Progress(NamedTuple):
    """The state of a minimization."""

    point: AnyArray
    accepted: Evaluation
    """The evaluation at `point`. If its value is infinite, the next evaluation is accepted unconditionally."""
    step: AnyArray
    scaled_point: AnyArray
    """The sum of all steps, each divided by its scale. The step rule works in these coordinates."""
    rule_state: PyTree
    predicted_decrease: AnyArray
    evaluations: AnyArray
    stalled_count: AnyArray
    """The number of consecutive evaluations without a decrease."""
    status: AnyArray


def create_progress(rule: StepRule, points: AnyArray, report: PyTree) -> Progress:
    """Return minimizations that start at the rows of `points`. `report` is a placeholder until the first evaluation."""
    xp, (count, size) = get_namespace(points), points.shape
    return Progress(
        point=points,
        accepted=Evaluation(xp.full(count, xp.inf), xp.zeros(points.shape), xp.ones(points.shape), report),
        step=xp.zeros(points.shape),
        scaled_point=xp.zeros(points.shape),
        rule_state=jax.tree.map(lambda leaf: xp.full((count, *leaf.shape), leaf), get_initial_state(rule, size)),
        predicted_decrease=xp.full(count, xp.inf),
        evaluations=xp.zeros(count, int),
        stalled_count=xp.zeros(count, int),
        status=xp.full(count, Status.RUNNING, int),
    )


def resume_progress(progress: Progress, max_evaluations: AnyArray, is_selected: AnyArray = True) -> Progress:
    """Restart the selected rows after a change to their point or objective. They keep their curvature estimate."""
    xp = get_namespace(progress, is_selected)
    is_selected = xp.broadcast_to(is_selected, progress.status.shape)
    status = xp.where(progress.evaluations < max_evaluations, Status.RUNNING, Status.ITERATION_LIMIT)
    return progress._replace(
        accepted=progress.accepted._replace(value=xp.where(is_selected, xp.inf, progress.accepted.value)),
        step=xp.where(is_selected[:, None], 0.0, progress.step),
        stalled_count=xp.where(is_selected, 0, progress.stalled_count),
        status=xp.where(is_selected, status, progress.status),
    )


def advance_progress(
    rule: StepRule, progress: Progress, trial: Evaluation, tolerance: Array, max_evaluations: Array
) -> Progress:
    """Accept `trial`, the evaluation at `point + step`, and choose a new step; or else shorten the step.

    All arrays have a trailing batch axis.
    """
    trial = jax.lax.optimization_barrier(trial)  # XLA would otherwise recompute it inside each of its many consumers.
    previous = progress.accepted
    is_first = previous.value == jnp.inf
    rounding_error = 4e-15 * jnp.abs(trial.value)
    derivative = compute_dot(previous.gradient, progress.step)
    scaled_gradient = trial.gradient * trial.scale
    squared_norm = compute_dot(scaled_gradient, scaled_gradient)
    is_finite = jnp.isfinite(trial.value + squared_norm)
    is_accepted = is_finite & (trial.value <= previous.value + 1e-4 * derivative + rounding_error)

    scaled_point = progress.scaled_point + progress.step / previous.scale
    direction, rule_state = compute_direction(rule, scaled_gradient, progress.rule_state, scaled_point, trial.value)
    decrease = -compute_dot(scaled_gradient, direction)
    is_descent = (decrease > 0) & jnp.isfinite(decrease)
    direction = jnp.where(is_descent, direction, -scaled_gradient)
    predicted_decrease = jnp.where(is_descent & (decrease > squared_norm), decrease, squared_norm) / 2
    step = direction * trial.scale
    step /= jnp.maximum(1.0, jnp.abs(step).max(0))
    has_converged = is_accepted & (predicted_decrease < tolerance)
    # A very small last step needs no evaluation, and adds a digit of accuracy.
    last_step = jnp.where(has_converged & (compute_dot(direction, direction) < 1e-7), step, 0.0)
    point = progress.point + progress.step + last_step
    advanced = Progress(point, trial, step, scaled_point, rule_state, predicted_decrease, *progress[6:])

    minimizer = -derivative / (2 * (trial.value - previous.value - derivative))  # of the interpolating parabola
    shortened = progress._replace(step=progress.step * jnp.where(minimizer > 0.1, jnp.minimum(minimizer, 0.5), 0.1))
    new = jax.tree.map(lambda a, b: jnp.where(is_accepted | is_first, a, b).astype(b.dtype), advanced, shortened)

    has_decreased = is_accepted & (trial.value < previous.value - rounding_error)
    stalled_count = jnp.where(has_decreased, 0, progress.stalled_count + 1)
    evaluations = progress.evaluations + 1
    status = jnp.where(evaluations >= max_evaluations, Status.ITERATION_LIMIT, Status.RUNNING)
    # Rounding can keep the gradient above the tolerance at a point that no step improves.
    stalled_status = jnp.where(new.predicted_decrease < 1e-5, Status.CONVERGED, Status.STALLED)
    status = jnp.where(stalled_count >= _MAX_STALLED_EVALUATIONS, stalled_status, status)
    status = jnp.where(has_converged, Status.CONVERGED, status)
    status = jnp.where(is_first & ~is_finite, Status.ZERO_LIKELIHOOD, status)
    return new._replace(evaluations=evaluations, stalled_count=stalled_count, status=status.astype(int))
