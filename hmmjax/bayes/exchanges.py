"""The chain's parameters given a path, and the two moves that small concentrations need.

A label swap changes which state holds the prior's favoured column. An exchange trades paths and emissions between
two rungs of a ladder of ever larger concentrations, on which states fill and empty freely. Both are judged with the
transitions integrated out. New transitions are then drawn, and a second decision accounts for the stationary start.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.bayes import variates
from hmmjax.bayes.blocks import total
from hmmjax.bayes.target import Levels, Target, chosen, in_lanes
from hmmjax.bayes.variates import Streams
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import LOGARITHMIC


class Counts(NamedTuple):
    """What the chain's parameters need to know of a path. A mixture has only `visits`."""

    visits: Any
    moves: Any
    firsts: Any

    def of(self, name: str) -> Array:
        return {"weight": self.visits, "transition": self.moves, "initial": self.firsts}[name]


def _cycle(target: Target) -> int:
    """Sweeps take turns: exchanges of even pairs of rungs, of odd pairs, and label swaps if there are any."""
    return 3 if target.swaps_labels else 2


def exchange_rates(target: Target, exchanges: np.ndarray, sweeps: int) -> np.ndarray:
    return exchanges * _cycle(target) / sweeps


def log_marginal(target: Target, counts: Counts) -> Any:
    return sum(LOGARITHMIC.total(block.log_marginals(counts.of(name))) for name, block in target.chain_blocks.items())


def _swap_labels(emission: Levels, counts: Counts, streams: Streams, is_due: Array) -> tuple[Levels, Counts, Array]:
    """Two labels swapped, mostly the first and an occupied one; and the proposal's log Hastings ratio."""
    states, uniform = len(counts.visits), variates.uniform(streams, (2,))
    favoured = jnp.broadcast_to(np.r_[2.0 * states, np.ones(states - 1)][:, None], counts.visits.shape)
    occupied = jnp.where(counts.visits > 0, 1.0, 0.1)
    one = paths.draw(favoured, uniform[0])
    other = jnp.where(is_due, paths.draw(occupied, uniform[1]), one)
    (a, b), (c, d) = ((paths.select(law, one), paths.select(law, other)) for law in (favoured, occupied))

    def swapped(array: Array) -> Array:
        label = jnp.arange(states).reshape(-1, *[1] * (array.ndim - 1))
        return jnp.where(
            label == one, paths.select(array, other), jnp.where(label == other, paths.select(array, one), array)
        )

    moves = None if counts.moves is None else swapped(swapped(counts.moves).swapaxes(0, 1)).swapaxes(0, 1)
    counts = Counts(swapped(counts.visits), moves, None if counts.firsts is None else swapped(counts.firsts))
    return (
        {name: swapped(level) for name, level in emission.items()},
        counts,
        jnp.log((a * c + b * d) / (a * d + b * c)),
    )


def _log_start(target: Target, log_initial: Array, counts: Counts) -> Any:
    """The factor of the path's probability that the Dirichlet proposal leaves out."""
    if "initial" in target.blocks or counts.firsts is None:
        return 0.0
    return total(counts.firsts * jnp.where(counts.firsts > 0, log_initial, 0.0))


def update_chain(
    target: Target, rungs: int, levels: Levels, log_initial: Array, counts: Counts, streams: Streams, number: Array
) -> tuple[Levels, Array, Array]:
    """The new levels and initial law, and which lanes exchanged with the next."""
    swapping, deciding, *drawing = variates.split(streams, 2 + len(target.chain_blocks))
    lane, turn = jnp.arange(len(streams)), number % _cycle(target)
    log_uniform = jnp.log(variates.uniform(deciding, (2,)))
    emission = {name: levels[name] for name in target.emission_blocks}
    new_counts, partner = counts, lane

    def of_pair(log_ratio: Array, partner: Array, log_uniform: Array) -> Array:
        log_ratio = jnp.broadcast_to(log_ratio, lane.shape)
        return log_ratio + jnp.where(partner == lane, 0.0, log_ratio[partner]) > log_uniform[jnp.minimum(lane, partner)]

    if rungs > 1 or target.swaps_labels:
        step = jnp.where((lane % rungs + turn) % 2 == 0, 1, -1)
        partner = jnp.where((turn < 2) & ((lane + step) // rungs == lane // rungs), lane + step, lane)
        moved, log_ratio = in_lanes((emission, counts), partner), jnp.zeros(())
        if target.swaps_labels:
            *swapped, log_ratio = _swap_labels(*moved, swapping, turn == 2)
            moved = tuple(swapped)  # type: ignore[assignment]
        log_ratio += log_marginal(target, moved[1]) - log_marginal(target, counts)
        passed = of_pair(log_ratio, partner, log_uniform[0])
        emission, new_counts = chosen(passed, moved, (emission, counts))
        partner = jnp.where(passed, partner, lane)

    blocks = zip(target.chain_blocks.items(), drawing, strict=True)
    new = emission | {name: block.sample(stream, new_counts.of(name)) for (name, block), stream in blocks}
    new_initial = target.log_initial(new)
    log_start = _log_start(target, new_initial, new_counts) - _log_start(target, log_initial, counts)
    accepted = of_pair(log_start + target.log_barrier(new, levels), partner, log_uniform[1])
    return *chosen(accepted, (new, new_initial), (levels, log_initial)), accepted & (partner > lane)
