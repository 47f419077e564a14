"""The meaning of cells of text: numbers, labels and missing values."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from string import ascii_lowercase
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow import compute

from hmmjax.errors import InputError, shortened

_MISSING_LABELS = frozenset({"", "na", "n/a", "#n/a", "#na", "#nv", "#null!", "nan", "<na>", "null", "\\n"})
_MISSING_CODES = _MISSING_LABELS | {
    *("missing", "n.a.", "n.d.", "nd", "-nan", ".", "..", "...", "…", ":", "-", "--", "---", "–", "—", "?"),
    *(f".{letter}" for letter in ascii_lowercase),  # Stata and SAS
}
"""What is missing among numbers, also where the numbers are codes of categories."""
_MISSING_NUMBERS = _MISSING_CODES | {"none"}

_UNIT = re.compile(r"\s?[%$€£¥]\s?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.:]\d[-/.:+ \dTZ]*([ap]m|utc)?|\d{{4}}\W?[qmwhs]\d\d?|q\d\W?\d{{4}}|\d+\W?{_MONTH}[\W\d]*"
    rf"|{_MONTH}\W+\d[\W\d]*)$",
    re.IGNORECASE,
)


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '’\xa0\u202f]\d{{3}})+)"
    return re.compile(rf"[-+−]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I | re.ASCII)


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def _bare(text: str) -> str:
    """Without a percent or currency sign at either end. Accountants put a negative sum of money in brackets."""
    unit = _UNIT.search(text)
    if unit is None or (text[: unit.start()].strip("-+−(") and text[unit.end() :].strip(")")):
        return text
    text = text[: unit.start()] + text[unit.end() :]
    return f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text


def _parse(text: str, decimal: str) -> float | None:
    if not _PATTERNS[decimal].fullmatch(text := _bare(text)):
        return None
    return float(re.sub(rf"[^\w+{decimal}-]", "", text.replace("−", "-")).replace(",", "."))


def decimal_marks(text: str) -> str:
    """Those with which the text is a number."""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(_bare(text)))


def is_number(text: str) -> bool:
    return bool(decimal_marks(text))


def is_date(text: str) -> bool:
    """Whether it looks like a date, a period or a time of day."""
    return len(text) < 40 and bool(_DATE.match(text)) and not is_number(text)


def is_missing_number(text: str) -> bool:
    return text.lower() in _MISSING_NUMBERS


def are_missing_numbers(texts: Any) -> Any:
    """For a pandas column of text."""
    return texts.str.lower().isin(_MISSING_NUMBERS)


def distinct_cells(values: Any) -> tuple[list[Any], np.ndarray]:
    """The distinct cells in order of appearance, with None for a null, and each row's index among them."""

    try:
        codes, cells = pd.factorize(values, use_na_sentinel=False)
    except TypeError as error:
        raise InputError("Each observation must be a single number or label, not a list.") from error
    if cells.dtype == np.int64:
        return cells.tolist(), codes
    return [
        cell.strip() if isinstance(cell, str) else None if pd.isna(cell) else cell for cell in cells.tolist()
    ], codes


def _plain_numbers(values: np.ndarray, decimal: str) -> np.ndarray | None:
    """The usual column, of digits and a known decimal mark, read many times faster than cell by cell."""

    with suppress(pa.ArrowException, UnicodeError):
        texts = pa.array(values, pa.string(), from_pandas=True)
        is_plain = compute.equal(compute.ascii_trim(texts, f"-+0123456789eE{decimal}"), "")
        is_missing = compute.is_in(compute.ascii_lower(texts), pa.array(_MISSING_NUMBERS))
        if compute.all(compute.or_(is_plain, is_missing)).as_py():
            texts = compute.if_else(is_missing, None, texts)
            texts = texts if decimal == "." else compute.replace_substring(texts, ",", ".")
            return np.array(texts.cast(pa.float64()))
    return None


def numbers(values: np.ndarray, decimal: str | None, locate: Callable[[int], str]) -> np.ndarray:
    """Cells as floats, with NaN where one is missing. With no `decimal` mark given, the cells must settle it."""
    if values.dtype != object:
        return values
    if decimal and (plain := _plain_numbers(values, decimal)) is not None:
        return plain
    cells, codes = distinct_cells(values)

    def shown(index: Any) -> str:
        return f"{shortened(cells[index])} in {locate(int(np.argmax(codes == index)))}"

    def read(cell: Any, mark: str) -> float | None:
        if cell is None or (isinstance(cell, str) and is_missing_number(cell)):
            return np.nan
        return _parse(cell, mark) if isinstance(cell, str) else float(cell) if hasattr(cell, "__float__") else None

    readings = [[read(cell, mark) for cell in cells] for mark in decimal or ".,"]
    readings.sort(key=lambda reading: reading.count(None))
    if None in readings[0]:
        bad = readings[0].index(None)
        hint = " with the decimal mark of the others" if is_number(str(cells[bad])) else ""
        raise InputError(f"{shown(bad)} is not a number{hint}.")
    parsed, other = np.array(readings[0], float), np.array(readings[-1], float)
    if None not in readings[-1] and not np.array_equal(parsed, other, equal_nan=True):
        bad = int(np.argmax((parsed < other) | (parsed > other)))
        raise InputError(
            f"{shown(bad)} could be {parsed[bad]:g} or {other[bad]:g}. Give the decimal mark with --decimal."
        )
    is_percentage = np.array([isinstance(cell, str) and "%" in cell for cell in cells], bool)
    if is_percentage.any() and (lacking := ~is_percentage & (np.abs(parsed) > 0)).any():
        raise InputError(f"{shown(is_percentage.argmax())} is a percentage, but {shown(lacking.argmax())} is not.")
    return parsed[codes]


def labels(values: np.ndarray, declared: Collection[Any] = ()) -> tuple[list[Any], np.ndarray]:
    """The distinct labels, with None for a missing one, and each row's index among them.

    Whole numbers become ints, also from text, unless that would merge labels such as "01" and "1".
    """
    if values.dtype == object:
        cells, codes = distinct_cells(values)
    else:
        distinct = np.unique(values)
        codes = np.searchsorted(distinct, values)
        cells = [None if np.isnan(cell) else cell for cell in distinct.tolist()]
    cells = [
        None if isinstance(cell, str) and cell.lower() in _MISSING_LABELS and cell not in declared else cell
        for cell in cells
    ]
    texts = {cell for cell in cells if isinstance(cell, str)}
    parsed = {text: None if _UNIT.search(text) else _parse(text, ".") for text in texts}
    found = [value for text, value in parsed.items() if text.lower() not in _MISSING_CODES]
    is_merged = len(set(found)) < len(found) and not all(re.fullmatch(r"(0|[1-9]\d{0,8})(\.0+)?|\D*", t) for t in texts)
    if found and None not in found and not is_merged and texts.isdisjoint(declared):
        cells = [parsed.get(cell, cell) for cell in cells]
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    return [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells], codes
