"""Several measurements of each individual, independent given its state.

A row's bins or labels are encoded as the digits of one number, so that the engine sees a single observation and equal
rows share an entry of the frequency table. The highest digit stands for a missing measurement.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import Dataset
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.paths import look_up
from hmmjax.models.emissions.categorical import Categorical
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace


def _counts(size: int, digits: list[Array]) -> list[Array]:
    """For each measurement, an indicator of its bin."""
    return [jnp.where(jnp.arange(size, dtype=float)[:, None] == digit, 1.0, 0.0) for digit in digits]


@jax.custom_jvp
def _total_looked_up(table: Array, digits: list[Array]) -> Any:
    return sum(look_up(table, digit.astype(np.int32)) for digit in digits)


@_total_looked_up.defjvp
def _by_counts(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """One pass over the table, where each measurement's own gradient would make one."""
    counts: Any = sum(_counts(len(primals[0]), primals[1]))
    return _total_looked_up(*primals), (counts[:, None] * tangents[0]).sum(0)


@dataclass(frozen=True)
class Repeated(Emission):
    """Rows of measurements that each follow a `Histogram` or a `Categorical` law.

    Args:
        measurements: How many are in a row; by default as in the data.
        shared: Whether they share one law, `probability[state, bin]`, or each has its own,
            `probability[state, measurement, bin]`. The bins or levels are always common.
    """

    emission: Categorical
    measurements: int | None = None
    shared: bool = True
    placeholder: ClassVar[float] = 0.0
    event_axes: ClassVar[int] = 1
    requirement: ClassVar[str] = "a row of valid measurements"
    conjugate_laws: ClassVar[Mapping[str, str]] = {"probability": "Dirichlet"}

    def __post_init__(self) -> None:
        if not isinstance(self.emission, Categorical):
            raise InputError(f"Repeated takes a Histogram or a Categorical family, not {self.emission!r}.")
        if self.measurements is not None:
            object.__setattr__(self, "measurements", whole_number("measurements", self.measurements, 1, 33))
        if self.is_complete and (self.size + 1) ** self.width > 2**53:
            most = int(2 ** (53 / self.width)) - 1
            raise InputError(f"{self.width} measurements allow at most {most} bins or levels, not {self.size}.")

    @property
    def is_complete(self) -> bool:
        return self.measurements is not None and self.emission.is_complete

    @property
    def size(self) -> int:
        return len(self.emission.known_levels)

    @property
    def width(self) -> int:
        if self.measurements is None:
            raise InputError("The number of measurements is not known yet. Give Repeated(..., measurements=).")
        return self.measurements

    @property
    def compiled_as(self) -> "Repeated":
        return replace(self, emission=self.emission.compiled_as)

    @property
    def has_traceable_starts(self) -> bool:  # type: ignore[override]
        return self.emission.has_traceable_starts

    @property
    def title(self) -> str:
        return f"Repeated {self.emission.title}"

    @property
    def description(self) -> str:
        laws = "one law" if self.shared else "a law each"
        return f"{self.width} measurements with {laws}. {self.emission.description}"

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("probability", Support.SIMPLEX, (self.size,) if self.shared else (self.width, self.size)),)

    @property
    def order_by(self) -> tuple[str, ...]:
        return tuple(text if self.shared else f"{text} @ {[1] * self.width}" for text in self.emission.order_by)

    @property
    def has_accidental_zeros(self) -> bool:
        return self.emission.has_accidental_zeros

    @property
    def matched_by(self) -> str | None:
        return self.emission.matched_by

    def check_identifiable(self, states: int, views: float) -> None:
        self.emission.check_identifiable(states, views * self.width)

    def digits(self, y: Any) -> list[Any]:
        """Each measurement's bin, or `size` if it is missing. NumPy or JAX arrays."""
        xp = y.__array_namespace__()
        found: list[Any] = []
        for _ in range(self.width - 1):
            higher = xp.floor((y + 0.5) / (self.size + 1))
            y, found = higher, [*found, y - higher * (self.size + 1)]
        return [*found, y]

    def packed(self, digits: Any, *, sort: bool = False) -> Any:
        """From bins on a last axis, NaN where missing."""
        xp = digits.__array_namespace__()
        filled = list(xp.moveaxis(xp.where(digits == digits, digits, float(self.size)), -1, 0))
        # Exchanges of whole columns are far quicker than sorting each short row.
        for low, high in combinations(range(self.width), 2) if sort else ():
            filled[low], filled[high] = xp.minimum(filled[low], filled[high]), xp.maximum(filled[low], filled[high])
        code = sum(digit * float((self.size + 1) ** place) for place, digit in enumerate(filled))
        return xp.where(code == float((self.size + 1) ** self.width - 1), np.nan, code)

    def unpacked(self, y: np.ndarray) -> np.ndarray:
        xp = get_namespace(y)
        digits = xp.stack(self.digits(y), axis=-1)
        return xp.where(digits == self.size, np.nan, digits)

    def canonical(self, y: np.ndarray) -> np.ndarray:
        return get_namespace(y).where(y < 0, y, self.packed(self.unpacked(y), sort=True)) if self.shared else y

    def coefficients(self, params: Params) -> Params:
        by_level = jnp.moveaxis(params["probability"], 0, -2)
        laws = [by_level] if self.shared else list(by_level)
        tables = [jnp.concatenate([law, jnp.ones_like(law[:1])]) for law in laws]
        return {"probability": tables, "log_probability": list(map(safe_log, tables))}

    def _looked_up(self, tables: list[Array], y: Array) -> list[Array]:
        return [
            look_up(tables[place % len(tables)], digit.astype(np.int32)) for place, digit in enumerate(self.digits(y))
        ]

    def log_density(self, coefficients: Params, y: Array) -> Array:
        tables = coefficients["log_probability"]
        total = _total_looked_up(tables[0], self.digits(y)) if self.shared else sum(self._looked_up(tables, y))
        return jnp.where(y < 0, -jnp.inf, total)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        product, *others = self._looked_up(coefficients["probability"], y)
        for factor in others:
            product *= factor
        return product

    def sample(self, key: Array, params: Params) -> Array:
        tables = [params["probability"]] * self.width if self.shared else list(params["probability"])
        keys = jax.random.split(key, self.width)
        draws = [self.emission.sample(each, {"probability": table}) for each, table in zip(keys, tables, strict=True)]
        return self.packed(jnp.stack(draws, axis=-1))

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        counts = _counts(self.size, self.digits(y))
        return (sum(counts) if self.shared else jnp.stack(counts),)

    def sampling_spread(self, params: Params) -> Params:
        return {"probability": (params["probability"] / (self.width if self.shared else 1)) ** 0.5}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        xp = get_namespace(groups)

        def law(own: list[np.ndarray], everyone: list[np.ndarray]) -> np.ndarray:
            pooled = xp.concatenate(everyone).T
            summary = Summary(xp.where(pooled == self.size, np.nan, pooled), len(groups))
            return self.emission.guess(xp.concatenate(own, axis=1), summary)["probability"]

        own, everyone = self.digits(groups), self.digits(data.quantiles(np.linspace(0, 1, 97)))
        if self.shared:
            return {"probability": law(own, everyone)}
        return {"probability": xp.stack([law([a], [b]) for a, b in zip(own, everyone, strict=True)], axis=1)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y < (self.size + 1) ** self.width) & (y == get_namespace(y).floor(y))

    def for_data(self, series: Dataset) -> Self:
        bound = self._sized(series, self.emission.for_data(series.flattened()))
        if self.adapts_to_data and bound.width == series.values.shape[1]:
            bins = bound.emission.encode(series.flattened()).reshape(-1, bound.width).T.copy()
            spans = np.fmax.reduce(bins, 1) - np.fmin.reduce(bins, 1) + 1
            if (narrow := (spans <= bound.size // 2) & ((bins == bins).sum(1) >= 20)).any():
                raise InputError(
                    f"Measurement {narrow.argmax()} covers only a part of the bins that all share. If the "
                    "measurements are in different units, replace each by its ranks first."
                )
        return bound

    def for_batch(self, pooled: Dataset) -> Self:
        return self._sized(pooled, self.emission.for_batch(pooled.flattened()))

    def _sized(self, series: Dataset, emission: Categorical) -> Self:
        return replace(self, emission=emission, measurements=self.measurements or series.values.shape[1])

    @property
    def adapts_to_data(self) -> bool:
        return self.emission.adapts_to_data

    def for_params(self, params: Mapping[str, Any]) -> Self:
        emission = self.emission.for_params(params)
        shape = np.shape(params.get("probability", ()))
        known = self.measurements or (None if self.shared or len(shape) < 3 else shape[-2])
        return replace(self, emission=emission, measurements=known)

    def encode(self, series: Dataset) -> np.ndarray:
        if series.values.shape[1] != self.width:
            raise InputError(f"The model has {self.width} measurements, but the data have {series.values.shape[1]}.")
        return self.packed(self.emission.encode(series.flattened()).reshape(-1, self.width))

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.with_labels(y)

    def with_labels(self, y: np.ndarray) -> np.ndarray:
        return self.emission.with_labels(self.unpacked(y))

    def missing_as_in(self, y: np.ndarray, like: np.ndarray) -> np.ndarray:
        return self.packed(np.where(np.isnan(self.unpacked(like)), np.nan, self.unpacked(y)))

    def encode_traced(self, y: Array) -> Array:
        digits = self.emission.encode_traced(y)
        return jnp.where((digits < 0).any(-1), -1.0, self.packed(digits))

    def decode_traced(self, y: Array) -> Array:
        return self.emission.decode_traced(jnp.stack(self.digits(y), axis=-1))


def single(emission: Emission) -> Emission:
    """The family of one measurement."""
    return emission.emission if isinstance(emission, Repeated) else emission


def with_single(emission: Emission, family: Any) -> Emission:
    """With another family for each measurement."""
    return replace(emission, emission=family) if isinstance(emission, Repeated) else family


def level_count(emission: Emission) -> int:
    """The number of bins or labels of one measurement."""
    return emission.parameters[0].shape[-1]
