"""The marginal law of one observation: a mixture of the states' emissions."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.errors import InputError
from hmmjax.kernels.arithmetic import LOGARITHMIC, safe_log
from hmmjax.kernels.paths import select
from hmmjax.kernels.rows import Rows
from hmmjax.models.emissions import Categorical, Emission, Normal, Poisson
from hmmjax.models.expressions import mentions
from hmmjax.models.model import Mixture, Model, check_plain
from hmmjax.models.parameters import Params
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.compilation import jit_compile

_CHAIN_NAMES = (
    *("transition", "initial", "weight", "stationary", "mean_stay", "bimodality"),
    *("transition_coef", "initial_coef", "dwell_mean", "dwell_dispersion"),
)
_NODES, _REACH = 192, 12.0  # in standard deviations
_DRAWS = 2**18
_REMEDY = "Fit the HMM itself, and test it with lrt or the bootstrap of order_test."

QUADRATURE_FAMILIES = Normal, Poisson
"""Exponential families whose first parameter is the mean, and whose tails are light."""


def marginal_model(model: Model) -> Mixture:
    """`with_independent_states`, if that is the law of one observation and tells the states apart."""
    check_plain(model, "The marginal mixture")
    mixture, emission = with_independent_states(model), model.emission
    if isinstance(emission, Categorical):
        raise InputError(f"A mixture of categorical laws or histograms is another one, and hides the states. {_REMEDY}")
    if emission.has_components:
        raise InputError(f"A mixture of mixtures does not show which components make up a state. {_REMEDY}")
    if emission.is_complete:
        try:
            emission.check_identifiable(model.states, 1)
        except InputError as error:
            raise InputError(f"{error} {_REMEDY}") from None
        if np.isin(mixture.structure.layout.indices.get("zero_mass", []), mixture.rules.elimination.free).sum() > 1:
            raise InputError(f"A mixture shows only the total of the states' zero_mass, unless it is common. {_REMEDY}")
    return mixture


def with_independent_states(model: Model) -> Mixture:
    """The mixture with this model's emission and the constraints on it alone."""
    kept = [text for text in model.constraints if not any(mentions(text, name) for name in _CHAIN_NAMES)]
    return Mixture(
        model.emission,
        model.states,
        constraints=kept,
        common=[name for name in model.common if name not in _CHAIN_NAMES],
        order_by=model.order_by,
    )


def check_marginal_quantities(texts: Iterable[object]) -> None:
    if any(isinstance(text, str) and mentions(text, "mean_stay") for text in texts):
        raise InputError("The marginal mixture says nothing about mean_stay. Use the fit of the HMM.")


@partial(jit_compile, static_argnums=0)
def row_scores(mixture: Structure, theta: Theta, rows: Rows) -> Float[Array, "time entries lanes"]:
    """The gradient of each observation's log-density, in every entry of `theta`; zero where it is missing."""

    def score(y: Array) -> Theta:
        def log_density(theta: Theta) -> Array:
            weights, _, coefficients = mixture.trellis(theta)
            return LOGARITHMIC.total(safe_log(weights) + mixture.density(coefficients, y).log).sum()

        return jnp.where(y == y, jax.grad(log_density)(theta), 0.0)

    return jax.vmap(score)(rows.values)


def quadrature(emission: Emission, weights: Array, params: Params) -> tuple[Array, Array]:
    """Nodes and probabilities, of shape (nodes, lanes), for expectations under a mixture.

    In the `QUADRATURE_FAMILIES` each component gets an even grid, on which the trapezoidal rule is exact to rounding.
    In any other, whatever its support and tails, it gets a fixed random sample, and there must be a single lane.
    """
    if type(emission) not in QUADRATURE_FAMILIES:
        states = jnp.arange(len(weights)).repeat(_DRAWS)
        draws = emission.sample(jax.random.key(0), jax.tree.map(lambda value: select(value, states), params))
        return draws[:, None], weights[states] / _DRAWS
    name = emission.parameters[0].name
    mean, sd = params[name], emission.sampling_spread(params)[name]
    low, spacing = mean - _REACH * sd, 2 * _REACH * sd / _NODES
    if emission.is_discrete:
        low, spacing = jnp.maximum(jnp.floor(low), 0.0), jnp.floor(spacing) + 1
    nodes = low + spacing * jnp.arange(_NODES)[:, None, None]
    log_density = jax.vmap(emission.log_density, (None, 0))(emission.coefficients(params), nodes)
    probabilities = weights * jax.nn.softmax(log_density + emission.log_base(nodes), axis=0)
    return nodes.reshape(-1, nodes.shape[-1]), probabilities.reshape(-1, nodes.shape[-1])
