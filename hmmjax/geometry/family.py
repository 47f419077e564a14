"""The exponential family in which a Markov chain's laws form a curved surface, and coordinates on both.

A natural parameter `theta` has two blocks. The first belongs to the marginal statistics and the second to the moves.
A chain's own coordinates are `initial[:-1]`, then a logarithm for each move between different states, row by row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.geometry.angles import fisher_angles
from hmmjax.geometry.paths import checked
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.parameters import Params
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

MAX_STATES = 20


def minimum(expansion: Callable[[np.ndarray], tuple], start: np.ndarray) -> np.ndarray:
    """Where a convex function is least, by damped Newton steps on its value, gradient and Hessian; NaN if nowhere."""
    point, (value, gradient, hessian) = start, expansion(start)
    for _ in range(200):
        unit = np.maximum(np.diagonal(hessian), 1e-300) ** -0.5
        step = -unit * np.linalg.lstsq(unit * hessian * unit[:, None], unit * gradient)[0]
        if np.abs(step).max() < 1e-7 and np.abs(unit * gradient).max() < 1e-4:
            return point + step
        step *= min(1.0, 4 / np.abs(step).max())
        while not (trial := expansion(point + step))[0] <= value + 1e-12 * (1 + abs(value)) and step.any():
            step = np.where(np.abs(step) > 1e-12, step / 2, 0.0)
        point, (value, gradient, hessian) = point + step, trial
    return start * np.nan


def _rank(matrix: np.ndarray) -> int:
    sizes = np.linalg.norm(matrix, axis=0)
    return int(np.linalg.matrix_rank(matrix[:, sizes > 0] / sizes[sizes > 0], 1e-9)) if sizes.any() else 0


@partial(jit_compile, static_argnums=(0, 1))
def _expansion(family: type["Family"], states: int, theta: Array, horizon: Array) -> tuple[Array, Array, Array]:
    def slope(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(family.log_normaliser, 1)(states, theta, horizon)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(theta)
    return value, gradient, (hessian + hessian.T) / 2


@partial(jit_compile, static_argnums=(0, 1))
def _charts(family: type["Family"], states: int, point: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    """Functions of a chain's own coordinates, and their Jacobians."""

    def functions(point: Array) -> dict[str, Array]:
        logs = jnp.zeros((states, states)).at[np.nonzero(~np.eye(states, dtype=bool))].set(point[states - 1 :])
        initial, moves = jnp.r_[point[: states - 1], 1 - point[: states - 1].sum()], family.moves_of(logs)
        law = stationary_law(moves[..., None])[:, 0]
        return {
            "theta": family.embedding(initial, moves),
            "stationary theta": family.embedding(law, moves),
            "orthogonal": jnp.r_[law[:-1], family.cycles(jnp.log(moves + family.diagonal * np.eye(states)))],
        }

    return functions(point), jax.jacfwd(functions)(point)


