"""The covariance of the numbers of visits to each state."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from hmmjax.kernels.arithmetic import SCALED
from hmmjax.kernels.rows import Rows, scan_rows


def visit_covariance(initial: Array, transition: Array, rows: Rows) -> Float[Array, "states states lanes"]:
    """Exact for any initial law and sequence lengths. Only the steps that have an observation count."""
    identity = jnp.eye(len(initial))[..., None]

    def step(carry: tuple, _: Array, current: tuple, __: None) -> tuple[tuple, None]:
        # `memory` is the covariance of the earlier visits with the present state.
        (law, memory, total), (y, first) = carry, current
        if first is not None:
            law, memory = jnp.where(first, initial, law), jnp.where(first, 0.0, memory)
        own = jnp.where(y == y, law * (identity - law[:, None]), 0.0)
        total += own + jnp.where(y == y, memory + memory.swapaxes(0, 1), 0.0)
        memory = jax.vmap(SCALED.propagate, (0, None))(memory + own, transition)
        return (SCALED.propagate(law, transition), memory, total), None

    start = initial, jnp.zeros_like(transition), jnp.zeros_like(transition)
    return scan_rows(step, start, (rows.values, rows.first), None, rows.length)[0][2]
