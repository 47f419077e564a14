"""Switching autoregressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.formulas import Formula
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.kernels.paths import select
from hmmjax.models.emissions.conditional import Dynamic
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.emissions.slopes import Regressors, by_start, combination, scatter
from hmmjax.models.parameters import Parameter, Params, Support, Units

MAX_ORDER = 60


def scattered_slopes(groups: np.ndarray, slopes: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Starts about each data set's `slopes`. Switching makes those look too persistent, so some starts shrink them."""
    states, _, starts, _ = groups.shape
    shrinkage = np.resize([1.0, 1.0, 0.5, 1.0, 0.0, 0.5, 1.0], starts)[:, None]
    return by_start(slopes) * shrinkage + by_start(unit) * scatter((states, *slopes.shape[1:]), starts)


@dataclass(frozen=True)
class Lagged(Dynamic):
    """An emission whose past is the `order` rows before, the latest first."""

    order: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", whole_number("order", self.order, 1, MAX_ORDER))

    @property
    def lags(self) -> int:  # type: ignore[override]
        return self.order

    def recall(self, params: Params, inputs: Inputs) -> Array:
        return inputs.lagged(self.order)

    def remember(self, params: Params, past: Array, y: Array) -> Array:
        return jnp.concatenate([y[None], past[:-1]])


