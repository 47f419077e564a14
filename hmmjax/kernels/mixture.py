"""A mixture's likelihood on a frequency table, at a cost that follows the number of distinct values."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from hmmjax.kernels.arithmetic import SCALED, safe_log, sum_states
from hmmjax.kernels.forward_backward import Occupancy
from hmmjax.kernels.rows import Rows, scan_rows


def frequency_table(ranked: np.ndarray) -> np.ndarray:
    """From sorted values: each distinct one, followed by its count."""
    ends = np.append(np.flatnonzero(ranked[1:] > ranked[:-1]), len(ranked) - 1)
    return np.column_stack([ranked[ends], np.diff(ends, prepend=-1)]).ravel()


def mixture_pass(
    log_density: Callable[[PyTree, Array], Array], weights: Array, coefficients: PyTree, table: Rows
) -> tuple[Float[Array, " lanes"], Occupancy, Any]:
    """The log-likelihood, each component's occupancy, and the gradient in the coefficients."""
    log_weights = safe_log(weights)

    def step(carry: tuple, _: Array, entry: Array, upcoming: Array) -> tuple[tuple, None]:
        (joint, shift), sums = carry
        count, total = jnp.where(entry[1] > 0, entry[1], 0.0), sum_states(joint)
        members = joint * (count / total)
        slopes = jax.vjp(lambda each: log_density(each, entry[0]), coefficients)[1](members)[0]
        sums = jax.tree.map(
            jnp.add, sums, (count * (shift + jnp.log(total)), Occupancy(members, members * joint / total), slopes)
        )
        # Carrying the next entry's density makes the compiler compute it once, not once for each use.
        return (relative_joint(upcoming), sums), None

    def relative_joint(entry: Array) -> tuple[Array, Array]:
        return SCALED.relative(log_weights + log_density(coefficients, entry[0]))

    entries = table.values.reshape(-1, 2, table.values.shape[1])
    start = (
        relative_joint(entries[0]),
        jax.tree.map(jnp.zeros_like, (weights[0], Occupancy(weights, weights), coefficients)),
    )
    return scan_rows(step, start, entries, entries, None if table.length is None else table.length // 2)[0][1]
