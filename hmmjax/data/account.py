"""One line that says what was read from a file."""

from typing import Any

import numpy as np
import pandas as pd

from hmmjax.data.cells import labels, numbers
from hmmjax.data.frames import arranged, find_column, time_column
from hmmjax.data.series import Dataset
from hmmjax.errors import InputError

_SENTINELS = (-99, -999, -9999, -99999, -99.9, -99.99, -999.9, -999.99, -9999.9)


def _counted(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def _lines(lines: list[int]) -> str:
    runs = np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1)
    listed = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return f"line{'s' * (len(lines) > 1)} {', '.join(listed[:6])}{', ...' * (len(listed) > 6)}"


def _about_values(series: Dataset) -> list[str]:
    cells = series.values[series.steps].ravel()
    try:
        values = numbers(cells, series.decimal, str)
    except InputError:  # labels
        found, codes = labels(cells)
        return [f"{np.array([label is None for label in found])[codes].sum():,} missing"]
    parts, written = [f"{np.isnan(values).sum():,} missing"], "".join(map(str, cells[:1000]))
    if "%" in written:
        parts.append("5% read as 5")
    if "," in written and series.decimal is not None:
        parts.append("decimal commas" if series.decimal == "," else "commas group thousands")
    values = values[np.isfinite(values)]
    if len(values) and values.min() in _SENTINELS:
        parts.append(f"{values.min():g} read as a number, unless given as --missing")
    if np.count_nonzero(values) > 5 and values[-1] and np.isclose(values[-1], values[:-1].sum(), atol=0):
        parts.append("the last value read as data, though it is the total of the others")
    return parts


def account(frame: pd.DataFrame, series: Dataset, column: Any, sequence: Any, time: Any, gaps: str) -> str:
    """For a frame from `read_cells`, and the series that these arguments made of it."""
    keys = [find_column(frame, name).name for name in (sequence, time) if name is not None]
    given = [] if column is None else column if isinstance(column, list) else [column]
    names = [find_column(frame, name).name for name in given] or [each for each in frame if each not in keys][-1:]
    shape = f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names))}, {_counted(len(frame), 'row')}"
    parts = [frame.attrs["format"], ", ".join([shape, *_about_values(series)])]
    if series.sequence_names is not None:
        parts.append(_counted(len(set(series.sequence_names)), "sequence"))
    if series.context is None and time_column(frame, time) is not None:
        _, codes, (order, advance, step) = arranged(frame, sequence, time, gaps)
        parts.append(f"time step {step}" if step else "each row one step")
        if not np.array_equal(order, np.argsort(codes, kind="stable")):
            parts.append("rows sorted by time")
        found = _counted(np.count_nonzero(advance > 1), "gap")
        if (advance > 1).any():
            filled = _counted((advance - 1).sum(), "missing step")
            parts.append(f"split at {found}" if gaps == "split" else f"{found} filled with {filled}")
    if frame.attrs["left_out"]:
        parts.append(f"{_lines(frame.attrs['left_out'])} left out as titles or notes")
    return "; ".join(parts)
