"""Poisson counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.counts import log_factorial, sample_poisson
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace

MAX_COUNT = 10**7  # Beyond this, rounding in y log(rate) would show in a likelihood ratio.


@dataclass(frozen=True)
class Poisson(Emission):
    """Counts, with a `rate` in each state. A rate may be exactly zero."""

    requirement: ClassVar[str] = "a count (a whole number from 0 to 10 million)"
    default_prior: ClassVar[Mapping[str, str]] = {"rate": "Gamma(1, 1 / (max + 1))"}
    conjugate_laws: ClassVar[Mapping[str, str]] = {"rate": "Gamma"}
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("rate", Support.NON_NEGATIVE),)

    def coefficients(self, params: Params) -> Params:
        return {"rate": params["rate"], "log_rate": safe_log(params["rate"])}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return y * jnp.where(y > 0, coefficients["log_rate"], 0.0) - coefficients["rate"]

    def log_base(self, y: Array) -> Array:
        return -log_factorial(y)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        rate = coefficients["rate"]
        return jnp.where(y == 1, rate - rate**2, jnp.where(y == 2, rate**2, 0.0))

    def sample(self, key: Array, params: Params) -> Array:
        return sample_poisson(key, params["rate"])

    def distribution(self, params: Params) -> Any:

        return stats.poisson(params["rate"])

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        return y, 1.0

    def sampling_spread(self, params: Params) -> Params:
        return {"rate": params["rate"] ** 0.5}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"rate": (0.0, data.mean + 1 / data.count)}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        # The offset differs by state, which separates states whose groups hold only zeros.
        offset = np.arange(1, len(groups) + 1)[:, None, None] * data.namespace.minimum(data.mean + 1 / data.count, 1.0)
        return {"rate": groups.mean(1) + 0.1 * offset}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= MAX_COUNT) & (y == get_namespace(y).floor(y))

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64)
