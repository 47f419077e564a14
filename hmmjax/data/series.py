"""One data set as the user gave it, and a batch of data sets as the programs take them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmjax.data.lazy_matrices import LazyMatrix, RaggedMatrix, materialize
from hmmjax.errors import InputError

if TYPE_CHECKING:
    from hmmjax.data.visits import Context

_MIN_RAGGED_SIZE = 2**20


class Kind(IntEnum):
    """What a row says about its state, besides any observation."""

    PLAIN = 0
    CENSORED = 1
    """It is one of several."""
    KNOWN = 2
    CONFIRMED = 3
    """The recorded state is the true one, and so is no observation."""
    DEATH = 4
    """It was entered at this very time."""


class Design(NamedTuple):
    """What each row depends on besides the observations. In a batch, each array has a leading axis of data sets.

    What a model does not read is None.
    """

    time: Any = None
    kind: Any = None
    excluded: Any = None
    """Bit j is set if the row's state is not j."""
    covariates: Any = None
    """Those that drive the move into the row, on a last axis."""
    predictors: Any = None
    """Those of the emission."""

    @property
    def drives_moves(self) -> bool:
        return self.time is not None or self.covariates is not None

    def each(self, function: Callable[[Any], Any]) -> "Design":
        return Design(*(None if part is None else function(part) for part in self))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Sequences laid end to end, one entry of `values` for each time step."""

    values: np.ndarray
    """Floats with NaN for what is missing, or objects where there is text. Several columns make a second axis."""
    lengths: np.ndarray
    is_list: bool = False
    """Whether the user gave a list of sequences, and so gets lists back."""
    steps: np.ndarray | None = None
    """The time step of each row of a frame."""
    row_names: Any = None
    """A frame's index."""
    sequence_names: Sequence[Any] | None = None
    decimal: str | None = "."
    """The decimal mark of numbers written as text; None if it is not known."""
    width: int = 1
    """How many neighbouring entries of `values` belong to each step, once it is `flattened`."""
    times: Any = None
    """A frame's column of times as it was given; or an index that may stand for them."""
    names: Mapping[str, Any] = field(default_factory=dict)
    """Those of the frame's `column`, `sequence` and `time`."""
    is_encoded: bool = False
    context: "Context | None" = None
    """The times and other columns, for a model that reads them."""
    design: Design | None = None
    """What the model made of those, where they themselves are gone."""
    levels: tuple[Any, ...] = ()
    """The order of the labels, where the data declare one."""
    time_step: str = ""
    """How the times were read, in words."""

    @property
    def column_names(self) -> list[str] | None:
        """Those of several columns of observations."""
        column = self.names.get("column")
        return column if isinstance(column, list) and all(isinstance(each, str) for each in column) else None

    def flattened(self) -> "Dataset":
        return replace(self, values=self.values.ravel(), width=self.values.shape[1])

    def locate(self, step: int) -> str:
        """Where an entry of `values` came from, for an error message."""
        step //= self.width
        ends = np.cumsum(self.lengths)
        sequence = int(np.searchsorted(ends, step, side="right"))
        row = step - (ends[sequence] - self.lengths[sequence])
        if self.steps is not None:
            row = int(np.argmax(self.steps == step))
        place = f"row {row if self.row_names is None else self.row_names[row]}"
        if self.sequence_names is not None:
            return f"{place} (sequence {self.sequence_names[sequence]!r})"
        return f"{place} of sequence {sequence}" if self.is_list else place

    def as_given(self, by_step: Any) -> Any:
        """A result with a row for each time step, arranged as the user's data were."""
        if self.steps is not None:
            return by_step[self.steps]
        if self.is_list:
            return by_sequence(by_step, self.lengths)
        return by_step[: len(self.values)]

    @property
    def first(self) -> np.ndarray | None:
        """Which steps begin a sequence; None for a single sequence."""
        return first_steps(self.lengths)


def by_sequence(by_step: Any, lengths: np.ndarray) -> list[Any]:
    return [by_step[begin:end] for begin, end in pairwise([0, *np.cumsum(lengths).tolist()])]


