"""Which families the marginal tests of order cover, and the limit law that they share."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.kernels.arithmetic import LOGARITHMIC, safe_log
from hmmjax.models.emissions import Categorical, Emission, Normal
from hmmjax.models.expressions import mentions
from hmmjax.models.marginal import QUADRATURE_FAMILIES, marginal_model, quadrature
from hmmjax.models.model import Model
from hmmjax.models.parameters import Params, Support
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

_TILE = 32


class Family(NamedTuple):
    """An emission whose mean is free in each state, and whose other parameters are known or are free spreads."""

    emission: Emission
    known: tuple[tuple[str, float], ...]
    has_free_spread: bool

    @property
    def location(self) -> str:
        return self.emission.parameters[0].name

    @property
    def lowest(self) -> float:
        return -np.inf if self.emission.parameters[0].support is Support.REAL else 0.0

    def params(self, location: Array, spread: Array | None = None) -> Params:
        others = {"sd": spread} if self.has_free_spread else {name: 0 * location + value for name, value in self.known}
        return {self.location: location, **others}

    def sd(self, location: Array, spread: Array | None = None) -> Array:
        """That of one observation."""
        return self.emission.sampling_spread(self.params(location, spread))[self.location]


def refusal(method: str, cause: str, valid: str = "'bootstrap'") -> InputError:
    return InputError(f"The method {method!r} is not valid for this model: {cause}. Use method={valid}.")


def family_of(model: Model, method: str) -> Family:
    if isinstance(model.emission, Categorical):
        raise refusal(method, "its marginal law does not identify the states")
    if type(model.emission) not in QUADRATURE_FAMILIES:
        raise refusal(method, "it is established for the Poisson and normal families")
    if model.has_design or getattr(model, "dwell", None):
        raise refusal(method, "it needs a chain in discrete time with constant transitions and no known states")
    location, *others = model.emission.parameters
    mixture = marginal_model(model)
    indices, solved = mixture.structure.layout.indices, mixture.rules.elimination
    if any(mentions(text, location.name) for text in mixture.constraints):
        raise refusal(method, f"it needs a free {location.name} in each state")
    if isinstance(model.emission, Normal) and not mixture.constraints:
        if method != "em-test":
            raise refusal(method, "the standard deviations are unknown", "'em-test' or 'bootstrap'")
        return Family(model.emission, (), True)
    for parameter in others:
        if not solved.fixed[indices[parameter.name]].all() or np.ptp(solved.offset[indices[parameter.name]]):
            raise refusal(method, f"it needs {parameter.name} to be one known number, or free in each state")
    known = tuple((parameter.name, float(solved.offset[indices[parameter.name][0]])) for parameter in others)
    return Family(model.emission, known, False)


def has_heavy_ties(data: SequenceBatch) -> np.ndarray:
    """Whether one value is common enough to take a component of its own, whose variance would collapse."""
    ranked, run = np.sort(data.values, axis=1), max(8, data.values.shape[1] // 12)
    return (ranked[:, run:] == ranked[:, :-run]).any(1)


@partial(jit_compile, static_argnums=0)
def _scores(family: Family, weights: Array, locations: Array) -> Array:
    """The mixture's scores in its weights, and in the first and second moments of each component's location.

    There is a row for each node of a quadrature, scaled so that cross-products are expectations.
    """
    emission = family.emission
    nodes, probabilities = quadrature(emission, weights, family.params(locations))

    def at(y: Array) -> Array:
        def log_density(locations: Array) -> Array:
            return emission.log_density(emission.coefficients(family.params(locations)), y)

        def slope(locations: Array) -> Array:
            return jax.jvp(log_density, (locations,), (unit,))[1]

        unit = family.sd(locations)
        first, bend = jax.jvp(slope, (locations,), (unit,))
        ratio = jnp.exp(log_density(locations) - LOGARITHMIC.total(safe_log(weights) + log_density(locations)))
        return jnp.concatenate([ratio[:-1] - ratio[-1], ratio * first, ratio * (first**2 + bend)])

    return jnp.moveaxis(jax.vmap(at)(nodes) * jnp.sqrt(probabilities)[:, None], -1, 0)


def splitting_correlations(family: Family, weights: np.ndarray, locations: np.ndarray) -> np.ndarray:
    """The correlations of the scores for splitting each component, after projection on the mixture's own scores.

    The rows of `locations` are sorted. Components that coincide or lie on a bound get the limiting value.
    """
    states, weights = weights.shape[1], np.maximum(weights, 1e-6)
    locations = np.maximum(locations, family.lowest + 1e-5)
    for state in range(1, states):
        previous = locations[:, state - 1]
        locations[:, state] = np.maximum(locations[:, state], previous + 0.05 * states * family.sd(previous))
    covariances = []
    for start in range(0, len(weights), _TILE):
        rows = np.minimum(np.arange(start, start + _TILE), len(weights) - 1)
        with eager_float64():
            scores = np.asarray(_scores(family, weights[rows].T, locations[rows].T))
        residual = np.asarray(np.linalg.qr(scores, mode="r"))[:, -states:, -states:]
        covariances.append(residual.mT @ residual)
    covariance = np.concatenate(covariances)[: len(weights)]
    root = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    shrinkage = 1e-9  # keeps the matrix invertible
    return (1 - shrinkage) * covariance / root[:, None] / root[..., None] + shrinkage * np.eye(states)
