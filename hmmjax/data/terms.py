"""The values of one factor of a formula. Its text is read against a whitelist and never executed."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.interpolate import BSpline, CubicSpline

from hmmjax.data.cells import distinct_cells, is_missing_number, is_number, labels, numbers
from hmmjax.data.frames import find_column
from hmmjax.data.operators import ARITHMETIC
from hmmjax.errors import InputError, unknown, whole_number

MAX_COLUMNS = 200

_OPERATORS: dict[type, Callable] = {
    **ARITHMETIC,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable] = {"I": np.positive} | {
    name: getattr(np, name) for name in ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt")
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "C": {"reference": None},
    "bs": {"df": 4},
    "ns": {"df": 3},
    "poly": {"degree": 2},
    "season": {"period": None, "harmonics": 1},
}
"""The functions that give several columns, and their arguments after the first."""


class Learned(NamedTuple):
    """What a factor took from the data that it was first given: levels, the reference first, or knots."""

    levels: tuple[Any, ...] = ()
    knots: tuple[float, ...] = ()


class Factor:
    """A column's name, an expression of columns, or one of the functions in `_SETTINGS` around either."""

    def __init__(self, text: str, *, is_name: bool) -> None:
        self.text, self.columns = text, [text] if is_name else []
        self._function, self._settings = "", {}
        if is_name:
            self._tree: ast.expr = ast.Name(text)
            return
        self._tree = tree = ast.parse(re.sub(r"`([^`]*)`", lambda name: f"Q({name[1]!r})", text), mode="eval").body
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.func.id in _SETTINGS and tree.args:
            self._function, self._tree = tree.func.id, tree.args[0]
            self._settings = _settings(tree.func.id, tree)
        self._numbers(self._tree, self._note)

    def _note(self, name: str) -> np.ndarray:
        self.columns.append(name)
        return np.ones(1)

    def _numbers(self, node: ast.expr, column: Callable[[str], np.ndarray]) -> Any:
        def read(part: ast.expr) -> Any:
            return self._numbers(part, column)

        if (name := _column_name(node)) is not None:
            return column(name)
        with np.errstate(all="ignore"):
            match node:
                case ast.BinOp(op=ast.BitXor()):
                    raise InputError("write a power as I(x ** 2)")
                case ast.Constant(int(value) | float(value)):
                    return np.float64(value)
                case ast.UnaryOp(ast.USub(), operand):
                    return -read(operand)
                case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                    first, second = read(left), read(right)
                    return np.where(np.isnan(first + second), np.nan, _OPERATORS[type(sign)](first, second))
                case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []):
                    if name not in _FUNCTIONS:
                        raise unknown("function", name, _FUNCTIONS)
                    return _FUNCTIONS[name](read(argument))
        raise InputError(
            f"{self.text} may hold only columns, numbers, arithmetic, comparisons and {', '.join(_FUNCTIONS)}, "
            f"inside at most one of {', '.join(_SETTINGS)}"
        )

    def _values(self, frame: pd.DataFrame) -> np.ndarray:
        values = np.broadcast_to(self._numbers(self._tree, lambda name: _numeric(frame, name)), len(frame))
        _check_present(self.text, frame, np.isfinite(values))
        return values

    def _labels(self, frame: pd.DataFrame, declared: tuple[Any, ...] = ()) -> tuple[list[Any], np.ndarray]:
        name = _column_name(self._tree)
        cells = self._values(frame) if name is None else find_column(frame, name).to_numpy(object)
        found, codes = labels(cells, declared)
        _check_present(self.text, frame, np.array([label is not None for label in found])[codes])
        return found, codes

    def learn(self, frame: pd.DataFrame) -> Learned:
        name = _column_name(self._tree)
        if self._function == "C" or (name and not self._function and _is_categorical(find_column(frame, name))):
            levels = sorted(set(self._labels(frame)[0]), key=lambda level: (isinstance(level, str), level))
            if name and isinstance(declared := find_column(frame, name).dtype, pd.CategoricalDtype):
                order = {str(level): place for place, level in enumerate(declared.categories)}
                levels.sort(key=lambda level: order.get(str(level), 0))
            whole_number(f"The number of levels of {self.text}", len(levels), 2, MAX_COLUMNS)
            if (reference := self._settings.get("reference")) not in (None, *levels):
                raise unknown("reference level", reference, levels)
            return Learned(levels=tuple(sorted(levels, key=lambda level: level != reference)))
        if self._function in ("", "season"):
            return Learned()
        pieces = {"poly": 1, "ns": self._settings.get("df"), "bs": self._settings.get("df", 0) - 2}[self._function]
        knots = np.quantile(self._values(frame), np.linspace(0, 1, pieces + 1))
        if not (np.diff(knots) > 0).all():
            raise InputError(f"{self.text} has too few distinct values for its knots.")
        return Learned(knots=tuple(knots.tolist()))

    def names(self, learned: Learned) -> list[str]:
        """Those of its columns. A category has one for each level, the reference too."""
        if learned.levels:
            return [f"{_column_name(self._tree) or self.text}[{level}]" for level in learned.levels]
        if self._function == "season":
            orders = range(1, self._settings["harmonics"] + 1)
            return [f"{self.text}[{wave}{order}]" for order in orders for wave in ("sin", "cos")]
        count = self._settings.get("df") or self._settings.get("degree")
        return [f"{self.text}[{number + 1}]" for number in range(count)] if count else [self.text]

    def matrix(self, frame: pd.DataFrame, learned: Learned) -> np.ndarray:
        if learned.levels:
            found, codes = self._labels(frame, learned.levels)
            for label in (label for label in found if label not in learned.levels):
                raise unknown(f"level of {self.text}:", label, learned.levels)
            return np.eye(len(learned.levels))[np.array([learned.levels.index(label) for label in found])[codes]]
        values, knots = self._values(frame), np.array(learned.knots)
        if self._function == "season":
            angles = 2 * np.pi / self._settings["period"] * np.outer(values, 1 + np.arange(self._settings["harmonics"]))
            return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(values), -1)
        if self._function == "poly":
            standard = 2 * (values - knots[0]) / (knots[1] - knots[0]) - 1
            return np.polynomial.legendre.legvander(standard, self._settings["degree"])[:, 1:]
        return _spline(values, knots, is_natural=self._function == "ns") if self._function else values[:, None]


