"""From a frame's further columns to the `Design` of a model in discrete time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.cells import numbers
from hmmjax.data.covariates import outline, rows_at
from hmmjax.data.formulas import Formula, check_rank
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, Kind, as_values
from hmmjax.errors import InputError
from hmmjax.models.continuous.records import all_but_one

MAX_KNOWN_STATES = 30


class Reading(NamedTuple):
    """A formula, and the steps at which the likelihood reads it."""

    formula: Formula
    steps: Callable[[Inputs], np.ndarray]

    def learned(self, datasets: Sequence[Dataset], is_plan: bool) -> tuple[Formula, np.ndarray]:
        """The formula with its levels and knots fixed, and the means of its terms."""
        import pandas as pd  # slow to import

        frame = pd.concat([rows_at(series, self.steps(outline(series))[:, 0]) for series in datasets])
        if frame.empty:
            raise InputError(f"The data have no rows from which to estimate {self.formula.text}.")
        formula = self.formula.for_data(frame)
        matrix = formula.matrix(frame)
        if not is_plan:
            check_rank(matrix, formula.names, formula.has_intercept)
        return formula, matrix.mean(0)

    def matrix(self, series: Dataset, inputs: Inputs) -> np.ndarray:
        """With NaN at the steps that are not read, where a covariate may be missing."""
        needed = self.steps(inputs)[:, 0]
        matrix = np.full((len(needed), len(self.formula.names)), np.nan)
        if needed.any():
            matrix[needed] = self.formula.matrix(rows_at(series, needed))
        return matrix


def side_by_side(readings: Sequence[Reading], series: Dataset, inputs: Inputs, centre: Any = 0.0) -> np.ndarray | None:
    if not readings:
        return None
    parts = np.concatenate([reading.matrix(series, inputs) for reading in readings], axis=1)
    return np.nan_to_num(parts - centre) if parts.shape[1] else None


def known_states(series: Dataset, column: str, states: int) -> tuple[np.ndarray, np.ndarray]:
    """The `kind` and `excluded` of a design, from a column of state numbers that is empty where they are unknown."""
    from hmmjax.data.frames import find_column  # pandas is slow to import

    steps, table = series.context[:2]  # type: ignore[index]
    told = np.full(len(series.values), np.nan)
    cells = as_values(find_column(table, column).to_numpy())
    told[steps] = numbers(cells, series.decimal, lambda row: f"{series.locate(steps[row])} of {column!r}")
    is_known = told == told
    for step in np.flatnonzero(is_known & ~np.isin(told, np.arange(states))):
        raise InputError(
            f"The known state {told[step]:g} in {series.locate(int(step))} is not one of 0 to {states - 1}. "
            "States count from 0, and an unknown one is left empty."
        )
    return (is_known * Kind.KNOWN).astype(np.int32), excluding_all_but(np.nan_to_num(told), is_known, states)


def excluding_all_but(told: np.ndarray, is_known: np.ndarray, states: int) -> np.ndarray:
    return np.where(is_known, all_but_one(told.astype(int), states), 0).astype(np.int32)
