"""Penalised mixtures on frequency tables, so that the cost follows the number of distinct values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.estimation.coordinates import compute_scaling
from hmmjax.estimation.initialization import create_starts
from hmmjax.estimation.objective import tabulate_frequencies
from hmmjax.hypotheses.order.family import Family
from hmmjax.kernels.arithmetic import sum_states
from hmmjax.kernels.mixture import mixture_pass
from hmmjax.kernels.rows import Rows
from hmmjax.models.model import Mixture
from hmmjax.optimization.batched_optimizer import BatchedOptimizer, Jobs
from hmmjax.optimization.line_search import Evaluation, create_progress
from hmmjax.optimization.step_rules import get_default_rule
from hmmjax.runtime.arrays import take

SCREENING, FINAL = 1e-5, 1e-12
_MAX_EVALUATIONS = 2000


class Components(NamedTuple):
    """Mixtures, with the components on the last axis. A weight of zero leaves its slot unused."""

    weight: Any
    location: Any
    spread: Any
    """Ones, unless the family's spreads are free."""


class Penalties(NamedTuple):
    """Numbers that broadcast against the components."""

    low: Any
    high: Any
    """The bounds of each location."""
    weight: Any = 0.0
    """Multiplies the logarithm of each weight."""
    spread: Any = 0.0
    spread_centre: Any = 1.0


class Solution(NamedTuple):
    components: Components
    log_likelihood: Any
    """Less the part that depends on the data alone."""
    penalised: Any
    members: Any
    """The expected number of observations from each component."""
    slopes: Any
    """The log-likelihood's gradient in the locations and in the spreads."""


