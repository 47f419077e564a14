"""The result of a test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.estimation.results import Estimates

NEGLIGIBLE = 1e-7
"""A smaller statistic is zero, but for the optimiser's rounding."""


class Evidence(NamedTuple):
    """One entry for each data set. NaN marks a data set on which the test failed."""

    statistic: np.ndarray
    pvalue: np.ndarray
    law: np.ndarray
    pvalue_error: np.ndarray
    draws: np.ndarray
    failures: np.ndarray
    first_draw: np.ndarray
    """The first bootstrap statistic, which studies pool over replications."""
    replicates: np.ndarray
    """Objects: the array of bootstrap statistics that the p-value rests on, or None."""
    limit: np.ndarray
    """Objects: the limit `Law`, or None. A simulated law is large, so a batch keeps none."""

    def is_undecided(self, level: float) -> np.ndarray:
        """Where the test failed, or its draws all fell short of the statistic but were too few to reject."""
        return np.isnan(self.pvalue) | (
            (self.draws > 0) & (self.pvalue > level) & (self.pvalue * (self.draws + 1) < 1.001)
        )


def blank_evidence(statistic: np.ndarray) -> Evidence:
    """Statistics whose p-values are yet to be found."""
    count = len(statistic)
    return Evidence(
        np.where(statistic < NEGLIGIBLE, 0.0, statistic),
        np.full(count, np.nan),
        np.full(count, "none", object),
        np.zeros(count),
        np.zeros(count, int),
        np.zeros(count, int),
        np.full(count, np.nan),
        np.full(count, None),
        np.full(count, None),
    )


def refer(evidence: Evidence, index: Any, law: Any) -> None:
    """Take the p-values of the data sets at `index`, one or an array of them, from a limit distribution."""
    statistic = evidence.statistic[index]
    evidence.pvalue[index], evidence.law[index] = np.where(statistic > 0, law.tail(statistic), 1.0), str(law)
    if len(evidence.limit) == 1:
        evidence.limit[index] = law


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest:
    """A test on one data set, or on a batch, in which case each result has a leading axis. It prints as a sentence."""

    method: str
    hypothesis: str
    evidence: Evidence
    is_batch: bool
    null_fit: Estimates | None = None
    fit: Estimates | None = None
    """The alternative's fit. It is better than the one given if the null's maximum revealed a higher mode."""
    settings: Mapping[str, np.ndarray] = field(default_factory=dict)

    def _present(self, batch: np.ndarray) -> Any:
        return batch.copy() if self.is_batch else batch.tolist()[0]

    @property
    def statistic(self) -> Any:
        return self._present(self.evidence.statistic)

    @property
    def pvalue(self) -> Any:
        """NaN if a fit failed."""
        return self._present(self.evidence.pvalue)

    @property
    def law(self) -> Any:
        """The name of the null law that the p-value comes from."""
        return self._present(self.evidence.law)

    @property
    def pvalue_error(self) -> Any:
        """The Monte Carlo standard error of a bootstrap p-value; zero for a limit law."""
        return self._present(self.evidence.pvalue_error)

    @property
    def draws(self) -> Any:
        """How many bootstrap replicates the p-value rests on."""
        return self._present(self.evidence.draws)

    @property
    def failures(self) -> Any:
        """How many further replicates could not be fitted."""
        return self._present(self.evidence.failures)

    @property
    def replicates(self) -> Any:
        """The `draws` bootstrap statistics, or None for a limit law. A batch has one such entry for each data set."""
        return self._present(self.evidence.replicates)

    @property
    def details(self) -> dict[str, Any]:
        """Quantities particular to the method, such as its penalty."""
        return {name: self._present(value) for name, value in self.settings.items()}

    @property
    def table(self) -> Any:
        """A data frame with a row for each data set."""
        import pandas as pd  # slow to import

        names = ["statistic", "pvalue", "law", *["pvalue_error", "draws", "failures"] * bool(self.evidence.draws.any())]
        table = pd.DataFrame({name: getattr(self.evidence, name) for name in names} | dict(self.settings))
        return table.rename_axis("dataset" if self.is_batch else None)

    def _repr_html_(self) -> str:
        return as_html(str(self), self.table)

    def __repr__(self) -> str:
        opening = f"{self.method} of {self.hypothesis}"
        if self.is_batch:
            failed = np.isnan(self.pvalue)
            rejected = int((self.pvalue <= 0.05).sum())
            return (
                f"{opening} on {len(failed)} data sets: {rejected} reject at the 5% level, and {failed.sum()} failed."
            )
        if np.isnan(self.pvalue):
            return f"{opening}: no result, because a fit failed. Try more starts, or a higher max_iterations."
        source = self.law
        if self.draws:
            failures = f", {self.failures} more failed" if self.failures else ""
            source += f" ({self.draws} draws{failures}; Monte Carlo error {self.pvalue_error:.2g})"
        details = "".join(f"; {name.replace('_', ' ')} {value:.4g}" for name, value in self.details.items())
        verdict = f"The hypothesis is {'' if self.pvalue <= 0.05 else 'not '}rejected at the 5% level."
        if self.evidence.is_undecided(0.05)[0]:
            verdict = "No draw was as large, but there were too few to reject at the 5% level."
        return f"{opening}: T = {self.statistic:.4f}, p = {self.pvalue:.4g}, from {source}{details}. {verdict}"
