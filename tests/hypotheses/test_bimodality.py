import jax
import numpy as np
import pytest
from scipy import optimize, stats

import hmmjax as hj
from hmmjax.kernels.bimodality import bimodality
from tests import reference

TIED = hj.HMM(hj.Normal(), 2, constraints="sd[0] = sd[1]")


def margin(weight, mean, sd):
    return np.asarray(jax.jit(bimodality)(np.array([weight, 1 - weight]), np.array(mean, float), np.array(sd, float)))


@pytest.mark.parametrize(("mean", "sd", "ends"), [(3, 1, (0.193215, 0.806785)), (4, 2, (0.160642, 0.904078))])
def test_the_ends_of_the_bimodal_range(x64, mean, sd, ends):
    assert [margin(weight, [0, mean], [1, sd]) for weight in ends] == pytest.approx([0, 0], abs=1e-5)


def test_the_sign_agrees_with_counting_modes(x64):
    rng = np.random.default_rng(0)
    weight, mean, sd = rng.uniform(0.02, 0.98, 500), rng.normal(0, 2, (2, 500)), rng.lognormal(0, 0.6, (2, 500))
    grid = np.linspace(mean.min(0) - 0.1, mean.max(0) + 0.1, 4000)
    density = weight * stats.norm.pdf(grid, mean[0], sd[0]) + (1 - weight) * stats.norm.pdf(grid, mean[1], sd[1])
    modes = (np.diff(np.sign(np.diff(density, axis=0)), axis=0) < 0).sum(0)
    np.testing.assert_array_equal(margin(weight, mean, sd) > 0, modes == 2)


def test_the_null_fit_is_the_best_on_the_closed_form_boundary():
    params = {"transition": [[0.9, 0.1], [0.2, 0.8]], "mean": [0, 3.2], "sd": [1, 1]}
    y = hj.simulate(TIED, params, 150).observations
    result = hj.lrt(hj.fit(TIED, y), "unimodal")

    def loss(point, side):
        leave, low, sd, half = point
        root = np.sqrt(half**2 - 1)
        odds = np.exp(side * (2 * np.log(half - root) + 2 * half * root))
        moves = leave * np.array([1, odds]) / (1 + odds)
        transition = [[1 - moves[0], moves[0]], [moves[1], 1 - moves[1]]]
        return -reference.log_likelihood(
            {"transition": transition, "mean": [low, low + 2 * half * sd], "sd": [sd] * 2}, y
        )

    bounds = [(0.01, 0.99), (-2, 2), (0.3, 3), (1, 3)]
    best = min(optimize.minimize(loss, [0.3, 0, 1.1, 1.3], side, bounds=bounds).fun for side in (-1, 1))
    assert result.statistic > 0.5 and result.null_fit.log_likelihood == pytest.approx(-best, abs=1e-4)
