"""The stationary law of a Markov chain."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from hmmjax.kernels.arithmetic import LOGARITHMIC, SCALED, Arithmetic, max_states, sum_states


def stationary_law(
    transition: Float[Array, "states states lanes"], arithmetic: Arithmetic = SCALED
) -> Float[Array, "states lanes"]:
    """The law that `transition` preserves; NaN if there are several. Both are weights of `arithmetic`.

    This is the elimination of Grassmann, Taksar and Heyman. It never subtracts, so tiny probabilities keep their
    digits and transient states get exact zeros. Removing the state with the likeliest exit admits absorbing states.
    """
    states, times, total = len(transition), arithmetic.times, arithmetic.total
    zero, over = (-jnp.inf, jnp.subtract) if arithmetic is LOGARITHMIC else (0.0, jnp.divide)
    if states == 2:
        arrivals = jnp.stack([transition[1, 0], transition[0, 1]])
        return over(arrivals, total(arrivals))
    index = jnp.arange(states)[:, None]
    off_diagonal = index[:, None] != index[None]

    def remove_state(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        moves, remaining = carry
        removed = index == jnp.argmax(max_states(moves.swapaxes(0, 1)), axis=0)
        outflow = sum_states(jnp.where(removed[:, None], moves, 0.0))
        inflow = over(sum_states(jnp.where(removed[:, None], moves.swapaxes(0, 1), 0.0)), total(outflow))
        kept = off_diagonal & ~removed[:, None] & ~removed[None]
        rerouted = total(jnp.stack([moves, times(inflow[:, None], outflow)]))
        return (jnp.where(kept, rerouted, zero), remaining & ~removed), (removed, inflow)

    def restore_state(law: Array, removal: tuple[Array, Array]) -> tuple[Array, None]:
        removed, inflow = removal
        return jnp.where(removed, total(times(law, inflow)), law), None

    start = jnp.where(off_diagonal, transition, zero), jnp.ones(transition.shape[1:], bool)
    (_, last), removals = lax.scan(remove_state, start, length=states - 1)
    alone = jnp.where(last, arithmetic.one, zero).astype(transition.dtype)
    law = lax.scan(restore_state, alone, removals, reverse=True)[0]
    return over(law, total(law))
