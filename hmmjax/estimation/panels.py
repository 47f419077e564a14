"""What a fit in continuous time implies, with intervals, and its covariance under clustering."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hmmjax.errors import InputError, passes_on
from hmmjax.estimation.results import Estimate, Estimates
from hmmjax.inference.likelihood import row_scores
from hmmjax.inference.tiles import over_tiles
from hmmjax.inference.windows import whole_sequences
from hmmjax.models.continuous.model import ContinuousHMM
from hmmjax.models.expressions import over_horizon
from hmmjax.runtime.arrays import take
from hmmjax.runtime.threads import map_parallel

FEWEST_CLUSTERS = 20


def continuous_model(fit: Estimates) -> ContinuousHMM:
    if not isinstance(fit, Estimates) or not isinstance(fit.model, ContinuousHMM):
        raise InputError("The first argument must be the fit of a ContinuousHMM.")
    return fit.model


def _centred(model: ContinuousHMM, at: Mapping[str, Any] | None) -> np.ndarray:
    if at is None:
        return np.zeros(0)
    import pandas as pd  # slow to import

    columns = model.intensity.columns if model.intensity else []
    if not isinstance(at, Mapping) or set(at) != set(columns) or any(map(np.ndim, at.values())):
        raise InputError(f"at must give one value for each of the formula's columns: {', '.join(columns) or 'none'}.")
    return model.intensity.matrix(pd.DataFrame([at]))[0] - model.centre if columns else np.zeros(0)


def _quantity(fit: Estimates, name: str, horizon: float, at: Any, options: dict[str, Any]) -> Estimate:
    model = continuous_model(fit)
    forms = over_horizon(name, model.structure, horizon, *_centred(model, at))
    return fit.estimate_array(forms[:, 0] if name == "sojourn" else forms, **options)


@passes_on("method", "level", "draws", "seed")
def transition_probabilities(
    fit: Estimates, horizon: float, *, at: Mapping[str, Any] | None = None, **options: Any
) -> Estimate:
    """Entry `[i, j]` is the probability of being in state j a time `horizon` after being in state i.

    Args:
        at: The covariates, held constant, such as `{"age": 50, "sex": "F"}`; by default the model's `centre`.
        options: Those of `confint`: `method`, `level`, `draws` and `seed`.
    """
    return _quantity(fit, "transition", horizon, at, options)


@passes_on("method", "level", "draws", "seed")
def time_in_states(fit: Estimates, horizon: float, *, at: Mapping[str, Any] | None = None, **options: Any) -> Estimate:
    """Entry `[i, j]` is the expected time in state j, up to `horizon`, from a start in state i."""
    return _quantity(fit, "time_in_state", horizon, at, options)


@passes_on("method", "level", "draws", "seed")
def sojourn_times(fit: Estimates, *, at: Mapping[str, Any] | None = None, **options: Any) -> Estimate:
    """The mean length of one stay in each state; infinite for an absorbing one."""
    return _quantity(fit, "sojourn", 0.0, at, options)


@passes_on("method", "level", "draws", "seed")
def hazard_ratios(fit: Estimates, **options: Any) -> dict[str, Estimate]:
    """For each term of the formula, the factor by which one unit of it multiplies each intensity."""
    if (formula := continuous_model(fit).intensity) is None:
        raise InputError("The model has no covariates. Give it a formula, such as intensity='~ age'.")
    ratios = fit.estimate("hazard_ratio", **options)
    return {term: take(ratios, (..., place)) for place, term in enumerate(formula.names)}


def cluster_robust[AnyFit: Estimates](fit: AnyFit) -> AnyFit:
    """The same fit with the sandwich covariance, which holds if subjects are independent but the model is wrong."""
    model, counts = continuous_model(fit), fit.data.sequences
    if counts.min() < (fewest := max(FEWEST_CLUSTERS, 2 * model.degrees_of_freedom)):
        raise InputError(f"Robust standard errors need at least {fewest} subjects here, not {counts.min()}.")
    basis, thetas = model.rules.elimination.basis, fit.maxima.theta

    def outer_products(theta: np.ndarray, piece: Any) -> np.ndarray:
        scores = over_tiles(partial(row_scores, model.structure, basis.T), theta[None], piece, model.states, True)[0]
        by_subject = np.add.reduceat(scores, np.r_[0, 1 + np.flatnonzero(piece.first[0, 1:])])
        return by_subject.T @ by_subject

    meat = np.array(
        [
            np.sum(map_parallel(partial(outer_products, theta), whole_sequences(take(fit.data, [index]))), axis=0)
            for index, theta in enumerate(thetas)
        ]
    )
    bread = replace(fit, excess=None).uncertainty.inverse_information
    sandwich = bread @ meat @ bread * (counts / (counts - 1))[:, None, None]
    return replace(fit, excess=basis @ (sandwich - bread) @ basis.T)
