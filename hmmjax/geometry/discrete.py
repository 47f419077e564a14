"""The ambient exponential family of a chain in discrete time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.errors import whole_number
from hmmjax.geometry.family import Family, minimum

_BITS = 30


def _log_product(left: Array, right: Array) -> Array:
    return jax.nn.logsumexp(left[:, :, None] + right, axis=1)


class DiscreteFamily(Family):
    """The laws of a path of `horizon` steps, against independent uniform states. `params` hold a `transition`.

    The statistics leave out the last state. They are the indicators of the first state, of the states between (summed)
    and of the final state, then the counts of moves, row by row.
    """

    moves, diagonal, marginal_laws = "transition", 0.0, 3

    def __init__(self, states: int, horizon: int) -> None:
        super().__init__(states, whole_number("horizon", horizon, 1, 2**_BITS))

    @staticmethod
    def log_normaliser(states: int, theta: Array, horizon: Array) -> Array:
        start, between, end = jnp.pad(theta[: 3 * states - 3].reshape(3, -1), ((0, 0), (0, 1)))
        moves = jnp.pad(theta[3 * states - 3 :].reshape(states - 1, -1), (0, 1)) - np.log(states)

        def by_bit(state: tuple[Array, Array], bit: Array) -> tuple[tuple[Array, Array], None]:
            weights, power = state
            rest = horizon - 1 >> bit
            weights = jnp.where(rest & 1, _log_product(weights, power), weights)
            return (weights, jnp.where(rest > 1, _log_product(power, power), power)), None

        weights = lax.scan(by_bit, (start[None], moves + between), jnp.arange(_BITS))[0][0]
        return jax.nn.logsumexp(_log_product(weights, moves + end)) - np.log(states)

    @staticmethod
    def moves_of(logs: Array) -> Array:
        return jax.nn.softmax(logs, axis=1)

    @staticmethod
    def embedding(initial: Array, moves: Array) -> Array:
        logs = jnp.log(moves / moves[-1, -1])
        leave, enter = logs[:-1, -1], logs[-1, :-1]
        return jnp.r_[jnp.log(initial[:-1] / initial[-1]) + leave, leave + enter, enter, DiscreteFamily.cycles(logs)]

    @staticmethod
    def cycles(logs: Any) -> Any:
        """The log odds ratios against the last state, which are also the second block of `theta`."""
        return (logs - logs[-1:] - logs[:, -1:] + logs[-1, -1])[:-1, :-1].ravel()

    def _logs(self, moves: np.ndarray) -> np.ndarray:
        return np.log(moves / np.diagonal(moves)[:, None])

    def _with_stationary_law(self, law: np.ndarray, cycles: np.ndarray) -> np.ndarray:
        """Sinkhorn's scaling of the odds ratios to both margins `law`, by Newton's method."""
        from scipy.special import logsumexp, softmax

        logs = np.pad(cycles.reshape(self.states - 1, -1), (0, 1))

        def expansion(tilt: np.ndarray) -> tuple:
            tilted = logs + np.r_[tilt, 0.0]
            moves = softmax(tilted, axis=1)
            hessian = np.diag(law @ moves) - moves.T * law @ moves
            return law @ logsumexp(tilted, axis=1) - law[:-1] @ tilt, (law @ moves - law)[:-1], hessian[:-1, :-1]

        return softmax(logs + np.r_[minimum(expansion, np.zeros(self.states - 1)), 0.0], axis=1)
