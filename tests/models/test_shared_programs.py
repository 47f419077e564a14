"""New labels, column names and trial counts reuse compiled programs, and still give their own results."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hmmjax as hj
from hmmjax.runtime.compilation import jit_compile

ROW_COUNT = 80
_generator = np.random.default_rng(0)
STATES = np.arange(ROW_COUNT) // 10 % 2
CODES = _generator.binomial(2, 0.2 + 0.6 * STATES)
COVARIATE = _generator.normal(size=ROW_COUNT)
TRANSITION = np.full((2, 2), 0.5)


def draw_successes(trials):
    return np.random.default_rng(1).binomial(trials, 0.3 + 0.4 * STATES)


def test_fit_with_new_trial_count_compiles_nothing(compilations):
    for trials in (10, 100):
        compilations.clear()
        successes = draw_successes(trials)
        fit = hj.fit(hj.Mixture(hj.Binomial(trials), 2), successes)
        densities = stats.binom.pmf(successes[:, None], trials, fit.params["probability"])
        assert fit.log_likelihood == pytest.approx(np.log(densities @ fit.params["weight"]).sum())
        assert f"Trials: {trials}" in str(fit.summary())
    assert not compilations


def test_simulation_uses_the_new_trial_count(compilations):
    params = {"transition": TRANSITION, "probability": np.array([0.0, 1.0])}
    for trials in (7, 1, 300):
        compilations.clear()
        observations, states = hj.simulate(hj.HMM(hj.Binomial(trials), 2), params, ROW_COUNT, seed=0)
        np.testing.assert_array_equal(observations, trials * states)
    assert not compilations


def make_product_case(label_name, count_name, covariate_name, labels, trials):
    emission = hj.Product(
        {
            label_name: hj.Categorical(),
            count_name: hj.ZeroInflated(hj.Binomial(trials, probability=f"~ {covariate_name}")),
        }
    )
    columns = {label_name: np.array(labels)[CODES], count_name: draw_successes(trials), covariate_name: COVARIATE}
    return hj.HMM(emission, 2), pd.DataFrame(columns)


def test_likelihood_with_new_names_labels_and_trial_count_compiles_nothing(compilations):
    probability, coefficients = np.array([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]), np.array([[-1.0, 0.2], [1.0, -0.3]])
    for label_name, count_name, covariate_name, labels, trials in (
        ("a", "b", "age", ["x", "y", "z"], 5),
        ("b", "a", "dose", ["high", "low", "mid"], 9),
    ):
        compilations.clear()
        model, frame = make_product_case(label_name, count_name, covariate_name, labels, trials)
        bound_model, observations = hj.prepare(model, frame)
        params = {
            "transition": TRANSITION,
            f"{label_name}_probability": probability,
            f"{count_name}_probability_coef": coefficients,
            f"{count_name}_zero_mass": np.full(2, 0.1),
        }
        successes = frame[count_name].to_numpy()[:, None]
        success_probability = stats.logistic.cdf(coefficients[:, 0] + COVARIATE[:, None] * coefficients[:, 1])
        densities = 0.1 * (successes == 0) + 0.9 * stats.binom.pmf(successes, trials, success_probability)
        expected = np.log((densities * probability.T[CODES]).mean(1)).sum()
        assert float(hj.log_likelihood(bound_model, params, observations)) == pytest.approx(expected)
    assert not compilations


def test_parameter_dicts_keep_their_names(x64):
    def make_zeros(emission):
        return {parameter.name: 0.0 for parameter in emission.parameters}

    def get_first(emission, params):
        return params[emission.parameters[0].name]

    for first, second in ("ab", "ba", "cd"):
        emission = hj.Product({first: hj.Poisson(), second: hj.Poisson()})
        params = {f"{first}_rate": 1.0, f"{second}_rate": 2.0}
        assert jit_compile(make_zeros, 0)(emission).keys() == params.keys()
        assert jit_compile(get_first, 0)(emission, params) == 1.0


def test_gradient_with_a_run_time_trial_count(x64):
    successes, probability = draw_successes(10), np.array([0.3, 0.7])

    def compute_log_likelihood(probability):
        params = {"transition": TRANSITION, "probability": probability}
        return hj.log_likelihood(hj.HMM(hj.Binomial(10), 2), params, successes)

    densities = stats.binom.pmf(successes[:, None], 10, probability)
    scores = (successes[:, None] - 10 * probability) / (probability * (1 - probability))
    expected = (densities / densities.sum(1, keepdims=True) * scores).sum(0)
    np.testing.assert_allclose(jax.grad(compute_log_likelihood)(probability), expected)
