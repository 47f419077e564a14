"""Likelihood, estimates, information and tests for fully observed paths, from their sufficient statistics.

Information is in the coordinates `initial[:-1]`, then the logarithms of the rates off the diagonal, row by row.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import block_diag
from scipy.special import xlogy

from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.geometry.paths import Statistics, checked, duration
from hmmjax.hypotheses.laws import chi_square
from hmmjax.hypotheses.outcome import HypothesisTest, blank_evidence, refer
from hmmjax.hypotheses.restriction import FEWEST_SEQUENCES
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.exponential import occupation, tilted_exponential
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.parameters import Params, balanced
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

SUBMODELS = ("equal rates", "stationary")


def _moves(states: int) -> np.ndarray:
    return ~np.eye(states, dtype=bool)


def _log_likelihood(params: Params, statistics: Statistics) -> Any:
    """A state that was never visited has NaN rates, and adds nothing."""
    rates = np.nan_to_num(params["intensity"]) * _moves(statistics.time.shape[-1])
    by_move = xlogy(statistics.jumps, rates) - statistics.time[..., None] * rates
    return xlogy(statistics.initial, params["initial"]).sum(-1) + by_move.sum((-2, -1))


def _matching(params: Mapping[str, Any], statistics: Statistics) -> Params:
    params = checked(params)
    if not isinstance(statistics, Statistics) or statistics.time.shape[-1] != len(params["initial"]):
        raise InputError(f"Give the statistics() of paths that have {len(params['initial'])} states.")
    return params


def log_likelihood(params: Mapping[str, Any], statistics: Statistics, *, dominated: bool = False) -> Any:
    """With `dominated`, the log-density against the chain that starts uniformly and has every rate 1."""
    value, states = _log_likelihood(_matching(params, statistics), statistics), statistics.time.shape[-1]
    return value + dominated * (statistics.initial.sum(-1) * np.log(states) + (states - 1) * statistics.time.sum(-1))


@jit_compile
def _log_bridge_slopes(generator: Array, horizon: Array, start: Array, end: Array) -> Array:
    return jax.grad(lambda matrix: jnp.log(tilted_exponential(horizon * matrix)[0][start, end]))(generator)


_occupation = jit_compile(occupation)


def expected_statistics(
    params: Mapping[str, Any], horizon: float, *, ends: tuple[int, int] | None = None
) -> Statistics:
    """Those of one path; with `ends`, given its first and last state."""
    params, horizon = checked(params), duration(horizon)
    generator, states = params["intensity"], len(params["initial"])
    rates = generator * _moves(states)
    with eager_float64():
        if ends is None:
            time = params["initial"] @ np.asarray(_occupation(rates, horizon))
            return Statistics(params["initial"], time, time[:, None] * rates)
        start, end = (whole_number("A state in ends", state, 0, states - 1) for state in ends)
        slopes = np.asarray(_log_bridge_slopes(generator, horizon, start, end))
    if not np.isfinite(slopes).all():
        raise InputError(f"The chain cannot get from state {start} to state {end}.")
    return Statistics(np.eye(states)[start], np.diagonal(slopes), slopes * rates)


def _information(params: Params, statistics: Statistics) -> np.ndarray:
    if not params["initial"].all():
        raise InputError("The information about an initial probability of zero is infinite.")
    if statistics.time.ndim > 1:
        return np.array([_information(params, Statistics(*each)) for each in zip(*statistics, strict=True)])
    curvature = statistics.initial / params["initial"] ** 2
    exposure = (statistics.time[:, None] * params["intensity"])[_moves(len(curvature))]
    return block_diag(np.diag(curvature[:-1]) + curvature[-1], np.diag(exposure))


def observed_information(params: Mapping[str, Any], statistics: Statistics) -> np.ndarray:
    """Minus the Hessian of the log-likelihood."""
    return _information(_matching(params, statistics), statistics)


def expected_information(params: Mapping[str, Any], horizon: float) -> np.ndarray:
    """The Fisher information of one path."""
    return _information(checked(params), expected_statistics(params, horizon))


@jit_compile
@jax.value_and_grad
def _stationary_loss(roots: Array, unit: Array, statistics: Statistics) -> Array:
    """Rates are squares, so that an estimate can be zero."""
    rates = roots.reshape(unit.shape) ** 2 * unit
    law = stationary_law(rates[..., None])[:, 0]
    counts, chances = jnp.r_[statistics.initial, statistics.jumps.ravel()], jnp.r_[law, rates.ravel()]
    return (statistics.time[:, None] * rates).sum() - jnp.where(counts > 0, counts * safe_log(chances), 0.0).sum()


def _stationary_estimate(statistics: Statistics) -> Params:
    from scipy.optimize import minimize

    states = len(statistics.time)
    if not statistics.time.all():
        return {"initial": np.full(states, np.nan), "intensity": np.full((states, states), np.nan)}
    unit, given = _moves(states) / statistics.time[:, None], jax.tree.map(lambda part: part * 1.0, statistics)
    with eager_float64():
        found = minimize(
            lambda roots: jax.device_get(_stationary_loss(roots, unit, given)),
            np.sqrt(statistics.jumps + 0.5).ravel(),
            jac=True,
            options={"gtol": 1e-6},
        )
        rates = found.x.reshape(unit.shape) ** 2 * unit * (1.0 if np.abs(found.jac).max() < 1e-3 else np.nan)
        return {"initial": np.asarray(_stationary(rates[..., None]))[:, 0], "intensity": balanced(rates)}


_stationary = jit_compile(stationary_law)


def estimate(statistics: Statistics, submodel: str | None = None) -> Params:
    """The maximum-likelihood `initial` and `intensity`; NaN where they rest on a state that was never visited.

    Args:
        submodel: `"equal rates"` gives every move one rate. `"stationary"` starts the paths in the stationary law.
    """
    if submodel not in (None, *SUBMODELS):
        raise unknown("submodel", submodel, SUBMODELS)
    if not isinstance(statistics, Statistics):
        raise InputError(f"Give the statistics() of some paths, not a {type(statistics).__name__}.")
    if submodel == "stationary":
        if statistics.time.ndim == 1:
            return _stationary_estimate(statistics)
        each = [_stationary_estimate(Statistics(*parts)) for parts in zip(*statistics, strict=True)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    initial, time, jumps = statistics
    with np.errstate(invalid="ignore"):
        rates = jumps / time[..., None]
        if submodel is not None:
            rates[:] = (jumps.sum((-2, -1)) / time.sum(-1) / (time.shape[-1] - 1))[..., None, None]
    return {"initial": initial / initial.sum(-1, keepdims=True), "intensity": balanced(rates)}


def lrt(statistics: Statistics, submodel: str) -> HypothesisTest:
    """The likelihood-ratio test of `"equal rates"` or `"stationary"`, against a free initial law and free rates."""
    if submodel not in SUBMODELS:
        raise unknown("submodel", submodel, SUBMODELS)
    full, states = estimate(statistics), statistics.time.shape[-1]
    if submodel == "stationary" and statistics.initial.sum(-1).min() < FEWEST_SEQUENCES:
        raise InputError(f"Only the paths' first states can refute stationarity, so it takes {FEWEST_SEQUENCES} paths.")
    statistic = 2 * (_log_likelihood(full, statistics) - _log_likelihood(estimate(statistics, submodel), statistics))
    evidence = blank_evidence(np.atleast_1d(statistic))
    law = chi_square(states - 1 if submodel == "stationary" else states * (states - 1) - 1)
    for index in np.flatnonzero(np.isfinite(evidence.statistic)):
        refer(evidence, index, law)
    return HypothesisTest("Likelihood-ratio test", submodel, evidence, statistics.time.ndim > 1)
