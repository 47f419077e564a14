"""A Gibbs sweep: a path of states, then the emission's parameters given the path, then the chain's."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from hmmjax.bayes import variates
from hmmjax.bayes.blocks import Block, Scalars, total
from hmmjax.bayes.exchanges import Counts, log_marginal, update_chain
from hmmjax.bayes.target import Levels, Target, chosen, in_lanes
from hmmjax.bayes.variates import Streams
from hmmjax.kernels.arithmetic import Arithmetic
from hmmjax.kernels.forward_backward import Trace
from hmmjax.kernels.paths import posterior_paths
from hmmjax.kernels.rows import scan_rows
from hmmjax.runtime.compilation import jit_compile

Path = Int[Array, "time lanes"]

BLOCK = 32
"""The most draws from one call."""

_METROPOLIS_STEPS = 3


class Draw(NamedTuple):
    """Parameters, and a path given them."""

    theta: Any
    stationary: Any
    visits: Any
    """How many observations the path gives to each state."""
    log_likelihood: Any


def _sum_by_state(
    target: Target, path: Path, terms: Callable[[Array], tuple], shape: tuple[int, ...], in_components: bool = False
) -> tuple:
    """The sums of `terms(y)` over the observations of each state. They broadcast to `shape`, and lanes."""
    states = jnp.arange(shape[0]).reshape(-1, *[1] * len(shape))
    if in_components:
        states = states * shape[1] + jnp.arange(shape[1])[:, None]

    def step(sums: tuple, _: Array, row: tuple[Array, Array], __: None) -> tuple[tuple, None]:
        state, y = row
        new = terms(jnp.where(y == y, y, target.structure.emission.placeholder))
        return tuple(
            old + jnp.where((states == state) & (y == y), term, 0.0) for old, term in zip(sums, new, strict=True)
        ), None

    zeros = tuple(jnp.zeros((*shape, path.shape[1])) for _ in jax.eval_shape(terms, target.values[0]))
    return scan_rows(step, zeros, (path, target.values), None, target.rows.length)[0]


def _count(target: Target, path: Path) -> Counts:
    states, lanes = target.structure.states, path.shape[1]
    visits = _sum_by_state(target, path, lambda y: (1.0,), (states,))[0]
    if "weight" in target.blocks:
        return Counts(visits, None, None)
    time, lane = jnp.arange(len(path))[:, None], jnp.arange(lanes)
    begins = time == 0 if target.first is None else target.first | (time == 0)
    # Two further rows of the table take the first states, and the padding.
    origin = jnp.where(time >= target.lengths, states + 1, jnp.where(begins, states, jnp.roll(path, 1, 0)))
    cells = (origin * states + path) * lanes + lane
    table = (
        jnp.zeros((states + 2) * states * lanes).at[cells.astype(jnp.int32).ravel()].add(1.0, mode="promise_in_bounds")
    )
    table = table.reshape(states + 2, states, lanes)
    return Counts(visits, table[:states], table[states])


def _groups(block: Block) -> np.ndarray:
    """A number for each state, which states share if this parameter ties them."""
    states = np.arange(block.shape[0])
    if not isinstance(block, Scalars) or len(block.shape) > 1:
        return states
    return np.where(np.array(block.source) < 0, states, block.source)


def _pooled(block: Block, by_state: Array) -> Array:
    groups = _groups(block)
    if len(set(groups)) == len(groups):
        return by_state
    return jnp.stack([by_state[groups == group].sum(0) for group in groups])


def _by_entry(block: Block, by_state: Array) -> Array:
    return by_state.reshape(len(by_state), *[1] * (len(block.shape) - 1), -1)


def _accept(target: Target, levels: Levels, name: str, proposal: Array, log_ratio: Array, streams: Streams) -> Levels:
    """Metropolis decisions for each state's share of a proposal."""
    block = target.blocks[name]
    groups = _groups(block)
    margin = log_ratio - jnp.log(variates.uniform(streams, groups.shape))[groups]
    if not target.is_tilted:
        return levels | {name: jnp.where(_by_entry(block, margin > 0), proposal, levels[name])}

    def decide(group: Array, levels: Levels) -> Levels:
        new = levels | {name: jnp.where(_by_entry(block, (groups == group)[:, None]), proposal, levels[name])}
        return chosen(margin[group] + target.log_tilt_ratio(new, levels) > 0, new, levels)

    return lax.fori_loop(0, len(groups), decide, levels)


def _with_components(target: Target, levels: Levels, path: Path, streams: Streams) -> Path:
    """Where a state is itself a mixture, the path refined by a draw of each observation's component."""
    emission = target.structure.emission
    if not emission.has_components:
        return path
    coefficients = emission.coefficients(target.structure.emission_params(target.params(levels)))
    along_path = jax.tree.map(lambda each: jnp.take_along_axis(each, path[None], 1, mode="clip"), coefficients)
    component = emission.draw_component(along_path, target.values, variates.uniform(streams, path.shape[:1]))
    return path * emission.parameters[0].shape[0] + component


def _conjugate_step(target: Target, levels: Levels, name: str, path: Path, streams: Streams) -> Levels:
    block, (drawing, deciding) = target.blocks[name], variates.split(streams, 2)
    terms = partial(target.structure.emission.conjugate_terms, name, target.params(levels))
    sums = _sum_by_state(target, path, terms, block.shape, target.structure.emission.has_components)
    proposal = block.sample(drawing, *(_pooled(block, each) for each in sums))
    if not target.is_tilted:
        return levels | {name: proposal}
    return _accept(target, levels, name, proposal, jnp.zeros((block.shape[0], 1)), deciding)


