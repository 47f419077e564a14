"""The language of constraints and derived quantities. Text is parsed against a whitelist and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.operators import ARITHMETIC
from hmmjax.errors import InputError, unknown
from hmmjax.models.emissions import Categorical, Normal
from hmmjax.models.emissions.repeated import single
from hmmjax.models.forms import Form, Operation, apply, entries, number, outputs
from hmmjax.models.structure import Structure

MAX_LENGTH = 10_000
MAX_DEPTH = 200
MAX_PRODUCTS = 125_000

_OPERATORS: dict[type, Callable] = {
    **ARITHMETIC,
    ast.MatMult: operator.matmul,
}
_FUNCTIONS = ("exp", "log", "sqrt", "sum")


class Relation(NamedTuple):
    """`form = 0` or `form >= 0`."""

    form: Form
    is_equality: bool
    text: str


@contextmanager
def _reading(text: Any) -> Iterator[ast.expr]:
    """Parse `text`, and name it in any error met while its tree is read."""
    if not isinstance(text, str):
        raise InputError(f"Expected text such as 'rate[0] = 0', not {text!r}.")
    shown = repr(text if len(text) <= 80 else text[:77] + "...")
    if len(text) > MAX_LENGTH:
        raise InputError(f"{shown} is longer than the limit of {MAX_LENGTH:,} characters.")
    spellings = {"=": "==", "^": "**", "≤": "<=", "≥": ">=", "−": "-"}
    tokens = r"""'[^']*'|"[^"]*"|[<>=!]=|[=^≤≥−]"""
    source = re.sub(tokens, lambda token: spellings.get(token[0], token[0]), text.strip())
    try:
        with np.errstate(all="ignore"):
            yield ast.parse(source, mode="eval").body
    except InputError as error:
        raise InputError(f"Cannot use {shown}: {str(error).rstrip('.')}.") from None
    except SyntaxError as error:
        raise InputError(f"Cannot read {shown}: {error.msg}.") from None
    except RecursionError, MemoryError:
        raise InputError(f"{shown} is nested too deeply.") from None
    except (IndexError, OverflowError) as error:
        raise InputError(f"Cannot use {shown}: {error}. Indices start at 0.") from None
    except ValueError:
        raise InputError(f"Cannot use {shown}: the shapes of its parts do not match.") from None


def _named(name: str, structure: Structure) -> np.ndarray:
    indices = structure.layout.indices
    if name in indices:
        return entries(indices[name])
    if name in structure.emission.derived:
        return expression(structure.emission.derived[name], structure)
    if name in ("sd", "correlation") and structure.layout.matrices:
        return _of_covariance(name, np.array(structure.layout.matrices))
    if name == "stationary" and "weight" in indices:
        return entries(indices["weight"])
    if name in ("stationary", "mean_stay"):
        return outputs(Operation(name, size=structure.states))
    if name == "hazard_ratio" and "intensity_coef" in indices:
        return np.frompyfunc(lambda form: apply("exp", form), 1, 1)(entries(indices["intensity_coef"]))
    if name == "bimodality":
        if not isinstance(structure.emission, Normal) or structure.states != 2:
            raise InputError("bimodality is defined for two normal states")
        return outputs(Operation(name))[0]
    raise unknown("parameter", name, [*indices, *structure.emission.derived, "stationary", "mean_stay"])


def _of_covariance(name: str, index: np.ndarray) -> np.ndarray:
    if name == "sd":
        return np.frompyfunc(lambda form: apply("sqrt", form), 1, 1)(entries(index.diagonal(axis1=1, axis2=2)))
    forms = outputs(Operation(name, size=index.size))[np.minimum(index, index.mT) - index.min()]
    return np.where(index == index.mT, np.array(number(1)), forms)


def over_horizon(name: str, structure: Structure, horizon: float, *covariates: float) -> np.ndarray:
    """One of the chain's own quantities, which are matrices."""
    if isinstance(horizon, bool) or not isinstance(horizon, Real) or not 0 <= horizon < np.inf:
        raise InputError(f"The horizon must be a finite length of time, not {horizon!r}.")
    arguments = tuple(map(number, (horizon, *covariates)))
    return outputs(Operation(name, arguments, structure.states**2)).reshape(structure.states, -1)


