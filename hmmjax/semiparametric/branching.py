"""Sweeps for a mixture whose states have Pólya tree priors on one binary partition. Chains are lanes.

The conditional likelihood couples the labels, and ignores what a node's logits have in common. So each node carries a
further variable, a `tilt` added to its logits, whose law lies around the saddle point. The conditional likelihood times
that law is the unconditional likelihood of the tilted logits times a factor that varies little. The unconditional
model's Gibbs draws are then good Metropolis proposals, and all labels move at once.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_sigmoid, softplus
from jaxtyping import Float, Int

from hmmjax.bayes import variates
from hmmjax.bayes.target import chosen
from hmmjax.bayes.variates import Streams
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import LOGARITHMIC, SCALED, sum_states
from hmmjax.runtime.compilation import jit_compile
from hmmjax.semiparametric.hypergeometric import Saddle, log_partition, saddle

RECORDS = 25
"""The draws that one call of `advance` gives."""


class Tree(NamedTuple):
    counts: Float[Any, "individuals leaves"]
    """How many measurements lie in each leaf. Rows of zeros are padding."""
    concentration: Float[Any, "nodes 1"]
    weight_concentration: Any


class State(NamedTuple):
    log_weight: Float[Array, "states lanes"]
    logits: Float[Array, "states nodes lanes"]
    tilt: Float[Any, "nodes lanes"]
    labels: Int[Any, "individuals lanes"]


class Record(NamedTuple):
    weight: Any
    probability: Any
    members: Any
    log_likelihood: Any
    """The unconditional one, with the labels summed out."""


class _Tally(NamedTuple):
    members: Float[Array, "states lanes"]
    left: Float[Array, "states nodes lanes"]
    sizes: Float[Array, "states nodes lanes"]


def node_levels(leaves: int) -> np.ndarray:
    """The root, at level zero, is the first node, and the rest follow level by level."""
    return np.log2(np.arange(1, leaves)).astype(int)


def branches(leaves: int) -> Float[np.ndarray, "2 nodes leaves"]:
    """Which leaves lie under each node's left and right branch."""
    widths = leaves >> 1 + node_levels(leaves)[:, None]
    child = (leaves + np.arange(leaves)) // widths - 2 * np.arange(1, leaves)[:, None]
    return np.stack([child == 0, child == 1]).astype(float)


def _log_leaves(logits: Array) -> Float[Array, "states leaves lanes"]:
    logs = jnp.zeros_like(logits[:, :1])
    while (width := logs.shape[1]) <= logits.shape[1]:
        level = logits[:, width - 1 : 2 * width - 1]
        logs = jnp.stack([logs + log_sigmoid(level), logs + log_sigmoid(-level)], 2).reshape(len(logs), 2 * width, -1)
    return logs


def _tally(tree: Tree, labels: Array, states: int) -> _Tally:
    left, right = branches(tree.counts.shape[1])
    is_member = (labels == jnp.arange(states)[:, None, None]) & tree.counts.any(1)[:, None]
    by_leaf = jnp.einsum("jic,il->jlc", is_member.astype(float), tree.counts)
    return _Tally(is_member.sum(1), *(jnp.einsum("nl,jlc->jnc", side, by_leaf) for side in (left, left + right)))


def _saddle(tally: _Tally, logits: Array) -> Saddle:
    return saddle(tally.sizes, sum_states(tally.left), logits)


def _tilt_precision(point: Saddle) -> Array:
    return point.variance + 0.25  # The variance vanishes where a node separates the states.


def _excess(tally: _Tally, state: State, point: Saddle) -> Float[Array, "nodes lanes"]:
    """The logarithm of the conditional likelihood times the tilt's density, over the unconditional likelihood."""
    precision = _tilt_precision(point)
    log_density = (jnp.log(precision) - precision * (state.tilt - point.tilt) ** 2) / 2
    partition = log_partition(tally.sizes, sum_states(tally.left), state.logits, state.tilt)
    return log_density + partition - point.log_normaliser


def _log_beta(logits: Array, left: Array, right: Array) -> Array:
    return sum_states(left * logits - (left + right) * softplus(logits))


def _free_logits(tree: Tree, tally: _Tally, streams: Streams) -> Array:
    """From the unconditional posterior."""
    left, right = variates.log_gamma(streams, tree.concentration + jnp.stack([tally.left, tally.sizes - tally.left]))
    return left - right


