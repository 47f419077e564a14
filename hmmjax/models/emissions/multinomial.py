"""Rows of counts that share out a total."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.clusters import Cloud
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.kernels.counts import log_factorial
from hmmjax.kernels.paths import select
from hmmjax.models.emissions.poisson import MAX_COUNT, Poisson
from hmmjax.models.emissions.vectors import Vector
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.static_arguments import DynamicValue, replace_fields


@dataclass(frozen=True)
class Multinomial(Vector):
    """Counts in several columns, with `probability[state, column]`. The likelihood is that given each row's total.

    Args:
        trials: The total of a row that is simulated without data. Simulations `like` data keep each row's own.
        typical_total: Roughly the data's mean total, which scales the optimiser's steps.
    """

    trials: int | None = None
    typical_total: int | None = field(default=None, kw_only=True)

    requirement: ClassVar[str] = Poisson.requirement
    copies_totals: ClassVar[bool] = True
    most_columns: ClassVar[int] = 1_000
    sized_by: ClassVar[str] = "probability"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in ("trials", MAX_COUNT), ("typical_total", 2**62):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, most))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("probability", Support.SIMPLEX, (self.width,)),)

    @property
    def order_by(self) -> tuple[str, ...]:
        return (f"probability @ {list(range(self.width))}",)

    @property
    def _default_total(self) -> float:
        return 0.0 if self.trials is None else 1.0 * self.trials

    def get_trace_template(self, keeps_names: bool) -> Self:
        """`trials=None` stays static, because `sample` rejects it while tracing."""
        trials = None if self.trials is None else DynamicValue(float(self.trials))
        total = DynamicValue(float(self.typical_total or 1))
        return replace_fields(self.compiled_as, trials=trials, typical_total=total)

    def _possible_part(self, probability: Array, y: Array) -> Array:
        return jnp.einsum("kcl,cl->kl", jnp.log(jnp.where(probability > 0, probability, 1.0)), y)

    def log_density(self, coefficients: Params, y: Array) -> Array:
        probability = coefficients["probability"]
        is_impossible = jnp.einsum("kcl,cl->kl", 1.0 * (probability == 0), y) > 0
        return jnp.where(is_impossible, -jnp.inf, self._possible_part(probability, y))

    def log_base(self, y: Array) -> Array:
        return log_factorial(y.sum(0)) - log_factorial(y).sum(0)

    def vanishing_density(self, coefficients: Params, y: Array) -> Array:
        """It has a slope or a curvature only if one or two counts fell where the probability is zero."""
        probability = coefficients["probability"]
        zeros = jnp.where(probability == 0, probability, 0.0)
        count, first, second = (
            jnp.einsum("kcl,cl->kl", part, y) for part in (1.0 * (probability == 0), zeros, zeros**2)
        )
        product = jnp.where(count == 1, first, jnp.where(count == 2, (first**2 - second) / 2, 0.0))
        return product * jnp.exp(self._possible_part(probability, y))

    def _share_out(self, key: Array, totals: Any, probability: Array) -> Array:
        return jax.random.multinomial(key, totals, probability.T).T

    def sample(self, key: Array, params: Params) -> Array:
        self.check_can_simulate()
        return self._share_out(key, self._default_total, params["probability"])

    def draw(self, key: Array, params: Params, states: Array, inputs: Inputs, past: Any = None) -> Array:
        totals = inputs.values[..., 0].sum(1)
        totals = jnp.where(totals == totals, totals, self._default_total)
        return self._share_out(key, totals, select(params["probability"], states))

    def check_can_simulate(self) -> None:
        if self.trials is None:
            raise InputError("Multinomial rows need totals. Give Multinomial(trials=...), or simulate like= some data.")

    def sampling_spread(self, params: Params) -> Params:
        total = 1 if self.typical_total is None else self.typical_total
        return {"probability": (abs(params["probability"]) / total) ** 0.5}

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        """Of the square roots of the shares, whose noise is alike in every column."""
        totals = data.values.sum(2, keepdims=True)
        return Cloud(np.sqrt(data.values / np.maximum(totals, 1)), states)

    def guess(self, groups: np.ndarray, data: Any) -> Params:
        shares = (data.members(groups) ** 2).mean(1).transpose(0, 3, 1, 2)
        overall = (data.centre**2).T[:, None] + 0.1 / self.width
        # The pull towards it differs by state, which separates states whose groups are alike.
        weights = shares + np.linspace(0.1, 0.3, len(groups))[:, None, None, None] * overall / overall.sum(0)
        return {"probability": weights / weights.sum(1, keepdims=True)}

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return Poisson().is_valid(y)

    def encode(self, series: Dataset) -> np.ndarray:
        counts = super().encode(series)
        for step in np.flatnonzero(np.isnan(counts).any(1) & (counts == counts).any(1)).tolist():
            raise InputError(
                f"Some counts are missing in {series.locate(step)}, so it has no total. Write 0 for none, or leave "
                "the whole row empty."
            )
        return counts

    def for_data(self, series: Dataset) -> Self:
        family = super().for_data(series)
        totals = family.encode(series).sum(1)
        totals = totals[np.isfinite(totals)]
        if not (totals > 0).any():
            raise InputError("The data hold no counts.")
        # Rounded to a power of 8, so that similar data sets have equal models.
        return replace(family, typical_total=8 ** round(np.log(max(1, totals.mean())) / np.log(8)))

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.int64)
