"""What an emission may read besides the present row: where sequences begin, the rows before, and covariates."""

from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.series import SequenceBatch


class Inputs(NamedTuple):
    """NumPy or JAX arrays, with time first and lanes last."""

    values: Any
    """NaN where missing, and in the padding."""
    begins: Any
    predictors: Any = None

    @classmethod
    def of(cls, values: Any, first: Any, design: Any = None) -> "Inputs":
        xp = values.__array_namespace__()
        begins = xp.broadcast_to((xp.arange(len(values)) == 0)[:, None], (len(values), values.shape[-1]))
        return cls(values, begins if first is None else begins | first, design and design.predictors)

    @classmethod
    def of_batch(cls, data: SequenceBatch) -> "Inputs":
        def lanes_last(part: np.ndarray) -> np.ndarray:
            return np.moveaxis(part, 0, -1)

        first = None if data.first is None else data.first.T
        return cls.of(lanes_last(data.values), first, data.design and data.design.each(lanes_last))

    @property
    def _is_present(self) -> Any:
        return (self.values == self.values).reshape(len(self.values), -1, self.values.shape[-1])

    @property
    def restarts(self) -> Any:
        """The rows that have no complete row before them in their sequence."""
        return self.begins | ~self.values.__array_namespace__().roll(self._is_present.all(1), 1, 0)

    def scored(self, lags: int) -> Any:
        """The rows that hold an observation, after `lags` complete ones. The likelihood conditions on the others."""
        found, roll = self._is_present.any(1), self.values.__array_namespace__().roll
        continues = ~self.restarts if lags else None
        for lag in range(lags):
            found = found & roll(continues, lag, 0)
        return found

    def lagged(self, lags: int) -> Any:
        """The rows before each, the latest first, on a new second axis. They mean something where a row is scored."""
        xp = self.values.__array_namespace__()
        filled = xp.where(self.values == self.values, self.values, 0.0)
        return xp.stack([xp.roll(filled, lag, 0) for lag in range(1, lags + 1)], axis=1)