def _move_logits(tree: Tree, tally: _Tally, state: State, point: Saddle, streams: Streams) -> tuple[State, Saddle]:
    """At each node, an unconditional draw and a new tilt; or a random walk, which a strong prior needs."""
    drawing, tilting, walking, choosing, deciding = variates.split(streams, 5)
    alpha, nodes, states = tree.concentration, state.tilt.shape[:1], len(state.logits)

    def tilt_law(tilted: Array) -> tuple[Array, Array]:
        """The location and scale of a logistic law, near that of the prior given the logits' differences."""
        centre = sum_states(tilted) / states
        variance = (2 / alpha**2 + 2 / alpha + sum_states((tilted - centre) ** 2) / (1 + 8 * alpha)) / states
        return centre, 0.55 * jnp.sqrt(variance)

    def log_weight(state: State, point: Saddle) -> Array:
        """The target's density, over the proposal's where that is not symmetric."""
        tilted = state.logits + state.tilt
        centre, scale = tilt_law(tilted)
        proposed = _log_beta(tilted, alpha, alpha) + _log_beta((state.tilt - centre)[None] / scale, 1, 1)  # type: ignore[arg-type]
        rest = jnp.where(walks, _log_beta(tilted, tally.left, tally.sizes - tally.left), jnp.log(scale) - proposed)
        return _log_beta(state.logits, alpha, alpha) + _excess(tally, state, point) + rest

    walks = variates.uniform(choosing, nodes) < jnp.where(4 * states * alpha > sum_states(tally.sizes), 0.7, 0.1)
    step = variates.normal(walking, (states, *nodes)) * lax.rsqrt((tally.sizes / 4 + alpha) * states / 2)
    tilted, uniform = _free_logits(tree, tally, drawing), variates.uniform(tilting, nodes)
    centre, scale = tilt_law(tilted)
    tilt = jnp.where(walks, state.tilt, centre + scale * jnp.log(uniform / (1 - uniform)))
    new = state._replace(logits=jnp.where(walks, state.logits + step, tilted - tilt), tilt=tilt)
    new_point = _saddle(tally, new.logits)
    accepted = jnp.log(variates.uniform(deciding, nodes)) < log_weight(new, new_point) - log_weight(state, point)
    logits, tilt, point = chosen(accepted, (new.logits, new.tilt, new_point), (state.logits, state.tilt, point))
    return state._replace(logits=logits, tilt=tilt), point


def _joint(tree: Tree, state: State) -> tuple[Float[Array, "states individuals lanes"], Array]:
    """Each label's probability with the individual's data, over the largest of them; and that one's logarithm."""
    fits = jnp.einsum("il,jlc->jic", tree.counts, _log_leaves(state.logits + state.tilt))
    return SCALED.relative(state.log_weight[:, None] + fits)


def _sweep(tree: Tree, carry: tuple[State, _Tally, Saddle | None], streams: Streams) -> tuple:
    (state, tally, point), states = carry, len(carry[0].log_weight)
    labelling, sizing, picking, deciding, weighing, moving, tilting = variates.split(streams, 7)
    rows, nodes = state.labels.shape[:1], state.tilt.shape[:1]
    labels = paths.draw(_joint(tree, state)[0], variates.uniform(labelling, rows))
    if point is None:
        state, tally = state._replace(labels=labels), _tally(tree, labels, states)
        state = state._replace(logits=_free_logits(tree, tally, moving))
    else:
        if nodes[0] > 7:  # Every node has a say in the decision, so a deep tree needs smaller proposals too.
            share = (7 / nodes[0]) ** variates.uniform(sizing)
            labels = jnp.where(variates.uniform(picking, rows) < share, labels, state.labels)
        new_tally = _tally(tree, labels, states)
        new_point = _saddle(new_tally, state.logits)
        log_ratio = (_excess(new_tally, state, new_point) - _excess(tally, state, point)).sum(0)
        accepted = jnp.log(variates.uniform(deciding)) < log_ratio
        labels, tally, point = chosen(accepted, (labels, new_tally, new_point), (state.labels, tally, point))
        state, point = _move_logits(tree, tally, state._replace(labels=labels), point, moving)
        state = state._replace(tilt=point.tilt + variates.normal(tilting, nodes) * lax.rsqrt(_tilt_precision(point)))
    log_gammas = variates.log_gamma(weighing, tree.weight_concentration + tally.members)
    return state._replace(log_weight=log_gammas - LOGARITHMIC.total(log_gammas)), tally, point


@partial(jit_compile, static_argnums=0)
def advance(conditional: bool, tree: Tree, state: State, streams: Streams, call: Array, sweeps: Array) -> tuple:
    """The next state, and `RECORDS` draws that lie `sweeps` sweeps apart. `call` keys their randomness."""

    def draw(carry: tuple, number: Array) -> tuple[tuple, Record]:
        own = variates.branch(variates.branch(streams, call), number)
        carry = lax.fori_loop(0, sweeps, lambda count, carry: _sweep(tree, carry, variates.branch(own, count)), carry)
        state, (joint, largest) = carry[0], _joint(tree, carry[0])
        log_likelihood = (largest + jnp.log(sum_states(joint))).sum(0)
        leaves = jnp.exp(_log_leaves(state.logits + state.tilt))
        return carry, Record(jnp.exp(state.log_weight), leaves, carry[1].members, log_likelihood)

    tally = _tally(tree, state.labels, len(state.log_weight))
    start = state, tally, _saddle(tally, state.logits) if conditional else None
    carry, records = lax.scan(draw, start, jnp.arange(RECORDS))
    return carry[0], records
