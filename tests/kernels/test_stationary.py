import numpy as np
import pytest

import hmmjax as hj
from tests import reference


@pytest.mark.parametrize("states", [1, 2, 3, 20])
def test_against_a_linear_solve(states):
    transitions = np.random.default_rng(states).dirichlet(np.ones(states), (5, states))
    np.testing.assert_allclose(hj.stationary(transitions), [reference.stationary(each) for each in transitions])


def test_transient_states_get_exact_zeros():
    assert hj.stationary([[0.5, 0, 0.5], [0, 0.3, 0.7], [0, 0, 1]]).tolist() == [0, 0, 1]


def test_tiny_probabilities_keep_their_digits():
    law = hj.stationary([[1, 1e-30, 0], [2e-30, 1, 1e-40], [0, 0.5, 0.5]])
    np.testing.assert_allclose(law, [2 / 3, 1 / 3, 2e-40 / 3], rtol=1e-14)