@dataclass(frozen=True)
class Autoregression(Lagged):
    """A normal observation that depends on the `order` before it, through `ar[state, lag - 1]`.

    The likelihood conditions on the first `order` rows of a sequence, and on those after a missing one.

    Args:
        form: `"intercept"` for y = intercept + Σ ar · lagged y + noise. `"mean"` for Hamilton's model, in which the
            deviations from each row's own state's `mean` follow the autoregression.
        covariates: A formula for further regressors of the first form, with slopes `coef[state, term]`.
        typical: The mean of the data and of the formula's terms. States are ordered by their prediction there.
    """

    form: str = "intercept"
    covariates: Any = None
    typical: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "covariates", self.covariates and Formula.of(self.covariates))
        object.__setattr__(self, "typical", self.typical and tuple(map(float, self.typical)))
        if self.form not in ("intercept", "mean"):
            raise unknown("form", self.form, ("intercept", "mean"))
        if self.covariates and self.form == "mean":
            raise InputError("covariates go with form='intercept', not with Hamilton's switching mean.")

    @property
    def family(self) -> Emission:
        return Normal()

    @property
    def history(self) -> int:  # type: ignore[override]
        return self.order if self.form == "mean" else 0

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return (self.covariates,) if self.covariates else ()

    @property
    def _terms(self) -> tuple[str, ...]:
        return self.covariates.names if self.covariates else ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        intercept = "intercept" if self.form == "intercept" else None
        slopes = Parameter("coef", Support.REAL, (len(self._terms),), labels=self._terms, intercept=intercept)
        return (
            Parameter(self.form, Support.REAL),
            Parameter("ar", Support.REAL, (self.order,), intercept=intercept),
            *[slopes] * bool(self._terms),
            Parameter("sd", Support.SPREAD),
        )

    @property
    def built_in(self) -> tuple[str, ...]:
        return ("intercept = 0",) if self.covariates and not self.covariates.has_intercept else ()

    @property
    def order_by(self) -> tuple[str, ...]:
        level = self.form
        if self.typical and self.form == "intercept":
            level += f" + ar @ {[self.typical[0]] * self.order}" + f" + coef @ {list(self.typical[1:])}" * bool(
                self._terms
            )
        return level, "sd", "ar[:, 0]"

    def _intercept(self, params: Params, predictors: Any) -> Array:
        return params["intercept"] + (combination(params["coef"], predictors) if self._terms else 0.0)

    def law(self, params: Params, past: Array, predictors: Any) -> Params:
        if self.form == "intercept":
            return {"mean": self._intercept(params, predictors) + combination(params["ar"], past), "sd": params["sd"]}
        now, *before = np.indices([len(params["sd"])] * (self.order + 1)).reshape(self.order + 1, -1)
        intercept = params["mean"][now] - (params["ar"][now] * params["mean"][np.array(before).T]).sum(1)
        return {"mean": intercept + combination(params["ar"], past)[now], "sd": params["sd"][now]}

    def opening(self, params: Params, predictors: Any, state: Array) -> Array:
        """The level at which the state would rest, if it has one."""
        if self.form == "mean":
            level = params["mean"]
        else:
            pull = 1 - params["ar"].sum(1)
            level = jnp.where(pull > 1e-6, self._intercept(params, predictors) / jnp.where(pull > 1e-6, pull, 1.0), 0.0)
        return jnp.stack([select(level, state)] * self.order)

    def innovations(self, key: Array, params: Params) -> Array:
        return params["sd"] * jax.random.normal(key, params["sd"].shape)

    def _regressors(self, data: SequenceBatch) -> Regressors:
        inputs = Inputs.of_batch(data)
        parts = [inputs.lagged(self.order), *[inputs.predictors] * bool(self._terms)]
        return Regressors.of(np.concatenate(parts, axis=1), inputs.scored(self.order))

    def _by_name(self, slopes: np.ndarray) -> Params:
        return {"ar": slopes[:, : self.order]} | ({"coef": slopes[:, self.order :]} if self._terms else {})

    def slope_units(self, data: SequenceBatch) -> dict[str, Units]:
        unit, centre = (self._by_name(part) for part in self._regressors(data).units)
        return {name: Units(unit[name][:, None], centre[name][:, None] * (self.form == "intercept")) for name in unit}

    def intercept_stand_ins(self, data: SequenceBatch) -> Params:
        return self._by_name(self._regressors(data).nearest_to_one) if self.form == "intercept" else {}

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        """That of the data less the effects of a single autoregression. Hamilton's means are the data's own."""
        regressors = self._regressors(data)
        slopes, values = regressors.fitted(data.values)
        summary = Summary(values, states)
        if self.form == "mean":
            noise, summary = summary, Summary(np.where(regressors.scored, data.values, np.nan), states)
            summary.local_sd = noise.local_sd
        summary.slopes, summary.slope_unit = slopes, regressors.units.unit
        return summary

    def sampling_spread(self, params: Params) -> Params:
        sd = params["sd"]
        slopes: Params = {name: sd[:, None] + 0 * params[name] for name in ("ar", "coef") if name in params}
        # A mean shows in the data less what the lags already explain of it.
        pull = 1.0 if self.form == "intercept" else (0.01 + (1 - params["ar"].sum(1)) ** 2) ** 0.5
        return {self.form: sd / pull, "sd": sd * 0.5**0.5, **slopes}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        slopes = {name: (origin, data.sd) for name, origin in self._by_name(data.slopes).items()}
        return {self.form: (data.mean, data.sd), "sd": (0.0, data.local_sd), **slopes}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        normal = Normal().guess(groups, data)
        slopes = self._by_name(scattered_slopes(groups, data.slopes, data.slope_unit * data.local_sd[:, None]))
        return {self.form: normal["mean"], "sd": normal["sd"], **slopes}

    def with_formulas(self, formulas: Sequence[Formula], typical: np.ndarray) -> Self:
        return replace(self, covariates=formulas[0], typical=[(self.typical or [0.0])[0], *typical])

    def for_data(self, series: Dataset) -> Self:
        values = self.encode(series)
        level = values[np.isfinite(values)].mean() if np.isfinite(values).any() else 0.0
        return replace(self, typical=[level, *(self.typical or [0.0] * (1 + len(self._terms)))[1:]])

    @property
    def is_complete(self) -> bool:
        return all(formula.learned is not None for formula in self.formulas)

    @property
    def compiled_as(self) -> "Autoregression":
        return replace(self, typical=None)

    @property
    def title(self) -> str:
        return f"AR({self.order})" + " switching-mean" * (self.form == "mean")

    @property
    def description(self) -> str:
        return f"Covariates: {self.covariates.text}" if self.covariates else ""