@dataclass(frozen=True)
class _Objective:
    family: Family
    group: int
    """So many neighbouring components keep the ratios of their starting weights."""

    def _sums(self, weight: Array, location: Array, spread: Array, table: Rows) -> tuple[Array, Array, tuple]:
        emission = self.family.emission
        coefficients, pull_back = jax.vjp(
            lambda *free: emission.coefficients(self.family.params(*free)), location, spread
        )

        def log_density(coefficients: Any, y: Array) -> Array:
            return emission.log_density(coefficients, jnp.where(y == y, y, emission.placeholder))

        log_likelihood, (members, _), slopes = mixture_pass(log_density, weight, coefficients, table)
        return log_likelihood, members, pull_back(slopes)

    def __call__(self, point: Array, settings: tuple[Components, Penalties], shared: None, rows: Rows) -> Evaluation:
        start, penalties = settings
        slots, width = len(start.weight), penalties.high - penalties.low
        logit, angle, log_spread = jnp.split(point, [slots // self.group, slots // self.group + slots])
        weight = start.weight * jnp.repeat(jnp.exp(logit), self.group, axis=0)
        weight /= sum_states(weight)
        # As a squared sine, a location reaches its bounds at an ordinary stationary point.
        location, slope = penalties.low + width * jnp.sin(angle) ** 2, width * jnp.sin(2 * angle)
        spread = start.spread * jnp.exp(log_spread) if self.family.has_free_spread else start.spread
        log_likelihood, members, slopes = self._sums(weight, location, spread, rows)

        pressure = (penalties.spread_centre / spread) ** 2
        rewards = penalties.weight * jnp.log(jnp.where(weight > 0, weight, 1.0))
        penalised = log_likelihood + sum_states(rewards - penalties.spread * (pressure - jnp.log(pressure) - 1))
        counts = members + penalties.weight

        def by_group(terms: Array) -> Array:
            return sum_states(terms.reshape(-1, self.group, terms.shape[1]).swapaxes(0, 1))

        ascent = [by_group(counts - sum_states(counts) * weight), slopes[0] * slope]
        precision = (slope / jnp.maximum(self.family.sd(location, spread), 1e-150)) ** 2
        information = [by_group(counts) + 1, (members + 1) * precision + 4 * jnp.abs(slopes[0] * width) + 4]
        if self.family.has_free_spread:
            ascent.append(slopes[1] * spread + 2 * penalties.spread * (pressure - 1))
            information.append(2 * members + 4 * penalties.spread * pressure + 1)
        solution = Solution(Components(weight, location, spread), log_likelihood, penalised, members, slopes)
        return Evaluation(-penalised, -jnp.concatenate(ascent), jnp.concatenate(information) ** -0.5, solution)


def best_of(solutions: Solution, values: np.ndarray | None = None) -> Solution:
    """From solutions of shape (data sets, candidates), each data set's highest, still with both axes."""
    values = solutions.penalised if values is None else values
    return take(solutions, (np.arange(len(values))[:, None], np.nan_to_num(values, nan=-np.inf).argmax(1)[:, None]))


class Tables:
    """A batch of data sets, on which mixtures of shape (data sets, candidates, components) are fitted."""

    def __init__(self, family: Family, data: SequenceBatch, states: int, group: int = 1) -> None:
        self.family, self.summary = family, Summary(data.values, states)
        self._data, self._objective = data, _Objective(family, group)
        ranked, self.count = self.summary.ranked, self.summary.count
        self._optimiser = BatchedOptimizer(tabulate_frequencies(self.summary), states, get_default_rule(1))
        lowest, highest = ranked[:, 0], ranked[np.arange(len(ranked)), self.count - 1]
        margin = 1.0 if family.lowest == 0 else self.summary.sd
        self.bounds = Penalties(
            np.maximum(lowest - margin, family.lowest)[:, None, None], (highest + margin)[:, None, None]
        )

    def starts(self, states: int, count: int) -> Components:
        """Those that `fit` would make for a mixture."""
        model = Mixture(self.family.emission, states)
        thetas = create_starts(model, self._data, self.summary, compute_scaling(model.rules, self.summary), count, 0)
        parts = {name: thetas[..., index] for name, index in model.structure.layout.indices.items()}
        spread = parts["sd"] if self.family.has_free_spread else np.ones_like(parts["weight"])
        return Components(parts["weight"], parts[self.family.location], spread)

    def solve(
        self, start: Components, penalties: Penalties, tolerance: float | None, datasets: np.ndarray | None = None
    ) -> Solution:
        """Maximise from each start, or without a `tolerance` only evaluate it. `datasets` names that of each row."""
        shape = np.broadcast_shapes(*map(np.shape, (*start, *penalties)))
        start, penalties = jax.tree.map(
            lambda part: np.broadcast_to(np.asarray(part, float), shape).reshape(-1, shape[-1]), (start, penalties)
        )
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num((start.location - penalties.low) / (penalties.high - penalties.low))
        inset = 0.0 if tolerance is None else 1e-7  # On a bound, the slope vanishes whichever way the likelihood tilts.
        zeros = np.zeros_like(share)
        point = [zeros[:, :: self._objective.group], np.arcsin(np.sqrt(np.clip(share, inset, 1 - inset)))]
        blank = Solution(start, zeros[:, 0], zeros[:, 0], zeros, (zeros, zeros))
        blank = jax.tree.map(lambda part: np.full(part.shape, np.nan), blank)
        progress = create_progress(get_default_rule(1), np.hstack(point + [zeros] * self.family.has_free_spread), blank)
        rows = np.repeat(np.arange(shape[0]) if datasets is None else datasets, shape[1])
        limit = 1 if tolerance is None else _MAX_EVALUATIONS
        jobs = Jobs(progress, (start, penalties), rows)
        progress = self._optimiser.minimize(self._objective, None, jobs, tolerance or 0.0, limit).progress
        return jax.tree.map(lambda part: part.reshape(*shape[:2], *part.shape[1:]), progress.accepted.report)

    def null_fit(self, states: int, slots: int, penalties: Penalties) -> Solution:
        """The best mixture of `states` components. It has the alternative's `slots`, so that they share a program."""
        starts, group = self.starts(states, 1 if states == 1 else 4 * states), self._objective.group
        slot = np.arange(slots)
        starts = Components(*(part[..., np.minimum(slot // group, states - 1)] for part in starts))
        starts = starts._replace(weight=starts.weight * ((slot % group == 0) & (slot < group * states)))
        return self.solve(best_of(self.solve(starts, penalties, SCREENING)).components, penalties, FINAL)


def in_order(components: Components) -> Components:
    """Sorted by location, with the unused slots last."""
    order = np.argsort(np.where(components.weight > 0, components.location, np.inf), axis=-1)
    return Components(*(np.take_along_axis(part, order, -1) for part in components))