class Family(ABC):
    """What continuous and discrete time share. `params` must have no zero, since coordinates are logarithms."""

    moves: ClassVar[str]
    """The key of the matrix in `params`."""
    diagonal: ClassVar[float]
    """What `moves_of` lacks on its diagonal for a logarithm to exist."""
    marginal_laws: ClassVar[int]
    """The number of laws over states in the first block."""

    def __init__(self, states: int, horizon: float) -> None:
        self.states, self.horizon = whole_number("states", states, 2, MAX_STATES), horizon
        self.size, self.split = states**2 + states - 2, self.marginal_laws * (states - 1)

    @staticmethod
    @abstractmethod
    def log_normaliser(states: int, theta: Array, horizon: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def moves_of(logs: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def embedding(initial: Array, moves: Array) -> Array: ...

    @staticmethod
    @abstractmethod
    def cycles(logs: Any) -> Any:
        """κ: the linear functions of the moves' logarithms that a change of the stationary law can leave alone."""

    @abstractmethod
    def _logs(self, moves: np.ndarray) -> np.ndarray:
        """The inverse of `moves_of`."""

    @abstractmethod
    def _with_stationary_law(self, law: np.ndarray, cycles: np.ndarray) -> np.ndarray: ...

    def _vector(self, name: str, values: Any, size: int) -> np.ndarray:
        try:
            vector = np.array(values, float)
        except TypeError, ValueError:
            vector = np.array(np.nan)
        if vector.shape != (size,) or not np.isfinite(vector).all():
            raise InputError(f"With {self.states} states, {name} must be {size} finite numbers.")
        return vector

    def _local(self, params: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        params = checked(params, self.moves)
        if len(params["initial"]) != self.states or not (params["initial"].all() and params[self.moves].all()):
            raise InputError(f"The parameters must have {self.states} states, and no zero probability or rate.")
        point = np.r_[params["initial"][:-1], self._logs(params[self.moves])[~np.eye(self.states, dtype=bool)]]
        with eager_float64():
            return jax.device_get(_charts(type(self), self.states, point))

    def _expand(self, theta: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with eager_float64():
            return jax.device_get(
                _expansion(type(self), self.states, self._vector("theta", theta, self.size), self.horizon)
            )

    def embed(self, params: Mapping[str, Any]) -> np.ndarray:
        """The natural parameter of a Markov chain."""
        return np.array(self._local(params)[0]["theta"])

    def normaliser(self, theta: Any) -> float:
        """ψ: the log-density against the dominating law is `statistics @ theta - ψ`."""
        return float(self._expand(theta)[0])

    def mean(self, theta: Any) -> np.ndarray:
        """η: the expected statistics."""
        return np.array(self._expand(theta)[1])

    def covariance(self, theta: Any) -> np.ndarray:
        """Σ: the statistics' covariance, which is the Fisher information of `theta`."""
        return np.array(self._expand(theta)[2])

    def to_mixed(self, theta: Any) -> np.ndarray:
        """The mean of the first block of statistics, then the second block of `theta`."""
        return np.r_[self.mean(theta)[: self.split], np.asarray(theta, float)[self.split :]]

    def from_mixed(self, mixed: Any) -> np.ndarray:
        return self._with_means(*np.split(self._vector("mixed", mixed, self.size), [self.split]))

    def from_mean(self, mean: Any) -> np.ndarray:
        """The inverse of `mean`. Of some paths' average statistics, it is the estimate in the whole family."""
        return self._with_means(self._vector("mean", mean, self.size), np.zeros(0))

    def _with_means(self, mean: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The `theta` that ends in `rest`, under which the first statistics have this `mean`."""
        count = len(mean)

        def expansion(first: np.ndarray) -> tuple:
            value, gradient, hessian = self._expand(np.r_[first, rest])
            return value - first @ mean, gradient[:count] - mean, hessian[:count, :count]

        first = minimum(expansion, np.zeros(count))
        if np.isnan(first).any():
            raise InputError("No law of the family has these means. They must be inside the range of the statistics.")
        return np.r_[first, rest]

    def to_orthogonal(self, params: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """(π, κ): the stationary law, and the (states - 1)² coordinates that are orthogonal to it."""
        law, cycles = np.split(np.array(self._local(params)[0]["orthogonal"]), [self.states - 1])
        return np.r_[law, 1 - law.sum()], cycles

    def from_orthogonal(self, stationary: Any, cycles: Any) -> Params:
        """The parameters of the stationary chain with these (π, κ)."""
        law = self._vector("the stationary law", stationary, self.states)
        if not (law > 0).all() or abs(law.sum() - 1) > 1e-6:
            raise InputError("The stationary law must be positive probabilities that sum to one.")
        moves = self._with_stationary_law(law / law.sum(), self._vector("κ", cycles, (self.states - 1) ** 2))
        if not np.isfinite(moves).all():
            raise InputError("These coordinates are too extreme to convert.")
        return {"initial": law, self.moves: moves}

    def _systems(self, params: Mapping[str, Any]) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
        """For each system of coordinates: where it is, the derivative of `theta` in it, and its first block's size."""
        (at, slopes), split, few = self._local(params), self.split, self.states - 1
        to_mixed = np.r_[self.covariance(at["theta"])[:split], np.eye(self.size)[split:]]
        on_stationary = slopes["stationary theta"][:, few:] @ np.linalg.inv(slopes["orthogonal"][:, few:])
        return {
            "natural": (at["theta"], np.eye(self.size), split),
            "mixed": (at["theta"], np.linalg.pinv(to_mixed), split),
            "model": (at["theta"], slopes["theta"], few),
            "stationary": (at["stationary theta"], slopes["stationary theta"][:, few:], 0),
            "orthogonal": (at["stationary theta"], on_stationary, few),
        }

    def _metric(self, params: Mapping[str, Any], coordinates: str) -> tuple[np.ndarray, int]:
        if coordinates not in (systems := self._systems(params)):
            raise unknown("coordinates", coordinates, systems)
        theta, slopes, first = systems[coordinates]
        return slopes.T @ self.covariance(theta) @ slopes, first

    def information(self, params: Mapping[str, Any], coordinates: str = "model") -> np.ndarray:
        """The Fisher information of one path, at the chain `params`, in a named system of coordinates."""
        return self._metric(params, coordinates)[0]

    def angles(self, params: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """For each system of coordinates that has two blocks, the Fisher angles between them, in degrees."""
        metrics = {name: self._metric(params, name) for name, system in self._systems(params).items() if system[2]}
        return {
            name: fisher_angles(metric, range(first), range(first, len(metric)))
            for name, (metric, first) in metrics.items()
        }

    def dimensions(self, params: Mapping[str, Any]) -> dict[str, int]:
        """As ranks at the chain `params`. The leaf is the set of laws with the same second block of `theta`."""
        systems, split = self._systems(params), self.split
        covariance = self.covariance(systems["model"][0])
        correlation = covariance / np.sqrt(np.outer(*[np.diagonal(covariance) + 1e-12] * 2))
        found = {
            "ambient": int(np.linalg.matrix_rank(correlation, 1e-9)),
            "leaf": int(np.linalg.matrix_rank(correlation[:split, :split], 1e-9)),
        }
        for name in "model", "stationary":
            slopes = systems[name][1]
            found |= {name: _rank(slopes), f"leaf in {name}": _rank(slopes) - _rank(slopes[split:])}
        return found
