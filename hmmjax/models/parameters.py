"""A model's named parameters, and their places in one flat vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from hmmjax.errors import InputError, unknown
from hmmjax.models import covariances
from hmmjax.runtime.arrays import get_namespace

Params = dict[str, Any]
"""Arrays by name, on their natural scale."""


class Support(Enum):
    """The values that a parameter can take."""

    REAL = "finite"
    NON_NEGATIVE = "finite and non-negative"
    """Zero is a possible estimate."""
    SPREAD = "finite and positive"
    """A scale. The likelihood may grow without bound as it falls to zero."""
    POSITIVE = "finite and above zero"
    """A mean or a shape. Unlike a spread, it cannot make the likelihood unbounded."""
    PROBABILITY = "from 0 to 1"
    """Both ends are possible estimates."""
    FRACTION = "strictly between 0 and 1"
    ANGLE = "a finite angle"
    """In radians. Estimates lie in (-π, π]."""
    SIMPLEX = "probabilities that sum to one along the last axis"
    INTENSITY = "finite, non-negative rates, with zero or minus their sum on the diagonal"
    """A generator. Its diagonal follows from the rest."""
    COVARIANCE = "a symmetric, positive definite matrix"


def wrapped(angle: Any) -> Any:
    """The same angle in (-π, π]. NumPy or JAX arrays."""
    return angle + math.tau * angle.__array_namespace__().floor(0.5 - angle / math.tau)


def balanced(rates: Any) -> Any:
    """Matrices on the last two axes, with the diagonal that makes each row sum to zero. NumPy or JAX arrays."""
    xp, is_stay = rates.__array_namespace__(), np.eye(rates.shape[-1], dtype=bool)
    return xp.where(is_stay, 0.0 - xp.where(is_stay, 0.0, rates).sum(-1, keepdims=True), rates)


@dataclass(frozen=True)
class Parameter:
    """One named parameter of a family: its range, and its shape in each state."""

    name: str
    support: Support
    shape: tuple[int, ...] = ()
    """The shape for one state."""
    informed_by: Literal["state", "observations", "sequences"] = "state"
    """What its sample is: the visits to its state, or for a law over states, all observations or all sequences."""
    is_transition: bool = False
    """Whether its second axis also runs over states."""
    labels: tuple[str, ...] = ()
    """Names for the places on its last axis."""
    lowest: float = 0.0
    """What a positive parameter must exceed."""
    intercept: str | None = None
    """For slopes, the parameter that is their intercept. Its own name stands for the first place on its last axis."""
    is_log_spread: bool = False
    """Whether its intercept is the logarithm of a spread."""
    is_angle: bool = False
    """Whether its intercept is an angle."""
    spread_power: int = 0
    """For a concentration: it, or its odds, is like a spread to this power, and is penalised as that spread."""
    silences_at: float | None = None
    """A value at which its state's other parameters have no effect."""

    @property
    def harmless(self) -> float:
        """A valid value, for an entry that the likelihood never reads."""
        if self.support is Support.SIMPLEX:
            return 1 / self.shape[-1]
        return {Support.SPREAD: 1.0, Support.POSITIVE: self.lowest + 1, Support.FRACTION: 0.5}.get(self.support, 0.0)

    def entry_name(self, entry: tuple[int, ...]) -> str:
        last = repr(self.labels[entry[-1]]) if self.labels else entry[-1]
        return f"{self.name}[{','.join(map(str, (*entry[:-1], last)))}]"


def default_spread(parameter: Parameter, params: Params) -> Any:
    """A rough standard error from one observation, where the family gives none."""
    value, support = params[parameter.name], parameter.support
    if support is Support.COVARIANCE:
        return covariances.sampling_spread(value)
    if support in (Support.PROBABILITY, Support.FRACTION):
        return abs(value * (1 - value)) ** 0.5 if support is Support.PROBABILITY else 2 * value * (1 - value)
    return abs(value) ** {Support.REAL: 0, Support.ANGLE: 0, Support.SPREAD: 1, Support.POSITIVE: 1}.get(support, 0.5)


class Units(NamedTuple):
    """What each entry of `theta` takes from the times and covariates."""

    unit: Any
    centre: Any = 0.0
    """For a slope, the mean of its covariate."""


