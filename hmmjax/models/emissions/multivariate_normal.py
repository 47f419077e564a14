"""Rows of normal observations that are correlated within a state."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy import stats

from hmmjax.data.clusters import Cloud, collinear_columns
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, unknown
from hmmjax.models import covariances
from hmmjax.models.emissions.slopes import combination
from hmmjax.models.emissions.vectors import Vector
from hmmjax.models.parameters import Parameter, Params, Support

FORMS = "full", "diagonal", "tied"
_LOG_TAU = math.log(math.tau)
_FEW_COLUMNS = 4  # Up to here, sums written out beat a matrix product.


@dataclass(frozen=True)
class MultivariateNormal(Vector):
    """Rows with a `mean[state, i]` and a `covariance[state, i, j]`. A row may be partly missing.

    Constraints and `fit.estimate` may use `sd[state, i]` and `correlation[state, i, j]` as well.

    Args:
        covariance: `"full"`, `"diagonal"` (independent columns) or `"tied"` (one full matrix for all the states).
    """

    covariance: str = "full"

    most_columns: ClassVar[int] = 40
    sized_by: ClassVar[str] = "covariance"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in FORMS:
            raise unknown("form of covariance", self.covariance, FORMS)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        shape = (self.width,)
        return Parameter("mean", Support.REAL, shape), Parameter("covariance", Support.COVARIANCE, shape * 2)

    @property
    def spread_columns(self) -> list[int]:
        return list(range(self.width))

    @property
    def built_in(self) -> tuple[str, ...]:
        if self.covariance == "diagonal":
            return tuple(f"covariance[:, {column}, :{column}] = 0" for column in range(1, self.width))
        return ("covariance = covariance[0]",) * (self.covariance == "tied")

    @property
    def order_by(self) -> tuple[str, ...]:
        columns = range(self.width)
        return *(f"mean[:, {i}]" for i in columns), *(f"covariance[:, {i}, {i}]" for i in columns)

    def log_density(self, coefficients: Params, y: Array) -> Array:
        """Each observed column in turn, given those before it."""

        def condition(carry: tuple, column: tuple) -> tuple[tuple, Array]:
            (errors, covariance), (place, is_seen) = carry, column
            error, shared, variance = errors[:, place], covariance[:, place], covariance[:, place, place]
            slopes = jnp.where(is_seen, shared / variance[:, None], 0.0)
            rest = errors - slopes * error[:, None], covariance - slopes[:, :, None] * shared[:, None]
            return rest, jnp.where(is_seen, _LOG_TAU + jnp.log(variance) + error**2 / variance, 0.0)

        errors, covariance = jnp.where(y == y, y, 0.0) - coefficients["mean"], coefficients["covariance"]
        start = errors, jnp.broadcast_to(covariance, (*covariance.shape[:-1], errors.shape[-1]))
        return -lax.scan(condition, start, (np.arange(len(y)), y == y))[1].sum(0) / 2

    def for_complete_rows(self, params: Params) -> Callable[[Params, Array], Array]:
        root = _root(params["covariance"])
        whitening = jax.scipy.linalg.solve_triangular(
            root, jnp.broadcast_to(np.eye(self.width), root.shape), lower=True
        )
        peak = -jnp.log(jnp.diagonal(root, axis1=2, axis2=3)).sum(2, keepdims=True) - self.width * _LOG_TAU / 2

        def log_density(law: Params, y: Array) -> Array:
            mean = law["mean"]
            if self.width <= _FEW_COLUMNS:
                errors = combination(whitening[..., None], jnp.moveaxis(y[:, None] - mean, 2, 0)[:, :, :, None])
            elif mean.shape[-1] > 1:
                errors = whitening @ (y[:, None] - mean)
            else:  # One product serves all the states. Taking it about a mean keeps the digits of data far from zero.
                centre = lax.stop_gradient(mean[:, 0])
                shifts = (whitening * (centre[:, None] - mean).mT).sum(3, keepdims=True)
                rows = jnp.concatenate([y - centre, jnp.ones_like(y[:, :1])], axis=1)
                errors = jnp.einsum("lkij,ljr->lkir", jnp.concatenate([whitening, shifts], axis=3), rows)
            return peak - sum(column**2 for column in jnp.unstack(errors, axis=2)) / 2

        return log_density

    def sample(self, key: Array, params: Params) -> Array:
        noise = jax.random.normal(key, params["mean"].shape[::-1])
        return params["mean"] + (_root(params["covariance"]) * noise[:, None]).sum(2).T

    def distribution(self, params: Params) -> Any:
        """Each column's marginal law, on a last axis."""

        return stats.norm(params["mean"], np.diagonal(params["covariance"], axis1=-2, axis2=-1) ** 0.5)

    def maximised(self, params: Params, slopes: Params, occupancy: Array) -> Params:
        covariance, count = params["covariance"], occupancy[:, None]
        shift = (covariance * slopes["mean"][:, None]).sum(2) / count
        matrices, tilt = (jnp.moveaxis(part, -1, 0) for part in (covariance, slopes["covariance"]))
        widening = jnp.moveaxis(matrices @ (tilt + tilt.mT) @ matrices, 0, -1) / count[:, None]
        return {
            "mean": params["mean"] + shift,
            "covariance": covariance + widening - shift[:, None] * shift[:, :, None],
        }

    def sampling_spread(self, params: Params) -> Params:
        return {"mean": covariances.diagonal(params["covariance"]) ** 0.5}

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        cloud = Cloud(data.values, states)
        if self.covariance == "diagonal":
            cloud.conditional = np.eye(self.width)[None], cloud.local_scale
        return cloud

    def units(self, data: Any) -> Mapping[str, tuple[Any, Any]]:
        spreads = data.conditional[1][:, None]
        unit = np.where(np.eye(self.width), spreads, data.scale[..., None] / spreads)
        return {"mean": (data.centre, data.scale), "covariance": (0.0, unit)}

    def guess(self, groups: np.ndarray, data: Any) -> Params:
        """A group is small, so its scatter is drawn towards that of all the groups."""
        members, (slopes, spreads) = np.moveaxis(data.members(groups), 1, -2), data.conditional
        centred = members - members.mean(-2, keepdims=True)
        scatter = centred.mT @ centred / groups.shape[1]
        trust = {"full": groups.shape[1] / (groups.shape[1] + self.width**2), "diagonal": 0.8, "tied": 0.0}
        scatter = scatter.mean(0) + trust[self.covariance] * (scatter - scatter.mean(0))
        scatter = scatter + (slopes * spreads[:, None] ** 2) @ slopes.mT / (2 * len(groups) ** 2)
        scatter = scatter * np.eye(self.width) if self.covariance == "diagonal" else scatter
        return {"mean": members.mean(-2).transpose(0, 3, 1, 2), "covariance": scatter.transpose(0, 3, 4, 1, 2)}

    def for_data(self, series: Dataset) -> Self:
        family = super().for_data(series)
        rows = family.encode(series)
        lowest, highest = (reduce.reduce(rows, axis=0, initial=np.nan) for reduce in (np.fmin, np.fmax))
        for column in np.flatnonzero(~(lowest < highest)).tolist():
            fault = "holds no observations" if np.isnan(lowest[column]) else "is constant, so its variance is zero"
            raise InputError(f"The column {family.column_name(column)} {fault}. Leave it out.")
        if self.covariance != "diagonal" and (collinear := collinear_columns(rows)):
            *others, last = map(family.column_name, collinear)
            raise InputError(
                f"The columns {', '.join(others)} and {last} are collinear, so their covariance is singular. "
                "Leave one out."
            )
        return family

    @property
    def compiled_as(self) -> Self:
        return replace(self, names=None, covariance="full")

    @property
    def title(self) -> str:
        return "Multivariate normal" + f" ({self.covariance})" * (self.covariance != "full")


def _root(covariance: Array) -> Array:
    """Cholesky factors, with the lanes first."""
    return jnp.linalg.cholesky(jnp.moveaxis(covariance, -1, 0))
