"""Observed against expected shares of the subjects in each state, over the time since their first rows."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.errors import InputError
from hmmjax.estimation.intervals import check_level, wald
from hmmjax.estimation.panels import continuous_model
from hmmjax.estimation.results import Fit
from hmmjax.kernels.exponential import transitions
from hmmjax.models.continuous.chain import begins, recorded_states
from hmmjax.models.emissions import Observed
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import pad_array
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

if TYPE_CHECKING:
    import pandas as pd

MAX_TIMES = 1000
_GROUPS = 128  # at a time


@partial(jit_compile, static_argnums=0)
def _expected(structure: Structure, theta: Array, time: Array, weights: Array, covariates: Any) -> tuple[Array, Array]:
    """The recorded states' shares, and their Jacobian, from groups with these weights on their first states."""
    chain: Any = structure.chain

    def shares(theta: Array) -> Array:
        params = structure.layout.unpack(theta[:, None])
        rates = chain.rates(params, None if covariates is None else covariates[..., None])[..., 0]
        start = weights.T if chain.start == "conditional" else weights.sum(1) * chain.initial(params)
        law = (start[:, None] * transitions(rates, jnp.full(rates.shape[2], time))).sum((0, 2))
        return law @ params["misclassification"][..., 0] if "misclassification" in params else law

    return shares(theta), lax.map(lambda direction: jax.jvp(shares, (theta,), (direction,))[1], jnp.eye(len(theta))).T


def _observed(fit: Fit, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares at each time, and how many subjects are then followed and not yet absorbed.

    Terminal states get their cumulative incidence. The rest is shared out as the latest states of those followed.
    """
    structure, is_first = fit.model.structure, begins(fit.data)[0]
    terminal, recorded = structure.chain.terminal, recorded_states(structure, fit.data)  # type: ignore[attr-defined]
    time, rows = fit.data.design.time[0], np.arange(len(is_first))  # type: ignore[union-attr]
    # Differences of times carry rounding errors, which must not decide whether a visit is before a given time.
    digits = 11 - int(np.log10(np.abs(time).max() or 1.0))
    clock, times = (time - time[np.maximum.accumulate(rows * is_first)]).round(digits), times.round(digits)
    latest = recorded[np.maximum.accumulate(rows * (is_first | (recorded >= 0)))]
    is_over = np.isin(latest, terminal)
    says_something = ~np.isnan(fit.data.values[0]) | (fit.data.design.kind[0] > 0)  # type: ignore[union-attr]
    is_live = is_first | (says_something & ~np.roll(is_over, 1))  # Rows after absorption say nothing new.
    clock, latest, is_over, is_first = (part[is_live] for part in (clock, latest, is_over, is_first))
    is_last = np.roll(is_first, -1)

    order = np.lexsort((~is_over[is_last], clock[is_last]))
    ends, final, hazard = (
        clock[is_last][order],
        latest[is_last][order],
        is_over[is_last][order] / np.arange(len(order), 0, -1),
    )
    incidence = hazard * np.r_[1.0, np.cumprod(1 - hazard)[:-1]]
    shares, followed = [], []
    for at in times:
        is_current = ~is_over & np.where(is_last, clock == at, (clock <= at) & (at < np.roll(clock, -1)))
        counts = np.bincount(latest[is_current & (latest >= 0)], minlength=structure.states)
        absorbed = np.bincount(final.clip(0), incidence * (ends <= at), structure.states)
        with np.errstate(invalid="ignore"):
            living = (1 - absorbed.sum()) * counts / counts.sum()
        shares.append(np.where(np.isin(np.arange(structure.states), terminal) & (at <= ends[-1]), absorbed, living))
        followed.append(is_current.sum())
    return np.array(shares), np.array(followed)


def prevalence(fit: Fit, times: Any, *, level: float = 0.95) -> "pd.DataFrame":
    """A row for each of `times`, counted from each subject's first row, and each state.

    `expected` keeps each subject's first covariates, and has a Wald interval. `observed` carries states forward from
    the latest visit, so it lags behind the truth where visits are sparse.
    """
    import pandas as pd  # slow to import

    model = continuous_model(fit)
    check_level(level)
    if not isinstance(fit, Fit) or not isinstance(model.emission, Observed):
        raise InputError("Prevalence needs a single fit whose states are recorded: Observed() or Misclassified().")
    try:
        times = np.atleast_1d(np.asarray(times, float))
    except TypeError, ValueError:
        times = np.array([np.nan])
    if times.ndim > 1 or not 0 < len(times) <= MAX_TIMES or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError(f"times must list up to {MAX_TIMES:,} times since the first visit, none of them negative.")
    structure, is_first, covariates = model.structure, begins(fit.data)[0], fit.data.design.covariates  # type: ignore[union-attr]
    firsts = np.flatnonzero(is_first & ~np.roll(is_first, -1))  # A subject seen once has no covariates.
    patterns, group = (
        (None, 0 * firsts) if covariates is None else np.unique(covariates[0, firsts + 1], axis=0, return_inverse=True)
    )
    firsts, group = (np.flatnonzero(is_first), np.zeros(is_first.sum(), int)) if covariates is None else (firsts, group)
    weights = np.zeros((-(-(group.max() + 1) // _GROUPS) * _GROUPS, model.states))
    np.add.at(weights, (group, recorded_states(structure, fit.data)[firsts]), 1 / len(firsts))
    patterns = None if patterns is None else pad_array(patterns, (len(weights), patterns.shape[1]))

    def expected(time: float) -> list[np.ndarray]:
        parts = [slice(start, start + _GROUPS) for start in range(0, len(weights), _GROUPS)]
        found = [
            _expected(structure, fit.maxima.theta[0], time, weights[p], None if patterns is None else patterns[p])
            for p in parts
        ]
        return [np.sum(each, axis=0) for each in zip(*jax.device_get(found), strict=True)]

    with eager_float64():
        values, jacobians = map(np.concatenate, zip(*map(expected, times), strict=True))
    values, stderr = values.clip(0, 1), fit.uncertainty.stderr(jacobians @ fit.uncertainty.entry_slopes)[0]
    ends = wald(values, np.where(values * (1 - values) > 1e-14, stderr, 0.0), 0 * values, 0 * values + 1, level)
    observed, followed = _observed(fit, times)
    return pd.DataFrame(
        {
            "time": times.repeat(model.states),
            "state": list(model.emission.known_levels) * len(times),
            "followed": followed.repeat(model.states),
            "observed": observed.ravel(),
            "expected": values,
            "lower": ends[:, 0],
            "upper": ends[:, 1],
        }
    )
