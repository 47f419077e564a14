"""Step rules: Optax transformations that map a gradient to a search direction."""

from functools import cache, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, PyTree

from hmmjax.runtime.arrays import AnyArray
from hmmjax.runtime.devices import eager_float64

type StepRule = optax.GradientTransformation

_MAX_DENSE_SIZE = 150  # With more parameters, a full inverse Hessian costs more than it saves.
_POWELL_DAMPING = 0.1
_MIN_RANK_ONE_COSINE = 0.1


class BfgsState(NamedTuple):
    inverse_hessian: AnyArray
    params: AnyArray
    gradient: AnyArray
    direction: AnyArray


def compute_dot(left: Array, right: Array) -> Array:
    """Return the inner product over the first axis. Trailing axes are batch axes."""
    return (left * right).sum(0)


def _initialize_bfgs(params: AnyArray) -> BfgsState:
    zeros = np.zeros(params.shape)
    return BfgsState(np.eye(len(params)), zeros, zeros, zeros)


def _update_bfgs(gradient: Array, state: BfgsState, params: Array) -> tuple[Array, BfgsState]:
    step, change = params - state.params, gradient - state.gradient
    step_size = compute_dot(step, state.direction) / compute_dot(state.direction, state.direction)
    predicted_change = -step_size * state.gradient
    observed, predicted = compute_dot(step, change), compute_dot(step, predicted_change)
    is_damped = observed < _POWELL_DAMPING * predicted
    weight = jnp.where(is_damped, (1 - _POWELL_DAMPING) * predicted / (predicted - observed), 1.0)
    change = weight * change + (1 - weight) * predicted_change
    curvature = compute_dot(step, change)
    product = compute_dot(state.inverse_hessian, change[:, None])
    correction = ((1 + compute_dot(change, product) / curvature) / 2 * step - product) / curvature
    residual = step - product
    alignment = compute_dot(residual, change)
    is_rank_one = alignment > _MIN_RANK_ONE_COSINE * jnp.sqrt(
        compute_dot(residual, residual) * compute_dot(change, change)
    )
    left, right = jnp.where(is_rank_one, residual / (2 * alignment), correction), jnp.where(is_rank_one, residual, step)
    left, right = (jnp.where((predicted > 0) & (curvature > 0), factor, 0.0) for factor in (left, right))
    inverse_hessian = state.inverse_hessian + (left[:, None] * right + right[:, None] * left)
    direction = -compute_dot(inverse_hessian, gradient[:, None])
    is_indefinite = ~(compute_dot(direction, gradient) <= 0)  # Rounding can cause this, and updates never repair it.
    identity = np.eye(len(params)).reshape(inverse_hessian.shape[:2] + (1,) * (params.ndim - 1))
    inverse_hessian = jnp.where(is_indefinite, identity, inverse_hessian)
    direction = jnp.where(is_indefinite, -gradient, direction)
    return direction, BfgsState(inverse_hessian, params, gradient, direction)


BFGS = optax.GradientTransformation(_initialize_bfgs, _update_bfgs)
"""BFGS for a parameter vector, with Powell's damping in place of a curvature condition in the line search.

The symmetric rank-one update replaces that of BFGS where it is positive and well conditioned. That is usual here,
because the initial matrix comes from the complete-data information and is too small. It saves
about one evaluation in six. The update also accepts a trailing batch axis.
"""


@cache
def _create_limited_memory_rule() -> StepRule:
    return optax.lbfgs(memory_size=20, linesearch=None)


def is_dense(parameter_count: int) -> bool:
    """Return whether the default rule for `parameter_count` parameters stores a full inverse Hessian."""
    return parameter_count <= _MAX_DENSE_SIZE


def get_default_rule(parameter_count: int) -> StepRule:
    """Return BFGS, or L-BFGS for many parameters."""
    return BFGS if is_dense(parameter_count) else _create_limited_memory_rule()


def _is_key(leaf: AnyArray) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap_keys(state: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


@lru_cache(maxsize=64)
def get_initial_state(rule: StepRule, parameter_count: int) -> PyTree:
    """Return the initial state of `rule` as NumPy arrays. Random keys are replaced by their data."""
    with eager_float64():
        return jax.tree.map(np.asarray, _unwrap_keys(rule.init(np.zeros(parameter_count))))


def compute_direction(
    rule: StepRule,
    gradient: Float[Array, "parameters batch"],
    state: PyTree,
    params: Float[Array, "parameters batch"],
    value: Float[Array, " batch"],
) -> tuple[Float[Array, "parameters batch"], PyTree]:
    """Return the search direction and the new state of `rule`, for each element of the trailing batch axis.

    The caller runs the line search, with one evaluation per pass. A line search inside `rule`, such as that of
    `optax.lbfgs()`, is therefore given a surrogate objective on which its first step satisfies the Wolfe conditions.
    """
    if rule is BFGS:
        return rule.update(gradient, state, params)
    template = jax.eval_shape(rule.init, params[:, 0])

    def update_element(gradient: Array, state: PyTree, params: Array, value: Array) -> tuple[Array, PyTree]:
        def evaluate_surrogate(point: Array) -> Array:
            return jax.lax.stop_gradient(value + gradient @ (point - params) / 2)

        state = jax.tree.map(lambda old, new: jax.random.wrap_key_data(new) if _is_key(old) else new, template, state)
        direction, state = optax.with_extra_args_support(rule).update(
            gradient, state, params, value=value, grad=gradient, value_fn=evaluate_surrogate
        )
        return direction, _unwrap_keys(state)

    return jax.vmap(update_element, -1, -1)(gradient, state, params, value)
