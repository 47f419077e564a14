"""The compiled search against the host-driven one, its device calls, the adaptive starts and the step rules."""

import tomllib
import tracemalloc
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmjax as hj
from hmmjax.data.lazy_matrices import DeviceMatrix, RaggedMatrix
from hmmjax.inference.simulation import design, replicate
from hmmjax.kernels import tiling
from hmmjax.runtime import cpu_programs
from hmmjax.runtime.threads import run_as_worker

QUICKSTART = tomllib.loads((Path(__file__).parents[2] / "configs" / "quickstart.toml").read_text())
NORMAL, POISSON = hj.HMM(hj.Normal(), 2), hj.HMM(hj.Poisson(), 2)


def simulate_normal(distance, length, count, seed=0):
    params = {"transition": [[0.7, 0.3], [0.3, 0.7]], "mean": [0, distance], "sd": [1, 1]}
    return hj.simulate(NORMAL, params, length, replications=count, seed=seed).observations


@pytest.fixture
def program_calls(monkeypatch):
    """Counts the calls of each compiled program."""
    counts, call = Counter(), cpu_programs.CpuProgram.__call__

    def count_call(program, *arguments):
        counts[program._jitted.__name__] += 1
        return call(program, *arguments)

    monkeypatch.setattr(cpu_programs.CpuProgram, "__call__", count_call)
    return counts


@pytest.mark.parametrize("constraints", [(), ("mean[1] - mean[0] >= 2", "transition[0,1] <= 0.2")])
def test_the_compiled_search_agrees_with_the_host(constraints, monkeypatch, program_calls):
    series = np.concatenate([simulate_normal(3, 120, 20), simulate_normal(0.5, 120, 30)])
    series[20:, 25:] = np.nan  # Short series end on bounds, and with collapsed scales.
    series[0], series[1], series[2, 3], series[3, 50] = np.nan, 1.0, np.inf, 40.0
    model = NORMAL.with_constraints(constraints)
    expected = hj.fit_many(model, series)
    expected_errors = expected.stderr["mean"]
    monkeypatch.setattr(tiling, "MIN_LARGE_BATCH", 32)
    actual = hj.fit_many(model, series)
    assert_allclose(actual.log_likelihood, expected.log_likelihood, atol=1e-6)
    assert_allclose(actual.stderr["mean"][:20], expected_errors[:20], rtol=1e-3)
    assert_array_equal(actual.status, expected.status)
    assert_array_equal(actual.penalised, expected.penalised)
    assert_array_equal(actual.params["transition"] == 0, expected.params["transition"] == 0)
    assert actual.status[:3].tolist() == ["too_little_data", "too_little_data", "invalid_data"]
    assert actual.penalised.any()
    assert (actual.params["transition"] == 0).any()
    assert program_calls["search_on_device"] == program_calls["_compute_information_on_device"] == 1


def test_underflow_in_a_compiled_search_is_repaired_in_log_space(monkeypatch):
    model = hj.HMM(hj.Normal(), 2, allowed=[(0, 1)], initial=[1, 0], constraints=["sd = 1"])
    series = np.random.default_rng(0).normal(np.repeat([0.0, 60.0, 0.0, 60.0], [20, 1, 20, 20]), size=(4, 61))
    expected = hj.fit_many(model, series, starts=1)
    monkeypatch.setattr(tiling, "MIN_LARGE_BATCH", 4)
    actual = hj.fit_many(model, series, starts=1)
    assert_allclose(actual.log_likelihood, hj.log_likelihood(model, actual.params, series), rtol=1e-10)
    assert_allclose(actual.params["mean"], expected.params["mean"], atol=1e-6)


def test_the_device_calls_and_transfers_of_a_chunk_do_not_grow_with_its_size(monkeypatch, program_calls):
    monkeypatch.setattr(
        DeviceMatrix, "_materialize", lambda _: pytest.fail("The observations were copied to the host.")
    )
    for name in "device_get", "device_put":
        transfer = getattr(jax, name)
        monkeypatch.setattr(
            jax, name, lambda *a, name=name, f=transfer, **k: program_calls.update([name]) or f(*a, **k)
        )

    def run_chunk(size):
        program_calls.clear()
        with run_as_worker():  # As every chunk of a study that has several.
            study = hj.run_study(QUICKSTART | {"replications": size, "grid": {}}, chunk=size, progress=False)
        return study.replications[0, "fit"], dict(program_calls)

    (small, small_calls), (large, large_calls) = run_chunk(1024), run_chunk(4096)
    assert small_calls == large_calls
    assert large_calls["search_on_device"] == 2
    assert "_process_queue" not in large_calls
    for name in "value", "stderr":
        assert_allclose(large[name][:1024], small[name], rtol=1e-7)


