"""Normal observations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace


@dataclass(frozen=True)
class Normal(Emission):
    """Real observations, with a `mean` and a standard deviation `sd` in each state."""

    # The scale of sd lies well below the narrowest cluster, where it inflates no state; its right tail is heavy.
    default_prior: ClassVar[Mapping[str, str]] = {
        "mean": "Normal((min + max) / 2, range)",
        "sd": "RootInverseGamma(0.5, narrowest**2 / 200 + rounding / 2)",
    }
    conjugate_laws: ClassVar[Mapping[str, str]] = {"mean": "Normal", "sd": "RootInverseGamma"}
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.REAL), Parameter("sd", Support.SPREAD)

    def coefficients(self, params: Params) -> Params:
        sd = params["sd"]
        return {"mean": params["mean"], "slope": math.sqrt(0.5) / sd, "peak": -jnp.log(sd * math.sqrt(2 * math.pi))}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        return coefficients["peak"] - ((y - coefficients["mean"]) * coefficients["slope"]) ** 2

    def sample(self, key: Array, params: Params) -> Array:
        return params["mean"] + params["sd"] * jax.random.normal(key, params["mean"].shape)

    def distribution(self, params: Params) -> Any:

        return stats.norm(params["mean"], params["sd"])

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        if name == "mean":
            precision = params["sd"] ** -2
            return precision, precision * y
        return 0.5, 0.5 * (y - params["mean"]) ** 2

    def sampling_spread(self, params: Params) -> Params:
        return {"mean": params["sd"], "sd": params["sd"] * math.sqrt(0.5)}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return {"mean": (data.mean, data.sd), "sd": (0.0, data.local_sd)}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        spread = get_namespace(groups).sqrt(groups.var(1) + (data.local_sd / len(groups)) ** 2 / 2)
        return {"mean": groups.mean(1), "sd": spread}
