from functools import cache
from itertools import product

import jax
import numpy as np
import pytest
from scipy import special, stats

import hmmjax as hj
from hmmjax.semiparametric.hypergeometric import saddle

TINY = np.random.default_rng(3).normal(size=(8, 3)) + np.array([0, 0, 0, 1, 1, 2, 2, 2])[:, None]


def individuals(count, seed=0):
    generator = np.random.default_rng(seed)
    is_low = generator.random((count, 1)) < 0.3
    return np.where(is_low, generator.beta(1, 2, (count, 3)), generator.beta(5, 3, (count, 3)))


def test_the_conditional_likelihood_is_the_noncentral_hypergeometric_law(x64):
    cases = [(5, 7, 6, 2, 0.4), (1, 1, 1, 0, 3.0), (0, 9, 4, 0, 1.0), (40, 25, 32, 31, 5.0), (3, 60, 31, 0, -40.0)]
    cases += [(24, 24, 24, 13, 0.1), (30, 30, 30, 30, 25.0), (900, 2100, 1500, 620, 1.1)]
    first, second, total, left, log_odds = np.array(cases, float).T
    logits = np.stack([log_odds + 0.7, np.full(len(cases), 0.7)])
    log_normaliser = jax.jit(saddle)(np.stack([first, second]), total, logits).log_normaliser
    arrangements = np.log(special.comb(first, left, exact=False)), special.gammaln(second + 1)
    arrangements = (
        arrangements[0] + arrangements[1] - special.gammaln([total - left + 1, second - total + left + 1]).sum(0)
    )
    mass = np.exp(arrangements + left * logits[0] + (total - left) * logits[1] - log_normaliser)
    expected = stats.nchypergeom_fisher.pmf(left, first + second, first, total, np.exp(log_odds))
    np.testing.assert_allclose(mass, expected, rtol=1e-7)


def test_the_normaliser_of_three_states_is_a_convolution(x64):
    sizes, logits = np.array([14, 30, 9]), np.array([-2.0, 0.5, 3.0])
    terms = [
        special.comb(size, np.arange(size + 1)) * np.exp(np.arange(size + 1) * x)
        for size, x in zip(sizes, logits, strict=True)
    ]
    totals = np.arange(1.0, 53)
    found = jax.jit(saddle)(1.0 * sizes[:, None], totals, logits[:, None] + 0 * totals).log_normaliser
    np.testing.assert_allclose(found, np.log(np.convolve(np.convolve(*terms[:2]), terms[2]))[1:-1], atol=1e-8)


def smaller_state_law(values, depth, concentration, conditional):
    """The posterior of the smaller state's size, from all labellings and by quadrature at each node."""
    leaves = (2**depth * (stats.rankdata(values).reshape(values.shape) - 1) // values.size).astype(int)

    @cache
    def evidence(level, sizes, left):
        alpha = concentration * (level + 1) ** 2
        if not conditional:
            terms = (special.betaln(alpha + c, alpha + n - c) for n, c in zip(sizes, left, strict=True))
            return np.exp(sum(terms) - 2 * special.betaln(alpha, alpha))
        lower = special.logit(stats.beta.ppf((np.arange(40) + 0.5) / 80, alpha, alpha))
        gaps = np.subtract.outer(*[np.r_[lower, -lower]] * 2).reshape(-1, 1)
        possible = np.arange(sum(left) + 1)
        counts = special.comb(sizes[0], possible) * special.comb(sizes[1], sum(left) - possible)
        return np.exp(-special.logsumexp(gaps * (possible - left[0]), b=counts, axis=1)).mean()

    law = np.zeros(len(values) // 2 + 1)
    for labels in map(np.array, product((0, 1), repeat=len(values))):
        mass = special.beta(1 + labels.sum(), 1 + len(labels) - labels.sum())
        for level in range(depth):
            for node in range(2**level):
                children = [leaves[labels == state] >> depth - level - 1 for state in (0, 1)]
                sizes = tuple(np.sum(each >> 1 == node) for each in children)
                mass *= evidence(level, sizes, tuple(np.sum(each == 2 * node) for each in children))
        law[min(labels.sum(), len(labels) - labels.sum())] += mass
    return law / law.sum()


@pytest.mark.parametrize("concentration", [0.1, 3.0])
def test_the_conditional_sampler_agrees_with_enumeration(concentration):
    posterior = hj.sample_polya_tree(TINY, concentration=concentration, draws=2000)
    found = np.bincount(posterior.run.visits.min(2).ravel(), minlength=5) / 8000
    np.testing.assert_allclose(found, smaller_state_law(TINY, 3, concentration, True), atol=0.025)


@pytest.fixture(scope="module")
def posterior():
    return hj.sample_polya_tree(individuals(500))


def test_weights_and_densities_are_recovered(posterior):
    assert posterior.converged and abs(posterior.params["weight"][0] - 0.3) < 2.5 * posterior.stderr["weight"][0] < 0.15
    edges, bands = posterior.model.emission.emission.known_edges, hj.densities(posterior)
    true = np.concatenate([np.diff(stats.beta.cdf(edges, *law)) / np.diff(edges) for law in ((1, 2), (5, 3))])
    assert np.sum((bands["lower"] < true) & (true < bands["upper"])) >= 13


def test_an_increasing_transformation_changes_nothing(posterior):
    np.testing.assert_array_equal(hj.sample_polya_tree(np.exp(9 * individuals(500)) - 4).run.theta, posterior.run.theta)


def test_the_unconditional_sampler_agrees_with_enumeration_and_missing_measurements_add_nothing():
    padded = np.c_[TINY, np.full(8, np.nan)]
    wider = hj.sample_polya_tree(np.r_[padded, padded * np.nan], conditional=False, draws=2000)
    assert wider.n_obs == 8 and (wider.run.visits.sum(2) == 8).all()
    found = np.bincount(wider.run.visits.min(2).ravel(), minlength=5) / 8000
    np.testing.assert_allclose(found, smaller_state_law(TINY, 3, 0.1, False), atol=0.025)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (individuals(100)[:, :2], {}, "three or more measurements"),
        (individuals(100)[:, 0], {}, "two-dimensional"),
        (individuals(100) * [1, 1, np.nan], {}, "Only 0 individuals"),
        (individuals(100).round(), {}, "too many ties"),
        (individuals(100), {"states": 3, "depth": 1}, "cannot tell 3 states apart"),
        (individuals(100), {"concentration": 0}, "concentration"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.sample_polya_tree(data, **options)


def test_command_line_files_and_studies(cli, posterior):
    np.savetxt("y.csv", individuals(500), delimiter=",", header="a,b,c", comments="")
    record = cli("polya-tree", "y.csv", "--column", "a,b,c", "--out", "tree.json", "--json")
    assert record["params"]["weight"] == posterior.params["weight"].tolist()
    assert str(hj.load("tree.json")) == str(posterior)
    config = {
        "replications": 2,
        "length": 500,
        "model": {"kind": "mixture", "family": "histogram", "measurements": 3, "states": 2},
        "params": {"weight": [0.7, 0.3], "density": ["beta(5, 3)", "beta(1, 2)"]},
        "procedures": [{"kind": "polya-tree"}],
    }
    summary = hj.run_study(config, progress=False).summary
    assert summary["true"].tolist() == [0.3, 0.7] and (summary["rmse"] < 0.1).all()
