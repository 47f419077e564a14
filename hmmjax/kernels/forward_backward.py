"""The forward and backward recursions: likelihood, filter, smoother, and the score by Fisher's identity."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from hmmjax.kernels.arithmetic import SCALED, Arithmetic, max_states
from hmmjax.kernels.rows import Rows, scan_rows

# Underflow loses a weight below _LOST. That cannot matter if every state then gets more than _THIN.
_LOST, _THIN = 1e-200, 1e-100


class Trellis(NamedTuple):
    """What the likelihood depends on, and also the shape of its gradient."""

    initial: Float[Array, "states lanes"]
    transition: Float[Array, "*time states states lanes"]
    """With an axis of time, the weights of the moves into each row. Where a sequence begins, every row of that matrix
    is its initial law, so the recursions need no `first`. The weights need not sum to one."""
    coefficients: PyTree
    """The emission's; or a `Density` with an axis of time, if the rows' densities were computed beforehand."""


def by_row(transition: Array, rows: Rows) -> tuple[Array | None, Array | None]:
    """What the recursions read at each row: its moves if they vary, and otherwise whether it begins a sequence."""
    return (transition, None) if transition.ndim == 4 else (None, rows.first)


def opening(trellis: Trellis, rows: Rows) -> Array:
    """The law before the first row. A window's is unlike any model's, so that agreement is no accident."""
    if rows.is_window is None:
        return trellis.initial
    weights = np.sqrt(np.arange(2.0, len(trellis.initial) + 2))
    return jnp.broadcast_to((weights / weights.sum())[:, None], trellis.initial.shape)


class Density(NamedTuple):
    """One row's density in each state, `exp(log) + vanishing`."""

    log: Float[Array, "states lanes"]
    vanishing: Float[Array, "states lanes"] | None = None
    """Zero in value. It carries the density's derivatives where `log` is -inf and so has none."""


RowDensity = Callable[[PyTree, Array], Density]
"""From the emission's coefficients and one row of observations."""


def reader(density_of: RowDensity, trellis: Trellis, rows: Rows) -> tuple[Callable[[Any], Density], Any]:
    """A function that gives one row's density, and what it takes for each row."""
    if isinstance(trellis.coefficients, Density):
        return lambda row: row, trellis.coefficients
    return partial(density_of, trellis.coefficients), rows.values


class Occupancy(NamedTuple):
    """Sums over the observed time steps of each state's smoothed probability, and of its square."""

    total: Float[Array, "states lanes"]
    squared: Float[Array, "states lanes"]


def compute_occupancy_terms(smoothed: Array, y: Array) -> Occupancy:
    """Return one time step's contribution to the occupancy."""
    smoothed = jnp.where(jnp.isnan(y), 0.0, smoothed)
    return Occupancy(smoothed, smoothed**2)


class Trace(NamedTuple):
    """What the forward pass leaves for the backward pass, in its own arithmetic."""

    filtered: Float[Array, "time states lanes"]
    ratio: Float[Array, "time states lanes"]
    """Each state's density over the row's predictive density."""
    leverage: Float[Array, "time states lanes"] | None = None
    """Each state's predicted probability over the row's predictive density; kept for vanishing densities."""


class Forward(NamedTuple):
    log_likelihood: Float[Array, " lanes"]
    trace: Trace
    inexact: Bool[Array, " lanes"]
    """Whether underflow may have changed the result, when the arithmetic is scaled."""
    predicted: Float[Array, "states lanes"]
    """The law of the state after the last row."""


def forward(
    density_of: RowDensity, trellis: Trellis, rows: Rows, arithmetic: Arithmetic, *, keep_trace: bool = True
) -> Forward:
    """The forward pass."""
    chex.assert_rank(trellis.initial, 2)
    chex.assert_rank(trellis.transition, {3, 4})
    times = arithmetic.times
    varying, first = by_row(trellis.transition, rows)
    read, sources = reader(density_of, trellis, rows)
    initial = arithmetic.from_probability(trellis.initial)
    constant = arithmetic.from_probability(trellis.transition) if varying is None else None

    def step(carry: tuple, _: Array, first: Array | None, upcoming: tuple) -> tuple[tuple, Trace | None]:
        (predicted, row, mass, log_mass, underflows), (next_row, moves) = carry, upcoming
        if first is not None:
            predicted = jnp.where(first, initial, predicted)
        density, shift = arithmetic.relative(row.log)
        unshift = arithmetic.cap(arithmetic.from_log(-shift))
        if row.vanishing is not None and arithmetic is SCALED:
            density += row.vanishing * unshift
        joint = times(predicted, density)
        scale = arithmetic.total(joint)
        inverse = arithmetic.inverse(scale)
        filtered = times(joint, inverse)
        leverage = None if row.vanishing is None else arithmetic.cap(times(times(predicted, inverse), unshift))

        lost = jnp.where((predicted > 0) & (row.log > -jnp.inf), -joint, -1.0)
        predicted = arithmetic.propagate(filtered, arithmetic.from_probability(moves) if constant is None else constant)
        matters = (max_states(lost) > -_LOST) & (max_states(-predicted) * scale > -_THIN)
        if moves is not None:
            matters |= max_states(max_states(jnp.where(moves > 0, -moves, -1.0))) > -_THIN
        underflows = jnp.where(matters, 1.0, underflows)

        mass, log_factor = arithmetic.split(times(mass, scale))
        # Carrying the next row's density makes the compiler compute it once, not once for each use.
        carry = predicted, read(next_row), mass, log_mass + (shift + log_factor), underflows
        return carry, Trace(filtered, times(density, inverse), leverage) if keep_trace else None

    zero = jnp.zeros_like(initial[0])
    start = (
        arithmetic.from_probability(opening(trellis, rows)),
        read(jax.tree.map(lambda part: part[0], sources)),
        zero + arithmetic.one,
        zero,
        zero,
    )
    (predicted, _, mass, log_mass, underflows), trace = scan_rows(step, start, first, (sources, varying), rows.length)
    has_faint_move = varying is None and ((trellis.transition > 0) & (trellis.transition < _THIN)).any((0, 1))
    return Forward(log_mass + arithmetic.to_log(mass), trace, (underflows > 0) | has_faint_move, predicted)


