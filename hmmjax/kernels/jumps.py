"""Exact paths of a chain in continuous time, jump by jump."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hmmjax.errors import InputError
from hmmjax.kernels.arithmetic import sum_states
from hmmjax.kernels.paths import draw
from hmmjax.kernels.tiling import get_padded_length
from hmmjax.runtime.arrays import pad_array
from hmmjax.runtime.compilation import call_as_kernel, jit_compile
from hmmjax.runtime.devices import eager_float64

MAX_EVENTS = 384 * 2**17


class Schedule(NamedTuple):
    """The times at which to look, for sequences laid end to end."""

    gap: Any
    """The time since the row before."""
    first: Any
    start: Any
    """The state in which a sequence that begins here starts; -1 to draw it."""
    covariates: Any
    """Those in force during the gap, with shape (rows, terms)."""


class Events(NamedTuple):
    """Every jump and every row of the schedule, in order."""

    row: Any
    """The row that it is, or that comes next."""
    is_jump: Any
    remaining: Any
    """The time left until that row."""
    state: Any


@partial(jit_compile, static_argnums=0)
def _events(room: int, key: Array, initial: Array, rates: Array, effects: Array, schedule: Schedule) -> Events:
    def run(uniform: Array, initial: Array, rates: Array, effects: Array, schedule: Schedule) -> Events:
        def step(carry: tuple, uniform: Array) -> tuple[tuple, Events]:
            row, remaining, state = carry
            exits = rates[state]
            if effects.shape[2]:
                exits *= jnp.exp(sum_states(effects[state].T * schedule.covariates[row][:, None]))
            wait = -jnp.log1p(-uniform[0]) / sum_states(exits)
            begins = schedule.first[row]
            is_jump = ~begins & (wait < remaining)
            target = draw(jnp.where(begins, initial, exits)[:, None], uniform[1:])[0]
            target = jnp.where(begins & (schedule.start[row] >= 0), schedule.start[row].astype(jnp.int32), target)
            event = Events(
                row, is_jump, jnp.where(is_jump, remaining - wait, 0.0), jnp.where(begins | is_jump, target, state)
            )
            row += ~is_jump
            return (row, jnp.where(is_jump, event.remaining, schedule.gap[row]), event.state), event

        return lax.scan(step, (jnp.int32(0), jnp.zeros(()), jnp.int32(0)), uniform)[1]

    return call_as_kernel(run, jax.random.uniform(key, (room, 2)), initial, rates, effects, schedule)


def simulate_events(key: Array, initial: Any, intensity: Any, effects: Any, schedule: Schedule) -> Events:
    """Gillespie's algorithm. The rate from i to j is `intensity[i, j] * exp(effects[i, j] @ covariates)`."""
    rows, rates = len(schedule.gap), np.maximum(intensity, 0.0)
    whole = Schedule(*(pad_array(part, (get_padded_length(rows), *part.shape[1:])) for part in schedule))
    room = get_padded_length(2 * rows)
    while True:
        with eager_float64():
            events = jax.device_get(_events(room, key, initial, rates, effects, whole))
        if events.row[-1] >= rows:
            return Events(*(part[: np.searchsorted(events.row, rows)] for part in events))
        # A longer run begins with the same draws, so retrying favours no outcome.
        elapsed = schedule.gap[: events.row[-1] + 1].sum() - events.remaining[-1]
        if room >= MAX_EVENTS or (room > 2**20 and room * schedule.gap.sum() > 20 * MAX_EVENTS * elapsed):
            raise InputError(
                f"The simulation would take over {MAX_EVENTS:,} jumps. Lower the intensities or the times."
            )
        room = min(4 * room, MAX_EVENTS)
