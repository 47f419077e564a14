"""Limit laws of test statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Protocol

import numpy as np
from scipy.special import chdtrc

from hmmjax.runtime.arrays import AnyArray

_DIRECTIONS = 8192
_ENUMERATED_WALLS = 7


class Law(Protocol):
    def tail(self, statistic: float) -> float:
        """The probability of a value above this positive one."""


@dataclass(frozen=True)
class ChiBarSquare:
    """A mixture of chi-square laws: `weights[j]` is that of j degrees of freedom."""

    weights: tuple[float, ...]

    def tail(self, statistic: AnyArray) -> AnyArray:
        """Return the upper tail probability of a positive statistic, or of each in an array."""
        return sum(weight * chdtrc(df, statistic) for df, weight in enumerate(self.weights) if df and weight)

    def __str__(self) -> str:
        terms = [(weight, f"chi2({df})") for df, weight in enumerate(self.weights) if weight > 0]
        return terms[0][1] if len(terms) == 1 else " + ".join(f"{weight:.4g} {name}" for weight, name in terms)


def chi_square(df: int) -> ChiBarSquare:
    return ChiBarSquare((0.0,) * df + (1.0,))


@dataclass(frozen=True, eq=False)
class Radial:
    """A chi-square variable times an independent factor, which takes these equally likely values.

    Any statistic that is homogeneous of degree two in a normal vector has such a law. Only the vector's direction is
    then simulated, and small tail probabilities keep their accuracy.
    """

    df: int
    factors: np.ndarray
    name: str

    def tail(self, statistic: float) -> float:
        return float(chdtrc(self.df, statistic / self.factors[self.factors > 1e-12]).sum() / len(self.factors))

    def __str__(self) -> str:
        return self.name


@lru_cache(maxsize=32)
def directions(size: int) -> np.ndarray:
    """Unit vectors spread evenly over the sphere, the same at every call."""
    from scipy.stats import norm, qmc  # slow to import, and the common tests do without

    points = norm.ppf(qmc.Sobol(size, rng=0).random(_DIRECTIONS))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def weighted_chi_square(weights: np.ndarray) -> Radial:
    """The law of a weighted sum of independent chi-squares with one degree of freedom."""
    factors = weights if len(weights) == 1 else directions(len(weights)) ** 2 @ weights
    return Radial(len(weights), factors, " + ".join(f"{weight:.5g} * chi2(1)" for weight in weights))


def row_space(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows with the same span. The given rows have length one or zero, or are projections of such."""
    if not rows.size:
        return rows[:0]
    _, sizes, vectors = np.linalg.svd(rows, full_matrices=False)
    return vectors[sizes > 1e-7]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-300)


def subsets(count: int) -> Iterator[list[int]]:
    return (list(subset) for size in range(count + 1) for subset in combinations(range(count), size))


def cone_distances(points: np.ndarray, equalities: np.ndarray, walls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's squared distance from `equalities @ x = 0, walls @ x >= 0`, and how many walls it is pressed on."""
    normals = row_space(equalities)
    walls = walls - walls @ normals.T @ normals
    walls = unit_rows(walls[np.linalg.norm(walls, axis=1) > 1e-7])
    offset = ((points @ normals.T) ** 2).sum(1)
    if len(walls) > _ENUMERATED_WALLS:
        from scipy.optimize import nnls

        pushes = np.array([nnls(walls.T, -point)[0] for point in points])
        return offset + ((pushes @ walls) ** 2).sum(1), (pushes > 0).sum(1)
    best, pressed = np.full(len(points), np.inf), np.zeros(len(points), int)
    heights = walls @ points.T
    for face in subsets(len(walls)):
        across = row_space(walls[face])
        depths = across @ points.T
        distance = (depths**2).sum(0)
        better = (heights - walls @ across.T @ depths > -1e-9).all(0) & (distance < best)
        best, pressed = np.where(better, distance, best), np.where(better, len(across), pressed)
    return offset + best, pressed


def orthant_weights(covariance: np.ndarray) -> np.ndarray:
    """Entry j: the probability that a normal vector's projection on the positive orthant has j positive coordinates."""

    def all_positive(covariance: np.ndarray) -> float:
        root = np.sqrt(np.diag(covariance))
        correlations = (covariance / root / root[:, None])[np.triu_indices(len(root), 1)]
        return 2.0 ** -len(root) + np.arcsin(np.clip(correlations, -1, 1)).sum() / (2 ** (len(root) - 1) * np.pi)

    size = len(covariance)
    if size > 3:
        points = directions(size)
        pressed = cone_distances(points, points[:0], unit_rows(np.linalg.cholesky(covariance)))[1]
        return np.bincount(size - pressed, minlength=size + 1) / len(points)
    none, every = all_positive(np.linalg.inv(covariance)), all_positive(covariance)
    return np.array({1: [0.5, 0.5], 2: [none, 0.5, every], 3: [none, 0.5 - every, 0.5 - none, every]}[size])


def cone_law(
    equalities: np.ndarray,
    inequalities: np.ndarray,
    tested: np.ndarray,
    nuisance: np.ndarray,
    excess: np.ndarray | None = None,
) -> Law:
    """The limit of a likelihood ratio, given unit normals in coordinates where the information is the identity.

    The null adds `equalities` and `inequalities`. The parameter set has walls: `tested` ones, to which the
    equalities hold the null, and `nuisance` ones. The estimator's covariance is the identity plus `excess`.
    """
    span = row_space(np.concatenate([equalities, inequalities, tested, nuisance]))
    variances, axes = np.linalg.eigh(np.eye(len(span)) + (0.0 if excess is None else span @ excess @ span.T))
    variances = np.maximum(variances, 1e-6)
    is_standard = np.allclose(variances, 1.0, rtol=0, atol=1e-9)
    if not is_standard and not len(inequalities) + len(tested) + len(nuisance):
        return weighted_chi_square(variances[::-1])
    if not is_standard and len(span) == 1:
        return Radial(1, np.r_[0.0, variances], f"0.5 chi2(0) + 0.5 ({variances[0]:.5g} * chi2(1))")
    normals = row_space(equalities)
    rank, remainder = len(normals), inequalities - inequalities @ normals.T @ normals
    if is_standard and not len(nuisance):
        if not len(inequalities) and not len(tested):
            return chi_square(rank)
        if not len(inequalities) and len(row_space(tested)) == len(tested):
            return ChiBarSquare((0.0,) * (rank - len(tested)) + tuple(orthant_weights(tested @ tested.T)))
        if not len(tested) and len(row_space(remainder)) == len(remainder):
            return ChiBarSquare((0.0,) * rank + tuple(orthant_weights(remainder @ remainder.T)[::-1]))
    points = directions(len(span)) * np.sqrt(variances) @ axes.T @ span
    to_null = cone_distances(points, equalities, np.concatenate([inequalities, nuisance]))[0]
    to_model = cone_distances(points, equalities[:0], np.concatenate([tested, nuisance]))[0]
    return Radial(len(span), to_null - to_model, "the simulated limit on the boundary")
