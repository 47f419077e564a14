import pytest
from scipy import stats

import hmmjax as hj
from tests.reference import within_binomial

POISSON = hj.HMM(hj.Poisson(), 2)
HALF_HALF = "0.5 chi2(0) + 0.5 chi2(1)"


@pytest.mark.parametrize(
    ("hypothesis", "statistic", "pvalue", "law"),
    [
        ("rate[0] = 0", 10.247913, 0.000684196, HALF_HALF),
        ("rate[0] <= 0", 10.247913, 0.000684196, HALF_HALF),
        ("stationary[0] <= stationary[1]", 0.111265, 0.369355, HALF_HALF),
        ("transition[0,1] >= transition[1,0]", 0.111265, 0.369355, HALF_HALF),
        ("transition[0,1] = transition[1,0]", 0.111265, 0.738709, "chi2(1)"),
        ("stationary[0] >= stationary[1]", 0, 1, HALF_HALF),
    ],
)
def test_seizures(seizure_fit, hypothesis, statistic, pvalue, law):
    result = hj.lrt(seizure_fit, hypothesis)
    assert (result.statistic, result.pvalue) == pytest.approx((statistic, pvalue), rel=1e-5)
    assert result.law == law and law in str(result)
    assert result.null_fit.log_likelihood == pytest.approx(seizure_fit.log_likelihood - statistic / 2, abs=1e-6)


def test_the_null_shares_the_rule_for_the_initial_law():
    fit = hj.fit(hj.HMM(hj.Poisson(), 2, initial="free"), hj.datasets.seizures())
    result = hj.lrt(fit, "rate[0] = 0")
    assert (result.statistic, result.pvalue) == pytest.approx((11.077175, 0.00043698), rel=1e-4)


@pytest.mark.parametrize(
    ("hypothesis", "transition", "rate", "naive_df"),
    [
        ("transition[0,1] = transition[1,0]", [[0.8, 0.2], [0.2, 0.8]], [1, 6], 2),
        ("stationary[0] <= stationary[1]", [[0.8, 0.2], [0.2, 0.8]], [1, 6], 1),
        ("transition[0,0] = 0", [[0, 1], [0.4, 0.6]], [1, 6], 1),
        (["rate[0] >= 1", "rate[1] <= 6"], [[0.8, 0.2], [0.2, 0.8]], [1, 6], 2),
    ],
)
def test_size(hypothesis, transition, rate, naive_df):
    series = hj.simulate(POISSON, {"transition": transition, "rate": rate}, 380, replications=2000).observations
    result = hj.lrt(hj.fit_many(POISSON, series, starts=1), hypothesis)
    assert within_binomial((result.pvalue <= 0.1).sum(), 2000, 0.1)
    assert not within_binomial((stats.chi2.sf(result.statistic, naive_df) <= 0.1).sum(), 2000, 0.1)


@pytest.mark.parametrize(
    ("hypothesis", "reason"),
    [
        ("rate[0] = rate[1]", "same emission"),
        ("rate[0] >= rate[1]", "same emission"),
        ("rate[1] / rate[0] = 1", "same emission"),
        ("transition[0,1] = 0", "reducible"),
        (["transition[0,0] = 0", "transition[1,1] = 0"], "periodic"),
    ],
)
def test_nulls_outside_the_theory_get_no_chi_square(seizure_fit, hypothesis, reason):
    with pytest.raises(hj.InputError, match=reason):
        hj.lrt(seizure_fit, hypothesis, method="asymptotic")


def test_they_are_bootstrapped_by_default(seizure_fit):
    result = hj.lrt(seizure_fit, "rate[0] = rate[1]", draws=39)
    assert (result.law, result.draws, result.pvalue) == ("the parametric bootstrap", 39, 1 / 40)
    assert result.statistic == pytest.approx(2 * (232.154164 - 211.682079), abs=1e-5)


def test_a_poor_alternative_is_refitted():
    y = hj.datasets.lamb()
    poor = hj.fit(POISSON, y, starts={"transition": [[0.5, 0.5], [0.5, 0.5]], "rate": [y.mean()] * 2})
    result = hj.lrt(poor, "rate[1] = 3")
    assert result.fit.log_likelihood == pytest.approx(-177.518837, abs=1e-6) != poor.log_likelihood
    assert 0 < result.statistic < 0.1


def test_an_empty_hypothesis_is_refused(seizure_fit):
    with pytest.raises(hj.InputError, match="nothing to test"):
        hj.lrt(seizure_fit, "transition[0,0] + transition[0,1] = 1")


def test_a_null_that_empties_a_state_is_fitted(seizure_fit):
    result = hj.lrt(seizure_fit, "rate[0] = 1", draws=19)
    single_state = stats.poisson.logpmf(hj.datasets.seizures(), 1).sum()
    assert result.null_fit.converged and result.null_fit.log_likelihood == pytest.approx(single_state, abs=0.3)


def test_a_distant_inequality_plays_no_part(seizure_fit):
    assert hj.lrt(seizure_fit, ["rate[0] <= 0.1", "rate[1] <= 100"]).law == HALF_HALF


def test_too_few_draws_decide_nothing(seizure_fit):
    assert "too few to reject" in str(hj.lrt(seizure_fit, "rate[0] = rate[1]", draws=5))


def test_two_boundary_values_are_bootstrapped_unless_the_limit_is_asked_for():
    fit = hj.fit(
        POISSON, hj.simulate(POISSON, {"transition": [[0.1, 0.9], [0.4, 0.6]], "rate": [0.2, 6]}, 380).observations
    )
    both = ["rate[0] = 0", "transition[0,0] = 0"]
    assert hj.lrt(fit, both, draws=19).draws == 19
    assert "0.5 chi2(1)" in hj.lrt(fit, both, method="asymptotic").law
