"""Reading a table from delimited text, a workbook, Parquet or a Stata file."""

import csv
import datetime
import io
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import python_calamine as calamine

from hmmjax.data.cells import decimal_marks, is_missing_number, is_number, numbers
from hmmjax.data.frames import plain_name
from hmmjax.data.layout import SAMPLED_ROWS, Row, table_in
from hmmjax.data.long_files import Table, long_table
from hmmjax.errors import InputError, passes_on, shortened, unknown

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
"""In order of precedence: beside a tab or a semicolon, a comma is a decimal mark."""


def _content(path: str | Path) -> bytes:
    if not isinstance(path, str | Path):
        raise InputError(f"Give the path of a file, not a {type(path).__name__}.")
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else Path(path).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def _decoded(content: bytes, path: str | Path) -> str:
    """What is valid UTF-8 is UTF-8: a statistical guess takes a table's one minus sign for three Windows letters."""
    for encoding in ["utf-16"] if b"\0" in content else ["utf-8", "cp1252"]:
        with suppress(UnicodeError):
            text = content.decode(encoding)
            if "\0" not in text and (encoding != "utf-16" or re.search(r"[\r\n\d]", text)):
                return text.lstrip("\ufeff").rstrip("\x1a")
    raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")


def read_text(path: str | Path) -> str:
    """The text of a file, or of standard input for "-"."""
    return _decoded(_content(path), path)


def _sniffed(sample: list[str]) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff("\n".join(sample), "".join(_SEPARATORS)).delimiter


