"""Maxima against published values and other optimisers."""

import numpy as np
import optax
import pytest
from scipy import optimize

import hmmjax as hj
from tests import reference

POISSON, NORMAL = hj.HMM(hj.Poisson(), 2), hj.HMM(hj.Normal(), 2)
PARAMS = {"transition": [[0.7, 0.3], [0.3, 0.7]], "mean": [0.0, 3.0], "sd": [1.0, 1.0]}
MAXIMA = {
    "lamb": [-201.043634, -177.518837, -166.487933, -162.551779],
    "earthquakes": [-391.918928, -342.318267, -329.460276, -327.831585],
}


@pytest.fixture(scope="module")
def y():
    return hj.simulate(NORMAL, PARAMS, 200, seed=2).observations


def test_seizures(seizure_fit):
    assert seizure_fit.converged is True
    assert seizure_fit.log_likelihood == pytest.approx(-211.682079, abs=5e-7)
    np.testing.assert_allclose(seizure_fit.params["rate"], [0.262277, 1.166804], atol=5e-7)
    assert (seizure_fit.aic, seizure_fit.bic) == pytest.approx((431.364158, 444.636638))
    assert "204 observations, in 1 sequence" in str(seizure_fit)


@pytest.mark.parametrize("states", [1, 2, 3, 4])
def test_default_starts_reach_the_published_maxima(states):
    for name, maxima in MAXIMA.items():
        found = [
            hj.fit(POISSON.with_states(states), getattr(hj.datasets, name)(), seed=seed).log_likelihood
            for seed in range(20)
        ]
        assert np.sum(np.abs(np.array(found) - maxima[states - 1]) < 1e-6) >= 19


def test_fed_funds_match_statsmodels():
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds

    peer = MarkovRegression(np.array(fedfunds), k_regimes=2).fit(gtol=1e-8, maxiter=1000)
    fit = hj.fit(NORMAL.with_constraints("sd[0] = sd[1]"), fedfunds)
    sd = fit.params["sd"][0]
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose([*fit.params["transition"][:, 0], *fit.params["mean"], sd**2], peer.params, rtol=1e-5)
    np.testing.assert_allclose(
        [*fit.stderr["transition"][:, 0], *fit.stderr["mean"], 2 * sd * fit.stderr["sd"][0]], peer.bse, rtol=1e-4
    )


def test_a_second_data_set_or_new_numbers_compile_nothing(y, compilations):
    str(hj.fit(NORMAL, y))
    hj.fit(NORMAL, y, starts=64)  # The wide tile, which the default search needs once starts disagree.
    compilations.clear()
    assert "190 observations" in str(hj.fit(NORMAL, 2 * y[:190]))
    assert hj.fit(NORMAL.with_constraints(["mean[0] = 0.1", "sd[1] >= 1.2"]), y).params["sd"][1] == pytest.approx(1.2)
    assert not compilations


@pytest.mark.parametrize(("unit", "origin"), [(1e-4, 0), (1e8, 0), (1, 1e7)])
def test_units_and_origin_do_not_matter(y, unit, origin):
    plain, moved = hj.fit(NORMAL, y), hj.fit(NORMAL, origin + unit * y)
    np.testing.assert_allclose((moved.params["mean"] - origin) / unit, plain.params["mean"], atol=1e-5)
    np.testing.assert_allclose(moved.stderr["sd"] / unit, plain.stderr["sd"], rtol=1e-4)
    np.testing.assert_array_equal(moved.viterbi(), plain.viterbi())
    assert hj.lrt(moved, "mean[1] - mean[0] = 2.5 * sd[0]").statistic == pytest.approx(
        hj.lrt(plain, "mean[1] - mean[0] = 2.5 * sd[0]").statistic, abs=1e-5
    )


def test_labels_do_not_depend_on_the_start(y):
    first, second = (hj.fit(NORMAL, y, starts={"mean": means}) for means in ([0, 5], [5, 0]))
    for name in PARAMS:
        np.testing.assert_allclose(first.params[name], second.params[name], atol=1e-5)
    np.testing.assert_allclose(
        hj.fit(hj.HMM(hj.Normal(), 2, order_by="-mean"), y).params["mean"], first.params["mean"][::-1], atol=1e-5
    )


def test_starts_differ_and_a_seed_repeats():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 10, 21], 40)[rng.permutation(120)] + rng.normal(size=120)
    fit = hj.fit(NORMAL, y)
    assert 0 < fit.starts_at_best < fit.starts_tried
    np.testing.assert_array_equal(hj.fit(NORMAL, y).params["mean"], fit.params["mean"])


def test_the_order_of_sequences_does_not_matter(y):
    first, second = hj.fit(NORMAL, [y[:80], y[80:]]), hj.fit(NORMAL, [y[80:], y[:80]])
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=1e-8)
    assert [len(path) for path in first.viterbi()] == [80, 120]


