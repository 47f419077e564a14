"""Running chains: their starts, warm-up and draws. The lanes of a tile are data sets by chains by rungs."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from hmmjax.bayes import gibbs, nuts, variates
from hmmjax.bayes.exchanges import exchange_rates
from hmmjax.bayes.priors import Problem
from hmmjax.bayes.run import Run, diagnose
from hmmjax.bayes.target import Levels, Target, as_lanes, in_lanes
from hmmjax.runtime.arrays import concatenate
from hmmjax.runtime.compilation import jit_compile

HOTTEST = 0.1
"""The ladder raises small concentrations to this."""

_SCOUTING_SWEEPS, _STAGES = 30, 20
_PILOT_DRAWS, _EFFECTIVE_SHARE = 200, 0.3


@dataclass(frozen=True)
class Schedule:
    sampler: str
    chains: int
    rungs: int
    warmup: int

    @property
    def sweeps(self) -> int:
        """Gibbs sweeps for each draw."""
        return {"nuts": 1, "gibbs": 3, "auto": 6 if self.rungs > 1 else 1}[self.sampler]


@jit_compile
def levels_at(target: Target, thetas: jax.Array) -> Levels:
    params = target.structure.layout.unpack(thetas)
    return {name: block.level(params[name]) for name, block in target.blocks.items()}


def _heated(target: Target, heat: Any) -> Target:
    """Heat 0 leaves a lane's prior alone, and heat 1 raises its small concentrations to `HOTTEST`."""
    return target.with_concentrations(lambda small: small * np.maximum(1.0, HOTTEST / small) ** heat)


