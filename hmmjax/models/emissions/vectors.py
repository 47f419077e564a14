"""What families of a whole row of numbers share: their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from hmmjax.data.cells import numbers
from hmmjax.data.series import Dataset
from hmmjax.errors import InputError, whole_number
from hmmjax.models.emissions.emission import Emission


@dataclass(frozen=True)
class Vector(Emission):
    """An observation is a row of `dimension` numbers, which a frame holds in the columns `names`.

    By default both are the data's.
    """

    dimension: int | None = field(default=None, kw_only=True)
    names: Sequence[str] | None = field(default=None, kw_only=True)

    event_axes: ClassVar[int] = 1
    is_tabulated: ClassVar[bool] = True
    placeholder: ClassVar[float] = 0.0

    most_columns: ClassVar[int]
    sized_by: ClassVar[str]
    """A parameter whose last axis runs over the columns."""

    def __post_init__(self) -> None:
        dimension = self.dimension
        if self.names is not None:
            is_list = isinstance(self.names, list | tuple) and all(isinstance(name, str) for name in self.names)
            if not is_list or dimension not in (None, len(self.names)):
                raise InputError(f"names must list a text for each column, not {self.names!r}.")
            object.__setattr__(self, "names", tuple(self.names))
            dimension = len(self.names)
        if dimension is not None:
            subject = f"The number of columns of a {self.title} model"
            object.__setattr__(self, "dimension", whole_number(subject, dimension, 1, self.most_columns))

    @property
    def width(self) -> int:
        if self.dimension is None:
            raise InputError("The number of columns is not known yet. Give dimension=, or use hmmjax.prepare.")
        return self.dimension

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.dimension or 1,)

    @property
    def columns(self) -> list[str] | None:
        return None if self.names is None else list(self.names)

    @property
    def is_complete(self) -> bool:
        return self.dimension is not None

    @property
    def compiled_as(self) -> Self:
        return replace(self, names=None)

    @property
    def description(self) -> str:
        listed = [f"{place} = {name!r}" for place, name in enumerate(self.names or ())]
        return f"Columns: {', '.join(listed[:12])}" + ", ..." * (len(listed) > 12) if listed else ""

    def column_name(self, place: int) -> str:
        return str(place) if self.names is None else repr(self.names[place])

    def for_data(self, series: Dataset) -> Self:
        self._check_width(series)
        return replace(self, dimension=series.values.shape[1], names=series.column_names or self.names)

    def for_params(self, params: Mapping[str, Any]) -> Self:
        if self.is_complete:
            return self
        try:
            dimension = np.shape(params[self.sized_by])[1:][-1]
        except KeyError, IndexError, TypeError, ValueError:
            raise InputError(f"The parameters need {self.sized_by!r}, with axes of states and columns.") from None
        return replace(self, dimension=dimension)

    def _check_width(self, series: Dataset) -> None:
        if self.dimension not in (None, series.values.shape[1]):
            raise InputError(f"The model has {self.dimension} columns, but the data have {series.values.shape[1]}.")

    def encode(self, series: Dataset) -> np.ndarray:
        self._check_width(series)
        if series.values.dtype != object:
            return series.values
        return np.stack([numbers(column, series.decimal, series.locate) for column in series.values.T], axis=1)

    def encode_traced(self, y: Any) -> Any:
        if y.shape[-1:] != self.row_shape:
            raise InputError(f"The model has {self.dimension} columns, but the data have shape {y.shape}.")
        return y
