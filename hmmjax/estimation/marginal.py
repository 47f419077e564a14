"""Estimating the marginal mixture of dependent data by the likelihood under independence.

The estimator's covariance is the inverse information plus an excess that the dependence causes.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from hmmjax.data.series import COLUMN_OPTIONS
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.fitting import fit_either, refit
from hmmjax.estimation.results import Estimates
from hmmjax.inference.tiles import over_tiles
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.visits import visit_covariance
from hmmjax.models.hmm import HMM
from hmmjax.models.marginal import marginal_model, row_scores
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure, Theta
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import split_evenly

COVARIANCES = ("model", "hac")


@partial(jit_compile, static_argnums=0)
def _visit_covariance(structure: Structure, theta: Theta, rows: Rows) -> Array:
    return visit_covariance(*structure.trellis(theta)[:2], rows)


def excess_from_visits(mixture: Structure, weights: np.ndarray, visits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Dependence reaches the estimates only through the share of visits to each state, and so only the weights."""
    multinomial = weights[:, None] * (np.eye(mixture.states) - weights[..., None])
    excess, index = np.zeros((len(weights), mixture.layout.size, mixture.layout.size)), mixture.layout.indices["weight"]
    excess[:, index[:, None], index] = (visits / counts[:, None, None] - multinomial) / counts[:, None, None]
    return excess


def _model_based(model: Model, marginal: Estimates) -> np.ndarray:
    data, mixture = marginal.data, marginal.model.structure
    chain = refit(marginal, model, marginal.effort.starts)
    visits = over_tiles(partial(_visit_covariance, chain.model.structure), chain.maxima.theta, data, model.states)
    visits[chain.maxima.status != Status.CONVERGED] = np.nan
    weights = marginal.maxima.theta[:, mixture.layout.indices["weight"]]
    return excess_from_visits(mixture, weights, visits, np.maximum(data.observed, 1))


def _bartlett(scores: np.ndarray, lags: int) -> np.ndarray:
    """The Newey-West covariance of the scores' total, as the mean square of their moving sums."""
    totals = np.cumsum(np.pad(scores, ((lags + 1, lags), (0, 0))), axis=0)
    sums = totals[lags + 1 :] - totals[: -lags - 1]
    return sums.T @ sums / (lags + 1)


def _from_autocovariances(marginal: Estimates, lags: int | None) -> np.ndarray:
    data, mixture, basis = marginal.data, marginal.model.structure, marginal.model.rules.elimination.basis
    widths = np.minimum(np.sqrt(data.lengths).astype(int) // 2 if lags is None else lags, data.lengths)
    meat = []
    for part in split_evenly(len(widths), get_max_item_count(4 * data.values.shape[1] * len(basis))):
        thetas, batch = take((marginal.maxima.theta, data), part)
        scores = over_tiles(partial(row_scores, mixture), thetas, batch, mixture.states, by_step=True)
        meat += [_bartlett(rows @ basis, width) for rows, width in zip(scores, widths[part], strict=True)]
    bread = marginal.uncertainty.inverse_information
    return basis @ (bread @ np.array(meat) @ bread - bread) @ basis.T


def check_marginal(model: Model, covariance: str) -> Model:
    """The mixture to fit, if this covariance is available for the model."""
    if covariance not in COVARIANCES:
        raise unknown("covariance", covariance, COVARIANCES)
    if not isinstance(model, HMM):
        raise InputError("A marginal fit needs an HMM. Independent observations from a Mixture need only fit.")
    mixture = marginal_model(model)
    if model.rules.labels_states:
        raise InputError("The mixture cannot see the labels that allowed= or initial= give the states. Add order_by=.")
    return mixture


def with_sandwich(model: Model, marginal: Estimates, covariance: str, lags: int | None = None) -> Any:
    """The mixture's fit, with the covariance that it has when the data come from `model`."""
    if lags is not None and covariance != "hac":
        raise InputError("lags applies only to covariance='hac'.")
    if covariance == "model":
        return replace(marginal, excess=_model_based(model, marginal))
    lags = None if lags is None else whole_number("lags", lags, 0)
    return replace(marginal, excess=_from_autocovariances(marginal, lags))


@passes_on(*COLUMN_OPTIONS, "starts", "seed", "max_iterations", "tolerance", "optimiser")
def fit_marginal(model: Model, data: Any, *, covariance: str = "model", lags: int | None = None, **options: Any) -> Any:
    """Fit an HMM's marginal mixture as if the data were independent, with standard errors that allow for dependence.

    The result is a `Fit` of a `Mixture`, whose `weight` is the share of time in each state, or a `Fits` for a
    two-dimensional array of data sets. `lrt` and `wald_test` adjust to the dependence too. Constraints that involve
    the chain do not apply to the mixture.

    Args:
        covariance: `"model"` takes the dependence from a fit of the HMM. `"hac"` takes it from the autocovariances
            of the scores, which assumes less but is too small for a persistent chain.
        lags: For `"hac"`, the Bartlett kernel's last lag; by default half the root of the length.
        options: As for `fit`.
    """
    return with_sandwich(model, fit_either(check_marginal(model, covariance), data, **options), covariance, lags)