@dataclass(frozen=True)
class Layout:
    """Every entry of every parameter in one vector, `theta`. Further axes of `theta` follow that one."""

    parameters: tuple[Parameter, ...]
    states: int

    @cached_property
    def indices(self) -> dict[str, np.ndarray]:
        """For each parameter, an array of its shape that holds its entries' positions."""
        indices, start = {}, 0
        for parameter in self.parameters:
            shape = (self.states, *parameter.shape)
            indices[parameter.name] = start + np.arange(math.prod(shape)).reshape(shape)
            start += math.prod(shape)
        return indices

    @cached_property
    def size(self) -> int:
        return sum(index.size for index in self.indices.values())

    @cached_property
    def names(self) -> list[str]:
        return [p.entry_name(entry) for p in self.parameters for entry in np.ndindex(self.indices[p.name].shape)]

    @cached_property
    def states_of_entries(self) -> np.ndarray:
        """The state to which each entry belongs."""
        return self.pack({name: np.indices(index.shape)[0] for name, index in self.indices.items()})

    def having(self, *supports: Support) -> np.ndarray:
        """Which entries have one of these supports."""
        return np.array([parameter.support in supports for parameter in self.parameters]).repeat(self._sizes)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([index.size for index in self.indices.values()])

    @cached_property
    def lowest(self) -> np.ndarray:
        return np.concatenate([np.full(self.indices[p.name].size, p.lowest) for p in self.parameters])

    @cached_property
    def spread_powers(self) -> np.ndarray:
        return np.concatenate([np.full(self.indices[p.name].size, p.spread_power) for p in self.parameters])

    @cached_property
    def is_open(self) -> np.ndarray:
        """The entries that have bounds and cannot reach them."""
        return self.having(Support.SPREAD, Support.POSITIVE, Support.FRACTION) | (self.variance_of >= 0)

    @cached_property
    def matrices(self) -> list[np.ndarray]:
        """The entries of each covariance matrix."""
        return [each for p in self.parameters if p.support is Support.COVARIANCE for each in self.indices[p.name]]

    @cached_property
    def variance_of(self) -> np.ndarray:
        """For the diagonals of those, their column. For other entries, -1."""
        found = np.full(self.size, -1)
        for matrix in self.matrices:
            found[matrix.diagonal()] = np.arange(len(matrix))
        return found

    def inside(self, thetas: np.ndarray, margin: Any) -> np.ndarray:
        """Each row, with the entries that can reach a bound at least `margin` from it."""
        xp = get_namespace(thetas)
        thetas = xp.where(self.having(Support.PROBABILITY), xp.minimum(thetas, 1 - margin), thetas)
        return xp.where(self.can_vanish, xp.maximum(thetas, margin), thetas)

    def clearance(self, thetas: np.ndarray) -> np.ndarray:
        """Each entry's distance from the nearest bound that it can reach; infinite if there is none."""
        xp = get_namespace(thetas)
        nearest = xp.where(self.having(Support.PROBABILITY), xp.minimum(thetas, 1 - thetas), thetas)
        return xp.where(self.can_vanish, nearest, np.inf)

    def unwrapped(self, thetas: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Each row, with its angles moved by whole turns to within half a turn of those of `reference`."""
        return thetas + np.where(self.angles, math.tau * np.round((reference - thetas) / math.tau), 0.0)

    @cached_property
    def angles(self) -> np.ndarray:
        found = self.having(Support.ANGLE)
        for parameter in (each for each in self.parameters if each.is_angle):
            found[self.indices[parameter.name][..., 0]] = True
        return found

    @cached_property
    def intercept_of(self) -> np.ndarray:
        """The entry that is each slope's intercept. Any other entry names itself."""
        found = np.arange(self.size)
        for parameter in (each for each in self.parameters if each.intercept):
            own, other = self.indices[parameter.name], self.indices[str(parameter.intercept)]
            found[own] = own[..., :1] if own is other else other.reshape(other.shape + (1,) * (own.ndim - other.ndim))
        return found

    def by_intercept(self, terms: Any) -> Any:
        """The sum of its slopes' `terms` at each intercept, and zero elsewhere. NumPy or JAX, with lanes last."""
        parts = self.unpack(terms)
        sums = {name: 0 * part for name, part in parts.items()}
        for name, target in ((each.name, each.intercept) for each in self.parameters if each.intercept):
            if name == target:
                is_intercept = np.arange(parts[name].shape[-2])[:, None] == 0
                sums[name] = sums[name] + is_intercept * parts[name][..., 1:, :].sum(-2, keepdims=True)
            else:
                sums[target] = sums[target] + parts[name].reshape(*self.indices[target].shape, -1, terms.shape[-1]).sum(
                    -2
                )
        return self.pack(sums)

    @cached_property
    def has_slopes(self) -> bool:
        return any(parameter.intercept for parameter in self.parameters)

    @cached_property
    def spreads(self) -> np.ndarray:
        """The entries whose coordinate in the optimiser is the logarithm of a spread."""
        found = self.having(Support.SPREAD) | (self.spread_powers != 0) | (self.variance_of >= 0)
        for parameter in (each for each in self.parameters if each.is_log_spread):
            found[self.indices[parameter.name][..., 0]] = True
        return found

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        is_signed = self.having(Support.REAL, Support.ANGLE, Support.COVARIANCE) & ~self.is_open
        lower = np.where(is_signed | self.diagonals, -np.inf, self.lowest)
        is_share = self.having(Support.SIMPLEX, Support.PROBABILITY, Support.FRACTION)
        return lower, np.where(is_share, 1.0, np.where(self.diagonals, 0.0, np.inf))

    @cached_property
    def can_vanish(self) -> np.ndarray:
        return (
            self.having(Support.NON_NEGATIVE, Support.PROBABILITY, Support.SIMPLEX, Support.INTENSITY) & ~self.diagonals
        )

    @cached_property
    def balances(self) -> list[tuple[np.ndarray, int]]:
        """Each set of entries that sums to zero, and the entry that follows from the others."""
        generators = (self.indices[p.name] for p in self.parameters if p.support is Support.INTENSITY)
        return [(row, int(row[state])) for index in generators for state, row in enumerate(index)]

    @cached_property
    def diagonals(self) -> np.ndarray:
        return np.isin(np.arange(self.size), [entry for _, entry in self.balances])

    @cached_property
    def simplices(self) -> list[tuple[np.ndarray, int]]:
        """Each set of entries that sums to one, and the entry that by default follows from the others."""
        return [
            (row, int(row[position if parameter.is_transition else -1]))
            for parameter in self.parameters
            if parameter.support is Support.SIMPLEX
            for position, row in enumerate(self._rows(parameter))
        ]

    def _rows(self, parameter: Parameter) -> np.ndarray:
        index = self.indices[parameter.name]
        return index.reshape(-1, index.shape[-1])

    def unpack(self, theta: Any) -> Params:
        return {
            name: theta[index.flat[0] : index.flat[-1] + 1].reshape(index.shape + theta.shape[1:])
            for name, index in self.indices.items()
        }

    def pack(self, params: Mapping[str, Any]) -> Any:
        parts = [
            params[name].reshape((index.size, *params[name].shape[index.ndim :]))
            for name, index in self.indices.items()
        ]
        return parts[0].__array_namespace__().concat(parts)

    def named(self, thetas: np.ndarray) -> Params:
        """Parameters with a leading batch axis, from one `theta` per row."""
        return {name: thetas[:, index] for name, index in self.indices.items()}

    def flatten(self, params: Mapping[str, Any], xp: Any = np) -> tuple[Any, bool]:
        """A user's parameters as one `theta` per row, and whether they had a leading batch axis."""
        if not isinstance(params, Mapping):
            raise InputError(f"Parameters must be a dict with the keys {', '.join(self.indices)}.")
        for name in params.keys() - self.indices.keys():
            raise unknown("parameter", name, self.indices)
        parts, batch = [], set()
        for name, index in self.indices.items():
            if name not in params:
                raise InputError(f"The parameters lack {name!r}, of shape {index.shape}.")
            try:
                part = xp.asarray(params[name], dtype=float)
            except (TypeError, ValueError) as error:
                raise InputError(f"{name!r} must be an array of numbers of shape {index.shape}.") from error
            if index.shape not in (part.shape, part.shape[1:]):
                raise InputError(f"{name!r} has shape {part.shape}, but {self.states} states need {index.shape}.")
            if self.diagonals[index.flat[0]]:  # A positive diagonal stays, for `check` to refuse.
                part = xp.where(part > 0, part, balanced(part))
            batch.update(part.shape[: part.ndim - index.ndim])
            parts.append(part.reshape(-1, index.size))
        if len(batch) > 1:
            raise InputError(f"The parameters have different batch sizes: {sorted(batch)}.")
        count = max(batch, default=1)
        return xp.concat([xp.broadcast_to(part, (count, part.shape[1])) for part in parts], axis=1), bool(batch)

    def check(self, thetas: np.ndarray) -> None:
        """Refuse values outside their supports."""
        params = self.named(thetas)
        for parameter in self.parameters:
            value = params[parameter.name]
            valid = np.isfinite(value)
            if parameter.support is Support.INTENSITY:
                valid &= np.where(np.eye(self.states), value <= 0, value >= 0)
            elif parameter.support is Support.COVARIANCE:
                value, valid = value[..., None, :, :], covariances.are_valid(value)[..., None, None]
            elif parameter.support is Support.PROBABILITY:
                valid &= (value >= 0) & (value <= 1)
            elif parameter.support is Support.FRACTION:
                valid &= (value > 0) & (value < 1)
            elif parameter.support not in (Support.REAL, Support.ANGLE):
                is_open = parameter.support in (Support.SPREAD, Support.POSITIVE)
                valid &= value > parameter.lowest if is_open else value >= 0
            if parameter.support is Support.SIMPLEX:
                valid &= np.abs(value.sum(-1, keepdims=True) - 1) < 1e-6
            if not valid.all():
                culprit = value[tuple(np.argwhere(~valid)[0][:-1])].tolist()
                rule = f"above {parameter.lowest:g}" if parameter.lowest else parameter.support.value
                raise InputError(f"{parameter.name!r} must be {rule}, but holds {culprit}.")

    def permutation(self, orders: np.ndarray) -> np.ndarray:
        """For each row of `orders`, the positions that make old state `order[k]` the new state `k`."""
        xp = get_namespace(orders)
        parts = [
            xp.asarray(self.indices[p.name])[(orders[:, :, None], orders[:, None, :]) if p.is_transition else orders]
            for p in self.parameters
        ]
        return xp.concatenate([part.reshape(len(orders), -1) for part in parts], axis=1)
