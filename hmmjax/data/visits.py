"""From a data frame to subjects seen at irregular times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.series import Dataset, as_series, is_frame
from hmmjax.errors import InputError


class Context(NamedTuple):
    """What a `Series` holds besides its values, in the order of its steps."""

    times: np.ndarray
    table: Any = None
    """The further columns that the model reads, as a data frame."""
    names: Mapping[str, Any] = {}
    """Those of the frame's columns that are the `column`, the `sequence` and the `time`."""
    is_dated: bool = False


def _times(column: Any, series: Dataset, order: np.ndarray) -> tuple[np.ndarray, bool]:
    from hmmjax.data.times import time_readings

    within = np.ones(len(order) - 1, bool) if series.first is None else ~series.first[1:]
    readings = [times[order] for times in time_readings(column, series.decimal)]
    is_dated = readings[0].dtype.kind == "M" or column.dtype.kind == "m"
    if column.dtype.kind == "m":
        readings = [seconds / 86_400 for seconds in readings]
    elif is_dated:
        readings = [(dates - np.datetime64(0, "D")) / np.timedelta64(1, "D") for dates in readings]
    faults = [np.flatnonzero(within & (np.diff(times) <= 0)) for times in readings]
    rising = [times for times, steps in zip(readings, faults, strict=True) if not len(steps)]
    if not rising:
        times, steps = min(zip(readings, faults, strict=True), key=lambda pair: len(pair[1]))
        step = steps[0] + 1
        remedy = "Merge the two rows" if times[step] == times[step - 1] else "Sort each subject's rows by time"
        fault = "repeats" if times[step] == times[step - 1] else "is earlier than"
        raise InputError(
            f"The time {column.iloc[order[step]]} in {series.locate(step)} {fault} the one before it. {remedy}"
            + (", or name the column of subjects as the sequence." if series.sequence_names is None else ".")
        )
    if not np.array_equal(rising[0], rising[-1]):
        raise InputError(f"The dates in {column.name!r} could have the day or the month first. Write YYYY-MM-DD.")
    return rising[0], is_dated


def as_visits(data: Any, column: Any, sequence: Any, time: Any, extra: Sequence[str], is_plan: bool) -> Dataset:
    """Rows are grouped by subject, and must be in order of time within each. Arrays are seen at the times 0, 1, ....

    Dates count in days. A plan of visits needs no column of observations.
    """
    if not is_frame(data):
        series = as_series(data, column, sequence, time)
        if extra:
            raise InputError(f"The model reads the column {extra[0]!r}, so the data must be a data frame.")
        begins = np.repeat(np.cumsum(series.lengths) - series.lengths, series.lengths)
        return replace(series, context=Context(np.arange(len(begins), dtype=float) - begins))

    from hmmjax.data.frames import as_frame, find_column, frame_to_series  # pandas is slow to import

    if time is None:
        raise InputError("A model in continuous time needs the column of times. Name it with time= or --time.")
    frame = as_frame(data)
    clock, used = find_column(frame, time), list(dict.fromkeys(find_column(frame, name).name for name in extra))
    kept = frame if column is not None else frame.drop(columns=[clock.name, *used])
    if column is None and is_plan and kept.shape[1] == (sequence is not None):
        kept = kept.assign(observation=np.nan)
    series = frame_to_series(kept, column, sequence, False, "fill")
    order = np.argsort(series.steps)
    times, is_dated = _times(clock, series, order)
    names = {"time": clock.name} | ({} if sequence is None else {"sequence": find_column(frame, sequence).name})
    names["column"] = column if column is not None else kept.columns.drop(list(names.values()), errors="ignore")[0]
    context = Context(times, frame[used].iloc[order] if used else None, names, is_dated)
    return replace(series, times=clock, context=context)
