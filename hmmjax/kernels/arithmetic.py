"""The two number systems that the recursions run in: scaled probabilities, and their logarithms."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

FEW_STATES = 16
"""Up to here, sums over states are written out, which lets the compiler vectorise over lanes."""

CEILING = 1e220
"""Bounds the derivative with respect to an exact zero, which can overflow and then turn 0 * inf into NaN."""


def sum_states(terms: Array) -> Array:
    return functools.reduce(jnp.add, list(terms)) if len(terms) <= FEW_STATES else terms.sum(0)


def max_states(terms: Array) -> Array:
    if len(terms) > FEW_STATES:
        return terms.max(0)
    return functools.reduce(lambda a, b: jnp.where(a > b, a, b), list(terms))


def safe_log(probability: Array) -> Array:
    """The logarithm, with derivative 0 instead of NaN at an exact zero."""
    zero = probability == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1.0, probability)))


class Arithmetic(ABC):
    """Operations on non-negative weights, whose first axis runs over states."""

    one: float

    @abstractmethod
    def from_probability(self, probability: Array) -> Array: ...

    @abstractmethod
    def to_probability(self, weight: Array) -> Array: ...

    @abstractmethod
    def from_log(self, log_weight: Array) -> Array: ...

    @abstractmethod
    def to_log(self, weight: Array) -> Array: ...

    @abstractmethod
    def times(self, left: Array, right: Array) -> Array: ...

    @abstractmethod
    def inverse(self, weight: Array) -> Array:
        """The reciprocal; 1 for a zero, so that impossible data give a zero likelihood and not NaN."""

    @abstractmethod
    def total(self, weights: Array) -> Array: ...

    @abstractmethod
    def cap(self, weight: Array) -> Array:
        """Keeps a growing weight finite."""

    @abstractmethod
    def split(self, weight: Array) -> tuple[Array, Array]:
        """A factor near one, and the logarithm of the rest."""

    def relative(self, log_weights: Array) -> tuple[Array, Array]:
        """The weights over the largest of them, and that one's logarithm (0 if all weights are zero)."""
        shift = lax.stop_gradient(max_states(log_weights))
        shift = jnp.where(shift == -jnp.inf, 0.0, shift)
        return self.from_log(log_weights - shift), shift

    def propagate(self, weights: Array, matrix: Array) -> Array:
        """The vector-matrix product in each lane."""
        return self.total(self.times(weights[:, None], matrix))

    def outer(self, left: Array, right: Array, is_left_out: Array, is_shared: bool) -> Array:
        """The outer product in each lane, as probabilities; added up if the lanes share their parameters."""
        products = jnp.where(is_left_out, 0.0, self.to_probability(self.times(left[:, None], right)))
        return products.sum(-1, keepdims=True) if is_shared else products


class _Scaled(Arithmetic):
    one = 1.0

    def from_probability(self, probability: Array) -> Array:
        return probability

    def to_probability(self, weight: Array) -> Array:
        return weight

    def from_log(self, log_weight: Array) -> Array:
        return jnp.exp(log_weight)

    def to_log(self, weight: Array) -> Array:
        return safe_log(weight)

    def times(self, left: Array, right: Array) -> Array:
        return left * right

    def inverse(self, weight: Array) -> Array:
        return 1 / jnp.where(weight == 0, 1.0, weight)

    def total(self, weights: Array) -> Array:
        return sum_states(weights)

    def cap(self, weight: Array) -> Array:
        return jnp.where(weight > CEILING, CEILING, weight)

    def split(self, weight: Array) -> tuple[Array, Array]:
        # Reading the binary exponent is exact, and far cheaper than a logarithm at every step.
        exponent = lax.bitcast_convert_type(lax.stop_gradient(weight), jnp.int64) >> 52 & 2047
        factor = lax.bitcast_convert_type(2046 - exponent << 52, jnp.float64)
        return weight * factor, (exponent.astype(jnp.int32) - 1023).astype(jnp.float64) * math.log(2)

    def outer(self, left: Array, right: Array, is_left_out: Array, is_shared: bool) -> Array:
        if is_shared:
            return (jnp.where(is_left_out, 0.0, left) @ right.T)[..., None]
        return super().outer(left, right, is_left_out, is_shared)

    def propagate(self, weights: Array, matrix: Array) -> Array:
        if matrix.shape[-1] < weights.shape[-1]:
            return matrix[..., 0].T @ weights
        if len(weights) > FEW_STATES:
            return jnp.einsum("il,ijl->jl", weights, matrix)
        return functools.reduce(jnp.add, [weight * row for weight, row in zip(weights, matrix, strict=True)])


class _Logarithmic(Arithmetic):
    one = 0.0

    def from_probability(self, probability: Array) -> Array:
        return safe_log(probability)

    def to_probability(self, weight: Array) -> Array:
        return jnp.exp(jnp.where(weight > math.log(CEILING), math.log(CEILING), weight))

    def from_log(self, log_weight: Array) -> Array:
        return log_weight

    def to_log(self, weight: Array) -> Array:
        return weight

    def times(self, left: Array, right: Array) -> Array:
        return left + right

    def inverse(self, weight: Array) -> Array:
        return jnp.where(weight == -jnp.inf, 0.0, -weight)

    def total(self, weights: Array) -> Array:
        shift = self.inverse(lax.stop_gradient(max_states(weights)))
        return safe_log(sum_states(jnp.exp(weights + shift))) - shift

    def cap(self, weight: Array) -> Array:
        return weight

    def split(self, weight: Array) -> tuple[Array, Array]:
        return jnp.zeros_like(weight), weight


SCALED: Arithmetic = _Scaled()
LOGARITHMIC: Arithmetic = _Logarithmic()


@jax.custom_batching.custom_vmap
def _any_lane(flags: Array) -> Array:
    """One answer for a whole `vmap` batch, since a batched condition would run both branches."""
    return flags.any()


_any_lane.def_vmap(lambda size, batched, flags: (_any_lane(flags), False))


def exactly[Result](run: Callable[[Arithmetic], tuple[Result, Array]]) -> Result:
    """Run in scaled arithmetic, and again in logarithms for the lanes in which `run` reports underflow."""
    fast, inexact = run(SCALED)

    def repaired() -> Result:
        return jax.tree.map(lambda exact, scaled: jnp.where(inexact, exact, scaled), run(LOGARITHMIC)[0], fast)

    if isinstance(inexact, jax.core.Tracer):
        return lax.cond(_any_lane(inexact), repaired, lambda: fast)
    return repaired() if jax.device_get(inexact).any() else fast
