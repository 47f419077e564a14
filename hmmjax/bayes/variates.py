"""Random numbers with lanes last. Each lane has its own stream, so its draws do not depend on the rest of its tile.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), which fuses into the arithmetic around it. On a CPU each
use of `jax.random` is a loop of its own, and a sweep makes dozens of small draws.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfinv
from jaxtyping import Float, UInt64

Streams = UInt64[Any, " lanes"]

_DRAW_STEP, _BRANCH_STEP = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)


def _mix(bits: Any) -> Any:
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def streams(seed: int, purpose: int, numbers: Sequence[int], lanes: int) -> Streams:
    """`lanes` streams for each of the numbered data sets."""
    sequences = (np.random.SeedSequence(seed, spawn_key=(purpose, int(number))) for number in numbers)
    return np.concatenate([sequence.generate_state(lanes, np.uint64) for sequence in sequences])


def branch(streams: Streams, number: int | Array) -> Streams:
    return _mix(streams + jnp.asarray(number + 1).astype(jnp.uint64) * _BRANCH_STEP)


def split(streams: Streams, count: int) -> list[Streams]:
    return [branch(streams, number) for number in range(count)]


def keys(streams: Streams) -> Array:
    """A JAX key for each lane, for NumPyro's own draws."""
    return jax.random.wrap_key_data(lax.bitcast_convert_type(streams, jnp.uint32), impl="threefry2x32")


def uniform(streams: Streams, shape: tuple[int, ...] = ()) -> Float[Array, "*shape lanes"]:
    """Strictly between zero and one."""
    counter = jnp.arange(1, 1 + math.prod(shape), dtype=jnp.uint64).reshape(*shape, 1)
    fraction = _mix(streams + counter * _DRAW_STEP) >> np.uint64(12)
    return lax.bitcast_convert_type(fraction | np.float64(1).view(np.uint64), jnp.float64) - (1 - 2.0**-53)


def normal(streams: Streams, shape: tuple[int, ...] = ()) -> Float[Array, "*shape lanes"]:
    return 2**0.5 * erfinv(2 * uniform(streams, shape) - 1)


def log_gamma(streams: Streams, shape: Float[Array, "*entries lanes"]) -> Float[Array, "*entries lanes"]:
    """Logarithms of Gamma variates, which stay finite however small the shape.

    This is Marsaglia and Tsang's method for `shape + 1`, on all entries at once; JAX's own takes them one by one.
    """
    entries = shape.shape[:-1]
    mode = shape + 2 / 3
    spread = lax.rsqrt(9 * mode)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, found = state
        first, second = split(branch(streams, attempt), 2)
        noise = normal(first, entries)
        root = 1 + spread * noise
        log_cube = 3 * jnp.log(root)  # NaN, and so refused, where the root is negative
        accepted = jnp.log(uniform(second, entries)) < noise**2 / 2 + mode * (1 - root**3 + log_cube)
        return attempt + 1, jnp.where(accepted & (found == jnp.inf), log_cube, found)

    pending = jnp.where(jnp.isfinite(shape), jnp.inf, jnp.nan)
    log_cube = lax.while_loop(lambda state: (state[1] == jnp.inf).any(), propose, (jnp.array(1), pending))[1]
    return jnp.log(mode) + log_cube + jnp.log(uniform(branch(streams, 0), entries)) / shape
