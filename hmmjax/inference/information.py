"""The observed information of each data set in a batch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.series import SequenceBatch
from hmmjax.inference.likelihood import differentiate_gradient
from hmmjax.inference.pure import information_of
from hmmjax.inference.windows import has_windows, totals
from hmmjax.kernels.arithmetic import SCALED
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import (
    get_compiled_widths,
    get_max_compiled_batch,
    is_large_batch,
    load_batch,
    map_length_groups,
    split_large_batch,
)
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure
from hmmjax.optimization.step_rules import is_dense
from hmmjax.runtime.arrays import concatenate, pad_array, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import select_device
from hmmjax.runtime.threads import map_parallel


@partial(jit_compile, static_argnums=(0, 1))
def _compute_information_on_device(
    structure: Structure, width: int, directions: Array, counts: Array, thetas: Array, data: Rows
) -> tuple[Array, Array]:
    """Return minus the Hessian along `directions` and the underflow flags, for the leading data sets.

    `counts` holds the numbers of data sets and of directions in use, so that all models of a structure share a program.
    """
    dataset_count, direction_count = counts

    def process_tile(index: Array, outputs: tuple[Array, Array]) -> tuple[Array, Array]:
        theta, by_row = jax.tree.map(
            lambda part: jnp.moveaxis(lax.dynamic_slice_in_dim(part, index * width, width), 0, -1),
            (thetas, data.by_row),
        )

        def add_direction(row: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            product, has_underflow = differentiate_gradient(
                structure, theta, data.holding(by_row), SCALED, directions[row]
            )
            return state[0].at[row].set(directions @ product), has_underflow

        initial = jnp.zeros((len(directions), len(directions), width)), jnp.zeros(width, bool)
        hessian, has_underflow = lax.fori_loop(0, direction_count, add_direction, initial)
        results = jnp.moveaxis(-(hessian + hessian.swapaxes(0, 1)) / 2, -1, 0), has_underflow
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, index * width, 0), outputs, results
        )

    outputs = jnp.zeros((len(thetas), len(directions), len(directions))), jnp.zeros(len(thetas), bool)
    return lax.fori_loop(0, -(-dataset_count // width), process_tile, outputs)


def _compute_part(model: Model, thetas: np.ndarray, data: SequenceBatch, capacity: int) -> np.ndarray:
    structure, layout, basis = model.structure, model.structure.layout, model.rules.elimination.basis
    count, free_count = len(thetas), basis.shape[1]
    width = get_compiled_widths(capacity, data.values.shape[1], structure.states)[0]
    directions = pad_array(basis.T, (layout.size - len(layout.simplices), layout.size))
    padded = np.resize(thetas, (capacity, layout.size))
    counts = np.array([count, free_count])
    outputs = _compute_information_on_device(structure, width, directions, counts, padded, load_batch(data, capacity))
    information, has_underflow = take(jax.device_get(outputs), slice(count))
    information = information[:, :free_count, :free_count].copy()
    if len(inexact := np.flatnonzero(has_underflow)):
        information[inexact] = totals(
            information_of(model), structure, thetas[inexact], take(data, inexact).materialize()
        )
    return information


def _compute_group(model: Model, thetas: np.ndarray, data: SequenceBatch) -> np.ndarray:
    structure, (count, length) = model.structure, data.values.shape[:2]
    with select_device(count * length * structure.hidden):
        is_regular = structure.is_plain and is_dense(structure.layout.size) and not has_windows(structure, length)
        if not (is_regular and is_large_batch(data) and model.rules.elimination.basis.size):
            return totals(information_of(model), structure, thetas, data.materialize())
        parts, capacity = split_large_batch(data, get_max_compiled_batch(length, structure.states))
        return concatenate(
            map_parallel(lambda part: _compute_part(model, thetas[part], take(data, part), capacity), parts)
        )


def compute_information(model: Model, thetas: np.ndarray, data: SequenceBatch) -> np.ndarray:
    """Return minus the Hessian of each data set's log-likelihood at its row of `thetas`, in the free parameters."""
    return map_length_groups(lambda rows, group: _compute_group(model, thetas[rows], group), data)
