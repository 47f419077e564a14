"""Gassiat and Rousseau's contrast for the translation model, and its minimisation in lanes.

If Y = shift[X] + noise, the noise cancels from Φ(s, t) / (Φ(s, 0) Φ(0, t)), where Φ is the characteristic function of a
pair. So with Ψ that of the pair's shifts, Φ(s, t) Ψ(s, 0) Ψ(0, t) - Ψ(s, t) Φ(s, 0) Φ(0, t) vanishes at the truth.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.coordinates import ParameterScaling, constrain_params, unconstrain_params
from hmmjax.kernels.rows import Rows
from hmmjax.models.parameters import Layout, Parameter, Params, Support
from hmmjax.models.structure import MarkovChain
from hmmjax.optimization.batched_optimizer import BatchedOptimizer, Jobs, get_max_dataset_count
from hmmjax.optimization.line_search import Evaluation, Progress, Status, create_progress, resume_progress
from hmmjax.optimization.step_rules import get_default_rule
from hmmjax.runtime.arrays import concatenate, take
from hmmjax.semiparametric.pairs import HALF, NODES, Tables

_MAX_EVALUATIONS, _STIFFNESS = 2000, 10.0


class _Settings(NamedTuple):
    scale: Any
    noise: Any
    stiffness: Any
    """Holds the laws of a pair's two states together. Using the stationary law would be singular where a chain stops
    moving, which is where the minimum for a persistent chain often lies."""


def _resume(jobs: Jobs) -> Jobs:
    """Restart the jobs from where they ended, with their curvature and a new count of evaluations."""
    progress = jobs.progress._replace(evaluations=0 * jobs.progress.evaluations)
    return jobs._replace(progress=resume_progress(progress, np.inf))


@dataclass(frozen=True)
class Contrast:
    """An objective for the lane optimiser. Shifts are in units of one over the highest frequency."""

    states: int

    @cached_property
    def layout(self) -> Layout:
        """The initial law is that of a pair's first state."""
        chain = MarkovChain(starts_stationary=False).parameters(self.states)
        return Layout((*chain, Parameter("shift", Support.REAL)), self.states)

    @cached_property
    def _units(self) -> np.ndarray:
        """A zero fixes the first shift."""
        return 1.0 * (np.arange(self.layout.size) != self.layout.indices["shift"][0])

    def _natural(self, point: Any) -> Any:
        return constrain_params(
            self.layout, point, ParameterScaling(0.0, np.broadcast_to(self._units[:, None], point.shape))
        )[0]

    def residuals(self, params: Params, joint: Any, product: Any, noise: Any) -> Any:
        """Their squared moduli sum to the contrast. Arrays have lanes last.

        They are scaled to a constant sampling variance. Otherwise noise would favour whatever makes Ψ small, such as
        wide shifts.
        """
        xp, initial = joint.__array_namespace__(), params["initial"]
        angles = params["shift"][:, None] * NODES[HALF:, None]
        first = xp.cos(angles) + 1j * xp.sin(angles)
        second = xp.concatenate([first[:, ::-1].conj(), first], axis=1)
        ahead: Any = sum(params["transition"][:, state, None] * second[state] for state in range(self.states))
        first = initial[:, None] * first
        both = sum(first[state][:, None] * ahead[state] for state in range(self.states))
        margins = first.sum(0), (initial[:, None] * ahead).sum(0)
        sizes = [(noise * (margin[-HALF:].real ** 2 + margin[-HALF:].imag ** 2)).sum(0) for margin in margins]
        return (joint * margins[0][:, None] * margins[1] - both * product) * (sizes[0] * sizes[1]) ** -0.5

    def __call__(self, point: Array, settings: _Settings, shared: None, rows: Rows) -> Evaluation:
        joint, product, centre = jax.lax.complex(*rows.values.reshape(2, 3, HALF, len(NODES), -1))

        def value(point: Array) -> Array:
            params = self.layout.unpack(self._natural(point))
            errors = self.residuals(params, joint, product, settings.noise) - centre
            first = params["initial"]
            second = (first[:, None] * params["transition"]).sum(0)
            imbalance = ((first - second) ** 2 / (first + second + 1e-9) ** 2).sum(0)
            # Probabilities are normalised squares. Left free, their totals would wreck the optimiser's curvature.
            totals = sum(((point[row] ** 2).sum(0) - 1) ** 2 for row, _ in self.layout.simplices) / settings.scale**2
            return (errors.real**2 + errors.imag**2).sum((0, 1)) + settings.stiffness * imbalance + totals / 8

        values, pull_back = jax.vjp(value, point)
        return Evaluation(
            values, pull_back(jnp.ones_like(values))[0], jnp.broadcast_to(settings.scale, point.shape), ()
        )

    def estimates(self, progress: Progress) -> np.ndarray:
        """A `theta` for each descent, with the shifts increasing from zero; NaN where it failed."""
        thetas, shifts = self._natural(progress.point.T).T, self.layout.indices["shift"]
        thetas = np.take_along_axis(thetas, self.layout.permutation(np.argsort(thetas[:, shifts], axis=1)), 1)
        thetas[:, shifts] -= thetas[:, shifts[:1]]
        return np.where((progress.status == Status.CONVERGED)[:, None], thetas, np.nan)

    def _starts(self, count: int, seed: int) -> np.ndarray:
        """The frequency was chosen from the data, so the same shifts suit every data set."""
        states = self.states
        uniform = 1 - np.random.default_rng(seed).random((count, states, states + 2))
        moves = 0.2 - np.log(uniform[..., 2:])
        stickiness = np.where(np.arange(count)[:, None] % 4 == 3, 0.0, 1 - 0.05 ** uniform[..., 0])[..., None]
        transition = (1 - stickiness) * moves / moves.sum(2, keepdims=True) + stickiness * np.eye(states)
        shift = np.cumsum(0.7 + 6 * uniform[..., 1], axis=1)
        initial = np.linalg.matrix_power(transition, 256)[:, 0]
        thetas = self.layout.flatten({"transition": transition, "initial": initial, "shift": shift - shift[:, :1]})[0]
        return unconstrain_params(self.layout, thetas, ParameterScaling(0.0, self._units))

    def _descend(self, tables: Tables, centre: np.ndarray, jobs: Jobs, tolerance: float, limit: int) -> Jobs:
        parts = np.stack(np.broadcast_arrays(*tables, centre), axis=1).reshape(len(tables.joint), -1)
        rows = np.hstack([parts.real, parts.imag])
        data = SequenceBatch(rows, None, np.full(len(rows), rows.shape[1]))
        optimiser = BatchedOptimizer(data, self.states, get_default_rule(self.layout.size))
        return optimiser.minimize(self, None, jobs, tolerance, limit)

    def minimise(
        self, tables: Tables, noise: np.ndarray, widest: np.ndarray, is_stationary: np.ndarray, starts: int, seed: int
    ) -> Jobs:
        """For each data set, the best descent whose shifts span no more than `widest`."""
        count, points = len(widest), self._starts(starts, seed)
        progress = create_progress(get_default_rule(self.layout.size), np.tile(points, (count, 1)), ())
        datasets = np.arange(count).repeat(starts)
        size = tables.dependence()
        jobs = Jobs(progress, take(_Settings(size**-0.5, noise, _STIFFNESS * size * is_stationary), datasets), datasets)
        jobs = self._descend(tables, np.zeros(()), jobs, 1e-5, 20 * self.layout.size)
        progress = jobs.progress
        values = np.where(self._span(progress) <= widest[jobs.dataset], progress.accepted.value, np.inf)
        best = take(jobs, np.arange(count) * starts + values.reshape(count, starts).argmin(1))
        best = self._descend(tables, np.zeros(()), _resume(best), 1e-12, _MAX_EVALUATIONS)
        best.progress.status[self._span(best.progress) > widest] = Status.INFEASIBLE
        return best

    def _span(self, progress: Progress) -> np.ndarray:
        return np.ptp(self._natural(progress.point.T)[self.layout.indices["shift"]], axis=0)

    def refit(self, parent: Jobs, tables: Tables, resampled: Tables) -> Progress:
        """Descents on one data set's bootstrap tables, from its estimate and with its curvature.

        The residuals are centred at the data's (Hall and Horowitz, 1996), so that the model holds among the replicates.
        """
        params = self.layout.unpack(self._natural(parent.progress.point.T))
        parts = (part[..., None] for part in (*tables, parent.settings.noise[0]))
        centre = np.asarray(self.residuals(params, *parts))[..., 0]
        most, found = get_max_dataset_count(6 * centre.size), []
        for start in range(0, len(resampled.joint), most):
            part = take(resampled, slice(start, start + most))
            jobs = take(parent, np.zeros(len(part.joint), int))._replace(dataset=np.arange(len(part.joint)))
            progress = jobs.progress
            # At a probability of zero the slope vanishes whichever way the contrast tilts.
            is_zero = self.layout.can_vanish & (np.abs(progress.point) < 0.03)
            progress.point[is_zero] = 0.03
            found.append(self._descend(part, centre, _resume(jobs), 1e-6, _MAX_EVALUATIONS).progress)
        return concatenate(found)
