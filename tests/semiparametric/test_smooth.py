"""Mixtures of normals: as an emission, under a Dirichlet-process prior, and given a partition's weights."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from tests.reference import within_binomial
from tests.semiparametric.test_polya import TINY, individuals

PARAMS = {
    "transition": np.array([[0.9, 0.1], [0.2, 0.8]]),
    "share": np.array([[0.6, 0.4], [0.5, 0.5]]),
    "mean": np.array([[-2.0, 2.0], [0.0, 4.0]]),
    "sd": np.array([[0.5, 0.7], [0.4, 0.6]]),
}
MODEL = hj.HMM(hj.NormalMixture(2), 2)
PRIOR = ["mean ~ Normal(1, 1)", "sd ~ RootInverseGamma(4, 3)"]


def state_densities(params, y):
    """With the points on a new last axis."""
    share, mean, sd = (params[name][..., None] for name in ("share", "mean", "sd"))
    return (share * stats.norm.pdf(y, mean, sd)).sum(-2)


def likelihood(params, y):
    leave = params["transition"][..., [1, 0], [0, 1]]
    law = leave / leave.sum(-1, keepdims=True)
    for density in np.moveaxis(state_densities(params, y), -1, 0):
        law = np.einsum("...i,...ij->...j", law * density, params["transition"])
    return law.sum(-1)


def prior_draws(count):
    generator = np.random.default_rng(0)
    return {
        "transition": generator.dirichlet([1, 1], (count, 2)),
        "share": generator.dirichlet([0.5, 0.5], (count, 2)),
        "mean": generator.normal(1, 1, (count, 2, 2)),
        "sd": generator.gamma(4, 1 / 3, (count, 2, 2)) ** -0.5,
    }


@pytest.fixture(scope="module")
def y():
    return hj.simulate(MODEL, PARAMS, 380).observations


def test_density_sampler_and_quartiles_match_scipy(x64, y):
    assert hj.log_likelihood(MODEL, PARAMS, y[:200]) == pytest.approx(np.log(likelihood(PARAMS, y[:200])))
    np.testing.assert_allclose(jax.jit(MODEL.emission.density)(PARAMS, y), state_densities(PARAMS, y))
    values, states = hj.simulate(MODEL, PARAMS, 380, replications=16)
    for level, points in zip((0.25, 0.5, 0.75), MODEL.emission.landmarks(PARAMS).values(), strict=True):
        cdf = (PARAMS["share"] * stats.norm.cdf(points[:, None], PARAMS["mean"], PARAMS["sd"])).sum(1)
        np.testing.assert_allclose(cdf, level, atol=1e-6)
        assert within_binomial((values <= points[states]).sum(), values.size, level)


def test_maximum_likelihood_untangles_interleaved_states(cli, y):
    np.savetxt("y.csv", y, header="y", comments="")
    cli("fit", "y.csv", "--family", "normal-mixture", "--normals", 2, "--starts", 8, "--out", "fit.json")
    fit = hj.load("fit.json")
    assert fit.model.emission == MODEL.emission and fit.log_likelihood > hj.log_likelihood(MODEL, PARAMS, y)
    assert (np.abs(fit.params["transition"] - PARAMS["transition"]) < 3 * fit.stderr["transition"]).all()
    np.testing.assert_allclose(np.sort(fit.params["mean"]), PARAMS["mean"], atol=0.25)


def test_a_mixture_of_mixtures_is_refused(y):
    with pytest.raises(hj.InputError, match="one larger mixture"):
        hj.fit(hj.Mixture(hj.NormalMixture(2), 2), y)


def test_the_posterior_agrees_with_importance_sampling():
    y, grid = np.array([-1.2, -0.9, 2.6, 3.4, 0.3, 2.9, 1.1, -1.5]), np.array([-1.0, 1.0, 3.0])

    def summaries(params):
        diagonal = params["transition"][..., [0, 1], [0, 1]].mean(-1, keepdims=True)
        return np.concatenate([state_densities(params, grid).mean(-2), diagonal], axis=-1)

    prior, posterior = prior_draws(100_000), hj.sample_posterior(MODEL, y, prior=PRIOR, draws=2000)
    expected = np.average(summaries(prior), 0, likelihood(prior, y))
    np.testing.assert_allclose(summaries(posterior.draws).mean((0, 1)), expected, rtol=0.03)


@pytest.mark.filterwarnings("ignore:Not converged")
def test_states_keep_their_labels_while_components_change_places(y):
    posterior = hj.sample_posterior(MODEL, y[:128], draws=200)
    theta, indices = posterior.run.theta.copy(), MODEL.structure.layout.indices
    for name in ("share", "mean", "sd"):
        theta[:, ::2, indices[name]] = theta[:, ::2, indices[name][:, ::-1]]
    shuffled = replace(posterior, run=posterior.run._replace(theta=theta))
    np.testing.assert_allclose(shuffled.params["transition"], posterior.params["transition"])
    assert shuffled.diagnostics.rhat == pytest.approx(posterior.diagnostics.rhat, rel=1e-3)
    peaks = hj.densities(shuffled, [-2.0, 4.0], level=0.99).iloc[[0, 3]]
    true = state_densities(PARAMS, [-2.0, 4.0]).diagonal()
    assert ((peaks["lower"] < true) & (true < peaks["upper"])).all()
    assert peaks["lower"][0] > true[0] / 2  # One draw in a hundred with the states exchanged would put this at zero.


@pytest.mark.filterwarnings("ignore:Not converged")
def test_densities_given_the_weights_agree_with_importance_sampling():
    tree, grid = hj.sample_polya_tree(TINY, draws=25), np.array([-1.0, 1.0, 3.0])
    theta = tree.run.theta.copy()
    theta[..., :2] = 0.8, 0.2
    fixed = replace(tree, run=tree.run._replace(theta=theta), is_exchangeable=False)
    found = hj.sample_densities(fixed, TINY, components=2, prior=PRIOR, draws=1024).draws
    prior = prior_draws(100_000)
    by_individual = state_densities(prior, TINY.ravel()).reshape(-1, 2, 8, 3).prod(3)
    expected = np.average(state_densities(prior, grid), 0, ([0.8, 0.2] @ by_individual).prod(1))
    np.testing.assert_allclose(state_densities(found, grid).mean(0), expected, atol=0.016)


def test_smooth_densities_keep_the_weights_and_find_the_truth(cli):
    values, grid = individuals(500), np.linspace(0.1, 0.9, 9)
    np.savetxt("y.csv", values, delimiter=",", header="a,b,c", comments="")
    hj.save(tree := hj.sample_polya_tree(values), "tree.json")
    arguments = "smooth-densities", "y.csv", "--posterior", "tree.json", "--components", 3, "--out", "smooth.json"
    assert cli(*arguments, "--column", "a,b,c", "--json")["converged"]
    smooth = hj.load("smooth.json")
    assert stats.ks_2samp(smooth.draws["weight"][:, 0], tree.relabelled("weight[0]")).statistic < 0.01
    bands, true = hj.densities(smooth, grid), np.r_[stats.beta.pdf(grid, 1, 2), stats.beta.pdf(grid, 5, 3)]
    assert np.abs(bands["density"] - true).mean() < 0.12
    with pytest.raises(hj.InputError, match="not the data"):
        hj.sample_densities(tree, values[::-1])
    with pytest.raises(hj.InputError, match="The prior may give"):
        hj.sample_densities(tree, values, prior="sd ~ HalfNormal(1)")


def test_a_file_of_format_version_1_opens():
    smooth = hj.load(Path(__file__).parent / "version_1" / "densities.json")
    assert smooth.quartiles["weight"].sum() == pytest.approx(1) and "Smooth densities of 2 states" in str(smooth)
