"""A GPU's results against the CPU's, and the accelerators' code paths on virtual CPU devices."""

import jax
import pytest
from numpy.testing import assert_allclose

from hmmjax.kernels.tiling import get_tile_width
from hmmjax.runtime import devices
from tests.gpu import workloads

needs_gpu = pytest.mark.skipif("jax.default_backend() != 'gpu'", reason="no GPU")


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("batch", 1e-5), ("long_series", 1e-5), ("derivatives", 1e-9), ("study", 1e-4), ("run_large_study", 1e-4)],
)
def test_the_gpu_agrees_with_the_cpu(name, tolerance, tmp_path):
    on_cpu = workloads.in_another_process(tmp_path, name)
    with jax.default_device("gpu"):
        on_gpu = getattr(workloads, name)()
    for key, value in on_gpu.items():
        assert_allclose(value, on_cpu[key], rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.mark.gpu
@needs_gpu
def test_nuts_on_the_gpu_finds_the_same_posterior(tmp_path):
    with jax.default_device("gpu"):
        on_cpu, here = workloads.in_another_process(tmp_path, "posterior"), workloads.posterior()
    assert (abs(here["mean"] - on_cpu["mean"]) < 0.2 * on_cpu["sd"]).all()
    assert_allclose(here["sd"], on_cpu["sd"], rtol=0.15)


def test_two_virtual_accelerators_share_the_work_and_agree_with_the_cpu(tmp_path):
    names = "placement", "long_series", "run_large_study"
    found = workloads.in_another_process(tmp_path, "--pretend", *names, JAX_NUM_CPU_DEVICES="2")
    assert found["devices"].tolist() == [0, 1]
    assert found["scans"] >= 2  # the likelihood's program and the optimiser's
    for key, value in (workloads.long_series() | workloads.run_large_study()).items():
        assert_allclose(found[key], value, rtol=1e-5, err_msg=key)


def test_small_jobs_stay_on_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with devices.select_device(500):
        assert devices.is_cpu_selected()
    with devices.select_device(10**9):
        assert not devices.is_cpu_selected()
        with devices.select_device(500):
            assert devices.is_cpu_selected()
    with jax.default_device("cpu"), devices.select_device(10**9):
        assert devices.is_cpu_selected()


def test_tiles_follow_the_smallest_device(monkeypatch):
    class Device:
        def __init__(self, gigabytes):
            self.memory_stats = lambda: {"bytes_limit": gigabytes * 2**30}

    def get_width(*memories):
        selected = list(map(Device, memories))
        monkeypatch.setattr(devices._thread, "selection", devices.DeviceSelection(selected, selected, selected))
        return get_tile_width(10**6, 100_000, 2)

    assert get_width(64) == 8 * get_width(8) == 8 * get_width(64, 8)
    assert 2**27 < get_width(8) * 100_000 * 5 * 8 < 2**30
