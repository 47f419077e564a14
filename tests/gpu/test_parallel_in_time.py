"""The associative scan, forced onto the CPU, against sums over paths and the sequential recursions."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hmmjax as hj
from hmmjax.kernels import parallel_in_time
from hmmjax.kernels.arithmetic import LOGARITHMIC, SCALED
from hmmjax.kernels.forward_backward import forward, gradient
from hmmjax.kernels.rows import Rows
from tests import reference

STRUCTURE = hj.HMM(hj.Poisson(), 2, initial="free").structure
DENSITY = STRUCTURE.boundary_density
INSIDE = {"transition": [[0.8, 0.2], [0.3, 0.7]], "initial": [0.4, 0.6], "rate": [1.0, 4.0]}
ON_BOUNDARIES = {"transition": [[0.5, 0.5], [0.0, 1.0]], "initial": [1.0, 0.0], "rate": [0.0, 4.0]}

pytestmark = pytest.mark.usefixtures("x64")


@jax.jit
def parallel(trellis, rows):
    value, *derivatives = parallel_in_time.passes(DENSITY, trellis, rows, with_occupancy=True)
    return value, tuple(derivatives), np.zeros(value.shape, bool)


def trellis_of(*params):
    return STRUCTURE.trellis(np.concatenate([STRUCTURE.layout.flatten(each)[0] for each in params]).T)


@partial(jax.jit, static_argnums=2)
def sequential(trellis, rows, arithmetic=SCALED):
    result = forward(DENSITY, trellis, rows, arithmetic)
    return (
        result.log_likelihood,
        gradient(DENSITY, trellis, result.trace, rows, arithmetic, with_occupancy=True),
        result.inexact,
    )


def assert_same(found, expected, rtol=1e-11):
    jax.tree.map(partial(assert_allclose, rtol=rtol, atol=1e-11), found, expected)


def constant(y):
    return reference.special.gammaln(np.nan_to_num(y) + 1).sum()


def test_sequences_missing_values_zeros_and_unused_rows():
    y, first = np.array([0, 0, np.nan, 3, 5, 0, 2, 99, 99]), np.arange(9) == 5
    rows = Rows(np.tile(y[:, None], 2), np.tile(first[:, None], 2), np.int64(7))
    trellis = trellis_of(INSIDE, ON_BOUNDARIES)
    value, slopes, _ = parallel(trellis, rows)
    for lane, params in enumerate((INSIDE, ON_BOUNDARIES)):
        params = {name: np.array(each) for name, each in params.items()}
        by_paths = sum(np.log(reference.path_weights(params, part)[1].sum()) for part in (y[:5], y[5:7]))
        assert value[lane] - constant(y[:7]) == pytest.approx(by_paths, rel=1e-13)
    assert_same(slopes, sequential(trellis, rows)[1])
    assert parallel(trellis, rows._replace(values=rows.values + 1))[0][1] == -np.inf


def test_a_state_that_underflows_and_matters_later():
    """The first rows make state 0 less likely than 1e-308, and the later ones can only be explained by it."""
    params = {"transition": [[0.9, 0.1], [0.0, 1.0]], "initial": [1.0, 0.0], "rate": [1.0, 300.0]}
    y = np.r_[1, [300.0] * 3, [1.0] * 28]
    trellis, rows = trellis_of(params), Rows(y[:, None])
    value, slopes, _ = parallel(trellis, rows)
    assert sequential(trellis, rows)[2].all()
    assert value[0] - constant(y) == pytest.approx(reference.log_likelihood(params, y), rel=1e-13)
    assert_same(slopes, sequential(trellis, rows, LOGARITHMIC)[1], rtol=1e-9)


def test_moves_that_vary_by_row():
    rng = np.random.default_rng(0)
    trellis = trellis_of(INSIDE)._replace(transition=rng.random((6, 2, 2, 1)))
    rows = Rows(rng.poisson(2, (6, 1)).astype(float), None, np.int64(5))
    assert_same(parallel(trellis, rows)[:2], sequential(trellis, rows)[:2])


def test_second_derivatives_at_zeros_are_the_sequential_ones():
    rows, theta = Rows(np.array([[0.0], [0], [3], [0], [2]])), STRUCTURE.layout.flatten(ON_BOUNDARIES)[0].T

    def curvature(passes):
        return jax.jit(
            lambda: jax.jvp(lambda x: passes(STRUCTURE.trellis(x), rows)[1], (theta,), (theta * 0 + 1,))[1]
        )()

    assert_same(curvature(parallel_in_time.with_tangents_of(sequential, parallel)), curvature(sequential))
