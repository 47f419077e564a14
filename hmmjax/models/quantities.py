"""Evaluating forms. Their numbers are arrays, so only a new kind of nonlinear term compiles anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.kernels.bimodality import bimodality
from hmmjax.models.covariances import correlation
from hmmjax.models.expressions import expression
from hmmjax.models.forms import Form, Operation, Output, outputs
from hmmjax.models.parameters import Params
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.arrays import concatenate, get_namespace, is_traced
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

Function = str | Callable[[Params], Any]
"""An expression such as "stationary[0]", or a JAX function of the parameter dict."""

_TILE = 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quantities:
    """Rows of weights on the features: a one, then `theta`, then the outputs of each function in turn."""

    rows: Any
    arguments: tuple[Any, ...]
    functions: tuple[str | Callable, ...] = field(metadata={"static": True})

    def __call__(self, structure: Structure, theta: Theta) -> Float[Array, "rows lanes"]:
        params = structure.layout.unpack(theta)
        features = jnp.concatenate([jnp.ones_like(theta[:1]), theta])
        for function, arguments in zip(self.functions, self.arguments, strict=True):
            if callable(function):
                new = jax.vmap(lambda params, function=function: jnp.ravel(jnp.asarray(function(params))), -1, -1)(
                    params
                )
            elif function == "stationary":
                new = structure.chain.stationary(params)
            elif function == "bimodality":
                new = bimodality(structure.chain.stationary(params), params["mean"], params["sd"])[None]
            elif function == "correlation":
                new = correlation(params["covariance"]).reshape(-1, theta.shape[1])
            elif function == "mean_stay":
                leaves = ~np.eye(structure.states, dtype=bool)[..., None]
                exits = jnp.where(leaves, structure.chain.transition(params), 0.0).sum(1)
                new = jnp.where(exits == 0, jnp.inf, 1 / jnp.where(exits == 0, 1.0, exits))
            elif function in structure.chain.quantities:
                new = structure.chain.quantity(function, params, _combine(arguments, features))
            else:
                new = getattr(jnp, function)(*_combine(arguments, features))[None]
            features = jnp.concatenate([features, new])
        return _combine(self.rows, features)

    def linearised(self, structure: Structure, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and their Jacobians at each row of `thetas`."""
        if not self.functions:
            slopes = self.rows[:, 1:]
            jacobians = get_namespace(thetas).broadcast_to(slopes, (len(thetas), *slopes.shape))
            return self.rows[:, 0] + thetas @ slopes.T, jacobians
        if is_traced(thetas):
            return _linearised(structure, self, thetas)
        is_single_call = len(thetas) > 4 * _TILE and thetas.shape[1] <= _TILE
        width = min(2**17, 1 << (len(thetas) - 1).bit_length()) if is_single_call else _TILE
        tiles = np.resize(thetas, (-(-len(thetas) // width), width, thetas.shape[1]))
        with eager_float64():
            values, jacobians = concatenate([jax.device_get(_linearised(structure, self, tile)) for tile in tiles])
        return values[: len(thetas)], jacobians[: len(thetas)]


def _combine(weights: Array, features: Array) -> Array:
    # A feature that a row does not use may be infinite.
    return jnp.where(weights[..., None] == 0, 0.0, weights[..., None] * features).sum(1)


@partial(jit_compile, static_argnums=0)
def _linearised(structure: Structure, quantities: Quantities, thetas: Array) -> tuple[Array, Array]:
    def moved(shift: Array) -> Array:
        return quantities(structure, (thetas + shift).T).T

    origin = jnp.zeros(thetas.shape[1])
    return moved(origin), jax.jacfwd(moved)(origin)


def compile_forms(forms: Sequence[Form], structure: Structure) -> Quantities:
    places: dict[Operation, int] = {}
    arguments: list[np.ndarray] = []
    width = 1 + structure.layout.size

    def matrix(forms: Sequence[Form]) -> np.ndarray:
        nonlocal width
        for operation in (term.operation for form in forms for term in form.terms if isinstance(term, Output)):
            if operation not in places:
                arguments.append(matrix(operation.arguments))
                places[operation], width = width, width + operation.size
        weights = np.zeros((len(forms), width))
        for row, form in zip(weights, forms, strict=True):
            row[0] = form.constant
            for term, weight in form.terms.items():
                row[places[term.operation] + term.position if isinstance(term, Output) else 1 + term] = weight
        return weights

    rows = matrix(forms)
    return Quantities(rows, tuple(arguments), tuple(operation.function for operation in places))


def forms_of(function: Function, structure: Structure) -> np.ndarray:
    """An array of forms with the shape of the function's value."""
    if not callable(function):
        return expression(function, structure)
    with eager_float64():
        params = structure.layout.unpack(np.zeros(structure.layout.size))
        value = jax.eval_shape(lambda params: jnp.asarray(function(params)), params)
    return outputs(Operation(function, size=value.size)).reshape(value.shape)


def _reach(form: Form, structure: Structure) -> tuple[float, float]:
    """Bounds from those of the entries. Products and powers of what is not negative are not negative."""
    ends = np.full(2, form.constant)
    for term, weight in form.terms.items():
        if isinstance(term, int):
            own = [bound[term] for bound in structure.layout.bounds]
        else:
            function, arguments, _ = term.operation
            keeps_sign = function in ("multiply", "power") and all(
                _reach(each, structure)[0] >= 0 for each in arguments
            )
            own = [0.0 if keeps_sign else -np.inf, np.inf]
        ends += np.sort(weight * np.array(own))
    return ends[0], ends[1]


def value_range(form: Form, structure: Structure) -> tuple[float, float]:
    """Bounds on a form, where it is a single parameter or a named quantity."""
    if any(form in expression(name, structure).tolist() for name in structure.emission.derived):
        lower, upper = _reach(form, structure)
        return (lower, upper) if lower >= 0 else (-np.inf, np.inf)
    if len(form.terms) == 1 and not form.constant and set(form.terms.values()) == {1.0}:
        (term,) = form.terms
        if isinstance(term, int):
            return structure.layout.bounds[0][term], structure.layout.bounds[1][term]
        shortest_stay = 0.0 if structure.layout.balances else 1.0
        ranges: dict[Any, tuple[float, float]] = {"mean_stay": (shortest_stay, np.inf), "correlation": (-1.0, 1.0)}
        ranges |= dict.fromkeys(("stationary", "transition"), (0.0, 1.0))
        ranges |= dict.fromkeys(("exp", "sqrt", "sojourn", "time_in_state"), (0.0, np.inf))
        return ranges.get(term.operation.function, (-np.inf, np.inf))
    return -np.inf, np.inf
