"""NumPyro's No-U-Turn transition, with the states summed out. Its chains are the lanes of the likelihood kernel."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jaxtyping import Float
from numpyro.infer import hmc_util

from hmmjax.bayes import variates
from hmmjax.bayes.blocks import Position
from hmmjax.bayes.target import Levels, Target, chosen
from hmmjax.bayes.variates import Streams
from hmmjax.inference.gradient import compute_value_and_gradient
from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels.arithmetic import SCALED, exactly
from hmmjax.runtime.compilation import call_as_kernel, jit_compile

MAX_DEPTH = 10


class Tuning(NamedTuple):
    step_size: Float[Any, " lanes"]
    inverse_mass: Float[Any, "lanes *coordinates"]
    """A diagonal, or a whole matrix."""
    depth: Any
    power: Any = 1.0
    """Of the likelihood."""


class Transition(NamedTuple):
    position: Float[Array, "lanes coordinates"]
    gradient: Float[Array, "lanes coordinates"]
    acceptance: Array
    diverged: Array
    leapfrogs: Array


def coordinate_count(target: Target) -> int:
    return sum(block.coordinates for block in target.blocks.values())


def _at(target: Target, position: Position, auxiliary: dict[str, Any]) -> tuple[Levels, Array]:
    """The levels at a position, and its log prior density."""
    names = sorted(target.blocks)
    parts = jnp.split(position, np.cumsum([target.blocks[name].coordinates for name in names])[:-1])
    found = {name: target.blocks[name].at(part, auxiliary[name]) for name, part in zip(names, parts, strict=True)}
    levels = {name: level for name, (level, _) in found.items()}
    return levels, sum(density for _, density in found.values()) + target.log_repulsion(levels)


def _energy_and_gradient(
    position: Position, target: Target, auxiliary: dict[str, Any], power: Array
) -> tuple[Array, Position]:
    """Minus the log posterior density in each lane, and its gradient."""

    def prepare(position: Position) -> tuple[recursions.Trellis, Array]:
        levels, log_prior = _at(target, position, auxiliary)
        return target.trellis(levels, target.log_initial(levels)), log_prior

    (trellis, log_prior), pull_back = jax.vjp(prepare, position)
    evaluate = partial(compute_value_and_gradient, target.structure.density, trellis, target.rows)
    # Without structural zeros, a path that is lost to underflow has a far more probable rival.
    log_likelihood, slopes = (
        exactly(lambda each: ((found := evaluate(each))[:2], found.has_underflow))
        if target.has_zeros
        else evaluate(SCALED)[:2]
    )
    gradient = pull_back((jax.tree.map(lambda slope: power * slope, slopes), jnp.ones_like(log_prior)))[0]
    return -(log_prior + power * log_likelihood), -gradient


@jit_compile
def _energy(*arguments: Any) -> tuple[Array, Array]:
    return call_as_kernel(_energy_and_gradient, *arguments)


@custom_vmap
def _energy_of_one(position: Array, *context: Any) -> tuple[Array, Array]:
    energy, gradient = _energy(*jax.tree.map(lambda leaf: leaf[..., None], (position, *context)))
    return energy[0], gradient[:, 0]


@_energy_of_one.def_vmap
def _batch_as_lanes(size: int, is_batched: list, *arguments: Any) -> tuple[tuple[Array, Array], tuple[bool, bool]]:
    def lanes_last(leaf: Array, has_axis: bool) -> Array:
        return jnp.moveaxis(leaf, 0, -1) if has_axis else jnp.broadcast_to(leaf[..., None], (*leaf.shape, size))

    energy, gradient = _energy(*jax.tree.map(lanes_last, list(arguments), list(is_batched)))
    return (energy, gradient.T), (True, True)


def _one_transition(key: Array, position: Array, momentum: Array, tuning: Tuning, *context: Any) -> Any:
    @jax.custom_vjp
    def potential(position: Array) -> Array:
        return _energy_of_one(position, *context)[0]

    potential.defvjp(lambda position: _energy_of_one(position, *context), lambda gradient, weight: (weight * gradient,))
    kinetic = hmc_util.euclidean_kinetic_energy
    begin, leapfrog = hmc_util.velocity_verlet(potential, kinetic)
    start, depths = begin(position, momentum), (tuning.depth, MAX_DEPTH)
    return hmc_util.build_tree(
        leapfrog, kinetic, start, tuning.inverse_mass, tuning.step_size, key, max_tree_depth=depths
    )


def _momentum(noise: Position, inverse_mass: Array) -> Position:
    if inverse_mass.ndim == 2:
        return noise / jnp.sqrt(inverse_mass.T)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(inverse_mass).mT, noise.T[..., None])[..., 0].T


@jit_compile
def step(target: Target, levels: Levels, streams: Streams, number: Array, tuning: Tuning) -> tuple[Levels, Transition]:
    """Transition `number` of each lane. The redundant coordinates are drawn afresh, so other moves may come between."""
    names = sorted(target.blocks)
    for_tree, for_momentum, *for_blocks = variates.split(variates.branch(streams, number), 2 + len(names))
    placed = {
        name: target.blocks[name].position(each, levels[name]) for name, each in zip(names, for_blocks, strict=True)
    }
    position = jnp.concatenate([placed[name][0] for name in names])
    auxiliary = {name: placed[name][1] for name in names}
    momentum = _momentum(variates.normal(for_momentum, position.shape[:1]), tuning.inverse_mass)
    power = jnp.broadcast_to(tuning.power, len(streams))
    tree = jax.vmap(_one_transition, (0, -1, -1, Tuning(0, 0, None, None), -1, -1, -1))(
        variates.keys(for_tree), position, momentum, tuning, target, auxiliary, power
    )
    new = _at(target, tree.z_proposal.T, auxiliary)[0]
    # The transition is reversible, so refusing what breaks an inequality leaves the restricted posterior in place.
    levels = chosen(jnp.isfinite(tree.z_proposal_pe) & (target.log_barrier(new, levels) == 0), new, levels)
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return levels, Transition(tree.z_proposal, tree.z_proposal_grad, acceptance, tree.diverging, tree.num_proposals)


@partial(jit_compile, static_argnums=(0, 1))
def begin_adaptation(warmup: int, adapts_mass: bool, position: Array, step_size: Array) -> hmc_util.HMCAdaptState:
    begin = hmc_util.warmup_adapter(warmup, adapt_mass_matrix=adapts_mass)[0]
    return jax.vmap(lambda position, size: begin((position,), jax.random.key(0), size)._replace(rng_key=None))(
        position, step_size
    )


@partial(jit_compile, static_argnums=(0, 1))
def adapt(warmup: int, adapts_mass: bool, number: Array, move: Transition, state: Any) -> hmc_util.HMCAdaptState:
    update = hmc_util.warmup_adapter(warmup, adapt_mass_matrix=adapts_mass, target_accept_prob=0.85)[1]
    return jax.vmap(lambda move, state: update(number, move.acceptance, (move.position,), state))(move, state)
