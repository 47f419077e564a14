"""Proportions."""

import math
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
from hmmjax.models.emissions.gamma import SMALLEST
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.emissions.rescaled import Rescaled
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace


def _logit(y: np.ndarray) -> np.ndarray:
    xp = get_namespace(y)
    return xp.log(y) - xp.log1p(-y)


def _summarise_logits(data: Summary) -> Summary:
    return Rescaled(data, _logit(data.ranked), is_sorted=True)


def _precision(mean: np.ndarray, logit_sd: np.ndarray) -> np.ndarray:
    """Roughly, that at which the logits have this standard deviation."""
    return (1 / logit_sd**2 + 0.5 / logit_sd) / (mean * (1 - mean))


@dataclass(frozen=True)
class Beta(Emission):
    """Observations between 0 and 1, with a `mean` and the variance mean (1 - mean) / (1 + `precision`)."""

    requirement: ClassVar[str] = (
        "strictly between 0 and 1 (for exact zeros, use ZeroInflated or the family zero-inflated-beta)"
    )
    placeholder: ClassVar[float] = 0.5
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.FRACTION), Parameter("precision", Support.POSITIVE, spread_power=-2)

    def coefficients(self, params: Params) -> Params:
        mean, precision = params["mean"], params["precision"]
        left, right = mean * precision, (1 - mean) * precision
        errors = stirling_error(1 / precision) - stirling_error(1 / left) - stirling_error(1 / right)
        peak = 0.5 * jnp.log(left * (1 - mean)) - LOG_ROOT_TWO_PI + errors
        return {"left": left, "right": right, "over_mean": 1 / mean, "over_rest": 1 / (1 - mean), "peak": peak}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        left = coefficients["left"] * log_below_tangent(y * coefficients["over_mean"])
        right = coefficients["right"] * log_below_tangent((1 - y) * coefficients["over_rest"])
        return coefficients["peak"] + left + right

    def log_base(self, y: Array) -> Array:
        return -jnp.log(y) - jnp.log1p(-y)

    def sample(self, key: Array, params: Params) -> Array:
        shares = jnp.stack([params["mean"], 1 - params["mean"]], -1) * params["precision"][..., None]
        return jnp.clip(jax.random.dirichlet(key, shares)[..., 0], SMALLEST, np.nextafter(1, 0))

    def distribution(self, params: Params) -> Any:

        return stats.beta(params["mean"] * params["precision"], (1 - params["mean"]) * params["precision"])

    def sampling_spread(self, params: Params) -> Params:
        mean, precision = params["mean"], params["precision"]
        return {"mean": (mean * (1 - mean) / (1 + precision)) ** 0.5, "precision": math.sqrt(2) * precision}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"precision": (0.0, _precision(data.mean, _summarise_logits(data).local_sd))}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        mean, logits = groups.mean(1), Normal().guess(_logit(groups), _summarise_logits(data))
        return {"mean": mean, "precision": _precision(mean, logits["sd"])}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < 1)
