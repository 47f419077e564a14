"""`order_test`."""

from dataclasses import replace
from typing import Any

from hmmjax.data.series import COLUMN_OPTIONS, is_frame, is_table
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.description import counted
from hmmjax.estimation.fitting import fit, fit_many, refit
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.results import Estimates, Fits
from hmmjax.hypotheses.order.chp import check_chp, chp_evidence
from hmmjax.hypotheses.order.marginal import NAMES, marginal_procedure
from hmmjax.hypotheses.order.nested import bootstrap_evidence, larger_model
from hmmjax.hypotheses.outcome import HypothesisTest
from hmmjax.hypotheses.resampling import Bootstrap
from hmmjax.models.encoding import bind, bind_many
from hmmjax.models.model import Model, check_model

SIMULATED = "bootstrap", "chp"
METHODS = (*SIMULATED, *NAMES)


def check_order_test(model: Model, method: str, against: int | Model | None, tuning: dict[str, Any]) -> None:
    """Refuse, before any fit, a method that is not valid for the model or a setting that it would ignore."""
    check_model(model)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method in SIMULATED and tuning:
        raise InputError(f"{next(iter(tuning))} applies only to the marginal tests, not to method={method!r}.")
    if method != "bootstrap" and against is not None:
        raise InputError("against applies only to the bootstrap. The other tests are against any larger number.")
    if method in SIMULATED:
        larger_model(model, against) if method == "bootstrap" else check_chp(model)
    else:
        marginal_procedure(model, method, **tuning)


def _is_batch(model: Model, data: Any) -> bool:
    are_frames = isinstance(data, list | tuple) and bool(data) and is_frame(data[0])
    return is_table(data, model.emission.event_axes) or (are_frames and model.has_design)


def first_fit(model: Model, data: Any, starts: int | None, **options: Any) -> Estimates:
    """Starts must be a count: given values would suit the data, and not the replicates or another model."""
    fitter: Any = fit_many if _is_batch(model, data) else fit
    return fitter(model, data, starts=None if starts is None else whole_number("starts", starts, 1), **options)


def bootstrap_test(null: Estimates, alternative: Estimates, bootstrap: Bootstrap) -> HypothesisTest:
    evidence, maxima = bootstrap_evidence(null, alternative, bootstrap)
    hypothesis = f"{counted(null.model.states, 'state')} against {alternative.model.states}"
    fits = null, replace(alternative, maxima=maxima)
    return HypothesisTest("Likelihood-ratio test", hypothesis, evidence, isinstance(null, Fits), *fits)


def chp_test(null: Estimates, bootstrap: Bootstrap) -> HypothesisTest:
    evidence = chp_evidence(null, bootstrap)
    return HypothesisTest("Carrasco-Hu-Ploberger test", "1 state against more", evidence, isinstance(null, Fits), null)


def marginal_test(model: Model, data: Any, is_batch: bool, method: str, **tuning: Any) -> HypothesisTest:
    """On encoded data."""
    evidence, details = marginal_procedure(model, method, **tuning)(data, is_batch)
    hypothesis = f"{counted(model.states, 'state')} against more"
    return HypothesisTest(NAMES[method], hypothesis, evidence, is_batch, settings=details)


@passes_on(*COLUMN_OPTIONS)
def order_test(
    model: Model,
    data: Any,
    *,
    method: str = "bootstrap",
    against: int | Model | None = None,
    draws: int = 999,
    stop_level: float | None = 0.05,
    starts: int | None = None,
    seed: int = 0,
    max_iterations: int = FitOptions.max_iterations,
    penalty: float | None = None,
    components: int | None = None,
    law_at: str = "penalised",
    **columns: Any,
) -> HypothesisTest:
    """Test `model.states` states against more.

    Args:
        data: As for `fit`, with `column=`, `sequence=`, `time=` and `gaps=`; or a batch, as a two-dimensional
            array, or for a model with covariates as a list of frames.
        method: `"bootstrap"` simulates the full likelihood ratio and suits any model. `"chp"` tests one
            state by a bootstrap that fits only that model. `"modified-lrt"` and `"em-test"` take milliseconds, but
            treat the states as independent, and so have less power where they last.
        against: For the bootstrap, the larger number of states (by default one more), or the larger model.
        draws, stop_level: Either bootstrap stops early once it cannot reject at `stop_level`. None runs every draw.
        starts, seed, max_iterations: For each fit of either bootstrap, to the data and to the replicates alike.
        penalty: For the marginal tests, the constant C in the penalty on the weights.
        components: For the modified test of two states, the alternative's; by default max(4, 1.5 / least weight).
        law_at: The null fit, `"penalised"` or `"unpenalised"`, at which that test's limit law is evaluated.
    """
    given = {"penalty": penalty, "components": components, "law_at": law_at}
    tuning: dict[str, Any] = {name: value for name, value in given.items() if value not in (None, "penalised")}
    check_order_test(model, method, against, tuning)
    if method not in SIMULATED:
        if _is_batch(model, data):
            return marginal_test(*bind_many(model, data, **columns), True, method, **tuning)
        return marginal_test(*bind(model, model.read(data, **columns)), False, method, **tuning)
    bootstrap = Bootstrap(draws, seed, stop_level)
    null = first_fit(model, data, starts, seed=seed, max_iterations=max_iterations, **columns)
    if method == "chp":
        return chp_test(null, bootstrap)
    return bootstrap_test(null, refit(null, larger_model(null.model, against), starts), bootstrap)
