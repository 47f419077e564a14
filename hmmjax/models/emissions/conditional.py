"""Emissions whose law at a row depends on covariates or on the rows before it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset
from hmmjax.kernels.paths import select
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.parameters import Params


def _of_family(name: str) -> Any:
    return property(lambda self: getattr(self.family, name))


@dataclass(frozen=True)
class Conditional(Emission):
    """At each row it is its `family`, with the parameters that `law` gives."""

    is_tabulated: ClassVar[bool] = True

    @property
    @abstractmethod
    def family(self) -> Emission: ...

    @abstractmethod
    def law(self, params: Params, past: Any, predictors: Any) -> Params: ...

    requirement, placeholder = _of_family("requirement"), _of_family("placeholder")
    event_axes, row_shape, columns = _of_family("event_axes"), _of_family("row_shape"), _of_family("columns")
    spread_columns, for_complete_rows = _of_family("spread_columns"), _of_family("for_complete_rows")
    copies_totals, check_can_simulate = _of_family("copies_totals"), _of_family("check_can_simulate")
    coefficients, log_base = _of_family("coefficients"), _of_family("log_base")
    vanishing_density, distribution = _of_family("vanishing_density"), _of_family("distribution")
    is_valid, is_discrete = _of_family("is_valid"), _of_family("is_discrete")
    decode, with_labels, missing_as_in = _of_family("decode"), _of_family("with_labels"), _of_family("missing_as_in")
    encode_traced, decode_traced = _of_family("encode_traced"), _of_family("decode_traced")

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return self.family.log_density(coefficients, y)

    def sample(self, key: Array, params: Params) -> Array:
        return self.family.sample(key, params)

    def encode(self, series: Dataset) -> np.ndarray:
        return self.family.encode(series)


@dataclass(frozen=True)
class Dynamic(Conditional):
    """An emission with a `past`: whatever it remembers of the rows before, with lanes last."""

    @abstractmethod
    def recall(self, params: Params, inputs: Inputs) -> Any: ...

    @abstractmethod
    def remember(self, params: Params, past: Any, y: Array) -> Any:
        """The past of the row after `y`."""

    @abstractmethod
    def opening(self, params: Params, predictors: Any, state: Array) -> Any:
        """The past of a simulated sequence's first row, which is in `state`."""

    @abstractmethod
    def innovations(self, key: Array, params: Params) -> Array:
        """The noise of each draw. As in `sample`, the parameters are those of its state."""

    def observe(self, law: Params, innovation: Array) -> Array:
        return law["mean"] + innovation

    def draw(self, key: Array, params: Params, states: Array, inputs: Inputs, past: Any = None) -> Array:
        """Observations that the likelihood would condition on are kept. A `past` continues a series."""
        owners = states // len(next(iter(params.values()))) ** self.history
        noise = self.innovations(key, jax.tree.map(lambda value: select(value, owners), params))
        is_kept = inputs.scored(0) & ~inputs.scored(self.lags)
        opens = inputs.begins | (is_kept & inputs.restarts)

        def step(past: Any, row: tuple) -> tuple[Any, Array]:
            state, owner, innovation, given, predictors, is_kept, opens = row
            past = jnp.where(opens, self.opening(params, predictors, owner), past)
            law = jax.tree.map(lambda value: select(value, state), self.law(params, past, predictors))
            y = jnp.where(is_kept & (given == given), given, self.observe(law, innovation))
            return self.remember(params, past, y), y

        if past is None:
            past = self.opening(params, None if inputs.predictors is None else inputs.predictors[0], owners[:1])
        else:
            opens = jnp.zeros_like(opens)
        by_row = states[:, None], owners[:, None], jnp.moveaxis(noise, -1, 0)[..., None]
        drawn = lax.scan(step, past, (*by_row, inputs.values, inputs.predictors, is_kept, opens))[1]
        return jnp.moveaxis(drawn[..., 0], 0, -1)
