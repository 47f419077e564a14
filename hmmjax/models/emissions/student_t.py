"""Real observations with heavy tails."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy import stats

from hmmjax.data.summary import Summary, sort_values
from hmmjax.kernels.special import (
    LOG_ROOT_TWO_PI,
    log1p_shortfall,
    stirling_error,
)
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.runtime.arrays import get_namespace


def log_student_peak(df: Array) -> Array:
    """The log-density of Student's law at zero, accurate for any degrees of freedom."""
    return log1p_shortfall(1 / df) / 2 + stirling_error(2 / (df + 1)) - stirling_error(2 / df) - LOG_ROOT_TWO_PI


def _compute_group_medians(groups: np.ndarray) -> np.ndarray:
    ranked, member_count = sort_values(groups, 1), groups.shape[1]
    return (ranked[:, (member_count - 1) // 2] + ranked[:, member_count // 2]) / 2


@dataclass(frozen=True)
class StudentT(Emission):
    """Real observations: `mean` plus `scale` times a Student variate with `df` degrees of freedom."""

    default_prior: ClassVar[Mapping[str, str]] = {
        "mean": Normal.default_prior["mean"],
        "scale": Normal.default_prior["sd"],
        "df": "Gamma(2, 0.1)",
    }
    has_traceable_starts: ClassVar[bool] = True

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return Parameter("mean", Support.REAL), Parameter("scale", Support.SPREAD), Parameter("df", Support.POSITIVE)

    def coefficients(self, params: Params) -> Params:
        scale, df = params["scale"], params["df"]
        peak = log_student_peak(df) - jnp.log(scale)
        return {"mean": params["mean"], "slope": 1 / (scale * jnp.sqrt(df)), "power": (df + 1) / 2, "peak": peak}

    def log_density(self, coefficients: Params, y: Array) -> Array:
        distance = (y - coefficients["mean"]) * coefficients["slope"]
        return coefficients["peak"] - coefficients["power"] * jnp.log1p(distance**2)

    def sample(self, key: Array, params: Params) -> Array:
        """By Bailey's polar method, which needs no rejection."""
        df, (radius, turn) = params["df"], jax.random.uniform(key, (2, *params["mean"].shape))
        length = jnp.sqrt(df * jnp.expm1(-2 / df * jnp.log1p(-radius)))
        return params["mean"] + params["scale"] * length * jnp.cos(2 * math.pi * turn)

    def distribution(self, params: Params) -> Any:

        return stats.t(params["df"], params["mean"], params["scale"])

    def sampling_spread(self, params: Params) -> Params:
        # That of df grows as its square. On so wide a scale, a climb towards the normal law would never look finished.
        return {"mean": params["scale"], "scale": params["scale"], "df": 4 * params["df"]}

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        median = data.quantiles(np.array(0.5))
        return {"mean": (median, data.local_sd), "scale": (0.0, data.local_sd), "df": (0.0, 6.0)}

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        xp, mean = get_namespace(groups), _compute_group_medians(groups)
        deviation = 1.4 * _compute_group_medians(abs(groups - mean[:, None]))
        scale = xp.hypot(deviation, data.local_sd / len(groups) / math.sqrt(2))
        return {"mean": mean, "scale": scale, "df": xp.full(mean.shape, 6.0)}
