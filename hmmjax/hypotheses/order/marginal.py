"""The tests of order that use only the marginal law. Their limits under independence hold for an HMM too."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.estimation.admissibility import classify_datasets
from hmmjax.hypotheses.laws import ChiBarSquare, chi_square, orthant_weights
from hmmjax.hypotheses.order.conditional import ConditionalTest
from hmmjax.hypotheses.order.em import MAX_ORDER, em_test
from hmmjax.hypotheses.order.family import family_of, has_heavy_ties
from hmmjax.hypotheses.order.modified import Findings, homogeneity, two_against_more
from hmmjax.hypotheses.outcome import Evidence, blank_evidence, refer
from hmmjax.models.emissions.conditional import Conditional
from hmmjax.models.marginal import marginal_model
from hmmjax.models.model import Model
from hmmjax.models.parameters import Support
from hmmjax.optimization.batched_optimizer import get_max_dataset_count
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import map_parallel, split_evenly

NAMES = {"modified-lrt": "Modified likelihood-ratio test", "em-test": "EM-test"}
_PLACES = ("penalised", "unpenalised")

Statistic = Callable[[SequenceBatch], Findings]


def _check_tuning(model: Model, method: str, penalty: float | None, components: int | None, law_at: str) -> None:
    if penalty is not None and not (isinstance(penalty, float | int) and 0 < penalty < math.inf):
        raise InputError(f"penalty must be a positive number, not {penalty!r}.")
    if law_at not in _PLACES:
        raise unknown("law_at", law_at, _PLACES)
    if (components is not None or law_at != "penalised") and (method, model.states) != ("modified-lrt", 2):
        raise InputError("components and law_at apply only to the modified likelihood-ratio test of two states.")
    if components is not None:
        whole_number("components", components, 4, 10**6)


def marginal_procedure(
    model: Model, method: str, penalty: float | None = None, components: int | None = None, law_at: str = "penalised"
) -> Callable[[SequenceBatch, bool], tuple[Evidence, Findings]]:
    """The test as a function of data and of whether they are a batch, if it is valid for the model."""
    _check_tuning(model, method, penalty, components, law_at)
    if not isinstance(model.emission, Conditional):
        return partial(_evidence, model, method, _statistic(model, method, penalty, components, law_at))
    if law_at != "penalised":
        raise InputError("In a regression, the limit law is always taken at the penalised fit. Leave out law_at.")
    return ConditionalTest(model, method, penalty, components).evidence


def _statistic(model: Model, method: str, penalty: float | None, components: int | None, law_at: str) -> Statistic:
    family = family_of(model, method)
    if method == "em-test":
        if model.states > MAX_ORDER:
            raise InputError(f"The EM-test is limited to {MAX_ORDER} states. Use method='bootstrap'.")
        return partial(em_test, family, model.states, penalty)
    if model.states > 2:
        raise InputError(
            "The modified likelihood-ratio test is for one or two states. Use method='em-test' or 'bootstrap'."
        )
    if model.states == 1:
        return partial(homogeneity, family, float(penalty or 1))
    return partial(two_against_more, family, float(penalty or 1), components, law_at == "penalised")


def _evidence(
    model: Model, method: str, statistic: Statistic, data: SequenceBatch, is_batch: bool
) -> tuple[Evidence, Findings]:
    """Also gives the settings that each data set was tested with."""
    count = len(data.values)
    mixture = marginal_model(model).with_states(2 * model.states)
    is_usable = classify_datasets(mixture, data) == Status.RUNNING
    if (mixture.structure.layout.having(Support.SPREAD) & ~mixture.rules.elimination.fixed).any():
        is_usable &= ~has_heavy_ties(data)
    usable = np.flatnonzero(is_usable)
    if not len(usable) and not is_batch:
        raise InputError(
            f"The data have too few observations, or too many ties, for the {method}. Use method='bootstrap'."
        )
    if not len(usable):
        return blank_evidence(np.full(count, np.nan)), {}
    data = data if len(usable) == count else take(data, usable)
    # The frequency table of counts is short, however long the series.
    length, are_counts = data.values.shape[1], model.emission.is_discrete
    most = min(
        get_max_item_count(4 * length) if are_counts else get_max_dataset_count(2 * length),
        max(1, 2000 // 3**model.states),
    )
    found = concatenate(
        map_parallel(lambda part: statistic(take(data, part)), split_evenly(len(usable), most, min_size=8))
    )
    correlations = found.pop("correlations", None)
    details = {name: np.full(count, np.nan) for name in found}
    for name, values in found.items():
        details[name][usable] = values
    evidence = blank_evidence(details.pop("statistic"))
    for position, row in enumerate(usable):
        if correlations is None and np.isfinite(evidence.statistic[row]):
            refer(evidence, row, chi_square(2 * model.states))
        elif correlations is not None and np.isfinite(evidence.statistic[row] + correlations[position].sum()):
            refer(evidence, row, ChiBarSquare(tuple(orthant_weights(np.linalg.inv(correlations[position])))))
    return evidence, details
