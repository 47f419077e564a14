"""The pure calls: functions of a model, parameters and data, to which `jit`, `vmap`, `grad`, `jvp` and `hessian` apply.

Data are one sequence, a list of sequences, or a two-dimensional array with a separate data set in each row.
Parameters may have a leading batch axis too. A batch gives results with a leading batch axis.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from hmmjax.data.series import Dataset, SequenceBatch, first_steps, is_frame, is_nested, is_table
from hmmjax.errors import InputError, whole_number
from hmmjax.inference import decoding, likelihood, windows
from hmmjax.inference.tiles import over_tiles
from hmmjax.inference.windows import LaneFunction
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.constraints import has_single_stationary_law
from hmmjax.models.encoding import as_table, bind_many, encode, encoded
from hmmjax.models.model import Model, check_model
from hmmjax.models.parameters import Layout, Parameter, Support
from hmmjax.runtime.arrays import is_traced
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64, select_device

MAX_INFORMATION = 3_000
"""The most free parameters for which an information matrix is formed."""


def require_float64() -> None:
    if not jax.config.jax_enable_x64:
        raise InputError(
            "hmmjax needs float64 under jit, vmap and grad. "
            "Call jax.config.update('jax_enable_x64', True) at the start of your program."
        )


def resolve(model: Model, params: Mapping[str, Any], *, traced: bool = False) -> tuple[Model, Any, bool]:
    """The model that these parameters belong to, their checked `theta` rows, and whether they are a batch."""
    check_model(model)
    if traced:
        require_float64()
    model = model.for_params(params)
    layout = model.structure.layout
    complete = {**model.given_params(), **model.emission.completed(params)} if isinstance(params, Mapping) else params
    if is_traced(complete):
        return model, *layout.flatten(complete, jnp)
    thetas, is_batch = layout.flatten(complete)
    layout.check(thetas)
    if getattr(model.structure.chain, "starts_stationary", False):
        _check_single_law(thetas[:, layout.indices["transition"]], " Add 'initial' to the parameters.")
    return model, thetas, is_batch


def _check_single_law(transitions: np.ndarray, remedy: str = "") -> None:
    if not all(map(has_single_stationary_law, transitions[(transitions == 0).any((1, 2))] > 0)):
        raise InputError(f"The transition matrix has several closed classes, so no single stationary law.{remedy}")


def _observations(model: Model, data: Any) -> tuple[SequenceBatch, Dataset | None]:
    """The encoded data, and how one data set was arranged; None for a batch."""
    if is_frame(data) and len(getattr(data, "columns", data)) > 1 and not model.emission.row_shape:
        raise InputError("The pure calls take arrays. hmmjax.prepare extracts them from a data frame.")
    if is_table(data, model.emission.event_axes) and model.has_design:
        return bind_many(model, data)[1], None
    if is_table(data, model.emission.event_axes):
        series, shape = as_table(data, model.emission.event_axes)
        return SequenceBatch(
            encode(model.emission, series).reshape(shape + model.emission.row_shape), None, series.lengths
        ), None
    series = model.read(data)
    return encoded(model, series), series


def _traced_observations(model: Model, data: Any) -> tuple[SequenceBatch, Dataset | None]:
    if model.has_design:
        raise InputError("Data with times or covariates cannot be traced. Close over what hmmjax.prepare gives.")
    listed = is_nested(data)
    parts = [model.emission.encode_traced(jnp.asarray(part, float)) for part in (data if listed else [data])]
    axes = 1 + len(model.emission.row_shape)
    if any(part.ndim != axes for part in parts) and (listed or parts[0].ndim != axes + 1):
        raise InputError(f"A sequence must be one-dimensional, but the data have shape {parts[0].shape}.")
    values: Any = jnp.concatenate(parts)
    if values.ndim > axes:
        return SequenceBatch(values, None, np.full(len(values), values.shape[1])), None
    lengths = np.array([len(part) for part in parts])
    first = first_steps(lengths)
    observations = SequenceBatch(values[None], None if first is None else first[None], lengths.sum(keepdims=True))
    return observations, Dataset(values, lengths, listed)


def _call(
    function_of: Callable[[Model], LaneFunction],
    model: Model,
    params: Any,
    data: Any,
    gives: Literal["value", "derivative", "laws", "path", "draws"],
    seed: Any = None,
) -> Any:
    by_step = gives in ("laws", "path", "draws")
    traced = is_traced(params, data, seed)
    model, thetas, is_batch = resolve(model, params, traced=traced)
    observations, series = (_traced_observations if traced and is_traced(data) else _observations)(model, data)
    counts = len(thetas), len(observations.values)
    if is_batch and series is None and counts[0] != counts[1]:
        raise InputError(f"There are {counts[0]} sets of parameters but {counts[1]} data sets.")
    if traced:

        def lanes(batch: Any) -> Any:
            return jnp.broadcast_to(jnp.moveaxis(batch, 0, -1), (*batch.shape[1:], max(counts)))

        values, first, design = jax.tree.map(lanes, (observations.values, observations.first, observations.design))
        rows = Rows(values, first, None, design)
        result: Any = jnp.moveaxis(function_of(model)(lanes(thetas), rows), -1, 0)
    else:
        with select_device(max(counts) * observations.values.shape[1] * model.structure.hidden):
            if gives == "draws":
                result = over_tiles(function_of(model), thetas, observations, model.structure.hidden, by_step)
            elif by_step:
                result = windows.by_step(function_of(model), model.structure, thetas, observations, gives == "path")
            else:
                result = windows.totals(function_of(model), model.structure, thetas, observations, gives == "value")
        if by_step:
            _check_possible(model, thetas, observations, series)
    if is_batch or series is None:
        return result
    return series.as_given(result[0]) if by_step else result[0]


def first_impossible_step(model: Model, theta: np.ndarray, data: SequenceBatch) -> int | None:
    """The first observation of one data set that has probability zero given those before it."""
    structure = model.structure
    laws = over_tiles(partial(decoding.filtered, structure), theta[None], data, structure.hidden, by_step=True)[0]
    impossible = ~(laws.sum(1) > 0)
    return int(impossible.argmax()) if impossible.any() else None


def _check_possible(model: Model, thetas: np.ndarray, data: SequenceBatch, series: Dataset | None) -> None:
    if series is None or len(thetas) > 1 or (model.structure.layout.clearance(thetas[0]).all() and data.design is None):
        return
    is_long = windows.has_windows(model.structure, data.values.shape[1])
    if is_long and windows.totals(_value_of(model), model.structure, thetas, data, is_value=True)[0] > -np.inf:
        return
    if (step := first_impossible_step(model, thetas[0], data)) is not None:
        raise InputError(f"The observation in {series.locate(step)} is impossible under these parameters.")


def _value_of(model: Model) -> LaneFunction:
    return partial(likelihood.log_likelihood, model.structure)


def score_of(model: Model) -> LaneFunction:
    solved = model.rules.elimination
    return partial(likelihood.score, model.structure, len(solved.free), solved.sparse_basis)


def information_of(model: Model) -> LaneFunction:
    whole_number(
        "The number of parameters of an information matrix", len(model.rules.elimination.free), 0, MAX_INFORMATION
    )
    return partial(likelihood.observed_information, model.structure, model.rules.elimination.basis)


def log_likelihood(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """The log-likelihood, with all its constants; -inf if the data are impossible.

    The first state has the law `params["initial"]` if that is there, and otherwise the given or stationary law.
    """
    return _call(_value_of, model, params, data, "value")


def score(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """The gradient of the log-likelihood in the coordinates of `model.parameter_names`."""
    return _call(score_of, model, params, data, "derivative")


def observed_information(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """Minus the Hessian of the log-likelihood in the coordinates of `model.parameter_names`."""
    return _call(information_of, model, params, data, "derivative")


def filter(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """The law of each step's state given the observations up to that step, with shape (time, states)."""
    return _call(lambda model: partial(decoding.filtered, model.structure), model, params, data, "laws")


