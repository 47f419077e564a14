"""Shared fits. JAX's 64-bit flag stays off, as it is for users, unless a test asks for `x64`."""

import gc
import itertools
import json
import os

import jax
import pytest

import hmmjax as hj
from hmmjax.cli.main import run
from hmmjax.runtime import compilation, cpu_programs


def pytest_configure(config):
    """Most of the time is compilation, so the workers, their subprocesses and later runs share a cache."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    compilation.MAX_PROGRAM_COUNT = 4096  # Tests use more models than the bound allows, and would trace them again.
    gc.set_threshold(200_000)  # Tracing makes many objects and little garbage.
    if hasattr(config, "workerinput"):  # The xdist workers fill the cores, so a second client would only load programs.
        cpu_programs._thread_indices = itertools.repeat(0)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def seizure_fit():
    return hj.fit(hj.HMM(hj.Poisson(), 2), hj.datasets.seizures())


@pytest.fixture(scope="session")
def lamb_fit():
    return hj.fit(hj.HMM(hj.Poisson(), 3), hj.datasets.lamb())


@pytest.fixture
def compilations():
    """A list that grows whenever a program is lowered."""
    events = []

    def listen(name, seconds, **details):
        if name.endswith("jaxpr_to_mlir_module_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a temporary folder. Gives its output, parsed if JSON, or the message if it `fails`."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        with pytest.raises(SystemExit) as ending:
            run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ending.value.code == (2 if fails else 0), err
        if fails:
            assert not out
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else out

    return call
