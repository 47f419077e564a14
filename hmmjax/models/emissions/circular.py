"""Angles: the von Mises and wrapped Cauchy families."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from numpyro.distributions.util import von_mises_centered
lazy from scipy import special, stats

from hmmjax.data.series import Dataset
from hmmjax.data.summary import Summary
from hmmjax.kernels.special import (
    LOG_ROOT_TWO_PI,
    log_scaled_bessel,
)
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.rescaled import Rescaled
from hmmjax.models.parameters import Parameter, Params, Support, wrapped
from hmmjax.runtime.arrays import get_namespace


class CircularLaw(NamedTuple):
    """A law on (-π, π]. Its `mean` is a direction and its `var` circular, so neither averages linearly over states."""

    direction: Any
    resultant: Any
    """The length of the mean of exp(iy)."""
    winding: Callable[[Any], Any]
    """An integral of the density, as a function of the distance from `direction`."""

    def cdf(self, y: Any) -> Any:
        mass = self.winding(np.clip(y, -np.pi, np.pi) - self.direction) - self.winding(-np.pi - self.direction)
        return np.clip(mass, 0.0, 1.0)

    def sf(self, y: Any) -> Any:
        return 1 - self.cdf(y)

    def mean(self) -> Any:
        return wrapped(np.asarray(self.direction))

    def var(self) -> Any:
        return 1 - self.resultant


def _local_sd(data: Summary) -> np.ndarray:
    """With the circle cut opposite the mean direction, so that it does not depend on where zero is."""
    xp = data.namespace
    direction = xp.angle(xp.nansum(xp.exp(1j * data.ranked), 1, keepdims=True))
    return Rescaled(data, wrapped(data.ranked - direction)).local_sd


def _half_angle(mean: Array) -> Params:
    return {"sine": jnp.sin(mean / 2), "cosine": jnp.cos(mean / 2)}


def _haversine(coefficients: Params, y: Array) -> Array:
    """(1 - cos(y - mean)) / 2, without cancellation near the mean."""
    return (jnp.sin(y / 2) * coefficients["cosine"] - jnp.cos(y / 2) * coefficients["sine"]) ** 2


@dataclass(frozen=True)
class Circular(Emission):
    """Angles in radians, with a `mean` direction and a `concentration`, by which the states are ordered."""

    requirement: ClassVar[str] = "an angle in radians, from -2π to 2π (multiply degrees by π / 180)"
    placeholder: ClassVar[float] = 0.0
    has_traceable_starts: ClassVar[bool] = True

    @abstractmethod
    def _concentration(self, spread: np.ndarray) -> np.ndarray:
        """Roughly, that of angles with this standard deviation."""

    @property
    def order_by(self) -> tuple[str, ...]:
        return "concentration", "mean"

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        xp = get_namespace(groups)
        resultant = xp.exp(1j * groups).mean(1)
        variance = -2 * xp.log(xp.clip(abs(resultant), 0.05, 1.0)) + (_local_sd(data) / len(groups)) ** 2 / 2
        return {"mean": xp.angle(resultant), "concentration": self._concentration(xp.sqrt(variance))}

    def landmarks(self, params: Params) -> Params:
        mean = params["mean"]
        return {"concentration": params["concentration"], "cosine": np.cos(mean), "sine": np.sin(mean)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return abs(y) <= 6.3  # 2π, however it was rounded

    def encode(self, series: Dataset) -> np.ndarray:
        y = super().encode(series)
        with np.errstate(invalid="ignore"):
            return np.where(self.is_valid(y), wrapped(y), y)


@dataclass(frozen=True)
class VonMises(Circular):
    """Angles in radians, with a density proportional to exp(`concentration` * cos(y - `mean`))."""

    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.ANGLE), Parameter("concentration", Support.POSITIVE, spread_power=-2)

    def coefficients(self, params: Params) -> Params:
        peak = -log_scaled_bessel(params["concentration"]) - 2 * LOG_ROOT_TWO_PI
        return _half_angle(params["mean"]) | {"depth": 2 * params["concentration"], "peak": peak}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return coefficients["peak"] - coefficients["depth"] * _haversine(coefficients, y)

    def sample(self, key: Array, params: Params) -> Array:

        concentration = jnp.maximum(params["concentration"], 1e-30)
        return wrapped(params["mean"] + von_mises_centered(key, concentration, params["mean"].shape))

    def distribution(self, params: Params) -> Any:

        concentration = params["concentration"]
        resultant = special.i1e(concentration) / special.i0e(concentration)
        return CircularLaw(params["mean"], resultant, stats.vonmises(concentration).cdf)

    def sampling_spread(self, params: Params) -> Params:
        concentration = params["concentration"]
        # That of a small concentration stays near 1.4. On so wide a scale, a climb towards zero would never finish.
        return {"mean": (concentration + 2) ** 0.5 / concentration, "concentration": 2 * concentration}

    def _concentration(self, spread: np.ndarray) -> np.ndarray:
        return 0.3 + spread**-2

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"concentration": (0.0, self._concentration(_local_sd(data)))}


@dataclass(frozen=True)
class WrappedCauchy(Circular):
    """Angles in radians, whose `concentration`, between 0 and 1, is the mean of cos(y - `mean`)."""

    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.ANGLE), Parameter("concentration", Support.FRACTION, spread_power=-1)

    def coefficients(self, params: Params) -> Params:
        length = params["concentration"]
        peak = jnp.log((1 + length) / (1 - length)) - 2 * LOG_ROOT_TWO_PI
        return _half_angle(params["mean"]) | {"depth": 4 * length / (1 - length) ** 2, "peak": peak}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return coefficients["peak"] - jnp.log1p(coefficients["depth"] * _haversine(coefficients, y))

    def sample(self, key: Array, params: Params) -> Array:
        width = (1 - params["concentration"]) / (1 + params["concentration"])
        return wrapped(params["mean"] + 2 * jnp.arctan(width * jax.random.cauchy(key, params["mean"].shape)))

    def distribution(self, params: Params) -> Any:
        length = params["concentration"]

        def winding(distance: Any) -> Any:
            return (distance / 2 + np.arctan2(length * np.sin(distance), 1 - length * np.cos(distance))) / np.pi

        return CircularLaw(params["mean"], length, winding)

    def sampling_spread(self, params: Params) -> Params:
        length = params["concentration"]
        return {"mean": (1 - length**2) / (math.sqrt(2) * length), "concentration": 2 * length * (1 - length)}

    def _concentration(self, spread: np.ndarray) -> np.ndarray:
        return 1 / (1 + 0.7 * spread)

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        length = self._concentration(_local_sd(data))
        return {"concentration": (0.0, length / (1 - length))}
