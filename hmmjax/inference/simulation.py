"""Drawing states and observations from a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.inputs import Inputs
from hmmjax.data.lazy_matrices import DeviceMatrix
from hmmjax.data.series import COLUMN_OPTIONS, Dataset, SequenceBatch, first_steps, stack
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.inference.pure import random_key, resolve
from hmmjax.kernels.paths import chain_paths
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import (
    MIN_LARGE_BATCH,
    get_compiled_widths,
    get_max_compiled_batch,
    get_padded_length,
    get_tile_width,
    round_up_capacity,
)
from hmmjax.models.continuous import simulation as continuous
from hmmjax.models.continuous.model import ContinuousHMM
from hmmjax.models.discrete.design import excluding_all_but
from hmmjax.models.encoding import encoded
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import concatenate, is_traced, pad_array
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64, select_device
from hmmjax.runtime.threads import map_parallel

MAX_DRAWS = 2 * 10**9


class Simulation(NamedTuple):
    """Arrays with time last, or lists of them for several sequences.

    In continuous time the observations are a data frame, and replications make a list.
    """

    observations: Any
    states: Any


@partial(jit_compile, static_argnums=(0, 1))
def _draw(structure: Structure, length: int, key: Array, streams: Array, theta: Theta, like: Rows) -> Simulation:
    """One replication per lane. Its randomness depends on its column of `streams` and on nothing else.

    It keeps those values of `like` on which the likelihood would condition.
    """

    def keys(stream: Array) -> Array:
        lane_key = key
        for number in stream:
            lane_key = jax.random.fold_in(lane_key, number)
        return jax.random.split(lane_key)

    chain_keys, emission_keys = jax.vmap(keys, 1, 1)(streams)
    params = structure.layout.unpack(theta)
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (length,)), out_axes=1)(chain_keys)
    initial, transition = structure.moves(params, like)
    is_told = structure.conditions and like.values is not None
    states = chain_paths(initial, transition, like.first, uniform, like.values if is_told else None).T
    if like.values is None:
        structure.emission.check_can_simulate()
    unknown = jnp.full((length, *structure.emission.row_shape, len(states)), jnp.nan)
    inputs = Inputs.of(unknown if like.values is None else like.values, like.first, like.design)
    values = jax.vmap(structure.emit, (0, -1, 0, -1))(emission_keys, structure.emission_params(params), states, inputs)
    return Simulation(values, structure.owner(states))


def _get_simulated_length(length: int) -> int:
    """Return the number of steps drawn for a series of `length`. Rejection samplers make the draws depend on it."""
    return length + -length % (1 << max(7, length.bit_length() - 2))


def _draw_tiles(
    structure: Structure, key: Array, streams: np.ndarray, thetas: np.ndarray, like: SequenceBatch, fresh: bool = True
) -> Simulation:
    count, length = len(streams), like.values.shape[1]
    lanes = get_tile_width(count, length, structure.hidden, like.drives_moves)
    rows = _get_simulated_length(length)
    keeps_some = structure.emission.lags or structure.emission.copies_totals or structure.conditions
    given = (
        None if fresh or not keeps_some else like.values,
        like.first,
        None,
        like.design,
    )

    def tile(start: int) -> Simulation:
        members = np.minimum(np.arange(start, start + lanes), count - 1)
        parts = jax.tree.map(
            lambda part: pad_array(np.moveaxis(part[members % len(part)], 0, -1), (rows, *part.shape[2:], lanes)), given
        )
        numbers, theta = streams[members].T.astype(np.uint32), thetas[members % len(thetas)].T
        drawn = _draw(structure, rows, key, numbers, theta, Rows(*parts))
        return Simulation(*(np.asarray(part)[: count - start, :length] for part in drawn))

    return concatenate(map_parallel(tile, range(0, count, lanes)))


@partial(jit_compile, static_argnums=(0, 1, 2))
def _simulate_on_device(
    structure: Structure, step_count: int, width: int, key: Array, streams: Array, theta: Array, first: Array | None
) -> Array:
    """Return a data set of `step_count` steps for each row of `streams`, in tiles of `width`."""
    theta, first = jax.tree.map(lambda part: jnp.broadcast_to(part[:, None], (len(part), width)), (theta, first))
    tiles = streams.reshape(-1, width, streams.shape[1])
    values = lax.map(lambda tile: _draw(structure, step_count, key, tile.T, theta, Rows(None, first))[0], tiles)  # type: ignore[arg-type]
    padding = get_padded_length(step_count) - step_count
    return jnp.pad(values.reshape(len(streams), step_count), ((0, 0), (0, padding)))


def _replicate_on_device(
    structure: Structure, theta: np.ndarray, like: SequenceBatch, streams: np.ndarray, key: Array
) -> DeviceMatrix:
    (count, stream_size), length = streams.shape, like.values.shape[1]
    capacity, step_count = round_up_capacity(count), _get_simulated_length(length)
    width = get_compiled_widths(capacity, length, structure.states)[0]
    first = None if like.first is None else pad_array(like.first[0], (step_count,))
    padded_streams = pad_array(streams.astype(np.uint32), (capacity, stream_size))
    with eager_float64():
        buffer = _simulate_on_device(structure, step_count, width, key, padded_streams, theta, first)
    return DeviceMatrix(np.arange(count), length, buffer)


def replicate(
    structure: Structure,
    thetas: np.ndarray,
    like: SequenceBatch,
    streams: np.ndarray,
    seed: Any,
    *,
    fresh: bool = False,
) -> SequenceBatch:
    """A data set for each row of `streams`, with the sequences, covariates and missing values of `like`.

    `thetas` and `like` have one row, or as many as `streams`. Unless they are to be `fresh`, the data sets also share
    the observations of `like` on which the likelihood conditions.
    """
    if like.design is not None and like.design.time is not None:
        return continuous.replicate(structure, thetas, like, streams, random_key(seed))
    like, count, length = like.materialize(), len(streams), like.values.shape[1]
    first, lengths, design = jax.tree.map(lambda part: np.broadcast_to(part, (count, *part.shape[1:])), like[1:])
    is_one_design = len(thetas) == len(like.values) == 1 and design is None and not np.isnan(like.values).any()
    with select_device(count * length * structure.hidden):
        is_large = MIN_LARGE_BATCH <= count <= get_max_compiled_batch(length, structure.states)
        if is_large and is_one_design and structure.is_plain and not structure.conditions:
            values = _replicate_on_device(structure, thetas[0], like, streams, random_key(seed))
            return SequenceBatch(values, first, lengths)
        values, states = _draw_tiles(structure, random_key(seed), streams, thetas, like, fresh)
    if structure.has_known_states:
        design = design._replace(excluded=excluding_all_but(states, design.kind > 0, structure.states))
    return SequenceBatch(structure.emission.missing_as_in(values, like.values), first, lengths, design)


def hidden_states(structure: Structure, thetas: np.ndarray, like: SequenceBatch, streams: np.ndarray, seed: Any) -> Any:
    """Those behind the data sets of `replicate`."""
    return _draw_tiles(structure, random_key(seed), streams, thetas, like).states


def design(length: int | Sequence[int]) -> tuple[SequenceBatch, np.ndarray]:
    """Placeholder data with one sequence of this length, or several of these; and the lengths."""
    given = np.atleast_1d(np.array(length, object))
    for each in (min(given), max(given)) if set(map(type, given)) == {int} else given:
        whole_number("length", each, 1, MAX_DRAWS)
    lengths = given.astype(int)
    total = whole_number("The total length", int(lengths.sum()), 1, MAX_DRAWS)
    first = first_steps(lengths)
    return SequenceBatch(np.zeros((1, total)), None if first is None else first[None], np.array([total])), lengths


def planned(model: Model, series: Dataset) -> SequenceBatch:
    """Placeholder data with the sequences and covariates of a series that has no observations."""
    values = np.where(np.isnan(series.values), np.nan, 0.0)
    return stack([values], [series.first], [model.with_design(series, values, is_plan=True)[1]])


def _count(thetas: np.ndarray, is_batch: bool, replications: int | None, steps: int) -> int:
    count = len(thetas) if replications is None else whole_number("replications", replications, 1)
    if is_batch and count != len(thetas):
        raise InputError(f"There are {len(thetas)} sets of parameters but {count} replications.")
    whole_number("The number of simulated values", count * steps, 1, MAX_DRAWS)
    return count


def _simulate_visits(
    model: ContinuousHMM, params: Any, length: Any, like: Any, replications: int | None, seed: Any, columns: dict
) -> Simulation:
    if length is not None:
        like = [np.full(each, np.nan) for each in design(length)[1]]
    plan = model.read(like, **columns, is_plan=True)
    bound, thetas, is_batch = resolve(model.for_plan(plan), params)
    count = _count(thetas, is_batch, replications, len(plan.values))
    drawn = continuous.simulate_frames(cast(ContinuousHMM, bound), thetas, plan, count, random_key(seed))
    frames, states = zip(*drawn, strict=True)
    is_one = replications is None and not is_batch
    return Simulation(frames[0], states[0]) if is_one else Simulation(list(frames), list(states))


@passes_on(*COLUMN_OPTIONS)
def simulate(
    model: Model,
    params: Mapping[str, Any],
    length: int | Sequence[int] | None = None,
    *,
    replications: int | None = None,
    seed: Any = 0,
    like: Any = None,
    **columns: Any,
) -> Simulation:
    """Draw observations and hidden states.

    Args:
        length: The length of one sequence, or a list of lengths for several.
        replications: Adds a leading axis of independent data sets. Replication r is the same however many are drawn.
        seed: A whole number or a JAX key.
        like: Data whose sequences, covariates and missing values to copy, in place of `length`, along with the first
            values of an autoregression. For a frame, add `column=`, `sequence=` and `time=` as in `fit`. A frame of
            covariates needs no `column`.
    """
    traced = is_traced(params, seed)
    if (length is None) == (like is None):
        raise InputError("Give either length= or like=.")
    if isinstance(model, ContinuousHMM):
        if traced:
            raise InputError("A simulation in continuous time cannot be traced, since its number of rows is random.")
        return _simulate_visits(model, params, length, like, replications, seed, columns)
    is_plan = length is not None or model.is_plan(like, columns.get("column"))
    if length is None:
        series = model.read(like, **columns, is_plan=is_plan)
    else:
        lengths = design(length)[1]
        series = Dataset(np.zeros(lengths.sum()), lengths, is_list=np.ndim(length) > 0)
    model, thetas, is_batch = resolve(model.for_design([series], is_plan=True), params, traced=traced)
    pattern = planned(model, series) if is_plan else encoded(model, series)
    steps = len(series.values)
    count = _count(thetas, is_batch, replications, steps)
    streams = np.arange(count)[:, None]

    if traced:
        theta = jnp.broadcast_to(thetas.T, (thetas.shape[1], count))
        given = None if is_plan else pattern.values, pattern.first, None, pattern.design
        rows = Rows(*jax.tree.map(lambda part: jnp.broadcast_to(part[0, ..., None], (*part.shape[1:], count)), given))
        values, states = _draw(model.structure, steps, random_key(seed), streams.T, theta, rows)
    else:
        with select_device(count * steps * model.structure.hidden):
            values, states = _draw_tiles(model.structure, random_key(seed), streams, thetas, pattern, is_plan)
        values = (
            np.require(values, requirements="W") if is_plan else model.emission.missing_as_in(values, pattern.values)
        )
        states = states.astype(np.int64)

    def arranged(table: Any) -> Any:
        """Time leads while the user's layout is applied."""
        if not is_batch and replications is None:
            return series.as_given(table[0])
        return jax.tree.map(lambda part: part.swapaxes(0, 1), series.as_given(table.swapaxes(0, 1)))

    if traced:
        missing = np.isnan(pattern.values[0]).reshape(steps, *[-1] * model.emission.event_axes)
        return Simulation(arranged(jnp.where(missing, jnp.nan, model.emission.decode_traced(values))), arranged(states))
    return Simulation(arranged(model.emission.with_labels(values)), arranged(states))
