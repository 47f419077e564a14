"""A chain whose moves and first state depend on covariates."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.data.formulas import make_term_placeholders
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.arithmetic import max_states, sum_states
from hmmjax.models.emissions import Emission
from hmmjax.models.emissions.slopes import Regressors, combination
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.models.structure import MarkovChain


def tilted(laws: Array, slopes: Array, covariates: Array) -> Array:
    """`laws * exp(slopes · covariates)`, normalised over the first axis, for each row of `covariates`.

    The rows take the axis before the lanes.
    """
    linear = combination(slopes[..., None, :, :], jnp.moveaxis(covariates, 1, 0))
    linear = jnp.where(laws[..., None, :] > 0, linear, jnp.minimum(linear, 100.0))
    shift = lax.stop_gradient(max_states(jnp.where(laws[..., None, :] > 0, linear, -jnp.inf)))
    weights = laws[..., None, :] * jnp.exp(jnp.minimum(linear - shift, 200.0))
    return weights / sum_states(weights)


@dataclass(frozen=True)
class CovariateChain(MarkovChain):
    """`transition` and `initial` apply at the centre. The design's covariates are the `terms`, then the others."""

    terms: tuple[str, ...] = ()
    initial_terms: tuple[str, ...] = ()

    varies_by_row: ClassVar[bool] = True

    def parameters(self, states: int) -> tuple[Parameter, ...]:
        shape, first = (states, len(self.terms)), (len(self.initial_terms),)
        moves = Parameter("transition_coef", Support.REAL, shape, is_transition=True, labels=self.terms)
        start = Parameter("initial_coef", Support.REAL, first, informed_by="sequences", labels=self.initial_terms)
        return *super().parameters(states), *[moves] * bool(self.terms), *[start] * bool(self.initial_terms)

    def get_trace_template(self, keeps_names: bool) -> Self:
        terms, initial_terms = map(make_term_placeholders, (self.terms, self.initial_terms))
        return replace(self, terms=terms, initial_terms=initial_terms)

    def transitions(self, params: Params, covariates: Array) -> Array:
        """Of shape (rows, states, states, lanes), at centred covariates of shape (rows, terms, lanes)."""
        if not self.terms:
            return jnp.broadcast_to(params["transition"], (len(covariates), *params["transition"].shape))
        by_target = (params[name].swapaxes(0, 1) for name in ("transition", "transition_coef"))
        return tilted(*by_target, covariates[:, : len(self.terms)]).transpose(2, 1, 0, 3)  # type: ignore[call-arg]

    def moves(self, params: Params, rows: Any) -> tuple[Array, Array]:
        covariates, initial = rows.design.covariates, self.initial(params)[None]
        if self.initial_terms:
            initial = tilted(initial[0], params["initial_coef"], covariates[:, len(self.terms) :]).swapaxes(0, 1)
        begins = Inputs.of(covariates, rows.first).begins[:, None, None]
        return initial[0], jnp.where(begins, initial[:, None], self.transitions(params, covariates))

    def units(self, data: SequenceBatch) -> Params:
        """An effect of one over a covariate's standard deviation."""
        begins, used = Inputs.of_batch(data).begins, np.arange(data.values.shape[1])[:, None] < data.lengths
        parts = np.split(np.moveaxis(data.design.covariates, 0, -1), [len(self.terms)], axis=1)  # type: ignore[union-attr]
        moves, start = (
            Regressors.of(part, rows & used).units.unit for part, rows in zip(parts, (~begins, begins), strict=True)
        )
        units = {"transition_coef": moves[:, None, None], "initial_coef": start[:, None]}
        return {name: unit for name, unit in units.items() if unit.size}

    def sampling_spread(self, params: Params, units: Params) -> Params:
        laws = {
            f"{name}_coef": params[name][..., None, :] for name in ("transition", "initial") if f"{name}_coef" in params
        }
        return {name: units[name] / (law * (1 - law) + 1e-4) ** 0.5 for name, law in laws.items()}

    def guess(self, data: SequenceBatch, emission: Emission, noise: Params) -> Params:
        return {name: np.zeros((*noise[name].shape, len(data.values))) for name in noise.keys() & self.units(data)}
