"""CPU programs that are compiled once, and loaded into the client of each thread that runs them."""

import os
import threading
from collections.abc import Hashable
from itertools import count
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from hmmjax.runtime.cpu_client import get_cpu_device

_thread_indices = count()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.client_index = next(_thread_indices) % (os.process_cpu_count() or 1)


_thread = _ThreadState()


def _view_on_host(leaf: object) -> object:
    """Return an array of any CPU client as a NumPy view, which every client accepts without a copy."""
    is_numeric = isinstance(leaf, jax.Array) and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(leaf) if is_numeric else leaf


class CpuProgram:
    """A jitted function, with one executable for each signature and client."""

    def __init__(self, jitted: jax.stages.Wrapped) -> None:
        self._jitted, self._compilation_lock = jitted, threading.Lock()
        self._traces: dict[Hashable, jax.stages.Traced] = {}
        self._executables: dict[tuple[Hashable, int], jax.stages.Compiled] = {}

    def _load_executable(self, signature: Hashable, index: int, arguments: tuple[object, ...]) -> jax.stages.Compiled:
        with self._compilation_lock:
            if signature not in self._traces:
                traced = self._jitted.trace(*arguments)
                self._executables[signature, 0], self._traces[signature] = traced.lower().compile(), traced
        if index:
            device = get_cpu_device(index)
            if jax.config.jax_compilation_cache_dir:
                # An executable that came from the persistent cache cannot be serialized, so read it again.
                with jax.default_device(device):
                    executable = self._traces[signature].lower().compile()
            else:
                content, in_tree, out_tree = serialize(self._executables[signature, 0])
                executable = deserialize_and_load(content, in_tree, out_tree, device.client, [device])
            self._executables[signature, index] = executable
        return self._executables[signature, index]

    def __call__(self, *arguments: object) -> object:
        structure: Any
        leaves, structure = jax.tree.flatten(arguments)
        leaves = [_view_on_host(leaf) for leaf in leaves]
        types = tuple((leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves)
        signature: Any = structure, types, jax.enable_x64.value
        index = _thread.client_index
        arguments = structure.unflatten(leaves)
        executable = self._executables.get((signature, index)) or self._load_executable(signature, index, arguments)
        return executable(*arguments)

    def clear_cache(self) -> None:
        """Release the traces that JAX holds. The executables are released with this object."""
        self._jitted.clear_cache()  # type: ignore[attr-defined]
