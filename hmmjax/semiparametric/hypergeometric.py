"""The likelihood of a node of a Pólya tree, given how many of its values go left.

State j has `sizes[j]` values in the node, which each go left with log-odds `logits[j]`. Given their `total`, one
arrangement with `left[j]` from each state has probability exp(left · logits) / Z, where Z is the coefficient of
t^total in the product of (1 + t exp(logits[j]))^sizes[j]. Times the number of such arrangements, that is the extended
hypergeometric law. With hidden labels that number must be left out, or all individuals are drawn into one state.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, softplus

from hmmjax.kernels.arithmetic import max_states, sum_states

_HARMONICS = 20


class Saddle(NamedTuple):
    tilt: Array
    """Added to every logit, it makes the expected total the observed one."""
    variance: Array
    """Of the total, at that tilt."""
    log_normaliser: Array


def log_partition(sizes: Array, total: Array, logits: Array, tilt: Array) -> Array:
    """log Z, less the log-probability of the total at this tilt."""
    return sum_states(sizes * softplus(logits + tilt)) - total * tilt


def _centring(sizes: Array, total: Array, logits: Array) -> Array:
    """Newton's method within a bracket, until the expected total is within 0.05 of the observed one."""
    even = jnp.log(total / (sum_states(sizes) - total))

    def step(state: tuple) -> tuple:
        tilt, low, high, _, steps = state
        chance = sigmoid(logits + tilt)
        excess = sum_states(sizes * chance) - total
        low, high = jnp.where(excess < 0, tilt, low), jnp.where(excess < 0, high, tilt)
        newton = tilt - excess / sum_states(sizes * chance * (1 - chance))
        is_open = jnp.abs(excess) > 0.05
        moved = jnp.where((low < newton) & (newton < high) & (steps % 4 < 3), newton, (low + high) / 2)
        return jnp.where(is_open, moved, tilt), low, high, is_open.any(), steps + 1

    start = even - sum_states(sizes * logits) / sum_states(sizes)
    state = start, even - max_states(logits), even + max_states(-logits), jnp.array(True), jnp.array(0)
    return lax.while_loop(lambda state: state[3] & (state[4] < 200), step, state)[0]


def saddle(sizes: Array, total: Array, logits: Array) -> Saddle:
    """The first axis runs over states, and the total lies strictly between zero and the sum of the sizes.

    At the saddle point the total's law is a bump around the observed value, which the trapezoid rule recovers from a
    few values of its characteristic function, to about ten digits. A convolution would cost far more for large sizes.
    """
    tilt = _centring(sizes, total, logits)
    chance = sigmoid(logits + tilt)
    spread = chance * sigmoid(-logits - tilt)
    variance = sum_states(sizes * spread)
    period = 2 * jnp.maximum(_HARMONICS, jnp.ceil(6 * jnp.sqrt(variance))) + 1
    angle = np.arange(1, _HARMONICS + 1).reshape(-1, *[1] * tilt.ndim) * (2 * np.pi / period)
    fall, rise = 1 - jnp.cos(angle), jnp.sin(angle)
    sizes, chance, spread = sizes[:, None], chance[:, None], spread[:, None]
    modulus = jnp.exp(sum_states(sizes / 2 * jnp.log1p(-2 * spread * fall)))
    phase = sum_states(sizes * jnp.arctan2(chance * rise, 1 - chance * fall)) - total * angle
    probability = (1 + 2 * (modulus * jnp.cos(phase)).sum(0)) / period
    return Saddle(tilt, variance, jnp.log(probability) + log_partition(sizes[:, 0], total, logits, tilt))