def test_a_cohort_that_begins_in_one_state_gives_unbiased_transitions():
    truth = {"initial": [1, 0], "transition": [[0.8, 0.2], [0.1, 0.9]], "mean": [0, 3], "sd": [1, 1]}
    visits = hj.simulate(NORMAL, truth, [3] * 120, replications=200).observations
    fits = hj.fit_many(NORMAL, [[visit[cohort] for visit in visits] for cohort in range(200)], starts=2)
    moves = fits.params["transition"][:, [0, 1], [1, 0]]
    assert "Initial law: estimated" in str(fits[0])
    assert (np.abs(moves.mean(0) - [0.2, 0.1]) < 3.5 * moves.std(0) / 200**0.5).all()


def test_spikes_are_rare_and_do_not_grow_with_starts():
    series = hj.simulate(NORMAL, PARAMS | {"mean": [0, 1.5]}, 100, replications=300).observations
    default, many = (
        (hj.fit_many(NORMAL, series, starts=starts).params["sd"].min(1) < 0.15).mean() for starts in (None, 64)
    )
    assert many <= default < 0.02


def test_narrow_and_distant_states_are_real():
    truth = PARAMS | {"mean": [0, 1000], "sd": [0.001, 1]}
    y, states = hj.simulate(NORMAL, truth, 200)
    fit = hj.fit(NORMAL, y)
    assert not fit.penalised
    np.testing.assert_allclose(fit.params["sd"], [y[states == 0].std(), y[states == 1].std()], rtol=1e-5)


def test_an_unbounded_likelihood_stays_penalised_and_says_so():
    y = np.r_[np.zeros(10), np.random.default_rng(0).normal(size=30)]
    fit = hj.fit(NORMAL, y)
    assert fit.penalised and "penalty" in str(fit)
    assert fit.params["sd"].min() > 0.01
    assert fit.log_likelihood == pytest.approx(reference.log_likelihood(fit.params, y))


def test_a_state_of_one_outlier_is_named():
    fit = hj.fit(NORMAL, np.r_[100, np.random.default_rng(0).normal(size=60)])
    assert np.isfinite(fit.log_likelihood)
    assert "State 1 holds a single observation." in fit.notes


def test_more_states_than_the_data_need():
    y = np.repeat([0, 5], 10) + np.random.default_rng(0).normal(0, 0.1, 20)
    fit = hj.fit(NORMAL.with_states(5), y, starts=8)
    np.testing.assert_allclose(fit.params["transition"].sum(1), 1)
    assert all(np.isfinite(value).all() for value in fit.params.values())
    assert "There are more parameters than observations." in fit.notes


@pytest.mark.parametrize(
    ("constraint", "function"),
    [
        ("transition[0,1] = transition[1,0]", lambda p: p[0] - p[1]),
        ("transition[0,1] = 2 * transition[1,0]", lambda p: p[0] - 2 * p[1]),
        ("rate[0] + rate[1] = 1.2", lambda p: p[2] + p[3] - 1.2),
        ("stationary[0] = 0.3", lambda p: p[1] / (p[0] + p[1]) - 0.3),
        ("rate[1] / rate[0] <= 3", lambda p: p[3] - 3 * p[2]),
    ],
)
def test_constrained_maxima_match_scipy(constraint, function):
    y = hj.datasets.seizures()
    fit = hj.fit(POISSON.with_constraints(constraint), y)

    def loss(p):
        return -reference.log_likelihood({"transition": [[1 - p[0], p[0]], [p[1], 1 - p[1]]], "rate": p[2:]}, y)

    bounds, equality = [(1e-3, 0.9)] * 2 + [(0.01, 3)] * 2, {"type": "eq", "fun": function}
    peer = optimize.minimize(loss, [0.03, 0.03, 0.3, 1], bounds=bounds, constraints=equality, tol=1e-12)
    estimate = [*fit.params["transition"][[0, 1], [1, 0]], *fit.params["rate"]]
    assert fit.log_likelihood == pytest.approx(-peer.fun, abs=1e-6)
    assert abs(function(estimate)) < (1e-8 if "stationary" in constraint or "/" in constraint else 1e-15)


def test_a_constraint_refers_to_the_ordered_states(y):
    fit = hj.fit(NORMAL.with_constraints("mean[0] = 3"), y)
    assert fit.params["mean"][0] == 3 and fit.params["mean"][1] >= 3 - 1e-6
    assert fit.stderr["mean"][0] == 0


def test_a_left_to_right_fit_that_needs_logarithms():
    y = np.r_[np.zeros(30), 60, np.zeros(10), np.full(30, 60)] + np.random.default_rng(0).normal(size=71)
    fit = hj.fit(hj.HMM(hj.Normal(), 2, initial=[1, 0], allowed=[(0, 1)], constraints="sd = 1"), y)
    assert fit.log_likelihood == pytest.approx(reference.log_likelihood(fit.params, y), abs=1e-7)
    assert fit.params["mean"][0] == pytest.approx(y[:41].mean(), abs=1e-4)


