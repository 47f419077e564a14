"""What is read from a posterior."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from tests import reference


def test_the_extra_states_empty(overfitted, sim_1):
    truth, (_, states) = sim_1
    assert overfitted.converged and overfitted.mode == 2 and overfitted.occupied[2] > 0.95
    assert overfitted.extra_weight().mean() < 1e-3 and overfitted.threshold_order(0.01, 0.5)[2] > 0.95
    assert overfitted.threshold_order(0.01, 5.0)[1] > 0.95 and overfitted.threshold_order(0.5, 0.0)[1] == 1
    for name in "mean", "transition":
        assert (np.abs(overfitted.params[name] - truth[name]) < 3.5 * overfitted.stderr[name]).all()
    assert np.mean(overfitted.smooth().argmax(1) == states) > 0.95
    assert 0.02 < overfitted.two_step_distance(truth, draws=20).mean() < 0.25
    assert "most probably 2" in str(overfitted) and overfitted.verdict.outcome == "no theory"


def test_the_default_prior_keeps_a_persistent_state():
    options = {"sampler": "gibbs", "draws": 150, "warmup": 100}
    assert hj.sample_overfitted(hj.HMM(hj.Poisson(), 3), hj.datasets.seizures(), **options).occupied[2] > 0.9


def test_summaries_do_not_depend_on_the_labels(overfitted):
    run, layout = overfitted.run, overfitted.model.structure.layout
    orders = np.random.default_rng(0).permuted(np.broadcast_to(np.arange(5), run.visits.shape), axis=-1)
    shuffled = run._replace(
        theta=np.take_along_axis(run.theta, layout.permutation(orders.reshape(-1, 5)).reshape(run.theta.shape), -1),
        stationary=np.take_along_axis(run.stationary, orders, -1),
        visits=np.take_along_axis(run.visits, orders, -1),
    )
    other = replace(overfitted, run=shuffled)
    for name, values in overfitted.relabelled().items():
        np.testing.assert_allclose(other.relabelled()[name], values)
    assert other.diagnostics.rhat == pytest.approx(overfitted.diagnostics.rhat, abs=1e-3)


def test_states_that_differ_only_in_spread_are_told_apart():
    params = {"transition": [[0.95, 0.05], [0.1, 0.9]], "mean": [0.0, 0.0], "sd": [0.01, 10.0]}
    y = hj.simulate(model := hj.HMM(hj.Normal(), 2), params, 500).observations
    posterior = hj.sample_posterior(model, y, sampler="gibbs", draws=200)
    assert np.sort(posterior.params["sd"]) == pytest.approx([0.01, 10.0], rel=0.15)


def test_a_state_of_one_outlier_keeps_its_label(sim_1):
    y = np.r_[sim_1[1].observations[1:], 1e6]
    means = hj.sample_posterior(hj.HMM(hj.Normal(), 2), y, sampler="gibbs").relabelled("mean")
    assert (means[:, 0] < 2).all()


def test_draws_carry_their_log_likelihood_and_smoothing_averages_them(quakes):
    y, draws = hj.datasets.earthquakes(), quakes.draws
    last = {name: draws[name][-1, -1] for name in ("transition", "rate")}
    assert quakes.run.log_likelihood[-1, -1] == pytest.approx(reference.log_likelihood(last, y))
    np.testing.assert_allclose(draws["stationary"][-1, -1], reference.stationary(last["transition"]))
    some = {name: values[[0, -1]] for name, values in quakes.relabelled().items()}
    np.testing.assert_allclose(quakes.smooth(draws=2), hj.smooth(quakes.model, some, y).mean(0), atol=1e-12)
    low, high = quakes.interval("rate[1] / rate[0]", level=0.5)
    ratios = draws["rate"].max(-1) / draws["rate"].min(-1)
    assert np.mean((low < ratios) & (ratios < high)) == pytest.approx(0.5, abs=0.002)


def test_an_unconverged_run_says_so_first():
    with pytest.warns(UserWarning, match="Not converged"):
        short = hj.sample_posterior(hj.HMM(hj.Poisson(), 2), hj.datasets.earthquakes(), draws=10)
    assert not short.converged and str(short).startswith("Not converged")


def test_chains_that_disagree_or_diverge_are_flagged(quakes):
    apart = quakes.run.log_likelihood + 3 * np.arange(4)[:, None]
    assert "R-hat" in replace(quakes, run=quakes.run._replace(log_likelihood=apart)).notes[0]
    diverged = np.broadcast_to(np.arange(1000) < 20, (4, 1000))
    assert "2.0% of the transitions diverged" in replace(quakes, run=quakes.run._replace(diverged=diverged)).notes[0]


def test_predictive_checks_pass_the_right_model_and_fail_a_wrong_one(overfitted):
    assert overfitted.predictive_check(draws=200)["pvalue"].min() > 0.02
    trend = np.random.default_rng(0).poisson(np.linspace(2, 60, 107))
    wrong = hj.sample_posterior(hj.HMM(hj.Poisson(), 2), trend, draws=300)
    table = wrong.predictive_check({"span": np.ptp}, draws=200)
    assert wrong.predictive_check(draws=200).set_index("statistic")["pvalue"]["autocorrelation"] < 0.05
    assert table["observed"][0] == np.ptp(trend) and wrong.predict(3).shape == (3, 107)


def test_the_posterior_of_a_regular_model_is_nearly_normal(sim_1):
    posterior = hj.sample_posterior(hj.HMM(hj.Normal(), 2), sim_1[1].observations, sampler="gibbs", draws=1000)
    shift, variances, _ = posterior.bernstein_von_mises()
    assert np.abs(shift).max() < 0.3 and np.abs(variances - 1).max() < 0.2


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_to_arviz(quakes):
    exported = quakes.to_arviz()
    np.testing.assert_allclose(exported.posterior["rate"].mean(["chain", "draw"]), quakes.params["rate"])
    assert exported.sample_stats["diverging"].shape == (4, 1000)


def test_the_two_step_distance():
    def independent(mean):
        return {"weight": [1.0], "mean": [mean], "sd": [1.0]}

    chain = {"transition": [[0.6, 0.4], [0.7, 0.3]], "mean": [-1, 3], "sd": [1, 1]}
    split = {"transition": [[0.6, 0.1, 0.3], [0.7, 0.2, 0.1], [0.7, 0.1, 0.2]], "mean": [-1, 3, 3], "sd": [1, 1, 1]}
    mixture = {"weight": [7 / 11, 4 / 11], "mean": [-1, 3], "sd": [1, 1]}
    pairs = (independent(0), independent(1)), (chain, split), (chain, mixture)
    distances = [hj.two_step_distance(hj.Normal(), *pair) for pair in pairs]
    np.testing.assert_allclose(distances, [4 * stats.norm.cdf(0.5**0.5) - 2, 0, 0.084], atol=1e-3)
    low, high = (stats.poisson.pmf(np.arange(60), rate) for rate in (1, 3))
    found = hj.two_step_distance(hj.Poisson(), {"weight": [1], "rate": [1]}, {"weight": [1], "rate": [3]})
    assert found == pytest.approx(np.abs(np.outer(low, low) - np.outer(high, high)).sum(), abs=1e-3)


def test_the_two_step_distance_of_rows_of_categories():
    first, second = np.array([0.2, 0.8]), np.array([0.6, 0.4])
    sets = ({"weight": [1], "probability": [law]} for law in (first, second))
    cells = [np.einsum("i,j,k,l", *[law] * 4) for law in (first, second)]
    found = hj.two_step_distance(hj.Repeated(hj.Categorical(2), measurements=2), *sets)
    assert found == pytest.approx(np.abs(cells[0] - cells[1]).sum())


def test_the_mixing_coefficient_bounds_the_distance_from_stationarity():
    transition = np.array([[0.8, 0.1, 0.1], [0.2, 0.4, 0.4], [0.3, 0.2, 0.5]])
    assert hj.mixing_coefficient(transition) == pytest.approx(5 / 3)
    assert hj.mixing_coefficient([[[0.6, 0.4], [0.7, 0.3]], [[0.3, 0.7]] * 2]) == pytest.approx([10, np.inf])
    for steps in range(1, 6):
        gaps = np.abs(np.linalg.matrix_power(transition, steps) - reference.stationary(transition)).sum(1)
        assert gaps.max() <= 2 * (5 / 3) ** -steps
