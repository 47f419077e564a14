"""Frames in discrete time with further columns that the model reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hmmjax.data.cells import distinct_cells, is_missing_number
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, as_series, is_frame
from hmmjax.data.visits import Context
from hmmjax.errors import InputError


def with_covariates(
    data: Any, column: Any, sequence: Any, time: Any, gaps: str, event_axes: int, extra: Sequence[str], is_plan: bool
) -> Dataset:
    """The context's times are the steps that have a row in the frame. A plan has no observations; zeros stand in."""
    if not is_frame(data):
        raise InputError(f"The model reads the column {extra[0]!r}, so the data must be a data frame.")
    from hmmjax.data.frames import as_frame, find_column, plain_name  # pandas is slow to import

    frame = as_frame(data)
    used = list(dict.fromkeys(find_column(frame, name).name for name in extra))
    named = {plain_name(name) for name in (sequence, time) if name is not None}
    keys = [label for label in frame.columns if plain_name(label) in named]  # Others are levels of the index.
    if is_plan:
        kept, column, event_axes = frame[keys].assign(**{" ": 0.0}), None, 0
    else:
        kept = frame if column is not None else frame.drop(columns=[name for name in used if name not in keys])
    series = as_series(kept, column, sequence, time, gaps, event_axes)
    order = np.argsort(series.steps)
    return replace(series, context=Context(series.steps[order], frame[used].iloc[order]))  # type: ignore[index]


def outline(series: Dataset) -> Inputs:
    """A series that is not yet encoded, with zero for each observation."""
    values = series.values
    if values.dtype == object:
        cells, codes = distinct_cells(values.ravel())
        is_blank = [cell is None or (isinstance(cell, str) and is_missing_number(cell)) for cell in cells]
        values = np.where(is_blank, np.nan, 0.0)[codes].reshape(values.shape)
    return Inputs.of(values[..., None], None if series.first is None else series.first[:, None])


def rows_at(series: Dataset, needed: np.ndarray) -> Any:
    """The further columns at the `needed` steps."""
    if series.context is None:
        raise InputError("The model has covariates, so it needs a data frame of them. To simulate, give one as like=.")
    steps, table = series.context[:2]
    if needed[steps].sum() < needed.sum():
        after = steps[np.searchsorted(steps, np.setdiff1d(np.flatnonzero(needed), steps)[0])]
        raise InputError(
            f"The gap in time before {series.locate(after)} has no covariates to drive its moves. Add rows for it, "
            "or set gaps to 'split'."
        )
    return table[needed[steps]]
