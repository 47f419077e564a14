"""Real observations of unknown law, reduced to the bins of a partition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.cells import numbers
from hmmjax.data.series import Dataset
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.models.emissions.categorical import MAX_LEVELS, Categorical

PARTITIONS = ("quantile", "regular")


def _increasing(values: Any, name: str) -> tuple[float, ...]:
    try:
        edges = np.asarray(values, float)
    except TypeError, ValueError:
        edges = np.zeros(0)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all() or not (np.diff(edges) > 0).all():
        raise InputError(f"{name} must be finite and increasing, not {values!r}.")
    return tuple(edges.tolist())


@dataclass(frozen=True)
class Histogram(Categorical):
    """A density that is constant on each bin, with `probability[state, bin]`. The likelihood is that of the bins.

    Args:
        bins: How many. By default `fit` chooses, by `select_bins`.
        partition: `"quantile"` gives each bin an equal share of the data, and `"regular"` an equal width. Doubling
            the bins of either gives nested partitions.
        range: The ends of a regular partition; by default the data's.
        edges: The partition itself, ends included. Values beyond the ends count in the outer bins.
    """

    bins: int | None = None
    partition: str = "quantile"
    range: Sequence[float] | None = None
    edges: Sequence[float] | None = None
    levels: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.partition not in PARTITIONS:
            raise unknown("partition", self.partition, PARTITIONS)
        if self.range is not None:
            object.__setattr__(self, "range", _increasing(self.range, "range"))
            if self.partition != "regular" or len(self.range) != 2:
                raise InputError("range gives the two ends of a partition='regular'.")
        if self.edges is not None:
            object.__setattr__(self, "edges", _increasing(self.edges, "edges"))
            if self.bins not in (None, len(self.edges) - 1):
                raise InputError(f"{len(self.edges)} edges make {len(self.edges) - 1} bins, not {self.bins}.")
            object.__setattr__(self, "bins", len(self.edges) - 1)
        if self.bins is not None:
            if not isinstance(self.bins, Integral):
                raise InputError(f"bins must be a count, not {self.bins!r}. Give a partition as edges=.")
            object.__setattr__(self, "bins", whole_number("bins", self.bins, 2, MAX_LEVELS))
            object.__setattr__(self, "levels", tuple(np.arange(self.bins).tolist()))

    @property
    def known_levels(self) -> tuple[Any, ...]:
        if self.levels is None:
            raise InputError("The number of bins is not known yet. Give bins=, or use hmmjax.select_bins.")
        return self.levels

    @property
    def has_accidental_zeros(self) -> bool:
        return True

    @property
    def compiled_as(self) -> "Histogram":
        return Histogram(len(self.known_levels))

    @property
    def description(self) -> str:
        return f"Edges: {', '.join(f'{edge:.4g}' for edge in self.known_edges)}" if self.edges else f"Bins: {self.bins}"

    @property
    def known_edges(self) -> np.ndarray:
        """Until data fix them, those of a regular partition of the range, or of [0, 1]."""
        low, high = self.range or (0.0, 1.0)
        return np.array(self.edges) if self.edges else np.linspace(low, high, len(self.known_levels) + 1)

    def check_identifiable(self, states: int, views: float) -> None:
        if states > 1 and views < 3:
            raise InputError(
                f"A mixture of histograms is identified only by three or more measurements of each individual, not "
                f"{views:g}. Use Repeated(Histogram()) with a column for each."
            )
        if len(self.known_levels) < states:
            raise InputError(
                f"{self.bins} bins cannot tell {states} states apart. Use at least as many bins as states."
            )

    def edges_for(self, ranked: np.ndarray) -> np.ndarray:
        """From sorted observations. Ties can make some edges equal."""
        bins = len(self.known_levels)
        if self.partition == "regular":
            return self.known_edges if self.range else np.linspace(ranked[0], ranked[-1], bins + 1)
        return ranked[np.minimum(-(-np.arange(bins + 1) * len(ranked) // bins), len(ranked) - 1)]

    def read(self, series: Dataset) -> np.ndarray:
        values = numbers(series.values, series.decimal, series.locate)
        low, high = self.range or (-np.finfo(float).max, np.finfo(float).max)
        if (outside := (values < low) | (values > high)).any():
            step = int(outside.argmax())
            place = "outside the range" if self.range else "not a finite number"
            raise InputError(f"The value {values[step]:g} in {series.locate(step)} is {place}.")
        return values

    def for_data(self, series: Dataset) -> Self:
        if self.edges is not None:
            return self
        values = self.read(series)
        if not len(ranked := np.sort(values[~np.isnan(values)])):
            raise InputError("The data hold no observations.")
        edges = self.edges_for(ranked)
        if (tied := np.diff(edges) <= 0).any():
            value = edges[tied.argmax()]
            raise InputError(
                f"{np.count_nonzero(ranked == value)} of {len(ranked)} values equal {value:g}: too many ties for "
                f"{self.bins} bins. Use fewer bins, give edges, or treat the values as Categorical."
            )
        return replace(self, edges=edges.tolist())

    def for_batch(self, pooled: Dataset) -> Self:
        return self

    @property
    def adapts_to_data(self) -> bool:
        return self.edges is None

    def for_params(self, params: Mapping[str, Any]) -> Self:
        return self if self.bins else replace(self, bins=len(Categorical().for_params(params).known_levels))

    @property
    def _cuts(self) -> np.ndarray:
        if self.edges is None and self.range is None:
            raise InputError("The partition is not known yet. Give edges= or range=, or use hmmjax.prepare.")
        return self.known_edges[1:-1]

    def encode(self, series: Dataset) -> np.ndarray:
        values, cuts = self.read(series), self._cuts
        # For few bins, counting the cuts below each value beats a search, whose branches are unpredictable.
        bins = (values >= cuts[:, None]).sum(0, np.int8) if len(cuts) < 32 else np.searchsorted(cuts, values, "right")
        return np.where(np.isnan(values), np.nan, bins)

    @property
    def _midpoints(self) -> np.ndarray:
        return (self.known_edges[1:] + self.known_edges[:-1]) / 2

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self._midpoints[y.astype(int)]

    def encode_traced(self, y: Array) -> Array:
        return jnp.where(y != y, jnp.nan, jnp.searchsorted(self._cuts, y, side="right"))

    def decode_traced(self, y: Array) -> Array:
        return jnp.take(self._midpoints, y.astype(int))