def _metropolis_steps(target: Target, levels: Levels, name: str, path: Path, visits: Array, streams: Streams) -> Levels:
    """A random walk, on scales that vary a thousandfold; for an empty state, a draw from the prior."""
    block, structure = target.blocks[name], target.structure
    visits = _pooled(block, visits)

    def log_posterior(level: Array) -> Float[Array, "states lanes"]:
        coefficients = structure.emission.coefficients(structure.emission_params(target.params(levels | {name: level})))
        fit = _sum_by_state(target, path, lambda y: (structure.emission.log_density(coefficients, y),), block.shape[:1])
        return _pooled(block, fit[0] + jnp.stack([total(each) for each in block.log_density(level)]))

    def step(number: Array, levels: Levels) -> Levels:
        sizing, walking, drawing, deciding = variates.split(variates.branch(streams, number), 4)
        size = block.unit * jnp.exp(0.5 + 1.2 * variates.normal(sizing, block.shape[:1])) / jnp.sqrt(visits + 1)
        walk = block.constrained(levels[name] + _by_entry(block, size) * variates.normal(walking, block.shape))
        proposal = jnp.where(_by_entry(block, visits == 0), block.sample(drawing), walk)
        log_ratio = jnp.where(visits == 0, 0.0, log_posterior(proposal) - log_posterior(levels[name]))
        return _accept(target, levels, name, proposal, log_ratio, deciding)

    return lax.fori_loop(0, _METROPOLIS_STEPS, step, levels)


def _draw_path(target: Target, levels: Levels, log_initial: Array, streams: Streams) -> tuple[Array, Path]:
    """The log-likelihood, and a path given the data."""
    trellis, uniform = target.trellis(levels, log_initial), variates.uniform(streams, target.values.shape[:1])

    def backwards(trace: Trace, arithmetic: Arithmetic) -> Path:
        return posterior_paths(trellis.transition, trace.filtered, target.rows, uniform, arithmetic)

    log_likelihood, path = target.filtering(trellis, backwards, rescue=True)
    return log_likelihood, jnp.minimum(path, target.structure.states - 1)  # Impossible data give no state.


@jit_compile
def merit(target: Target, levels: Levels, streams: Streams) -> Float[Array, " lanes"]:
    """Roughly the log posterior mass around each lane's point, so that modes of different sizes can be compared.

    The chain's parameters are integrated out along one path, and each occupied state pays Schwarz's penalty.
    """
    log_likelihood, path = _draw_path(target, levels, target.log_initial(levels), streams)
    counts = _count(target, path)
    given = sum(
        total(counts.of(name) * jnp.where(block.free & (counts.of(name) > 0), levels[name], 0.0))
        for name, block in target.chain_blocks.items()
    )
    dimension = sum(int(block.free.sum()) for block in target.emission_blocks.values()) // target.structure.states
    return log_likelihood + log_marginal(target, counts) - given - dimension / 2 * total(jnp.log1p(counts.visits))


@partial(jit_compile, static_argnums=1)
def sweeps(
    target: Target, rungs: int, levels: Levels, streams: Streams, start: Array, draws: Array, every: Array
) -> tuple[Levels, Draw, Float[Array, " lanes"]]:
    """`draws * every` sweeps, numbered from `start`. Each chain's rungs are neighbouring lanes, the coldest first.

    Returns the new levels; a draw of each chain for `every` sweeps, in the first `draws` of `BLOCK` rows; and how
    often each lane exchanged with the next.
    """
    layout, lanes, coldest = target.structure.layout, len(streams), slice(None, None, rungs)
    cold = in_lanes(target, coldest)

    def sweep(number: Array, carry: tuple) -> tuple:
        levels, log_initial, exchanges, record = carry
        for_path, for_chain, *for_emission = variates.split(
            variates.branch(streams, number), 2 + len(target.emission_blocks)
        )
        log_likelihood, path = _draw_path(target, levels, log_initial, for_path)
        counts = _count(target, path)

        drawn, log_law, *rest = in_lanes((levels, log_initial, counts.visits, log_likelihood), coldest)
        stationary = jnp.exp(cold.log_stationary(drawn) if "initial" in drawn else log_law)
        record = jax.tree.map(
            lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, (number - start) // every, 0),
            record,
            Draw(layout.pack(cold.params(drawn)), stationary, *rest),
        )
        refined = None  # A Metropolis step sums over the components, so they must be drawn again after it.
        for name, stream in zip(target.emission_blocks, for_emission, strict=True):
            if name not in target.conjugate:
                levels, refined = _metropolis_steps(target, levels, name, path, counts.visits, stream), None
                continue
            if refined is None:
                refined = _with_components(target, levels, path, variates.branch(stream, 2))
            levels = _conjugate_step(target, levels, name, refined, stream)
        levels, log_initial, exchanged = update_chain(target, rungs, levels, log_initial, counts, for_chain, number)
        return levels, log_initial, exchanges + exchanged, record

    shapes = (layout.size,), (layout.states,), (layout.states,), ()
    record = Draw._make(jnp.zeros((BLOCK, *shape, lanes // rungs)) for shape in shapes)
    carry = levels, target.log_initial(levels), jnp.zeros(lanes), record
    levels, _, exchanges, record = lax.fori_loop(start, start + draws * every, sweep, carry)
    return levels, record, exchanges
