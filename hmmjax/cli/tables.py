"""Results by time step, as tables."""

import numpy as np
import pandas as pd

from hmmjax.cli.inputs import DataOptions
from hmmjax.data import clocks
from hmmjax.data.frames import find_column
from hmmjax.data.series import Dataset
from hmmjax.estimation.forecasting.outcomes import Forecast
from hmmjax.estimation.results import Fit
from hmmjax.inference import pure
from hmmjax.inference.simulation import Simulation
from hmmjax.models.emissions import Histogram
from hmmjax.models.encoding import encode


def joined(by_sequence: np.ndarray | list[np.ndarray], axis: int = 0) -> np.ndarray:
    return np.concatenate(by_sequence, axis) if isinstance(by_sequence, list) else by_sequence


def _written(times: pd.Index) -> np.ndarray:
    return (times if times.dtype.kind in "iuf" else times.astype(str)).to_numpy()


def _keys(series: Dataset) -> dict[str, np.ndarray]:
    """The sequence and time of each row, where the data have them."""
    keys = {}
    if len(series.lengths) > 1:
        names = np.array(series.sequence_names or range(len(series.lengths)), object)
        keys["sequence"] = np.repeat(names, series.lengths)[clocks.row_steps(series)]
    is_timed = "time" in clocks.key_names(series) or (series.design is not None and series.design.time is not None)
    return keys | ({"time": _written(clocks.row_times(series))} if is_timed else {})


def table_by_row(series: Dataset, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(_keys(series) | columns)


def forecast_table(forecasts: list[Forecast]) -> pd.DataFrame:
    def of(forecast: Forecast) -> pd.DataFrame:
        keys = {"sequence": forecast.sequence} if forecast.sequence is not None else {}
        keys["step" if forecast.index.name == "step" else "time"] = _written(forecast.index)
        return pd.DataFrame(keys | {name: column.to_numpy() for name, column in forecast.table.items()})

    return pd.concat(map(of, forecasts), ignore_index=True)


def decoding_table(fit: Fit, data: DataOptions, filtered: bool) -> pd.DataFrame:
    """A row for each row of the data, in their order."""
    series, emission = fit.arrangement if data.is_saved_fit else data.series(fit.model), fit.model.emission
    keys = {} if data.is_saved_fit else {"sequence": data.sequence, "time": data.time}
    table = {role: find_column(data.table, name).to_numpy() for role, name in keys.items() if name is not None}
    table = _keys(series) if data.is_saved_fit else table
    laws = joined((pure.filter if filtered else pure.smooth)(fit.model, fit.params, series))
    if not emission.event_axes:
        values = (
            emission.read(series)
            if isinstance(emission, Histogram)
            else emission.with_labels(encode(emission, fit.model.measurements(series)))
        )
        table["observation"] = joined(series.as_given(values))
    table["state"] = laws.argmax(1) if filtered else joined(pure.viterbi(fit.model, fit.params, series))
    return pd.DataFrame(table | {f"probability_{state}": column for state, column in enumerate(laws.T)})


def simulation_table(drawn: Simulation) -> pd.DataFrame:
    """From a simulation with a leading axis of replications."""
    if isinstance(drawn.observations[0], pd.DataFrame):
        frames = [frame.assign(state=states) for frame, states in zip(*drawn, strict=True)]
        return (
            frames[0]
            if len(frames) == 1
            else pd.concat(frames, keys=range(len(frames)), names=["replication"]).reset_index(0)
        )
    parts = drawn.states if isinstance(drawn.states, list) else [drawn.states]
    count, lengths = len(parts[0]), [part.shape[1] for part in parts]
    table = {}
    if count > 1:
        table["replication"] = np.repeat(np.arange(count), sum(lengths))
    if len(parts) > 1:
        table["sequence"] = np.tile(np.repeat(np.arange(len(parts)), lengths), count)
    table["time"] = np.tile(np.concatenate([np.arange(length) for length in lengths]), count)
    table["state"] = joined(drawn.states, 1).ravel()
    columns = joined(drawn.observations, 1).reshape(len(table["state"]), -1).T
    names = ["observation"] if len(columns) == 1 else [f"measurement_{place}" for place in range(len(columns))]
    return pd.DataFrame(table | dict(zip(names, columns, strict=True)))
