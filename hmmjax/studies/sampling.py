"""The Bayesian procedures of a study. NumPyro loads only if one of them is used."""

import functools
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from hmmjax.data.series import SequenceBatch
from hmmjax.models.model import Model
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.studies.measures import Chunks, Columns, Row, choice_rows, estimator_rows
from hmmjax.studies.procedures import Batch, Estimating, Estimation, Level, Procedure, Truth, without_intervals
from hmmjax.studies.streaming import Mean, Ranked

if TYPE_CHECKING:
    from hmmjax.bayes.posterior import Posterior
    from hmmjax.bayes.sampling import Options

PriorSetting = str | list[str] | dict[str, Any] | None

_AT_ONCE = 64  # posteriors, whose draws are dropped once they are summarised


def _check_prior(model: Model, prior: PriorSetting, overfitted: bool) -> None:
    """On a stand-in for the data, which do not exist yet."""
    from hmmjax.bayes.priors import check_model, check_names, problem
    from hmmjax.bayes.run import has_sweeps
    from hmmjax.runtime.devices import eager_float64

    check_model(model)
    check_names(model, prior)
    if not has_sweeps(model.structure):  # Its priors need the data's times, covariates or lags.
        return
    with eager_float64():
        problem(model, SequenceBatch(np.arange(64.0)[None] % 2, None, np.array([64])), prior, overfitted, 1, 0)


def _choice_row(rule: str, true: int, chunks: Chunks) -> Row:
    """How often the most probable number of states is right. Runs that did not converge are kept, and counted."""
    probability, unconverged = Mean(1), 0
    for columns in chunks:
        probability.add(columns["probability"][:, true - 1 : true].sum(1, keepdims=True))
        unconverged += int((~columns["converged"]).sum())
    (row,) = choice_rows(({rule: 1 + columns["probability"].argmax(1)} for columns in chunks), [true])
    return row | {"probability": float(probability.mean[0]), "unconverged": unconverged}


class _Sampling(Procedure):
    prior: PriorSetting = None
    sampler: str = "auto"
    chains: PositiveInt | None = None
    draws: PositiveInt | None = None
    warmup: PositiveInt = 300
    rungs: PositiveInt | None = None

    @property
    def cost(self) -> int:
        return 32

    def _options(self, seed: int = 0) -> "Options":
        from hmmjax.bayes.sampling import Options

        return Options(self.sampler, self.chains, self.draws, self.warmup, self.rungs, seed)

    def _columns(self, model: Model, posterior: "Posterior") -> Columns:
        rhat, divergent = max(posterior.diagnostics.rhat.values()), posterior.diagnostics.divergent
        return {"converged": posterior.converged, "rhat": rhat, "divergent": divergent}

    def _sample(self, model: Model, batch: Batch, overfitted: bool) -> Columns:
        from hmmjax.bayes.sampling import sample_batch

        rows = []
        for start in range(0, len(batch.numbers), _AT_ONCE):
            data, numbers = take((batch.data, batch.numbers), slice(start, start + _AT_ONCE))
            found = sample_batch(
                model, data, self.prior, self._options(batch.seed), overfitted=overfitted, numbers=numbers
            )
            rows += [{name: np.array([value]) for name, value in self._columns(model, each).items()} for each in found]
        return concatenate(rows)


class PosteriorMeans(_Sampling, Estimating):
    """Bias and RMSE of posterior means, and coverage of credible intervals."""

    quantities: list[str] | None = None
    level: Level = 0.95

    @property
    def _estimation(self) -> Estimation:
        return Estimation(kind="fit", quantities=self.quantities, level=self.level, true=self.true)

    def check(self, model: Model) -> None:
        self._estimation.check(model)
        self._options()
        _check_prior(model, self.prior, overfitted=False)

    def _columns(self, model: Model, posterior: "Posterior") -> Columns:
        texts = dict.fromkeys(self.quantities or model.parameter_names)
        ends = np.concatenate([posterior.interval(text, level=self.level).reshape(-1, 2) for text in texts])
        means = np.concatenate([np.ravel(posterior.relabelled(text).mean(0)) for text in texts])
        return super()._columns(model, posterior) | {"value": means, "lower": ends[:, 0], "upper": ends[:, 1]}

    def run(self, model: Model, batch: Batch) -> Columns:
        return self._sample(model, batch, overfitted=False)

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        return self._estimation.summarise(model, truth, chunks)


class Overfitting(_Sampling):
    """How often the most probable number of occupied states is the true one."""

    def check(self, model: Model) -> None:
        from hmmjax.bayes.run import check_has_sweeps

        check_has_sweeps(model, "The theory of overfitted models")
        self._options()
        _check_prior(model, self.prior, overfitted=True)

    def _columns(self, model: Model, posterior: "Posterior") -> Columns:
        counts = range(1, model.states + 1)
        extra = np.array([np.median(posterior.extra_weight(states)) for states in counts])
        return super()._columns(model, posterior) | {"probability": posterior.occupied[1:], "extra_weight": extra}

    def run(self, model: Model, batch: Batch) -> Columns:
        return self._sample(model, batch, overfitted=True)

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        place = min(truth.model.states, model.states) - 1
        with Ranked(columns["extra_weight"][:, place] for columns in chunks) as extra:
            details = {"extra_weight": extra.median}
        for name in "rhat", "divergent":
            details[name] = float(functools.reduce(np.maximum, (columns[name].max() for columns in chunks)))
        return [_choice_row("mode", truth.model.states, chunks) | details]


class MarginalLikelihood(Estimating):
    """The mean of `evidence` over the data sets."""

    prior: PriorSetting = None
    particles: Annotated[int, Field(ge=64)] = 256
    runs: Annotated[int, Field(ge=2)] = 4

    @property
    def cost(self) -> int:
        return 256

    def _models(self, model: Model) -> list[Model]:
        return [model]

    def check(self, model: Model) -> None:
        from hmmjax.bayes.run import check_has_sweeps

        check_has_sweeps(model, "The evidence")
        for each in self._models(model):
            _check_prior(each, self.prior, overfitted=False)

    def run(self, model: Model, batch: Batch) -> Columns:
        from scipy.special import softmax

        from hmmjax.bayes.evidence import LARGEST_SPREAD, evidence_of

        settings = self.prior, self.particles, self.runs, batch.seed
        found = [
            [evidence_of(each, take(batch.data, [row]), *settings, int(number)) for each in self._models(model)]
            for row, number in enumerate(batch.numbers)
        ]
        values, errors = np.array([[each[:2] for each in row] for row in found]).transpose(2, 0, 1)
        converged = errors.max(1) * self.runs**0.5 <= LARGEST_SPREAD
        return {"log_evidence": values, "error": errors, "probability": softmax(values, 1), "converged": converged}

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        estimates = (without_intervals(each["log_evidence"]) | {"converged": each["converged"]} for each in chunks)
        names = ["log_evidence"]
        return estimator_rows(names, self.as_stated(names, np.array([np.nan])), estimates, np.nan)


class BayesFactors(MarginalLikelihood):
    """How often the evidence is largest at the true number of states, among 1 to the fitted model's."""

    def _models(self, model: Model) -> list[Model]:
        return [model.with_states(states) for states in range(1, model.states + 1)]

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        return [_choice_row("evidence", truth.model.states, chunks)]
