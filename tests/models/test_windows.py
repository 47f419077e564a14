"""Long series run as windows, and must give what a recursion from end to end gives."""

import re

import jax
import numpy as np
import pytest

import hmmjax as hj
from hmmjax.estimation import host_optimizer
from hmmjax.inference import windows
from tests import reference

NORMAL = hj.HMM(hj.Normal(), 2)


def case(stay, gap, length=70_000):
    params = {"transition": [[stay, 1 - stay], [1 - stay, stay]], "mean": [0.0, gap], "sd": [1.0, 1.0]}
    return params, hj.simulate(NORMAL, params, length).observations


@pytest.mark.parametrize(("stay", "gap", "missing"), [(0.7, 3, 10), (0.9999, 0.05, 0), (0.999, 3, 4000)])
def test_log_likelihood_whether_or_not_the_filter_forgets(stay, gap, missing):
    params, y = case(stay, gap)
    y[1480 : 1480 + missing] = np.nan
    assert hj.log_likelihood(NORMAL, params, y) == pytest.approx(reference.log_likelihood(params, y), rel=1e-12)


def both_ways(monkeypatch, call):
    windowed = call()
    monkeypatch.setattr(windows, "has_windows", lambda *_: False)
    monkeypatch.setattr(host_optimizer, "has_windows", lambda *_: False)
    return windowed, call()


def test_everything_with_several_sequences(monkeypatch):
    params, y = case(0.7, 3)
    params, sequences = params | {"initial": [1.0, 0.0]}, np.split(y, [1, 547, 1100, 30_000])
    calls = hj.log_likelihood, hj.score, hj.observed_information, hj.filter, hj.smooth, hj.viterbi
    for pair in zip(*both_ways(monkeypatch, lambda: [call(NORMAL, params, sequences) for call in calls]), strict=True):
        windowed, whole = (np.concatenate(each) if isinstance(each, list) else each for each in pair)
        np.testing.assert_allclose(windowed, whole, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("stay", "gap"), [(0.97, 0.7), (0.9999, 0.05), (1.0, 0.01)])
def test_decoding_when_the_filter_forgets_slowly_or_never(monkeypatch, stay, gap):
    params = {"initial": [0.5, 0.5], "transition": [[stay, 1 - stay], [1 - stay, stay]], "mean": [0, gap], "sd": [1, 1]}
    y = hj.simulate(NORMAL, params, 70_000).observations
    (laws, path), (whole_laws, whole_path) = both_ways(
        monkeypatch, lambda: (hj.smooth(NORMAL, params, y), hj.viterbi(NORMAL, params, y))
    )
    np.testing.assert_allclose(laws, whole_laws, atol=1e-10)
    np.testing.assert_array_equal(path, whole_path)


@pytest.mark.parametrize(("stay", "gap"), [(0.7, 3), (0.995, 0.4)])
def test_a_fit_is_the_maximum_of_the_exact_likelihood(stay, gap):
    params, y = case(stay, gap)
    fit = hj.fit(NORMAL, y, starts=params)
    assert fit.log_likelihood == pytest.approx(reference.log_likelihood(fit.params, y), abs=1e-7)
    score = hj.score(NORMAL, fit.params, y)
    assert fit.converged and score @ fit.covariance @ score < 1e-6 and fit.occupancy.sum() == pytest.approx(len(y))


def test_many_states_share_one_matrix(monkeypatch):
    model, rng = hj.HMM(hj.Categorical(30), 18), np.random.default_rng(0)
    params = {"transition": rng.dirichlet(np.ones(18), 18), "probability": rng.dirichlet(np.ones(30), 18)}
    y = hj.simulate(model, params, 3000).observations
    for pair in zip(
        *both_ways(monkeypatch, lambda: (hj.score(model, params, y), hj.viterbi(model, params, y))), strict=True
    ):
        np.testing.assert_allclose(*pair, atol=1e-8)


def test_lags_reach_into_the_overlap(monkeypatch):
    model = hj.HMM(hj.Autoregression(2, form="mean"), 2)
    params = case(0.8, 3, 10)[0] | {"ar": [[0.5, -0.2], [0.1, 0.3]]}
    y = hj.simulate(model, params, 20_000).observations
    y[::317] = np.nan
    np.testing.assert_allclose(*both_ways(monkeypatch, lambda: hj.score(model, params, y)), atol=1e-8)


def test_lags_that_outreach_the_overlap_lose_no_rows():
    y = np.random.default_rng(0).normal(size=2**14)
    params = {"transition": [[1.0]], "intercept": [0.0], "ar": np.zeros((1, 52)), "sd": [1.0]}
    found = hj.log_likelihood(hj.HMM(hj.Autoregression(52), 1), params, y)
    assert found == pytest.approx(-(y[52:] ** 2 + np.log(2 * np.pi)).sum() / 2, rel=1e-12)


def test_constant_transitions_build_no_table_of_moves(x64):
    model, length = hj.HMM(hj.Normal(), 10), 10**6
    params = {"transition": np.full((10, 10), 0.1), "mean": np.arange(10.0), "sd": np.ones(10)}
    program = jax.make_jaxpr(lambda y: (hj.score(model, params, y), hj.smooth(model, params, y)))(np.zeros(length))
    sizes = {np.prod(list(map(int, shape.split(",")))) for shape in re.findall(r"f64\[([\d,]+)\]", str(program))}
    assert max(sizes) == 10 * length
