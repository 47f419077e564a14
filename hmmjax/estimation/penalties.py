"""The terms that the objective adds to minus the log-likelihood. Each returns one value per batch element."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.estimation.coordinates import ParameterScaling
from hmmjax.estimation.matrices import held
from hmmjax.models.constraints import Constraints
from hmmjax.models.parameters import Support, Units
from hmmjax.models.quantities import Quantities
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import AnyArray

VARIANCE_PENALTY_WEIGHT = 0.5
"""The variance penalty counts as twice this many observations per state, at the local scale of the data."""

MIN_VARIANCE_PENALTY_WEIGHT = 1e-16
"""Too small to move a regular fit. It stops a collapsing scale parameter near 1e-8 of the scale of the data."""


def get_screening_variance_weight(rules: Constraints) -> float:
    """Return the weight under which modes are compared. A scale that all states share cannot collapse on its own."""
    is_scale = rules.structure.layout.spreads
    can_collapse = (is_scale & ~held(rules)).any() and len(np.unique(rules.elimination.source[is_scale])) > 1
    return VARIANCE_PENALTY_WEIGHT if can_collapse else MIN_VARIANCE_PENALTY_WEIGHT


class JobSettings(NamedTuple):
    """The numbers in one job's objective."""

    scaling: ParameterScaling
    units: Units | None
    sequence_count: AnyArray
    variance_weight: AnyArray
    constraint_target: AnyArray
    constraint_weight: AnyArray


class SharedSettings(NamedTuple):
    """The numbers in the objective that all jobs of a model share."""

    expressions: Quantities
    """The constraints that the coordinates do not satisfy by construction, then profiled quantities, then zeros."""
    is_constraint: AnyArray
    is_inequality: AnyArray
    ties: AnyArray | None
    """The coordinate that each parameter reads, if some share one."""


class PenaltyInputs(NamedTuple):
    structure: Structure
    coordinates: Array
    """One per parameter, tied or not."""
    theta: Array
    settings: JobSettings
    shared: SharedSettings


type Penalty = Callable[[PenaltyInputs], Array]


def _get_log_scales(inputs: PenaltyInputs) -> tuple[Array, Array]:
    is_free_scale = inputs.structure.layout.spreads[:, None] & (inputs.settings.scaling.unit > 0)
    return is_free_scale, jnp.where(is_free_scale, inputs.coordinates, 0.0)


def compute_variance_penalty(inputs: PenaltyInputs) -> Array:
    """Return Chen, Tan and Zhang's penalty, which is zero at the scale of the data and infinite at a scale of zero."""
    if not inputs.structure.layout.spreads.any():
        return jnp.zeros_like(inputs.settings.variance_weight)
    log_scale = _get_log_scales(inputs)[1]
    return inputs.settings.variance_weight * (jnp.exp(-2 * log_scale) + (2 * log_scale - 1)).sum(0)


def compute_variance_penalty_curvature(inputs: PenaltyInputs) -> Array:
    """Return the second derivative of the variance penalty in each coordinate."""
    is_free_scale, log_scale = _get_log_scales(inputs)
    return 4 * is_free_scale * inputs.settings.variance_weight * jnp.exp(-2 * log_scale)


def compute_constraint_penalty(inputs: PenaltyInputs) -> Array:
    """Return the augmented Lagrangian, `weight / 2 * (expression - target) ** 2` for each violated expression."""
    weight = inputs.settings.constraint_weight
    residual = inputs.shared.expressions(inputs.structure, inputs.theta) - inputs.settings.constraint_target
    is_inactive = (weight == 0) | (inputs.shared.is_inequality[:, None] & (residual > 0))
    return (weight / 2 * jnp.where(is_inactive, 0.0, residual) ** 2).sum(0)


def compute_drift_penalty(inputs: PenaltyInputs) -> Array:
    """Return a penalty that is zero at every maximum, and bounds the coordinates along which the likelihood is flat.

    Those are the common factor of a probability vector's coordinates, and a very large parameter such as a t's df.
    """
    layout, coordinates = inputs.structure.layout, inputs.coordinates
    excess = jnp.maximum(coordinates**2 - 9, 0.0) * layout.having(Support.SIMPLEX)[:, None]
    if (is_positive := layout.having(Support.POSITIVE)).any():
        excess = excess + jnp.maximum(coordinates - 40, 0.0) * is_positive[:, None]
    return (excess**2).sum(0) / 100


@dataclass(frozen=True)
class MixtureWeightPenalty:
    """Minus `coefficient` times the sum of the logarithms of a mixture's weights."""

    coefficient: float

    def __call__(self, inputs: PenaltyInputs) -> Array:
        return -self.coefficient * jnp.log(inputs.structure.layout.unpack(inputs.theta)["weight"]).sum(0)


DEFAULT_PENALTIES: tuple[Penalty, ...] = compute_variance_penalty, compute_constraint_penalty, compute_drift_penalty
