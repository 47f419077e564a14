"""The modified likelihood ratio and the EM-test for regressions and autoregressions in which one parameter switches.

They fit the states as if independent, which is the true model if there is one state. With two it still estimates a
regression on covariates that are independent from row to row, but not an autoregression.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.estimation.admissibility import classify_datasets
from hmmjax.estimation.coordinates import find_unmet_equalities
from hmmjax.estimation.maximization import maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.hypotheses.laws import ChiBarSquare
from hmmjax.hypotheses.order.directions import (
    RowDerivatives,
    less_projection,
    orthonormal,
    state_entries,
    switching_directions,
)
from hmmjax.hypotheses.order.em import SHARES, STEPS, penalised_share
from hmmjax.hypotheses.order.family import has_heavy_ties, refusal
from hmmjax.hypotheses.order.modified import Findings
from hmmjax.hypotheses.order.nested import resized
from hmmjax.hypotheses.order.splitting import Mixtures
from hmmjax.hypotheses.outcome import Evidence, blank_evidence, refer
from hmmjax.inference.simulation import replicate
from hmmjax.kernels.arithmetic import FEW_STATES
from hmmjax.models.emissions import Autoregression, Regression
from hmmjax.models.emissions.slopes import Regressors
from hmmjax.models.marginal import QUADRATURE_FAMILIES, with_independent_states
from hmmjax.models.model import Model, check_discrete
from hmmjax.optimization.batched_optimizer import get_max_dataset_count
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.runtime.threads import map_parallel, split_evenly

_SHIFTS = np.array([0.5, -0.5, 1.5, -1.5, 3.0, -3.0])  # in standard errors from one observation
_SIMULATED_ROWS = 8192
_LEAST_VARIATION = 0.15
_MOST_AUTOCORRELATION = 4.0  # in standard errors
_FAULTS = (
    "",
    "the data are too few, have too many ties, or could not be fitted",
    "the square of the switching regressor hardly varies, so switching looks like a larger sd",
    "a covariate is correlated from row to row",
)


class InterceptLaw(NamedTuple):
    """Chen and Li's (2009) limit for a normal location with a common unknown variance."""

    penalty: float

    def tail(self, statistic: float) -> float:
        def chi_square_tail(x: float) -> float:
            return math.erfc(math.sqrt(x / 2))

        uneven = chi_square_tail(statistic - 2 * self.penalty * math.log(2 * sorted(SHARES)[-2]))
        return uneven + (1 - uneven) * chi_square_tail(statistic) / 2

    def __str__(self) -> str:
        return "Chen and Li's limit for a common unknown variance"


def _check_emission(model: Model, method: str) -> None:
    check_discrete(model, f"The method {method!r}")
    emission, others = model.emission, "'chp' or 'bootstrap'" if model.states == 1 else "'bootstrap'"
    if isinstance(emission, Autoregression):
        if model.states > 1:
            raise refusal(method, "independent states cannot estimate an autoregression with several")
        if emission.form == "mean":
            raise refusal(method, "it needs form='intercept'", others)
    elif not (isinstance(emission, Regression) and type(emission.family) in QUADRATURE_FAMILIES):
        raise refusal(method, "it is established for autoregressions, and normal and Poisson regressions", others)
    elif "sd" in dict(emission.effects):
        raise refusal(method, "it does not cover a formula for sd", others)
    if model.states > 1 and (method != "modified-lrt" or model.states > 2):
        valid = "'modified-lrt' or 'bootstrap'" if model.states == 2 else "'bootstrap'"
        raise refusal(method, f"in a regression it cannot test {model.states} states", valid)
    if model.states > 1 and any(getattr(model, name, None) for name in ("transition", "initial_formula")):
        raise refusal(method, "the states depend on covariates")


