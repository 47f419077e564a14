"""Densities and dependence factors, from each data set's fit or posterior, as procedures of a study."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt

from hmmjax.errors import InputError
from hmmjax.estimation.fitting import fit
from hmmjax.estimation.marginal import check_marginal
from hmmjax.hypotheses.dependence import dependence_factors
from hmmjax.hypotheses.restriction import Restriction
from hmmjax.models.emissions import Categorical, Histogram, Repeated
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import Mixture, Model
from hmmjax.runtime.devices import eager_float64
from hmmjax.runtime.threads import map_parallel
from hmmjax.studies.measures import Chunks, Columns, Row, estimator_rows
from hmmjax.studies.procedures import Batch, Estimating, Level, entry_names, without_intervals
from hmmjax.studies.truth import Truth
lazy from hmmjax.bayes.sampling import sample_posterior
lazy from hmmjax.semiparametric.cut import sample_densities
lazy from hmmjax.semiparametric.densities import densities


class Densities(Estimating):
    """`densities` at some points, from a fit, a posterior, or the cut posterior of `sample_densities`."""

    points: Annotated[list[FiniteFloat], Field(min_length=1)]
    source: Literal["fit", "posterior", "cut"] = "fit"
    components: PositiveInt = 8
    level: Level = 0.95

    @property
    def cost(self) -> int:
        return 16 if self.source == "fit" else 256

    def check(self, model: Model) -> None:
        emission, family = model.emission, single(model.emission)
        if isinstance(family, Categorical) and not isinstance(family, Histogram):
            raise InputError("Labels have no density. Use kind = 'fit' with the quantity probability.")
        if isinstance(emission, Repeated) and not emission.shared:
            raise InputError("A study of densities needs measurements that share one law.")
        is_partition = isinstance(model, Mixture) and isinstance(emission, Repeated) and isinstance(family, Histogram)
        if self.source == "cut" and not is_partition:
            raise InputError("source = 'cut' needs kind = 'mixture', family = 'histogram' and measurements.")

    def _result(self, model: Model, dataset: Any, seed: int) -> Any:
        if self.source == "fit":
            return fit(model, dataset, starts=self.starts)
        posterior = sample_posterior(model, dataset, seed=seed)
        if self.source == "posterior" or not posterior.converged:
            return posterior
        return sample_densities(posterior, dataset, components=self.components, seed=seed)

    def run(self, model: Model, batch: Batch) -> Columns:
        datasets, seeds = batch.datasets(model), batch.seeds

        def band(index: int) -> np.ndarray:
            try:
                result = self._result(model, datasets[index], int(seeds[index]))
            except InputError:  # These data cannot be fitted, which counts as a failure.
                result = None
            if result is None or not result.converged:
                return np.full((3, model.states * len(self.points)), np.nan)
            return densities(result, self.points, level=self.level)[["density", "lower", "upper"]].to_numpy().T

        value, lower, upper = np.stack(map_parallel(band, range(len(seeds))), axis=1)
        return {"value": value, "lower": lower, "upper": upper, "converged": ~np.isnan(value).any(1)}

    def _true(self, truth: Truth) -> np.ndarray:
        if truth.laws:
            return np.array(
                [law.shares @ np.array([part.pdf(self.points) for part in law.parts]) for law in truth.laws]
            )
        family, structure = single(truth.model.emission), truth.model.structure
        if isinstance(family, Categorical):
            return np.full((truth.model.states, len(self.points)), np.nan)
        with eager_float64():
            coefficients = family.coefficients(structure.emission_params(structure.layout.unpack(truth.theta.T)))
            points = jnp.array(self.points)
            return np.exp(family.log_density(coefficients, points) + family.log_base(points))

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        names = [f"density[{state}]({point:g})" for state in range(model.states) for point in self.points]
        true = self._true(truth).ravel() if model.states == truth.model.states else np.full(len(names), np.nan)
        return estimator_rows(names, self.as_stated(names, true), chunks, self.level)


class DependenceFactors(Estimating):
    """`dependence_factors` at each data set's estimates."""

    hypothesis: str | list[str]

    def _width(self, model: Model) -> int:
        restriction = Restriction(check_marginal(model, "model"), self.hypothesis)
        return restriction.dimension + len(restriction.inequalities)

    def check(self, model: Model) -> None:
        self._width(model)

    def _factors(self, model: Model, theta: np.ndarray, width: int) -> np.ndarray:
        """Dependent constraints have fewer factors, and the rest are zero."""
        with suppress(InputError):  # The parameters do not identify the mixture.
            factors = dependence_factors(model, model.structure.layout.unpack(theta), self.hypothesis)
            return np.pad(factors, (0, width - len(factors)))
        return np.full(width, np.nan)

    def run(self, model: Model, batch: Batch) -> Columns:
        fits, width = batch.fits(model, self.starts), self._width(model)
        values = np.array([self._factors(model, theta, width) for theta in fits.maxima.theta])
        return without_intervals(np.where(fits.converged[:, None], values, np.nan))

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        width = self._width(model)
        names, true = entry_names("factor", (width,)), np.full(width, np.nan)
        if not truth.laws and (truth.model.states, truth.model.emission) == (model.states, model.emission):
            true = self._factors(truth.model, truth.theta[0], width)
        return estimator_rows(names, self.as_stated(names, true), chunks, np.nan)
