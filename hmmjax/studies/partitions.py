"""Histogram estimators that are more than one fit, as procedures of a study."""

from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from hmmjax.errors import InputError
from hmmjax.estimation.bins import choose_bins, with_bin_count
from hmmjax.estimation.spectral import spectral_batch
from hmmjax.models.emissions.repeated import level_count
from hmmjax.models.encoding import as_datasets, bind_many
from hmmjax.models.model import Model
from hmmjax.models.quantities import compile_forms, forms_of
from hmmjax.runtime.arrays import assign, take
from hmmjax.studies.measures import Columns
from hmmjax.studies.procedures import Batch, Estimation, without_intervals


class OfTheChain(Estimation):
    def _expressions(self, model: Model) -> list[str]:
        return self.quantities or [name for name in model.parameter_names if name.startswith(("weight", "transition"))]


class ChosenBins(OfTheChain):
    """`fit` on the partition that `select_bins` chooses for each data set."""

    method: Literal["split", "bootstrap"] = "split"
    splits: PositiveInt = 8
    candidates: list[int] | None = None

    @property
    def cost(self) -> int:
        return 8

    def check(self, model: Model) -> None:
        super().check(with_bin_count(model, level_count(model.emission)))
        if any("probability" in text for text in self._expressions(model)):
            raise InputError("The bins' probabilities cannot be compared between partitions.")

    def run(self, model: Model, batch: Batch) -> Columns:
        datasets = batch.raw_datasets(model)
        parts = as_datasets(datasets, model.emission.event_axes)
        options: dict[str, Any] = self.model_dump(include={"method", "splits", "candidates"})
        chosen = choose_bins(model, parts, True, seed=batch.seed, **options).bins
        shape = len(chosen), len(self._names(model))
        columns: Columns = {name: np.full(shape, np.nan) for name in ("value", "stderr", "lower", "upper")}
        columns["converged"] = np.zeros(len(chosen), bool)
        for bins in np.unique(chosen[chosen > 0]).tolist():
            rows = np.flatnonzero(chosen == bins)
            fitted, data = bind_many(with_bin_count(model, bins), [parts[row] for row in rows])
            assign(columns, rows, super().run(fitted, Batch(data, batch.seed, take(batch.numbers, rows))))
        return columns | {"bins": chosen}


class SpectralEstimation(OfTheChain):
    def run(self, model: Model, batch: Batch) -> Columns:
        structure = model.structure
        params = {"initial": np.full(model.states, np.nan)} | spectral_batch(model, batch.data).params
        thetas = structure.layout.flatten({name: params[name] for name in structure.layout.indices})[0]
        forms = [form for text in dict.fromkeys(self._expressions(model)) for form in forms_of(text, structure).flat]
        return without_intervals(compile_forms(forms, structure).linearised(structure, thetas)[0])
