"""Markov additive processes: a level that drifts and diffuses as the state says, and jumps when the state does."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.errors import InputError, whole_number
from hmmjax.geometry.inference import log_likelihood
from hmmjax.geometry.paths import Paths, checked, duration, simulate_paths
from hmmjax.kernels.exponential import identity_like, tilted_exponential
from hmmjax.models.parameters import Params, Support
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

MAX_ORDER = 4

_INCREMENTS = (
    ("drift", Support.REAL, 1),
    ("sd", Support.NON_NEGATIVE, 1),
    ("jump_mean", Support.REAL, 2),
    ("jump_sd", Support.NON_NEGATIVE, 2),
)


class AdditivePaths(NamedTuple):
    """Two increments of the level for each row of `paths`. Both are zero where a path begins."""

    paths: Paths
    diffusion: np.ndarray
    """The change since the row before, up to this one."""
    jump: np.ndarray
    """The change at this row's move."""

    @property
    def final(self) -> np.ndarray:
        """The level at the end of each path, which began at zero."""
        return np.bincount(self.paths.path, self.diffusion + self.jump)


def _cumulant(params: Params, horizon: Array, z: Array) -> Array:
    within = params["drift"] * z + (params["sd"] * z) ** 2 / 2
    at_moves = params["jump_mean"] * z + (params["jump_sd"] * z) ** 2 / 2
    is_stay = identity_like(params["intensity"])
    power, log_factor = tilted_exponential(
        horizon * (params["intensity"] * jnp.exp(at_moves * (1 - is_stay)) + is_stay * within)
    )
    return log_factor + jnp.log(params["initial"] @ power.sum(1))


_cumulant_function = jit_compile(jax.vmap(_cumulant, (None, None, 0)))


@jit_compile
def _cumulants(params: Params, horizon: Array) -> Array:
    def with_next(function: Any, z: Array) -> Array:
        values, slopes = jax.jvp(function, (z,), (1.0,))
        return jnp.r_[values, slopes[-1]]

    function: Any = lambda z: _cumulant(params, horizon, z)[None]  # noqa: E731
    for _ in range(MAX_ORDER):
        function = partial(with_next, function)
    return function(0.0)[1:]


class MarkovAdditive:
    """A level with normal increments, driven by a chain with `params["initial"]` and `params["intensity"]`.

    In state i it gains `drift[i]` per unit of time, with variance `sd[i] ** 2`. A move from i to j adds a normal jump
    with `jump_mean[i, j]` and `jump_sd[i, j]`. What `params` leaves out is zero.
    """

    def __init__(self, params: Mapping[str, Any]) -> None:
        own = {name for name, _, _ in _INCREMENTS}
        self._chain = checked({name: params[name] for name in params if name not in own})
        zeros = {name: np.zeros(self._chain["initial"].shape * axes) for name, _, axes in _INCREMENTS}
        self.params = checked(zeros | dict(params), "intensity", *_INCREMENTS)

    def _laws(self, paths: Paths) -> tuple[np.ndarray, np.ndarray]:
        """The means and the standard deviations of the two increments of each row."""
        before, within = np.roll(paths.state, 1), np.diff(paths.path, prepend=-1) == 0
        gap, moves = np.diff(paths.time, prepend=0.0) * within, within & (before != paths.state)
        drift, sd, jump_mean, jump_sd = (self.params[name][before] for name, _, _ in _INCREMENTS)
        jumps = (part[np.arange(len(before)), paths.state] * moves for part in (jump_mean, jump_sd))
        return np.stack([drift * gap, next(jumps)]), np.stack([sd * np.sqrt(gap), next(jumps)])

    def simulate(self, horizon: float, paths: int = 1, *, seed: int = 0) -> AdditivePaths:
        drawn = simulate_paths(self._chain, horizon, paths, seed=whole_number("seed", seed, 0))
        mean, sd = self._laws(drawn)
        return AdditivePaths(drawn, *(mean + sd * np.random.default_rng(seed).standard_normal(mean.shape[::-1]).T))

    def log_likelihood(self, observed: AdditivePaths) -> float:
        """Of the states and the increments. An increment without variance must have its mean, and adds nothing."""
        chain = log_likelihood(self._chain, observed.paths.statistics())
        if not np.shape(observed.diffusion) == np.shape(observed.jump) == observed.paths.time.shape:
            raise InputError("diffusion and jump must each have an entry for every row of the paths.")
        (mean, sd), values = self._laws(observed.paths), np.stack(observed[1:])
        is_random = sd > 0
        if not np.allclose(values[~is_random], mean[~is_random], rtol=1e-9, atol=0):
            return -math.inf
        scores = (values - mean)[is_random] / sd[is_random]
        return float(chain - (scores**2 / 2 + np.log(sd[is_random] * math.sqrt(2 * math.pi))).sum())

    def cumulant_function(self, z: Any, horizon: float) -> np.ndarray:
        """`log E exp(z * level)` at the time `horizon`, for a number or an array `z`."""
        with eager_float64():
            values = _cumulant_function(self.params, duration(horizon), np.ravel(np.asarray(z, float)))
        return np.array(values).reshape(np.shape(z))[()]

    def cumulants(self, horizon: float) -> np.ndarray:
        """The first four of the level at the time `horizon`: its mean, its variance, and so on."""
        with eager_float64():
            return np.array(_cumulants(self.params, duration(horizon)))

    def moments(self, horizon: float) -> np.ndarray:
        """The expectations of the level's first four powers."""
        cumulants, moments = self.cumulants(horizon), [1.0]
        for order in range(MAX_ORDER):
            moments.append(sum(math.comb(order, k) * cumulants[k] * moments[order - k] for k in range(order + 1)))
        return np.array(moments[1:])