def test_a_study_on_the_device_equals_one_in_small_chunks():
    config = QUICKSTART | {"replications": 1024, "grid": {}}
    with run_as_worker():
        whole, chunked = (hj.run_study(config, chunk=size, progress=False).replications for size in (1024, 256))
    for procedure, name in ("fit", "value"), ("fit", "upper"), ("lrt: rate[0] = 0", "pvalue"):
        assert_allclose(whole[0, procedure][name], chunked[0, procedure][name], rtol=1e-6, atol=1e-9)


def test_the_number_of_starts_adapts_to_each_data_set():
    series = np.concatenate([simulate_normal(4, 300, 10), simulate_normal(0, 300, 30)])
    fits = hj.fit_many(NORMAL, series)
    assert np.median(fits.starts_tried[:10]) == 3
    assert fits.starts_tried[10:].min() > 16
    assert fits.starts_tried.max() > 32
    assert_allclose(fits.log_likelihood[:10], hj.fit_many(NORMAL, series[:10], starts=50).log_likelihood)
    assert hj.fit(NORMAL, series[0]).starts_tried == 3
    assert hj.fit(NORMAL, series[0], starts=16).starts_tried == 16


def test_a_narrow_peak_inside_separated_states_prevents_an_early_stop():
    series = simulate_normal(5, 300, 1)[0]
    series[100:200] = 5 * np.round(series[100:200] / 5) + 0.1 * np.random.default_rng(0).normal(size=100)
    fit = hj.fit(NORMAL, series)
    assert fit.starts_tried > 16
    assert fit.log_likelihood == pytest.approx(hj.fit(NORMAL, series, starts=16).log_likelihood)


def test_a_saved_fit_keeps_its_adaptive_search(tmp_path):
    fit = hj.fit(NORMAL, simulate_normal(4, 300, 1)[0])
    hj.save(fit, tmp_path / "fit.json")
    before, after = (hj.lrt(each, "sd[0] = sd[1]").null_fit for each in (fit, hj.load(tmp_path / "fit.json")))
    assert after.starts_tried == before.starts_tried < 16


@pytest.mark.parametrize(
    "optimiser",
    [
        optax.lbfgs(),
        optax.adam(0.1),
        optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(5)),
        optax.noisy_sgd(0.5, 1e-20, key=0),
    ],
    ids=["lbfgs", "adam", "backtracking", "random key"],
)
def test_any_optax_optimizer_reaches_the_published_maximum(optimiser):
    fit = hj.fit(POISSON, hj.datasets.seizures(), optimiser=optimiser, starts=1, tolerance=1e-8)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-211.682079, abs=1e-5)


def test_one_long_series_does_not_pad_the_others():
    datasets = [*simulate_normal(3, 100, 900), simulate_normal(3, 12_000, 1)[0]]
    datasets[5], datasets[-1] = datasets[-1], datasets[5]
    expected = [hj.fit(NORMAL, datasets[index], starts=1) for index in (4, 5)]
    hj.fit_many(NORMAL, datasets, starts=1).stderr  # noqa: B018  (compiles)
    tracemalloc.start()
    fits = hj.fit_many(NORMAL, datasets, starts=1)
    errors, peak_bytes = fits.stderr["mean"], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(fits.data.values, RaggedMatrix)
    assert peak_bytes < 901 * 12_000 * 8 * 0.9
    assert_allclose(fits.log_likelihood[4:6], [fit.log_likelihood for fit in expected])
    assert_allclose(errors[4:6], [fit.stderr["mean"] for fit in expected], rtol=1e-6)
    assert_array_equal(fits[4].viterbi(), expected[0].viterbi())
    assert fits.n_obs[4:6].tolist() == [100, 12_000]


def test_simulation_on_the_device_draws_the_same_data_as_in_tiles():
    model = hj.HMM(hj.Binomial(100), 2)
    theta = model.structure.layout.flatten({"transition": np.full((2, 2), 0.5), "probability": [0.3, 0.6]})[0]
    large, small = (
        replicate(model.structure, theta, design(50)[0], np.arange(count)[:, None], 0) for count in (1000, 16)
    )
    assert isinstance(large.values, DeviceMatrix)
    assert_array_equal(large.values[:16], small.values)


def test_a_model_without_constraint_rows_can_be_fitted():
    model, series = hj.HMM(hj.Normal(), 17), simulate_normal(3, 200, 1)
    fits = hj.fit_many(model, series, starts=1, max_iterations=5)
    assert_allclose(fits.log_likelihood, hj.log_likelihood(model, fits.params, series))
