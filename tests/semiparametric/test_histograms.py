"""Histogram emissions, their partitions, and what the engine makes of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hmmjax as hj
from tests import reference

LAWS = ["beta(1, 2)", "beta(5, 3)"]
MIXTURE = hj.Mixture(hj.Repeated(hj.Histogram(4)), 2)


def data_2(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((*shape, 1)) < 0.3, rng.beta(1, 2, (*shape, 3)), rng.beta(5, 3, (*shape, 3)))


@pytest.fixture(scope="module")
def rows():
    rows = data_2(300)
    rows[0, 1], rows[1] = np.nan, np.nan
    return rows


@pytest.fixture(scope="module")
def fit(rows):
    return hj.fit(MIXTURE, rows)


def test_the_fit_is_the_limit_of_em(fit, rows):
    ranks = stats.rankdata(rows, nan_policy="omit").reshape(rows.shape)
    counts = ((4 * (ranks - 1) // np.nanmax(ranks))[..., None] == np.arange(4)).sum(1)
    weight, probability = np.array([0.5, 0.5]), np.array([[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]])
    for _ in range(3000):
        joint = weight * np.exp(counts @ np.log(probability).T)
        members = joint / joint.sum(1, keepdims=True)
        weight, probability = members.mean(0), members.T @ counts / (members.T @ counts).sum(1, keepdims=True)
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(1)).sum(), abs=1e-8) and fit.n_obs == 299
    np.testing.assert_allclose(fit.params["weight"], weight, atol=1e-5)
    np.testing.assert_allclose(fit.smooth(), members, atol=1e-4)


def test_quantile_partitions_ignore_increasing_transformations(fit, rows):
    assert hj.fit(MIXTURE, np.log(rows) * 1e6).params["weight"].tolist() == fit.params["weight"].tolist()


def test_a_law_for_each_measurement():
    probability = np.random.default_rng(0).dirichlet(np.ones(2), (2, 3))
    model = hj.Mixture(hj.Repeated(hj.Categorical(["no", "yes"]), shared=False), 2)
    params, answers = {"weight": [0.4, 0.6], "probability": probability}, np.array([["yes", None, "no"]])
    expected = np.log(np.dot([0.4, 0.6], probability[:, 0, 1] * probability[:, 2, 0]))
    assert hj.log_likelihood(model, params, answers) == pytest.approx(expected)
    drawn = hj.simulate(model, params, 4000).observations
    np.testing.assert_allclose((drawn == "yes").mean(0), np.dot([0.4, 0.6], probability[..., 1]), atol=0.03)


def test_intervals_cover_and_one_bad_data_set_spoils_nothing():
    batch = data_2(400, 500)
    batch[0, :400] = 0.5
    fits = hj.fit_many(MIXTURE, batch, starts=1)
    low, high = fits[1:].confint("weight[0]").T
    assert fits.status[0] == "invalid_data" and reference.within_binomial(((low < 0.3) & (high > 0.3)).sum(), 399, 0.95)
    information = hj.weight_information([0.3, 0.7], LAWS, hj.Histogram(4))[0, 0]
    assert np.nanmedian(fits.stderr["weight"][:, 0]) == pytest.approx((500 * information) ** -0.5, rel=0.1)
    np.testing.assert_allclose(fits[1].smooth(), hj.fit(MIXTURE, batch[1]).smooth(), atol=1e-4)


def test_densities(fit):
    table = hj.densities(fit, np.linspace(0, 1, 2001))
    np.testing.assert_allclose(table.groupby("state")["density"].mean(), 1, atol=0.01)
    assert (table["lower"] <= table["density"]).all() and (table["density"] <= table["upper"]).all()


def test_densities_of_a_parametric_family(seizure_fit):
    table = hj.densities(seizure_fit, [0]).set_index("state")
    np.testing.assert_allclose(table["density"], np.exp(-seizure_fit.params["rate"]))
    np.testing.assert_allclose(np.log(table["upper"] / table["density"]), 1.959964 * seizure_fit.stderr["rate"], 1e-6)


def test_saving_simulating_and_the_command_line(fit, rows, cli):
    assert (np.isnan(fit.simulate().observations).sum(1) == np.isnan(rows).sum(1)).all()
    pd.DataFrame(rows, columns=list("abc")).rename_axis("id").to_csv("rows.csv")
    options = "rows.csv", "--column", "a,b,c", "--family", "histogram", "--mixture", "--bins", 4
    record = cli("fit", *options, "--out", "fit.json", "--json")
    assert record["log_likelihood"] == pytest.approx(fit.log_likelihood)
    saved = hj.load("fit.json")
    assert hj.log_likelihood(saved.model, saved.params, rows) == pytest.approx(fit.log_likelihood)
    assert cli("decode", "fit.json", "--json")["state"] == fit.viterbi().tolist()
    assert len(cli("simulate", "fit.json", "--json")["measurement_2"]) == 300
    assert len(cli("densities", "fit.json", "--json")["density"]) == 8
    assert cli("spectral", *options, "--json")["rank"]["pvalue"] < 1e-6


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MIXTURE, data_2(50)[:, :2], "three or more measurements"),
        (hj.Mixture(hj.Histogram(4), 2), data_2(50)[:, 0], "three or more measurements"),
        (hj.Mixture(hj.Repeated(hj.Histogram(2)), 3), data_2(50), "2 bins cannot tell 3"),
        (MIXTURE, data_2(50).round(), "too many ties"),
        (hj.Mixture(hj.Repeated(hj.Histogram()), 2), data_2(50).round(), "too many ties"),
        (MIXTURE, data_2(50) + np.array([0, 10, 20]), "different units"),
        (MIXTURE, data_2(50).tolist(), "two-dimensional array"),
        (hj.HMM(hj.Histogram(4, "regular", (0, 0.5)), 2), data_2(50)[:, 0], "outside the range"),
    ],
)
def test_data_that_cannot_identify_the_model(model, data, message):
    with pytest.raises(hj.InputError, match=message):
        hj.fit(model, data)


def test_one_class_is_barely_identified(fit):
    assert "Barely identified" in str(hj.fit(MIXTURE, np.random.default_rng(0).random((300, 3))))
    assert "Barely identified" not in str(fit)


def test_a_histogram_hmm_is_a_sum_over_paths():
    model, y = hj.HMM(hj.Histogram(edges=[0, 1, 2, 5]), 2), np.array([0.5, 4, np.nan, 1, 7])
    params = {
        "transition": np.array([[0.9, 0.1], [0.2, 0.8]]),
        "probability": np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]),
    }
    total = reference.path_weights(params, [0, 2, np.nan, 1, 2])[1].sum()
    assert hj.log_likelihood(model, params, y) == pytest.approx(np.log(total), rel=1e-6)


def test_bootstrap_replicates_keep_their_labels_when_the_means_are_equal():
    rng = np.random.default_rng(0)
    fit = hj.fit(MIXTURE, rng.normal(size=(300, 3)) * np.where(rng.random((300, 1)) < 0.3, 0.1, 1), starts=6)
    np.testing.assert_allclose(
        fit.confint("weight[0]", method="bootstrap", draws=99), fit.confint("weight[0]"), atol=0.08
    )
