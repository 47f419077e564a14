"""Encoding and decoding of forecasts and residuals."""

import numpy as np

from hmmjax.estimation.forecasting.outcomes import Forecast, Residuals
from hmmjax.formats.schema import Record
from hmmjax.storage.indexes import decode_index, decode_table, encode_index, encode_table
from hmmjax.storage.schemas import FORECAST, FORECAST_FORMAT, RESIDUALS, RESIDUALS_FORMAT, decode_floats


def _encode_forecast(forecast: Forecast) -> Record:
    record = FORECAST.dump(forecast, infinite_sd=np.flatnonzero(np.isinf(forecast.sd)))  # JSON has no infinity.
    return record | {"index": encode_index(record["index"]), "history": encode_table(record["history"])}


def _decode_forecast(stored: object) -> Forecast:
    record = FORECAST.validate(stored)
    step_count, *event_shape = np.shape(record["mean"])
    sd = decode_floats(record["sd"])
    sd.flat[record["infinite_sd"]] = np.inf
    decoded = {
        "sd": sd,
        "quantiles": decode_floats(record["quantiles"]).reshape(step_count, len(record["levels"]), *event_shape),
        "exact": np.array(record["exact"], bool).reshape(step_count),
        "labels": {name: (labels, decode_floats(table)) for name, (labels, table) in record["labels"].items()},
        "index": decode_index(record["index"], step_count),
        "history": decode_table(record["history"]),
    }
    forecast = Forecast(**FORECAST.load(record | decoded))
    if (row_count := len(forecast.table)) != step_count:
        raise ValueError(f"the forecast table has {row_count} rows, but mean has {step_count} steps")
    return forecast


def encode_forecasts(result: Forecast | list[Forecast]) -> Record:
    forecasts = result if isinstance(result, list) else [result]
    return FORECAST_FORMAT.dump(is_list=isinstance(result, list), forecasts=list(map(_encode_forecast, forecasts)))


def decode_forecasts(stored: object) -> Forecast | list[Forecast]:
    record = FORECAST_FORMAT.upgrade(stored)
    forecasts = list(map(_decode_forecast, record["forecasts"]))
    return forecasts if record["is_list"] else forecasts[0]


def encode_residuals(residuals: Residuals) -> Record:
    record = RESIDUALS_FORMAT.dump(residuals)
    return record | {"values": encode_table(record["values"])}


def decode_residuals(stored: object) -> Residuals:
    record = RESIDUALS_FORMAT.upgrade(stored)
    residuals = Residuals(**RESIDUALS.load(record | {"values": decode_table(record["values"])}))
    steps, row_count, step_count = residuals.steps, len(residuals.values), residuals.lengths.sum()
    if steps.shape != (row_count,) or steps.min() < 0 or steps.max() >= step_count:
        raise ValueError(f"steps must hold {row_count} indices from 0 to {step_count - 1}, one for each row of values")
    return residuals
