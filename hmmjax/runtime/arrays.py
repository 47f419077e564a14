"""Operations on trees of arrays. Most accept tracers, so that one function runs in NumPy or in a compiled program."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type AnyArray = Any
"""A NumPy array, or a JAX array or tracer."""


def is_traced(*trees: object) -> bool:
    """Return whether any leaf is a JAX tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def get_namespace(*trees: object) -> ModuleType:
    """Return `jax.numpy` if any leaf is a tracer, and otherwise `numpy`."""
    return jnp if is_traced(*trees) else np


def concatenate[Tree](parts: Sequence[Tree]) -> Tree:
    """Join trees of NumPy arrays along their first axis."""
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def take[Tree](tree: Tree, index: object) -> Tree:
    """Return `leaf[index]` for each leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def assign[Tree](tree: Tree, index: object, values: Tree) -> None:
    """Set `leaf[index]` in place, for each leaf of a tree of NumPy arrays."""
    jax.tree.map(lambda leaf, new: leaf.__setitem__(index, new), tree, values)


def select_rows[Tree](condition: AnyArray, if_true: Tree, if_false: Tree) -> Tree:
    """Return a tree whose rows come from `if_true` where `condition` holds, and from `if_false` elsewhere."""
    xp = get_namespace(condition, if_true, if_false)
    if xp is np and (not condition.any() or condition.all()):
        return if_true if condition.any() else if_false
    return jax.tree.map(lambda a, b: xp.where(condition.reshape(-1, *[1] * (b.ndim - 1)), a, b), if_true, if_false)


def run_while[State](condition: Callable[[State], AnyArray], body: Callable[[State], State], state: State) -> State:
    """Run `lax.while_loop` if `state` holds tracers, and otherwise the same loop in Python."""
    if is_traced(state):
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def run_if[State](condition: AnyArray, body: Callable[[State], State], state: State) -> State:
    """Return `body(state)` if the scalar `condition` holds, and otherwise `state`. `condition` may be a tracer."""
    if is_traced(condition):
        return lax.cond(condition, body, lambda state: state, state)
    return body(state) if condition else state


def pad_array(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `array` padded with zeros to `shape`, aligned so that the CPU device can use it without a copy."""
    byte_count = math.prod(shape) * array.itemsize
    buffer = np.zeros(byte_count + 64, np.uint8)
    offset = -buffer.ctypes.data % 64
    padded = buffer[offset : offset + byte_count].view(array.dtype).reshape(shape)
    padded[tuple(map(slice, array.shape))] = array
    return padded
