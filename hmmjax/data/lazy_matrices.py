"""Batches of series that are converted to a padded NumPy array only on demand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False, repr=False)
class LazyMatrix(NDArrayOperatorsMixin, ABC):
    """A read-only array of shape (data sets, time steps, ...). Selecting data sets or leading steps copies no data.

    Any other use converts it to a NumPy array.
    """

    indices: np.ndarray
    """The stored row of each data set."""
    length: int

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def _materialize(self) -> np.ndarray: ...

    @abstractmethod
    def count_observed(self) -> np.ndarray:
        """Return the number of time steps of each data set that hold a value other than NaN."""

    @cached_property
    def _array(self) -> np.ndarray:
        return self._materialize()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.indices)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> Any:
        return getattr(ufunc, method)(*map(materialize, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._array, name)

    def __getitem__(self, index: Any) -> Self | np.ndarray:
        match index:
            case (slice(start=None, stop=None, step=None), slice(start=0, step=None) as steps):
                return replace(self, length=min(self.length, int(steps.stop)))
            case tuple():
                return self._array[index]
            case slice() | list() | np.ndarray(ndim=1):
                return replace(self, indices=self.indices[index])
        return self._array[index]


def materialize[Value](value: Value) -> Value | np.ndarray:
    """Return a `LazyMatrix` as a NumPy array, and anything else unchanged."""
    return np.asarray(value) if isinstance(value, LazyMatrix) else value


@dataclass(frozen=True, eq=False, repr=False)
class RaggedMatrix(LazyMatrix):
    """Series of different lengths, stored without padding."""

    rows: Sequence[np.ndarray]
    fill_value: float

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), self.length, *self.rows[0].shape[1:]

    def _materialize(self) -> np.ndarray:
        array = np.full(self.shape, self.fill_value, self.rows[0].dtype)
        for target, index in zip(array, self.indices.tolist(), strict=True):
            target[: len(self.rows[index])] = self.rows[index][: self.length]
        return array

    def count_observed(self) -> np.ndarray:
        axes = tuple(range(1, self.rows[0].ndim))
        return np.array([(~np.isnan(self.rows[index][: self.length]).all(axes)).sum() for index in self.indices], int)


@dataclass(frozen=True, eq=False, repr=False)
class DeviceMatrix(LazyMatrix):
    """Simulated series that stay in device memory."""

    buffer: Any
    """A JAX array without missing values, padded with further rows and time steps."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), self.length, *self.buffer.shape[2:]

    def _materialize(self) -> np.ndarray:
        return np.asarray(self.buffer)[self.indices, : self.length]

    def count_observed(self) -> np.ndarray:
        return np.full(len(self), self.length)
