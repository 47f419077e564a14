"""The draws from one data set's posterior, and what can be read from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmjax.bayes import checks, description, marginals, theory
from hmmjax.bayes.relabelling import Sample, emission_points, pooled, relabel
from hmmjax.bayes.run import Diagnostics, Run, check_has_sweeps, diagnose, label_free
from hmmjax.data.series import Dataset, SequenceBatch, sequence_lengths
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.estimation.intervals import check_level
from hmmjax.inference import decoding
from hmmjax.inference.tiles import over_tiles
from hmmjax.models.model import Model, check_discrete
from hmmjax.models.parameters import Params
from hmmjax.models.quantities import Function, compile_forms, forms_of

if TYPE_CHECKING:
    import pandas as pd

_TILE = 64


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Print it for a summary.

    Summaries of states use relabelled draws. For an overfitted model they use the draws with `states` occupied
    states, by default the most probable number, and leave the empty states out.
    """

    model: Model
    data: SequenceBatch
    run: Run
    prior: dict[str, str]
    settings: dict[str, Any]
    overfitted: bool
    is_exchangeable: bool
    """Whether the states' labels are arbitrary."""
    given_as: Dataset | None = None
    _samples: dict[int | None, Sample] = field(default_factory=dict, init=False)

    def arranged_as(self, series: Dataset) -> "Posterior":
        return replace(self, given_as=series)

    @cached_property
    def arrangement(self) -> Dataset:
        """The encoded data, laid out as the user gave them."""
        lengths, values = sequence_lengths(self.data), self.data.values[0]
        design = self.data.design and self.data.design.each(lambda part: part[0])
        given = self.given_as or Dataset(values, lengths, len(lengths) > 1)
        return replace(given, values=values, is_encoded=True, design=design)

    @property
    def n_obs(self) -> int:
        return int(self.model.structure.observed(self.data)[0])

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.model.structure, self.run)

    @property
    def converged(self) -> bool:
        """Whether every R-hat is below 1.02, every ESS is at least 200, and under 1% of transitions diverged."""
        return not self.diagnostics.faults

    @property
    def notes(self) -> list[str]:
        """What a reader of the results needs to know, as sentences."""
        return description.notes(self)

    @property
    def draws(self) -> Params:
        """The parameters as sampled, not relabelled, and the stationary law. Leading axes: (chains, draws)."""
        indices = self.model.structure.layout.indices
        return {name: self.run.theta[..., index] for name, index in indices.items()} | {
            "stationary": self.run.stationary.copy()
        }

    def _law(self, counts: np.ndarray) -> np.ndarray:
        return np.bincount(counts.ravel(), minlength=self.model.states + 1) / counts.size

    @property
    def occupied(self) -> np.ndarray:
        """Entry m is the probability that exactly m states hold an observation."""
        return self._law(self.run.occupied)

    @property
    def mode(self) -> int:
        """The most probable number of occupied states."""
        return int(self.occupied.argmax())

    def threshold_order(self, weight: float, distance: float) -> np.ndarray:
        """The law of Gassiat and Rousseau's (2014) estimator of the order, indexed like `occupied`.

        It drops states whose stationary probability is below `weight`, links those whose emission parameters lie
        within `distance`, and counts the groups. Unlike `occupied` it also works when extra states merge.
        """
        check_has_sweeps(self.model, "This estimator of the order")
        if not (0 <= weight <= 1 and distance >= 0):
            raise InputError("weight must lie between 0 and 1, and distance must not be negative.")
        sample = pooled(self.model.structure, self.run)
        points, kept = emission_points(sample), sample.stationary >= weight
        gaps = np.stack([np.linalg.norm(points - point[:, None], axis=2) for point in points.swapaxes(0, 1)], 1)
        linked = (gaps <= distance) & kept[:, None] & kept[:, :, None]
        for _ in range(self.model.states.bit_length()):
            linked = linked @ linked
        return self._law((kept & (linked.argmax(2) == np.arange(self.model.states))).sum(1))

    def extra_weight(self, states: int | None = None) -> np.ndarray:
        """In each draw, the stationary probability outside the `states` heaviest states; by default `mode` of them."""
        states = self.mode if states is None else whole_number("states", states, 1, self.model.states)
        return np.sort(self.run.stationary)[..., : self.model.states - states].sum(-1)

    @property
    def mixing(self) -> np.ndarray:
        """Each draw's mixing coefficient; see `mixing_coefficient`."""
        check_discrete(self.model, "The mixing coefficient")
        if self.model.structure.chain.varies_by_row or self.model.structure.chain.phases > 1:
            raise InputError("The mixing coefficient needs constant transitions, without covariates or dwell times.")
        return marginals.mixing_of(self.run.theta[..., self.model.rules.move_entries])

    @property
    def verdict(self) -> theory.Verdict:
        """What the theory says this prior does to extra states."""
        return theory.verdict(self.model, self.prior, n=self.n_obs, true_states=self.mode)

    def sample(self, states: int | None = None) -> Sample:
        if states is None and self.overfitted:
            states = self.mode
        if states is not None and states != self.model.states:
            check_has_sweeps(self.model, "Leaving out states")
        if states is not None and not self.occupied[whole_number("states", states, 1, self.model.states)]:
            raise InputError(f"No draw has {states} occupied states.")
        if not self.is_exchangeable:
            if states is not None:
                raise InputError("This model tells its states apart, so none can be left out.")
            return pooled(self.model.structure, self.run).unwrapped()
        if states not in self._samples:
            self._samples[states] = relabel(self.model, self.data, self.run, states).unwrapped()
        return self._samples[states]

    def relabelled(self, function: Function | None = None, *, states: int | None = None) -> Any:
        """The draws of all chains on one leading axis: a dict of parameters, or the values of `function`.

        That is an expression such as `"rate[1] / rate[0]"`, or a JAX function of the parameter dict.
        """
        structure, theta, stationary = self.sample(states)
        if function is None:
            return structure.layout.named(theta)
        if function == "stationary":
            return stationary.copy()
        forms = forms_of(function, structure)
        return compile_forms(list(forms.flat), structure).linearised(structure, theta)[0].reshape(-1, *forms.shape)

    @property
    def params(self) -> Params:
        """The posterior means."""
        return {name: values.mean(0) for name, values in self.relabelled().items()}

    @property
    def stderr(self) -> Params:
        """The posterior standard deviations."""
        return {name: (values - values[0]).std(0) for name, values in self.relabelled().items()}

    def interval(self, function: Function | None = None, *, level: float = 0.95, states: int | None = None) -> Any:
        """Equal-tailed credible intervals, with lower and upper ends on a last axis."""
        check_level(level)

        def ends(values: np.ndarray) -> np.ndarray:
            return np.moveaxis(np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0), 0, -1)

        values = self.relabelled(function, states=states)
        return {name: ends(each) for name, each in values.items()} if function is None else ends(values)

    def smooth(self, *, states: int | None = None, draws: int = 512) -> Any:
        """Each state's probability at each step, averaged over this many draws."""
        structure, theta, _ = self.sample(states).thinned(whole_number("draws", draws, 1)).with_initial()
        laws = partial(over_tiles, partial(decoding.smoothed, structure), data=self.data, states=structure.hidden)
        total = sum(laws(theta[start : start + _TILE], by_step=True).sum(0) for start in range(0, len(theta), _TILE))
        return self.arrangement.as_given(total / len(theta))

    @passes_on("quantiles", "draws", "seed")
    def forecast(self, steps: Any, *, states: int | None = None, parameter_sets: int = 200, **options: Any) -> Any:
        """As `hmmjax.forecast`, averaged over this many draws, and so with the uncertainty of the parameters."""
        from hmmjax.estimation.forecasting.forecasts import forecast_series  # pandas is slow to import

        sample = self.sample(states).thinned(whole_number("parameter_sets", parameter_sets, 1)).with_initial()
        return forecast_series(self.model, sample.structure, sample.theta, self.arrangement, steps, **options)

    def predict(self, draws: int = 200, *, seed: int = 0) -> np.ndarray:
        """A data set from each of some draws, with the data's sequences end to end and their missing values."""
        return self.model.emission.with_labels(checks.replicates(self, draws, seed))

    def predictive_check(
        self, statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None, *, draws: int = 500, seed: int = 0
    ) -> "pd.DataFrame":
        """Statistics of the data beside their posterior predictive 95% ranges and two-sided p-values."""
        return checks.predictive(self, statistics, draws, seed)

    def two_step_distance(self, params: Mapping[str, Any], *, draws: int = 200) -> np.ndarray:
        """For some draws, the L1 distance of the law of two consecutive observations from that under `params`."""
        check_has_sweeps(self.model, "The two-step distance")
        sample = pooled(self.model.structure, self.run).thinned(whole_number("draws", draws, 1))
        return marginals.distances(sample, marginals.as_sample(self.model.emission, params))

    def bernstein_von_mises(self) -> checks.Normality:
        """The draws, centred at the maximum-likelihood estimate and whitened by the observed information."""
        return checks.normality(self)

    def to_arviz(self) -> Any:
        """ArviZ's `DataTree`: the draws and the label-free quantities."""
        try:
            import arviz
        except ImportError:
            raise InputError("The export needs ArviZ: pip install 'hmmjax[arviz]'.") from None
        summaries, draws = label_free(self.model.structure, self.run), self.draws
        if not self.overfitted:
            named = self.relabelled() | {"stationary": self.relabelled("stationary")}
            draws = {name: values.reshape(draws[name].shape) for name, values in named.items()}
        summaries["total_log_likelihood"] = summaries.pop("log_likelihood")  # ArviZ reserves the shorter name.
        groups = {
            "posterior": draws | summaries,
            "sample_stats": {"diverging": self.run.diverged},
            "observed_data": {"y": self.data.values[0]},
        }
        return arviz.from_dict(groups)

    def summary(self, *, level: float = 0.95) -> str:
        return description.summary(self, level)

    @property
    def table(self) -> "pd.DataFrame":
        """Each parameter's `mean`, `sd`, and the `lower` and `upper` ends of its 95% credible interval."""
        return description.table(self)

    def _repr_html_(self) -> str:
        return description.html(self)

    def __repr__(self) -> str:
        return self.summary()
