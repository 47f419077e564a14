"""The likelihood and its gradient by an associative scan over the rows' transfer matrices.

A step of the sequential recursions costs an accelerator several kernel launches, however few lanes it has. Here the
depth is the logarithm of the length, for about `states` times the arithmetic. Weights are logarithms: none underflows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Bool, Float

from hmmjax.kernels.arithmetic import FEW_STATES, LOGARITHMIC, safe_log
from hmmjax.kernels.forward_backward import Density, Occupancy, RowDensity, Trellis, by_row, compute_occupancy_terms
from hmmjax.kernels.rows import Rows
from hmmjax.runtime.devices import get_max_item_count, is_cpu_selected

_LONG = 1536  # rows
_WIDEST = 2048  # entries of a row's matrices over all lanes; a wider tile keeps the device busy as it is


def is_worthwhile(trellis: Trellis, rows: Rows) -> bool:
    (states, lanes), length = trellis.initial.shape, len(rows.values)
    is_narrow = states <= FEW_STATES and lanes * states**2 <= _WIDEST
    return (
        not is_cpu_selected()
        and rows.is_window is None
        and length >= _LONG
        and is_narrow
        and get_max_item_count(8 * length * states**2) >= lanes
    )


class _Transfer(NamedTuple):
    """For a stretch of rows: the log-density of those rows and their last state, given the state before them."""

    relative: Float[Array, "time states states lanes"]
    shift: Float[Array, "time lanes"]
    """Taken out of the matrix, so that its entries keep their precision however long the stretch."""


def _total(weights: Array, axis: int) -> Array:
    return LOGARITHMIC.total(jnp.moveaxis(weights, axis, 0))


def _normalised(matrices: Array, shift: Any) -> _Transfer:
    largest = -LOGARITHMIC.inverse(matrices.max((1, 2)))
    return _Transfer(matrices - largest[:, None, None], shift + largest)


def _joined(earlier: _Transfer, later: _Transfer) -> _Transfer:
    products = _total(earlier.relative[:, :, :, None] + later.relative[:, None], 2)
    return _normalised(products, earlier.shift + later.shift)


def _used(rows: Rows) -> Bool[Array, " time"]:
    return jnp.arange(len(rows.values)) < (len(rows.values) if rows.length is None else rows.length)


def _densities(density_of: RowDensity, trellis: Trellis, rows: Rows) -> Density:
    """Those of every row, with time first."""
    if isinstance(trellis.coefficients, Density):
        return trellis.coefficients
    values = jnp.where(_used(rows).reshape(-1, *[1] * (rows.values.ndim - 1)), rows.values, jnp.nan)
    return jax.vmap(density_of, (None, 0))(trellis.coefficients, values)


def _moves(trellis: Trellis, rows: Rows) -> tuple[Array, Array]:
    """The log-weights of the moves into each row, and where those are the initial law. Unused rows stay put."""
    first, states = by_row(trellis.transition, rows)[1], len(trellis.initial)
    begins = (jnp.arange(len(rows.values)) == 0)[:, None] | (False if first is None else first)
    moves = jnp.where(begins[:, None, None], safe_log(trellis.initial), safe_log(trellis.transition))
    return jnp.where(_used(rows)[:, None, None, None], moves, safe_log(jnp.eye(states))[..., None]), begins


def _transfers(moves: Array, density: Density, rows: Rows) -> _Transfer:
    return _normalised(moves + jnp.where(_used(rows)[:, None, None], density.log, 0.0)[:, None], 0.0)


def _log_likelihood(prefixes: _Transfer) -> Array:
    """Nothing depends on the state before the first row, so any row of the product serves."""
    return prefixes.shift[-1] + _total(prefixes.relative[-1, 0], 0)


def log_likelihood(density_of: RowDensity, trellis: Trellis, rows: Rows) -> tuple[Array, Array]:
    """With the lanes that are inexact, which are none."""
    transfers = _transfers(_moves(trellis, rows)[0], _densities(density_of, trellis, rows), rows)
    value = _log_likelihood(lax.associative_scan(_joined, transfers))
    return value, jnp.zeros(value.shape, bool)


def passes(
    density_of: RowDensity, trellis: Trellis, rows: Rows, of_rows: bool = False, with_occupancy: bool = False
) -> tuple[Array, Trellis, Array | None, Occupancy | None]:
    """Return the log-likelihood, followed by the results of `forward_backward.gradient`."""
    density, pull_back = jax.vjp(
        lambda trellis, values: _densities(density_of, trellis, rows._replace(values=values)), trellis, rows.values
    )
    moves, begins = _moves(trellis, rows)
    transfers = _transfers(moves, density, rows)
    prefixes = lax.associative_scan(_joined, transfers)
    suffixes = lax.associative_scan(lambda later, earlier: _joined(earlier, later), transfers, reverse=True)

    blank = jnp.zeros_like(prefixes.relative[:1, 0])
    previous = jnp.concatenate([blank, prefixes.relative[:-1, 0]])
    previous += LOGARITHMIC.inverse(_total(previous, 1))[:, None]
    predicted = _total(previous[:, :, None] + moves, 1)
    future = jnp.concatenate([_total(suffixes.relative[1:], 2), blank])
    future += LOGARITHMIC.inverse(_total(predicted + density.log + future, 1))[:, None]
    future = jnp.where(_used(rows)[:, None, None], future, -jnp.inf)

    probability, ahead = LOGARITHMIC.to_probability, density.log + future
    d_vanishing = None if density.vanishing is None else probability(predicted + future)
    smoothed = probability(predicted + ahead)
    d_trellis, d_rows = pull_back(Density(smoothed, d_vanishing))
    d_moves = jnp.where(begins[:, None, None], 0.0, probability(previous[:, :, None] + ahead[:, None]))
    d_trellis = d_trellis._replace(
        initial=jnp.where(begins[:, None], probability(ahead), 0.0).sum(0),
        transition=d_moves if trellis.transition.ndim == 4 else d_moves.sum(0),
    )
    occupancy = None
    if with_occupancy:
        occupancy = jax.tree.map(lambda terms: terms.sum(0), compute_occupancy_terms(smoothed, rows.values[:, None]))
    return _log_likelihood(prefixes), d_trellis, d_rows if of_rows else None, occupancy


def with_tangents_of[Passes](
    sequential: Callable[[Trellis, Rows], Passes], parallel: Callable[[Trellis, Rows], Passes]
) -> Callable[[Trellis, Rows], Passes]:
    """Return `parallel`, differentiated as `sequential` is: logarithms lose the second derivatives at an exact zero."""

    def jvp(primals: tuple, tangents: tuple) -> tuple[Passes, Passes]:
        leaves, tree = jax.tree.flatten(primals)
        moving = {
            place: tangent
            for place, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, SymbolicZero)
        }

        def of_moving(values: dict[int, Array]) -> Passes:
            return sequential(*jax.tree.unflatten(tree, [values.get(*each) for each in enumerate(leaves)]))

        return jax.jvp(of_moving, ({place: leaves[place] for place in moving},), (moving,))

    function = jax.custom_jvp(parallel)
    function.defjvp(jvp, symbolic_zeros=True)
    return function
