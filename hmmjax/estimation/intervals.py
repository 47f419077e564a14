"""Confidence intervals for any smooth function of the parameters."""

import warnings
from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.estimation.bootstrap import refitted
from hmmjax.estimation.profile import profile_intervals
from hmmjax.models.forms import Form, apply
from hmmjax.models.parameters import Support
from hmmjax.models.quantities import compile_forms, value_range
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import take

if TYPE_CHECKING:
    from hmmjax.estimation.results import Estimates

METHODS = ("wald", "profile", "bootstrap")


def check_level(level: float) -> None:
    if not (isinstance(level, float) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def wald(values: np.ndarray, stderr: np.ndarray, lower: np.ndarray, upper: np.ndarray, level: float) -> np.ndarray:
    """Symmetric on the logit or log scale where there are bounds, so that the interval stays within them."""
    margin = NormalDist().inv_cdf((1 + level) / 2) * stderr[..., None] * np.array([-1.0, 1.0])
    values, lower, upper = values[..., None], lower[:, None], upper[:, None]
    with np.errstate(all="ignore"):
        bound = np.where(np.isfinite(lower), lower, upper)
        on_log_scale = bound + (values - bound) * np.exp(margin / (values - bound))
        above, below, span = values - lower, upper - values, upper - lower
        on_logit_scale = lower + span / (1 + below / above * np.exp(-margin * span / (above * below)))
    ends = np.select([np.isfinite(span), np.isfinite(bound)], [on_logit_scale, on_log_scale], values + margin)
    return np.where(margin == 0, values, ends)


def _bootstrap(fits: "Estimates", forms: Sequence[Form], level: float, draws: int, seed: int) -> np.ndarray:
    quantities = compile_forms(forms, fits.model.structure)
    ends = np.full((len(fits.data.values), len(forms), 2), np.nan)
    failures = 0
    for index in np.flatnonzero(fits.maxima.status == Status.CONVERGED):
        like = take(fits.data, [index]).trimmed()
        thetas = refitted(fits.model, fits.maxima.theta[index], like, fits.effort, draws, seed)
        failures += draws - len(thetas)
        if len(thetas):
            values = quantities.linearised(fits.model.structure, thetas)[0]
            ends[index] = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf").T
    if failures:
        warnings.warn(f"{failures} bootstrap fits failed and were left out of the intervals.", stacklevel=4)
    return ends


def _profile(
    fits: "Estimates", forms: Sequence[Form], steps: np.ndarray, is_held: np.ndarray, is_flat: np.ndarray, level: float
) -> np.ndarray:
    """A positive parameter that is flat may have run far off, as a t's df does. Its logarithm is profiled instead."""
    layout, forms, steps = fits.model.structure.layout, list(forms), steps.copy()
    positive = {Form({entry: 1.0}): entry for entry in np.flatnonzero(layout.having(Support.POSITIVE)).tolist()}
    in_logs = {
        column: positive[form]
        for column, form in enumerate(forms)
        if form in positive and (is_flat[:, column] & np.isfinite(steps[:, column])).any()
    }
    for column, entry in in_logs.items():
        forms[column] = apply("log", forms[column] - Form({}, layout.lowest[entry]))
        steps[:, column] /= fits.maxima.theta[:, entry] - layout.lowest[entry]
    ends = profile_intervals(fits.model, fits.data, fits.maxima, fits.effort, forms, steps, is_held, level)
    for column, entry in in_logs.items():
        ends[:, column] = layout.lowest[entry] + np.exp(ends[:, column])
    return ends


def intervals(fits: "Estimates", forms: Sequence[Form], method: str, level: float, draws: int, seed: int) -> np.ndarray:
    """An array of shape (data sets, forms, 2)."""
    check_level(level)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if method != "wald" and fits.excess is not None:
        raise InputError(
            f"A {method} interval from a marginal or robust fit would ignore the dependence. Use method='wald'."
        )
    if method == "bootstrap":
        return _bootstrap(fits, forms, level, whole_number("draws", draws, 2), seed)
    values, slopes = fits.uncertainty.slopes(forms)
    stderr, (is_held, _) = fits.uncertainty.stderr(slopes), fits.uncertainty.classify(slopes)
    lower, upper = np.array([value_range(form, fits.model.structure) for form in forms]).T
    ends = wald(values, stderr, lower, upper, level)

    # A Wald interval does not exist on a boundary, so the profile stands in.
    profiled = (is_held if method == "wald" else stderr != 0) & (fits.maxima.status == Status.CONVERGED)[:, None]
    with np.errstate(invalid="ignore"):
        rough = np.nan_to_num(np.linalg.norm(slopes, axis=2), nan=1.0, posinf=1.0)
    steps = np.where(profiled, np.fmin(stderr, 10 * rough), np.nan)
    steps = np.where(profiled & np.isnan(stderr), np.where(rough > 0, rough, 1.0), steps)
    profile = _profile(fits, forms, steps, is_held, np.isnan(stderr), level)
    profile = np.stack([np.minimum(profile[..., 0], values), np.maximum(profile[..., 1], values)], axis=-1)
    return np.where(profiled[..., None], profile, ends)
