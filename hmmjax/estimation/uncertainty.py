"""Standard errors from the observed information, withheld where they would be false."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.maximization import OptimizationResult
from hmmjax.inference.information import compute_information
from hmmjax.inference.pure import information_of
from hmmjax.models.forms import Form
from hmmjax.models.model import Model
from hmmjax.models.quantities import compile_forms
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import take

_FLAT = 1e-5
"""A direction is unidentified if it has less than this share of the information that seeing the states would give."""

TOUCHING = 2e-3
"""The distance, in standard scales, within which an estimate is on a boundary."""


def _null_space_projector(rows: np.ndarray) -> np.ndarray:
    """The orthogonal projector onto the vectors that each matrix of a batch maps to zero."""
    size = rows.shape[-1]
    projector = np.tile(np.eye(size), (len(rows), 1, 1))
    binding = rows.any((1, 2))
    if binding.any():
        unit_rows = rows[binding] / np.maximum(np.linalg.norm(rows[binding], axis=2, keepdims=True), 1e-300)
        values, vectors = np.linalg.eigh(unit_rows.mT @ unit_rows)
        projector[binding] = (vectors * (values < 1e-12)[:, None]) @ vectors.mT
    return projector


def twins(model: Model, thetas: np.ndarray, scales: np.ndarray, *, estimated_only: bool = False) -> np.ndarray:
    """Which entries of each `theta` belong to the emission of a state that another state's equals."""
    structure, solved = model.structure, model.rules.elimination
    blocks = [structure.layout.indices[each.name].reshape(model.states, -1) for each in structure.emission.parameters]
    found, entries = np.zeros(thetas.shape, bool), np.concatenate([np.zeros((model.states, 0), int), *blocks], axis=1)
    for state, own in enumerate(entries if entries.size else ()):
        are_equal = (np.abs(thetas[:, entries] - thetas[:, None, own]) < 1e-3 * scales[:, None, own]).all(2)
        is_imposed = ((solved.source[entries] == solved.source[own]) | solved.fixed[entries] & solved.fixed[own]).all(1)
        others = ~is_imposed if estimated_only else np.arange(model.states) != state
        found[:, own] = are_equal[:, others].any(1, keepdims=True)
    return found


