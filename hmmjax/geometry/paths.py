"""Fully observed paths in continuous time, and their sufficient statistics."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hmmjax.errors import InputError, whole_number
from hmmjax.inference.pure import random_key
from hmmjax.kernels.jumps import MAX_EVENTS, Schedule, simulate_events
from hmmjax.models.continuous.model import MAX_STATES, ContinuousHMM
from hmmjax.models.emissions import Observed
from hmmjax.models.encoding import bind
from hmmjax.models.parameters import Layout, Parameter, Params, Support


class Statistics(NamedTuple):
    """Totals over the paths of a data set. A batch of data sets has a leading axis."""

    initial: np.ndarray
    """How many paths begin in each state."""
    time: np.ndarray
    """The time spent in each state."""
    jumps: np.ndarray
    """The number of jumps from state i to state j."""


class Paths(NamedTuple):
    """A row for the beginning of each path, for each of its jumps, and for its end, where the state is repeated."""

    path: np.ndarray
    time: np.ndarray
    state: np.ndarray
    states: int

    def statistics(self, group: int | None = None) -> Statistics:
        """Of all the paths together, or of each run of `group` paths as a data set of its own."""
        count, states = int(self.path[-1]) + 1, self.states
        size = count if group is None else whole_number("group", group, 1, count)
        if count % size:
            raise InputError(f"{count} paths do not make groups of {size}.")
        cell, within = self.path // size * states + self.state, np.diff(self.path) == 0
        cells, moves = count // size * states, within & (np.diff(self.state) != 0)
        totals = Statistics(
            np.bincount(cell[np.r_[True, ~within]], minlength=cells).reshape(-1, states),
            np.bincount(cell[:-1][within], np.diff(self.time)[within], cells).reshape(-1, states),
            np.bincount((cell[:-1] * states + self.state[1:])[moves], minlength=cells * states).reshape(
                -1, states, states
            ),
        )
        return Statistics(*(part[0] for part in totals)) if group is None else totals

    def to_frame(self) -> Any:
        """As `ContinuousHMM(Observed(), times="jumps")` reads them."""
        import pandas as pd

        return pd.DataFrame({"path": self.path, "time": self.time, "state": self.state})


def checked(params: Mapping[str, Any], moves: str = "intensity", *others: tuple[str, Support, int]) -> Params:
    """`initial`, the square matrix `moves` and any `others` (a name, a support and a number of axes), as arrays."""
    try:
        states = len(params[moves])
    except KeyError, IndexError, TypeError:
        raise InputError(f"The parameters must be a dict with 'initial' and the square matrix {moves!r}.") from None
    whole_number("The number of states", states, 2, MAX_STATES)
    square = Parameter(moves, Support.INTENSITY if moves == "intensity" else Support.SIMPLEX, (states,))
    rest = (Parameter(name, support, (states,) * (axes - 1)) for name, support, axes in others)
    layout = Layout((Parameter("initial", Support.SIMPLEX), square, *rest), states)
    thetas, is_batch = layout.flatten(params)
    if is_batch:
        raise InputError("Give one set of parameters, not a batch.")
    layout.check(thetas)
    return layout.unpack(thetas[0])


def duration(horizon: Any) -> float:
    if isinstance(horizon, bool) or not isinstance(horizon, Real) or not 0 < float(horizon) < np.inf:
        raise InputError(f"horizon must be a positive length of time, not {horizon!r}.")
    return float(horizon)


def simulate_paths(params: Mapping[str, Any], horizon: float, paths: int = 1, *, seed: Any = 0) -> Paths:
    """Exact independent paths on [0, `horizon`], from `params["initial"]` and `params["intensity"]`."""
    params, horizon = checked(params), duration(horizon)
    first, states = np.tile([True, False], whole_number("paths", paths, 1, MAX_EVENTS // 4)), len(params["initial"])
    schedule = Schedule(np.where(first, 0.0, horizon), first, np.full(len(first), -1), np.zeros((len(first), 0)))
    effects = np.zeros((states, states, 0))
    events = simulate_events(random_key(seed), params["initial"], params["intensity"], effects, schedule)
    return Paths(events.row // 2, schedule.gap[events.row] - events.remaining, events.state.astype(int), states)


def read_paths(data: Any, states: int, *, column: Any = None, sequence: Any = None, time: Any = None) -> Paths:
    """From a frame with a row for each path's beginning, jumps and end. States are the sorted labels of `column`."""
    model = ContinuousHMM(Observed(), states, times="jumps")
    series = model.read(data, column, sequence, time)
    observations = bind(model, series)[1]
    path = np.repeat(np.arange(len(series.lengths)), series.lengths)
    return Paths(path, series.context.times, observations.values[0].astype(int), states)  # type: ignore[union-attr]
