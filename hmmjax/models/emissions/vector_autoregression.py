"""Switching vector autoregressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.kernels.paths import select
from hmmjax.models.emissions.autoregression import Lagged, scattered_slopes
from hmmjax.models.emissions.multivariate_normal import MultivariateNormal
from hmmjax.models.emissions.slopes import Regressors, combination
from hmmjax.models.parameters import Parameter, Params, Support, Units


@dataclass(frozen=True)
class VectorAutoregression(Lagged):
    """Rows y = `intercept` + Σ `ar` · lagged y + noise, whose `covariance` is as in `MultivariateNormal`.

    `ar[state, i, lag - 1, j]` is the effect of column j on column i. The likelihood conditions on the first `order`
    rows of a sequence, and on those after a row with anything missing.

    Args:
        typical: The columns' means. States are ordered by their prediction of the first column there.
    """

    covariance: str = "full"
    dimension: int | None = field(default=None, kw_only=True)
    names: Sequence[str] | None = field(default=None, kw_only=True)
    typical: Sequence[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dimension", "names"):
            object.__setattr__(self, name, getattr(self.family, name))
        object.__setattr__(self, "typical", self.typical and tuple(map(float, self.typical)))

    @cached_property
    def family(self) -> MultivariateNormal:
        return MultivariateNormal(self.covariance, dimension=self.dimension, names=self.names)

    @property
    def _lag_shape(self) -> tuple[int, int]:
        return self.order, self.family.width

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        mean, covariance = self.family.parameters
        slopes = Parameter("ar", Support.REAL, mean.shape + self._lag_shape, intercept="intercept")
        return replace(mean, name="intercept"), slopes, covariance

    @property
    def built_in(self) -> tuple[str, ...]:
        return self.family.built_in

    @property
    def order_by(self) -> tuple[str, ...]:
        level = "intercept[:, 0]"
        if self.typical:
            level += f" + ar[:, 0] @ {list(self.typical)} @ {[1] * self.order}"
        return level, "covariance[:, 0, 0]", "ar[:, 0, 0, 0]"

    def law(self, params: Params, past: Array, predictors: Any) -> Params:
        slopes = params["ar"].reshape(*params["ar"].shape[:2], -1, params["ar"].shape[-1])
        mean = params["intercept"] + combination(slopes, past.reshape(-1, past.shape[-1]))
        return {"mean": mean, "covariance": params["covariance"]}

    def opening(self, params: Params, predictors: Any, state: Array) -> Array:
        """The level at which the state would rest, if it has one."""
        pull = np.eye(self.family.width) - jnp.moveaxis(params["ar"].sum(2), -1, 1)
        level = jnp.linalg.solve(pull, params["intercept"].swapaxes(1, 2)[..., None])[..., 0]
        level = jnp.where(jnp.linalg.det(pull)[..., None] > 1e-12, level, 0.0)
        return jnp.stack([select(level.swapaxes(1, 2), state)] * self.order)

    def innovations(self, key: Array, params: Params) -> Array:
        return self.family.sample(key, {"mean": 0 * params["intercept"], "covariance": params["covariance"]})

    def _regressors(self, data: SequenceBatch) -> Regressors:
        inputs = Inputs.of_batch(data)
        lagged = inputs.lagged(self.order)
        return Regressors.of(lagged.reshape(len(lagged), -1, lagged.shape[-1]), inputs.scored(self.order))

    def slope_units(self, data: SequenceBatch) -> dict[str, Units]:
        return {"ar": Units(*(part.reshape(-1, 1, 1, *self._lag_shape) for part in self._regressors(data).units))}

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        """That of the data less the effects of a single autoregression."""
        regressors = self._regressors(data)
        slopes, values = regressors.fitted(data.values)
        summary = self.family.summarise(data._replace(values=values), states)
        summary.slopes, summary.slope_unit = slopes, regressors.units.unit
        return summary

    def sampling_spread(self, params: Params) -> Params:
        sd = self.family.sampling_spread(params)["mean"]
        return {"intercept": sd, "ar": sd[:, :, None, None] + 0 * params["ar"]}

    def units(self, data: Any) -> Mapping[str, tuple[Any, Any]]:
        normal, slopes = self.family.units(data), (data.slopes, data.scale[..., None] + 0 * data.slopes)
        return {"intercept": normal["mean"], "ar": slopes, "covariance": normal["covariance"]}

    def guess(self, groups: np.ndarray, data: Any) -> Params:
        normal = self.family.guess(groups, data)
        slopes = scattered_slopes(groups, data.slopes, data.slope_unit[:, None] * data.local_scale[..., None])
        slopes = slopes.reshape(*slopes.shape[:2], *self._lag_shape, *slopes.shape[-2:])
        return {"intercept": normal["mean"], "ar": slopes, "covariance": normal["covariance"]}

    def for_data(self, series: Dataset) -> Self:
        family = self.family.for_data(series)
        rows = family.encode(series)
        typical = rows.mean(0, where=np.isfinite(rows)).tolist()
        return replace(self, dimension=family.dimension, names=family.names, typical=typical)

    def for_params(self, params: Mapping[str, Any]) -> Self:
        return replace(self, dimension=self.family.for_params(params).dimension)

    @property
    def is_complete(self) -> bool:
        return self.family.is_complete

    @property
    def compiled_as(self) -> "VectorAutoregression":
        return VectorAutoregression(self.order, dimension=self.dimension)

    @property
    def title(self) -> str:
        return f"VAR({self.order})" + f" {self.covariance}-covariance" * (self.covariance != "full")

    @property
    def description(self) -> str:
        return self.family.description
