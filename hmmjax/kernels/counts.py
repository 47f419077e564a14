"""Log-factorials and Poisson draws. JAX's own are slower, and its sampler works in single precision."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_TABULATED = 64
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_TABULATED)])
_SEARCHED_RATE = 30.0


def log_factorial(count: Array) -> Array:
    """From a table, then from Stirling's series, which is accurate to rounding there. Infinite below zero."""
    large = jnp.maximum(count, _TABULATED)
    inverse = 1 / large
    correction = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    stirling = (large + 0.5) * jnp.log(large) - large + 0.5 * math.log(2 * math.pi) + correction
    tabulated = jnp.take(_LOG_FACTORIALS, count.astype(jnp.int32), mode="clip")
    return jnp.where(count < 0, jnp.inf, jnp.where(count < _TABULATED, tabulated, stirling))


def _by_inversion(key: Array, rate: Array) -> Array:
    def four_counts(state: tuple) -> tuple:
        candidate, mass, left, count = state
        for _ in range(4):
            count += left >= mass
            candidate, left, mass = candidate + 1, left - mass, mass * rate / (candidate + 1)
        return candidate, mass, left, count

    def searching(state: tuple) -> Array:
        # Rounding may leave a uniform draw above the total mass; the bound is 17 standard deviations out.
        return (state[2] >= 0).any() & (state[0] < 4 * _SEARCHED_RATE)

    start = 0.0, jnp.exp(-rate), jax.random.uniform(key, rate.shape), jnp.zeros_like(rate)
    return lax.while_loop(searching, four_counts, start)[3]


def _by_rejection(key: Array, rate: Array, wanted: Array) -> Array:
    """Hörmann's (1993) transformed rejection, for rates of 10 or more."""
    width = 0.931 + 2.53 * jnp.sqrt(rate)
    tail = 0.02483 * width - 0.059
    height = 1.1239 + 1.1328 / (width - 3.4)

    def propose(state: tuple) -> tuple:
        attempt, count, pending = state
        position, level = (
            jax.random.uniform(part, rate.shape) for part in jax.random.split(jax.random.fold_in(key, attempt))
        )
        margin = 0.5 - jnp.abs(position - 0.5)
        proposal = jnp.floor((2 * tail / margin + width) * (position - 0.5) + rate + 0.43)
        log_mass = proposal * jnp.log(rate) - rate - log_factorial(proposal)
        accepted = jnp.log(level * height / (tail / margin**2 + width)) <= log_mass
        return attempt + 1, jnp.where(pending, proposal, count), pending & ~accepted

    return lax.while_loop(lambda state: state[2].any(), propose, (0, jnp.zeros_like(rate), wanted))[1]


def sample_poisson(key: Array, rate: Array) -> Array:
    """A Poisson draw for each rate, as a float."""
    small_key, large_key = jax.random.split(key)
    large = (rate > _SEARCHED_RATE) & jnp.isfinite(rate)
    small_draws = _by_inversion(small_key, jnp.where(large, 0.0, rate))
    return jnp.where(large, _by_rejection(large_key, jnp.where(large, rate, _SEARCHED_RATE), large), small_draws)
