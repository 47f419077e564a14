"""The observations as the recursions see them, and the loop over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from hmmjax.runtime.compilation import call_as_kernel
from hmmjax.runtime.devices import is_cpu_selected

_ACCELERATOR_UNROLL = 4  # Time steps to a loop iteration, each of which costs an accelerator a synchronization.


class Rows(NamedTuple):
    """One data set per lane, its sequences laid end to end. NaN is a missing observation."""

    values: Float[Array, "time *event lanes"]
    first: Bool[Array, "time lanes"] | None = None
    """Where a new sequence begins; None if every lane holds one sequence."""
    length: Any = None
    """How many rows are in use; None for all. Unused rows cost no time, so one program serves many lengths."""
    design: Any = None
    """For a chain whose moves vary by row, a tree of what they depend on, with time first and lanes last."""
    is_window: Any = None
    """Not None if the lanes are stretches of one data set. They then share one lane of parameters, their likelihoods
    and derivatives are added up, and each begins from an arbitrary law."""

    @property
    def by_row(self) -> tuple:
        return self.values, self.first, self.design

    def holding(self, by_row: tuple) -> "Rows":
        return Rows(by_row[0], by_row[1], self.length, by_row[2])


def scan_rows[Carry](
    step: Callable[[Carry, Array, Any, Any], tuple[Carry, Any]],
    carry: Carry,
    current: Any,
    upcoming: Any,
    length: Array | None,
    *,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """`lax.scan` of `step(carry, t, current[t], upcoming[next t])` over the first `length` rows.

    At the last step `upcoming` holds an arbitrary row.
    """
    capacity = len(jax.tree.leaves((current, upcoming))[0])
    direction, unroll = -1 if reverse else 1, 1 if is_cpu_selected() else _ACCELERATOR_UNROLL

    def over_all_rows(carry: Carry, current: Any, upcoming: Any) -> tuple[Carry, Any]:
        shifted = jax.tree.map(lambda rows: jnp.roll(rows, -direction, axis=0), upcoming)
        inputs = jnp.arange(capacity), current, shifted
        return lax.scan(lambda carry, row: step(carry, *row), carry, inputs, reverse=reverse, unroll=unroll)

    def row(tree: Any, t: Array) -> Any:
        return jax.tree.map(
            lambda rows: lax.dynamic_index_in_dim(rows, t, 0, False, allow_negative_indices=False), tree
        )

    def over_used_rows(carry: Carry, current: Any, upcoming: Any, length: Array) -> tuple[Carry, Any]:
        def body(count: Array, state: tuple[Carry, Any]) -> tuple[Carry, Any]:
            t = length - 1 - count if reverse else count
            carry, output = step(state[0], t, row(current, t), row(upcoming, t + direction))
            return carry, jax.tree.map(
                lambda rows, new: lax.dynamic_update_index_in_dim(rows, new, t, 0, allow_negative_indices=False),
                state[1],
                output,
            )

        output = jax.eval_shape(step, carry, length, row(current, length), row(upcoming, length))[1]
        # Equal fillers would be merged into one array and then copied, which is slower.
        leaves, tree = jax.tree.flatten(output)
        into = [jnp.full((capacity, *leaf.shape), fill, leaf.dtype) for fill, leaf in enumerate(leaves)]
        state = carry, jax.tree.unflatten(tree, into)
        if unroll == 1:
            return lax.fori_loop(0, length, body, state)

        def run_block(block: Array, state: tuple[Carry, Any]) -> tuple[Carry, Any]:
            return lax.fori_loop(
                0, unroll, lambda offset, state: body(block * unroll + offset, state), state, unroll=True
            )

        return lax.fori_loop(
            length - length % unroll, length, body, lax.fori_loop(0, length // unroll, run_block, state)
        )

    # Only a loop of fixed length can be differentiated in reverse, which callers' own transformations may need.
    if length is None:
        return call_as_kernel(over_all_rows, carry, current, upcoming)
    return call_as_kernel(over_used_rows, carry, current, upcoming, length)
