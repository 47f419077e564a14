"""The matrix exponential against SciPy, closed forms and finite differences."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from hmmjax.kernels import exponential
from hmmjax.models.parameters import balanced

pytestmark = pytest.mark.usefixtures("x64")

RATES = np.array([[0, 0.6, 0, 0.4], [0.3, 0, 0.9, 0.1], [0, 0.2, 0, 0.5], [0, 0, 0, 0]])


@jax.jit
def own(rates, gap):
    return exponential.transitions(rates[..., None], jnp.full(1, gap))[..., 0]


@jax.jit
def shared(rates, gap):
    return exponential.shared_transitions(*exponential.shared_powers(rates[..., None]), jnp.full((1, 1), gap))[
        ..., 0, 0
    ]


both = pytest.mark.parametrize("expm", [own, shared], ids=["own", "shared"])


@both
def test_agrees_with_scipy(expm):
    for gap in 0.0, 1e-9, 0.3, 12.0, 200.0:
        assert_allclose(expm(RATES, gap), linalg.expm(gap * balanced(RATES)), atol=2e-14, rtol=0)
    assert_allclose(expm(0 * RATES, 5.0), np.eye(4), atol=1e-15)


@both
def test_very_long_gaps_give_the_stationary_law_and_its_derivative(expm):
    rates = np.zeros((4, 4))
    rates[0, 1], rates[1, 0] = 1, 2
    for gap in 1e6, 1e15, 1e200:
        assert_allclose(expm(rates, gap)[:2, :2], [[2 / 3, 1 / 3]] * 2, rtol=1e-13)
        slope = jax.grad(lambda rates: expm(rates, gap)[0, 0])(rates)  # noqa: B023
        assert_allclose([slope[0, 1], slope[1, 0]], [-2 / 9, 1 / 9], rtol=1e-11)


@both
def test_stiff_generators_keep_the_digits_of_small_entries(expm):
    fast, slow, gap = 1e9, 1e-7, 3.0
    rates = np.zeros((4, 4))
    rates[0, 1], rates[1, 2] = fast, slow
    moves = expm(rates, gap)
    assert_allclose(moves[1, 2], -math.expm1(-slow * gap), rtol=1e-12)
    assert_allclose(moves[0, 1], fast / (fast - slow) * math.exp(-slow * gap), rtol=1e-12)


@both
def test_a_defective_chain_gives_poisson_probabilities(expm):
    for gap in 1e-4, 2.0, 300.0:
        assert_allclose(expm(np.eye(14, k=1), gap)[0, :13], stats.poisson.pmf(range(13), gap), rtol=1e-11)


@both
def test_derivatives_in_both_modes_and_of_second_order(expm):
    rng = np.random.default_rng(0)
    weights, direction = rng.normal(size=(4, 4)), rng.random((4, 4))

    @jax.jit
    def slopes(rates, gap):
        def value(rates):
            return (weights * expm(rates, gap)).sum()

        return jax.jvp(value, (rates,), (direction,))[1], *jax.jvp(jax.grad(value), (rates,), (direction,))

    for gap in 0.7, 90.0:
        forward, reverse, second = slopes(RATES / 10, gap)
        exact = (weights * linalg.expm_frechet(gap * balanced(RATES / 10), gap * balanced(direction))[1]).sum()
        assert_allclose([forward, (reverse * direction).sum()], exact, rtol=1e-10)
        difference = (
            slopes(RATES / 10 + 1e-7 * direction, gap)[1] - slopes(RATES / 10 - 1e-7 * direction, gap)[1]
        ) / 2e-7
        assert_allclose(second, difference, atol=1e-6 * np.abs(second).max())


def test_occupation_is_the_integral():
    block = np.block([[balanced(RATES), np.eye(4)], [np.zeros((4, 8))]])
    assert_allclose(jax.jit(exponential.occupation)(RATES, 7.0), linalg.expm(7 * block)[:4, 4:], rtol=1e-12, atol=1e-15)
