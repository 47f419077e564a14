"""Real observations with a smooth density of any shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
lazy from scipy.special import ndtr

from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import max_states, safe_log, sum_states
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.finite_mixture import FiniteMixture
from hmmjax.models.emissions.normal import Normal
from hmmjax.models.parameters import Parameter, Params, Support

MAX_COMPONENTS = 30

_QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}


@dataclass(frozen=True)
class NormalMixture(Emission):
    """In each state a mixture of normals, with `share`, `mean` and `sd` of shape (states, components).

    The default prior is the finite form of a Dirichlet process with concentration one, so a posterior leaves spare
    components empty. Components have no order within their state.
    """

    components: int = 3
    conjugate_laws: ClassVar[Mapping[str, str]] = {"share": "Dirichlet", "mean": "Normal", "sd": "RootInverseGamma"}
    has_components: ClassVar[bool] = True
    has_traceable_starts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "components", whole_number("components", self.components, 1, MAX_COMPONENTS))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        supports = {"share": Support.SIMPLEX, "mean": Support.REAL, "sd": Support.SPREAD}
        return tuple(Parameter(name, support, (self.components,)) for name, support in supports.items())

    @property
    def default_prior(self) -> Mapping[str, str]:  # type: ignore[override]
        return {
            "share": f"symmetric(1 / {self.components})",
            "mean": "Normal((min + max) / 2, range / 2)",
            "sd": "RootInverseGamma(1, narrowest**2 / 10 + rounding / 2)",
        }

    @property
    def order_by(self) -> tuple[str, ...]:
        return (f"(share * mean) @ {[1] * self.components}",)

    @property
    def description(self) -> str:
        return f"Components in each state: {self.components}"

    def check_identifiable(self, states: int, views: float) -> None:
        if states > 1 and self.components > 1 and views < 3:
            raise InputError(
                "A mixture of normal mixtures is one larger mixture, so nothing tells its states apart. Use an HMM, or "
                "three or more measurements of each individual with sample_polya_tree."
            )

    def coefficients(self, params: Params) -> Params:
        """With the components on the first axis."""
        by_component = {name: jnp.moveaxis(params[name], -2, 0) for name in ("share", "mean", "sd")}
        share = by_component["share"]
        return Normal().coefficients(by_component) | {"share": share, "log_share": lax.stop_gradient(safe_log(share))}

    def _relative(self, coefficients: Params, y: Array) -> tuple[Array, Array]:
        """Each component's part of the density over the largest part, and that one's logarithm."""
        logs = Normal().log_density(coefficients, y)
        largest = lax.stop_gradient(max_states(logs + coefficients["log_share"]))
        # Shares stay outside the logarithm, so that the derivative at a share of zero is right.
        return coefficients["share"] * jnp.exp(jnp.minimum(logs - largest, 700.0)), largest

    def log_density(self, coefficients: Params, y: Array) -> Array:
        parts, largest = self._relative(coefficients, y)
        return largest + jnp.log(sum_states(parts))

    def density(self, params: Params, grid: Any) -> Array:
        """Each state's density on a grid, from one set of parameters."""
        with_lanes = {parameter.name: jnp.asarray(params[parameter.name])[..., None] for parameter in self.parameters}
        return jnp.exp(self.log_density(self.coefficients(with_lanes), grid))

    def sample(self, key: Array, params: Params) -> Array:
        choosing, drawing = jax.random.split(key)
        chosen = paths.draw(params["share"], jax.random.uniform(choosing, params["share"].shape[1:]))
        return Normal().sample(drawing, {name: paths.select(params[name], chosen) for name in ("mean", "sd")})

    def distribution(self, params: Params) -> Any:
        """With the components on the last axis."""
        return FiniteMixture(params["share"], Normal().distribution(params))

    def draw_component(self, coefficients: Params, y: Array, uniform: Array) -> Array:
        return paths.draw(self._relative(coefficients, y)[0], uniform)

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        return (1.0,) if name == "share" else Normal().conjugate_terms(name, params, y)

    def landmarks(self, params: Params) -> Params:
        """The quartiles, by bisection."""

        share, mean, sd = (params[name] for name in ("share", "mean", "sd"))
        levels = np.reshape(list(_QUARTILES.values()), (-1, *[1] * (share.ndim - 1)))
        # Outside these ends, the components that count have under a quarter of their mass, and the rest under 1%.
        counts = share > 0.01 / self.components
        low, high = np.where(counts, mean - sd, np.inf).min(-1), np.where(counts, mean + sd, -np.inf).max(-1)
        for _ in range(24):
            middle = (low + high) / 2
            is_below = (share * ndtr((middle[..., None] - mean) / sd)).sum(-1) < levels
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return dict(zip(_QUARTILES, (low + high) / 2, strict=True))

    def sampling_spread(self, params: Params) -> Params:
        return Normal().sampling_spread({"sd": params["sd"] / (params["share"] + 0.01) ** 0.5})

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        return Normal().units(data)

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        """The components lie side by side across their state, or in every third start at its centre."""
        whole, count = Normal().guess(groups, data), self.components
        place = ((2 * np.arange(count) + 1) / count - 1)[:, None, None]
        is_nested = (np.arange(groups.shape[2]) % 3 == 2)[:, None]
        mean, sd = whole["mean"][:, None], whole["sd"][:, None]
        return {
            "mean": mean + sd * place * np.where(is_nested, 0.1, 1.5),
            "sd": sd * np.where(is_nested, 3.0**place, count**-0.5),
        }
