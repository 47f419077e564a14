"""Waiting times with a constant hazard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.gamma import POSITIVE_NUMBER, SMALLEST, Gamma
from hmmjax.models.parameters import Parameter, Params, Support


@dataclass(frozen=True)
class Exponential(Emission):
    """Positive observations, with a `mean` in each state. A zero would make the likelihood unbounded."""

    requirement: ClassVar[str] = POSITIVE_NUMBER
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("mean", Support.POSITIVE),)

    def coefficients(self, params: Params) -> Params:
        return {"rate": 1 / params["mean"], "peak": -jnp.log(params["mean"])}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return coefficients["peak"] - y * coefficients["rate"]

    def sample(self, key: Array, params: Params) -> Array:
        return jnp.maximum(params["mean"] * jax.random.exponential(key, params["mean"].shape), SMALLEST)

    def distribution(self, params: Params) -> Any:

        return stats.expon(scale=params["mean"])

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"mean": (0.0, data.mean)}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        return {"mean": groups.mean(1)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return Gamma().is_valid(y)
