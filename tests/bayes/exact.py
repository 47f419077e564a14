"""Posteriors that no sampler of the package touches: by a sum over all paths, and by weighting draws of the prior."""

from itertools import product

import numpy as np
from scipy import special, stats

SIX_POINTS = np.array([-1.2, 2.6, 3.4, -0.3, 1.1, -1.5])


def _mean_stationary(concentration, generator, draws=1500):
    """Of three states, by the Markov chain tree theorem, in logarithms."""
    shape = draws, 3, 3
    logs = np.log(generator.gamma(concentration + 1, size=shape)) + np.log(generator.random(shape)) / concentration
    q = special.log_softmax(logs, axis=2).transpose(1, 2, 0)
    roots = (0, 1, 2), (1, 2, 0), (2, 0, 1)
    trees = [[q[b, a] + q[c, a], q[b, c] + q[c, a], q[c, b] + q[b, a]] for a, b, c in roots]
    return special.softmax(np.logaddexp.reduce(trees, axis=1), axis=0).mean(1)


def six_point_posterior(*components):
    """P(1, 2 or 3 occupied states) and the log evidence, for means N(ȳ, 100) and an even mixture of Dirichlet rows."""
    generator, y, weights, laws = np.random.default_rng(0), SIX_POINTS, np.zeros(3), {}
    for path in map(np.array, product(range(3), repeat=len(y))):
        counts = np.zeros((3, 3))
        np.add.at(counts, (path[:-1], path[1:]), 1)
        density = stats.multivariate_normal.pdf(y - y.mean(), cov=np.eye(len(y)) + 100 * (path == path[:, None]))
        for prior in (np.broadcast_to(each, (3, 3)) for each in components):
            updated = prior + counts
            if (key := updated.tobytes()) not in laws:
                laws[key] = _mean_stationary(updated, generator)
            log_moves = sum(
                sign * (special.gammaln(each).sum() - special.gammaln(each.sum(1)).sum())
                for sign, each in ((1, updated), (-1, prior))
            )
            weights[len(set(path)) - 1] += density * np.exp(log_moves) * laws[key][path[0]] / len(components)
    return weights / weights.sum(), np.log(weights.sum())


def likelihoods(initial, transition, density, sequences):
    """One for each draw on the leading axis. `density(y)` has shape (draws, states)."""
    total = 1.0
    for sequence in sequences:
        weights = initial
        for y in sequence:
            weights = np.einsum("di,dij->dj", weights * (1.0 if np.isnan(y) else density(y)), transition)
        total = total * weights.sum(1)
    return total


def assert_same_mean(draws, values, weights):
    """Within four standard errors: those of the chains' means, and of the weighted mean."""
    weights = weights / weights.sum()
    expected = weights @ values
    variance = weights**2 @ (values - expected) ** 2 + draws.mean(1).var(ddof=1) / len(draws)
    assert abs(draws.mean() - expected) < 4 * variance**0.5
    assert variance**0.5 < 0.06 * (weights @ (values - expected) ** 2) ** 0.5  # The check has some power.
