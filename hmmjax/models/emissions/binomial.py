"""Successes in a known number of trials."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.counts import log_factorial
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.poisson import MAX_COUNT, Poisson
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import is_traced
from hmmjax.runtime.static_arguments import DynamicValue, replace_fields


@dataclass(frozen=True)
class Binomial(Emission):
    """The successes in so many `trials`, with a `probability` in each state. It may be exactly 0 or 1."""

    trials: int = 0
    placeholder: ClassVar[float] = 0.0
    conjugate_laws: ClassVar[Mapping[str, str]] = {"probability": "Beta"}
    has_traceable_starts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.trials == 0:
            raise InputError("A binomial family needs its number of trials, as in Binomial(trials=10) or --trials 10.")
        object.__setattr__(self, "trials", whole_number("trials", self.trials, 1, MAX_COUNT))

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return "0 or 1" if self.trials == 1 else f"a whole number of successes from 0 to {self.trials}"

    @property
    def description(self) -> str:
        return f"Trials: {self.trials}" if self.trials > 1 else ""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("probability", Support.PROBABILITY),)

    def coefficients(self, params: Params) -> Params:
        chance = params["probability"]
        return {"probability": chance, "log_success": safe_log(chance), "log_failure": safe_log(1 - chance)}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        successes = y * jnp.where(y > 0, coefficients["log_success"], 0.0)
        return successes + (self.trials - y) * jnp.where(y < self.trials, coefficients["log_failure"], 0.0)

    def log_base(self, y: Array) -> Array:
        return log_factorial(jnp.asarray(self.trials, y.dtype)) - log_factorial(y) - log_factorial(self.trials - y)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        chance = coefficients["probability"]
        rare, count = jnp.where(chance < 0.5, chance, 1 - chance), jnp.where(chance < 0.5, y, self.trials - y)
        return jnp.where(count == 1, rare - (self.trials - 1) * rare**2, jnp.where(count == 2, rare**2, 0.0))

    def sample(self, key: Array, params: Params) -> Array:
        def sample_bernoulli() -> Array:
            return jax.random.bernoulli(key, params["probability"]).astype(float)

        def sample_binomial() -> Array:
            return jax.random.binomial(key, 1.0 * self.trials, params["probability"])

        if is_traced(self.trials):
            return lax.cond(self.trials == 1, sample_bernoulli, sample_binomial)
        return sample_bernoulli() if self.trials == 1 else sample_binomial()

    def distribution(self, params: Params) -> Any:

        return stats.binom(self.trials, params["probability"])

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        return y, self.trials - y

    def sampling_spread(self, params: Params) -> Params:
        return {"probability": (params["probability"] * (1 - params["probability"]) / self.trials) ** 0.5}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        overall = (data.mean * data.count + 0.5) / (self.trials * data.count + 1)
        # The pull towards it differs by state, which separates states whose groups are alike.
        pull = np.linspace(0.1, 0.3, len(groups))[:, None, None]
        return {"probability": (1 - pull) * groups.mean(1) / self.trials + pull * overall}

    def check_identifiable(self, states: int, views: float) -> None:
        if self.trials * views < 2 * states - 1:
            raise InputError(
                f"A mixture of {states} binomial laws is identified only with {2 * states - 1} trials or more, not "
                f"{self.trials}. Use fewer states, or an HMM."
            )

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return Poisson().is_valid(y) & (y <= self.trials)

    @property
    def is_discrete(self) -> bool:
        return True

    def get_trace_template(self, keeps_names: bool) -> Self:
        return replace_fields(self, trials=DynamicValue(float(self.trials)))

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64)


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """Zeros and ones, with the `probability` of a one in each state. It may be exactly 0 or 1."""

    trials: int = field(default=1, init=False, repr=False)

    def get_trace_template(self, keeps_names: bool) -> Self:
        return self
