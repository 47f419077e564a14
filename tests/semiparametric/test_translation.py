import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import hmmjax as hj
from hmmjax.semiparametric.contrast import Contrast
from hmmjax.semiparametric.pairs import HALF, NODES, Blocks, consecutive, tables_of

TRANSITION, SHIFT = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([0.0, 2.0])
NOISE = stats.gamma(2, scale=0.6)
FIXTURE = Path(__file__).parent / "version_1" / "translation.json"


def draws(length, replications=None, transition=TRANSITION, shift=SHIFT, noise=NOISE):
    states = len(shift)
    params = {"transition": transition, "mean": shift, "sd": np.ones(states)}
    path = hj.simulate(hj.HMM(hj.Normal(), states), params, length, replications=replications).states
    return np.asarray(shift)[path] + noise.rvs(path.shape, random_state=1)


@pytest.fixture(scope="module")
def y():
    return draws(1500)


@pytest.fixture(scope="module")
def fit(y):
    return hj.fit_translation(y, draws=99)


def test_the_population_contrast_vanishes_at_the_truth_and_not_nearby():
    transition, shift = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]]), np.array([0.0, 2.0, 5.0])
    initial, s, t = np.array([0.5, 0.3, 0.2]), np.r_[0, NODES[HALF:]], np.r_[0, NODES]
    waves = [np.exp(1j * np.outer(each, shift)) / (1 - 0.6j * each[:, None]) ** 2 for each in (s, t)]
    tables = tables_of(waves[0] @ (initial[:, None] * transition) @ waves[1].T)

    def contrast(**changes):
        params = {"transition": transition, "initial": initial, "shift": shift} | changes
        parts = [part[..., None] for part in (*tables, np.full(HALF, 1 / HALF))]
        errors = Contrast(3).residuals({k: v[..., None] for k, v in params.items()}, *parts)
        return (np.abs(errors) ** 2).sum()

    assert contrast() < 1e-30
    assert contrast(shift=shift * 1.02) > 1e-6 and contrast(transition=0.98 * transition + 0.02 * np.eye(3)) > 1e-6


def test_the_characteristic_function_skips_gaps_and_the_ends_of_sequences():
    values, first = np.array([0.3, 1.0, np.nan, 2.0, -1.0, 0.5, 0.1]), np.arange(7) % 5 == 0
    pairs = consecutive(values, first)
    assert pairs.T.tolist() == [[0.3, 1.0], [2.0, -1.0], [0.5, 0.1]]
    s, t, tables = NODES[HALF + 2], NODES[3], Blocks(pairs, 2).tables
    expected = np.exp(1j * (s * pairs[0] + t * pairs[1])).mean() / np.exp(1j * (pairs.T * [s, t])).mean(0).prod()
    assert tables.joint[2, 3] / tables.product[2, 3] == pytest.approx(expected)


def test_the_error_falls_like_root_n_and_intervals_cover():
    config = {
        "replications": 60,
        "length": 1000,
        "model": {"family": "normal", "states": 2},
        "params": {"transition": TRANSITION.tolist(), "density": ["laplace(0, 0.7)", "laplace(2, 0.7)"]},
        "grid": {"length": [1000, 9000]},
        "procedures": [{"kind": "translation", "draws": 59, "level": 0.9}],
    }
    summary = hj.run_study(config, progress=False).summary
    assert summary["true"].tolist() == [0.2, 0.3, 2.0] * 2 and not summary["failed"].any()
    short, long = summary["rmse"].to_numpy().reshape(2, 3)
    assert np.log(long / short).mean() / np.log(9) == pytest.approx(-0.5, abs=0.12)
    assert summary["coverage"].mean() == pytest.approx(0.9, abs=0.07)


def test_units_do_not_matter(y, fit):
    other = hj.fit_translation(1e9 + 1e4 * y, draws=99)
    np.testing.assert_allclose(other.params["transition"], fit.params["transition"], atol=1e-5)
    np.testing.assert_allclose(other.confint()["shift"], 1e4 * fit.confint()["shift"], rtol=1e-3)


def test_noise_without_a_mean():
    fit = hj.fit_translation(draws(1500, noise=stats.cauchy(scale=0.5)), draws=99)
    assert abs(fit.params["shift"][1] - 2) < 3 * fit.stderr["shift"][1] < 0.25


def test_three_states_in_short_sequences_that_start_far_from_stationarity():
    transition = np.array([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
    generator, path = np.random.default_rng(0), [np.zeros(1500, int)]
    for _ in range(4):
        path.append((generator.random((1500, 1)) > transition.cumsum(1)[path[-1]]).sum(1))
    values = np.array([0.0, 2.0, 5.0])[np.array(path).T] + NOISE.rvs((1500, 5), random_state=0)
    fit = hj.fit_translation(list(values), 3, draws=39, starts=12)
    assert (np.abs(fit.params["transition"] - transition) < 4 * fit.stderr["transition"]).all()
    np.testing.assert_allclose(fit.params["shift"], [0, 2, 5], atol=0.15)


def test_the_noise_density_is_near_the_true_one(fit):
    grid = np.linspace(-3, 9, 601)
    density = fit.noise_density(grid, components=3)
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert np.trapezoid(np.abs(density - NOISE.pdf(grid)), grid) < 0.2  # The nearest single normal is 0.35 away.


def test_states_that_differ_in_spread_are_flagged():
    params = {"transition": [[0.9, 0.1], [0.1, 0.9]], "mean": [0, 3], "sd": [0.5, 2.0]}
    with pytest.warns(UserWarning, match="rejected"):
        hj.fit_translation(hj.simulate(hj.HMM(hj.Normal(), 2), params, 1500).observations, draws=199)


def test_refusals(y):
    for data, options, message in [
        (np.random.default_rng(0).permutation(y), {}, "too little dependence"),
        (y[:50], {}, "100 observed pairs"),
        (np.ones(500), {}, "values that vary"),
        (y, {"block": 500}, "20 blocks"),
        (y, {"states": 6}, "limit of 5"),
        (y, {"frequency": 0}, "positive"),
    ]:
        with pytest.raises(hj.InputError, match=message):
            hj.fit_translation(data, **options)
    fits = hj.fit_translation(np.stack([y, np.r_[np.inf, y[1:]]]), draws=39)
    assert [each.status for each in fits] == ["converged", "invalid_data"] and np.isnan(fits[1].params["shift"]).all()


def test_command_line_and_files(cli, y, fit):
    np.savetxt("y.csv", y, header="y", comments="")
    record = cli("translation", "y.csv", "--draws", 99, "--out", "fit.json", "--json")
    np.testing.assert_allclose(record["intervals"]["shift"], fit.confint()["shift"])
    assert cli("translation", "fit.json").strip() == str(fit)
    assert hj.load(FIXTURE).params["shift"][1] == pytest.approx(2, abs=0.3)
    Path("cut.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | {"shifts": [[0, 1]]}))
    assert "damaged" in cli("translation", "cut.json", fails=True)
