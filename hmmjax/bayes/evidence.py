"""The marginal likelihood by sequential Monte Carlo, and Bayes factors for the number of states.

Particles go from the prior to the posterior through powers of the likelihood, and NUTS moves them in between. They
start from the whole prior, so no correction for the k! labellings is needed.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize, special

from hmmjax.bayes import nuts, variates
from hmmjax.bayes.blocks import Simplex
from hmmjax.bayes.notation import Prior
from hmmjax.bayes.priors import check_data, check_model, problem
from hmmjax.bayes.run import check_has_sweeps
from hmmjax.bayes.target import Levels, Target, as_lanes, in_lanes
from hmmjax.data.series import COLUMN_OPTIONS, SequenceBatch, as_series
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.inference.likelihood import total_log_base
from hmmjax.kernels.tiling import get_tile_width
from hmmjax.models.encoding import bind
from hmmjax.models.model import Model
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64
from hmmjax.runtime.threads import map_parallel

if TYPE_CHECKING:
    import pandas as pd

PARTICLES, RUNS = 256, 4
_REMEDY = "Compare such models by select_states or order_test."
LARGEST_SPREAD = 1.0

_KEPT_SHARE = 0.7  # of the effective sample size, at each rise in the power
_MOVES, _DEPTH = 2, 3
_SURPLUS = 64  # draws from the blocks' laws for each particle, where repulsion or inequalities reweight them


class Evidence(NamedTuple):
    """An estimate of the log marginal likelihood."""

    log_evidence: float
    error: float
    """Its Monte Carlo standard error."""
    runs: np.ndarray
    """The estimate of each independent run."""


@jit_compile
def _from_prior(target: Target, streams: Array) -> tuple[Levels, Array]:
    parts = zip(target.blocks.items(), variates.split(streams, len(target.blocks)), strict=True)
    levels = {name: block.sample(each) for (name, block), each in parts}
    return levels, jnp.where(target.violation(levels) > jnp.zeros(len(streams)), -jnp.inf, target.log_repulsion(levels))


@jit_compile
def _log_likelihood(target: Target, levels: Levels) -> Array:
    return target.filtering(target.trellis(levels, target.log_initial(levels)), lambda *_: None)[0]


def _by_tile(function: Callable[..., Any], lanes: int, *arguments: Any) -> Any:
    count = jax.tree.leaves(arguments)[0].shape[-1]
    parts = [function(*in_lanes(arguments, slice(start, start + lanes))) for start in range(0, count, lanes)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, -1), *parts)


def _resample(log_weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    cumulative = np.cumsum(special.softmax(log_weights))
    return np.searchsorted(cumulative, (generator.random() + np.arange(count)) / count * cumulative[-1])


def _next_rise(log_likelihood: np.ndarray, room: float) -> float:
    possible = log_likelihood[np.isfinite(log_likelihood)]

    def surplus(log_rise: float) -> float:
        return 1 / np.sum(special.softmax(np.exp(log_rise) * possible) ** 2) - _KEPT_SHARE * len(possible)

    return room if surplus(np.log(room)) >= 0 else np.exp(optimize.brentq(surplus, -700, np.log(room), xtol=1e-3))


def _at_power(target: Target, power: float) -> Target:
    """A tempered likelihood informs each row as fewer observations would."""
    simplices = {name: block for name, block in target.blocks.items() if isinstance(block, Simplex)}
    tempered = {name: replace(block, row_size=power * np.asarray(block.row_size)) for name, block in simplices.items()}
    return replace(target, blocks=target.blocks | tempered)


def _one_run(target: Target, particles: int, seed: int, number: int) -> float:
    lanes, generator = len(target.lengths), np.random.default_rng([seed, number])
    drawn = variates.streams(seed, 2, [number], particles * (_SURPLUS if target.is_tilted else 1))
    levels, log_tilt = _by_tile(partial(_from_prior, target), lanes, drawn)
    if target.is_tilted:
        if not np.isfinite(log_tilt).any() or 1 / np.sum(special.softmax(log_tilt) ** 2) < particles / 8:
            raise InputError("The repulsion or the inequalities leave too little of the prior to start from.")
        levels = in_lanes(levels, _resample(log_tilt, particles, generator))
    streams, clock = variates.streams(seed, 3, [number], particles), 0
    power, total, step_size, inverse_mass = 0.0, 0.0, 0.1, np.ones(nuts.coordinate_count(target))

    def move(target: Target, levels: Levels, streams: Array, sizes: np.ndarray) -> tuple[Levels, Any, Any]:
        tuning = nuts.Tuning(sizes, np.tile(inverse_mass, (lanes, 1)), _DEPTH, float(power))
        levels, transition = nuts.step(target, levels, streams, clock, tuning)
        return levels, transition.acceptance, np.transpose(transition.gradient)

    while True:
        log_likelihood = np.nan_to_num(
            _by_tile(partial(_log_likelihood, target), lanes, levels), nan=-np.inf, neginf=-np.inf
        )
        if not np.isfinite(log_likelihood).any():
            raise InputError("No draw from the prior makes the data possible. Check the prior and the fixed values.")
        rise = _next_rise(log_likelihood, 1 - power)
        total += special.logsumexp(rise * log_likelihood) - np.log(particles)
        if rise >= 1 - power:
            return total
        power += rise
        levels = in_lanes(levels, _resample(rise * log_likelihood, particles, generator))
        for _ in range(_MOVES):
            sizes, clock = step_size * np.exp(generator.uniform(-0.7, 0.7, particles)), clock + 1
            levels, acceptance, gradient = _by_tile(
                partial(move, _at_power(target, power)), lanes, levels, streams, sizes
            )
            # The mean square gradient is the mean curvature, which the modes of different labellings do not inflate.
            inverse_mass = 1 / np.maximum(np.mean(np.nan_to_num(gradient, posinf=0, neginf=0) ** 2, axis=1), 1e-12)
            step_size *= np.exp(1.5 * (np.nanmean(acceptance) - 0.7))


def evidence_of(
    model: Model, data: SequenceBatch, prior: Prior, particles: int, runs: int, seed: int, number: int = 0
) -> Evidence:
    """For one encoded data set, whose `number` keys its randomness."""
    check_model(model)
    check_data(model, data)
    particles, runs = whole_number("particles", particles, 64, 10**6), whole_number("runs", runs, 2, 1000)
    with eager_float64():
        single = problem(model, data, prior, False, 1, whole_number("seed", seed, 0)).target
        lanes = min(particles, get_tile_width(particles, len(single.values), model.states))
        target, base = jax.device_put(as_lanes([single], lanes)), np.sum(total_log_base(model.emission, data.values))
    run = partial(_one_run, target, -(-particles // lanes) * lanes, seed)
    estimates = base + np.array(map_parallel(run, range(number * runs, (number + 1) * runs)))
    return Evidence(
        float(special.logsumexp(estimates) - np.log(runs)), float(estimates.std(ddof=1) / runs**0.5), estimates
    )


def _warn_if_unsteady(model: Model, found: Evidence) -> Evidence:
    if (spread := found.runs.std(ddof=1)) > LARGEST_SPREAD:
        message = f"With {model.states} states the runs' log evidence spreads by {spread:.1f}. Use more particles."
        warnings.warn(message, stacklevel=3)
    return found


@passes_on(*COLUMN_OPTIONS)
def evidence(
    model: Model,
    data: Any,
    *,
    prior: Prior = None,
    particles: int = PARTICLES,
    runs: int = RUNS,
    seed: int = 0,
    **columns: Any,
) -> Evidence:
    """The log marginal likelihood, from independent runs. The prior and the data are as for `sample_posterior`."""
    check_has_sweeps(model, "The evidence", _REMEDY)
    return _warn_if_unsteady(model, evidence_of(*bind(model, as_series(data, **columns)), prior, particles, runs, seed))


@passes_on(*COLUMN_OPTIONS)
def bayes_factors(
    model: Model,
    data: Any,
    max_states: int | None = None,
    *,
    prior: Prior = None,
    particles: int = PARTICLES,
    runs: int = RUNS,
    seed: int = 0,
    **columns: Any,
) -> "pd.DataFrame":
    """The evidence for 1 to `max_states` states, by default the model's. The other arguments are `evidence`'s.

    `log_bayes_factor` compares each row with the best, and `probability` takes all rows as equally likely a priori.
    """
    import pandas as pd

    counts = range(1, 1 + (model.states if max_states is None else whole_number("max_states", max_states, 1)))
    check_has_sweeps(model, "The evidence", _REMEDY)
    series = as_series(data, **columns)
    bound = [bind(model.with_states(states), series) for states in reversed(counts)][::-1]
    check_model(bound[-1][0])
    found = [_warn_if_unsteady(each[0], evidence_of(*each, prior, particles, runs, seed)) for each in bound]
    values, errors = np.array([each[:2] for each in found]).T
    best = values.argmax()
    return pd.DataFrame(
        {
            "states": counts,
            "log_evidence": values,
            "error": errors,
            "log_bayes_factor": values - values[best],
            "factor_error": np.where(np.arange(len(values)) == best, 0.0, np.hypot(errors, errors[best])),
            "probability": special.softmax(values),
        }
    )
