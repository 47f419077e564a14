"""The hot programs, lowered for CUDA, stay on the device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hmmjax as hj
from hmmjax.bayes import nuts
from hmmjax.estimation import maximization
from hmmjax.inference import likelihood, simulation
from hmmjax.optimization import batched_optimizer
from hmmjax.runtime import devices
from tests.gpu.workloads import MODEL, PARAMS

SHORT, LONG = (np.random.default_rng(0).poisson(np.resize([1.0] * 5 + [6.0] * 5, length)) for length in (100, 800))


class Lowered(Exception):
    """Carries the program's text, and ends the call before anything more is compiled."""


def is_static(node):
    return not any(hasattr(leaf, "dtype") and not isinstance(leaf, np.dtype) for leaf in jax.tree.leaves(node))


def for_cuda(program, *arguments):
    return jax.export.export(program, platforms=["cuda"])(*arguments).mlir_module()


def off_device(text):
    """Export itself refuses a Python callback."""
    targets = re.findall(r"custom_call @([\w$]+)", text)
    return [target for target in targets if not target.startswith("cu")] + re.findall(
        r"xla_cpu\w*|is_host_transfer|stablehlo\.(?:in|out)feed", text
    )


@pytest.mark.parametrize(
    ("module", "name", "call", "is_parallel_in_time"),
    [
        (batched_optimizer, "_run_queue", lambda: hj.fit_many(MODEL, np.tile(SHORT, (20, 1)), starts=1), False),
        (maximization, "prepare_on_device", lambda: hj.fit_many(MODEL, np.tile(SHORT, (1000, 1))), None),
        (maximization, "search_on_device", lambda: hj.fit_many(MODEL, np.tile(SHORT, (1000, 1))), False),
        (simulation, "_draw", lambda: hj.simulate(MODEL, PARAMS, 100, replications=20), False),
        (likelihood, "_score", lambda: hj.score(MODEL, PARAMS, np.tile(SHORT, (20, 1))), False),
        (likelihood, "_score", lambda: hj.score(MODEL, PARAMS, LONG), True),
        (nuts, "step", lambda: hj.sample_posterior(MODEL, SHORT, sampler="nuts"), False),
    ],
    ids=["optimizer", "starts", "search", "simulation", "score", "long score", "nuts"],
)
def test_no_callback_and_no_cpu_operation(module, name, call, is_parallel_in_time, monkeypatch):
    program = getattr(module, name)

    def lower(*arguments):
        other_client = jax.devices()  # Any device but the library's own CPU device counts as an accelerator.
        with devices.use_selection(devices.DeviceSelection(other_client, other_client, other_client)):
            leaves, structure = jax.tree.flatten(arguments, is_leaf=is_static)
            arrays = {index: leaf for index, leaf in enumerate(leaves) if not is_static(leaf)}
            traced = jax.jit(
                lambda arrays: program(*structure.unflatten(arrays.get(*each) for each in enumerate(leaves)))
            )
            raise Lowered(for_cuda(traced, arrays))

    monkeypatch.setattr(module, name, lower)
    with pytest.raises(Lowered) as lowered:
        call()
    (text,) = lowered.value.args
    assert not off_device(text)
    assert is_parallel_in_time in (None, "stablehlo.while" not in text)


def test_the_check_would_notice():
    matrix = jnp.eye(3)
    assert off_device(jax.export.export(jax.jit(jnp.linalg.inv), platforms=["cpu"])(matrix).mlir_module())
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        for_cuda(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), matrix)