def test_a_mixture_matches_the_published_maximum():
    fit = hj.fit(hj.Mixture(hj.Poisson(), 2), hj.datasets.lamb())
    assert fit.log_likelihood == pytest.approx(-186.989307, abs=1e-6)
    np.testing.assert_allclose(fit.params["weight"], [0.938801, 0.061199], atol=1e-5)


def test_many_states():
    model, means = hj.HMM(hj.Normal(), 14, constraints="sd = 1"), 8.0 * np.arange(14)
    truth = {"transition": 0.7 * np.eye(14) + 0.3 / 14, "mean": means, "sd": np.ones(14)}
    y = hj.simulate(model, truth, 700).observations
    fit = hj.fit(model, y, starts={"mean": means + 1})
    assert fit.converged and fit.log_likelihood > hj.log_likelihood(model, truth, y)
    assert fit.log_likelihood == pytest.approx(reference.log_likelihood(fit.params, y), abs=1e-6)


def test_a_long_series_is_screened_on_a_sample():
    y = hj.simulate(NORMAL, PARAMS, 60_000).observations
    fit = hj.fit(NORMAL, y)
    assert fit.starts_tried < 16
    assert fit.log_likelihood == pytest.approx(hj.fit(NORMAL, y, starts=PARAMS).log_likelihood, abs=1e-6)


def test_another_optax_rule(seizure_fit):
    fit = hj.fit(POISSON, hj.datasets.seizures(), starts=2, optimiser=optax.lbfgs(linesearch=None))
    assert fit.log_likelihood == pytest.approx(seizure_fit.log_likelihood, abs=1e-7)


def test_the_iteration_limit_is_not_convergence(y):
    with pytest.warns(UserWarning, match="max_iterations"):
        fit = hj.fit(NORMAL, y, max_iterations=1)
    assert (fit.converged, fit.status) == (False, "iteration_limit")
    assert np.isnan(fit.stderr["mean"]).all() and str(fit).startswith("Not converged")


def test_one_failure_spoils_nothing_else(y):
    fits = hj.fit_many(NORMAL, [y, np.r_[y[:50], np.inf], np.ones(40), [np.nan] * 9, y[:90]], starts=2)
    assert fits.status.tolist() == ["converged", "invalid_data", "too_little_data", "too_little_data", "converged"]
    alone = hj.fit(NORMAL, y[:90], starts=2)
    np.testing.assert_allclose(fits.stderr["mean"][4], alone.stderr["mean"], rtol=1e-6)
    np.testing.assert_array_equal(fits[4].viterbi(), alone.viterbi())
    assert np.isnan(fits.params["mean"][1:4]).all()
    assert np.isnan(hj.lrt(fits, "mean[0] = 0").pvalue).tolist() == [False, True, True, True, False]


def test_a_batch_larger_than_the_queue_equals_single_fits():
    series = hj.simulate(NORMAL, PARAMS, 60, replications=1300).observations
    fits = hj.fit_many(NORMAL, series, starts=1)
    assert fits.converged.all()
    for row in 0, 700, 1299:
        assert fits.log_likelihood[row] == pytest.approx(hj.fit(NORMAL, series[row], starts=1).log_likelihood, abs=1e-8)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (POISSON, [1, 2, -1, 3, 0], "-1 in row 2 is not a count"),
        (POISSON, [[1, 2, 3], [0, 1.5]], "1.5 in row 1 of sequence 1"),
        (POISSON, [], "0 observations"),
        (POISSON, [1, 2], "2 observations for 4 parameters"),
        (NORMAL, [5] * 20 + [4], "only 2 distinct values"),
        (NORMAL, np.ones((5, 20)), "fit_many"),
        (NORMAL, ["1", "x"], "'x' in row 1"),
    ],
)
def test_bad_data_are_refused_before_compiling(model, data, message, compilations):
    with pytest.raises(hj.InputError, match=message):
        hj.fit(model, data)
    assert not compilations


def test_an_impossible_observation_is_named():
    model = hj.HMM(hj.Poisson(), 2, initial=[1, 0], constraints="rate[0] = 0")
    frame = {"id": ["a"] * 4 + ["b"] * 4, "count": [0, 1, 2, 0, 3, 0, 1, 1]}
    with pytest.raises(hj.InputError, match=r"row 4 \(sequence 'b'\) is impossible under: initial=; rate\[0\] = 0"):
        hj.fit(model, frame, column="count", sequence="id")


def test_a_path_in_place_of_data_is_sent_to_read_table():
    with pytest.raises(hj.InputError, match="read_table"):
        hj.fit(hj.HMM(hj.Poisson(), 2), "counts.csv", column="count")