def first_steps(lengths: np.ndarray) -> np.ndarray | None:
    if np.count_nonzero(lengths) < 2:
        return None
    first = np.zeros(lengths.sum(), bool)
    first[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
    return first


class SequenceBatch(NamedTuple):
    """Encoded data sets, one to a row. NaN marks missing values and the padding after a short data set."""

    values: np.ndarray
    """With a third axis if an observation has several numbers."""
    first: np.ndarray | None
    lengths: np.ndarray
    design: Design | None = None

    @property
    def missing(self) -> np.ndarray:
        """The steps without any value."""
        return np.isnan(self.values).all(2) if self.values.ndim > 2 else np.isnan(self.values)

    @property
    def observed(self) -> np.ndarray:
        if isinstance(self.values, LazyMatrix) and self.design is None:
            return self.values.count_observed()
        is_told = self.design is not None and self.design.kind is not None and self.design.kind > 0
        return np.count_nonzero(~self.missing | is_told, axis=1)

    @property
    def width(self) -> int:
        """How many numbers each step holds."""
        return sum(math.prod(part.shape[2:]) for part in (self.values, *(self.design or ())) if part is not None)

    @property
    def drives_moves(self) -> bool:
        return self.design is not None and self.design.drives_moves

    def during(self, used: slice) -> "SequenceBatch":
        """Some of the steps of every data set."""
        lengths = np.clip(self.lengths, used.start, used.stop) - used.start
        design = self.design and self.design.each(lambda part: part[:, used])
        return SequenceBatch(self.values[:, used], None if self.first is None else self.first[:, used], lengths, design)

    def materialize(self) -> "SequenceBatch":
        """Return the batch with every `LazyMatrix` converted to a NumPy array."""
        design = self.design and self.design.each(materialize)
        return SequenceBatch(materialize(self.values), materialize(self.first), self.lengths, design)

    def trimmed(self) -> "SequenceBatch":
        """Without the padding that none of these data sets needs."""
        return self.during(slice(0, max(1, self.lengths.max())))

    @property
    def sequences(self) -> np.ndarray:
        if isinstance(self.first, RaggedMatrix):
            return np.array([1 + self.first.rows[index][1:].sum() for index in self.first.indices])
        return np.ones(len(self.values), int) if self.first is None else 1 + self.first[:, 1:].sum(1)


def sequence_lengths(data: SequenceBatch) -> np.ndarray:
    """Those of the first data set."""
    later: Any = [] if data.first is None else 1 + np.flatnonzero(data.first[0, 1:])
    return np.diff(np.r_[0, later, data.lengths[0]]).astype(int)


def _stack_rows(rows: Sequence[np.ndarray], length: int, fill_value: float, is_ragged: bool) -> Any:
    if len(rows) == 1 and len(rows[0]) == length:
        return rows[0][None]
    matrix = RaggedMatrix(np.arange(len(rows)), length, [row.copy() for row in rows] if is_ragged else rows, fill_value)
    return matrix if is_ragged else np.asarray(matrix)


def stack(
    values: Sequence[np.ndarray], firsts: Sequence[np.ndarray | None], designs: Sequence[Design | None] = (None,)
) -> SequenceBatch:
    """Return data sets as a batch. If padding them to one length would waste much memory, they are kept unpadded."""
    lengths = np.array([len(row) for row in values])
    length = max(1, int(lengths.max()))
    is_ragged = len(values) * length > max(_MIN_RAGGED_SIZE, 4 * lengths.sum())
    first = design = None
    if any(flags is not None for flags in firsts):
        first = _stack_rows([np.zeros(0, bool) if flags is None else flags for flags in firsts], length, 0, is_ragged)
    if designs[0] is not None:
        fields = zip(*designs, strict=True)
        design = Design(*(None if rows[0] is None else _stack_rows(rows, length, 0, is_ragged) for rows in fields))
    return SequenceBatch(
        _stack_rows([np.asarray(row, float) for row in values], length, np.nan, is_ragged), first, lengths, design
    )


def as_values(data: Any) -> np.ndarray:
    """An array of floats if the data are numbers, and of objects otherwise."""
    if np.ma.isMaskedArray(data):
        data = np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    values = np.asarray(data, dtype=object) if isinstance(data, list | tuple) else np.asarray(data)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    if values.dtype.kind not in "OUT":
        raise InputError(f"Observations must be real numbers or text, not {values.dtype}.")
    if {int, float, bool, np.float64, np.int64, type(None)}.issuperset(map(type, values.flat)):
        return values.astype(np.float64)
    return values.astype(object)


def is_nested(data: Any) -> bool:
    """Whether `data` is a list of sequences rather than of observations."""
    return isinstance(data, list | tuple) and any(
        isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0 or hasattr(item, "to_numpy") for item in data[:1]
    )


def is_frame(data: Any) -> bool:
    return isinstance(data, dict) or hasattr(data, "columns")


def is_table(data: Any, event_axes: int) -> bool:
    """Whether `data` is an array with a separate data set in each row."""
    return getattr(data, "ndim", 1) == 2 + event_axes and not is_frame(data)


COLUMN_OPTIONS = "column", "sequence", "time", "gaps"


def pop_columns(options: dict[str, Any]) -> dict[str, Any]:
    """Remove from a call's options those that say how to read a frame, and give them."""
    return {name: options.pop(name) for name in COLUMN_OPTIONS if name in options}


def as_series(
    data: Any, column: Any = None, sequence: Any = None, time: Any = None, gaps: str = "fill", event_axes: int = 0
) -> Dataset:
    """Understand an array, a list of arrays or a frame as one data set."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError("The data must be an array or a frame. For a file, give hmmjax.read_table(path).")
    if hasattr(data, "iloc") and data.ndim == 1:  # A pandas Series may bring an index of dates, or categories.
        data = data.to_frame()
    elif hasattr(data, "categories"):
        data = {"observation": data}
    if is_frame(data):
        from hmmjax.data.frames import as_frame, declared_levels, frame_to_series  # pandas is slow to import

        data = as_frame(data)
        if event_axes and column is None:
            column = [name for name in data.columns if name not in (sequence, time)]
        return replace(frame_to_series(data, column, sequence, time, gaps), levels=declared_levels(data, column))
    if (column, sequence, time) != (None, None, None):
        raise InputError("column=, sequence= and time= name columns, so they need a data frame.")
    parts = [as_values(part) for part in (data if is_nested(data) else [data])]
    if not all(part.ndim and part.shape[1:] == parts[0].shape[1:] for part in parts):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise InputError(
            f"A sequence must be one-dimensional, or have one number of columns, but the shapes are {shapes}."
        )
    return Dataset(np.concatenate(parts), np.array([len(part) for part in parts]), is_nested(data))
