"""The information in a partition, spectral estimators, and the choice of bins."""

import numpy as np
import pytest

import hmmjax as hj
from hmmjax.estimation.spectral import from_triples, on_simplex
from tests.reference import stationary, within_binomial
from tests.semiparametric.test_histograms import LAWS, MIXTURE, data_2

OPEN = hj.Mixture(hj.Repeated(hj.Histogram()), 2)


@pytest.mark.parametrize(
    ("partition", "expected"), [("regular", [0.3835, 0.9164, 1.091, 1.144]), ("quantile", [0.130, 0.820, 1.071, 1.129])]
)
def test_the_information_of_data_2(partition, expected):
    table = hj.information_growth([0.3, 0.7], LAWS, most_bins=16, partition=partition)
    np.testing.assert_allclose(table["information"], expected, atol=6e-4)


@pytest.mark.parametrize("seed", range(3))
def test_information_never_falls_on_nested_partitions(seed):
    rng = np.random.default_rng(seed)
    weight, laws = rng.uniform(0.1, 0.9), [f"beta({a:.2f}, {b:.2f})" for a, b in rng.uniform(0.5, 6, (2, 2))]
    shared, separate = (
        hj.information_growth([weight, 1 - weight], laws, most_bins=16, shared=shared)["information"]
        for shared in (True, False)
    )
    assert shared.is_monotonic_increasing and shared.iloc[-1] <= 1 / (weight * (1 - weight))
    np.testing.assert_allclose(separate, shared, atol=1e-7)  # By symmetry, differences between laws are orthogonal.


def test_a_partition_that_is_not_admissible():
    table = hj.information_growth([0.35, 0.65], ["norm(0.5, 0.1)", "uniform()"], most_bins=4, partition="regular")
    assert table["admissible"].tolist() == [False, True] and table["information"].tolist() == pytest.approx(
        [0, 0.185], abs=1e-3
    )


@pytest.mark.parametrize("states", [2, 3, 4])
@pytest.mark.parametrize("is_chain", [False, True])
def test_spectral_estimates_are_exact_on_population_tables(states, is_chain):
    rng = np.random.default_rng(states)
    laws, transition = rng.dirichlet(np.ones(6), states), (rng.dirichlet(np.ones(states), states) + np.eye(states)) / 2
    weight, moves = stationary(transition), transition if is_chain else np.eye(states)
    found, is_real = from_triples(
        np.einsum("i,ij,jk,ia,jb,kc->abc", weight, moves, moves, laws, laws, laws), states, is_chain
    )
    order = np.abs(found["probability"] - laws[:, None]).sum(2).argmin(1)
    chain = found["transition"][np.ix_(order, order)] if is_chain else found["weight"][order]
    assert is_real and np.allclose(found["probability"][order], laws, rtol=0, atol=1e-10)
    np.testing.assert_allclose(chain, transition if is_chain else weight, atol=1e-10)


def test_projection_on_the_simplex():
    np.testing.assert_allclose(
        on_simplex(np.array([[0.8, 0.6, -0.3], [0.2, 0.3, 0.5]])), [[0.6, 0.4, 0], [0.2, 0.3, 0.5]]
    )


def test_spectral_estimates_from_data_and_as_starts():
    rows = data_2(20_000)
    for shared in True, False:
        found = hj.spectral(hj.Mixture(hj.Repeated(hj.Histogram(4), shared=shared), 2), rows)
        assert found.params["weight"][0] == pytest.approx(0.3, abs=0.03)
    start = hj.spectral(MIXTURE, rows[:300]).params
    assert hj.fit(MIXTURE, rows[:300], starts=start).log_likelihood == pytest.approx(
        hj.fit(MIXTURE, rows[:300]).log_likelihood
    )

    params = {"transition": [[0.9, 0.1], [0.2, 0.8]], "mean": [0, 2], "sd": [1, 1]}
    y = hj.simulate(hj.HMM(hj.Normal(), 2), params, 70_000).observations
    np.testing.assert_allclose(
        hj.spectral(hj.HMM(hj.Histogram(), 2), y).params["transition"], params["transition"], atol=0.03
    )


@pytest.mark.parametrize("model", [MIXTURE, hj.HMM(hj.Histogram(4), 2)])
def test_the_rank_test_holds_its_level(model):
    batch = np.random.default_rng(0).random((500, 200, 3)[: 2 + model.emission.event_axes])
    assert within_binomial((hj.spectral(model, batch).rank.pvalue <= 0.1).sum(), 500, 0.1)


def narrow_classes(count):
    """Two classes that alternate on the eighths of [0, 1], so that four equal bins tell little."""
    rng = np.random.default_rng(0)
    cells = np.where(
        rng.random((count, 1)) < 0.3,
        *(
            rng.choice(8, (count, 3), p=law)
            for law in (np.array([9, 1, 8, 1, 5, 0, 4, 0]) / 28, np.array([0, 4, 0, 5, 1, 8, 1, 9]) / 28)
        ),
    )
    return (cells + rng.random((count, 3))) / 8


@pytest.mark.parametrize("method", ["split", "bootstrap"])
def test_the_choice_finds_the_partition_that_tells_the_classes_apart(method):
    model = hj.Mixture(hj.Repeated(hj.Histogram(partition="regular", range=(0, 1))), 2)
    choice = hj.select_bins(model, narrow_classes(300), method=method, splits=32, candidates=[4, 8])
    assert choice.bins == 8 and choice.table["bins"].tolist() == [4, 8] and "Use 8 bins" in str(choice)


def test_fit_chooses_by_default_and_breakpoints_are_among_the_quantiles():
    rows = data_2(90)
    assert hj.fit(OPEN, rows, starts=2).params["probability"].shape == (2, hj.select_bins(OPEN, rows).bins)
    edges = hj.select_bins(OPEN, rows, breakpoints=True).model.emission.emission.edges
    assert len(edges) >= 5 and np.isin(edges, rows).all()


def test_an_hmm_chooses_on_blocks_and_recovers_its_transitions():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=380) + 3 * (np.cumsum(rng.random(380) < 0.1) % 2)
    fit = hj.fit(hj.HMM(hj.Histogram(), 2), y, starts=2)
    np.testing.assert_allclose(fit.params["transition"], [[0.9, 0.1], [0.1, 0.9]], atol=0.05)


def test_a_study_with_true_densities():
    config = {
        "replications": 40,
        "length": 90,
        "model": {"kind": "mixture", "family": "histogram", "states": 2, "measurements": 3},
        "params": {"weight": [0.7, 0.3], "density": ["norm(4, 1)", "20 * expon() + norm(200, 1)"]},
        "procedures": [
            {"kind": "fit", "model": {"bins": 4}, "quantities": ["weight[0]"], "starts": 1},
            {"kind": "bins", "splits": 2, "starts": 1},
            {"kind": "spectral"},
        ],
    }
    summary = hj.run_study(config, progress=False).summary
    assert (summary["true"] == 0.3).all() and (summary["rmse"] < 0.08).all() and not summary["failed"].any()
