"""Exactness in extreme cases, and the pure calls under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hmmjax as hj
from tests import reference

NORMAL = hj.HMM(hj.Normal(), 2)
PARAMS = {"transition": np.array([[0.9, 0.1], [0.2, 0.8]]), "mean": np.array([0.0, 3.0]), "sd": np.array([1.0, 1.5])}
Y = np.array([0.1, 2.5, np.nan, 3.5, -1.0])
ABSORBING = {"initial": [1, 0], "transition": [[0.9, 0.1], [0, 1]], "mean": [0, 50], "sd": [1, 1]}


def test_a_path_that_underflows_at_once():
    model, y = hj.HMM(hj.Normal(), 2, initial=[1, 0], allowed=[(0, 1)]), [0, 50, 0]
    assert hj.log_likelihood(model, ABSORBING, y) == pytest.approx(-1252.851, abs=1e-3)
    np.testing.assert_allclose(hj.smooth(model, ABSORBING, y)[1], [0.81 / 0.91, 0.1 / 0.91])
    assert hj.viterbi(model, ABSORBING, y).tolist() == [0, 0, 0]
    assert hj.score(model, ABSORBING, y)[0] == pytest.approx((-2 * 0.9 + 1) / 0.91)
    assert np.isfinite(hj.observed_information(model, ABSORBING, y)).all()


def test_a_path_that_underflows_slowly_and_matters_later():
    params, y = ABSORBING | {"mean": [0, 3]}, np.r_[0, np.full(170, 3.0), np.zeros(210)]
    value, filtered = reference.log_forward(params, y)
    assert hj.log_likelihood(NORMAL, params, y) == pytest.approx(value, abs=1e-9)
    np.testing.assert_allclose(hj.filter(NORMAL, params, y), filtered, atol=1e-9)
    assert (hj.sample_paths(NORMAL, params, y, draws=5)[:, 100] == 0).all()


def test_an_outlier_leaves_everything_finite():
    y = np.r_[1e6, Y]
    assert hj.log_likelihood(NORMAL, PARAMS, y) == pytest.approx(reference.log_likelihood(PARAMS, y), rel=1e-14)
    assert np.isfinite(hj.score(NORMAL, PARAMS, y)).all()


def test_impossible_data():
    model, params = hj.HMM(hj.Poisson(), 2), {"initial": [1, 0], "transition": np.eye(2), "rate": [0, 2]}
    assert hj.log_likelihood(model, params, [0, 0, 3]) == -np.inf
    with pytest.raises(hj.InputError, match="row 2 is impossible"):
        hj.smooth(model, params, [0, 0, 3])


def test_the_filter_never_sees_the_future():
    np.testing.assert_array_equal(hj.filter(NORMAL, PARAMS, np.r_[Y, 1e3])[:-1], hj.filter(NORMAL, PARAMS, Y))


def test_a_missing_sequence_adds_nothing():
    assert hj.log_likelihood(NORMAL, PARAMS, [Y, [np.nan] * 3]) == pytest.approx(reference.log_likelihood(PARAMS, Y))


@pytest.mark.parametrize("states", [1, 100])
def test_few_and_many_states(states):
    rng = np.random.default_rng(0)
    model = hj.HMM(hj.Poisson(), states)
    params = {"transition": rng.dirichlet(np.ones(states), states), "rate": np.linspace(1, 200, states)}
    y = hj.simulate(model, params, 60).observations
    value, filtered = reference.log_forward(params, y)
    assert hj.log_likelihood(model, params, y) == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(hj.smooth(model, params, y)[-1], filtered[-1], atol=1e-12)
    up, down = (reference.log_likelihood(params | {"rate": params["rate"] + step}, y) for step in (1e-5, -1e-5))
    assert hj.score(model, params, y)[-states:].sum() == pytest.approx((up - down) / 2e-5, rel=1e-5)


def test_a_million_observations_keep_double_precision():
    y = np.random.default_rng(0).normal(size=10**6)
    same_states = PARAMS | {"mean": [0, 0], "sd": [1, 1]}
    assert hj.log_likelihood(NORMAL, same_states, y) == pytest.approx(-(y @ y + 1e6 * np.log(2 * np.pi)) / 2, abs=1e-5)


def test_batches_equal_single_calls():
    series = hj.simulate(NORMAL, PARAMS, 30, replications=70).observations
    params = PARAMS | {"mean": PARAMS["mean"] + np.linspace(0, 1, 70)[:, None]}
    for call in hj.log_likelihood, hj.score, hj.observed_information:
        np.testing.assert_allclose(
            call(NORMAL, params, series)[69], call(NORMAL, PARAMS | {"mean": [1, 4]}, series[69]), rtol=1e-10
        )


def test_transformations(x64):
    def ours(mean, y=Y):
        return hj.log_likelihood(NORMAL, PARAMS | {"mean": mean}, y)

    def theirs(mean):
        return jnp.log(reference.path_weights(PARAMS | {"mean": mean}, Y)[1].sum())

    mean, means = PARAMS["mean"], np.array([[0.0, 3.0], [1.0, 2.0]])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(ours)))(means), [jax.grad(theirs)(row) for row in means])
    np.testing.assert_allclose(jax.jvp(ours, (mean,), (mean,)), jax.jvp(theirs, (mean,), (mean,)))
    for second in jax.hessian, lambda function: jax.jacrev(jax.jacrev(function)):
        np.testing.assert_allclose(jax.jit(second(ours))(mean), jax.hessian(theirs)(mean))
    # Moving the data is moving the means the other way.
    assert jax.grad(ours, 1)(mean, Y).sum() == pytest.approx(-jax.grad(theirs)(mean).sum())


def test_other_calls_under_jit_and_vmap(x64):
    series = np.stack([Y, Y[::-1]])
    for call in hj.score, hj.observed_information, hj.smooth, hj.viterbi:
        traced = jax.jit(jax.vmap(lambda y, call=call: call(NORMAL, PARAMS, y)))(series)
        np.testing.assert_allclose(traced[1], call(NORMAL, PARAMS, series[1]), atol=1e-12)
    assert jax.jit(lambda x: x + hj.log_likelihood(NORMAL, PARAMS, Y))(0.0) == pytest.approx(
        reference.log_likelihood(PARAMS, Y)
    )
    drawn = jax.jit(lambda params: hj.simulate(NORMAL, params, 9, seed=3).observations)(PARAMS)
    np.testing.assert_allclose(drawn, hj.simulate(NORMAL, PARAMS, 9, seed=3).observations)


def test_only_underflowing_members_of_a_vmap_change_arithmetic(x64):
    params = jax.tree.map(
        lambda value: np.array(value, float), ABSORBING, is_leaf=lambda value: isinstance(value, list)
    )
    series = np.array([[0.0, 50, 0], [0, 1, 0]])
    values, slopes = jax.vmap(jax.value_and_grad(lambda params, y: hj.log_likelihood(NORMAL, params, y)), (None, 0))(
        params, series
    )
    np.testing.assert_allclose(values, [reference.log_likelihood(params, y) for y in series])
    assert all(np.isfinite(slope).all() for slope in slopes.values())


def test_single_precision_tracing_is_refused():
    with pytest.raises(hj.InputError, match="jax_enable_x64"):
        jax.grad(lambda mean: hj.log_likelihood(NORMAL, PARAMS | {"mean": mean}, Y))(jnp.zeros(2))
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sd": [1, 0]}, "positive"),
        ({"transition": [[0.9, 0.2], [0.1, 0.8]]}, "sum to one"),
        ({"mean": [0, 1, 2]}, "shape"),
        ({"means": [0, 1]}, "Did you mean 'mean'"),
        ({"transition": np.eye(2)}, "no single stationary law"),
    ],
)
def test_bad_parameters(change, message):
    with pytest.raises(hj.InputError, match=message):
        hj.log_likelihood(NORMAL, PARAMS | change, Y)
