"""Priors, what the theory says of them, and input that is refused."""

import jax
import numpy as np
import pytest
from numpyro import distributions
from scipy import special, stats

import hmmjax as hj
from hmmjax.bayes import theory, variates
from hmmjax.kernels.arithmetic import LOGARITHMIC
from hmmjax.kernels.stationary import stationary_law

Y = np.arange(20.0) % 5
KNOWN_SD = {"constraints": ["sd = 1"]}


def test_the_bounds():
    assert [theory.emptying_bound(states) for states in (3, 4, 5)] == [36, 171, 528]
    bounds = [theory.emptying_bound(5, 2, small=small) for small in (0, 1 / 500, 1 / 100, 0.1)]
    assert bounds == pytest.approx([36.0, 37.7, 46.2, np.inf], abs=0.05)
    assert (theory.concentration_bound(5, 2, small=0.1), theory.repulsion_bound(3)) == (5.5, 9)
    assert (theory.emptying_threshold(2), theory.merging_threshold(2)) == (1, 1.5)


@pytest.mark.parametrize(
    ("model", "prior", "outcome"),
    [
        (hj.Mixture(hj.Normal(), 3, **KNOWN_SD), None, "empties"),
        (hj.Mixture(hj.Normal(), 3, **KNOWN_SD), "weight ~ symmetric(0.8)", "merges"),
        (hj.Mixture(hj.Normal(), 3), "weight ~ symmetric(0.8)", "empties"),
        (hj.Mixture(hj.Poisson(), 3), {"weight": [0.1, 1, 1]}, "no theory"),
        (hj.HMM(hj.Normal(), 5, **KNOWN_SD), "rousseau-column-172", "empties"),
        (hj.HMM(hj.Normal(), 5, **KNOWN_SD), "rousseau-column-4", "no theory"),
        (hj.HMM(hj.Normal(), 5, **KNOWN_SD), "transition ~ diagonal(172, 1 / n)", "no theory"),
        (hj.HMM(hj.Poisson(), 2), "transition ~ symmetric(3)", "merges"),
        (hj.HMM(hj.Poisson(), 2), ["transition ~ symmetric(3)", "repulsion ~ exponential(1)"], "empties"),
    ],
)
def test_verdicts(model, prior, outcome):
    assert theory.verdict(model, prior, n=500, true_states=min(2, model.states - 1)).outcome == outcome


def test_variates_have_their_laws_and_streams_are_independent(x64):
    streams, shapes = variates.streams(0, 0, [0, 1], 2000), np.array([0.002, 0.7, 30.0])
    logs = jax.jit(variates.log_gamma)(streams, np.repeat(shapes[:, None], 4000, 1))
    assert all(
        stats.kstest(row, stats.loggamma(shape).cdf).pvalue > 0.001 for row, shape in zip(logs, shapes, strict=True)
    )
    draws = jax.jit(lambda: [variates.normal(each, (3,)) for each in variates.split(streams, 3)])()
    assert stats.kstest(np.ravel(draws), "norm").pvalue > 0.001
    assert np.abs(np.corrcoef(np.reshape(draws, (18, 2000))) - np.eye(18)).max() < 4 / 2000**0.5


def test_the_stationary_law_balances_where_probabilities_underflow(x64):
    logs = special.log_softmax(np.log(np.random.default_rng(0).random((4, 4, 200))) * 2000, axis=1)
    logs[0, 3] = -np.inf
    logs = special.log_softmax(logs, axis=1)
    law = np.asarray(jax.jit(stationary_law, static_argnums=1)(logs, LOGARITHMIC))
    assert law.min() < -1000
    np.testing.assert_allclose(special.logsumexp(law[:, None] + logs, axis=0), law, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "rate ~ Normal(0, 1)"}, "cannot be negative"),
        ({"prior": "rates ~ Gamma(1, 1)"}, "Did you mean 'rate'"),
        ({"prior": "rate ~ Gama(1, 1)"}, "Did you mean 'Gamma'"),
        ({"prior": "rate ~ Gamma(-1, 1)"}, "not valid"),
        ({"prior": "rate ~ Gamma(1, 1 / 0)"}, "finite"),
        ({"prior": "rate ~ Gamma(1, len('x'))"}, "only numbers"),
        ({"prior": "rate ~ Gamma([1, 2, 3], 1)"}, "single numbers"),
        ({"prior": {"rate": distributions.Poisson(2.0)}}, "continuous"),
        ({"prior": {"rate": 3}}, "NumPyro distribution"),
        ({"prior": "transition ~ column(1, 0)"}, "must lie between"),
        ({"prior": "transition ~ column(1)"}, "does not suit"),
        ({"prior": {"transition": distributions.Gamma(1.0, 1.0)}}, "must be Dirichlet"),
        ({"prior": "repulsion ~ power(-1)"}, "positive number"),
        ({"prior": "flat"}, "Unknown preset"),
        ({"prior": "transition ~ mixture(1, 0.1)", "sampler": "nuts"}, "Pure NUTS"),
        ({"sampler": "hmc"}, "Unknown sampler"),
        ({"draws": 0}, "at least 4"),
        ({"draws": 10**7, "chains": 1000}, "above the limit"),
        ({"chain": 2}, "Did you mean 'chains'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.sample_posterior(hj.HMM(hj.Poisson(), 2), Y, **options)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (hj.HMM(hj.Poisson(), 2, constraints=["transition[0,1] = transition[1,0]"]), Y, "cannot impose"),
        (hj.HMM(hj.Poisson(), 2, constraints=["rate[1] = 2 * rate[0]"]), Y, "cannot impose"),
        (hj.HMM(hj.Poisson(), 3, constraints=["rate[0] = 0"]), Y, "treat all states alike"),
        (hj.HMM(hj.Poisson(), 51), Y, "above the limit"),
        (hj.HMM(hj.Poisson(), 2), [np.nan, np.nan], "no observations"),
    ],
)
def test_bad_models_and_data(model, data, message):
    with pytest.raises(hj.InputError, match=message):
        hj.sample_overfitted(model, data)
