"""The times of a data set's rows as a pandas index, and the times that come after them."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hmmjax.data.series import Dataset
from hmmjax.data.times import time_readings, time_steps
from hmmjax.errors import InputError

_EPOCH, _DAY = pd.Timestamp(0), pd.Timedelta(days=1)


def is_dated(times: pd.Index) -> bool:
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def parsed(column: pd.Series, decimal: str | None, *, is_strict: bool = False) -> pd.Index:
    """Where the day or the month could come first, the reading that spans the least time is taken, or else none."""
    if is_dated(times := pd.Index(column)) or times.dtype.kind == "m":
        return times
    readings = time_readings(column, decimal)
    if is_strict and not np.array_equal(readings[0], readings[-1]):
        raise InputError("The dates could have the day or the month first. Write YYYY-MM-DD.")
    reading = min(readings, key=np.ptp)
    is_whole = reading.dtype.kind == "f" and (reading % 1 == 0).all() and np.abs(reading).max() < 2**53
    return pd.Index(reading.astype(int) if is_whole else reading, name=column.name)


def elapsed(since: Any, until: Any) -> Any:
    """On the scale of a model in continuous time, where dates count in days."""
    try:
        lapse = until - since
        return lapse / _DAY if isinstance(since, pd.Timestamp | pd.Timedelta) else np.asarray(lapse, float)
    except TypeError:
        raise InputError(f"Write the new times in the same way as the last one, {since}.") from None


def after(time: Any, lapses: np.ndarray, name: Any) -> pd.Index:
    """The inverse of `elapsed`."""
    if isinstance(time, pd.Timestamp | pd.Timedelta):
        try:
            return (time + pd.to_timedelta(np.rint(lapses * 86_400e6), unit="us")).rename(name)
        except ValueError, OverflowError:
            raise InputError(f"{lapses.max():g} days after {time} is beyond the last possible date.") from None
    return pd.Index(time + lapses, name=name)


def row_steps(series: Dataset) -> np.ndarray:
    return np.arange(len(series.values)) if series.steps is None else series.steps


def key_names(series: Dataset) -> dict[str, Any]:
    """The names of the frame's `column`, `sequence` and `time`, where it had them."""
    names = {**series.names, **(series.context.names if series.context else {})}
    return {role: name for role, name in names.items() if name is not None}


def row_times(series: Dataset) -> pd.Index | None:
    """In the order of the rows: the times named, or else an index of dates or numbers."""
    context = series.context
    if context is not None and context.names and series.times.dtype.kind not in "mM":  # as the visits were read
        return after(_EPOCH if context.is_dated else 0.0, context.times[series.steps], context.names["time"])
    if context is not None and not context.names and context.table is None:
        return None  # In continuous time, arrays are seen at the times 0, 1, ....
    if isinstance(series.times, pd.Series):
        return parsed(series.times, series.decimal)
    if series.times is not None and (is_dated(series.times) or series.times.dtype.kind in "iufm"):
        return series.times
    if series.design is not None and series.design.time is not None:
        return pd.Index(series.design.time[row_steps(series)], name="time")
    return None


def _evenly(numbers: np.ndarray, steps: np.ndarray, count: int, slack: float) -> np.ndarray | None:
    if len(steps) < 2:
        return None
    lapse = (numbers[-1] - numbers[0]) / (steps[-1] - steps[0])
    if not lapse > 0 or (np.abs(np.diff(numbers) - lapse * np.diff(steps)) > slack * lapse).any():
        return None
    is_whole = numbers.dtype.kind in "iu" and lapse % 1 == 0
    return numbers[-1] + (int(lapse) if is_whole else lapse) * np.arange(1, count + 1)


def _frequency(dates: pd.DatetimeIndex, steps: np.ndarray) -> Any:
    lapses, advance = dates[1:] - dates[:-1], np.diff(steps)
    months = np.diff(dates.year * 12 + dates.month) / advance
    if np.ptp(months) == 0 and months[0] >= 1 and lapses.min() >= 26 * _DAY:
        if dates.day.nunique() == 1 and not dates.is_month_end.all():
            return pd.DateOffset(months=int(months[0]), day=int(dates.day[0]))
        for offset in (pd.offsets.MonthEnd, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
            if all(map(offset().is_on_offset, dates)):
                return offset(int(months[0]))
    for clock, is_local in ((dates.tz_localize(None), True), (dates, False)):  # Only days go by the local clock.
        each = (clock[1:] - clock[:-1]) / advance
        if each.nunique() == 1 and not (is_local and each[0] % _DAY):
            return pd.DateOffset(days=each[0].days) if is_local else each[0]
    is_working = (dates.day_of_week < 5).all() and np.quantile(lapses / _DAY, 0.25).round() == 1
    return "B" if is_working and len(set(dates.time)) == 1 else None


def continued(times: pd.Index, steps: np.ndarray, count: int) -> pd.Index | None:
    """The next `count` times of one sequence, whose rows lie at these steps; None if they follow no rule."""
    if times.hasnans or not (times.is_monotonic_increasing and times.is_unique):
        return None
    if isinstance(times, pd.DatetimeIndex):
        frequency = times.freq or (_frequency(times, steps) if len(times) > 1 else None)
        with suppress(ValueError, OverflowError):  # beyond the last date that pandas can hold
            return frequency and pd.date_range(times[-1], periods=count + 1, freq=frequency, name=times.name)[1:]
        return None
    if isinstance(times, pd.PeriodIndex):
        ordinals = _evenly(times.asi8, steps, count, 0.0)
        return None if ordinals is None else pd.PeriodIndex.from_ordinals(ordinals, freq=times.freq, name=times.name)
    is_lapse = times.dtype.kind == "m"
    numbers = _evenly(times.asi8 if is_lapse else times.to_numpy(), steps, count, 0.13 * (times.dtype.kind == "f"))
    return None if numbers is None else pd.Index(numbers.astype(times.dtype) if is_lapse else numbers, name=times.name)


def check_follows(times: pd.Index, steps: np.ndarray, later: pd.Index, later_steps: np.ndarray) -> None:
    """Refuse rows that are taken to come right after a sequence, if their times say otherwise."""
    if is_dated(times) != is_dated(later):
        return
    try:
        is_after = later[0] > times[-1]
    except TypeError, ValueError:
        raise InputError(
            f"The new times are {later.dtype}, but those before are {times.dtype}. Convert them."
        ) from None
    if not is_after:
        raise InputError(f"The new rows begin at {later[0]}, which is not after the last time, {times[-1]}.")
    joined = times.append(later)
    try:
        advance = time_steps(pd.Series(joined), np.zeros(len(joined), int), ".", regular=True).advance
    except InputError:
        return  # Irregular rows were taken as steps.
    excess = advance[1:] > np.diff(np.r_[steps, steps[-1] + 1 + later_steps])
    if excess.any() and excess.argmax() >= len(times) - 1:
        before, after = joined[excess.argmax() :][:2]
        raise InputError(f"There is a gap in time between {before} and {after}. Add a row for each step in it.")
