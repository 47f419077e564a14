"""Positive observations with a gamma law."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.kernels.special import (
    LOG_ROOT_TWO_PI,
    log_below_tangent,
    stirling_error,
)
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace

POSITIVE_NUMBER = "a positive number (for exact zeros, use ZeroInflated or a family named zero-inflated-...)"
SMALLEST = 1e-300
"""Keeps a draw from underflowing to zero, which is outside the support."""


@dataclass(frozen=True)
class Gamma(Emission):
    """Positive observations, with a `mean` and a standard deviation `sd`. The shape is (mean / sd)²."""

    requirement: ClassVar[str] = POSITIVE_NUMBER
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.POSITIVE), Parameter("sd", Support.SPREAD)

    def coefficients(self, params: Params) -> Params:
        variation = params["sd"] / params["mean"]
        peak = -jnp.log(variation) - LOG_ROOT_TWO_PI - stirling_error(variation**2)
        return {"inverse_mean": 1 / params["mean"], "shape": variation**-2, "peak": peak}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return coefficients["peak"] + coefficients["shape"] * log_below_tangent(y * coefficients["inverse_mean"])

    def log_base(self, y: Array) -> Array:
        return -jnp.log(y)

    def sample(self, key: Array, params: Params) -> Array:
        shape = (params["mean"] / params["sd"]) ** 2
        return jnp.maximum(params["mean"] / shape * jax.random.gamma(key, shape), SMALLEST)

    def distribution(self, params: Params) -> Any:

        return stats.gamma((params["mean"] / params["sd"]) ** 2, scale=params["sd"] ** 2 / params["mean"])

    def sampling_spread(self, params: Params) -> Params:
        return Normal().sampling_spread(params)

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"mean": (0.0, data.mean), "sd": (0.0, data.local_sd)}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        mean = groups.mean(1)
        return {"mean": mean, "sd": get_namespace(groups).minimum(Normal().guess(groups, data)["sd"], 2 * mean)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < np.inf)
