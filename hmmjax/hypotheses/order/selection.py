"""`select_states`: information criteria and sequential tests in one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import COLUMN_OPTIONS
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.bins import reference_bins, with_bin_count
from hmmjax.estimation.description import counted
from hmmjax.estimation.fitting import refit
from hmmjax.estimation.intervals import check_level
from hmmjax.estimation.results import Estimates, Fits
from hmmjax.hypotheses.order.nested import resized
from hmmjax.hypotheses.order.testing import (
    METHODS,
    SIMULATED,
    bootstrap_test,
    check_order_test,
    chp_test,
    first_fit,
    marginal_test,
)
from hmmjax.hypotheses.outcome import Evidence, HypothesisTest, blank_evidence
from hmmjax.hypotheses.resampling import Bootstrap
from hmmjax.inference.decoding import best_path_log_probability
from hmmjax.inference.likelihood import total_log_base
from hmmjax.inference.tiles import over_tiles
from hmmjax.models.emissions import Histogram
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import MAX_STATES, Model, check_model
from hmmjax.runtime.arrays import assign

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("aic", "bic", "icl")
RULES = (*METHODS, *CRITERIA)


def _icl(fit: Estimates) -> np.ndarray:
    """BIC with the likelihood of the data and their most probable path, which favours states that are told apart."""
    joint = over_tiles(
        partial(best_path_log_probability, fit.model.structure), fit.maxima.theta, fit.data, fit.model.states
    )
    return fit.bic + 2 * (fit.maxima.log_likelihood - joint - total_log_base(fit.model.emission, fit.data.values))


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Fits with each number of states, and the tests of each against more. It prints as a table with advice."""

    fits: Sequence[Estimates]
    tests: Sequence[HypothesisTest]
    """From the fewest states upwards, until one is not rejected."""
    method: str
    level: float

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Arrays of shape (numbers of states, data sets)."""
        fits, shape = self.fits, (len(self.fits), len(self.fits[0].data.values))
        columns = {
            name: np.reshape([getattr(fit, name) for fit in fits], shape) for name in ("log_likelihood", "aic", "bic")
        }
        columns["icl"] = np.array([_icl(fit) for fit in fits])
        for name in "statistic", "pvalue", "pvalue_error":
            columns[name] = np.full(shape, np.nan)
            for row, test in zip(columns[name], self.tests, strict=False):
                row[:] = getattr(test, name)
        return columns | {"converged": np.reshape([fit.converged for fit in fits], shape)}

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The number of states that each criterion, and the tests, choose; 0 where a fit or a test failed."""
        columns, fewest = self._columns, self.fits[0].model.states
        chosen = {
            name: np.where(columns["converged"][0], fewest + np.nan_to_num(columns[name], nan=np.inf).argmin(0), 0)
            for name in CRITERIA
        }
        if self.method in METHODS:
            kept = (~(columns["pvalue"] <= self.level)).argmax(0)
            undecided = [test.evidence.is_undecided(self.level) for test in self.tests]
            is_decided = ~np.any([flags & (kept == place) for place, flags in enumerate(undecided)], axis=0)
            chosen[self.method] = np.where(is_decided, fewest + kept, 0)
        return {name: self.fits[0].present(value) for name, value in chosen.items()}

    @property
    def states(self) -> Any:
        """The recommended number: the first that the tests do not reject, or BIC's if a test was undecided."""
        own, by_bic = (np.atleast_1d(self.choices[name]) for name in (self.method, "bic"))
        return self.fits[0].present(np.where(own > 0, own, by_bic))

    @property
    def fit(self) -> Estimates:
        """The fit with the recommended number of states."""
        if isinstance(self.fits[0], Fits):
            raise InputError("In a batch, each data set has its own number of states. Use .states and .fits.")
        return self.fits[max(0, self.states - self.fits[0].model.states)]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each number of states, and in a batch for each data set."""
        import pandas as pd  # slow to import

        count = len(self.fits[0].data.values)
        head = {"dataset": np.repeat(np.arange(count), len(self.fits))} if isinstance(self.fits[0], Fits) else {}
        head["states"] = np.tile([fit.model.states for fit in self.fits], count)
        head["parameters"] = np.tile([fit.degrees_of_freedom for fit in self.fits], count)
        return pd.DataFrame(head | {name: column.T.ravel() for name, column in self._columns.items()})

    @property
    def recommendation(self) -> str:
        if isinstance(self.fits[0], Fits):
            numbers, counts = np.unique(self.states, return_counts=True)
            shares = (f"{number or 'none'} in {count}" for number, count in zip(numbers, counts, strict=True))
            return f"States chosen by {self.method}: {', '.join(shares)} data sets."
        if not self.states:
            return "No number of states can be recommended, because the smallest model's fit failed."
        most = self.fits[-1].model.states
        if self.method in CRITERIA:
            reason = f"it has the lowest {self.method.upper()}"
        elif not self.choices[self.method]:
            reason = "it has the lowest BIC, and a test was left undecided"
        elif self.states == most:
            reason = f"the {self.method} rejects every smaller number at the {100 * self.level:g}% level"
        else:
            reason = f"it is the fewest that the {self.method} does not reject at the {100 * self.level:g}% level"
        criteria = ", ".join(f"{name.upper()} {self.choices[name]}" for name in CRITERIA)
        more = " That is the most that was tried, so more may be needed." if self.states == most else ""
        return f"Use {counted(self.states, 'state')}: {reason}.{more} The criteria choose: {criteria}."

    def _repr_html_(self) -> str:
        return as_html(self.table, *map(str, self.tests), self.recommendation)

    def __repr__(self) -> str:
        if isinstance(self.fits[0], Fits):
            return self.recommendation
        table = self.table.dropna(axis=1, how="all")
        table = table.drop(columns="converged") if table["converged"].all() else table
        formats = dict.fromkeys(("pvalue", "pvalue_error"), "{:.3g}".format)
        text = table.to_string(index=False, na_rep="", float_format="{:.3f}".format, formatters=formats)
        return "\n\n".join([text, *(["\n".join(map(str, self.tests))] if self.tests else []), self.recommendation])


def candidates(model: Model, fewest: int, most: int, method: str, level: float, draws: int) -> list[Model]:
    """The models to compare, if the method is valid for each."""
    check_model(model)
    check_level(level)
    if method in SIMULATED and (whole_number("draws", draws, 1) + 1) * level < 1:
        raise InputError(f"With {draws} draws the bootstrap cannot reject at the level {level:g}. Give more draws.")
    if method not in RULES:
        raise unknown("method", method, RULES)
    most = whole_number("max_states", most, whole_number("min_states", fewest, 1) + 1, MAX_STATES)
    if method == "chp" and most > 2:
        raise InputError("The method 'chp' tests only one state. Give max_states=2, or use method='bootstrap'.")
    models = [resized(model, states) for states in range(fewest, most + 1)]
    for each in models[:-1] if method in METHODS[1:] else ():
        check_order_test(each, method, None, {})
    return models


def _in_batch(test: HypothesisTest, rows: np.ndarray, count: int) -> HypothesisTest:
    """A test of some data sets as one of them all, with NaN for the others."""
    evidence: Evidence = blank_evidence(np.full(count, np.nan))
    assign(evidence, rows, test.evidence)
    return HypothesisTest(test.method, test.hypothesis, evidence, is_batch=True)


def select_among(fits: Sequence[Estimates], method: str, level: float, bootstrap: Bootstrap) -> Selection:
    is_batch, count = isinstance(fits[0], Fits), len(fits[0].data.values)
    tests, rows = [], np.arange(count)
    for pair in pairwise(fits) if method in METHODS else ():
        null, alternative = (fit[rows] if isinstance(fit, Fits) else fit for fit in pair)
        if method == "bootstrap":
            test = bootstrap_test(null, alternative, bootstrap)
        elif method == "chp":
            test = chp_test(null, bootstrap)
        else:
            test = marginal_test(null.model, null.data, is_batch, method)
        tests.append(_in_batch(test, rows, count) if is_batch else test)
        if not len(rows := rows[test.evidence.pvalue <= level]):
            break
    return Selection(fits, tests, method, level)


@passes_on(*COLUMN_OPTIONS, "max_iterations", "tolerance", "optimiser")
def select_states(
    model: Model,
    data: Any,
    *,
    max_states: int = 4,
    min_states: int = 1,
    method: str = "bootstrap",
    level: float = 0.05,
    draws: int = 999,
    starts: int | None = None,
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Fit `model.with_states(k)` for each k, and recommend one.

    Args:
        data: As for `order_test`.
        method: A method of `order_test`, by which the fewest states that are not rejected at `level` are chosen; or
            `"aic"`, `"bic"` or `"icl"`, which run no test.
        draws, starts, seed: As for `order_test`.
        options: Those of `fit`, such as `column=`.
    """
    rule = min_states, max_states, method, level, draws
    smallest, bootstrap = candidates(model, *rule)[0], Bootstrap(draws, seed, level)
    if isinstance(family := single(model.emission), Histogram) and family.bins is None:
        smallest = with_bin_count(smallest, reference_bins(max_states))  # Likelihoods compare only on one partition.
    first = first_fit(smallest, data, starts, seed=seed, **options)
    fits = [first, *(refit(first, each, starts) for each in candidates(first.model, *rule)[1:])]
    return select_among(fits, method, level, bootstrap)
