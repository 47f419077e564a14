"""Observations that are one of a fixed set of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.cells import labels
from hmmjax.data.series import Dataset
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.kernels.arithmetic import safe_log
from hmmjax.kernels.paths import draw, select
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.finite_mixture import FiniteMixture
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace, is_traced
from hmmjax.runtime.static_arguments import replace_fields

MAX_LEVELS = 1_000


def _count_levels(groups: np.ndarray, level_count: int) -> np.ndarray:
    """Return the frequency of each level code in each group, with levels on axis 1 instead of members."""
    if is_traced(groups):  # XLA fuses the comparison with the sum. NumPy would allocate the whole comparison.
        return (groups[:, None] == np.arange(level_count)[:, None, None, None]).sum(2)
    return np.stack([(groups == level).sum(1) for level in range(level_count)], axis=1)


@dataclass(frozen=True)
class Categorical(Emission):
    """Labels, with `probability[state, level]`.

    `levels` lists the labels, or counts them if they are 0, 1, .... By default they are the data's, sorted.
    """

    levels: Sequence[Any] | int | None = None
    placeholder: ClassVar[float] = 0.0
    conjugate_laws: ClassVar[Mapping[str, str]] = {"probability": "Dirichlet"}
    has_traceable_starts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        count = len(self.levels) if not isinstance(self.levels, Integral) else self.levels  # type: ignore[arg-type]
        whole_number("The number of levels", count, 1, MAX_LEVELS)
        given = range(int(count)) if isinstance(self.levels, Integral) else self.levels
        levels = tuple(level.item() if isinstance(level, np.generic) else level for level in given)  # type: ignore[union-attr]
        if len(set(levels)) < len(levels) or not all(isinstance(level, str | int | float) for level in levels):
            raise InputError(f"The levels must be distinct numbers or texts, not {list(levels)}.")
        object.__setattr__(self, "levels", levels)

    @property
    def known_levels(self) -> tuple[Any, ...]:
        if not isinstance(self.levels, tuple):
            raise InputError("The levels are not known yet. Give Categorical(levels=...), or use hmmjax.prepare.")
        return self.levels

    @property
    def is_complete(self) -> bool:
        return self.levels is not None

    @property
    def compiled_as(self) -> "Categorical":
        return self

    def get_trace_template(self, keeps_names: bool) -> "Categorical":
        """The placeholders are strings, so that a compiled program which read them as numbers would raise an error."""
        return replace_fields(self.compiled_as, levels=tuple(map(str, range(len(self.known_levels)))))

    @property
    def description(self) -> str:
        more = len(self.known_levels) - 12
        return f"Levels: {', '.join(map(repr, self.known_levels[:12]))}" + (f" and {more} more" if more > 0 else "")

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("probability", Support.SIMPLEX, (len(self.known_levels),)),)

    @property
    def order_by(self) -> tuple[str, ...]:
        return (f"probability @ {list(range(len(self.known_levels)))}",)

    @property
    def matched_by(self) -> str | None:
        return "probability"

    def coefficients(self, params: Params) -> Params:
        by_level = params["probability"].swapaxes(0, 1)
        return {"probability": by_level, "log_probability": safe_log(by_level)}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return jnp.where(y < 0, -jnp.inf, select(coefficients["log_probability"], y.astype(np.int32)))

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        return select(coefficients["probability"], y.astype(np.int32))

    def sample(self, key: Array, params: Params) -> Array:
        return draw(params["probability"], jax.random.uniform(key, params["probability"].shape[1:])).astype(float)

    def distribution(self, params: Params) -> Any:
        """Of the codes 0, 1, ..., with the levels on the last axis. A binomial of sure successes is a point mass."""

        return FiniteMixture(params["probability"], stats.binom(np.arange(len(self.known_levels)), 1.0))

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        return (jnp.where(jnp.arange(len(self.known_levels))[:, None] == y, 1.0, 0.0),)

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        levels = np.arange(len(self.known_levels))[:, None, None]
        counts = _count_levels(groups, len(levels))
        overall = data.namespace.diff(data.count_below(np.arange(len(levels) + 1))).T
        weights = counts + groups.shape[1] / 2 * (overall[:, None] + 1) / (data.count + len(levels))
        weights = weights * (1 + 0.1 * np.cos(levels + np.arange(len(groups))[:, None, None, None]))  # breaks ties
        return {"probability": weights / weights.sum(1, keepdims=True)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y < len(self.known_levels)) & (y == get_namespace(y).floor(y))

    def for_data(self, series: Dataset) -> Self:
        if self.levels is not None:
            return self
        found = set(labels(series.values)[0]) - {None}
        if not found:
            raise InputError("The data hold no observations.")
        order = {str(level): place for place, level in enumerate(series.levels)}
        levels = sorted(found, key=lambda level: (order.get(str(level), 0), isinstance(level, str), level))
        return replace(self, levels=levels)

    def for_params(self, params: Mapping[str, Any]) -> Self:
        if self.levels is not None:
            return self
        table: Any = params.get("probability") if isinstance(params, Mapping) else None
        if not np.ndim(table):
            raise InputError("The parameters lack 'probability', with a row for each state.")
        return replace(self, levels=np.shape(table)[-1])

    def encode(self, series: Dataset) -> np.ndarray:
        codes: dict[Any, float] = {level: code for code, level in enumerate(self.known_levels)} | {None: np.nan}
        found, index = labels(series.values, self.known_levels)
        for position, label in enumerate(found):
            if label not in codes:
                raise InputError(
                    f"{label!r} in {series.locate(int(np.argmax(index == position)))} is not among the levels "
                    f"{list(self.known_levels[:20])}. Declare them all with Categorical(levels=...)."
                )
        return np.array([codes[label] for label in found], float)[index]

    def decode(self, y: np.ndarray) -> np.ndarray:
        mixed = len({isinstance(level, str) for level in self.known_levels}) > 1
        return np.array(self.known_levels, object if mixed else None)[y.astype(int)]

    def _numeric_levels(self) -> np.ndarray:
        if any(isinstance(level, str) for level in self.known_levels):
            raise InputError("Traced observations are numbers, so the levels must be numbers too.")
        return np.array(self.known_levels, float)

    def encode_traced(self, y: Array) -> Array:
        matches = y[..., None] == self._numeric_levels()
        return jnp.where(y != y, jnp.nan, jnp.where(matches.any(-1), matches.argmax(-1), -1))  # -1 has density zero

    def decode_traced(self, y: Array) -> Array:
        return jnp.take(self._numeric_levels(), y.astype(int))