def _labels(whole: ast.expr, structure: Structure) -> tuple[str, ...]:
    """Those of the last axis of the parameter that `whole` names, or indexes."""
    names = {
        node.id.replace("hazard_ratio", "intensity_coef") for node in ast.walk(whole) if isinstance(node, ast.Name)
    }
    return next((parameter.labels for parameter in structure.layout.parameters if parameter.name in names), ())


def _index(node: ast.expr, structure: Structure, whole: ast.expr) -> Any:
    match node:
        case ast.Tuple(parts):
            return tuple(_index(part, structure, whole) for part in parts)
        case ast.Constant(value) if value is ...:
            return ...
        case ast.Slice(lower, upper, None):
            return slice(*(bound and _position(bound) for bound in (lower, upper)))
        case ast.Constant(str(label)) if terms := _labels(whole, structure):
            if label not in terms:
                raise unknown("term", label, terms)
            return terms.index(label)
        case ast.Constant(str(label)) if isinstance(family := single(structure.emission), Categorical):
            levels = [str(level) for level in family.known_levels]
            if label not in levels:
                raise unknown("level", label, levels)
            return levels.index(label)
    return _position(node)


def _position(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(position)) if not isinstance(position, bool):
            return position
        case ast.UnaryOp(ast.USub(), ast.Constant(int(position))):
            return -position
    raise InputError(f"{ast.unparse(node)!r} is not an index")


def _forms(node: ast.expr, structure: Structure, depth: int = 0) -> np.ndarray:
    if depth > MAX_DEPTH:
        raise InputError(f"it is nested more than {MAX_DEPTH} deep")

    def read(part: ast.expr) -> np.ndarray:
        return _forms(part, structure, depth + 1)

    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            result: Any = number(float(value))
        case ast.Name(name):
            result = _named(name, structure)
        case ast.List(parts) | ast.Tuple(parts) if parts:
            result = np.stack([read(part) for part in parts])
        case ast.Subscript(whole, index):
            result = read(whole)[_index(index, structure, whole)]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            result = -read(operand) if isinstance(sign, ast.USub) else read(operand)
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            first, second = read(left), read(right)
            if isinstance(operation, ast.MatMult) and first.size * second[:1].size > MAX_PRODUCTS:
                raise InputError("the product of matrices is too large. Multiply only the row and column needed")
            result = _OPERATORS[type(operation)](first, second)
        case ast.Call(ast.Name("sum"), [argument], []):
            result = sum(read(argument).flat, number(0))
        case ast.Call(ast.Name(function), [ast.Constant(horizon)], []) if function in structure.chain.quantities:
            result = over_horizon(function, structure, horizon)  # type: ignore[arg-type]
        case ast.Call(ast.Name(function), [argument], []):
            if function not in _FUNCTIONS:
                raise unknown("function", function, _FUNCTIONS)
            result = np.frompyfunc(lambda form: apply(function, form), 1, 1)(read(argument))
        case _:
            raise InputError(f"only numbers, parameters, indices, + - * / ** @ and {', '.join(_FUNCTIONS)} are allowed")
    forms = np.asarray(result, dtype=object)
    if not forms.size:
        raise InputError("it selects nothing")
    return forms


def expression(text: str, structure: Structure) -> np.ndarray:
    """An array of forms, with NumPy's rules for indexing and broadcasting."""
    with _reading(text) as tree:
        return _forms(tree, structure)


def relations(text: str, structure: Structure) -> list[Relation]:
    """One relation for each entry of each comparison in a constraint."""
    with _reading(text) as tree:
        if not isinstance(tree, ast.Compare):
            raise InputError("a constraint needs =, <= or >=. Give several constraints as a list")
        sides = [_forms(side, structure) for side in (tree.left, *tree.comparators)]
        found = []
        for (left, right), comparison in zip(pairwise(sides), tree.ops, strict=True):
            if not isinstance(comparison, ast.Eq | ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                raise InputError("only =, <= and >= are allowed")
            difference = right - left if isinstance(comparison, ast.Lt | ast.LtE) else left - right
            found += [Relation(form, isinstance(comparison, ast.Eq), text) for form in np.ravel(difference)]
        if not all(np.isfinite([form.constant, *form.terms.values()]).all() for form, _, _ in found):
            raise InputError("it does not have a finite value")
        return found


def mentions(text: str, name: str) -> bool:
    with _reading(text) as tree:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))
