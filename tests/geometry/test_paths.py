"""Simulated paths against the exact expectations, and the tests' levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hmmjax as hj
from hmmjax import geometry

B = {"initial": [0.5, 0.3, 0.2], "intensity": [[0, 0.6, 0.4], [0.3, 0, 0.9], [0.5, 0.2, 0]]}
ADDITIVE = B | {
    "drift": [1.0, -0.5, 0.0],
    "sd": [0.5, 1.0, 0.2],
    "jump_mean": [[0, 1, 0], [0, 0, -1], [0.5, 0, 0]],
    "jump_sd": np.full((3, 3), 0.3),
}


def agrees(draws, expected):
    assert (np.abs(draws.mean(0) - expected) <= 4 * draws.std(0) / len(draws) ** 0.5).all()


def test_simulated_statistics_have_the_family_s_mean_and_the_information_is_the_score_s_variance():
    each, family = (
        geometry.simulate_paths(B, 2.0, 40_000, seed=1).statistics(group=1),
        geometry.ContinuousFamily(3, 2.0),
    )
    agrees(family.flatten(each), family.mean(family.embed(B)))
    scores = (each.jumps - each.time[..., None] * B["intensity"])[:, ~np.eye(3, dtype=bool)]
    agrees(scores[:, None] * scores[..., None], geometry.expected_information(B, 2.0)[2:, 2:])
    total = geometry.Statistics(*(part.sum(0) for part in each))
    assert_allclose(geometry.observed_information(B, total) / 40_000, geometry.expected_information(B, 2.0), rtol=0.06)


@pytest.mark.parametrize(
    ("submodel", "truth"),
    [
        ("equal rates", B | {"intensity": 0.5 - np.eye(3) / 2}),
        ("stationary", B | {"initial": np.array([33, 25, 51]) / 109}),
    ],
)
def test_the_tests_hold_their_level_and_have_power(submodel, truth):
    null = geometry.lrt(geometry.simulate_paths(truth, 2.0, 40_000, seed=2).statistics(group=100), submodel)
    assert stats.kstest(null.pvalue, "uniform").pvalue > 0.01
    assert geometry.lrt(geometry.simulate_paths(B, 2.0, 400, seed=2).statistics(), submodel).pvalue < 1e-4


def test_the_general_engine_agrees_on_exact_jump_times():
    paths = geometry.simulate_paths(B, 2.0, 60, seed=3)
    statistics, model = paths.statistics(), hj.ContinuousHMM(hj.Observed(), 3, times="jumps", initial="free")
    fit, estimate = hj.fit(model, paths.to_frame(), sequence="path", time="time"), geometry.estimate(paths.statistics())
    assert "exact times of jumps" in str(fit)
    assert_allclose(fit.params["intensity"], estimate["intensity"], rtol=1e-5)
    assert_allclose(fit.log_likelihood, geometry.log_likelihood(estimate, statistics))
    assert_allclose(fit.stderr["intensity"][0, 1], statistics.jumps[0, 1] ** 0.5 / statistics.time[0], rtol=1e-5)
    assert_allclose(geometry.fisher_angles(fit, "initial", "intensity"), 90)
    test = hj.lrt(fit, "initial = stationary")
    assert_allclose(test.statistic, geometry.lrt(statistics, "stationary").statistic, atol=1e-5)
    assert test.law == "chi2(2)"

    again = hj.fit_many(model, fit.simulate(replications=60).observations, starts=1, sequence="path", time="time")
    agrees(np.diagonal(again.params["intensity"], 0, 1, 2) ** -1, np.diagonal(estimate["intensity"]) ** -1)


def test_one_path_cannot_test_stationarity():
    with pytest.raises(hj.InputError, match="30 paths"):
        geometry.lrt(geometry.simulate_paths(B, 500.0).statistics(), "stationary")


def test_additive_moments_match_simulation_and_a_closed_form():
    process = geometry.MarkovAdditive(ADDITIVE)
    final = process.simulate(2.0, 40_000, seed=4).final
    agrees(final[:, None] ** np.arange(1, 5), process.moments(2.0))
    agrees(np.exp(0.3 * final), np.exp(process.cumulant_function(0.3, 2.0)))
    counter = geometry.MarkovAdditive(B | {"intensity": 1.5 * (1 - np.eye(3)), "jump_mean": np.ones((3, 3))})
    assert_allclose(counter.cumulants(2.0), 6.0, rtol=1e-9)  # a Poisson process


def test_additive_likelihood_of_one_path():
    path = geometry.Paths(np.zeros(3, int), np.array([0.0, 0.5, 2.0]), np.array([0, 1, 1]), 3)
    observed = geometry.AdditivePaths(path, np.array([0.0, 0.4, -1.0]), np.array([0.0, 1.2, 0.0]))
    increments = stats.norm.logpdf([0.4, -1.0, 1.2], [0.5, -0.75, 1.0], [0.5 * 0.5**0.5, 1.5**0.5, 0.3]).sum()
    expected = np.log(0.5 * 0.6) - 0.5 * 1.0 - 1.5 * 1.2 + increments
    assert_allclose(geometry.MarkovAdditive(ADDITIVE).log_likelihood(observed), expected)
