"""One contract for every family, including one that a user writes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from tests.reference import within_binomial


@dataclass(frozen=True)
class Exponential(hj.Emission):
    parameters = (hj.Parameter("scale", hj.Support.SPREAD),)

    def log_density(self, coefficients, y):
        return -jnp.log(coefficients["scale"]) - y / coefficients["scale"]

    def sample(self, key, params):
        return params["scale"] * jax.random.exponential(key, params["scale"].shape)


FAMILIES = [
    (hj.Normal(), {"mean": [2.0], "sd": [3.0]}, stats.norm(2, 3)),
    *((hj.Poisson(), {"rate": [rate]}, stats.poisson(rate)) for rate in (0.2, 29.0, 31.0, 1e6)),
    (hj.Categorical(), {"probability": [[0.2, 0.0, 0.8]]}, stats.rv_discrete(values=([0, 1, 2], [0.2, 0, 0.8]))),
    (Exponential(), {"scale": [2.0]}, stats.expon(scale=2)),
]


@pytest.mark.parametrize(("family", "params", "law"), FAMILIES)
def test_density_and_sampler_match_scipy(family, params, law):
    model, params = hj.Mixture(family, 1), params | {"weight": [1.0]}
    y = hj.simulate(model, params, 50_000).observations
    for point in law.ppf([0.01, 0.3, 0.6, 0.95]):
        assert within_binomial((y <= point).sum(), len(y), law.cdf(point))
    log_density = law.logpmf if hasattr(law, "logpmf") else law.logpdf
    assert hj.log_likelihood(model, params, y[:200]) == pytest.approx(log_density(y[:200]).sum(), rel=1e-7)


def test_a_minimal_family_can_be_fitted_and_tested():
    model = hj.HMM(Exponential(), 2)
    y = hj.simulate(model, {"transition": [[0.9, 0.1], [0.1, 0.9]], "scale": [1, 8]}, 380).observations
    fit = hj.fit(model, y, starts=4)
    assert (np.abs(fit.params["scale"] - [1, 8]) < 3 * fit.stderr["scale"]).all()
    assert hj.lrt(fit, "scale[1] = 4").pvalue < 0.01


def test_simulated_chain_and_reproducibility():
    model, params = hj.HMM(hj.Poisson(), 2), {"transition": [[0.9, 0.1], [0.2, 0.8]], "rate": [0, 4]}
    y, states = hj.simulate(model, params, 100, replications=600, seed=4)
    assert within_binomial(states[:, 0].sum(), 600, 1 / 3)
    after_one = states[:, 1:][states[:, :-1] == 1]
    assert within_binomial(after_one.sum(), len(after_one), 0.8)
    assert not y[states == 0].any()
    np.testing.assert_array_equal(hj.simulate(model, params, 100, replications=3, seed=4).observations, y[:3])
    assert (hj.simulate(model, params, 100, seed=5).observations != y[0]).any()


def test_an_unseen_label_is_named():
    model, _ = hj.prepare(hj.HMM(hj.Categorical(), 1), ["b", "a", None, "b"])
    assert model.emission.levels == ("a", "b")
    with pytest.raises(hj.InputError, match="'c' in row 1"):
        hj.log_likelihood(model, {"transition": [[1]], "probability": [[0.5, 0.5]]}, ["a", "c"])