def _separator(text: str, decimal: str | None) -> str:
    """Empty for a single column whose cells hold commas or spaces of their own."""
    lines = [re.sub(" +", " ", line.strip(" ")) for line in text[:200_000].splitlines()[:SAMPLED_ROWS]]
    lines = [line for line in lines if line and not line.startswith("#")]
    data = [line for line in lines if re.search(r"\d", line)]
    data = data if 4 * len(data) >= len(lines) else lines
    # The middle is free of titles and notes, and what is quoted says nothing about the separator.
    sample = [
        re.sub(r'"[^"]*"|\'', "x", line)[:1000] for line in data[len(data) // 3 : len(data) - len(data) // 3][:40]
    ]
    separator = ","
    with suppress(csv.Error):  # nothing separates
        separator = _sniffed(sample)
    if separator in ", " and all(is_number(line) or is_missing_number(line) for line in sample):  # 1,5 or 1 500
        first = next((index for index, line in enumerate(lines) if is_number(line)), 0)
        marked = lines[first - 1 : first] or sample  # the header, if there is one
        if decimal == separator or not all(separator in line for line in marked):
            return ""
    if separator == " ":  # Labels such as "stage 2" hold spaces too.
        words = [line.split() for line in sample]
        header = lines[max(0, lines.index(data[0]) - 1)]
        is_labels = " " not in header and '"' not in header and not any(is_number(cells[0]) for cells in words)
        if is_labels or not any(is_number(cell) for cells in words for cell in cells):
            return ""
    return separator


def _split(separator: str, text: str) -> list[Row]:
    lines: Iterable[str] = io.StringIO(text, newline=None)
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    try:
        rows.extend((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    except csv.Error as error:
        raise InputError(f"Line {rows[-1][0] + 1 if rows else 1} cannot be read as CSV: {error}.") from error
    if len(rows) < reader.line_num and text.count('"') % 2:
        raise InputError(f"A quotation mark in line {rows[-2][0] + 1 if rows[1:] else 1} is never closed.")
    return rows


def _delimited(text: str, column: Any, separator: str | None, decimal: str | None) -> tuple[Table, str]:
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's way to name it
        separator, text = separator or declared[1], text[declared.end() :]
    separator = separator or _separator(text, decimal)
    # Between commas, a cell more than the header has may be half of a number, unless R's quotes show otherwise.
    has_row_names = separator != "," or '\n"1",' in text[:99_999]
    lay_out = partial(table_in, column=column, separator=separator, has_row_names=has_row_names)
    split = partial(_split, delimiter := separator or "\x1f")
    return long_table(text, delimiter, split, lay_out) or lay_out(split(text)), separator


def _decimal_mark(frame: pd.DataFrame, separator: str) -> str | None:
    """What the file as a whole shows. With None, each column must settle its own."""
    columns = frame.head(200).to_numpy().T
    shown = {decimal_marks(cell) for cell in set(columns.flat) if "," in cell or "." in cell}
    if "," in shown or separator == ";":
        return "," if separator == ";" and "," in shown and "." not in shown else None
    if separator == "," or "." in shown:
        return "."
    # 1.234 is a fraction, unless it stands among numbers such as 987.
    is_open = any(
        any("," in cell for cell in cells)
        or (any(re.fullmatch(r"\d{3}", cell) for cell in cells) and any("." in cell for cell in cells))
        for cells in columns
    )
    return None if is_open else "."


def _sheet_rows(sheet: Any, decimal: str) -> list[Row]:
    def text(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", decimal)
        if isinstance(cell, datetime.timedelta):
            return text(cell / datetime.timedelta(days=1))
        return str(getattr(cell, "value", cell)).strip()

    rows = sheet.to_python(preserve_errors=True)
    return [(line, list(map(text, cells))) for line, cells in enumerate(rows, 1 + (sheet.start or (0,))[0])]


def _workbook(content: bytes, path: Any, column: Any, sheet: Any, decimal: str) -> tuple[str, pd.DataFrame, list[int]]:
    """The sheet named, or else the one that holds the column."""

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        if sheet is not None:
            names = [name for name in book.sheet_names if plain_name(name) == plain_name(sheet)][:1]
            if not names:
                raise unknown("sheet", sheet, book.sheet_names)
        sheets = {name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=False), decimal) for name in names}
    except calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Unpack it if it is an archive.") from error
    used = [name for name, rows in sheets.items() if rows]
    for test in (lambda cell: plain_name(cell) == plain_name(column), is_number):
        passed = [name for name in used if any(test(cell) for _, cells in sheets[name][:200] for cell in cells)]
        used = passed or used
    if len(used) > 1:
        raise InputError(f"{path} has tables in the sheets {', '.join(map(repr, used))}. Choose one with --sheet.")
    return (used or [""])[0], *table_in(sheets[used[0]] if used else [], column, ",", has_row_names=False)


def _typed(content: bytes, path: Any, form: str) -> pd.DataFrame:
    try:
        frame = (pd.read_parquet if form == "Parquet" else pd.read_stata)(io.BytesIO(content))
    except Exception as error:  # On a damaged file, these readers raise errors of many kinds.
        raise InputError(f"{path} cannot be read as a {form} file: {shortened(str(error))}.") from error
    is_meant = any(frame.index.names) or isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    frame = frame.reset_index(drop=not is_meant, allow_duplicates=True)
    frame.attrs = {}
    return frame.set_axis(range(1, len(frame) + 1))


def _blanked(frame: pd.DataFrame, missing: Any) -> pd.DataFrame:
    """A code that is a number matches however it is written: -999 matches -999.0."""
    codes = [str(code).strip() for code in (missing if isinstance(missing, list | tuple | set) else [missing])]

    def as_numbers(cells: pd.Series) -> pd.Series:
        return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")

    values = as_numbers(pd.Series(codes)).dropna()
    return frame.apply(
        lambda cells: cells.mask(
            cells.astype(str).isin(codes) | as_numbers(cells).isin(values), "" if cells.dtype == object else None
        )
    )


def read_cells(
    path: str | Path,
    column: Any = None,
    decimal: str | None = None,
    *,
    sheet: str | None = None,
    separator: str | None = None,
    missing: Any = None,
    timezone: str | None = None,
) -> pd.DataFrame:
    """As `read_table`, but text stays text: only the model knows whether a cell is a number or a label."""
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(separator), separator)
    if separator is not None and separator not in list(_SEPARATORS):
        raise unknown("separator", separator, [",", ";", "|", "tab", "space"])
    content, left_out = _content(path), list[int]()
    is_workbook = content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    if sheet is not None and not is_workbook:
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    if is_workbook:
        name, frame, left_out = _workbook(content, path, column, sheet, decimal or ".")
        form, decimal = f"workbook, sheet {name!r}", decimal or _decimal_mark(frame, "")
    elif content.startswith((b"PAR1\x15", b"<stata_dta>")) or str(path).lower().endswith((".parquet", ".dta")):
        form = "Parquet" if content.startswith(b"PAR1") or str(path).lower().endswith(".parquet") else "Stata"
        frame, decimal = _typed(content, path, form), decimal or "."
    else:
        (frame, left_out), separator = _delimited(_decoded(content, path), column, separator, decimal)
        decimal = decimal or _decimal_mark(frame, separator)
        form = f"text separated by {_SEPARATORS.get(separator, repr(separator))}" if frame.shape[1] > 1 else "text"
    if missing is not None:
        frame = _blanked(frame, missing)
    frame.attrs = {"decimal": decimal, "timezone": timezone, "format": form, "left_out": left_out}
    return frame


def _as_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """A column of text as numbers, unless that would change an identifier such as 01, or a label such as "none"."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells, skipna=False) != "string":
        return cells
    if not all(is_number(cell) or is_missing_number(cell) for cell in map(str.strip, cells.iloc[:5])):
        return cells  # Most columns of text show it at once.
    with suppress(InputError):
        values = numbers(cells.to_numpy(), decimal, str)
        texts, is_whole = cells.to_numpy(), (np.abs(values) < 1e15).all() and (values == values.round()).all()
        is_numbering = all(re.fullmatch(r"\d+\.\d\d?", text) for text in texts)  # 1.1 and 1.10 may be two subjects.
        is_merged = is_numbering and len(np.unique(values)) < cells.nunique()
        if not is_merged and not cells.astype("string[pyarrow]").str.contains(r"^(?:0\d|\d{16,}$|(?i:none))").any():
            return pd.Series(values.astype(int) if is_whole else values, cells.index, name=cells.name)
    return cells


@passes_on()
def read_table(
    path: str | Path,
    column: Any = None,
    decimal: str | None = None,
    *,
    sheet: str | None = None,
    separator: str | None = None,
    missing: Any = None,
    timezone: str | None = None,
) -> pd.DataFrame:
    """Read delimited text, a workbook (xlsx, xls, ods), Parquet or a Stata file, as the command line does.

    Columns of numbers become numbers. Labels, dates and identifiers such as `01` stay text. The index holds the line
    numbers, and `attrs` the `"format"` found and the lines `"left_out"` as titles or notes. Without a header the
    columns are named `"0"`, `"1"`, ....

    Args:
        path: A file, or `"-"` for standard input.
        column: The name of any one column. It tells the header from a title, and picks the sheet.
        decimal: The decimal mark, `"."` or `","`, where the file leaves it open.
        sheet: The name of a workbook's sheet.
        separator: `","`, `";"`, `"|"`, `"tab"` or `"space"`, where the file leaves it open.
        missing: A further code for a missing value, such as -999, or a list of them.
        timezone: That of local times, such as `"Europe/Berlin"`, so that a change of clocks is no gap.
    """
    frame = read_cells(path, column, decimal, sheet=sheet, separator=separator, missing=missing, timezone=timezone)
    for position in range(frame.shape[1]):
        frame.isetitem(position, _as_numbers(frame.iloc[:, position], frame.attrs["decimal"]))
    return frame
