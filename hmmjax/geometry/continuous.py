"""The ambient exponential family of a chain in continuous time."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.geometry.family import Family, minimum
from hmmjax.geometry.paths import Statistics, duration
from hmmjax.kernels.exponential import tilted_exponential
from hmmjax.models.parameters import balanced


class ContinuousFamily(Family):
    """The laws of a path on [0, `horizon`], against the chain that starts uniformly and has every rate 1.

    The statistics are the first state's indicators and the times in each state, both without the last state, then the
    counts of jumps, row by row.
    """

    moves, diagonal, marginal_laws = "intensity", 1.0, 2

    def __init__(self, states: int, horizon: float) -> None:
        super().__init__(states, duration(horizon))

    @staticmethod
    def log_normaliser(states: int, theta: Array, horizon: Array) -> Array:
        """By the Feynman-Kac formula."""
        start, stay, logs = jnp.split(theta, [states - 1, 2 * states - 2])
        tilted = jnp.diag(jnp.r_[stay, 0.0] - (states - 1)).at[np.nonzero(1 - np.eye(states))].set(jnp.exp(logs))
        power, log_factor = tilted_exponential(horizon * tilted)
        return log_factor + jnp.log(jnp.exp(jnp.r_[start, 0.0]) @ power.sum(1) / states)

    @staticmethod
    def moves_of(logs: Array) -> Array:
        return jnp.exp(logs) * (1 - np.eye(len(logs)))

    @staticmethod
    def embedding(initial: Array, moves: Array) -> Array:
        exits, logs = moves.sum(1), jnp.log(moves[np.nonzero(1 - np.eye(len(moves)))])
        return jnp.r_[jnp.log(initial[:-1] / initial[-1]), exits[-1] - exits[:-1], logs]

    @staticmethod
    def cycles(logs: Any) -> Any:
        """The round trip between each pair of states, then the circulation of each triangle with the last state."""
        flow = logs - logs.T
        circulation = flow + flow[:, -1] - flow[:, -1:]
        return jnp.r_[(logs + logs.T)[np.triu_indices(len(logs), 1)], circulation[np.triu_indices(len(logs) - 1, 1)]]

    def _logs(self, moves: np.ndarray) -> np.ndarray:
        return np.log(np.abs(moves))

    def _with_stationary_law(self, law: np.ndarray, cycles: np.ndarray) -> np.ndarray:
        """Tilting each rate by `exp(u[j] - u[i])` keeps κ, and the total flow is least where `law` is stationary."""
        states, pairs = self.states, self.states * (self.states - 1) // 2
        trips, flow = np.zeros((2, states, states))
        trips[np.triu_indices(states, 1)], flow[np.triu_indices(states - 1, 1)] = cycles[:pairs], cycles[pairs:]
        logs = (trips + trips.T + flow - flow.T) / 2 - np.where(np.eye(states), np.inf, 0.0)

        def rates(tilt: np.ndarray) -> np.ndarray:
            return np.exp(logs + np.r_[tilt, 0.0] - np.r_[tilt, 0.0][:, None])

        def expansion(tilt: np.ndarray) -> tuple:
            flows = law[:, None] * rates(tilt) / np.exp(logs.max())
            return flows.sum(), (flows.sum(0) - flows.sum(1))[:-1], -balanced(flows + flows.T)[:-1, :-1]

        return balanced(rates(minimum(expansion, np.log(law[:-1] / law[-1]) / 2)))

    def flatten(self, statistics: Statistics) -> np.ndarray:
        """The statistics in the order of `theta`."""
        initial, time, jumps = statistics
        return np.concatenate([initial[..., :-1], time[..., :-1], jumps[..., ~np.eye(self.states, dtype=bool)]], -1)

    def _shear(self, at: Mapping[str, Any]) -> np.ndarray:
        """The derivative of `theta` in τ, whose second block of axes is tangent to the chains with `at`'s start."""
        return np.c_[np.eye(self.size)[:, : self.split], self._local(at)[1]["theta"][:, self.states - 1 :]]

    def to_tau(self, theta: Any, at: Mapping[str, Any]) -> np.ndarray:
        """The natural coordinates τ that are adapted to the chain `at`."""
        return np.linalg.solve(self._shear(at), self._vector("theta", theta, self.size))

    def from_tau(self, tau: Any, at: Mapping[str, Any]) -> np.ndarray:
        return self._shear(at) @ self._vector("tau", tau, self.size)

    def _systems(self, params: Mapping[str, Any]) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
        systems, shear, few = super()._systems(params), self._shear(params), self.states - 1
        theta, on_model, _ = systems["model"]
        to_occupation = np.r_[self.covariance(theta)[few : self.split], np.eye(self.size)[self.split :]] @ on_model
        return systems | {
            "tau": (theta, shear, self.split),
            "occupation": (theta, on_model @ np.linalg.pinv(to_occupation), few),
        }

    def dimensions(self, params: Mapping[str, Any]) -> dict[str, int]:
        start, rates = np.split(self._systems(params)["model"][1], [self.states - 1], axis=1)
        return super().dimensions(params) | {"equal rates": int(np.linalg.matrix_rank(np.c_[start, rates.sum(1)]))}
