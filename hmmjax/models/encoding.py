"""Binding a model to data: its open choices fixed, and the observations checked and encoded."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hmmjax.data.series import Dataset, SequenceBatch, as_series, as_values, by_sequence, is_frame, is_nested, stack
from hmmjax.errors import InputError, passes_on
from hmmjax.models.emissions import Emission
from hmmjax.models.model import Model, check_model


def check_shape(emission: Emission, series: Dataset) -> None:
    if series.values.ndim == 1 + emission.event_axes:
        return
    if emission.event_axes:
        raise InputError(
            f"{emission.title} observations need a two-dimensional array with a row for each, or a frame with a "
            f"list of columns, but the data have shape {series.values.shape}. Turn a list of rows into an array."
        )
    raise InputError(
        f"A sequence must be one-dimensional, but the data have shape {series.values.shape}. Pass a list of arrays for "
        "several sequences of one data set, use fit_many for separate data sets, or flatten a single column."
    )


def encode(emission: Emission, series: Dataset) -> np.ndarray:
    if series.is_encoded:
        return series.values
    check_shape(emission, series)
    values = emission.encode(series)
    if not (is_valid := emission.is_valid(values)).all() and (invalid := ~is_valid & ~np.isnan(values)).any():
        place = tuple(np.argwhere(invalid)[0])
        raise InputError(f"The value {values[place]:g} in {series.locate(place[0])} is not {emission.requirement}.")
    return values


def read(model: Model, data: Any, *columns: Any, **named: Any) -> Dataset:
    check_model(model)
    return model.read(data, *columns, **named)


def encoded(model: Model, series: Dataset) -> SequenceBatch:
    """One data set as a batch of one."""
    values, design = model.with_design(series, encode(model.emission, model.measurements(series)))
    return stack([values], [series.first], [design])


def _bound[AnyModel: Model](model: AnyModel, series: Dataset, several: bool, is_pooled: bool = False) -> AnyModel:
    check_model(model)
    if not series.is_encoded:
        check_shape(model.emission, series)
        model = model.with_emission((model.emission.for_batch if is_pooled else model.emission.for_data)(series))
    model.check_identifiable(model.states)
    return model.for_sequences(several)


def bind[AnyModel: Model](model: AnyModel, series: Dataset) -> tuple[AnyModel, SequenceBatch]:
    """The model for one data set, and that data set as a batch of one."""
    check_model(model)
    model = _bound(model.for_design([series]), model.measurements(series), series.first is not None)
    return model, encoded(model, series)


def as_table(data: Any, event_axes: int) -> tuple[Dataset, tuple[int, ...]]:
    """An array with a data set in each row, as one series of those rows, and its shape once encoded."""
    table = as_values(data)
    if table.ndim != 2 + event_axes or not table.size:
        raise InputError(f"A batch needs a row for each data set, but the data have shape {table.shape}.")
    series = Dataset(table.reshape(-1, *table.shape[2:]), np.full(len(table), table.shape[1]), is_list=True)
    return series, table.shape[:2]


def as_datasets(
    datasets: Any, event_axes: int, reader: Callable[..., Dataset] = as_series, **columns: Any
) -> list[Dataset]:
    if is_frame(datasets):
        raise InputError("Give a batch as an array with a row for each data set, or as a list of data sets.")
    if not _is_list_of_datasets(datasets):
        as_table(datasets, event_axes)
    return [reader(dataset, **columns) for dataset in datasets]


def _is_list_of_datasets(datasets: Any) -> bool:
    return is_nested(datasets) or (
        isinstance(datasets, list | tuple) and bool(datasets) and isinstance(datasets[0], dict | Dataset)
    )


def _in_its_own_way(emission: Emission, series: Dataset) -> np.ndarray:
    try:
        return emission.for_data(series).encode(series)
    except InputError:
        return np.full(len(series.values), -1.0)  # No family takes this code, so only this data set fails.


def bind_many[AnyModel: Model](model: AnyModel, datasets: Any, **columns: Any) -> tuple[AnyModel, SequenceBatch]:
    """The model for a batch of data sets, and the batch. Values that the family cannot take are left in."""
    check_model(model)
    if not (_is_list_of_datasets(datasets) or is_frame(datasets) or model.emission.adapts_to_data or model.has_design):
        series, shape = as_table(datasets, model.emission.event_axes)
        model = _bound(model, series, several=False, is_pooled=True)
        values = model.emission.encode(series).reshape(shape + model.emission.row_shape)
        # Standard errors are computed later, when the caller may have reused the array.
        return model, SequenceBatch(
            values.copy() if np.may_share_memory(values, series.values) else values, None, series.lengths
        )
    given = as_datasets(datasets, model.emission.event_axes, model.read, **columns)
    model, parts = model.for_design(given), list(map(model.measurements, given))
    for part in parts:
        check_shape(model.emission, part)
    if len({part.values.shape[1:] for part in parts}) > 1:
        raise InputError("The data sets must all have the same number of measurements.")
    firsts = [part.first for part in parts]
    pooled = Dataset(np.concatenate([part.values for part in parts]), np.array([len(part.values) for part in parts]))
    pooled = replace(pooled, levels=parts[0].levels)
    model = _bound(model, pooled, any(first is not None for first in firsts), is_pooled=True)
    encoder = partial(_in_its_own_way, model.emission) if model.emission.adapts_to_data else model.emission.encode
    values, designs = zip(*map(model.with_design, given, map(encoder, parts), strict=False), strict=True)
    return model, stack(values, firsts, designs)


@passes_on()
def prepare[AnyModel: Model](
    model: AnyModel, data: Any, *, column: Any = None, sequence: Any = None, time: Any = None, gaps: str = "fill"
) -> tuple[AnyModel, Any]:
    """Fix what the model leaves to the data (terms, levels, the initial law), and extract arrays for the pure calls.

    The arguments are those of `fit`. The result is the bound model, and an array or a list of them, one per sequence.
    With times, covariates or known states, it is an object that holds those too.
    """
    series = read(model, data, column, sequence, time, gaps)
    model, observations = bind(model, series)
    if observations.design is not None:
        return model, replace(series, design=observations.design.each(lambda part: part[0]))
    values = model.emission.with_labels(observations.values[0, : len(series.values)])
    several = series.is_list or len(series.lengths) > 1
    return model, by_sequence(values, series.lengths) if several else values
