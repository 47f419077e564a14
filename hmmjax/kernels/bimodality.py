"""Whether a mixture of two normal laws has two modes."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def _crossing(is_below: Callable[[Array], Array], low: Array, high: Array) -> Array:
    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        below = is_below(middle)
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    low, high = lax.fori_loop(0, 44, halve, (low, high))
    return (low + high) / 2


def bimodality(weights: Array, means: Array, sds: Array) -> Array:
    """Positive exactly for a bimodal mixture: how far the log-odds of the weights lie inside the bimodal range.

    The density is level at a share x of the way between the means when those log-odds equal `odds(x)`. There are two
    modes when they lie between that curve's local maximum and minimum.
    """
    near, far = (((means[1] - means[0]) / sd) ** 2 for sd in sds)
    log_ratio = jnp.log(sds[1] / sds[0])

    def odds(x: Array) -> Array:
        return 3 * log_ratio + jnp.log(x / (1 - x)) - near * x**2 / 2 + far * (1 - x) ** 2 / 2

    # The curve is level at its turning points, so their own derivatives do not count. Its slope is convex.
    a, b = lax.stop_gradient((near, far))

    def slope(x: Array) -> Array:
        return 1 / (x * (1 - x)) - a * x - b * (1 - x)

    zero, one = jnp.zeros_like(a), jnp.ones_like(a)
    steepest = _crossing(lambda x: 1 / (1 - x) ** 2 - 1 / x**2 < a - b, zero, one)
    peak, trough = _crossing(lambda x: slope(x) > 0, zero, steepest), _crossing(lambda x: slope(x) < 0, steepest, one)
    log_odds = jnp.log(weights[1] / weights[0])
    inside = jnp.minimum(odds(peak) - log_odds, log_odds - odds(trough))
    return jnp.where(slope(steepest) < 0, inside, jnp.minimum(inside, 0.0) - slope(steepest))
