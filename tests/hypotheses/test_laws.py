import numpy as np
import pytest
from scipy import stats

from hmmjax.hypotheses import laws

V3 = np.array([[1.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 1.0]])


def test_orthant_weights():
    np.testing.assert_allclose(laws.orthant_weights(V3[:2, :2]), [1 / 6, 1 / 2, 1 / 3])
    np.testing.assert_allclose(laws.orthant_weights(V3), [0.078126, 0.341556, 0.421874, 0.158444], atol=1e-6)


@pytest.mark.parametrize("size", [4, 8])
def test_simulated_weights_of_independent_coordinates_are_binomial(size):
    np.testing.assert_allclose(
        laws.orthant_weights(np.eye(size)), stats.binom.pmf(range(size + 1), size, 0.5), atol=0.005
    )


@pytest.mark.parametrize(("correlation", "size"), [(0.8, 0.08815), (0.5, 0.07154), (-0.5, 0.0283)])
def test_a_nuisance_bound_changes_the_size_of_the_half_half_rule(correlation, size):
    tested, nuisance = np.linalg.cholesky([[1, correlation], [correlation, 1]])[:, None]
    law = laws.cone_law(tested, tested[:0], tested, nuisance)
    assert law.tail(2.705543) == pytest.approx(size, abs=1e-3)


def test_closed_forms_agree_with_the_simulated_cones():
    rows, none = np.linalg.cholesky(np.pad(V3, (0, 1)) + np.diag([0, 0, 0, 1]))[:3], np.zeros((0, 4))
    irrelevant = np.eye(4)[3:]
    for equalities, inequalities, tested in (rows, none, rows[:2]), (rows[:1], rows[1:], none):
        exact, simulated = (laws.cone_law(equalities, inequalities, tested, walls) for walls in (none, irrelevant))
        assert isinstance(exact, laws.ChiBarSquare) and simulated.tail(4.0) == pytest.approx(exact.tail(4.0), abs=2e-3)


def test_weighted_chi_square():
    assert laws.weighted_chi_square(np.array([2.0])).tail(5.0) == pytest.approx(stats.chi2.sf(2.5, 1))
    # Pairs of equal weights are exponential variables, here of means 2 and 6.
    exact = (6 * np.exp(-20 / 6) - 2 * np.exp(-20 / 2)) / 4
    assert laws.weighted_chi_square(np.array([1.0, 1, 3, 3])).tail(20.0) == pytest.approx(exact, rel=0.01)
