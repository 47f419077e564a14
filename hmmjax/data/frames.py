"""From a data frame to sequences."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hmmjax.data.cells import distinct_cells, is_date
from hmmjax.data.series import Dataset, as_values
from hmmjax.data.times import Steps, time_steps
from hmmjax.errors import InputError, shortened, unknown

MAX_FILLED_STEPS = 10_000_000


def plain_name(name: Any) -> str:
    return " ".join(str(name).removeprefix("#").replace("_", " ").split()).casefold()


def find_column(frame: pd.DataFrame, name: Any) -> pd.Series:
    """The column of this name, or else the one that differs from it only in case or spacing."""
    matches = [index for index, label in enumerate(frame.columns) if label == name] or [
        index for index, label in enumerate(frame.columns) if plain_name(label) == plain_name(name)
    ]
    if not matches:
        raise unknown("column", name, frame.columns)
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    return frame.iloc[:, matches[0]]


def _values(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.StringDtype):  # Rows that share one object for each label are quick to match.
        codes, labels = column.factorize(use_na_sentinel=False)
        return as_values(labels.to_numpy())[codes]
    return as_values(column.to_numpy())


def _observations(frame: pd.DataFrame, column: Any, others: list[pd.Series]) -> np.ndarray:
    if isinstance(column, list):
        chosen = [find_column(frame, name) for name in column]
        if not chosen or len({each.name for each in chosen}) < len(chosen):
            raise InputError(f"Name each column of measurements once, not {column}.")
        return np.column_stack(list(map(_values, chosen)))
    if column is not None:
        return _values(find_column(frame, column))
    left = frame.drop(columns=[other.name for other in others], errors="ignore")
    if left.shape[1] == 2 and left.columns[0] == "":  # the row numbers of R and pandas
        left = left.iloc[:, 1:]
    if left.shape[1] != 1:
        names = ", ".join(map(shortened, left.columns[:20])) + ", ..." * (left.shape[1] > 20)
        raise InputError(f"Name the column that holds the observations: one of {names}.")
    return _values(left.iloc[:, 0])


def declared_levels(data: Any, column: Any) -> tuple[Any, ...]:
    """The categories of a pandas Categorical, in their order; none for other data."""
    if isinstance(data, pd.DataFrame) and column is not None:
        data = find_column(data, column[0] if isinstance(column, list) else column)
    elif isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    dtype = getattr(data, "dtype", None)
    return tuple(dtype.categories.tolist()) if isinstance(dtype, pd.CategoricalDtype) else ()


def _sequence_codes(identifiers: pd.Series) -> tuple[list[Any], np.ndarray]:
    cells, codes = distinct_cells(identifiers)
    for code, cell in enumerate(cells):
        if cell is None or cell == "":
            raise InputError(
                f"Column {identifiers.name!r} is empty in row {identifiers.index[np.argmax(codes == code)]}."
            )
    merged, names = pd.factorize(np.array(cells, object))  # "a" and "a " are one sequence
    return names.tolist(), merged[codes]


def as_frame(data: Any) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        try:
            data = pd.DataFrame(
                data if isinstance(data, dict) else {name: data[name].to_list() for name in data.columns}
            )
        except ValueError as error:
            raise InputError(f"The columns do not form a table: {error}.") from error
    if data.empty:
        raise InputError("The data have no rows.")
    return data


def _key_column(frame: pd.DataFrame, name: Any) -> pd.Series:
    """A column, or else a level of the index."""
    levels = [level for level in frame.index.names if level is not None and plain_name(level) == plain_name(name)]
    if levels and plain_name(name) not in map(plain_name, frame.columns):
        return frame.index.get_level_values(levels[0]).to_series(index=frame.index)
    return find_column(frame, name)


def time_column(frame: pd.DataFrame, time: Any) -> pd.Series | None:
    """The column named, or else an index of dates. With `time=False` there is none."""
    if time is None and isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        return frame.index.to_series(name=frame.index.name or "index")
    return None if time is None or time is False else _key_column(frame, time)


def arranged(frame: pd.DataFrame, sequence: Any, time: Any, gaps: str) -> tuple[list[Any] | None, np.ndarray, Steps]:
    """The names of the sequences, each row's place among them, and the rows' steps."""
    names, codes = (None, np.zeros(len(frame), int))
    if sequence is not None:
        names, codes = _sequence_codes(_key_column(frame, sequence))
    if (times := time_column(frame, time)) is None:
        return names, codes, Steps(np.argsort(codes, kind="stable"), np.ones(len(frame), int))
    return names, codes, time_steps(times, codes, frame.attrs.get("decimal", "."), regular=gaps != "ignore")


def _warn_of_unused_dates(frame: pd.DataFrame, codes: np.ndarray) -> None:
    """Files of prices often run backwards, and rows are taken as they stand unless the time is named."""
    dated = [place for place, cell in enumerate(frame.iloc[0]) if isinstance(cell, pd.Timestamp) or is_date(str(cell))]
    if len(dated) != 1 or frame.shape[1] == 1:
        return
    with suppress(InputError):
        order, advance, _ = time_steps(frame.iloc[:, dated[0]], codes, None, regular=True)
        is_sorted = np.array_equal(order, np.argsort(codes, kind="stable"))
        if not is_sorted or (advance > 1).any():
            warnings.warn(
                f"The dates in column {frame.columns[dated[0]]!r} {'have gaps' if is_sorted else 'do not rise'}, but "
                "each row is taken as the next step. Name that column as the time to follow its dates.",
                stacklevel=2,
            )


def frame_to_series(data: Any, column: Any, sequence: Any, time: Any, gaps: str) -> Dataset:
    """Group rows by `sequence`, sort them by `time`, and fill, split at or ignore the `gaps` in time."""
    if gaps not in ("fill", "split", "ignore"):
        raise unknown("treatment of gaps", gaps, ("fill", "split", "ignore"))
    data = as_frame(data)
    decimal = data.attrs.get("decimal", ".")
    times = time_column(data, time)
    keys = [] if sequence is None else [_key_column(data, sequence)]
    values = _observations(data, column, keys if times is None else [*keys, times])
    names, codes, (order, advance, step) = arranged(data, sequence, time, gaps)
    if time is None and times is None and gaps != "ignore":
        _warn_of_unused_dates(data, codes)
    begins = np.r_[True, np.diff(codes[order]) != 0]
    if gaps == "split":
        begins |= advance > 1
    advance = np.where(begins, 1, advance)
    if advance.sum(dtype=float) - len(data) > MAX_FILLED_STEPS:
        raise InputError(
            f"Filling the gaps in time would add over {MAX_FILLED_STEPS:,} steps; the longest ends in "
            f"row {data.index[order[advance.argmax()]]}. Set gaps to 'split' to start a new sequence after each gap."
        )

    sorted_steps = np.cumsum(advance) - 1
    steps = np.empty_like(sorted_steps)
    steps[order] = sorted_steps
    filled = np.full((sorted_steps[-1] + 1, *values.shape[1:]), np.nan, values.dtype)
    filled[steps] = values
    return Dataset(
        filled,
        np.diff(np.r_[sorted_steps[begins], len(filled)]),
        steps=steps,
        row_names=data.index,
        sequence_names=None if names is None else [names[code] for code in codes[order][begins]],
        decimal=decimal,
        time_step=step,
        times=data.index if time is None and "format" not in data.attrs else times,  # A file's index is its lines.
        names={"column": column, "sequence": sequence, "time": None if times is None else times.name},
    )