class Chains:
    """The chains of some data sets. Each data set's draws depend on its own number and not on the others."""

    def __init__(self, problems: Sequence[Problem], numbers: Sequence[int], schedule: Schedule, seed: Any) -> None:
        self.schedule, self._problems = schedule, problems
        chains, rungs = schedule.chains, schedule.rungs
        self._unheated = as_lanes([each.target for each in problems], chains * rungs)
        heat = np.tile(np.linspace(0, 1, rungs), len(problems) * chains)
        self._ladder = jax.device_put(_heated(self._unheated, heat))
        self._cold = jax.device_put(as_lanes([each.target for each in problems], chains))
        self._streams = variates.streams(seed, 0, numbers, chains * rungs)
        self._cold_streams = variates.streams(seed, 1, numbers, chains)
        self._clock = 0
        self._levels: Levels = {}
        self._tuning: nuts.Tuning | None = None

    def _sweep(self, draws: int, every: int, target: Target | None = None) -> tuple[gibbs.Draw, np.ndarray]:
        arguments = self.schedule.rungs, self._levels, self._streams, self._clock, draws, every
        self._levels, record, exchanges = gibbs.sweeps(self._ladder if target is None else target, *arguments)
        self._clock += draws * every
        return gibbs.Draw._make(np.array(np.asarray(part)[:draws]) for part in record), np.asarray(exchanges)

    def _leap(self) -> nuts.Transition:
        """A NUTS transition on each chain's coldest rung."""
        levels, coldest = jax.tree.map(np.array, self._levels), slice(None, None, self.schedule.rungs)
        new, move = nuts.step(self._cold, in_lanes(levels, coldest), self._cold_streams, self._clock, self._tuning)
        for name, level in levels.items():
            level[..., coldest] = new[name]
        self._levels = levels
        return move._replace(diverged=np.array(move.diverged))

    def _iterate(self) -> tuple[gibbs.Draw, np.ndarray, nuts.Transition]:
        move, levels = self._leap(), self._levels
        draw, exchanges = self._sweep(1, self.schedule.sweeps)
        if self.schedule.sampler == "nuts":
            self._levels = levels  # The sweep only supplies a path.
        return draw, exchanges, move

    def _start(self, first: int) -> None:
        lanes = self.schedule.chains * self.schedule.rungs
        thetas = [each.starts[(first + np.arange(lanes)) % len(each.starts)] for each in self._problems]
        self._levels = levels_at(self._ladder, np.concatenate(thetas).T)

    def _scout(self) -> None:
        """Each chain keeps the best of several short runs, since Gibbs sweeps and NUTS rarely leave a poor mode."""
        chains, score = self.schedule.chains, np.array(-np.inf)
        best: Levels = {}
        for first in range(0, len(self._problems[0].starts), chains):
            self._start(first)
            recent = self._sweep(_SCOUTING_SWEEPS, 1)[0].log_likelihood[-5:]
            new = np.nan_to_num(recent.mean(0), nan=-np.inf)
            best = {name: np.where(new > score, level, best.get(name, level)) for name, level in self._levels.items()}
            score = np.maximum(score, new)
        self._levels = best
        self._cull(score)

    def _cull(self, score: np.ndarray) -> None:
        """Lanes far behind their data set's best take the places of those that are not, in turn."""
        margin, sources = 10 + math.sqrt(self._cold.structure.layout.size), []
        for lanes in np.arange(len(score)).reshape(len(self._problems), -1):
            is_good = ~(score[lanes] < score[lanes].max() - margin)
            sources.append(np.where(is_good, lanes, np.resize(lanes[is_good], len(lanes))))
        self._levels = in_lanes(jax.tree.map(np.asarray, self._levels), np.concatenate(sources))

    def _anneal(self) -> None:
        """All lanes begin hot, where states fill easily, and cool to the prior. Then the poor ones are culled.

        Even the ladder is slow to split a state that covers two, and it hands such sparse paths to the coldest rung.
        """
        self._start(0)
        sweeps = -(-self.schedule.warmup * self.schedule.sweeps // (2 * _STAGES))
        for heat in np.linspace(1, 0, _STAGES):
            self._sweep(1, sweeps, _heated(self._unheated, heat))
        self._cull(np.nan_to_num(gibbs.merit(self._unheated, self._levels, self._streams), nan=-np.inf))

    def begin(self) -> None:
        self._scout() if self.schedule.rungs == 1 else self._anneal()

    def mixes_by_sweeps(self) -> np.ndarray:
        """Whether sweeps alone give nearly independent draws in a pilot run, so that NUTS has nothing to add."""
        count = max(_PILOT_DRAWS, self.schedule.warmup)
        sizes = [list(diagnose(self._cold.structure, run).ess.values()) for run in self.draw(count)]
        return np.nan_to_num(sizes, nan=np.inf).min(1) > _EFFECTIVE_SHARE * count * self.schedule.chains

    def without_nuts(self) -> "Chains":
        """A copy that goes on from here by sweeps alone."""
        other = copy.copy(self)
        other.schedule = replace(self.schedule, sampler="gibbs")
        return other

    def warm_up(self) -> None:
        schedule, cold = self.schedule, self._cold
        steps = schedule.warmup if schedule.rungs == 1 else -(-schedule.warmup // 2)  # Annealing took the rest.
        if schedule.sampler == "gibbs":
            self._sweep(1, steps * schedule.sweeps)
            return
        # Where labels move, a coordinate's variance says nothing about the stiffness that limits the step.
        adapts_mass = schedule.sampler == "nuts" or not (schedule.rungs > 1 or cold.swaps_labels)
        depth = nuts.MAX_DEPTH if schedule.sampler == "nuts" else 6 if adapts_mass else 3
        step_size = 0.3 / np.sqrt(np.count_nonzero(~np.isnan(cold.values), 0))
        origin = np.zeros((len(step_size), nuts.coordinate_count(cold)))
        state = nuts.begin_adaptation(steps, adapts_mass, origin, step_size)
        for number in range(steps):
            self._tuning = nuts.Tuning(state.step_size, state.inverse_mass_matrix, depth)
            state = nuts.adapt(steps, adapts_mass, number, self._iterate()[2], state)
        self._tuning = nuts.Tuning(state.step_size, state.inverse_mass_matrix, depth)

    def _stretches(self, count: int, thinning: int) -> Iterator[tuple[gibbs.Draw, np.ndarray, np.ndarray]]:
        """Some draws at a time, with their divergences, and the exchanges since the ones before."""
        if self._tuning is None:
            for done in range(0, count, gibbs.BLOCK):
                draws, exchanges = self._sweep(min(gibbs.BLOCK, count - done), thinning * self.schedule.sweeps)
                yield draws, np.zeros(draws.log_likelihood.shape, bool), exchanges
            return
        for _ in range(count):
            draws, exchanges, moves = zip(*(self._iterate() for _ in range(thinning)), strict=True)
            yield draws[-1], moves[-1].diverged[None], np.sum(exchanges, 0)

    def draw(self, count: int, thinning: int = 1) -> list[Run]:
        draws, diverged, exchanges = zip(*self._stretches(count, thinning), strict=True)
        columns = [np.moveaxis(column, -1, 0) for column in (*concatenate(draws), np.concatenate(diverged))]
        rates = exchange_rates(self._cold, np.sum(exchanges, 0), count * thinning * self.schedule.sweeps)
        by_dataset = [np.split(column, len(self._problems)) for column in columns]
        by_dataset.append(list(rates.reshape(-1, self.schedule.chains, self.schedule.rungs).mean(1)[:, :-1]))
        return list(map(Run._make, zip(*by_dataset, strict=True)))
