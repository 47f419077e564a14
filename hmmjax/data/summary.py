"""The location and scales of each data set in a batch, which make fitting independent of the data's units."""

from functools import cached_property
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hmmjax.runtime.arrays import AnyArray, get_namespace, is_traced


def sort_values(values: AnyArray, axis: int) -> AnyArray:
    """Return floats in ascending order along `axis`, with NaN last.

    Tracers are sorted as integers of the same order, which XLA sorts three times as fast on a CPU.
    """
    if not is_traced(values):
        return np.sort(values, axis=axis)
    limits = np.iinfo(f"int{8 * values.dtype.itemsize}")

    def flip_negative(bits: jax.Array) -> jax.Array:
        """Convert between sign-magnitude and two's complement order. The function is its own inverse."""
        return jnp.where(bits < 0, bits ^ limits.max, bits)

    keys = jnp.where(jnp.isnan(values), limits.max, flip_negative(lax.bitcast_convert_type(values, limits.dtype)))
    return lax.bitcast_convert_type(flip_negative(lax.sort(keys, axis, is_stable=False)), values.dtype)


class Summary:
    """Statistics of each row of `values[data set, time step]`, a NumPy array or a tracer. NaN is ignored.

    The statistics of a row without observations are undefined. `is_sorted` declares that each row is in ascending
    order with NaN last, up to rounding, so that a compiled program need not sort it.
    """

    slopes: Any = None
    """If the values are what a regression left: its slopes, and one over each regressor's spread."""
    slope_unit: Any = None

    def __init__(self, values: AnyArray, states: int, *, is_sorted: bool = False) -> None:
        self.values = values
        self.namespace = xp = get_namespace(values)
        self.ranked = values if is_sorted and xp is jnp else sort_values(values, 1)
        is_complete = xp is np and not np.isnan(self.ranked[:, -1]).any()
        self._observed: AnyArray = True if is_complete else ~xp.isnan(self.ranked)
        self.count = np.full(len(values), values.shape[1]) if is_complete else xp.sum(self._observed, axis=1)
        self._states = states

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The observations at these levels, with the data sets on a new last axis."""
        ranks = self.namespace.minimum((levels[..., None] * self.count).astype(int), self.count - 1)
        return self.ranked[np.arange(len(self.count)), ranks]

    def bands(self, levels: np.ndarray) -> np.ndarray:
        """`quantiles` in the order along which starts divide the observations among the states."""
        return self.quantiles(levels)

    def regrouped(self, groups: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """The groups of a family's `guess`, with any that it can better replaced, using `uniform[state, start]`."""
        return groups

    def at(self, steps: np.ndarray) -> np.ndarray:
        """The observations at these steps, whose last axis runs over the data sets. The median stands in for none."""
        found = self.values[np.arange(len(self.values)), steps.astype(int)]
        return self.namespace.where(self.namespace.isnan(found), self.quantiles(np.array(0.5)), found)

    def count_below(self, thresholds: np.ndarray) -> AnyArray:
        """Return the number of observations below each of `thresholds`, with shape (data sets, thresholds)."""
        if self.namespace is np:
            return np.array([np.searchsorted(row, thresholds) for row in self.ranked])
        method = "compare_all" if len(thresholds) <= 16 else "scan"
        return jax.vmap(lambda row: jnp.searchsorted(row, thresholds, method=method))(self.ranked)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.ranked.mean(1, where=self._observed)

    @cached_property
    def sd(self) -> np.ndarray:
        """The standard deviation; 1 for constant data."""
        sd = self.ranked.std(1, where=self._observed)
        return self.namespace.where(self.distinct > 1, sd, 1.0)

    @cached_property
    def distinct(self) -> np.ndarray:
        return 1 + self.namespace.count_nonzero(self.ranked[:, 1:] > self.ranked[:, :-1], axis=1)

    @cached_property
    def _quantile_windows(self) -> tuple[np.ndarray, AnyArray]:
        """A few evenly spaced quantile levels, and the widths between their quantiles."""
        levels = np.linspace(0.02, 0.98, 3 * self._states + 2)
        return levels, self.namespace.diff(self.quantiles(levels), axis=0)

    @cached_property
    def relative_peak_density(self) -> AnyArray:
        """The density in the narrowest quantile window, times `local_sd`; infinite or NaN if its values are tied."""
        levels, widths = self._quantile_windows
        with np.errstate(divide="ignore", invalid="ignore"):
            return (levels[1] - levels[0]) / widths.min(0) * self.local_sd

    @cached_property
    def local_sd(self) -> np.ndarray:
        """A scale that outliers and wide gaps between clusters do not inflate; about `sd` for normal data.

        It compares the median width of a few quantile windows with that of the standard normal law.
        """
        xp, (levels, widths) = self.namespace, self._quantile_windows
        normal_width = np.median(np.diff([NormalDist().inv_cdf(level) for level in levels]))
        ranked_widths = sort_values(xp.where(widths > 0, widths, np.inf), 0)  # Tied values say nothing about scale.
        middle = xp.count_nonzero(widths, axis=0) // 2
        return xp.minimum(self.sd, ranked_widths[middle, np.arange(len(middle))] / normal_width)


class RowPicker(Summary):
    """For rows of several values. Its values are the rows' numbers, ranked by a `key` or by the first column."""

    def __init__(self, rows: np.ndarray, states: int, key: np.ndarray | None = None) -> None:
        is_seen = (rows == rows).any(2)
        super().__init__(np.where(is_seen, np.arange(rows.shape[1]), np.nan), states)
        self.rows = rows
        self.columns = [Summary(column, states) for column in np.moveaxis(rows, 2, 0)]
        key = rows[..., 0] if key is None else key
        middle = Summary(key, states).quantiles(np.array(0.5))[:, None]
        order = np.argsort(np.where(is_seen, np.where(key == key, key, middle), np.nan), axis=1, kind="stable")
        self.ranked = np.take_along_axis(self.values, order, 1)


def rounding_grid(values: np.ndarray) -> tuple[float, float]:
    """The origin and step to which measurements were rounded; a step of zero if they show no rounding."""
    distinct = np.unique(values[~np.isnan(values)])
    if not 1 < len(distinct) < 0.9 * np.count_nonzero(~np.isnan(values)):
        return 0.0, 0.0
    step = np.diff(distinct).min()
    steps = (distinct - distinct[0]) / step
    return distinct[0], step * (np.abs(steps - steps.round()).max() < 1e-3)
