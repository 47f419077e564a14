"""The quantities in which posterior concentration is stated: the two-step marginal and the mixing coefficient."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.bayes.relabelling import Sample
from hmmjax.bayes.run import check_has_sweeps
from hmmjax.errors import InputError, whole_number
from hmmjax.inference import pure
from hmmjax.models.emissions import Categorical, Emission
from hmmjax.models.emissions.repeated import single
from hmmjax.models.hmm import HMM
from hmmjax.models.model import Mixture
from hmmjax.models.parameters import Params
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

_PILOT, _NODES = 2**17, 512


def mixing_of(transitions: np.ndarray) -> np.ndarray:
    overlap = transitions.min(-2).sum(-1)
    with np.errstate(divide="ignore"):
        return 1 / np.where(overlap < 1 - 1e-15, 1 - overlap, 0.0)


def mixing_coefficient(transition: Any) -> Any:
    """ρ = 1 / (1 - Σ_j min_i q_ij), of a transition matrix or of each in a batch; infinite if all rows agree.

    After t steps from any state, the chain's law is within 2 / ρ^t of the stationary law, in L1.
    """
    return mixing_of(_checked(transition))[()]


def _checked(transition: Any) -> np.ndarray:
    try:
        matrices = np.asarray(transition, float)
    except TypeError, ValueError:
        matrices = np.zeros(0)
    is_square = matrices.ndim >= 2 and matrices.shape[-1] == matrices.shape[-2]
    if not (is_square and (matrices >= 0).all() and np.allclose(matrices.sum(-1), 1, atol=1e-6, rtol=0)):
        raise InputError("A transition matrix must be square, with rows of probabilities that sum to one.")
    return matrices


def as_sample(emission: Emission, params: Mapping[str, Any]) -> Sample:
    """One set of parameters of an HMM or a mixture, with any number of states."""
    chain = params.get("weight", params.get("transition")) if isinstance(params, Mapping) else None
    if not hasattr(chain, "__len__"):
        raise InputError("The parameters must be a dict with a 'transition' or a 'weight'.")
    kind = Mixture if "weight" in params else HMM
    check_has_sweeps(kind(emission, len(chain)), "The two-step distance")
    stated = {name: value for name, value in params.items() if name != "initial"}
    model, theta, is_batch = pure.resolve(kind(emission, len(chain)), stated)
    if is_batch:
        raise InputError("Give one set of parameters, not a batch.")
    law = np.asarray(chain, float) if kind is Mixture else pure.stationary(chain)
    return Sample(model.structure, theta, law[None])


def _emission_params(sample: Sample) -> Params:
    return sample.structure.emission_params(sample.structure.layout.named(sample.theta))


def _pilot(sample: Sample) -> np.ndarray:
    """Observations from all the draws, each state as often as the square root of its weight."""
    weights = np.sqrt(sample.stationary.ravel())
    picks = np.searchsorted(np.cumsum(weights), (np.arange(_PILOT) + 0.5) / _PILOT * weights.sum())
    params = {
        name: np.moveaxis(value.reshape(-1, *value.shape[2:])[picks], 0, -1)
        for name, value in _emission_params(sample).items()
    }
    return np.asarray(_draw(sample.structure.emission, params))


@partial(jit_compile, static_argnums=0)
def _draw(emission: Emission, params: Params) -> Array:
    return emission.sample(jax.random.key(0), params)


@partial(jit_compile, static_argnums=0)
def _densities(emission: Emission, params: Params, nodes: Array) -> Array:
    coefficients = emission.coefficients({name: value[..., None] for name, value in params.items()})
    return jnp.exp(emission.log_density(coefficients, nodes) + emission.log_base(nodes))


def _pair_law(sample: Sample, row: int, nodes: np.ndarray) -> np.ndarray:
    structure, law = sample.structure, sample.stationary[row]
    params = structure.layout.unpack(sample.theta[row])
    by_state = _densities(structure.emission, structure.emission_params(params), np.resize(nodes, 2 * _NODES))
    by_state = np.asarray(by_state)[:, : len(nodes)]
    return by_state.T @ (law[:, None] * params.get("transition", law)) @ by_state


def _quadrature(emission: Emission, pilot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights: every category; or even steps, for the tails, and even quantiles, for narrow peaks."""
    if isinstance(single(emission), Categorical):
        nodes = np.unique(pilot)
        whole_number("The number of distinct observations in a two-step distance", len(nodes), 1, 2 * _NODES)
        return nodes, np.ones(len(nodes))
    nodes = np.r_[np.linspace(pilot[0], pilot[-1], _NODES), pilot[:: len(pilot) // _NODES]]
    nodes = np.unique(nodes.round() if np.array_equal(pilot, pilot.round()) else nodes)
    return nodes, np.gradient(nodes) if len(nodes) > 1 else np.ones(1)


def distances(sample: Sample, reference: Sample) -> np.ndarray:
    with eager_float64():
        nodes, weights = _quadrature(sample.structure.emission, np.sort(np.r_[_pilot(sample), _pilot(reference)]))
        other = _pair_law(reference, 0, nodes)
        gaps = (np.abs(_pair_law(sample, row, nodes) - other) for row in range(len(sample.theta)))
        return np.array([weights @ gap @ weights for gap in gaps])


def two_step_distance(emission: Emission, params: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """The L1 distance between the stationary laws of two consecutive observations, to about 1e-3.

    The two sets of parameters may differ in their numbers of states, and either may be a mixture's.
    """
    return float(distances(as_sample(emission, params), as_sample(emission, other))[0])
