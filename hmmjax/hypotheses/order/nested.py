"""The full likelihood ratio of a model against one with more states, and its parametric bootstrap."""

from dataclasses import replace

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.results import Estimates
from hmmjax.hypotheses.outcome import Evidence, blank_evidence
from hmmjax.hypotheses.resampling import Bootstrap
from hmmjax.hypotheses.restriction import likelihood_ratio
from hmmjax.models.emissions.conditional import Conditional
from hmmjax.models.hmm import HMM
from hmmjax.models.model import Model
from hmmjax.models.parameters import Layout
from hmmjax.optimization.line_search import Status

_CHAIN_FORMULAS = "transition", "initial_formula"


def resized(model: Model, states: int) -> Model:
    """The model with another number of states, if its settings say what that is."""
    if model.is_continuous and (getattr(model, "intensity", None) or model.rules.labels_states):
        raise InputError(
            "In continuous time, states can be counted only if no option names them and there are no covariates."
        )
    if states != model.states and isinstance(model, HMM) and (model.allowed or not isinstance(model.initial, str)):
        raise InputError(
            "allowed= and given initial probabilities fit one number of states only. Give order_test the larger "
            "model as against=."
        )
    if states != model.states and getattr(model, "known", None):
        raise InputError("Known states fix the number of states.")
    if model.emission.is_complete:
        model.check_identifiable(states)
    try:
        return model.with_states(states)
    except InputError as error:
        raise InputError(
            f"The constraints must make sense for every number of states, as 'sd = sd[0]' does. With {states}: {error}"
        ) from None


def larger_model(model: Model, against: int | Model | None) -> Model:
    if not isinstance(against, Model):
        return resized(
            model, model.states + 1 if against is None else whole_number("against", against, model.states + 1)
        )
    if model.is_continuous or against.is_continuous:
        raise InputError("In continuous time, give against= as a number of states.")
    if against.states <= model.states or _unlearned(against) != _unlearned(model):
        raise InputError("against must be a model of the same family and formulas, with more states.")
    learned = {name: getattr(model, name) for name in _CHAIN_FORMULAS if getattr(model, name, None)}
    return replace(against, emission=model.emission, **learned | ({"centre": model.centre} if learned else {}))  # type: ignore[attr-defined]


def _unlearned(model: Model) -> tuple:
    formulas = *model.emission.formulas, *(getattr(model, name, None) for name in _CHAIN_FORMULAS)
    texts = [formula and formula.text for formula in formulas]
    kind = model.emission.title if isinstance(model.emission, Conditional) else type(model.emission)
    return kind, model.emission.lags, model.emission.history, texts, getattr(model, "known", None)


def embedded(thetas: np.ndarray, small: Layout, large: Layout) -> np.ndarray:
    """The same law with more states: copies of the last, which share its probability. NaN where `small` has nothing."""
    parent = np.minimum(np.arange(large.states), small.states - 1)
    share, params = 1 / np.bincount(parent)[parent], small.named(thetas)
    result = np.full((len(thetas), large.size), np.nan)
    for parameter in (each for each in large.parameters if each.name in params):
        value = params[parameter.name][:, parent]
        value = value[:, :, parent] if parameter.is_transition else value
        is_shared = parameter.is_transition or parameter.informed_by != "state"
        result[:, large.indices[parameter.name]] = value * share if is_shared and not parameter.labels else value
    return result


def bootstrap_evidence(
    null: Estimates, alternative: Estimates, bootstrap: Bootstrap
) -> tuple[Evidence, OptimizationResult]:
    """Replicates are fitted with the efforts of the two fits. Also gives the alternative's best maxima."""
    layouts = null.model.structure.layout, alternative.model.structure.layout
    is_patient = alternative.effort.max_iterations >= FitOptions.max_iterations
    endings = [Status.CONVERGED, Status.STALLED, *[Status.ITERATION_LIMIT] * is_patient]

    def ratio(
        data: SequenceBatch, smaller: OptimizationResult, larger: OptimizationResult
    ) -> tuple[np.ndarray, OptimizationResult]:
        start = embedded(smaller.theta, *layouts)
        statistic, larger = likelihood_ratio(alternative.model, data, alternative.effort, larger, smaller, start)
        # A superfluous state often stalls or creeps on its way to an infinite slope. The height that it reached is as
        # good a statistic, and dropping such replicates would drop the larger ones.
        has_ended = np.isin([smaller.status, larger.status], endings).all(0)
        with np.errstate(invalid="ignore"):
            reached = np.maximum(2 * (larger.log_likelihood - smaller.log_likelihood), 0.0)
        return np.where(has_ended, reached, statistic), larger

    def statistic_of(data: SequenceBatch) -> np.ndarray:
        return ratio(data, *(maximize_likelihood(fit.model, data, fit.effort) for fit in (null, alternative)))[0]

    statistic, maxima = ratio(null.data, null.maxima, alternative.maxima)
    evidence = blank_evidence(statistic)
    chosen = np.flatnonzero(np.isfinite(statistic))
    bootstrap.refer(evidence, chosen, statistic_of, null.model.structure, null.maxima.theta, null.data)
    return evidence, maxima
