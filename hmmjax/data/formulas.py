"""Formulas such as `"~ age + sex * ns(dose, 3)"`, and the covariates that they make of a data frame.

formulaic expands a formula into terms. It would also evaluate them, with `eval`, so `terms.py` does that instead.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from hmmjax.errors import InputError, check_length, shortened, whole_number

if TYPE_CHECKING:
    import pandas as pd

    from hmmjax.data.terms import Factor

MAX_LENGTH = 10_000
_MOST_TERMS = 20_000
_MOST_WAYS = 20

_Terms = tuple[tuple["Factor", ...], ...]


@functools.lru_cache(maxsize=256)
def _parsed(text: str) -> tuple[_Terms, bool]:
    """The factors of each term but the intercept, and whether there is one."""
    import formulaic  # slow to import

    from hmmjax.data.terms import MAX_COLUMNS, Factor

    check_length("formula", text, MAX_LENGTH)
    source = text.strip().removeprefix("~")
    try:
        if re.search(r"(^|[\s+(])\.($|[\s+)^*:-])", re.sub("`[^`]*`", "x", source)):
            raise InputError("name each column, in place of the dot")
        _most_terms(formulaic.parser.DefaultFormulaParser().get_ast(source))
        parsed = formulaic.Formula(source)
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise InputError("give only a right-hand side, such as '~ age + sex'")
        terms = [term.factors for term in parsed if str(term) != "1"]
        whole_number("the number of its terms", len(terms), 0, MAX_COLUMNS)
        if any(each.eval_method.value == "literal" for term in terms for each in term):
            raise InputError("a number is not a term")
        factors = (
            tuple(Factor(each.expr, is_name=each.eval_method.value == "lookup") for each in term) for term in terms
        )
        return tuple(factors), len(terms) < len(parsed)
    except RecursionError, MemoryError:
        reason = "it is nested too deeply"
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")[:400]
    except AttributeError, LookupError, StopIteration, TypeError:  # formulaic's parser, on stray operators
        reason = "an operator or a bracket is out of place"
    raise InputError(f"Cannot use the formula {shortened(text)}: {reason}.")


def _most_terms(node: Any) -> int:
    """A bound on the terms that formulaic would form, so that what would take long is refused at once."""
    if not hasattr(node, "args"):
        return 1
    counts = []
    for part in node.args:  # A comprehension would halve the length of sum that Python's stack allows.
        counts.append(_most_terms(part))
    first, last, sign = (counts or [1])[0], (counts or [1])[-1], node.operator.symbol
    if sign in ("**", "^"):
        power = str(getattr(node.args[-1], "token", ""))
        if not power.isdecimal() or int(power) > _MOST_WAYS:
            raise InputError(
                f"a power of terms must be a whole number up to {_MOST_WAYS}; for a square write I(x ** 2)"
            )
        count = first ** int(power)
    else:
        count = {":": first * last, "*": first * last + first + last}.get(sign, sum(counts))
    if count > _MOST_TERMS:
        raise InputError("it expands to too many terms")
    return count


class _Term(NamedTuple):
    factors: list[tuple[str, dict[int, str]]]
    """For each factor, its text, and the places and names of the columns that the term uses."""
    skipped: int
    """How many of the first products of those columns other terms already give."""


@dataclass(frozen=True)
class FormulaTemplate:
    """What a compiled program needs of a `Formula`: a placeholder name for each column of its design matrix."""

    names: tuple[str, ...]


def make_term_placeholders(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(len(names)))


@dataclass(frozen=True)
class Formula:
    """A right-hand side. Once `for_data` has fixed its levels and knots, it gives the same columns on any frame."""

    text: str
    learned: tuple[tuple[str, Any], ...] | None = None
    """For each factor's text, what it took from the data."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A formula must be a text such as '~ age + sex', not {self.text!r}.")
        _parsed(self.text)

    @classmethod
    def of(cls, given: "str | Mapping[str, Any] | Formula") -> "Formula":
        """From a text, or from what `specification` gave."""
        if not isinstance(given, Mapping):
            return given if isinstance(given, Formula) else cls(given)
        if given.keys() != {"text", "learned"}:
            raise InputError("Give one formula for all moves, and remove effects like 'intensity_coef[1, 0] = 0'.")
        from hmmjax.data.terms import Learned

        learned = (
            (text, Learned(levels=tuple(levels), knots=tuple(knots)))
            for text, (levels, knots) in given["learned"].items()
        )
        return cls(given["text"], tuple(learned))

    @property
    def specification(self) -> Any:
        """The stored form: the text, or a record with the text and each factor's `[levels, knots]`."""
        if self.learned is None:
            return self.text
        return {"text": self.text, "learned": {text: (state.levels, state.knots) for text, state in self.learned}}

    @property
    def has_intercept(self) -> bool:
        """False for `~ 0 + x` and `~ x - 1`. The intercept is never a column: it is the parameter acted on."""
        return _parsed(self.text)[1]

    @property
    def _factors(self) -> dict[str, "Factor"]:
        return {factor.text: factor for term in _parsed(self.text)[0] for factor in term}

    @property
    def columns(self) -> list[str]:
        """The frame's columns that it reads."""
        return list(dict.fromkeys(name for factor in self._factors.values() for name in factor.columns))

    def for_data(self, frame: "pd.DataFrame") -> Self:
        if self.learned is not None:
            return self
        from hmmjax.data.terms import MAX_COLUMNS

        bound = replace(self, learned=tuple((text, factor.learn(frame)) for text, factor in self._factors.items()))
        count = sum(math.prod(len(used) for _, used in term.factors) - term.skipped for term in bound._layout)
        whole_number(f"The number of columns of {self.text}", count, 0, MAX_COLUMNS)
        return bound

    @functools.cached_property
    def _layout(self) -> list[_Term]:
        """As in R, a category leaves out its reference level if the term without that category is in the formula.

        Where no category of a term does, its columns add up to the term without any, and so stand in for that one.
        """
        if self.learned is None:
            raise InputError(f"The columns of {self.text} depend on the data. Bind the model with hmmjax.prepare.")
        learned, terms = dict(self.learned), _parsed(self.text)[0]
        present = {frozenset(factor.text for factor in term) for term in [*[()] * self.has_intercept, *terms]}
        layout = []
        for term in terms:
            texts = frozenset(factor.text for factor in term)
            categories = {text for text in texts if learned[text].levels}
            contrasts = {text for text in categories if texts - {text} in present}
            factors = [
                (each.text, dict(list(enumerate(each.names(learned[each.text])))[each.text in contrasts :]))
                for each in term
            ]
            is_complete = bool(categories) and not contrasts
            layout.append(_Term(factors, int(is_complete and texts - categories in present)))
            present |= {texts - categories} if is_complete else set()
        return layout

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            ":".join(names)
            for term in self._layout
            for names in islice(product(*(used.values() for _, used in term.factors)), term.skipped, None)
        )

    def get_trace_template(self, keeps_names: bool) -> FormulaTemplate:
        return FormulaTemplate(make_term_placeholders(self.names))

    def matrix(self, frame: "pd.DataFrame") -> np.ndarray:
        """A row for each of the frame's, and a column for each of `names`. A missing covariate is refused."""
        layout = self._layout
        parts = {text: self._factors[text].matrix(frame, learned) for text, learned in self.learned or ()}
        columns = [
            functools.reduce(np.multiply, factors)
            for term in layout
            for factors in islice(
                product(*(parts[text].T[list(used)] for text, used in term.factors)), term.skipped, None
            )
        ]
        return np.stack(columns, axis=1) if columns else np.zeros((len(frame), 0))


def check_rank(matrix: np.ndarray, names: tuple[str, ...], has_intercept: bool = True) -> None:
    """Refuse a column that any intercept and the columns before it determine."""
    centred = matrix - matrix.mean(0) * has_intercept
    size = np.linalg.norm(centred, axis=0)
    own = np.zeros(len(names))
    own[: len(matrix)] = np.abs(np.diagonal(np.linalg.qr(centred, mode="r")))
    for column in np.flatnonzero((own <= 1e-7 * size) | (has_intercept & (np.ptp(matrix, axis=0) == 0))):
        fault = "is constant" if not np.ptp(matrix[:, column]) else "follows from the ones before it"
        raise InputError(f"The covariate {names[column]} {fault}, so its effect cannot be estimated. Leave it out.")
