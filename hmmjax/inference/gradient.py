"""The one entry point for the log-likelihood and its gradient. It chooses the back end."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from hmmjax.kernels import parallel_in_time
from hmmjax.kernels.arithmetic import Arithmetic
from hmmjax.kernels.forward_backward import Density, Occupancy, RowDensity, Trellis, forward, gradient
from hmmjax.kernels.mixture import mixture_pass
from hmmjax.kernels.rows import Rows
from hmmjax.runtime.compilation import call_as_kernel


class ValueAndGradient(NamedTuple):
    log_likelihood: Float[Array, " batch"]
    """Without the term that depends on the data alone."""
    gradient: Trellis
    observation_gradient: Array | None
    occupancy: Occupancy | None
    """None unless requested, and for precomputed densities, whose gradient is the smoother itself."""
    has_underflow: Bool[Array, " batch"]


def _evaluate_frequency_table(density_of: RowDensity, trellis: Trellis, table: Rows) -> ValueAndGradient:
    weights, transition, coefficients = trellis
    value, occupancy, d_coefficients = mixture_pass(
        lambda *inputs: density_of(*inputs).log, weights, coefficients, table
    )
    d_trellis = Trellis(occupancy.total / jnp.where(weights > 0, weights, 1.0), 0 * transition, d_coefficients)
    return ValueAndGradient(value, d_trellis, None, occupancy, jnp.zeros(value.shape, bool))


def compute_value_and_gradient(
    density_of: RowDensity,
    trellis: Trellis,
    rows: Rows,
    arithmetic: Arithmetic,
    *,
    of_rows: bool = False,
    with_occupancy: bool = False,
    is_frequency_table: bool = False,
) -> ValueAndGradient:
    """Return the log-likelihood of each batch element and its gradient with respect to `trellis`.

    Args:
        density_of: Maps the emission coefficients and one time step's observations to their `Density`.
        trellis: The initial distribution, transition matrix and coefficients, with a trailing batch axis.
        rows: The observations, with time first and the batch axis last.
        arithmetic: The semiring of the sequential recursions.
        of_rows: Whether to differentiate with respect to the observations too.
        with_occupancy: Whether to sum the smoothed state probabilities.
        is_frequency_table: Whether the model is a mixture and `rows` alternate values and their counts.
    """
    state_count, batch_size = trellis.initial.shape
    chex.assert_axis_dimension(rows.values, -1, batch_size)
    chex.assert_shape(trellis.transition, (..., state_count, state_count, {1, batch_size}))
    with_occupancy &= not isinstance(trellis.coefficients, Density)

    def run_sequential(trellis: Trellis, rows: Rows) -> ValueAndGradient:
        if is_frequency_table:
            return _evaluate_frequency_table(density_of, trellis, rows)
        result = forward(density_of, trellis, rows, arithmetic)
        derivatives = gradient(density_of, trellis, result.trace, rows, arithmetic, of_rows, with_occupancy)
        return ValueAndGradient(result.log_likelihood, *derivatives, result.inexact)

    def run_parallel(trellis: Trellis, rows: Rows) -> ValueAndGradient:
        results = parallel_in_time.passes(density_of, trellis, rows, of_rows, with_occupancy)
        return ValueAndGradient(*results, jnp.zeros(batch_size, bool))

    if parallel_in_time.is_worthwhile(trellis, rows) and not is_frequency_table:
        return parallel_in_time.with_tangents_of(run_sequential, run_parallel)(trellis, rows)
    return call_as_kernel(run_sequential, trellis, rows)
