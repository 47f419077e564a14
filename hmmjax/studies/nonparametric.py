"""The translation model and the Pólya tree as procedures of a study."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveInt

from hmmjax.errors import InputError
from hmmjax.models.emissions import Histogram, Normal, Repeated
from hmmjax.models.encoding import as_datasets
from hmmjax.models.hmm import HMM
from hmmjax.models.model import Mixture, Model
from hmmjax.runtime.arrays import concatenate
from hmmjax.runtime.threads import map_parallel
from hmmjax.studies.measures import Chunks, Columns, Row, estimator_rows
from hmmjax.studies.procedures import Batch, Estimation, Level, Procedure
from hmmjax.studies.truth import Truth

if TYPE_CHECKING:
    from hmmjax.semiparametric import polya, translation


class Translation(Procedure):
    """`fit_translation`. The true shifts are the differences between the states' means."""

    draws: PositiveInt = 199
    block: PositiveInt | None = None
    frequency: float | None = None
    level: Level = 0.95

    @property
    def cost(self) -> int:
        return 16

    def _settings(self, model: Model, seed: int = 0) -> "translation.Settings":
        from hmmjax.semiparametric.translation import Settings

        return Settings(model.states, self.draws, self.block, self.frequency, self.starts, seed)

    def check(self, model: Model) -> None:
        if not (isinstance(model, HMM) and isinstance(model.emission, Normal)):
            raise InputError(
                "The translation model needs an HMM with family = 'normal'; params.density gives the laws."
            )
        self._settings(model)

    @staticmethod
    def _free(transition: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return np.concatenate([transition[~np.eye(len(shift), dtype=bool)], shift[1:]])

    def run(self, model: Model, batch: Batch) -> Columns:
        from hmmjax.semiparametric.translation import fit_batch

        fits = fit_batch(batch.data, self._settings(model, batch.seed), batch.numbers)
        ends = np.array([self._free(**fit.confint(level=self.level)) for fit in fits])
        return {
            "value": np.array([self._free(**fit.params) for fit in fits]),
            "lower": ends[..., 0],
            "upper": ends[..., 1],
            **{name: np.array([getattr(fit, name) for fit in fits]) for name in ("converged", "pvalue")},
        }

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        states, true = range(model.states), truth.model.structure.layout.unpack(truth.theta[0])
        moves = np.array([[f"transition[{i},{j}]" for j in states] for i in states])
        names = self._free(moves, np.array([f"shift[{i}]" for i in states])).tolist()
        values = np.full(len(names), np.nan)
        if truth.model.states == model.states and "transition" in true and isinstance(truth.model.emission, Normal):
            values = self._free(true["transition"], true["mean"] - true["mean"][0])
        return estimator_rows(names, values, chunks, self.level)


class PolyaTree(Procedure):
    """Bias and RMSE of the weights' posterior means, and coverage of their credible intervals."""

    depth: PositiveInt | None = None
    concentration: float = 0.1
    conditional: bool = True
    order_by: str | None = None
    """It must put the states in the order of the true ones, which is by mean and then by spread."""
    chains: PositiveInt = 4
    draws: PositiveInt | None = None
    warmup: PositiveInt = 300
    level: Level = 0.95

    @property
    def cost(self) -> int:
        return 256

    def _settings(self, model: Model, seed: int = 0) -> "polya.Settings":
        from hmmjax.semiparametric.polya import Settings

        own: dict[str, Any] = self.model_dump(exclude={"level", *Procedure.model_fields})
        return Settings(model.states, **own, seed=seed)

    def check(self, model: Model) -> None:
        emission = model.emission
        if not (
            isinstance(model, Mixture) and isinstance(emission, Repeated) and isinstance(emission.emission, Histogram)
        ):
            raise InputError("A Pólya tree needs kind = 'mixture', family = 'histogram' and measurements.")
        emission.check_identifiable(model.states, 1)
        self._settings(model)

    def run(self, model: Model, batch: Batch) -> Columns:
        from hmmjax.semiparametric.polya import sample_tree

        settings, datasets = self._settings(model, batch.seed), as_datasets(batch.raw_datasets(model), 1)

        def columns(index: int) -> Columns:
            posterior = sample_tree(datasets[index], settings, int(batch.numbers[index]))
            lower, upper = posterior.interval("weight", level=self.level).T
            found = {"value": posterior.params["weight"], "lower": lower, "upper": upper}
            return {name: np.array([value]) for name, value in (found | {"converged": posterior.converged}).items()}

        return concatenate(map_parallel(columns, range(len(datasets))))

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        return Estimation(kind="fit", quantities=["weight"], level=self.level).summarise(model, truth, chunks)