def smooth(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """The law of each step's state given all the observations, with shape (time, states)."""
    return _call(lambda model: partial(decoding.smoothed, model.structure), model, params, data, "laws")


def viterbi(model: Model, params: Mapping[str, Any], data: Any) -> Any:
    """The most probable path of states."""
    return _call(lambda model: partial(decoding.viterbi, model.structure), model, params, data, "path")


def random_key(seed: Any) -> jax.Array:
    """A JAX key from a whole number, or the key itself."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed
    if is_traced(seed):
        return jax.random.key(seed)
    with eager_float64():
        return jax.random.key(whole_number("seed", seed, 0))


def sample_paths(model: Model, params: Mapping[str, Any], data: Any, *, draws: int = 1, seed: Any = 0) -> Any:
    """Paths of states drawn from their law given one data set, with shape (draws, time)."""
    draws = whole_number("draws", draws, 1)
    if resolve(model, params)[2] or is_table(data, model.emission.event_axes):
        raise InputError("sample_paths takes one data set and one set of parameters.")

    def function_of(model: Model) -> LaneFunction:
        return partial(decoding.sampled_paths, model.structure, draws, random_key(seed))

    paths = _call(function_of, model, params, data, "draws", seed)
    return [path.T for path in paths] if isinstance(paths, list) else paths.T


def stationary(transition: Any) -> Any:
    """The stationary law of a transition matrix whose rows sum to one, or of each in a batch."""
    traced = is_traced(transition)
    if traced:
        require_float64()
    states = np.shape(transition)[-1] if np.ndim(transition) else 1
    layout = Layout((Parameter("transition", Support.SIMPLEX, (states,)),), states)
    flat, is_batch = layout.flatten({"transition": transition}, jnp if traced else np)
    matrices = layout.unpack(flat.T)["transition"]
    if traced:
        laws: Any = stationary_law(matrices).T
    else:
        layout.check(flat)
        _check_single_law(np.moveaxis(matrices, -1, 0))
        with eager_float64():
            laws = np.array(_compiled_stationary_law(matrices)).T
    return laws if is_batch else laws[0]


_compiled_stationary_law = jit_compile(stationary_law)
