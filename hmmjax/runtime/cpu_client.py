"""Single-threaded XLA CPU clients. This is the only module that uses private JAX interfaces.

With several intra-op threads, XLA does not compile a loop into one kernel if the loop touches large buffers, and it
passes small operations between its threads. The recursions then run two to three times slower. So the library creates
clients of one thread, and each of its own threads uses another. The caller's client is not changed.
"""

import os
import threading
from functools import cache

import jax
from jaxlib.xla_client import make_cpu_client

_THREAD_COUNT_VARIABLE = "PJRT_NPROC"
_creation_lock = threading.Lock()


@cache
def _create_device(index: int) -> jax.Device:
    jax.devices()  # The caller's clients must be created while the variable has the caller's value.
    previous = os.environ.get(_THREAD_COUNT_VARIABLE)
    os.environ[_THREAD_COUNT_VARIABLE] = "1"
    try:
        return make_cpu_client(asynchronous=False, num_devices=1).local_devices()[0]  # type: ignore[attr-defined]
    finally:
        if previous is None:
            del os.environ[_THREAD_COUNT_VARIABLE]
        else:
            os.environ[_THREAD_COUNT_VARIABLE] = previous


def get_cpu_device(index: int = 0) -> jax.Device:
    """Return the device of the client with this `index`. Programs are compiled for the first."""
    with _creation_lock:
        return _create_device(index)
