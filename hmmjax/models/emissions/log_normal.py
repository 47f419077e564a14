"""Positive observations whose logarithms are normal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.gamma import POSITIVE_NUMBER, Gamma
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.emissions.rescaled import Rescaled
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace


def _as_normal(params: Params) -> Params:
    return {"mean": params["meanlog"], "sd": params["sdlog"]}


def _of_logs(named: Mapping[str, Any]) -> Params:
    return {f"{name}log": value for name, value in named.items()}


def _summarise_logs(data: Summary) -> Summary:
    return Rescaled(data, data.namespace.log(data.ranked), is_sorted=True)


@dataclass(frozen=True)
class LogNormal(Emission):
    """Positive observations, whose logarithms have the mean `meanlog` and the standard deviation `sdlog`."""

    requirement: ClassVar[str] = POSITIVE_NUMBER
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("meanlog", Support.REAL), Parameter("sdlog", Support.SPREAD)

    def coefficients(self, params: Params) -> Params:
        return Normal().coefficients(_as_normal(params))

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return Normal().log_density(coefficients, jnp.log(y))

    def log_base(self, y: Array) -> Array:
        return -jnp.log(y)

    def sample(self, key: Array, params: Params) -> Array:
        return jnp.exp(Normal().sample(key, _as_normal(params)))

    def distribution(self, params: Params) -> Any:

        return stats.lognorm(params["sdlog"], scale=np.exp(params["meanlog"]))

    def sampling_spread(self, params: Params) -> Params:
        return _of_logs(Normal().sampling_spread(_as_normal(params)))

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return _of_logs(Normal().units(_summarise_logs(data)))

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        return _of_logs(Normal().guess(get_namespace(groups).log(groups), _summarise_logs(data)))

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return Gamma().is_valid(y)
