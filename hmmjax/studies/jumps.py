"""The estimators and tests of `hmmjax.geometry`, for chains whose every jump is seen, as procedures of a study."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.hypotheses.outcome import HypothesisTest
from hmmjax.models.continuous.chain import begins
from hmmjax.models.model import Model
from hmmjax.studies.measures import Chunks, Columns, Row, estimator_rows
from hmmjax.studies.procedures import Batch, Estimating, without_intervals
from hmmjax.studies.testing import Testing
from hmmjax.studies.truth import Truth

if TYPE_CHECKING:
    from hmmjax.geometry import Statistics

Submodel = Literal["equal rates", "stationary"]


def _check(model: Model) -> None:
    if getattr(model, "times", None) != "jumps" or getattr(model, "intensity", None):
        raise InputError("Procedures on paths need kind = 'continuous' and times = 'jumps', without covariates.")


def _statistics(data: SequenceBatch, states: int) -> "Statistics":
    from hmmjax.geometry import Statistics

    is_in, is_first = (data.values[..., None] == np.arange(states)).astype(float), begins(data)
    goes_on = ~is_first[:, 1:] & ~np.isnan(data.values[:, 1:])
    before = is_in[:, :-1] * goes_on[..., None]
    time = np.einsum("dti,dt->di", before, np.diff(data.design.time))  # type: ignore[union-attr]
    jumps = np.einsum("dti,dtj->dij", before, is_in[:, 1:]) * (1 - np.eye(states))
    return Statistics(np.einsum("dti,dt->di", is_in, is_first), time, jumps)


class PathEstimation(Estimating):
    """`geometry.estimate` of the rates."""

    submodel: Submodel | None = None

    def check(self, model: Model) -> None:
        _check(model)

    def run(self, model: Model, batch: Batch) -> Columns:
        from hmmjax.geometry import estimate

        rates = estimate(_statistics(batch.data, model.states), self.submodel)["intensity"]
        return without_intervals(rates[:, ~np.eye(model.states, dtype=bool)])

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        moves = np.argwhere(~np.eye(model.states, dtype=bool))
        names = [f"intensity[{i},{j}]" for i, j in moves]
        true = truth.model.structure.layout.unpack(truth.theta[0])["intensity"][tuple(moves.T)]
        return estimator_rows(names, self.as_stated(names, true), chunks, np.nan)


class PathTest(Testing):
    """`geometry.lrt`."""

    submodel: Submodel

    @property
    def label(self) -> str:
        return self.name or f"{self.kind}: {self.submodel}"

    def check(self, model: Model) -> None:
        _check(model)

    def test(self, model: Model, batch: Batch) -> HypothesisTest:
        from hmmjax.geometry import lrt

        return lrt(_statistics(batch.data, model.states), self.submodel)
