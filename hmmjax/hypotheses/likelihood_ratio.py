"""The likelihood-ratio test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError, passes_on, unknown
from hmmjax.estimation.maximization import maximize_likelihood
from hmmjax.estimation.results import Estimates, Fits
from hmmjax.hypotheses.boundaries import near_walls, refer_to_limits
from hmmjax.hypotheses.outcome import HypothesisTest, blank_evidence
from hmmjax.hypotheses.resampling import Bootstrap
from hmmjax.hypotheses.restriction import Restriction
from hmmjax.models.marginal import check_marginal_quantities
from hmmjax.models.model import as_texts
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import take

METHODS = ("auto", "asymptotic", "bootstrap")


def check_testable(fit: Estimates, hypothesis: str | Sequence[str]) -> None:
    if not isinstance(fit, Estimates):
        raise InputError(f"The first argument must be the result of fit or fit_many, not a {type(fit).__name__}.")
    if not isinstance(fit, Fits) and not fit.converged:
        raise InputError("The fit did not converge, so it cannot be tested.")
    if fit.excess is not None:
        check_marginal_quantities(as_texts(hypothesis))


@passes_on()
def lrt(
    fit: Estimates,
    hypothesis: str | Sequence[str],
    *,
    method: str = "auto",
    draws: int = 999,
    seed: int = 0,
    stop_level: float | None = 0.05,
) -> HypothesisTest:
    """Test a hypothesis against the fitted model, with a null law that is valid for it.

    Args:
        fit: The result of `fit`, `fit_many` or `fit_marginal`.
        hypothesis: A constraint such as `"rate[0] = 0"`, a list of constraints that all hold, or `"unimodal"`.
        method: `"auto"` takes the limit law (chi-square, or chi-bar-square on a boundary) where it is accurate,
            and otherwise the parametric bootstrap. `"asymptotic"` takes the limit law or refuses, and `"bootstrap"`
            always simulates.
        draws, seed: For the bootstrap.
        stop_level: The bootstrap stops once it cannot reject at this level. None runs every draw.
    """
    check_testable(fit, hypothesis)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if fit.excess is not None and method == "bootstrap":
        raise InputError("A bootstrap would ignore what a marginal or robust fit allows for. Test the plain fit.")
    method = method if fit.excess is None else "asymptotic"
    bootstrap, restriction = Bootstrap(draws, seed, stop_level), Restriction(fit.model, hypothesis)
    model, data = fit.model, fit.data
    effort = replace(fit.effort, starts=fit.effort.starts or None)
    statistic, null_maxima, maxima = restriction.fit(data, effort, fit.maxima)
    if not isinstance(fit, Fits) and null_maxima.status[0] == Status.INFEASIBLE:
        raise InputError(f"No parameters were found that satisfy {restriction.text}.")

    evidence = blank_evidence(statistic)
    evidence.pvalue[statistic == np.inf] = 0.0
    evidence.law[statistic == np.inf] = "the data being impossible under the hypothesis"
    exists = np.isfinite(statistic)
    reasons = np.where(exists, restriction.irregularities(data, null_maxima), "")
    if method == "asymptotic" and not isinstance(fit, Fits) and reasons[0]:
        raise restriction.refusal(reasons[0])
    is_regular = exists & (reasons == "") & (method != "bootstrap")
    if fit.excess is not None:
        is_regular &= np.isfinite(fit.excess).all((1, 2))
    near, positive = (
        np.zeros((len(statistic), len(restriction.other_walls)), bool),
        is_regular & (evidence.statistic > 0),
    )
    if positive.any():
        near[positive] = near_walls(restriction, *take((data, null_maxima), positive), effort)
    if method == "auto" and restriction.has_slow_limit:
        is_regular &= ~positive | near.any(1)  # Near an untested bound, it is the bootstrap that fails.
    if is_regular.any():
        marginal = None if fit.excess is None else fit
        refer_to_limits(evidence, np.flatnonzero(is_regular), restriction, data, null_maxima, near, marginal)

    def statistic_of(simulated: SequenceBatch) -> np.ndarray:
        return restriction.fit(simulated, effort, maximize_likelihood(model, simulated, effort))[0]

    if method != "asymptotic":
        chosen = np.flatnonzero(exists & ~is_regular)
        bootstrap.refer(evidence, chosen, statistic_of, model.structure, null_maxima.theta, data)
    unknown_excess = None if fit.excess is None else fit.excess * np.nan
    return HypothesisTest(
        "Likelihood-ratio test"
        if fit.excess is None
        else f"{'Marginal' if fit.is_marginal else 'Robust'} likelihood-ratio test",
        restriction.text,
        evidence,
        isinstance(fit, Fits),
        null_fit=replace(fit, model=restriction.null, maxima=null_maxima, effort=effort, excess=unknown_excess),
        fit=fit if maxima is fit.maxima else replace(fit, maxima=maxima),
    )
