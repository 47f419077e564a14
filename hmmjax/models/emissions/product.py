"""Several columns that are independent given the state, each with a family of its own."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import Dataset, SequenceBatch, as_values
from hmmjax.data.summary import RowPicker, Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.models.emissions import densities
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.regression import Regression
from hmmjax.models.parameters import Parameter, Params
from hmmjax.runtime.static_arguments import replace_fields

MAX_COLUMNS = 200


def _by_column(families: Any) -> dict[str, Emission]:
    if isinstance(families, list | tuple) and all(isinstance(each, Emission) for each in families):
        families = {f"y{place}": family for place, family in enumerate(families)}
    try:
        parts = {str(column): family for column, family in dict(families).items()}
    except TypeError, ValueError:
        parts = {"": None}
    if not all(isinstance(family, Emission) for family in parts.values()):
        raise InputError("Product takes a family for each column, such as {'step': Gamma(), 'angle': VonMises()}.")
    return parts


def _prefix(column: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", column) + "_"


@dataclass(frozen=True)
class Product(Emission):
    """A family for each column, as in `Product({"step": Gamma(), "angle": VonMises()})`.

    The parameters are `step_mean`, `angle_concentration` and so on. A row may be partly missing. For the columns of
    an array, give the families in their order; those of a list are named y0, y1, ....
    """

    families: Any

    event_axes: ClassVar[int] = 1
    is_tabulated: ClassVar[bool] = True
    placeholder: ClassVar[float] = np.nan  # Each column has its own.

    @classmethod
    def without_formulas(cls, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict[str, Any], dict]:
        parts = _by_column(arguments[0] if arguments else options.get("families"))
        formulas: dict[str, Any] = {}
        for column, part in parts.items():
            if isinstance(part, Regression):
                formulas |= {_prefix(column) + name: formula for name, formula in part.effects}
                parts[column] = part.emission
        return (parts, *arguments[1:]), {}, formulas

    def __post_init__(self) -> None:
        parts = _by_column(self.families)
        whole_number("The number of columns of a Product", len(parts), 1, MAX_COLUMNS)
        for column, part in parts.items():
            if part.event_axes or part.is_tabulated or part.adapts_to_data:
                raise InputError(f"{part.title}, given for {column!r}, cannot be part of a Product.")
        if len(set(map(_prefix, parts))) < len(parts):
            raise InputError(f"The names {list(parts)} must differ in their letters or digits.")
        object.__setattr__(self, "families", tuple(parts.items()))

    @property
    def columns(self) -> list[str]:
        return [column for column, _ in self.families]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (len(self.families),)

    @property
    def spread_columns(self) -> list[int]:
        return [at for at, _, part in self._parts if part.spread_columns]

    @property
    def _parts(self) -> Iterator[tuple[int, str, Emission]]:
        return ((place, _prefix(column), part) for place, (column, part) in enumerate(self.families))

    def own(self, params: Mapping[str, Any], place: int) -> Params:
        """The parameters of one column, under their family's names."""
        column, part = self.families[place]
        return {each.name: params[_prefix(column) + each.name] for each in part.parameters}

    def _merged(self, of_part: Callable[[int, Emission], Mapping[str, Any]]) -> Params:
        return {prefix + name: each for at, prefix, part in self._parts for name, each in of_part(at, part).items()}

    def _mapped(self, function: Callable[[int, Emission], Emission]) -> Self:
        return replace(self, families={name: function(at, part) for at, (name, part) in enumerate(self.families)})

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        named = self._merged(lambda _, part: {each.name: each for each in part.parameters})
        return tuple(replace(each, name=name) for name, each in named.items())

    @property
    def order_by(self) -> tuple[str, ...]:
        def renamed(text: str, prefix: str, part: Emission) -> str:
            return re.sub(rf"\b({'|'.join(each.name for each in part.parameters)})\b", rf"{prefix}\1", text)

        return tuple(renamed(text, prefix, part) for _, prefix, part in self._parts for text in part.order_by)

    @property
    def default_prior(self) -> Mapping[str, str]:  # type: ignore[override]
        return self._merged(lambda _, part: part.default_prior)

    def coefficients(self, params: Params) -> Params:
        return {prefix: part.coefficients(self.own(params, at)) for at, prefix, part in self._parts}

    def log_density(self, coefficients: Params, y: Array) -> Any:
        return sum(densities.density(part, coefficients[prefix], y[at]).log for at, prefix, part in self._parts)

    def log_base(self, y: Array) -> Any:
        return sum(densities.log_base(part, y[at]) for at, _, part in self._parts)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array | None:
        rows = [densities.boundary_density(part, coefficients[prefix], y[at]) for at, prefix, part in self._parts]
        vanishing = [row for row in rows if row.vanishing is not None]
        if not vanishing:
            return None
        product = jnp.exp(sum(jnp.where(row.log > -jnp.inf, row.log, 0.0) for row in rows).clip(max=700))  # type: ignore[union-attr]
        for row in rows:
            product *= jnp.where(row.log > -jnp.inf, 1.0, 0.0 if row.vanishing is None else row.vanishing)
        return product

    def sample(self, key: Array, params: Params) -> Array:
        keys = jax.random.split(key, len(self.families))
        return jnp.stack([part.sample(keys[at], self.own(params, at)) for at, _, part in self._parts])

    def sampling_spread(self, params: Params) -> Params:
        return self._merged(lambda at, part: part.sampling_spread(self.own(params, at)))

    def landmarks(self, params: Params) -> Params:
        return self._merged(lambda at, part: part.landmarks(self.own(params, at)))

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        return RowPicker(data.values, states)

    def units(self, data: Any) -> Mapping[str, tuple[Any, Any]]:
        return self._merged(lambda at, part: part.units(data.columns[at]))

    def guess(self, groups: np.ndarray, data: Any) -> Params:
        return self._merged(lambda at, part: part.guess(data.columns[at].at(groups), data.columns[at]))

    @property
    def requirement(self) -> str:  # type: ignore[override]
        return f"valid in its column ({'; '.join(f'{name}: {part.requirement}' for name, part in self.families)})"

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return np.stack([part.is_valid(y[..., at]) for at, _, part in self._parts], axis=-1)

    @property
    def is_discrete(self) -> bool:
        return all(part.is_discrete for _, part in self.families)

    def _column(self, series: Dataset, place: int) -> Dataset:
        if series.values.shape[1] != len(self.families):
            raise InputError(f"The model has {len(self.families)} columns, but the data have {series.values.shape[1]}.")
        return replace(series, values=as_values(series.values[:, place]))

    def for_data(self, series: Dataset) -> Self:
        for at, (name, _) in enumerate(self.families):
            if (values := self._column(series, at).values).dtype != object and np.isnan(values).all():
                raise InputError(f"The column {name!r} holds no observations.")
        return self._mapped(lambda at, part: part.for_data(self._column(series, at)))

    def for_params(self, params: Mapping[str, Any]) -> Self:
        prefixes = [prefix for _, prefix, _ in self._parts]
        return self._mapped(
            lambda at, part: part.for_params({name.removeprefix(prefixes[at]): each for name, each in params.items()})
        )

    @property
    def is_complete(self) -> bool:
        return all(part.is_complete for _, part in self.families)

    @property
    def compiled_as(self) -> "Product":
        return self._mapped(lambda _, part: part.compiled_as)

    def get_trace_template(self, keeps_names: bool) -> Self:
        if keeps_names:
            return self
        return replace_fields(self, families=tuple((f"y{index}", part) for index, _, part in self._parts))

    @property
    def title(self) -> str:
        return " × ".join(part.title for _, part in self.families[:4]) + " × ..." * (len(self.families) > 4)

    @property
    def description(self) -> str:
        return "\n".join(f"{name}: {part.title}. {part.description}".strip() for name, part in self.families)

    def encode(self, series: Dataset) -> np.ndarray:
        return np.stack([part.encode(self._column(series, at)) for at, _, part in self._parts], axis=-1)

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.with_labels(y)

    def with_labels(self, y: np.ndarray) -> np.ndarray:
        columns = [part.with_labels(y[..., at]) for at, _, part in self._parts]
        has_text = any(column.dtype.kind not in "biuf" for column in columns)
        return np.stack([column.astype(object if has_text else float) for column in columns], axis=-1)

    def encode_traced(self, y: Array) -> Array:
        return jnp.stack([part.encode_traced(y[..., at]) for at, _, part in self._parts], axis=-1)

    def decode_traced(self, y: Array) -> Array:
        return jnp.stack([part.decode_traced(y[..., at]) for at, _, part in self._parts], axis=-1)