@dataclass(frozen=True)
class ConditionalTest:
    """Making one refuses a model for which the method is not valid, as far as that is known without the data."""

    model: Model
    method: str
    given_penalty: float | None
    components: int | None

    def __post_init__(self) -> None:
        model, method = self.model, self.method
        _check_emission(model, method)
        resized(model, model.states + 1)
        if (self.components or 0) > FEW_STATES:
            raise InputError(f"In a regression, components must be at most {FEW_STATES}, not {self.components}.")
        if not model.emission.is_complete:
            return
        rules, others = self._mixture(2).rules, "'chp' or 'bootstrap'" if model.states == 1 else "'bootstrap'"
        if rules.others or find_unmet_equalities(rules) or not rules.is_symmetric:
            raise refusal(method, "constraints may only fix parameters in all states, or make them common", others)
        if (count := len(switching_directions(self._mixture(2)))) != 1:
            raise refusal(method, f"{count} parameters switch, and all but one must be listed in common", others)
        if model.states > 1 and (self._is_intercept or self._is_spread):
            raise refusal(method, "against three states, it needs a known sd or a switching slope")
        if self._is_intercept and method != "em-test":
            raise refusal(method, "the intercept switches and sd is unknown", f"'em-test', {others}")

    def _mixture(self, states: int) -> Model:
        return with_independent_states(self.model).with_states(states)

    @cached_property
    def _direction(self) -> np.ndarray:
        """Among one state's entries."""
        return np.abs(switching_directions(self._mixture(2))[0])

    @cached_property
    def _free_sd(self) -> np.ndarray:
        single = self._mixture(1)
        return (single.structure.layout.spreads & ~single.rules.elimination.fixed)[state_entries(single)[0]]

    @property
    def _is_spread(self) -> bool:
        return bool(self._direction @ self._free_sd)

    @property
    def _is_intercept(self) -> bool:
        """With an unknown sd, whose score is the intercept's second derivative."""
        return bool(self._direction[0] and self._free_sd.any())

    @property
    def penalty(self) -> float:
        """A few large values of a regressor can pass for a rare state with its own slope, so that costs more."""
        return float(self.given_penalty or (1 if self._direction[0] or self._is_spread else 3))

    def _by_state(self, model: Model, datasets: int) -> np.ndarray:
        """The switching direction of each state, in `theta`."""
        directions = np.zeros((datasets, model.states, model.structure.layout.size))
        directions[:, np.arange(model.states)[:, None], state_entries(model)] = self._direction
        return directions

    def _split(self, parents: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Starts from the entries that each component inherits, its shift and its weight, which broadcast."""
        moves = shifts[..., None] * self._direction
        entries = parents * np.exp(moves / np.where(self._free_sd, parents, np.inf)) + moves * ~self._free_sd
        mixture = self._mixture(entries.shape[-2])
        starts = np.zeros((*entries.shape[:-2], mixture.structure.layout.size))
        starts[..., state_entries(mixture)], starts[..., mixture.structure.layout.indices["weight"]] = entries, weights
        return starts

    def _one_against_two(self, data: SequenceBatch, parent: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The highest penalised log-likelihood."""
        minor = np.array(SHARES)[:, None, None]
        shifts = step[:, None, None, None] * _SHIFTS[:, None] * np.where([True, False], 1.0, -minor / (1 - minor))
        starts = self._split(parent[:, None, None, None], shifts, np.where([True, False], minor, 1 - minor))
        # A common sd is counted in both states, which makes up Chen and Li's weight of one.
        weight = 0.5 if self._is_intercept else 0.25 if self._is_spread else None
        mixtures = Mixtures(self._mixture(2), data, self.penalty, weight and (weight, parent[:, self._free_sd]))  # type: ignore[arg-type]
        if self.method == "modified-lrt":
            jobs = mixtures.best(starts.reshape(len(starts), -1, starts.shape[-1]))
            return mixtures.log_likelihood(jobs) + self.penalty * np.log(4 * mixtures.weights(jobs).prod(1))
        jobs = mixtures.best(starts, holds_weights=True)
        for _ in range(STEPS):
            members = jobs.progress.accepted.report.occupancy.total
            share = penalised_share(members[:, 0], members.sum(1), self.penalty)
            jobs = mixtures.reweighted(jobs, np.c_[share, 1 - share])
        values = mixtures.log_likelihood(jobs) + self.penalty * np.log(2 * mixtures.weights(jobs).min(1))
        return np.fmax.reduce(values.reshape(len(starts), -1), axis=1)

    def _splitting_scores(self, thetas: np.ndarray, data: SequenceBatch) -> tuple[np.ndarray, np.ndarray]:
        """At a fit of two: the information in each state's direction, and the correlation of the scores for a split.

        Both are expectations given the covariates, from simulated copies. The data's own averages are too rough.
        """
        mixture, count = self._mixture(2), len(thetas)
        copies = -(-_SIMULATED_ROWS // data.values.shape[1])
        thetas, like = take((thetas, data), np.arange(count).repeat(copies))
        drawn = replicate(mixture.structure, thetas, like, np.tile(np.arange(copies), count)[:, None], 0)
        rows, directions = RowDerivatives(mixture, thetas, drawn), self._by_state(mixture, count * copies)

        def joined(columns: np.ndarray) -> np.ndarray:
            return (
                columns.reshape(count, copies, *columns.shape[1:]).swapaxes(1, 2).reshape(count, columns.shape[1], -1)
            )

        slopes, bends = map(joined, rows.second(directions, directions))
        residuals = less_projection(slopes**2 + bends, orthonormal(joined(rows.scores()))[0])
        correlation = residuals.prod(1).sum(1) / np.linalg.norm(residuals, axis=2).prod(1)
        return (slopes**2).sum(2) / copies, np.clip(correlation, -1, 1)

    def _against_more(self, data: SequenceBatch, total: int, null: tuple[np.ndarray, ...]) -> np.ndarray:
        """The log-likelihood at the penalised maximum, with each null state spread over about its share of `total`."""
        parents, weights, steps = null
        held = np.clip(np.round(total * weights[:, :1]) + np.array([-1, 0, 1]), 1, total - 1)[:, :, None, None]
        slot, datasets = np.arange(total), np.arange(len(parents))[:, None, None, None]
        owner = (slot >= held).astype(int)
        size = np.where(owner, total - held, held)
        place = (2 * (slot - owner * held) + 1) / size - 1
        shifts = place * np.array([0.5, 1.5])[:, None] * steps[datasets, owner]
        starts = self._split(parents[datasets, owner], shifts, weights[datasets, owner] / size)
        mixtures = Mixtures(self._mixture(total), data, self.penalty)
        starts = np.concatenate([starts.reshape(len(starts), -1, starts.shape[-1]), mixtures.usual_starts(4)], axis=1)
        return mixtures.log_likelihood(mixtures.best(starts))

    def _two_against_more(self, data: SequenceBatch) -> Findings:
        mixtures = Mixtures(self._mixture(2), data, self.penalty)
        jobs = mixtures.best(mixtures.usual_starts(8))
        # The simulated scores depend on the labels, which rounding would otherwise choose among equally good starts.
        order = mixtures.model.rules.sorting(thetas := mixtures.thetas(jobs))
        thetas = np.take_along_axis(thetas, mixtures.model.structure.layout.permutation(order), 1)
        occupancy = jobs.progress.accepted.report.occupancy.total
        weights, occupancy = (np.take_along_axis(part, order, 1) for part in (mixtures.weights(jobs), occupancy))
        information, correlation = self._splitting_scores(thetas, data)
        steps = np.sqrt(occupancy / information)
        totals = np.clip(np.floor(1.5 / weights.min(1)) if self.components is None else self.components, 4, FEW_STATES)
        totals, larger = totals + np.zeros(len(thetas)), np.full(len(thetas), np.nan)
        null = thetas[:, state_entries(mixtures.model)], weights, steps
        for total in np.unique(totals[np.isfinite(totals)]):
            rows = np.flatnonzero(totals == total)
            larger[rows] = self._against_more(take(data, rows), int(total), take(null, rows))
        return {
            "statistic": 2 * (larger - mixtures.log_likelihood(jobs)),
            "components": totals,
            "mixing_weight": np.arccos(correlation) / (2 * np.pi),
        }

    def _findings(self, data: SequenceBatch) -> Findings:
        single, count = resized(self.model, 1).for_sequences(data.first is not None), len(data.values)
        null, directions = maximize_likelihood(single, data, FitOptions(1)), self._by_state(single, count)
        is_enough = classify_datasets(self._mixture(2 * self.model.states), data) == Status.RUNNING
        is_enough &= ~(has_heavy_ties(data) & self._free_sd.any())
        fault = np.where(is_enough & (null.status == Status.CONVERGED), 0, 1)
        with np.errstate(all="ignore"):
            bends = RowDerivatives(single, null.theta, data).second(directions, directions)[1, :, 0]
            observed = single.structure.observed(data)
            step = np.sqrt(-observed / bends.sum(1))
            if self._free_sd.any() and not (self._is_intercept or self._is_spread):
                fault[(fault == 0) & (1 - bends.sum(1) ** 2 / (observed * (bends**2).sum(1)) < _LEAST_VARIATION)] = 2
        if self.model.states > 1:
            inputs = Inputs.of_batch(data)
            table = Regressors.of(inputs.predictors, inputs.scored(0)).standard
            products = np.abs((table[:, 1:] * table[:, :-1]).sum(1)).max(1)
            fault[(fault == 0) & (products > _MOST_AUTOCORRELATION * np.sqrt(observed))] = 3

        findings = {name: np.full(count, np.nan) for name in ("statistic", "components", "mixing_weight")}
        if len(rows := np.flatnonzero(fault == 0)):
            data, null = take((data, null), rows)
            if self.model.states > 1:
                found = self._two_against_more(data)
            else:
                highest = self._one_against_two(data, null.theta[:, state_entries(single)[0]], step[rows])
                found = {"statistic": 2 * (highest - null.log_likelihood), "components": np.full(len(rows), 2.0)}
            for name, values in found.items():
                findings[name][rows] = values
        return findings | {"fault": fault}

    def _law(self, mixing_weight: float) -> Any:
        if self.model.states > 1:
            return ChiBarSquare((0.5 - mixing_weight, 0.5, mixing_weight))
        return InterceptLaw(self.penalty) if self._is_intercept else ChiBarSquare((0.5, 0.5))

    def evidence(self, data: SequenceBatch, is_batch: bool) -> tuple[Evidence, Findings]:
        """Also gives the settings. A data set that the limit law does not cover is refused, or in a batch fails."""
        count, length = data.values.shape[:2]
        parts = split_evenly(count, min(128, get_max_dataset_count(2 * length, data.width)), min_size=8)
        found = concatenate(map_parallel(lambda part: self._findings(take(data, part)), parts))
        if (fault := found.pop("fault")[0]) and not is_batch:
            raise InputError(f"The {self.method} is not valid here: {_FAULTS[fault]}. Use method='bootstrap'.")
        evidence = blank_evidence(found.pop("statistic"))
        weights = found["mixing_weight"] if self.model.states > 1 else np.nan_to_num(found.pop("mixing_weight"))
        for row in np.flatnonzero(np.isfinite(evidence.statistic + weights)):
            refer(evidence, row, self._law(float(weights[row])))
        return evidence, {"penalty": np.full(count, self.penalty)} | found
