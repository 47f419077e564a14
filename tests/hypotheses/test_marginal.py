"""The likelihood under independence: its sandwich covariance, and the tests that use it."""

import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from hmmjax.estimation.marginal import _bartlett
from tests.reference import within_binomial

GAUSS = hj.HMM(hj.Normal(), 2, constraints="sd = 1")
EVEN = "weight[0] = 0.5"


def gauss(switch):
    return {"transition": [[1 - switch, switch], [switch, 1 - switch]], "mean": [0.0, 3.0], "sd": [1.0, 1.0]}


@pytest.fixture(scope="module")
def series():
    return hj.simulate(GAUSS, gauss(0.3), 380, replications=1500).observations


@pytest.fixture(scope="module")
def fits(series):
    return hj.fit_marginal(GAUSS, series, starts=1)


@pytest.mark.parametrize(
    ("switch", "hypothesis", "factors"), [(0.3, EVEN, [1.860504]), (0.5, EVEN, [1]), (0.3, "mean = [0, 3]", [1, 1])]
)
def test_factors(switch, hypothesis, factors):
    np.testing.assert_allclose(hj.dependence_factors(GAUSS, gauss(switch), hypothesis), factors, atol=1e-6)


@pytest.mark.parametrize(
    "hypothesis", [EVEN, "weight[0] <= 0.5", [EVEN, "mean[0] = 0"], ["weight[0] <= 0.5", "mean[0] <= 0"]]
)
def test_size_of_the_likelihood_ratio(fits, hypothesis):
    assert within_binomial((hj.lrt(fits, hypothesis).pvalue <= 0.05).sum(), 1500, 0.05)


def test_the_naive_test_rejects_too_often(fits):
    assert within_binomial((stats.chi2.sf(hj.lrt(fits, EVEN).statistic, 1) <= 0.05).sum(), 1500, 0.1507)


def test_size_of_the_wald_test(fits):
    assert within_binomial((hj.wald_test(fits, [EVEN, "mean[1] = 3"]).pvalue <= 0.05).sum(), 1500, 0.05)


@pytest.mark.parametrize(("covariance", "tolerance"), [("model", 0.03), ("hac", 0.15)])
def test_the_sandwich_matches_its_limit(series, covariance, tolerance):
    limit = [[0.720703, 0.412110, 0.412110], [0.412110, 3.328221, 1.144441], [0.412110, 1.144441, 3.328221]]
    found = hj.fit_marginal(GAUSS, series[:300], covariance=covariance, starts=1).covariance
    np.testing.assert_allclose(380 * np.median(found, axis=0), limit, rtol=tolerance)


def test_a_cohort_with_missing_visits_that_is_not_stationary():
    params = gauss(0.05) | {"initial": [0.9, 0.1], "mean": [0.0, 6.0]}
    drawn = np.stack(hj.simulate(GAUSS, params, [6] * 60, replications=600).observations, axis=1)
    drawn[:, ::2, 2] = np.nan
    marginal = hj.fit_marginal(GAUSS, list(drawn[0]), starts=1)
    shares = np.nansum(drawn < 3, axis=(1, 2)) / marginal.n_obs
    assert marginal.stderr["weight"][0] == pytest.approx(shares.std(), rel=0.2)


def test_bartlett_weights():
    scores = np.random.default_rng(0).normal(size=(30, 2))
    weights = np.maximum(0, 1 - np.abs(np.subtract.outer(range(30), range(30))) / 5)
    np.testing.assert_allclose(_bartlett(scores, 4), scores.T @ weights @ scores)


def test_a_saved_marginal_fit_keeps_its_sandwich(fits, tmp_path):
    hj.save(fits[3], tmp_path / "fit.json")
    assert hj.lrt(hj.load(tmp_path / "fit.json"), EVEN).pvalue == pytest.approx(hj.lrt(fits[:20], EVEN).pvalue[3])


def test_what_would_ignore_the_dependence_is_refused(fits):
    fit = fits[0]
    assert np.isnan([fit.aic, *hj.lrt(fit, EVEN).null_fit.stderr["mean"]]).all()
    for call in (
        lambda: fit.confint(method="profile"),
        lambda: fit.mean_stay,
        lambda: hj.dependence_factors(GAUSS, gauss(0.3) | {"mean": [1, 1]}, EVEN),
        lambda: hj.lrt(fit, EVEN, method="bootstrap"),
        lambda: hj.lrt(fit, "mean[0] = mean[1]"),
    ):
        with pytest.raises(hj.InputError):
            call()


def test_wald_on_a_full_fit(fits, seizure_fit):
    result, fit = hj.wald_test(fits[0], "mean[1] = 3"), fits[0]
    assert result.statistic == pytest.approx(((fit.params["mean"][1] - 3) / fit.stderr["mean"][1]) ** 2)
    for hypothesis in "rate[0] = 0", "rate[0] <= 1", "rate[0] = rate[1]":
        with pytest.raises(hj.InputError, match="lrt"):
            hj.wald_test(seizure_fit, hypothesis)


def test_a_persistent_chain_does_not_break_the_level():
    fits = hj.fit_marginal(GAUSS, hj.simulate(GAUSS, gauss(0.05), 380, replications=500).observations, starts=1)
    assert np.mean(hj.lrt(fits, EVEN).pvalue <= 0.05) < 0.075
    with pytest.raises(hj.InputError, match="fewer than 40"):
        hj.wald_test(fits[0], EVEN)
