"""The Wald test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmmjax.errors import InputError
from hmmjax.estimation.results import Estimates, Fits
from hmmjax.hypotheses.boundaries import near_walls
from hmmjax.hypotheses.laws import chi_square, unit_rows
from hmmjax.hypotheses.likelihood_ratio import check_testable
from hmmjax.hypotheses.outcome import HypothesisTest, blank_evidence, refer
from hmmjax.hypotheses.restriction import Restriction
from hmmjax.models.model import Model
from hmmjax.models.quantities import compile_forms

_FEWEST_EFFECTIVE = 40


def two_sided(model: Model, hypothesis: str | Sequence[str]) -> Restriction:
    restriction = Restriction(model, hypothesis)
    if restriction.inequalities or restriction.tested_walls:
        raise InputError(f"{restriction.text} is one-sided or on a boundary, where a Wald test fails. Use lrt.")
    return restriction


def wald_test(fit: Estimates, hypothesis: str | Sequence[str]) -> HypothesisTest:
    """Test smooth equalities by the estimates and their covariance, which for a marginal fit is the sandwich.

    A fit on or near a boundary is refused, and in a batch gets NaN: `lrt` covers it.
    """
    check_testable(fit, hypothesis)
    restriction, local = two_sided(fit.model, hypothesis), fit.uncertainty
    values, slopes = local.slopes(restriction.equalities)
    is_usable = np.isfinite(local.stderr(slopes)).all(1) & ~local.on_boundary.any(1) & ~local.binding.any(1)

    # The null's fit does not enter the statistic. It shows whether the limit law holds.
    effort = replace(fit.effort, starts=1)
    null_maxima = restriction.fit(fit.data, effort, fit.maxima)[1]
    if (layout := fit.model.structure.layout).angles.any():  # The null may lie across the seam.
        thetas = layout.unwrapped(fit.maxima.theta, null_maxima.theta)
        values = compile_forms(restriction.equalities, fit.model.structure).linearised(fit.model.structure, thetas)[0]
    reasons = restriction.irregularities(fit.data, null_maxima)
    reasons[near_walls(restriction, fit.data, null_maxima, effort).any(1) & (reasons == "")] = (
        "a parameter is near a bound"
    )
    if fit.excess is not None:
        is_inflated = np.einsum("rhi,rij,rhj->r", slopes, local.scaled_excess, slopes) > 0
        weights = fit.model.structure.layout.indices["weight"]
        shares, errors = fit.maxima.theta[:, weights], local.entry_stderr[:, weights]
        is_short = (shares * (1 - shares) < _FEWEST_EFFECTIVE * errors**2).any(1)
        reasons[is_inflated & is_short] = f"the data are worth fewer than {_FEWEST_EFFECTIVE} independent states"
    is_usable &= np.isfinite(null_maxima.log_likelihood)
    if not isinstance(fit, Fits) and (reasons[0] or not is_usable[0]):
        cause = reasons[0] or "an estimate is on a boundary or has no standard error"
        raise InputError(f"A Wald test of {restriction.text} would not hold its level: {cause}. Use lrt.")

    rows = np.flatnonzero(is_usable & (reasons == ""))
    values, slopes = values[rows] / np.linalg.norm(slopes[rows], axis=2), unit_rows(slopes[rows])
    precision = np.linalg.pinv(slopes @ local.scaled_covariance[rows] @ slopes.mT, 1e-10, hermitian=True)
    statistic = np.full(len(reasons), np.nan)
    statistic[rows] = np.einsum("ri,rij,rj->r", values, precision, values)
    evidence = blank_evidence(statistic)
    refer(evidence, rows, chi_square(restriction.dimension))
    return HypothesisTest("Wald test", restriction.text, evidence, isinstance(fit, Fits), fit=fit)
