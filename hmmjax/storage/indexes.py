"""Encoding and decoding of pandas indexes and tables, and of the metadata that a data set keeps of its frame."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from hmmjax.data import clocks
from hmmjax.data.series import Dataset
from hmmjax.formats.schema import Record
from hmmjax.storage import schemas


def encode_index(index: pd.Index | None) -> Record | None:
    if index is None:
        return None
    if isinstance(index, pd.MultiIndex):
        levels = [encode_index(index.get_level_values(level)) for level in range(index.nlevels)]
        return schemas.MULTI_INDEX.dump(levels=levels)
    if isinstance(index, pd.RangeIndex):
        return schemas.RANGE_INDEX.dump(name=index.name, range=[index.start, index.stop, index.step])
    if isinstance(index, pd.CategoricalIndex):
        return schemas.CATEGORICAL_INDEX.dump(
            name=index.name, codes=index.codes, categories=encode_index(index.categories), ordered=index.ordered
        )
    if isinstance(index, pd.DatetimeIndex) and "(" in str(index.tz):  # The time zone has no name to restore it from.
        index = index.tz_convert("UTC")
    if clocks.is_dated(index) or index.dtype.kind == "m":
        frequency = index.freqstr if isinstance(index, pd.DatetimeIndex) else None
        return schemas.TIME_INDEX.dump(name=index.name, dtype=str(index.dtype), ticks=index.asi8, frequency=frequency)
    if isinstance(index, pd.IntervalIndex):
        bounds = [encode_index(index.left), encode_index(index.right)]
        return schemas.INTERVAL_INDEX.dump(name=index.name, ends=bounds, closed=index.closed)
    if index.inferred_type == "date":
        return schemas.DATE_INDEX.dump(name=index.name, days=encode_index(pd.DatetimeIndex(index)))
    values = index.to_numpy() if isinstance(index.dtype, np.dtype) else index.to_numpy(object, na_value=None)
    return schemas.VALUE_INDEX.dump(name=index.name, dtype=str(index.dtype), values=values)


def _parse_frequency(name: str) -> str | pd.DateOffset:
    """Return the offset for a name such as `<DateOffset: months=1>`, which pandas cannot parse; else `name`."""
    if not name.startswith("<DateOffset: "):
        return name
    return pd.DateOffset(**{unit: int(count) for unit, count in re.findall(r"(\w+)=(-?\d+)", name)})


def _decode_time_index(record: Record) -> pd.Index:
    ticks, dtype = np.array(record["ticks"], np.int64), pd.api.types.pandas_dtype(record["dtype"])
    if isinstance(dtype, pd.PeriodDtype):
        index = pd.PeriodIndex.from_ordinals(ticks, freq=dtype.freq)
    elif isinstance(dtype, pd.DatetimeTZDtype):
        index = pd.DatetimeIndex(ticks.view(f"M8[{dtype.unit}]"), tz="UTC").tz_convert(dtype.tz)
    else:
        index = pd.Index(ticks.view(dtype))
    with suppress(ValueError):  # A frequency with a custom calendar cannot be restored from its name.
        if record["frequency"]:
            index = pd.DatetimeIndex(index, freq=_parse_frequency(record["frequency"]))
    return index


def _decode_index(record: Record, length: int | None) -> pd.Index:
    if "levels" in record:
        return pd.MultiIndex.from_arrays([_decode_index(level, length) for level in record["levels"]])
    if "range" in record:
        index = pd.RangeIndex(*record["range"])
    elif "codes" in record:
        categories = _decode_index(record["categories"], None)
        index = pd.Index(pd.Categorical.from_codes(record["codes"], categories, record["ordered"]))
    elif "ends" in record:
        left, right = (_decode_index(bound, length) for bound in record["ends"])
        index = pd.IntervalIndex.from_arrays(left, right, record["closed"])
    elif "days" in record:
        index = pd.Index(_decode_index(record["days"], length).date)
    elif "ticks" in record:
        index = _decode_time_index(record)
    else:
        index = pd.Index(record["values"], dtype=record["dtype"])
    if length not in (None, len(index)):
        raise ValueError(f"an index has {len(index)} entries, but its data has {length} rows")
    return index.rename(tuple(record["name"]) if isinstance(record["name"], list) else record["name"])


def decode_index(record: Record | None, length: int) -> pd.Index | None:
    """Return the index, which must have `length` entries."""
    return None if record is None else _decode_index(record, length)


def encode_table(table: pd.Series | pd.DataFrame) -> Record:
    """Each column is stored as `[name, is_float, values]`."""
    columns = [(table.name, table)] if table.ndim == 1 else table.items()
    encoded = [[name, column.dtype.kind == "f", column.to_numpy(na_value=np.nan)] for name, column in columns]
    return schemas.TABLE.dump(index=encode_index(table.index), is_frame=table.ndim > 1, columns=encoded)


def decode_table(stored: object) -> pd.Series | pd.DataFrame:
    record = schemas.TABLE.validate(stored)
    index = decode_index(record["index"], len(record["columns"][0][2]))
    columns = [
        pd.Series(values, index, float if is_float else None, name) for name, is_float, values in record["columns"]
    ]
    return pd.concat(columns, axis=1) if record["is_frame"] else columns[0]


def encode_frame(dataset: Dataset) -> Record | None:
    """Return None if `dataset` was not read from a data frame."""
    if dataset.row_names is None:
        return None
    record = schemas.FRAME.dump(replace(dataset, times=clocks.row_times(dataset), names=clocks.key_names(dataset)))
    return record | {key: encode_index(record[key]) for key in ("index", "times")}


def decode_frame(stored: object, row_count: int) -> dict[str, object]:
    """Return keyword arguments for the data set's constructor."""
    record = schemas.FRAME.validate(stored)
    return schemas.FRAME.load(record | {key: decode_index(record[key], row_count) for key in ("index", "times")})
