"""A semi-Markov chain, as a Markov chain on the state and the time spent in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.emissions import Emission
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.models.structure import MarkovChain

LAWS = "negative-binomial", "poisson"


@dataclass(frozen=True)
class SemiMarkovChain(MarkovChain):
    """A stay, less one, has a negative binomial law, whose probabilities fall geometrically beyond `longest`.

    `transition` gives the state that follows a stay. A sequence begins at a random moment of its first stay.
    """

    is_poisson: bool = False
    longest: int = 0

    @property
    def phases(self) -> int:
        return self.longest

    def parameters(self, states: int) -> tuple[Parameter, ...]:
        mean = Parameter("dwell_mean", Support.POSITIVE, lowest=1.0)
        dispersion = Parameter("dwell_dispersion", Support.NON_NEGATIVE)
        return *super().parameters(states), mean, *[dispersion] * (not self.is_poisson)

    def _stays(self, params: Params) -> tuple[Array, Array, Array]:
        """By age, state and lane: the probabilities of leaving and of staying, and the expected steps at that age."""
        excess, dispersion = params["dwell_mean"] - 1, params.get("dwell_dispersion", 0.0)
        age = np.arange(self.longest)[:, None, None]
        ratios = (1 + age * dispersion) / (age + 1) * excess / (1 + excess * dispersion)  # of successive probabilities
        last = jnp.minimum(ratios[-1], 1 - 1e-9)

        # Taken from the tail backwards, the odds of staying need no subtraction.
        def earlier(odds: Array, ratio: Array) -> tuple[Array, Array]:
            return ratio * (1 + odds), odds

        first, later = lax.scan(earlier, last / (1 - last), ratios[:-1], reverse=True)
        odds = jnp.concatenate([first[None], later])
        leave, stay = 1 / (1 + odds), odds / (1 + odds)
        reached = jnp.concatenate([jnp.ones_like(stay[:1]), jnp.cumprod(stay[:-1], 0)])
        return leave, stay, jnp.where(age == self.longest - 1, reached / leave, reached)

    def outlasts(self, params: Mapping[str, Any]) -> bool:
        """Whether over 2% of some state's stays are longer than `longest`, at any of a batch of parameters."""
        from scipy import stats  # slow to import

        try:
            excess = np.asarray(params["dwell_mean"], float) - 1
            size = 1 / (np.asarray(params.get("dwell_dispersion", 0.0), float) + 1e-8)
            return bool((stats.nbinom.sf(self.longest - 1, size, size / (size + excess)) > 0.02).any())
        except KeyError, TypeError, ValueError:  # Faults in the parameters are named later.
            return False

    def transition(self, params: Params) -> Array:
        """That of the Markov chain with the same mean stays, and so with the same stationary law."""
        leave = 1 / self._stays(params)[2].sum(0)[:, None]
        return leave * params["transition"] + (1 - leave) * np.eye(len(leave))[..., None]

    def stationary(self, params: Params) -> Array:
        return stationary_law(self.transition(params))

    def moves(self, params: Params, rows: object) -> tuple[Array, Array]:
        leave, stay, steps = (part.swapaxes(0, 1) for part in self._stays(params))
        states, size = len(leave), len(leave) * self.longest
        ageing = np.eye(self.longest)[np.minimum(np.arange(self.longest) + 1, self.longest - 1)]
        staying = np.einsum("ij,ab->iajb", np.eye(states), ageing)[..., None] * stay[:, :, None, None]
        leaving = (leave[:, :, None] * params["transition"][:, None])[:, :, :, None] * np.eye(self.longest, 1)
        initial = self.initial(params)[:, None] * steps / steps.sum(1, keepdims=True)
        return initial.reshape(size, -1), (staying + leaving).reshape(size, size, -1)

    def guess(self, data: SequenceBatch, emission: Emission, noise: Params) -> Params:
        is_first = np.arange(noise["dwell_mean"].shape[-1]) == 0
        guessed = {"dwell_mean": 1 + np.where(is_first, 3.0, (self.longest / 2) ** noise["dwell_mean"])}
        if not self.is_poisson:
            guessed["dwell_dispersion"] = np.where(is_first, 1.0, 0.2 + noise["dwell_dispersion"])
        return {name: value[..., None].repeat(len(data.values), -1) for name, value in guessed.items()}
