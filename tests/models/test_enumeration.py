"""The pure calls against sums over all paths, with zeros, missing values and several sequences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmmjax as hj
from tests import reference

MODELS = {
    "poisson": hj.HMM(hj.Poisson(), 3),
    "normal": hj.HMM(hj.Normal(), 2, initial="free"),
    "categorical": hj.HMM(hj.Categorical(3), 2),
    "mixture": hj.Mixture(hj.Normal(), 3),
}
LENGTHS = {"poisson": [5], "normal": [1, 3, 2], "categorical": [5], "mixture": [3]}


def random_case(name, seed):
    rng, model = np.random.default_rng(seed), MODELS[name]
    params = {}
    for parameter, index in model.structure.layout.indices.items():
        if parameter in ("mean", "sd", "rate"):
            value = rng.uniform(0.3, 3, index.shape)
        else:
            value = rng.dirichlet(np.ones(index.shape[-1]), index.shape[:-1])
        if parameter not in ("mean", "sd") and seed % 2:  # An exact zero, which leaves the chain irreducible.
            value.flat[0] = 0
        params[parameter] = value if parameter in ("mean", "sd", "rate") else value / value.sum(-1, keepdims=True)
    sequences = [part.astype(float) for part in hj.simulate(model, params, LENGTHS[name], seed=seed).observations]
    if seed % 3 == 0:
        sequences[-1][1] = np.nan
    return model, params, sequences


def enumerated(model, params, sequences):
    """The log-likelihood as a function of a step in the free coordinates."""
    layout = model.structure.layout

    def log_likelihood(step):
        moved = layout.unpack(layout.pack(params) + model.rules.elimination.basis @ step)
        return sum(jnp.log(reference.path_weights(moved, y)[1].sum()) for y in sequences)

    return log_likelihood


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6))
def test_likelihood_and_derivatives(name, seed):
    model, params, sequences = random_case(name, seed)
    with jax.enable_x64(True):
        function, origin = enumerated(model, params, sequences), np.zeros(len(model.parameter_names))
        slope = jax.jacfwd(function)
        value, gradient, hessian = map(np.asarray, (function(origin), slope(origin), jax.jacfwd(slope)(origin)))
    assert hj.log_likelihood(model, params, sequences) == pytest.approx(value, abs=1e-12)
    np.testing.assert_allclose(hj.score(model, params, sequences), gradient, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(hj.observed_information(model, params, sequences), -hessian, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6))
def test_decoding(name, seed):
    model, params, sequences = random_case(name, seed)
    results = (call(model, params, sequences) for call in (hj.filter, hj.smooth, hj.viterbi))
    for y, filtered, smoothed, path in zip(sequences, *results, strict=True):
        with jax.enable_x64(True):
            paths, weights = map(np.asarray, reference.path_weights(params, y))
            head_paths, head_weights = map(np.asarray, reference.path_weights(params, y[:2]))
        expected = [np.bincount(column, weights) / weights.sum() for column in paths.T]
        np.testing.assert_allclose(smoothed, expected, atol=1e-12)
        np.testing.assert_allclose(
            filtered[:2][-1], np.bincount(head_paths[:, -1], head_weights) / head_weights.sum(), atol=1e-12
        )
        assert weights[(paths == path).all(1)] == pytest.approx(weights.max(), rel=1e-12)


def test_sampled_paths_follow_the_posterior(x64):
    model, params, (y,) = random_case("poisson", 1)
    paths, weights = map(np.asarray, reference.path_weights(params, y))
    draws = hj.sample_paths(model, params, y, draws=20_000, seed=1)
    counts = np.bincount(draws @ 3 ** np.arange(5)[::-1], minlength=len(paths))
    assert not counts[weights == 0].any()
    common = weights / weights.sum() > 1e-3
    assert reference.within_binomial(counts[common], 20_000, weights[common] / weights.sum(), sigmas=4.5).all()
