"""Any family of counts or of positive numbers, with extra zeros."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.summary import Summary
from hmmjax.errors import InputError
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.regression import Regression
from hmmjax.models.emissions.rescaled import Rescaled
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace

_LOG_CEILING = 300.0  # Keeps derivatives across a boundary finite, and their squares too.


class _WithZeros(NamedTuple):
    zero_mass: Any
    law: Any

    def cdf(self, y: Any) -> Any:
        return self.zero_mass * np.greater_equal(y, 0) + (1 - self.zero_mass) * self.law.cdf(y)

    def sf(self, y: Any) -> Any:
        return self.zero_mass * np.less(y, 0) + (1 - self.zero_mass) * self.law.sf(y)

    def mean(self) -> Any:
        return (1 - self.zero_mass) * self.law.mean()

    def var(self) -> Any:
        return (1 - self.zero_mass) * (self.law.var() + self.zero_mass * self.law.mean() ** 2)


def _inner(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != "zero_mass"}


@dataclass(frozen=True)
class ZeroInflated(Emission):
    """Zero with probability `zero_mass`, and otherwise a draw from `emission`. A count drawn may be zero too."""

    emission: Emission

    @classmethod
    def without_formulas(cls, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict[str, Any], dict]:
        inner = arguments[0] if arguments else options.get("emission")
        return (
            ((inner.emission,), {}, dict(inner.effects)) if isinstance(inner, Regression) else (arguments, options, {})
        )

    def __post_init__(self) -> None:
        inner = self.emission
        if not (
            isinstance(inner, Emission)
            and inner.is_complete
            and not any(each.shape or each.name == "zero_mass" for each in inner.parameters)
            and not inner.is_valid(np.array(-1.0))
            and inner.is_valid(np.array([0.5, 2.0])).any()
        ):
            raise InputError(
                f"ZeroInflated takes a family of counts or positive numbers, such as Poisson(), not {inner!r}."
            )

    @property
    def requirement(self) -> str:  # type: ignore[override]
        own = self.emission.requirement
        return own if self.is_discrete else f"zero or {own.partition(' (for exact zeros')[0]}"

    @property
    def placeholder(self) -> float:  # type: ignore[override]
        return self.emission.placeholder

    @property
    def default_prior(self) -> Mapping[str, str]:  # type: ignore[override]
        return self.emission.default_prior

    @property
    def has_traceable_starts(self) -> bool:  # type: ignore[override]
        return self.emission.has_traceable_starts

    @property
    def title(self) -> str:
        return f"Zero-inflated {self.emission.title}"

    @property
    def description(self) -> str:
        return self.emission.description

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return *self.emission.parameters, Parameter("zero_mass", Support.PROBABILITY, silences_at=1.0)

    @property
    def order_by(self) -> tuple[str, ...]:
        return *self.emission.order_by, "zero_mass"

    def _not_zero(self, y: Array) -> Array:
        return y if self.is_discrete else jnp.where(y == 0, self.placeholder, y)

    def coefficients(self, params: Params) -> Params:
        mass, inner = params["zero_mass"], self.emission.coefficients(_inner(params))
        log_zero = safe_log(mass)
        if self.is_discrete:
            own = self.emission.log_density(inner, jnp.zeros(())) + self.emission.log_base(jnp.zeros(()))
            shift = lax.stop_gradient(jnp.maximum(log_zero, own))
            shift = jnp.where(shift == -jnp.inf, 0.0, shift)
            # The mass stays outside the logarithm, so that the derivative at a mass of zero is right.
            parts = mass * jnp.exp(jnp.minimum(-shift, _LOG_CEILING)) + (1 - mass) * jnp.exp(own - shift)
            log_zero = shift + safe_log(parts)
        return inner | {"zero_mass": mass, "log_zero": log_zero, "log_rest": safe_log(1 - mass)}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        rest = coefficients["log_rest"] + self.emission.log_density(coefficients, self._not_zero(y))
        return jnp.where(y == 0, coefficients["log_zero"], rest)

    def log_base(self, y: Array) -> Array:
        return jnp.where(y == 0, 0.0, self.emission.log_base(self._not_zero(y)))

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        mass, own = coefficients["zero_mass"], self.emission.log_density(coefficients, self._not_zero(y))
        density = jnp.exp(jnp.minimum(own, _LOG_CEILING))
        if (vanishing := self.emission.vanishing_density(coefficients, self._not_zero(y))) is not None:
            density = jnp.where(own == -jnp.inf, vanishing, density)
        return jnp.where(y == 0, mass + (1 - mass) * density * self.is_discrete, (1 - mass) * density)

    def sample(self, key: Array, params: Params) -> Array:
        choosing, drawing = jax.random.split(key)
        draws = self.emission.sample(drawing, _inner(params))
        return jnp.where(jax.random.uniform(choosing, draws.shape) < params["zero_mass"], 0.0, draws)

    def distribution(self, params: Params) -> Any:
        law = self.emission.distribution(_inner(params))
        return None if law is None else _WithZeros(params["zero_mass"], law)

    def sampling_spread(self, params: Params) -> Params:
        return self.emission.sampling_spread(_inner(params))

    def _without_zeros(self, data: Summary) -> Summary:
        """Return the summary of the positive observations, or of `placeholder` for a data set that has none."""
        xp, ranked = data.namespace, data.ranked
        if xp is jnp:  # Rotating the zeros to the end keeps the positive values sorted.
            ranked = jax.vmap(jnp.roll)(ranked, -(ranked <= 0).sum(1))
        fill_value = xp.where((ranked > 0).any(1, keepdims=True), np.nan, self.placeholder)
        return Rescaled(data, xp.where(ranked > 0, ranked, fill_value), is_sorted=True)

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return self.emission.units(data if self.is_discrete else self._without_zeros(data))

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        share = ((groups == 0).mean(1, dtype=float) + (data.ranked == 0).sum(1) / data.count) / 2
        if self.is_discrete:
            return self.emission.guess(groups, data) | {"zero_mass": 0.02 + share / 2}
        positive = self._without_zeros(data)
        states, members = groups.shape[:2]
        band = positive.quantiles((np.arange(states * members).reshape(states, members, 1) + 0.5) / (states * members))
        positive_groups = get_namespace(groups).where(groups == 0, band, groups)
        return self.emission.guess(positive_groups, positive) | {"zero_mass": 0.01 + 0.98 * share}

    def check_identifiable(self, states: int, views: float) -> None:
        self.emission.check_identifiable(states, views)

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | self.emission.is_valid(y)

    @cached_property
    def is_discrete(self) -> bool:
        return self.emission.is_discrete

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.emission.decode(y)
