"""Any of NumPyro's laws of one number, as a family."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jax import Array

from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, unknown
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.parameters import Parameter, Params, Support


def _parameter(name: str, constraint: Any, is_spread: bool, spread_power: int) -> Parameter:
    from numpyro.distributions import constraints

    lowest, highest = (getattr(constraint, bound, None) for bound in ("lower_bound", "upper_bound"))
    if constraint is constraints.real:
        return Parameter(name, Support.REAL)
    if not constraints.is_dependent(constraint) and not constraint.is_discrete:
        if (lowest, highest) == (0, 1):
            return Parameter(name, Support.FRACTION)
        if lowest is not None and lowest >= 0 and highest is None:
            return Parameter(
                name, Support.SPREAD if is_spread else Support.POSITIVE, lowest=float(lowest), spread_power=spread_power
            )
    raise InputError(f"{name!r} has a range that cannot be searched. Give it a value, as in fixed={{{name!r}: 10}}.")


def _number(value: Any) -> float:
    return int(value) if isinstance(value, Integral) else float(value)


@dataclass(frozen=True)
class FromNumPyro(Emission):
    """A family with the parameters of a NumPyro distribution, such as `FromNumPyro(numpyro.distributions.Weibull)`.

    Args:
        numpyro_class: The class of the distribution.
        fixed: Values for the arguments that are not estimated, such as `{"total_count": 10}`.
    """

    numpyro_class: Any
    fixed: Any = ()

    def __post_init__(self) -> None:
        from numpyro.distributions import Distribution, constraints

        is_law = inspect.isclass(self.numpyro_class) and issubclass(self.numpyro_class, Distribution)
        if not (is_law and self.numpyro_class.arg_constraints):
            raise InputError(f"FromNumPyro takes a class such as Weibull or BinomialProbs, not {self.numpyro_class!r}.")
        try:
            object.__setattr__(self, "fixed", tuple((name, _number(value)) for name, value in dict(self.fixed).items()))
        except TypeError, ValueError:
            raise InputError(f"fixed must be a dict of numbers, not {self.fixed!r}.") from None
        for name in dict(self.fixed).keys() - set(self._arguments):
            raise unknown(f"argument of {self.title}:", name, self._arguments)
        ranges = (each for each in self.numpyro_class.arg_constraints.values() if not constraints.is_dependent(each))
        if any(each.event_dim for each in ranges) or not self.parameters:
            raise InputError(f"{self.title} is not a law of one number with parameters to estimate.")
        if self._range_at(1.0) != self._range_at(0.5):
            raise InputError(f"The range of {self.title} depends on its parameters. Give those values in fixed=.")

    @property
    def _arguments(self) -> list[str]:
        return [
            name
            for name in inspect.signature(self.numpyro_class.__init__).parameters
            if name in self.numpyro_class.arg_constraints
        ]

    def _at(self, params: Params) -> Any:
        return self.numpyro_class(
            **{each.name: params[each.name] for each in self.parameters}, **dict(self.fixed), validate_args=False
        )

    def _range_at(self, size: float) -> tuple[float, float, bool]:
        with jax.ensure_compile_time_eval():
            support = self._at({each.name: each.lowest + size / 2 for each in self.parameters}).support
            lowest, highest = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
            is_boolean = support.is_discrete and not hasattr(support, "lower_bound")
            return (0.0, 1.0, True) if is_boolean else (float(lowest), float(highest), support.is_discrete)

    @cached_property
    def _range(self) -> tuple[float, float, bool]:
        return self._range_at(1.0)

    @property
    def title(self) -> str:
        return self.numpyro_class.__name__

    @property
    def requirement(self) -> str:  # type: ignore[override]
        lowest, highest, is_whole = self._range
        if highest == np.inf:
            return f"a whole number from {lowest:g} up" if is_whole else f"a finite number above {lowest:g}"
        return f"a whole number from {lowest:g} to {highest:g}" if is_whole else f"between {lowest:g} and {highest:g}"

    @property
    def placeholder(self) -> float:  # type: ignore[override]
        lowest, highest, is_whole = self._range
        start = max(lowest, min(highest - 1, 0.0))
        return start if is_whole else (start + min(highest, start + 1)) / 2

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        free = (name for name in self._arguments if name not in dict(self.fixed))
        # By NumPyro's usual names, these are the parameters that can narrow a state to a spike.
        spreads = {"scale"} if "loc" in self._arguments else set()
        power = (-1 if "scale" in self._arguments else -2) * (not self.numpyro_class.support.is_discrete)
        return tuple(
            _parameter(
                name,
                self.numpyro_class.arg_constraints[name],
                name in spreads,
                power * name.startswith("concentration"),
            )
            for name in free
        )

    @property
    def order_by(self) -> tuple[str, ...]:
        return tuple(
            sorted(super().order_by, key=lambda name: {"loc": 0, "mean": 0, "scale": 1, "rate": 1}.get(name, 2))
        )

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return self._at(coefficients).log_prob(y)

    def sample(self, key: Array, params: Params) -> Array:
        return self._at(params).sample(key).astype(float)

    def sampling_spread(self, params: Params) -> Params:
        return {"loc": params["scale"]} if {"loc", "scale"} <= params.keys() else {}

    def _by_name(self, location: Any, spread: Any) -> Params:
        """What NumPyro's usual names are, roughly, for observations of this location and spread."""
        lowest, highest, is_whole = self._range
        found = {"loc": location, "scale": spread} if lowest == -np.inf else {}
        if lowest == 0 and highest == np.inf and "loc" not in self._arguments:
            size = location + 0.1 * is_whole
            found = {
                "mean": size,
                "scale": size,
                "rate": size if self._arguments == ["rate"] and is_whole else 1 / size,
            }
            if "scale" in self._arguments:
                found["concentration"] = 0.5 + size / spread
        return {each.name: found[each.name] for each in self.parameters if each.name in found}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        sizes = self._by_name(data.mean, data.local_sd)
        return {name: (size, data.local_sd) if name == "loc" else (0.0, size) for name, size in sizes.items()}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        return self._by_name(*Normal().guess(groups, data).values())

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        lowest, highest, is_whole = self._range
        if is_whole:
            return (y >= lowest) & (y <= highest) & (y == np.floor(y)) & np.isfinite(y)
        return (y > lowest) & (y < highest)

    @property
    def is_discrete(self) -> bool:
        return self._range[2]

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64) if self.is_discrete else y
