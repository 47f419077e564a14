"""Fitted models: one, or a batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import Dataset, SequenceBatch, as_values, sequence_lengths
from hmmjax.errors import passes_on
from hmmjax.estimation import bootstrap, description
from hmmjax.estimation.intervals import intervals
from hmmjax.estimation.maximization import OptimizationResult
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.predictions import Predictions
from hmmjax.estimation.uncertainty import Uncertainty
from hmmjax.inference import pure
from hmmjax.inference.simulation import Simulation, simulate
from hmmjax.models.forms import Form, entries
from hmmjax.models.marginal import check_marginal_quantities
from hmmjax.models.model import Mixture, Model
from hmmjax.models.parameters import Params
from hmmjax.models.quantities import Function, compile_forms, forms_of
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import take


class Estimate(NamedTuple):
    """A function of the parameters, with its standard error and the ends of its interval."""

    value: Any
    stderr: Any
    lower: Any
    upper: Any


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(ABC):
    """What a `Fit` and a `Fits` have in common. In a `Fits`, each result has a leading axis of data sets."""

    model: Model
    data: SequenceBatch
    maxima: OptimizationResult
    effort: FitOptions
    excess: np.ndarray | None = field(default=None, kw_only=True)
    """For a marginal or a cluster-robust fit: what dependence adds to the covariance of `theta`."""

    @abstractmethod
    def present(self, batch: np.ndarray) -> Any:
        """A result with a leading axis of data sets, as the user gets it."""

    def _named(self, thetas: np.ndarray) -> Params:
        return {name: self.present(value) for name, value in self.model.structure.layout.named(thetas).items()}

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.model, self.data, self.maxima, self.excess)

    @property
    def params(self) -> Params:
        """The estimates on their natural scale; NaN for a data set that could not be fitted."""
        return self._named(self.maxima.theta)

    @property
    def stderr(self) -> Params:
        """Shaped like `params`: zero for what is fixed, NaN for what is on a boundary or unidentified."""
        return self._named(self.uncertainty.entry_stderr)

    @property
    def log_likelihood(self) -> Any:
        return self.present(self.maxima.log_likelihood)

    @property
    def converged(self) -> Any:
        return self.present(self.maxima.status == Status.CONVERGED)

    @property
    def status(self) -> Any:
        """How the search ended: "converged", "iteration_limit", "stalled", or why there is no fit."""
        return self.present(np.array([status.name.lower() for status in Status])[self.maxima.status])

    @property
    def penalised(self) -> Any:
        """Whether a spread collapsed under plain maximum likelihood, so that the estimates keep a penalty."""
        return self.present(~np.isnan(self.maxima.penalty))

    @property
    def iterations(self) -> Any:
        """Evaluations of the likelihood from the best start."""
        return self.present(self.maxima.iterations)

    @property
    def starts_tried(self) -> Any:
        """How many starts were run on all the data. On a very long series, others were tried on a sample first."""
        return self.present(self.maxima.starts_tried)

    @property
    def starts_at_best(self) -> Any:
        """How many starts reached the best mode."""
        return self.present(self.maxima.starts_at_best)

    @property
    def occupancy(self) -> Any:
        """The expected number of observations from each state."""
        return self.present(self.maxima.occupancy)

    @property
    def n_obs(self) -> Any:
        """The number of observations that are not missing, less those that an autoregression conditions on."""
        return self.present(self.model.structure.observed(self.data))

    @property
    def degrees_of_freedom(self) -> int:
        return self.model.degrees_of_freedom

    @property
    def is_marginal(self) -> bool:
        """Whether the likelihood is that of independent observations, which the data are not."""
        return self.excess is not None and isinstance(self.model, Mixture)

    def _criterion(self, penalty_each: Any) -> Any:
        value = penalty_each * self.degrees_of_freedom - 2 * self.maxima.log_likelihood
        return self.present(value * np.nan if self.is_marginal else value)

    @property
    def aic(self) -> Any:
        """NaN for a marginal fit, whose likelihood is not that of the data; so is `bic`."""
        return self._criterion(2)

    @property
    def bic(self) -> Any:
        return self._criterion(np.log(np.maximum(self.model.structure.observed(self.data), 1)))

    @property
    def parameter_names(self) -> list[str]:
        """The free coordinates, which index `information` and `covariance`."""
        return self.model.parameter_names

    @property
    def information(self) -> np.ndarray:
        """The observed Fisher information: minus the Hessian of the log-likelihood."""
        return self.present(self.uncertainty.information)

    @property
    def covariance(self) -> np.ndarray:
        """The inverse information or the sandwich, with estimates on a boundary held there; NaN where `stderr` is."""
        return self.present(self.uncertainty.covariance)

    def _forms(self, function: Function) -> np.ndarray:
        if self.is_marginal:
            check_marginal_quantities([function])
        return forms_of(function, self.model.structure)

    def value(self, function: Function) -> Any:
        """A function of the parameters, at the estimates."""
        forms = self._forms(function)
        quantities = compile_forms(list(forms.flat), self.model.structure)
        return self.present(quantities.linearised(self.model.structure, self.maxima.theta)[0].reshape(-1, *forms.shape))

    @property
    def stationary(self) -> np.ndarray:
        return self.value("stationary")

    @property
    def mean_stay(self) -> np.ndarray:
        """The expected number of steps, or length of time, in each state before the chain leaves it."""
        return self.value("mean_stay")

    def confint(
        self,
        function: Function | None = None,
        *,
        method: str = "wald",
        level: float = 0.95,
        draws: int = 999,
        seed: int = 0,
    ) -> Any:
        """Confidence intervals, with lower and upper ends on a last axis.

        Args:
            function: An expression such as `"stationary"` or `"rate[1] / rate[0]"`, or a JAX function of the
                parameter dict. Without it, the result is a dict like `params`.
            method: `"wald"`, `"profile"` or `"bootstrap"` (parametric, by percentiles). With the first two, an
                estimate on a boundary gets a one-sided profile interval.
            draws, seed: For the bootstrap.
        """
        structure = self.model.structure
        forms = entries(np.arange(structure.layout.size)) if function is None else self._forms(function)
        ends = intervals(self, list(forms.flat), method, level, draws, seed).reshape(-1, *forms.shape, 2)
        return self._named(ends) if function is None else self.present(ends)

    @passes_on("method", "level", "draws", "seed")
    def estimate(self, function: Function, **options: Any) -> Estimate:
        """A function of the parameters with its standard error and interval. The arguments are those of `confint`."""
        return self.estimate_array(self._forms(function), **options)

    def estimate_array(self, forms: np.ndarray, **options: Any) -> Estimate:
        parts = self.estimate_forms(list(forms.flat), **options)
        return Estimate(*(self.present(part.reshape(-1, *forms.shape)) for part in parts))

    def estimate_forms(
        self, forms: Sequence[Form], method: str = "wald", level: float = 0.95, draws: int = 999, seed: int = 0
    ) -> Estimate:
        """Arrays of shape (data sets, forms)."""
        values, slopes = self.uncertainty.slopes(forms)
        ends = intervals(self, forms, method, level, draws, seed)
        return Estimate(values, self.uncertainty.stderr(slopes), ends[..., 0], ends[..., 1])


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates, Predictions):
    """A model fitted to one data set. Print it for a summary."""

    arrangement: Dataset
    """How the user's data were laid out, so that results by time step can be laid out the same way."""

    def present(self, batch: np.ndarray) -> Any:
        return batch[0].copy() if batch.ndim > 1 else batch[0].item()

    def _entries(self, chosen: np.ndarray) -> list[str]:
        return [self.model.structure.layout.names[entry] for entry in np.flatnonzero(chosen)]

    @property
    def boundary(self) -> list[str]:
        """The parameters whose estimates are zero, and the inequalities that hold with equality."""
        relations = self.model.rules.others + self.model.rules.ordering
        binding = (relations[index].text for index in np.flatnonzero(self.uncertainty.binding[0]))
        return self._entries(self.uncertainty.on_boundary[0]) + list(dict.fromkeys(binding))

    @property
    def unidentified(self) -> list[str]:
        """The parameters that can change without lowering the likelihood."""
        return self._entries(self.uncertainty.classify(self.uncertainty.entry_slopes)[1][0] & self.converged)

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimates needs to know, as sentences."""
        return description.notes(self)

    def sample_paths(self, draws: int = 1, *, seed: int = 0) -> Any:
        """Paths of states drawn from their law given the data."""
        return pure.sample_paths(self.model, self.params, self.arrangement, draws=draws, seed=seed)

    def simulate(self, length: Any = None, *, replications: int | None = None, seed: int = 0) -> Simulation:
        """Draws from the fitted model, by default with the data's sequences and missing values, in order of time."""
        steps = replace(self.arrangement, steps=None, is_list=self.arrangement.is_list or self.data.first is not None)
        like = steps if length is None else None
        return simulate(self.model, self.params, length, replications=replications, seed=seed, like=like)

    def expected_information(self, *, replications: int = 1000, seed: int = 0) -> np.ndarray:
        """The Fisher information at the estimates, by simulation of data like these."""
        return bootstrap.mean_information(self.model, self.maxima.theta[0], self.data, replications, seed)

    @passes_on("draws", "seed")
    def summary(self, *, method: str = "wald", level: float = 0.95, **options: Any) -> str:
        """The text that `print` shows, with a choice of intervals."""
        return description.summary(self, method, level, **options)

    @property
    def table(self) -> Any:
        """The summary's estimates as a data frame: `estimate`, `stderr`, the 95% `lower` and `upper`, and `flag`."""
        return description.table(self)

    def _repr_html_(self) -> str:
        return description.html(self)

    def __repr__(self) -> str:
        return self.summary()


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Estimates):
    """One model fitted to each of a batch of data sets. Indexing gives a `Fit`."""

    def present(self, batch: np.ndarray) -> np.ndarray:
        return batch.copy()

    def __len__(self) -> int:
        return len(self.data.values)

    def __getitem__(self, index: Any) -> Any:
        is_several = np.ndim(index) or isinstance(index, slice)
        data, maxima, excess = take((self.data, self.maxima, self.excess), index if is_several else [index])
        if is_several:
            return Fits(self.model, data, maxima, self.effort, excess=excess)
        return replace(fit_of(self.model, data.trimmed().materialize(), maxima, self.effort), excess=excess)

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    @property
    def table(self) -> Any:
        """A data frame with a row for each data set: its status, log-likelihood and free parameters."""
        return description.batch_table(self)

    def _repr_html_(self) -> str:
        spread = self.table[self.converged].drop(columns="status").describe().T.drop(columns="count")
        return as_html(str(self), spread.rename_axis("converged fits"))

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.status, return_counts=True)
        outcome = ", ".join(f"{count} {status}" for status, count in zip(statuses, counts, strict=True))
        return f"{description.title(self.model)}, fitted to {len(self)} data sets: {outcome}"


def fit_of(
    model: Model, data: SequenceBatch, maxima: OptimizationResult, effort: FitOptions, **arrangement: Any
) -> Fit:
    """A `Fit` from encoded data. `arrangement` holds fields of its `Series`."""
    lengths = sequence_lengths(data)
    is_encoded = model.emission.adapts_to_data  # Then only the bins are known.
    values = data.values[0] if is_encoded else as_values(model.emission.with_labels(data.values[0]))
    fields: dict[str, Any] = {"lengths": lengths, "is_list": len(lengths) > 1, "is_encoded": is_encoded} | arrangement
    design = data.design and data.design.each(lambda part: part[0])
    return Fit(model, data, maxima, effort, Dataset(values, **fields, design=design))
