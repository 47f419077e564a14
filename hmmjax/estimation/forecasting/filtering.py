"""The filter with all that prediction needs: the expanded states, each row's density, and what the emission recalls."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.errors import InputError
from hmmjax.inference.pure import resolve
from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels.arithmetic import LOGARITHMIC
from hmmjax.kernels.rows import Rows, scan_rows
from hmmjax.kernels.tiling import get_padded_length
from hmmjax.models.emissions import densities
from hmmjax.models.encoding import read
from hmmjax.models.model import Model
from hmmjax.models.parameters import Params
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import pad_array
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64


class Filtered(NamedTuple):
    """A row for each step. Weights are logarithms, over the states of the recursions."""

    predicted: Any
    """The weights given the rows before; or given all the other rows."""
    filtered: Any
    log_density: Any
    """Given the rows before."""
    past: Any
    """The emission's, at this row."""
    next_past: Any


def at_params(model: Model, params: Mapping[str, Any]) -> tuple[Model, np.ndarray]:
    model, thetas, is_batch = resolve(model, params)
    if is_batch:
        raise InputError("Give one set of parameters, not a batch.")
    return model, thetas[0]


def bound(model: Model, params: Mapping[str, Any], data: Any, columns: dict) -> tuple[Model, np.ndarray, Dataset]:
    """The model that the data and parameters belong to, its `theta`, and the data as a `Series`."""
    if data is None or not len((series := read(model, data, **columns)).values):
        raise InputError("The data have no rows.")
    return *at_params(model.for_design([series]), params), series


def by_lane(tree: Any) -> Any:
    """Arrays by row, padded to a shared length, with one lane."""
    return jax.tree.map(
        lambda part: pad_array(part[..., None], (get_padded_length(len(part)), *part.shape[1:], 1)), tree
    )


def without_lane(tree: Any, rows: int) -> Any:
    return jax.tree.map(lambda part: np.asarray(part)[:rows, ..., 0], tree)


def absorb(predicted: Array, own: Array) -> tuple[Array, Array]:
    """Bayes' rule in logarithms: the filtered weights, and the row's density."""
    total = LOGARITHMIC.total(predicted + own)
    return predicted + own + LOGARITHMIC.inverse(total), total


@partial(jit_compile, static_argnums=(0, 1))
def _filter(structure: Structure, looks_ahead: bool, theta: Theta, rows: Rows) -> Filtered:
    trellis, inputs, emission = structure.trellis(theta, rows), structure.inputs(rows), structure.emission
    density_of, sources = recursions.reader(structure.density, trellis, rows)
    logs = LOGARITHMIC.from_probability
    varying = recursions.by_row(trellis.transition, rows)[0]
    initial = logs(trellis.initial)
    constant: Any = logs(trellis.transition) if varying is None else None

    def step(filtered: Array, _: Array, current: tuple, __: None) -> tuple[Array, tuple]:
        source, begins, moves = current
        start, moves = (initial, constant) if moves is None else (logs(moves[0]), logs(moves))
        predicted, own = jnp.where(begins, start, LOGARITHMIC.propagate(filtered, moves)), density_of(source).log
        filtered, total = absorb(predicted, own)
        return filtered, (predicted, filtered, total, own + LOGARITHMIC.inverse(total))

    predicted, filtered, total, ratio = scan_rows(step, initial, (sources, inputs.begins, varying), None, rows.length)[
        1
    ]
    if looks_ahead:  # The smoother, without each row's own density.
        predicted = logs(recursions.smooth(trellis, recursions.Trace(predicted, ratio), rows, LOGARITHMIC))
    base = jax.vmap(partial(densities.log_base, emission))(inputs.values)
    params = structure.emission_params(structure.layout.unpack(theta))
    past = emission.recall(params, inputs)
    after = None if past is None else jax.vmap(partial(emission.remember, params))(past, inputs.values)  # type: ignore[attr-defined]
    return Filtered(predicted, filtered, total + jnp.where(inputs.scored(emission.lags), base, 0.0), past, after)


def run_filter(structure: Structure, theta: np.ndarray, data: SequenceBatch, looks_ahead: bool = False) -> Filtered:
    length = data.values.shape[1]
    values, first, design = by_lane(jax.tree.map(lambda part: part[0], (data.values, data.first, data.design)))
    with eager_float64():
        rows = Rows(values, first, np.int64(length), design)
        return without_lane(_filter(structure, looks_ahead, theta[:, None], rows), length)


def check_possible(found: Filtered, series: Dataset) -> None:
    if (impossible := ~np.isfinite(found.log_density)).any():
        where = series.locate(int(impossible.argmax()))
        raise InputError(f"The observation in {where} is impossible under these parameters.")


def is_scored(structure: Structure, data: SequenceBatch) -> np.ndarray:
    """The rows whose observations have a law, and are not conditioned on."""
    inputs = Inputs.of_batch(data)
    conditions = structure.conditions or getattr(structure.chain, "start", None) == "conditional"
    return (inputs.scored(structure.emission.lags) & ~(inputs.begins & conditions))[:, 0]


@partial(jit_compile, static_argnums=0)
def laws_by_row(structure: Structure, theta: Theta, past: Any, predictors: Any) -> Params:
    params = structure.emission_params(structure.layout.unpack(theta))
    return jax.vmap(partial(structure.emission.law, params))(past, predictors)


def laws_at(structure: Structure, theta: np.ndarray, past: Any, predictors: Any) -> Params:
    """The family's parameters, with leading axes of rows and states. One row stands for all if they do not vary."""
    if past is None and predictors is None:
        return structure.emission_params(structure.layout.named(theta[None]))
    with eager_float64():
        laws = laws_by_row(structure, theta[:, None], *by_lane((past, predictors)))
    return without_lane(laws, len(jax.tree.leaves((past, predictors))[0]))


def by_law(structure: Structure, weights: np.ndarray) -> np.ndarray:
    """Weights of the recursions' states, summed over those that share a law."""
    return weights.reshape(len(weights), -1, structure.chain.phases).sum(2)
