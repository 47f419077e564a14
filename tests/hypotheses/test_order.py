"""Tests of the number of states, against published values, a plain EM algorithm and simulation."""

import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from hmmjax.hypotheses.order.nested import embedded
from tests import reference

POISSON, NORMAL = hj.HMM(hj.Poisson(), 2), hj.HMM(hj.Normal(), 2)
STICKY = [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize(
    ("name", "states", "method", "statistic", "pvalue"),
    [
        ("lamb", 1, "modified-lrt", 25.694144, 2.000195e-07),
        ("seizures", 1, "modified-lrt", 9.912211, 0.00082093),
        ("earthquakes", 1, "modified-lrt", 62.862387, 1.108326e-15),
        ("lamb", 2, "modified-lrt", 2.475454, 0.083360),
        ("seizures", 2, "modified-lrt", 0.391341, 0.317129),
        ("earthquakes", 2, "modified-lrt", 7.006239, 0.008195),
        ("lamb", 2, "em-test", 2.386880, 0.093741),
        ("seizures", 2, "em-test", 1.043075, 0.192064),
        ("earthquakes", 2, "em-test", 7.110392, 0.007778),
    ],
)
def test_reference_values(name, states, method, statistic, pvalue):
    result = hj.order_test(POISSON.with_states(states), getattr(hj.datasets, name)(), method=method)
    assert (result.statistic, result.pvalue) == pytest.approx((statistic, pvalue), rel=1e-4)


def test_the_published_lamb_figures():
    default = hj.order_test(POISSON, hj.datasets.lamb(), method="modified-lrt")
    assert default.details == pytest.approx({"penalty": 1, "components": 14, "mixing_weight": 0.08806}, abs=1e-5)
    result = hj.order_test(POISSON, hj.datasets.lamb(), method="modified-lrt", components=16, law_at="unpenalised")
    assert (result.statistic, result.pvalue) == pytest.approx((2.547863, 0.085266), rel=1e-4)


def penalised_em(y, components, starts=60):
    """The log-likelihood at the best penalised maximum that EM finds."""
    values, counts = np.unique(y, return_counts=True)
    rates = np.random.default_rng(0).choice(y, (starts, 1, components)) + np.linspace(0.1, 0.5, components)
    weights = np.full(rates.shape, 1 / components)
    for _ in range(4000):
        joint = weights * np.exp(-rates) * rates ** values[:, None]
        members = counts[:, None] * joint / joint.sum(2, keepdims=True)
        totals = members.sum(1, keepdims=True)
        weights, rates = (totals + 1) / (len(y) + components), (values @ members)[:, None] / totals
    log_likelihood = np.log(joint.sum(2)) @ counts
    return log_likelihood[np.argmax(log_likelihood + np.log(weights).sum((1, 2)))]


@pytest.mark.parametrize("seed", range(3))
def test_the_search_over_locations_finds_the_maximum_over_all_components(seed):
    rng = np.random.default_rng(seed)
    y = rng.poisson(rng.choice([1, 3, 9], 200, p=[0.5, 0.3, 0.2]))
    result = hj.order_test(POISSON, y, method="modified-lrt", components=7)
    assert result.statistic == pytest.approx(2 * (penalised_em(y, 7) - penalised_em(y, 2)), abs=2e-3)


@pytest.mark.parametrize(("method", "wrong_df"), [("modified-lrt", 3), ("em-test", 3)])
def test_size_on_dependent_counts(method, wrong_df):
    series = hj.simulate(POISSON, {"transition": STICKY, "rate": [3, 12]}, 380, replications=600).observations
    result = hj.order_test(POISSON, series, method=method)
    assert reference.within_binomial((result.pvalue <= 0.2).sum(), 600, 0.2)
    assert not reference.within_binomial((stats.chi2.sf(result.statistic, wrong_df) <= 0.2).sum(), 600, 0.2)
    assert result.pvalue[7] == pytest.approx(hj.order_test(POISSON, series[7], method=method).pvalue, abs=1e-4)


def test_the_em_test_with_unknown_variances_ignores_units_and_holds_its_level():
    single, series = NORMAL.with_states(1), np.random.default_rng(0).normal(size=(400, 150))
    result = hj.order_test(single, series, method="em-test")
    assert reference.within_binomial((result.pvalue <= 0.2).sum(), 400, 0.2) and result.law[0] == "chi2(2)"
    rescaled = hj.order_test(single, 5 + 1e-4 * series[:40], method="em-test")
    np.testing.assert_allclose(rescaled.statistic, result.statistic[:40], atol=1e-3)
    assert hj.order_test(single, series[0] * np.where(np.arange(150) % 2, 1, 4), method="em-test").pvalue < 1e-3


def test_a_bad_data_set_spoils_no_other():
    series = np.tile(hj.datasets.lamb(), (3, 1)).astype(float)
    series[1, 0], series[2, 2:] = -1, np.nan
    np.testing.assert_allclose(
        hj.order_test(POISSON, series, method="em-test").pvalue, [0.093741, np.nan, np.nan], 1e-4
    )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (NORMAL, {"method": "modified-lrt"}, "'em-test' or 'bootstrap'"),
        (NORMAL.with_constraints("sd = sd[0]"), {"method": "em-test"}, "method='bootstrap'"),
        (hj.HMM(hj.Categorical(), 2), {"method": "em-test"}, "method='bootstrap'"),
        (POISSON.with_constraints("rate[0] = 0"), {"method": "em-test"}, "free rate"),
        (POISSON.with_states(3), {"method": "modified-lrt"}, "'em-test' or 'bootstrap'"),
        (POISSON, {"penalty": 2}, "only to the marginal tests"),
        (POISSON, {"against": 2}, "at least 3"),
        (hj.HMM(hj.Poisson(), 2, allowed=[(0, 1)]), {}, "against="),
    ],
)
def test_refusals_name_what_is_valid(model, options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.order_test(model, hj.datasets.lamb(), **options)


def test_an_embedded_model_has_the_same_likelihood():
    params = {"transition": np.array(STICKY), "initial": np.array([0.3, 0.7]), "rate": np.array([0.2, 2.0])}
    small, large = (hj.HMM(hj.Poisson(), states, initial="free").structure.layout for states in (2, 4))
    copied = large.unpack(embedded(small.pack(params)[None], small, large)[0])
    y = hj.datasets.lamb()
    assert reference.log_likelihood(copied, y) == pytest.approx(reference.log_likelihood(params, y))


def test_the_bootstrap_stops_early_and_holds_its_level():
    series = np.random.default_rng(0).poisson(3, (150, 100))
    result = hj.order_test(POISSON.with_states(1), series, draws=39, starts=1, stop_level=0.25)
    assert reference.within_binomial((result.pvalue <= 0.25).sum(), 150, 0.25)
    assert reference.within_binomial((result.pvalue <= 0.5).sum(), 150, 0.5)
    assert result.draws.min() < 15 and (result.draws + result.failures)[result.pvalue < 0.25].min() == 39


def test_select_states_on_lamb(tmp_path):
    selection = hj.select_states(POISSON, hj.datasets.lamb(), draws=59, starts=12)
    assert selection.choices == {"aic": 3, "bic": 2, "icl": 2, "bootstrap": 3}
    assert selection.fit.model.states == selection.states == 3 and "Use 3 states" in str(selection)
    assert selection.tests[1].statistic == pytest.approx(2 * (177.518837 - 166.487933), abs=1e-5)

    fit, y = selection.fits[1], hj.datasets.lamb()
    path, params = fit.viterbi(), fit.params
    moves = np.log([fit.stationary[path[0]], *params["transition"][path[:-1], path[1:]]]).sum()
    joint = moves + stats.poisson.logpmf(y, params["rate"][path]).sum()
    assert selection.table["icl"][1] == pytest.approx(4 * np.log(len(y)) - 2 * joint)

    hj.save(selection, tmp_path / "states.json")
    assert str(hj.load(tmp_path / "states.json")) == str(selection)


def test_select_states_on_a_batch():
    series = np.stack([np.random.default_rng(1).poisson(3, 240), hj.datasets.lamb(), np.full(240, -1)])
    assert hj.select_states(POISSON, series, max_states=3, method="modified-lrt", starts=6).states.tolist() == [1, 2, 0]


def test_rounding_does_not_pass_for_a_second_state():
    series = np.random.default_rng(0).normal(size=(12, 200)).round()
    assert np.mean(hj.order_test(NORMAL.with_states(1), series, draws=19, starts=8).pvalue <= 0.05) < 0.3
    with pytest.raises(hj.InputError, match="ties"):
        hj.order_test(NORMAL.with_states(1), series[0], method="em-test")
