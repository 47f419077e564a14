"""The ambient families against reference values from independent NumPy code, and against enumeration."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hmmjax as hj
from hmmjax import geometry

A = {"initial": [0.7, 0.3], "intensity": [[0, 1], [2, 0]]}
B = {"initial": [0.5, 0.3, 0.2], "intensity": [[0, 0.6, 0.4], [0.3, 0, 0.9], [0.5, 0.2, 0]]}
STEPS = {"initial": [0.5, 0.3, 0.2], "transition": [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.4, 0.1, 0.5]]}
OFF_MODEL = np.array([0.2, -0.1, 0.3, -0.2, -0.5, -0.2, 0.1, -0.4, 0, -0.3])


def matches(value, reference):
    assert_allclose(value, reference, atol=1e-7, rtol=0)


def cosines(family, params):
    return {name: np.cos(np.radians(angles)) for name, angles in family.angles(params).items()}


def test_reference_values_with_two_states():
    family = geometry.ContinuousFamily(2, 1.0)
    theta, expected = family.embed(A), geometry.expected_statistics(A, 1.0)
    matches(family.normaliser(theta), 1.51082562)
    matches(expected.time, [0.67722459, 0.32277541])
    matches(expected.jumps, [[0, 0.67722459], [0.64555082, 0]])
    matches(np.linalg.eigvalsh(family.covariance(theta)), [0.02917156, 0.11802696, 0.35206949, 0.73509866])
    matches(family.information(A, "tau")[1, 2:], [-0.15480220, 0.14590384])  # the slope of the time in the log-rates
    matches(cosines(family, A)["tau"], [0.93577443, 0])
    matches(family.information(A, "stationary"), np.array([[8, -2], [-2, 8]]) / 9)


def test_reference_values_with_three_states():
    family = geometry.ContinuousFamily(3, 2.0)
    matches(family.normaliser(family.embed(B)), -2.08917438)
    matches(np.linalg.det(geometry.expected_information(B, 2.0)[:2, :2]), 100 / 3)
    matches(geometry.expected_statistics(B, 2.0).time, [0.72248112, 0.53408927, 0.74342961])
    matches(family.to_orthogonal(B)[0], np.array([33, 25, 51]) / 109)
    matches(cosines(family, B)["tau"], [0.94288804, 0.93016535, 0, 0])
    path = geometry.read_paths({"t": [0, 0.5, 1.2, 2], "s": [1, 2, 3, 3]}, 3, time="t").statistics()
    matches(geometry.log_likelihood(B, path, dominated=True), 1.88927897)
    matches(geometry.log_likelihood(B, path), -3.20933332)
    matches(family.flatten(path) @ family.embed(B) - family.normaliser(family.embed(B)), 1.88927897)
    bridge = geometry.expected_statistics(B, 2.0, ends=(0, 1))
    matches([bridge.time[2], bridge.jumps[0, 1]], [0.23453017, 1.04481323])
    matches(family.normaliser(OFF_MODEL), -0.57811512)


@pytest.mark.parametrize("horizon", [0.05, 2.0, 5000.0])
def test_which_blocks_are_orthogonal(horizon):
    family = geometry.ContinuousFamily(3, horizon)
    found = cosines(family, B)
    assert max(found[name].max() for name in ("mixed", "model", "orthogonal")) < 1e-6
    assert min(found[name].max() for name in ("natural", "tau", "occupation")) > 0.05
    assert_allclose(family.information(B), geometry.expected_information(B, horizon), atol=1e-8 * (1 + horizon))
    sizes = {"ambient": 10, "leaf": 4, "model": 8, "leaf in model": 2, "stationary": 6, "leaf in stationary": 0}
    assert family.dimensions(B) == sizes | {"equal rates": 3}


@pytest.mark.parametrize(
    ("family", "params"), [(geometry.ContinuousFamily(3, 2.0), B), (geometry.DiscreteFamily(3, 4), STEPS)]
)
def test_coordinates_convert_both_ways(family, params):
    assert_allclose(family.from_mixed(family.to_mixed(OFF_MODEL)), OFF_MODEL, atol=1e-9)
    assert_allclose(family.from_mean(family.mean(OFF_MODEL)), OFF_MODEL, atol=1e-9)
    back, moves = family.from_orthogonal(*family.to_orthogonal(params))[family.moves], ~np.eye(3, dtype=bool)
    assert_allclose(back[moves], np.array(params[family.moves])[moves], rtol=1e-9)
    with pytest.raises(hj.InputError, match="No law of the family"):
        family.from_mixed(OFF_MODEL)


def test_tau_moves_along_the_model_to_first_order():
    family = geometry.ContinuousFamily(3, 2.0)
    near = B | {"intensity": np.array(B["intensity"]) * np.exp(1e-4 * np.arange(3))}
    change = family.to_tau(family.embed(near), B) - family.to_tau(family.embed(B), B)
    assert np.abs(change[:4]).max() < 1e-7 < np.abs(family.embed(near) - family.embed(B))[:4].max() / 100
    assert_allclose(family.from_tau(family.to_tau(OFF_MODEL, B), B), OFF_MODEL, atol=1e-14)


def test_discrete_time_against_all_paths():
    family, paths = geometry.DiscreteFamily(3, 4), np.array(list(product(range(3), repeat=5)))
    seen = np.eye(3)[paths][..., :2]
    moves = np.einsum("pti,ptj->pij", seen[:, :-1], seen[:, 1:]).reshape(-1, 4)
    statistics = np.c_[seen[:, 0], seen[:, 1:-1].sum(1), seen[:, -1], moves]
    law = np.array(STEPS["initial"])[paths[:, 0]] * np.array(STEPS["transition"])[paths[:, :-1], paths[:, 1:]].prod(1)
    theta = family.embed(STEPS)
    assert_allclose(np.exp(statistics @ theta - family.normaliser(theta)) / 3**5, law)
    assert_allclose(family.covariance(theta), np.cov(statistics.T, aweights=law, bias=True), atol=1e-12)
    sizes = {"ambient": 10, "leaf": 6, "model": 8, "leaf in model": 4, "stationary": 6, "leaf in stationary": 2}
    assert family.dimensions(STEPS) == sizes
    assert geometry.DiscreteFamily(3, 1).dimensions(STEPS)["ambient"] == 8
    assert max(cosines(family, STEPS)[name].max() for name in ("mixed", "model", "orthogonal")) < 1e-7


def test_the_command(cli):
    chain = '{"initial": [0.7, 0.3], "intensity": [[0, 1], [2, 0]]}'
    matches(cli("geometry", "--params", chain, "--horizon", 1, "--json")["normaliser"], 1.51082562)
    assert "no zero" in cli("geometry", "--params", chain.replace("2", "0"), "--horizon", 1, fails=True)
