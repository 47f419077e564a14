"""Compilation: the options change no value, programs are bounded and shared, and loops become single kernels."""

import gc
import os
import subprocess
import sys
import weakref
from collections import OrderedDict

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
import scipy.special

from hmmjax.runtime import compilation, cpu_client
from hmmjax.runtime.compilation import jit_compile

PLAIN = "arccos arcsin arcsinh arctan arctanh cbrt cos cosh exp exp2 expm1 log log1p log2 sin sinh sqrt tan tanh"
SPECIAL = "digamma erf erfc erfinv expit gammaln i0e i1e log_ndtr ndtri"


def values(x, xp, special):
    unary = [getattr(xp, name) for name in PLAIN.split()] + [getattr(special, name) for name in SPECIAL.split()]
    return [function(x) for function in unary] + [xp.arctan2(x, 0.5 - x), x**x, xp.floor(9 * x), 9 * x % 2]


def test_elementary_functions(x64):
    x = np.linspace(0.01, 0.99, 12 * 32).reshape(12, 32)
    found = jit_compile(lambda x: values(x, jnp, jax.scipy.special))(x)
    np.testing.assert_allclose(found, values(x, np, scipy.special), rtol=1e-11, atol=1e-13)


def test_a_compiled_function_works_under_every_transformation():
    power, x = jit_compile(lambda n, x: x**n, static_argnums=0), jnp.arange(3.0)
    assert power(2, 3.0) == 9
    assert jax.jit(lambda x: x + power(2, 3.0))(1.0) == 10  # No argument is traced, and yet the call is nested.
    gradient = jax.vmap(jax.grad(lambda x: power(2, x)))
    np.testing.assert_array_equal([gradient(x), jax.jit(gradient)(x)], [[0, 2, 4]] * 2)


def test_the_least_recently_used_programs_are_released(monkeypatch):
    monkeypatch.setattr(compilation, "_cache", OrderedDict())
    monkeypatch.setattr(compilation, "MAX_PROGRAM_COUNT", 4)
    power, references = jit_compile(lambda n, x: x**n, static_argnums=0), []
    for exponent in range(10):
        assert power(exponent, 2.0) == 2**exponent
        references += map(weakref.ref, next(reversed(compilation._cache.values())).call._executables.values())
    gc.collect()
    assert compilation.get_program_count() == 4
    assert all(reference() is None for reference in references[:6])
    assert references[-1]() is not None


@pytest.mark.parametrize("has_persistent_cache", [False, True])
def test_threads_share_one_trace_and_use_separate_clients(has_persistent_cache, tmp_path):
    script = """
import chex, threading, numpy as np
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.threads import get_worker_count, map_parallel
double, barrier = jit_compile(chex.assert_max_traces(lambda x: 2 * x, n=1)), threading.Barrier(get_worker_count())
results = map_parallel(lambda x: (barrier.wait(60), double(np.float64(x)))[1], range(get_worker_count()))
assert [float(each) for each in results] == list(range(0, 2 * len(results), 2))
assert len({each.device.client for each in results}) == len(results)
"""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path) if has_persistent_cache else ""}
    for _ in range(1 + has_persistent_cache):  # The second run reads the cache.
        subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)


def test_the_recursions_of_a_wide_tile_compile_into_one_kernel():
    """XLA logs each call that it cannot compile into one kernel, as happens with a multi-threaded client."""
    script = """
import jax, numpy as np, hmmjax as hj
from hmmjax.estimation.objective import PenalizedLikelihood
from hmmjax.kernels.rows import Rows
from hmmjax.runtime.compilation import _cache, call_as_kernel, jit_compile
from hmmjax.runtime.devices import eager_float64
objective = PenalizedLikelihood(hj.HMM(hj.Normal(), 2).structure)
with eager_float64():
    jit_compile(objective.compute_data_terms)(np.full((8, 64), 0.5), Rows(np.zeros((768, 64)), None, np.int64(500)))
    print(*(each.as_text() for entry in _cache.values() for each in entry.call._executables.values()))
    jit_compile(lambda x: call_as_kernel(jax.numpy.sort, x))(np.ones(99))
"""
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=2", "JAX_COMPILATION_CACHE_DIR": ""}
    process = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | logging, capture_output=True, text=True, check=True
    )
    assert 'xla_cpu_small_call="true"' in process.stdout
    (refusal,) = [line for line in process.stderr.splitlines() if "as a call thunk" in line]
    assert "sort" in refusal


def test_the_callers_environment_and_client_are_unchanged():
    assert cpu_client.get_cpu_device(99).client is not jax.devices("cpu")[0].client
    assert "PJRT_NPROC" not in os.environ
