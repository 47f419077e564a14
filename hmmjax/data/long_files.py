"""Long delimited text. Its ends show the layout, and the plain rows between them are split by Arrow, in bulk."""

from bisect import bisect
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, csv

from hmmjax.data.layout import SAMPLED_ROWS, Row
from hmmjax.errors import InputError

END_LINES = 3 * SAMPLED_ROWS

Table = tuple[pd.DataFrame, list[int]]


def _bare(cells: Any) -> Any:
    """Without quotes and spaces; None if a quote does more than enclose its cell."""
    if compute.any(compute.match_substring(cells, '"')).as_py():
        if not compute.all(compute.match_substring_regex(cells, '^("[^"]*"|[^"]*)$')).as_py():
            return None
        cells = compute.ascii_trim(cells, '"')
    return compute.utf8_trim_whitespace(cells)


def _columns(lines: memoryview, width: int, separator: str) -> list[Any]:
    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.py_buffer(lines),
        csv.ReadOptions(column_names=names),
        csv.ParseOptions(delimiter=separator, quote_char=False),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return list(map(_bare, table.columns))


def _is_plain(columns: list[Any]) -> np.ndarray:
    """The rows that no layout takes for a comment, a heading or a spacer."""
    is_filled = reduce(compute.or_, (compute.not_equal(cells, "") for cells in columns[1:] or columns))
    return compute.and_not(is_filled, compute.starts_with(columns[0], "#")).to_numpy()


def _with_rows(frame: pd.DataFrame, lines: np.ndarray, columns: list[Any]) -> pd.DataFrame:
    lines = np.r_[frame.index, lines]
    order = np.argsort(lines, kind="stable")
    joined = {
        place: pa.chunked_array([pa.array(own), *cells.chunks]).take(order).to_numpy()
        for place, (own, cells) in enumerate(zip(frame.to_numpy().T, columns, strict=True))
    }
    whole = pd.DataFrame(joined, lines[order], dtype=object, copy=False)
    whole.columns = frame.columns
    return whole


def long_table(
    text: str, separator: str, split: Callable[[str], list[Row]], lay_out: Callable[[list[Row]], Table]
) -> Table | None:
    """What `lay_out(split(text))` gives, or None if the text is short, or too irregular to be sure of that."""
    if text.count("\n") < 4 * END_LINES or separator == " " or not separator.isascii() or separator == '"':
        return None
    content = text.encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    breaks = 1 + np.flatnonzero(np.frombuffer(content, np.uint8)[:-1] == ord("\n"))
    begin, end = breaks[END_LINES - 1], breaks[-END_LINES]
    inner = np.arange(END_LINES + 1, len(breaks) + 2 - END_LINES)  # the numbers of the lines between the ends
    try:
        ends = split((content[:begin] + content[end:]).decode())
        if len(ends) != 2 * END_LINES:  # A cell holds a line break.
            return None
        seam = ends[END_LINES - 1]
        columns = _columns(memoryview(content)[begin:end], max(1, len(seam[1])), separator)
        if any(cells is None or len(cells) != len(inner) for cells in columns):
            return None
        is_plain = _is_plain(columns)
        odd = zip(*(cells.filter(~is_plain).to_pylist() for cells in columns), strict=True)
        rows = [*ends[:END_LINES], *zip(inner[~is_plain].tolist(), map(list, odd), strict=True)]
        rows += [(line + len(inner), row) for line, row in ends[END_LINES:]]
        frame, left_out = lay_out(rows)
    except InputError, pa.ArrowInvalid:  # Reading row by row finds the words for it.
        return None
    kept = frame.index.tolist()
    is_settled = bisect(kept, END_LINES) >= 2 * SAMPLED_ROWS and kept[-1] > inner[-1]
    if not is_settled or seam[0] not in kept or frame.loc[seam[0]].tolist() != seam[1]:
        return None
    if any(kept[0] <= line <= kept[-1] and not any(row) for line, row in rows):
        return None  # Whether an empty row is a missing value depends on all the others.
    return _with_rows(frame, inner[is_plain], [cells.filter(is_plain) for cells in columns]), left_out
