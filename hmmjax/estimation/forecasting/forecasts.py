"""`forecast`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from hmmjax.data.clocks import key_names
from hmmjax.data.series import COLUMN_OPTIONS, Dataset, as_values
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.estimation.forecasting import filtering
from hmmjax.estimation.forecasting.margins import Labels, Summary, column_names, margins
from hmmjax.estimation.forecasting.origins import Future, Origin, futures, origins
from hmmjax.estimation.forecasting.outcomes import Forecast
from hmmjax.inference.pure import random_key
from hmmjax.kernels import paths
from hmmjax.kernels.rows import Rows
from hmmjax.models.emissions import Histogram, Observed
from hmmjax.models.encoding import encoded
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

QUANTILES = 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975
DRAWS = 50_000
MAX_LEVELS = 999
MAX_TABLE = 10**8
MAX_SIMULATED = 2 * 10**9


@partial(jit_compile, static_argnums=0)
def transitions(structure: Structure, theta: Theta, rows: Rows | None) -> tuple[Array, Array]:
    return structure.moves(structure.layout.unpack(theta), rows)


def _moves(structure: Structure, theta: np.ndarray, future: Future) -> np.ndarray:
    """The transition matrix into each step."""
    rows, design = None, future.design
    if design.time is not None:  # The coming times are no jumps or deaths.
        structure = replace(structure, chain=replace(structure.chain, at_jumps=False))  # type: ignore[call-arg]
        design = design._replace(**dict.fromkeys(("kind", "excluded"), np.zeros(future.steps, np.int32)))
    if structure.chain.varies_by_row:
        from_origin = design.each(lambda part: np.concatenate([0 * part[:1], part]))
        values, design = filtering.by_lane((np.zeros(future.steps + 1), from_origin))
        rows = Rows(values, None, np.int64(future.steps + 1), design)
    with eager_float64():
        moves = np.asarray(transitions(structure, theta[:, None], rows)[1])[..., 0]
    return np.broadcast_to(moves, (future.steps, *moves.shape)) if rows is None else moves[1 : future.steps + 1]


def _state_laws(structure: Structure, theta: np.ndarray, weights: np.ndarray, future: Future) -> np.ndarray:
    law = np.exp(weights)
    laws = np.array([law := law @ moves for moves in _moves(structure, theta, future)])
    return laws / laws.sum(1, keepdims=True)


@partial(jit_compile, static_argnums=0)
def _advance(structure: Structure, theta: Theta, key: Array, moves: Array, before: tuple, predictors: Any) -> tuple:
    """One step of each path, which is a row of `before`: its state, what it recalls, and the observation."""
    (states, past), (moving, observing), emission = before, jax.random.split(key), structure.emission
    params, count = structure.emission_params(structure.layout.unpack(theta)), len(states)
    states = paths.draw(moves[states].T, jax.random.uniform(moving, (count,)))

    def own_law(state: Array, past: Any) -> Any:
        law = emission.law(params, past, predictors)
        return jax.tree.map(lambda value: value[state // structure.chain.phases, ..., 0], law)

    y = emission.sample(observing, jax.vmap(own_law, out_axes=-1)(states, past))
    y = jnp.moveaxis(y, -1, 0).astype(float)
    if past is not None:
        past = jax.vmap(partial(emission.remember, params))(past, y[..., None])  # type: ignore[attr-defined]
    return (states, past), y.reshape(count, -1)


def _paths(structure: Structure, thetas: np.ndarray, future: Future, draws: int, key: Array, at: int) -> Iterator[Any]:
    """The observations of each step in turn, under one set of parameters."""
    theta, (weights, past) = thetas[at], take((future.origin.weights, future.origin.past), at)
    # Evenly spread first states leave less noise than drawn ones.
    states = np.searchsorted(np.exp(weights).cumsum(), (np.arange(draws) + 0.5) / draws).clip(max=len(weights) - 1)
    before = states.astype(np.int32), jax.tree.map(lambda part: np.repeat(part[None, ..., None], draws, 0), past)
    for step, moves in enumerate(_moves(structure, theta, future)):
        predictors = None if future.design.predictors is None else future.design.predictors[step, :, None]
        with eager_float64():
            own_key = jax.random.fold_in(key, at * future.steps + step)
            before, y = _advance(structure, theta[:, None], own_key, moves, before, predictors)
        yield np.asarray(y)


def _simulated(
    structure: Structure, thetas: np.ndarray, future: Future, levels: np.ndarray, draws: int, key: Array
) -> Summary:
    def summary(*parts: np.ndarray) -> Summary:
        y = np.concatenate(parts)
        return Summary(y.mean(0)[None], y.std(0)[None], np.quantile(y, levels, 0, method="inverted_cdf")[None])

    each = (_paths(structure, thetas, future, draws // len(thetas), key, at) for at in range(len(thetas)))
    return concatenate(list(map(summary, *each, strict=False)))


def _mixture(model: Model, structure: Structure, thetas: np.ndarray, ahead: list[Future]) -> tuple:
    """For the steps of all sequences end to end: the states' laws, the weights of the observation's, and those.

    Where the observations depend on earlier ones, only each first step is right.
    """

    def under(at: int) -> tuple:
        laws = np.concatenate([_state_laws(structure, thetas[at], each.origin.weights[at], each) for each in ahead])
        pasts = [take(each.origin.past, np.full(each.steps, at)) for each in ahead]
        given = concatenate([(past, each.design.predictors) for past, each in zip(pasts, ahead, strict=True)])
        weights = filtering.by_law(structure, laws)
        if not isinstance(model.emission, Observed):  # Only the living are measured.
            weights[:, list(getattr(model, "deaths", ()))] = 0.0
        return structure.by_owner(laws, 1), weights, filtering.laws_at(structure, thetas[at], *given)

    states, weights, laws = zip(*map(under, range(len(thetas))), strict=True)
    joined, law = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *zip(weights, laws, strict=True))
    found = margins(model.emission, law)
    if not law:  # Observed states have one table for all sets of parameters.
        joined = np.sum(weights, 0)
    return np.mean(states, 0), joined / joined.sum(1, keepdims=True), found


def _levels(quantiles: Any) -> np.ndarray:
    levels = as_values(quantiles).reshape(-1)
    if levels.dtype == object or not ((levels > 0) & (levels < 1)).all():
        raise InputError(f"quantiles must be levels between 0 and 1, such as [0.05, 0.5, 0.95], not {quantiles!r}.")
    whole_number("The number of quantiles", len(levels), 0, MAX_LEVELS)
    return np.unique(levels)


def _history(future: Future, columns: tuple[str, ...], name: Any) -> tuple[pd.Index, Any]:
    """The index of the steps, and the observations before them."""
    piece, values = future.origin.piece, future.origin.observations
    before, index = piece.times, future.times
    if index is None:
        before, index = (
            pd.Index(each, name="step") for each in (piece.steps, piece.steps[-1] + 1 + np.arange(future.steps))
        )
    return index, pd.DataFrame(values, before, columns).infer_objects() if columns else pd.Series(
        values, before, name=name
    )


def forecasts_from(
    model: Model,
    structure: Structure,
    thetas: np.ndarray,
    starts: list[Origin],
    steps: Any,
    names: Mapping[str, Any],
    quantiles: Any = QUANTILES,
    draws: int = DRAWS,
    seed: Any = 0,
) -> list[Forecast]:
    """With equal weight on each row of `thetas`."""
    levels, key, lags = _levels(quantiles), random_key(seed), model.emission.lags
    draws = -(-whole_number("draws", draws, 100, 10**7) // len(thetas)) * len(thetas)
    ahead = futures(model, starts, steps, names)
    for origin in (each.origin for each in ahead if each.origin.complete < lags):
        raise InputError(
            f"A forecast needs the last {lags} row{'s' * (lags > 1)} of "
            f"{'the data' if origin.piece.name is None else f'sequence {origin.piece.name!r}'} to be complete. "
            "End the data before the missing values, and forecast more steps."
        )
    ends = np.cumsum([each.steps for each in ahead])
    size = int(ends[-1]) * structure.hidden * len(thetas) * max(1, len(levels))
    whole_number("steps x states x quantiles, over all sequences,", size, 1, MAX_TABLE)

    with np.errstate(all="ignore"):
        states, weights, found = _mixture(model, structure, thetas, ahead)
        parts = [margin.summary(weights, levels) for margin in found]
    summary = jax.tree.map(lambda *columns: np.concatenate(columns, -1), *parts)
    lacks_law = np.concatenate([[not margin.has_law] * margin.width for margin in found])
    columns = column_names(model.emission, names.get("column"), len(lacks_law))
    labels = {
        name: (list(margin.family.known_levels), margin.probabilities(weights))
        for name, margin in zip(columns or [""], found, strict=False)
        if isinstance(margin, Labels) and not isinstance(margin.family, Histogram)
    }

    def of(future: Future, end: int) -> Forecast:
        rows = slice(end - future.steps, end)
        own, is_simulated = take(summary, rows), lacks_law | (np.arange(future.steps)[:, None] * lags > 0)
        if is_simulated.any():
            whole_number("draws x steps, over all sequences,", draws * int(ends[-1]), 1, MAX_SIMULATED)
            drawn, chosen = _simulated(structure, thetas, future, levels, draws, key), is_simulated
            own = Summary(*map(np.where, (chosen, chosen, chosen[:, None]), drawn, own, strict=False))
        mean, sd, quantiles = own if columns else take(own, (..., 0))
        return Forecast(
            *_history(future, columns, names.get("column")),
            *(states[rows], mean, sd, levels, quantiles),
            exact=~is_simulated.any(1),
            draws=draws * bool(is_simulated.any()),
            columns=columns,
            labels={name: (known, table[rows]) for name, (known, table) in labels.items()},
            sequence=future.origin.piece.name,
            parameter_sets=len(thetas),
        )

    return list(map(of, ahead, ends, strict=False))


def forecast_series(
    model: Model, structure: Structure, thetas: np.ndarray, series: Dataset, steps: Any, **options: Any
) -> Any:
    starts = origins(model, structure, thetas, series, encoded(model, series))
    found = forecasts_from(model, structure, thetas, starts, steps, key_names(series), **options)
    return found if series.is_list or len(starts) > 1 else found[0]


@passes_on(*COLUMN_OPTIONS)
def forecast(
    model: Model,
    params: Mapping[str, Any],
    data: Any,
    steps: Any,
    *,
    quantiles: Sequence[float] = QUANTILES,
    draws: int = DRAWS,
    seed: Any = 0,
    **columns: Any,
) -> Any:
    """The laws of the states and observations after the data: a `Forecast`, or a list with one for each sequence.

    The parameters are taken as known.

    Args:
        steps: How many; or a data frame with the covariates of each, and optionally the data's columns of times and
            sequences. In continuous time also a list of times since the last row. There, the covariates of a future
            row hold over the interval that leads to it.
        quantiles: Their levels.
        draws, seed: For what is simulated: autoregressions and GARCH after the first step, and families without a
            distribution function.
        columns: `column`, `sequence`, `time` and `gaps`, as in `fit`.
    """
    model, theta, series = filtering.bound(model, params, data, columns)
    options = {"quantiles": quantiles, "draws": draws, "seed": seed}
    return forecast_series(model, model.structure, theta[None], series, steps, **options)