def _spline(values: np.ndarray, knots: np.ndarray, *, is_natural: bool) -> np.ndarray:
    """A cubic basis without its constant. Beyond the outer knots it goes on in straight lines."""

    if is_natural:
        basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    else:
        basis = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2), 3)
    inside = np.clip(values, knots[0], knots[-1])
    return (basis(inside) + basis(inside, 1) * (values - inside)[:, None])[:, 1:]


def _settings(function: str, call: ast.Call) -> dict[str, Any]:
    known = _SETTINGS[function]
    given = dict(zip(known, call.args[1:], strict=False)) | {str(each.arg): each.value for each in call.keywords}
    if len(call.args) > 1 + len(known) or given.keys() - known or {type(n) for n in given.values()} - {ast.Constant}:
        raise InputError(f"{function} takes a column, and plain values for {' and '.join(known)}")
    settings = known | {name: node.value for name, node in given.items()}  # type: ignore[attr-defined]
    for name in settings.keys() & {"df", "degree", "harmonics"}:
        whole_number(name, settings[name], 3 if function == "bs" else 1, MAX_COLUMNS)
    if function == "season" and not (
        isinstance(settings["period"], int | float) and 1e-100 < settings["period"] < 1e100
    ):
        raise InputError("season needs a positive period, as in season(day, 365.25)")
    return settings


def _column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


def _with_dates(column: pd.Series) -> pd.Series:
    """Text in the form YYYY-MM-DD as dates; anything else as it is."""
    if column.dtype.kind in "biufmM" or not column.head(1).astype(str).str.match(r"\s*\d{4}-\d\d-\d\d").any():
        return column
    return pd.to_datetime(column.astype(str).str.strip(), format="ISO8601", errors="coerce", utc=True)


def _is_categorical(column: pd.Series) -> bool:
    """Text that is mostly numbers is a column of numbers, so that a typing error in it is reported."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if (column := _with_dates(column)).dtype.kind in "biufmM":
        return False
    cells = [cell for cell in distinct_cells(column.to_numpy(object))[0] if not is_missing_number(str(cell))]
    return 2 * sum(isinstance(cell, str) and not is_number(cell) for cell in cells) >= max(1, len(cells))


def _numeric(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Dates count as days."""
    column = _with_dates(find_column(frame, name))
    if column.dtype.kind == "m":
        return (column / pd.Timedelta(days=1)).to_numpy(float)
    if column.dtype.kind == "M":
        return ((column.dt.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy(float)
    cells = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "biuf" else column.to_numpy(object)
    return numbers(cells, frame.attrs.get("decimal", "."), lambda row: f"row {frame.index[row]} of column {name!r}")


def _check_present(text: str, frame: pd.DataFrame, is_present: np.ndarray) -> None:
    if not is_present.all():
        raise InputError(f"The covariate {text} is missing or not finite in row {frame.index[is_present.argmin()]}.")
