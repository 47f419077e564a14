"""Overdispersed counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import betainc, betaincc

from hmmjax.data.summary import Summary
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.counts import log_factorial, sample_poisson
from hmmjax.kernels.special import (
    log1p_shortfall,
    stirling_error,
)
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.poisson import Poisson
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace

_NEGLIGIBLE = 1e-16  # a dispersion


def _log_rising(count: Array, dispersion: Array) -> Array:
    """The sum of log(1 + k dispersion) over k below `count`, plus `stirling_error(dispersion)`."""
    excess = count * dispersion
    return (
        count * log1p_shortfall(excess) + (count - 0.5) * jnp.log1p(excess) + stirling_error(dispersion / (1 + excess))
    )


class _NegativeBinomialLaw(NamedTuple):
    """SciPy's own takes 1 / (1 + dispersion * mean), which rounds to one near the Poisson law."""

    centre: Any
    dispersion: Any

    def _tail(self, function: Callable[..., Any], y: Any) -> Any:
        dispersion = np.maximum(self.dispersion, _NEGLIGIBLE)
        odds = dispersion * self.centre
        return function(np.floor(np.clip(y, 0, 1e18)) + 1, 1 / dispersion, odds / (1 + odds))

    def cdf(self, y: Any) -> Any:

        return np.where(np.less(y, 0), 0.0, self._tail(betaincc, y))

    def sf(self, y: Any) -> Any:

        return np.where(np.less(y, 0), 1.0, self._tail(betainc, y))

    def mean(self) -> Any:
        return self.centre + 0 * self.dispersion

    def var(self) -> Any:
        return self.centre * (1 + self.dispersion * self.centre)


@dataclass(frozen=True)
class NegativeBinomial(Emission):
    """Counts, with a `mean` and the variance mean + `dispersion` * mean². A dispersion of zero is Poisson's law."""

    requirement: ClassVar[str] = Poisson.requirement
    default_prior: ClassVar[Mapping[str, str]] = {
        "mean": Poisson.default_prior["rate"],
        "dispersion": "Gamma(0.5, 0.5)",
    }
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.NON_NEGATIVE, silences_at=0.0), Parameter("dispersion", Support.NON_NEGATIVE)

    def coefficients(self, params: Params) -> Params:
        mean, dispersion = params["mean"], params["dispersion"]
        return {
            "mean": mean,
            "dispersion": dispersion,
            "log_ratio": safe_log(mean / (1 + dispersion * mean)),
            "offset": -mean * (1 + log1p_shortfall(dispersion * mean)) - stirling_error(dispersion),
        }

    def log_density(self, coefficients: Params, y: Array) -> Array:
        power = y * jnp.where(y > 0, coefficients["log_ratio"], 0.0)
        return coefficients["offset"] + power + _log_rising(y, coefficients["dispersion"])

    def log_base(self, y: Array) -> Array:
        return -log_factorial(y)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        mean = coefficients["mean"]
        pair = (1 + coefficients["dispersion"]) * mean**2
        return jnp.where(y == 1, mean - pair, jnp.where(y == 2, pair, 0.0))

    def sample(self, key: Array, params: Params) -> Array:
        mixing, counting = jax.random.split(key)
        dispersion = jnp.maximum(params["dispersion"], _NEGLIGIBLE)
        return sample_poisson(counting, params["mean"] * dispersion * jax.random.gamma(mixing, 1 / dispersion))

    def distribution(self, params: Params) -> Any:
        return _NegativeBinomialLaw(params["mean"], params["dispersion"])

    def sampling_spread(self, params: Params) -> Params:
        mean, dispersion = params["mean"], params["dispersion"]
        # Like a rate's, that of the dispersion falls as its square root, which is the optimiser's coordinate.
        return {
            "mean": (mean * (1 + dispersion * mean)) ** 0.5,
            "dispersion": 2 * (dispersion * (dispersion + 2 / (mean + 0.01))) ** 0.5,
        }

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"mean": Poisson().units(data)["rate"]}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        mean = Poisson().guess(groups, data)["rate"]
        excess_variance = get_namespace(groups).maximum(groups.var(1) / mean - 1, 0.5)
        return {"mean": mean, "dispersion": excess_variance / (mean + 0.5)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return Poisson().is_valid(y)

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64)
