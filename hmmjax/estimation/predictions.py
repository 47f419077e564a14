"""What a fit says row by row, about its own data or new data. pandas is slow to import, so that waits until needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmjax.data.series import COLUMN_OPTIONS, Dataset, pop_columns
from hmmjax.errors import InputError, passes_on
from hmmjax.inference import pure
from hmmjax.models.model import Model

if TYPE_CHECKING:
    from hmmjax.estimation.forecasting.online import Online
    from hmmjax.estimation.forecasting.outcomes import Residuals


def _indexed(series: Dataset, by_row: Any, name: str) -> Any:
    """With the index of the data, if they had one."""
    if series.row_names is None:
        return by_row
    import pandas as pd

    if by_row.ndim == 1:
        return pd.Series(by_row, series.row_names, name=name)
    return pd.DataFrame(by_row, series.row_names).rename_axis(columns=name)


class Predictions:
    """Methods of `Fit`. A frame or a pandas Series gives pandas results with its index, and arrays give arrays.

    New `data` take `column=`, `sequence=`, `time=` and `gaps=` as in `fit`.
    """

    model: Model
    arrangement: Dataset
    params: Any

    def _data_or(self, data: Any, columns: dict[str, Any]) -> Dataset:
        if data is None and columns:
            raise InputError(f"{next(iter(columns))}= describes new data. Give those too, or leave it out.")
        return self.arrangement if data is None else self.model.read(data, **columns)

    def _decoded(self, decode: Callable[..., Any], data: Any, columns: dict[str, Any]) -> Any:
        series = self._data_or(data, columns)
        return _indexed(series, decode(self.model, self.params, series), "state")

    @passes_on(*COLUMN_OPTIONS)
    def filter(self, data: Any = None, **columns: Any) -> Any:
        """Each state's probability given the observations so far, for the fitted data or for new `data`."""
        return self._decoded(pure.filter, data, columns)

    @passes_on(*COLUMN_OPTIONS)
    def smooth(self, data: Any = None, **columns: Any) -> Any:
        """Each state's probability given all the observations."""
        return self._decoded(pure.smooth, data, columns)

    @passes_on(*COLUMN_OPTIONS)
    def viterbi(self, data: Any = None, **columns: Any) -> Any:
        """The most probable path of states."""
        return self._decoded(pure.viterbi, data, columns)

    @passes_on("quantiles", "draws", "seed", *COLUMN_OPTIONS)
    def forecast(self, steps: Any, data: Any = None, **options: Any) -> Any:
        """What follows the fitted data, or other `data`, at the estimates. See `hmmjax.forecast`."""
        from hmmjax.estimation.forecasting.forecasts import forecast

        return forecast(self.model, self.params, self._data_or(data, pop_columns(options)), steps, **options)

    @passes_on(*COLUMN_OPTIONS)
    def residuals(self, kind: str = "forecast", data: Any = None, *, seed: int = 0, **columns: Any) -> "Residuals":
        """Normal pseudo-residuals and their tests. See `hmmjax.residuals`."""
        from hmmjax.estimation.forecasting.scoring import residuals

        if not isinstance(kind, str):
            raise InputError("The first argument of residuals is their kind. Give new data as data=.")
        return residuals(self.model, self.params, self._data_or(data, columns), kind=kind, seed=seed)

    def online(self, *, continues: bool = False, name: Any = None) -> "Online":
        """A filter to `update` row by row. It starts afresh, or `continues` the data or their sequence `name`."""
        from hmmjax.estimation.forecasting.online import online

        return online(self.model, self.params, self.arrangement if continues or name is not None else None, name=name)

    @passes_on(*COLUMN_OPTIONS)
    def log_likelihood_of(self, data: Any, *, continues: bool = False, by_row: bool = False, **columns: Any) -> Any:
        """The log-likelihood of held-out data at the estimates; -inf if they are impossible.

        Args:
            continues: Whether they come right after the fitted data, and are scored given those. Sequences are
                matched by name, or by their place in a list. One with a new name starts afresh.
            by_row: Gives each row's term, which is its log-density given the rows before; zero if it is not scored.
        """
        from hmmjax.estimation.forecasting.scoring import row_log_likelihoods

        series = self._data_or(data, columns)
        terms = row_log_likelihoods(self.model, self.params, series, self.arrangement if continues else None)
        return _indexed(series, series.as_given(terms), "log_likelihood") if by_row else float(np.sum(terms))
