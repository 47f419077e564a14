"""The likelihood of a structure and its derivatives, as traceable functions of `theta` with lanes last."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from hmmjax.inference.gradient import compute_value_and_gradient
from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels import parallel_in_time
from hmmjax.kernels.arithmetic import LOGARITHMIC, Arithmetic, exactly
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import has_fused_loops
from hmmjax.models.emissions import Emission, densities
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import is_traced
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64, get_max_item_count

_BLOCK = 2**14

SparseBasis = tuple[np.ndarray, np.ndarray, np.ndarray]


_log_base = jit_compile(densities.log_base, static_argnums=0)


@lru_cache(maxsize=32)
def _bases_of_counts(emission: Emission) -> np.ndarray:
    """That of a missing value, and then those of 0, 1, ...."""
    with eager_float64():
        return np.asarray(_log_base(emission, np.r_[np.nan, np.arange(_BLOCK - 1.0)]))


def total_log_base(emission: Emission, values: Any) -> Any:
    """The part of each data set's log-likelihood that depends on its data alone. `values` are laid out as a batch."""
    if getattr(emission.log_base, "__func__", None) is Emission.log_base:
        return 0.0
    count = values.shape[0] * values.shape[1]
    flat = values.reshape(count, *emission.row_shape)
    if is_traced(values):
        return _log_base(emission, flat.T).reshape(values.shape[:2]).sum(1)
    if emission.is_discrete and not emission.row_shape and np.fmax.reduce(flat, initial=0) < _BLOCK - 1:
        return _bases_of_counts(emission).take(np.fmax(values + 1, 0).astype(np.intp)).sum(1)
    blocks = np.resize(flat, (-(-count // _BLOCK), _BLOCK, *emission.row_shape))  # one shape, so one program
    with eager_float64():
        terms = np.concatenate([_log_base(emission, block.T) for block in blocks])
    return terms[:count].reshape(values.shape[:2]).sum(1)


@partial(jit_compile, static_argnums=(0, 3))
def _value(structure: Structure, theta: Theta, rows: Rows, arithmetic: Arithmetic) -> tuple[Array, Array]:
    if parallel_in_time.is_worthwhile(trellis := structure.trellis(theta, rows), rows):
        return parallel_in_time.log_likelihood(structure.density, trellis, rows)
    result = recursions.forward(structure.density, trellis, rows, arithmetic, keep_trace=False)
    return result.log_likelihood, result.inexact


@partial(jit_compile, static_argnums=(0, 3, 4))
def _gradient(
    structure: Structure, theta: Theta, rows: Rows, arithmetic: Arithmetic, of_rows: bool = False
) -> tuple[tuple[Array, Theta, Array | None], Array]:
    def trellis_at(theta: Theta, values: Array | None) -> recursions.Trellis:
        return structure.trellis(theta, rows if values is None else rows._replace(values=values), boundary=True)

    trellis, pull_back = jax.vjp(trellis_at, theta, rows.values if of_rows and structure.is_tabulated else None)
    value, d_trellis, d_rows, _, inexact = compute_value_and_gradient(
        structure.boundary_density, trellis, rows, arithmetic, of_rows=of_rows
    )
    d_theta, d_values = pull_back(d_trellis)
    return (
        value,
        d_theta,
        d_rows if d_values is None else d_values,
    ), inexact if rows.is_window is None else inexact.any(keepdims=True)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_likelihood(structure: Structure, theta: Theta, rows: Rows) -> Array:
    return exactly(partial(_value, structure, theta, rows))


def _fisher_identity(structure: Structure, primals: tuple[Theta, Rows], tangents: tuple) -> tuple[Array, Array]:
    """Linear in the tangents and itself differentiable, so it serves jvp, grad and hessian alike."""
    of_rows = not isinstance(tangents[1].values, SymbolicZero)
    value, d_theta, d_rows = exactly(lambda arithmetic: _gradient(structure, *primals, arithmetic, of_rows))
    pairs = (d_theta, tangents[0]), (d_rows, tangents[1].values)
    return value, sum(
        ((slope * step).reshape(-1, len(value)).sum(0) for slope, step in pairs if not isinstance(step, SymbolicZero)),
        jnp.zeros_like(value),
    )


_log_likelihood.defjvp(_fisher_identity, symbolic_zeros=True)


def log_likelihood(structure: Structure, theta: Theta, rows: Rows) -> Float[Array, " lanes"]:
    value = _log_likelihood(structure, theta, rows)
    if is_traced(value):
        return value + total_log_base(structure.emission, jnp.moveaxis(rows.values, -1, 0))
    used = np.asarray(rows.values)[: rows.length]
    return np.asarray(value) + total_log_base(structure.emission, np.moveaxis(used, -1, 0))


def _in_free_coordinates(slopes: Array, basis: SparseBasis, count: int) -> Array:
    entry, column, weight = basis
    return jax.ops.segment_sum(slopes[entry] * weight[:, None], column, count)


@partial(jit_compile, static_argnums=(0, 1, 5))
def _score(
    structure: Structure, count: int, basis: SparseBasis, theta: Theta, rows: Rows, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    (_, d_theta, _), inexact = _gradient(structure, theta, rows, arithmetic)
    return _in_free_coordinates(d_theta, basis, count), inexact


def score(structure: Structure, count: int, basis: SparseBasis, theta: Theta, rows: Rows) -> Float[Array, "free lanes"]:
    """The gradient in the `count` free coordinates that `basis` describes."""
    return exactly(partial(_score, structure, count, basis, theta, rows))


def differentiate_gradient(
    structure: Structure, theta: Theta, rows: Rows, arithmetic: Arithmetic, direction: Array
) -> tuple[Theta, Array]:
    """Return the Hessian of the log-likelihood times `direction`, and which batch elements underflowed."""

    def compute_gradient(theta: Theta) -> tuple[Theta, Array]:
        (_, d_theta, _), has_underflow = _gradient(structure, theta, rows, arithmetic)
        return d_theta, has_underflow

    return jax.jvp(compute_gradient, (theta,), (jnp.broadcast_to(direction[:, None], theta.shape),), has_aux=True)[1:]


@partial(jit_compile, static_argnums=(0, 4))
def _curvature(
    structure: Structure, directions: Array, theta: Theta, rows: Rows, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    along = partial(differentiate_gradient, structure, theta, rows, arithmetic)
    per_row = structure.hidden ** (1 + structure.chain.varies_by_row)
    fits_at_once = rows.is_window is None and get_max_item_count(3 * rows.values.size * per_row) >= len(directions)
    if fits_at_once and not has_fused_loops(structure.hidden):
        curvature, inexact = jax.vmap(along)(directions)
    else:
        curvature, inexact = lax.map(along, directions)
    return curvature, inexact[0]


def observed_information(
    structure: Structure, basis: np.ndarray, theta: Theta, rows: Rows
) -> Float[Array, "free free lanes"]:
    """Minus the Hessian in the free coordinates, whose directions are the columns of `basis`."""
    if not basis.size:
        return jnp.zeros((0, 0, theta.shape[1]))
    curvature = exactly(partial(_curvature, structure, basis.T, theta, rows))
    xp = jnp if is_traced(curvature) else np
    hessian = xp.matmul(basis.T, xp.asarray(curvature))
    return -(hessian + hessian.swapaxes(0, 1)) / 2


@partial(jit_compile, static_argnums=0)
def row_scores(structure: Structure, directions: Array, theta: Theta, rows: Rows) -> Float[Array, "time free lanes"]:
    """The derivatives, along each row of `directions`, of each row's log-density given the rows before it."""

    def log_densities(theta: Theta) -> Array:
        trellis = structure.trellis(theta, rows)
        ratio = recursions.forward(structure.density, trellis, rows, LOGARITHMIC).trace.ratio
        read, sources = recursions.reader(structure.density, trellis, rows)
        own = jax.vmap(read)(sources).log
        return jnp.take_along_axis(own - ratio, ratio.argmax(1, keepdims=True), 1)[:, 0]

    def along(direction: Array) -> Array:
        return jax.jvp(log_densities, (theta,), (jnp.broadcast_to(direction[:, None], theta.shape),))[1]

    return lax.map(along, directions).swapaxes(0, 1)
