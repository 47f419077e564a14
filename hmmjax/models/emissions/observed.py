"""Observations that name a state: without error, or with misclassification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.summary import Summary
from hmmjax.errors import InputError
from hmmjax.models.emissions.categorical import Categorical
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.static_arguments import replace_fields


@dataclass(frozen=True)
class Observed(Categorical):
    """The states themselves. State i is `levels[i]`; by default the data's labels, sorted."""

    conjugate_laws: ClassVar[Mapping[str, str]] = {}
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def matched_by(self) -> str | None:
        return None

    @property
    def order_by(self) -> tuple[str, ...]:
        return ()

    @property
    def description(self) -> str:
        return f"States: {', '.join(f'{state} = {level!r}' for state, level in enumerate(self.known_levels))}"

    def coefficients(self, params: Params) -> Params:
        return {}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return jnp.where(jnp.arange(len(self.known_levels))[:, None] == y, 0.0, -jnp.inf)

    def vanishing_density(self, coefficients: Params, y: Array) -> Any:
        return None

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        return {}

    def for_params(self, params: Mapping[str, Any]) -> Self:
        return self

    def with_states(self, states: int) -> Self:
        return self if self.is_complete else replace(self, levels=states)

    def check_identifiable(self, states: int, views: float) -> None:
        if len(self.known_levels) != states:
            raise InputError(
                f"The model has {states} states, but there are {len(self.known_levels)} labels: "
                f"{list(self.known_levels[:20])}. Give a label for each state as levels, and any code for an unknown "
                "state as censored."
            )


@dataclass(frozen=True)
class Misclassified(Observed):
    """States recorded with error, where `misclassification[true, recorded]` is a probability.

    Args:
        errors: The only pairs `(true, recorded)` of different states that can happen; by default all.
        confirmed: A column that is true in the rows whose state was recorded without error.
    """

    errors: Sequence[tuple[int, int]] | None = None
    confirmed: str | None = None
    has_traceable_starts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.errors, list) and all(isinstance(pair, list | tuple) for pair in self.errors):
            object.__setattr__(self, "errors", tuple(map(tuple, self.errors)))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("misclassification", Support.SIMPLEX, (len(self.known_levels),), is_transition=True),)

    def get_trace_template(self, keeps_names: bool) -> Categorical:
        return replace_fields(super().get_trace_template(keeps_names), errors=None, confirmed=None)

    def coefficients(self, params: Params) -> Params:
        return Categorical.coefficients(self, {"probability": params["misclassification"]})

    log_density = Categorical.log_density
    vanishing_density = Categorical.vanishing_density

    def sample(self, key: Array, params: Params) -> Array:
        return Categorical.sample(self, key, {"probability": params["misclassification"]})

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        """Most records are right, which is also what keeps each state with its own label."""
        states, _, starts, datasets = groups.shape
        error = np.resize([0.1, 0.02, 0.25], starts)[:, None].repeat(datasets, 1)
        odds = np.where(np.eye(states)[..., None, None], 1.0, error)
        return {"misclassification": odds / odds.sum(1, keepdims=True)}
