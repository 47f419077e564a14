"""The hidden states given the data, as traceable functions of `theta` with lanes last."""

from functools import partial

import jax
from jax import Array
from jaxtyping import Float, Int

from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import Arithmetic, exactly
from hmmjax.kernels.rows import Rows
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.compilation import jit_compile


@partial(jit_compile, static_argnums=(0, 1, 4))
def _state_laws(
    structure: Structure, smoothed: bool, theta: Theta, rows: Rows, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    trellis = structure.trellis(theta, rows)
    result = recursions.forward(structure.density, trellis, rows, arithmetic)
    if smoothed:
        return structure.by_owner(recursions.smooth(trellis, result.trace, rows, arithmetic), 1), result.inexact
    return structure.by_owner(arithmetic.to_probability(result.trace.filtered), 1), result.inexact


def filtered(structure: Structure, theta: Theta, rows: Rows) -> Float[Array, "time states lanes"]:
    return exactly(partial(_state_laws, structure, False, theta, rows))


def smoothed(structure: Structure, theta: Theta, rows: Rows) -> Float[Array, "time states lanes"]:
    return exactly(partial(_state_laws, structure, True, theta, rows))


@partial(jit_compile, static_argnums=0)
def viterbi(structure: Structure, theta: Theta, rows: Rows) -> Int[Array, "time lanes"]:
    return structure.owner(paths.viterbi(structure.density, structure.trellis(theta, rows), rows)[0])


@partial(jit_compile, static_argnums=0)
def best_path_log_probability(structure: Structure, theta: Theta, rows: Rows) -> Float[Array, " lanes"]:
    return paths.best_path_log_probability(structure.density, structure.trellis(theta, rows), rows)


@partial(jit_compile, static_argnums=(0, 1, 5))
def _sampled_paths(
    structure: Structure, draws: int, key: Array, theta: Theta, rows: Rows, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    trellis = structure.trellis(theta, rows)
    result = recursions.forward(structure.density, trellis, rows, arithmetic)
    uniform = jax.random.uniform(key, (len(rows.values), draws))
    sampled = paths.posterior_paths(trellis.transition, result.trace.filtered, rows, uniform, arithmetic)
    return structure.owner(sampled)[..., None], result.inexact


def sampled_paths(structure: Structure, draws: int, key: Array, theta: Theta, rows: Rows) -> Int[Array, "time draws 1"]:
    """Posterior paths for a single lane."""
    return exactly(partial(_sampled_paths, structure, draws, key, theta, rows))
