"""The exponential of a generator, by uniformisation and squaring.

With `speed` at the highest exit rate, `I + generator / speed` is a transition matrix, and the exponential is a Poisson
mixture of its powers. Nothing is diagonalised and no terms cancel, so small entries keep their digits, whether the
generator is stiff or defective. Rows are brought back to a sum of one every few squarings, so no gap is too long.

Matrices are on the first two axes. The diagonal of `rates` is never read.
"""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Float

from hmmjax.kernels.arithmetic import FEW_STATES, max_states, sum_states

Matrices = Float[Array, "states states *batch"]
Series = Callable[[Matrices], Matrices] | None
"""None if the series has been summed already."""

# For each series, the largest `speed * gap` at which what it leaves out is below rounding.
_OWN_REACH, _SHARED_REACH = 0.5, 16.0
_TERMS = 64  # of the shared series
_MOST_SQUARINGS, _GROUP = 1020, 6
_RECIPROCAL_FACTORIALS = np.array([1 / math.factorial(degree) for degree in range(_TERMS)])


def _product(left: Matrices, right: Matrices) -> Matrices:
    """Call it in the body of a loop: the compiler would fuse a chain of these, and compute each entry many times."""
    if len(left) > FEW_STATES or left.ndim == 2:
        return jnp.einsum("ik...,kj...->ij...", left, right)
    return functools.reduce(jnp.add, [left[:, state, None] * right[state] for state in range(len(left))])


def identity_like(matrices: Matrices) -> np.ndarray:
    return np.eye(len(matrices)).reshape(matrices.shape[:2] + (1,) * (matrices.ndim - 2))


def row_sums(matrices: Matrices) -> Float[Array, "states 1 *batch"]:
    return sum_states(matrices.swapaxes(0, 1))[:, None]


def off_diagonal(rates: Matrices) -> Matrices:
    return jnp.where(identity_like(rates) > 0, 0.0, rates)


def _uniformised(rates: Matrices) -> tuple[Matrices, Array]:
    """`generator + speed * I`, which has no negative entry, and `speed`, which is positive."""
    rates = off_diagonal(rates)
    exits = row_sums(rates)
    speed = lax.stop_gradient(jnp.maximum(max_states(exits)[0], 1e-100))
    return rates + identity_like(rates) * (speed - exits), speed


@jax.custom_batching.custom_vmap
def _largest(loads: Array) -> Array:
    """One answer for a whole `vmap` batch, since further halvings do no harm."""
    return jnp.where(jnp.isfinite(loads), loads, 0.0).max()


_largest.def_vmap(lambda size, batched, loads: (_largest(loads), False))


def _halvings(loads: Array, reach: float, states: int) -> tuple[Array, Array]:
    """How often to halve the gaps, and the factor. A long chain needs more, so that a series spans few states."""
    needed = jnp.log2(_largest(lax.stop_gradient(loads)) / reach + max(states - 4, 0) / max(1.0, reach / 2))
    count = jnp.clip(jnp.ceil(needed), 0, _MOST_SQUARINGS).astype(jnp.int64)
    return count, lax.bitcast_convert_type(1023 - count << 52, jnp.float64)


def _taylor(small: Matrices) -> Matrices:
    """The series to degree 16, in Paterson and Stockmeyer's six products."""
    fourth, (_, square, cube) = lax.scan(lambda power, _: (_product(power, small), power), small, length=3)

    def piece(weights: Any) -> Matrices:
        return weights[0] * identity_like(small) + weights[1] * small + weights[2] * square + weights[3] * cube

    weights = _RECIPROCAL_FACTORIALS[:17]
    last, earlier = piece(weights[12:]) + weights[16] * fourth, weights[:12].reshape(3, 4)[::-1]
    return lax.scan(lambda total, weights: (piece(weights) + _product(fourth, total), None), last, earlier)[0]


