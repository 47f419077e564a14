"""The function that the optimizer minimizes: minus the log-likelihood, plus a list of penalties."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from hmmjax.data.series import SequenceBatch, stack
from hmmjax.data.summary import Summary
from hmmjax.estimation.coordinates import constrain_params
from hmmjax.estimation.penalties import (
    DEFAULT_PENALTIES,
    JobSettings,
    Penalty,
    PenaltyInputs,
    SharedSettings,
    compute_variance_penalty,
    compute_variance_penalty_curvature,
)
from hmmjax.inference.gradient import compute_value_and_gradient
from hmmjax.kernels.arithmetic import SCALED, Arithmetic
from hmmjax.kernels.forward_backward import Occupancy
from hmmjax.kernels.mixture import frequency_table
from hmmjax.kernels.rows import Rows
from hmmjax.models.structure import Structure
from hmmjax.optimization.line_search import Evaluation
from hmmjax.runtime.arrays import AnyArray


class Report(NamedTuple):
    """The auxiliary output of an evaluation."""

    log_likelihood: AnyArray
    """Without the term that depends on the data alone."""
    variance_penalty: AnyArray
    occupancy: Occupancy
    has_underflow: AnyArray


class DataTerms(NamedTuple):
    """Everything in the objective that depends on the observations."""

    log_likelihood: AnyArray
    gradient: AnyArray
    """With respect to `theta`."""
    occupancy: Occupancy
    has_underflow: AnyArray


def tabulate_frequencies(summary: Summary) -> SequenceBatch:
    """Return each data set's frequency table, which replaces its observations in the objective of a mixture."""
    tables = [frequency_table(row[:count]) for row, count in zip(summary.ranked, summary.count, strict=True)]
    return stack(tables, [None] * len(tables))


def untie_coordinates(point: AnyArray, shared: SharedSettings) -> AnyArray:
    """Return one coordinate per parameter. The batch axis is last."""
    return point if shared.ties is None else point[shared.ties]


@dataclass(frozen=True)
class PenalizedLikelihood:
    """The objective of a fit. All arrays have a trailing batch axis."""

    structure: Structure
    arithmetic: Arithmetic = SCALED
    penalties: tuple[Penalty, ...] = DEFAULT_PENALTIES

    def compute_data_terms(self, theta: Array, rows: Rows) -> DataTerms:
        """Return the terms of each batch element, or their sums if `rows` are windows of one data set."""
        structure = self.structure
        trellis, pull_back = jax.vjp(lambda theta: structure.trellis(theta, rows), theta)
        is_table = structure.needs_only_frequencies and rows.is_window is None
        value, d_trellis, _, occupancy, has_underflow = compute_value_and_gradient(
            structure.density, trellis, rows, self.arithmetic, with_occupancy=True, is_frequency_table=is_table
        )
        if occupancy is None:
            is_scored = structure.inputs(rows).scored(structure.emission.lags)[:, None]
            smoothed = structure.by_owner(jnp.where(is_scored, d_trellis.coefficients.log, 0.0), 1)
            occupancy = Occupancy(smoothed.sum(0), (smoothed**2).sum(0))
        if rows.is_window is not None:
            value, occupancy = jax.tree.map(lambda part: part.sum(-1, keepdims=True), (value, occupancy))
            has_underflow = has_underflow.any(keepdims=True)
        return DataTerms(value, pull_back(d_trellis)[0], occupancy, has_underflow)

    def __call__(
        self, point: Array, settings: JobSettings, shared: SharedSettings, data: Rows | DataTerms
    ) -> Evaluation:
        """Return the evaluation at `point`. `data` are the observations, or their terms at `point`."""
        structure, layout = self.structure, self.structure.layout
        coordinates, sum_tied = jax.vjp(lambda point: untie_coordinates(point, shared), point)

        def compute_theta_and_penalty(coordinates: Array) -> tuple[Array, Array]:
            theta = constrain_params(layout, coordinates, settings.scaling)[0]
            inputs = PenaltyInputs(structure, coordinates, theta, settings, shared)
            return theta, sum((term(inputs) for term in self.penalties), jnp.zeros(()))

        (theta, penalty), pull_back = jax.vjp(compute_theta_and_penalty, coordinates)
        terms = data if isinstance(data, DataTerms) else self.compute_data_terms(theta, data)
        inputs = PenaltyInputs(structure, coordinates, theta, settings, shared)

        # With steps scaled by the complete-data information, the first step is close to an EM step.
        interior = jnp.where(layout.can_vanish[:, None], jnp.maximum(jnp.abs(coordinates), 1e-30), coordinates)
        theta, derivative = constrain_params(layout, interior, settings.scaling)
        scale = structure.standard_scale(theta, terms.occupancy.total, settings.sequence_count, settings.units)
        information = (derivative / scale) ** 2 + compute_variance_penalty_curvature(inputs)
        (information,) = sum_tied(jnp.where(settings.scaling.unit > 0, information, 0.0))

        return Evaluation(
            value=penalty - terms.log_likelihood,
            gradient=sum_tied(*pull_back((-terms.gradient, jnp.ones_like(penalty))))[0],
            scale=1 / jnp.sqrt(jnp.where(information > 0, information, 1.0)),
            report=Report(terms.log_likelihood, compute_variance_penalty(inputs), terms.occupancy, terms.has_underflow),
        )
