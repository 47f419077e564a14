"""Independent references: sums over all paths, and a log-space recursion in NumPy."""

from itertools import product

import jax.numpy as jnp
import numpy as np
from scipy import special, stats


def stationary(transition, xp=np):
    return xp.linalg.solve((xp.eye(len(transition)) - transition + 1).T, xp.ones(len(transition)))


def laws(params, xp=np):
    if "weight" in params:
        return xp.asarray(params["weight"]), xp.tile(xp.asarray(params["weight"]), (len(params["weight"]), 1))
    transition = xp.asarray(params["transition"], float)
    return xp.asarray(params["initial"], float) if "initial" in params else stationary(transition, xp), transition


def densities(params, y):
    """A row for each observation. They are polynomials at a zero rate or probability, so derivatives are exact."""

    def row(value):
        if np.isnan(value):
            return jnp.ones(len(laws(params, jnp)[0]))
        if "rate" in params:
            return params["rate"] ** int(value) * jnp.exp(-params["rate"]) / special.factorial(value)
        if "probability" in params:
            return params["probability"][:, int(value)]
        return jnp.exp(-0.5 * ((value - params["mean"]) / params["sd"]) ** 2) / params["sd"] / np.sqrt(2 * np.pi)

    return jnp.stack([row(value) for value in y])


def path_weights(params, y):
    """Every path, and its joint probability with the data."""
    initial, transition = laws(params, jnp)
    paths = np.array(list(product(range(len(initial)), repeat=len(y))))
    factors = [
        initial[paths[:, 0]],
        *transition[paths[:, :-1], paths[:, 1:]].T,
        *densities(params, y)[np.arange(len(y)), paths].T,
    ]
    weights = factors[0]
    for factor in factors[1:]:
        weights = weights * factor
    return paths, weights


def log_forward(params, y):
    """The log-likelihood and the filter, in logarithms throughout."""
    y = np.asarray(y, float)[:, None]
    terms = (
        stats.poisson.logpmf(y, params["rate"])
        if "rate" in params
        else stats.norm.logpdf(y, params["mean"], params["sd"])
    )
    with np.errstate(divide="ignore"):
        predicted, transition = map(np.log, laws(params))
    joints = []
    for term in np.where(np.isnan(y), 0.0, terms):
        joints.append(predicted + term)
        predicted = np.logaddexp.reduce(joints[-1][:, None] + transition)
    return special.logsumexp(joints[-1]), special.softmax(joints, axis=1)


def log_likelihood(params, y):
    return log_forward(params, y)[0]


def within_binomial(count, trials, probability, sigmas=3.5):
    return abs(count - trials * probability) <= sigmas * np.sqrt(trials * probability * (1 - probability))