def _repeated(step: Callable[[Any], Any], repair: Callable[[Any], Any], count: Array, state: Any) -> Any:
    """`count` steps, with a repair after every few. Those that follow the last repair lose at most two digits."""

    def steps(number: Any, state: Any) -> Any:
        return lax.fori_loop(0, number, lambda _, state: step(state), state)

    def group(number: Array, state: Any) -> Any:
        state = lax.cond(number > 0, repair, lambda state: state, state)
        return steps(jnp.minimum(count - number * _GROUP, _GROUP), state)

    return lax.fori_loop(0, -(-count // _GROUP), group, state)


def _carried(start: Matrices, count: Array, slope: Matrices, *, series: Series, adjoint: bool) -> Matrices:
    """A tangent of `start` taken through the series and the squarings, or a cotangent taken back.

    Functions of one matrix commute, so the way back may take the steps in the same order, and nothing is stored.
    """

    def turned(matrices: Matrices) -> Matrices:
        return matrices.swapaxes(0, 1) if adjoint else matrices

    def step(state: tuple[Matrices, Matrices]) -> tuple[Matrices, Matrices]:
        moves, slope = state
        return _product(moves, moves), _product(turned(moves), slope) + _product(slope, turned(moves))

    def centred(state: tuple[Matrices, Matrices]) -> tuple[Matrices, Matrices]:
        # Tangents have rows that sum to zero. What rounding adds to those sums would double at every step.
        moves, slope = _stochastic(state[0]), state[1]
        return moves, slope - (row_sums(slope * moves) if adjoint else moves * row_sums(slope))

    if series is None:
        return _repeated(step, centred, count, (start, slope))[1]
    moves, slope = jax.jvp(series, (start,), (turned(slope),))
    scale = 1 / row_sums(moves[:1])
    return _repeated(step, centred, count, (moves * scale, turned(slope) * scale))[1]


# A loop of unknown length has no transpose of its own, so the tangent map is a primitive that is given one.
_carry = Primitive("carry_through_squarings")


def _transposed(cotangent: Array, start: Array, count: Array, _: Any, *, series: Series, adjoint: bool) -> tuple:
    return None, None, _carry.bind(start, count, ad.instantiate_zeros(cotangent), series=series, adjoint=not adjoint)


def _second_order(inputs: tuple, tangents: tuple, **options: Any) -> tuple[Array, Array]:
    moving = tuple(map(ad.instantiate_zeros, tangents[::2]))
    return jax.jvp(lambda start, slope: _carried(start, inputs[1], slope, **options), tuple(inputs[::2]), moving)


def _batched(inputs: tuple, axes: tuple, **options: Any) -> tuple[Array, int]:
    """The new axis joins the batch of matrices, which share their count."""
    size = next(array.shape[axis] for array, axis in zip(inputs, axes, strict=True) if axis is not None)
    start, slope = (jnp.moveaxis(batching.bdim_at_front(inputs[index], axes[index], size), 0, 2) for index in (0, 2))
    return _carry.bind(start, inputs[1], slope, **options), 2


_carry.def_impl(_carried)
_carry.def_abstract_eval(lambda start, count, slope, **options: start)
mlir.register_lowering(_carry, mlir.lower_fun(_carried, multiple_results=False))
ad.primitive_transposes[_carry], ad.primitive_jvps[_carry] = _transposed, _second_order
batching.primitive_batchers[_carry] = _batched


def _stochastic(moves: Matrices) -> Matrices:
    return moves * (1 / row_sums(moves))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _squared(series: Series, start: Matrices, count: Array) -> Matrices:
    """`series(start)`, whose rows have equal sums, as a transition matrix squared `count` times."""
    moves = start if series is None else _stochastic(series(start))
    return _repeated(lambda moves: _product(moves, moves), _stochastic, count, moves)


@_squared.defjvp
def _squared_jvp(series: Series, primals: tuple, tangents: tuple) -> tuple[Matrices, Matrices]:
    return _squared(series, *primals), _carry.bind(*primals, tangents[0], series=series, adjoint=False)


def transitions(rates: Matrices, gaps: Float[Array, "*batch"]) -> Matrices:
    """`exp(gap * generator)`, where each gap has a generator of its own."""
    shifted, speed = _uniformised(rates)
    count, factor = _halvings(speed * gaps, _OWN_REACH, len(rates))
    return _squared(_taylor, shifted * (gaps * factor), count)


def shared_powers(
    rates: Float[Array, "states states lanes"],
) -> tuple[Float[Array, "states states terms lanes"], Array]:
    """The powers of the uniformised chain over their factorials, and its speed."""
    shifted, speed = _uniformised(rates)
    moves = jnp.moveaxis(shifted / speed, -1, 0)
    identity = jnp.broadcast_to(jnp.eye(len(rates)), moves.shape)
    powers = lax.scan(lambda power, _: ((power[..., None] * moves[:, None]).sum(2), power), identity, length=_TERMS)
    return powers[1].transpose(2, 3, 0, 1) * _RECIPROCAL_FACTORIALS[:, None], speed


def shared_transitions(
    powers: Array, speed: Array, gaps: Float[Array, "gaps lanes"]
) -> Float[Array, "states states gaps lanes"]:
    """`exp(gap * generator)` for many gaps and one generator in each lane, from its `shared_powers`."""
    count, factor = _halvings(speed * gaps, _SHARED_REACH, len(powers))
    load, degrees = speed * gaps * factor, jnp.arange(_TERMS)[:, None, None]
    weights = math.prod(
        jnp.where(degrees >> bit & 1, load ** (1 << bit), 1.0) for bit in range(_TERMS.bit_length() - 1)
    )
    return _squared(None, jnp.einsum("ijtl,tgl->ijgl", powers, weights * jnp.exp(-load)), count)


def occupation(rates: Matrices, horizon: Array) -> Matrices:
    """The integral of `exp(t * generator)` up to `horizon`: the expected time in state j from state i.

    Each state leaks into a trap of its own, far too slowly to disturb the chain. What a trap holds measures the time.
    """
    leak, states = 2.0**-100, len(rates)
    leaking = jnp.concatenate([rates * horizon, jnp.zeros_like(rates) + leak * identity_like(rates)], 1)
    trapped = transitions(jnp.concatenate([leaking, jnp.zeros_like(leaking)]), jnp.ones(rates.shape[2:]))
    return trapped[:states, states:] * (horizon / leak)


def tilted_exponential(matrix: Float[Array, "states states"]) -> tuple[Float[Array, "states states"], Array]:
    """The exponential of any matrix without negative entries off its diagonal, as a matrix and a log-factor.

    It does not overflow, and has derivatives of every order.
    """
    shift, most = lax.stop_gradient(jnp.diagonal(matrix).min()), 64
    shifted = matrix - shift * identity_like(matrix)
    count, factor = _halvings(shifted.sum(1), _OWN_REACH, len(matrix))

    def step(state: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], None]:
        square = state[0] @ state[0]
        size = lax.stop_gradient(square.max())
        new = square / size, 2 * state[1] + jnp.log(size)
        return jax.tree.map(partial(jnp.where, number < count), new, state), None

    power, log_factor = lax.scan(step, (_taylor(shifted * factor), shift * factor), jnp.arange(most))[0]
    return power, jnp.where(count <= most, log_factor, jnp.nan)