class _Posterior(NamedTuple):
    """One row given all the data. Its derivatives are those of the log-likelihood."""

    smoothed: Array
    d_initial: Array
    d_transition: Array
    d_vanishing: Array | None


def _backward[Sums](
    visit: Callable[[Sums, _Posterior, Array], tuple[Sums, Any]],
    sums: Sums,
    transition: Array,
    trace: Trace,
    rows: Rows,
    arithmetic: Arithmetic,
) -> tuple[Sums, Any]:
    """The backward pass, which hands each row and its posterior to `visit`."""
    times, probability = arithmetic.times, arithmetic.to_probability
    varying, first = by_row(transition, rows)
    constant = arithmetic.from_probability(transition).swapaxes(0, 1) if varying is None else None

    def step(carry: tuple[Array, Sums], t: Array, current: tuple, previous: Array) -> tuple[tuple[Array, Sums], Any]:
        future, sums = carry
        (filtered, ratio, leverage), row, first, moves = current
        begins = t == 0 if first is None else first | (t == 0)
        ahead = arithmetic.cap(times(ratio, future))
        posterior = _Posterior(
            smoothed=probability(times(filtered, future)),
            d_initial=jnp.where(begins if rows.is_window is None else first, probability(ahead), 0.0),
            d_transition=arithmetic.outer(previous, ahead, begins, transition.shape[-1] < ahead.shape[-1]),
            d_vanishing=None if leverage is None else probability(arithmetic.cap(times(leverage, future))),
        )
        sums, output = visit(sums, posterior, row)
        reverse_moves = arithmetic.from_probability(moves).swapaxes(0, 1) if constant is None else constant
        future = arithmetic.propagate(ahead, reverse_moves)
        return (future if first is None else jnp.where(first, arithmetic.one, future), sums), output

    start = jnp.full_like(trace.filtered[0], arithmetic.one), sums
    current = trace, rows.values, first, varying
    (_, sums), outputs = scan_rows(step, start, current, trace.filtered, rows.length, reverse=True)
    return sums, outputs


def smooth(trellis: Trellis, trace: Trace, rows: Rows, arithmetic: Arithmetic) -> Float[Array, "time states lanes"]:
    """The law of each row's state given all the data."""
    return _backward(lambda _, row, __: (None, row.smoothed), None, trellis.transition, trace, rows, arithmetic)[1]


def gradient(
    density_of: RowDensity,
    trellis: Trellis,
    trace: Trace,
    rows: Rows,
    arithmetic: Arithmetic,
    of_rows: bool = False,
    with_occupancy: bool = False,
) -> tuple[Trellis, Array | None, Occupancy | None]:
    """Return the log-likelihood's gradient in the trellis; on request also that in the observations, and the occupancy.

    By Fisher's identity it is the posterior mean of the complete-data gradient, so one backward pass gives it.
    """
    varies, is_table = by_row(trellis.transition, rows)[0] is not None, isinstance(trellis.coefficients, Density)

    def visit(sums: tuple, posterior: _Posterior, row: Array) -> tuple[tuple, tuple]:
        weights = Density(posterior.smoothed, posterior.d_vanishing)
        d_coefficients, d_row = None, weights if is_table else None
        if not is_table:
            (d_coefficients,) = jax.vjp(lambda each: density_of(each, row), trellis.coefficients)[1](weights)
        if of_rows and not is_table:
            (d_row,) = jax.vjp(partial(density_of, trellis.coefficients), row)[1](weights)
        summed, kept = (None, posterior.d_transition) if varies else (posterior.d_transition, None)
        occupancy = compute_occupancy_terms(posterior.smoothed, row) if with_occupancy else None
        # Only the first output is zero in the unused rows. A table's maker masks its own.
        return jax.tree.map(jnp.add, sums, (posterior.d_initial, summed, d_coefficients, occupancy)), (kept, d_row)

    summed = trellis.initial, None if varies else trellis.transition, None if is_table else trellis.coefficients
    zeros = jax.tree.map(
        jnp.zeros_like, (*summed, Occupancy(trellis.initial, trellis.initial) if with_occupancy else None)
    )
    sums, (kept, d_rows) = _backward(visit, zeros, trellis.transition, trace, rows, arithmetic)
    d_trellis = Trellis(sums[0], kept if varies else sums[1], d_rows if is_table else sums[2])
    return d_trellis, None if is_table else d_rows, sums[3]