class Uncertainty:
    """The local geometry of a batch of fits. Inside, free coordinates are divided by their standard scales.

    `excess` is what the covariance of `theta` has beyond the inverse information, where the likelihood is not the
    data's own.
    """

    def __init__(
        self, model: Model, data: SequenceBatch, maxima: OptimizationResult, excess: np.ndarray | None = None
    ) -> None:
        self._model, self._data, self._maxima, self._excess = model, data, maxima, excess
        self._solved = model.rules.elimination
        self._exists = np.isfinite(maxima.log_likelihood)
        self.entry_scale = model.structure.scales(
            maxima.theta, maxima.occupancy, data.sequences, model.structure.units(data)
        )
        self.scale = np.nan_to_num(self.entry_scale[:, self._solved.free], nan=1.0)

    @cached_property
    def information(self) -> np.ndarray:
        model, size = self._model, len(self._solved.free)
        information_of(model)  # Refuses a matrix that is too large, before it is allocated.
        information = np.full((len(self._exists), size, size), np.nan)
        if self._exists.any():
            thetas, data = take((self._maxima.theta, self._data), slice(None) if self._exists.all() else self._exists)
            information[self._exists] = compute_information(model, thetas, data)
        return information

    @cached_property
    def on_boundary(self) -> np.ndarray:
        """Which entries of `theta` were estimated as zero, or as a lone probability of one."""
        clearance = self._model.structure.layout.clearance(self._maxima.theta)
        return ~self._solved.fixed & (
            clearance < TOUCHING**2 * self.entry_scale
        )  # There, distances go as square roots.

    def slopes(self, forms: Sequence[Form]) -> tuple[np.ndarray, np.ndarray]:
        """The values of forms, and their gradients in the scaled free coordinates."""
        structure = self._model.structure
        values, jacobians = compile_forms(forms, structure).linearised(structure, self._maxima.theta)
        with np.errstate(invalid="ignore"):
            return values, jacobians @ self._solved.basis * self.scale[:, None]

    @cached_property
    def entry_slopes(self) -> np.ndarray:
        return self._solved.basis * self.scale[:, None]

    @cached_property
    def _relations(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slopes of the model's other constraints, which of those are equalities, and which hold with equality."""
        relations = self._model.rules.others + self._model.rules.ordering
        values, slopes = self.slopes([relation.form for relation in relations])
        slopes = np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
        is_equality = np.array([relation.is_equality for relation in relations], bool)
        return slopes, is_equality, is_equality | (values < TOUCHING * np.linalg.norm(slopes, axis=2))

    @property
    def binding(self) -> np.ndarray:
        """Which of the model's inequalities, then of those that order the states, hold with equality."""
        _, is_equality, is_active = self._relations
        return is_active & ~is_equality

    @cached_property
    def manifold(self) -> np.ndarray:
        """Projects onto the directions that nonlinear equalities allow."""
        slopes, is_equality, _ = self._relations
        return _null_space_projector(slopes[:, is_equality])

    @cached_property
    def _face(self) -> np.ndarray:
        """Projects onto the directions that also keep every boundary and binding inequality."""
        slopes, _, is_active = self._relations
        touched = self.on_boundary.any(0)
        walls = self.entry_slopes[:, touched] * self.on_boundary[:, touched, None]
        return _null_space_projector(np.concatenate([slopes * is_active[..., None], walls], axis=1))

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse information within the face, and the projector onto its flat directions."""
        inside = ~self.on_boundary[:, self._solved.free]  # Derivatives across a boundary can be astronomical.
        with np.errstate(all="ignore"):
            scaled = (
                np.where(inside[:, None] & inside[..., None], self.information, 0.0)
                * self.scale[:, None]
                * self.scale[..., None]
            )
        usable = np.isfinite(scaled).all((1, 2)) & (self._maxima.status == Status.CONVERGED)
        face, identity = self._face, np.eye(scaled.shape[-1])
        values, vectors = np.linalg.eigh(face @ np.where(usable[:, None, None], scaled, 0.0) @ face + identity - face)
        is_flat = (values < _FLAT)[:, None]
        inverse = face @ (vectors / np.where(is_flat, np.inf, values[:, None])) @ vectors.mT @ face
        return inverse, (vectors * is_flat) @ vectors.mT

    @property
    def inverse_information(self) -> np.ndarray:
        """In the free coordinates, and zero across boundaries and along flat directions."""
        return self._inverse[0] * self.scale[:, None] * self.scale[..., None]

    @cached_property
    def scaled_excess(self) -> np.ndarray:
        free = self._solved.free
        excess = 0.0 if self._excess is None else self._excess[:, free[:, None], free]
        return excess / self.scale[:, None] / self.scale[..., None]

    def _with_open_bins(self, held: np.ndarray) -> np.ndarray:
        """A histogram's empty bins are mostly accidents of the sample, and holding them at zero would understate every
        other error. So the whole information is inverted, where it is positive definite."""
        with np.errstate(all="ignore"):
            scaled: np.ndarray = self.information * self.scale[:, None] * self.scale[..., None]
        usable = np.isfinite(scaled).all((1, 2)) & ~self._relations[2].any(1) & self.on_boundary.any(1)
        values, vectors = np.linalg.eigh(np.where(usable[:, None, None], scaled, 0.0))
        whole = (vectors / np.maximum(values, _FLAT)[:, None]) @ vectors.mT
        return np.where(np.min(values, 1)[:, None, None] > _FLAT, whole, held)

    @cached_property
    def scaled_covariance(self) -> np.ndarray:
        inverse = self._inverse[0]
        if self._model.emission.has_accidental_zeros:
            inverse = self._with_open_bins(inverse)
        return inverse if self._excess is None else inverse + self._face @ self.scaled_excess @ self._face

    def classify(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these quantities a boundary holds in place, and which move along a flat direction."""
        with np.errstate(all="ignore"):
            whole = np.linalg.norm(slopes, axis=2)
            movable, free, flat = (
                np.linalg.norm(slopes @ part, axis=2) for part in (self.manifold, self._face, self._inverse[1])
            )
        is_constant = movable <= 1e-7 * whole
        is_held = ~is_constant & ~(free > 1e-7 * whole)
        # Where two states coincide, the curvature in their emissions depends on moves that are arbitrary.
        of_twins = (np.abs(slopes) > 1e-3 * whole[..., None]) & self._twins[:, None]
        return is_held, ~is_constant & ~is_held & ((flat > 1e-3 * free) | of_twins.any(2))

    @cached_property
    def _twins(self) -> np.ndarray:
        return twins(self._model, self._maxima.theta, self.entry_scale, estimated_only=True)[:, self._solved.free]

    def stderr(self, slopes: np.ndarray) -> np.ndarray:
        """By the delta method: zero for a constant, and NaN for what is on a boundary or unidentified."""
        with np.errstate(all="ignore"):
            variance = np.maximum(((slopes @ self.scaled_covariance) * slopes).sum(2), 0.0)
        is_held, is_flat = self.classify(slopes)
        return np.where(is_held | is_flat | ~self._exists[:, None], np.nan, np.sqrt(variance))

    @cached_property
    def entry_stderr(self) -> np.ndarray:
        return self.stderr(self.entry_slopes)

    @cached_property
    def covariance(self) -> np.ndarray:
        """In the free coordinates, with NaN for those that have no standard error."""
        scale = np.where(np.isnan(self.entry_stderr[:, self._solved.free]), np.nan, self.scale)
        return self.scaled_covariance * scale[:, None] * scale[..., None]
