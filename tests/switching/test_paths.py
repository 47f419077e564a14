"""Each kind of model against a sum over all paths, with densities written out from SciPy's."""

from itertools import groupby, pairwise, product

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import hmmjax as hj
from hmmjax.inference import pure, simulation, windows
from hmmjax.models import encoding
from tests.reference import stationary

NAN = np.nan
FRAME = pd.DataFrame(
    {
        "y": [0.3, -1.2, 2.5, NAN, 1.9, 0.4, -0.6, 3.0],
        "n": [0, 2, NAN, NAN, 5, 1, 0, 3],
        "x": [2001.0, 2003.0, 2002.0, 2000.0, 2004.0, 1999.0, 2002.5, 2001.5],
        "seen": [NAN, 0, NAN, 1, NAN, NAN, NAN, 1],
    }
)
Y, N, X = (FRAME[name].to_numpy() for name in ("y", "n", "x"))
MOVES = np.array([[0.8, 0.2], [0.35, 0.65]])
NORMAL = {"mean": np.array([0.0, 2.0]), "sd": np.array([0.8, 1.3])}
AR = np.array([[0.5, -0.2], [0.1, 0.3]])


def markov(path):
    return stationary(MOVES)[path[0]] * MOVES[path[:-1], path[1:]].prod()


def normal(path, mean=None, sd=None):
    mean, sd = NORMAL["mean"][path] if mean is None else mean, NORMAL["sd"][path] if sd is None else sd
    return np.nanprod(stats.norm.pdf(Y, mean, sd))


def lag(values, steps):
    return np.r_[[NAN] * steps, values[:-steps]]


def regression(path):
    mean, log_sd = np.array([0, 2])[path] + np.array([0.5, -0.3])[path] * (X - 2000), 0.1 * path * (X - 2000)
    return markov(path) * normal(path, mean, np.exp(log_sd))


def covariate_chain(path):
    x = X - 2000
    moves = [
        softmax(np.log(MOVES[i]) + x[t + 1] * np.array([[0, 0.4], [-0.7, 0]])[i])[j]
        for t, (i, j) in enumerate(pairwise(path))
    ]
    return softmax(np.log([0.3, 0.7 * np.exp(0.5 * x[0])]))[path[0]] * np.prod(moves) * normal(path)


def known_counts(path):
    fits = np.all((path == FRAME.seen) | FRAME.seen.isna())
    return fits * markov(path) * normal(path) * np.nanprod(stats.poisson.pmf(N, np.array([0.4, 3.0])[path]))


def autoregression(path):
    mean = NORMAL["mean"][path] + AR[path, 0] * lag(Y, 1) + AR[path, 1] * lag(Y, 2) + 0.001 * path * X
    return markov(path) * normal(path, mean)


def hamilton(path):
    deviation = Y - NORMAL["mean"][path]
    mean = NORMAL["mean"][path] + AR[path, 0] * lag(deviation, 1) + AR[path, 1] * lag(deviation, 2)
    return markov(path) * normal(path, mean)


GJR = {"omega": [0.2, 0.5], "alpha": [0.05, 0.2], "gamma": [0.2, -0.1], "beta": [0.7, 0.4], "df": [5.0, 9.0]}


def garch(path):
    omega, alpha, gamma, beta, df = map(np.array, GJR.values())
    variance, total = None, markov(path)
    for y, state in zip(Y, path, strict=True):
        error = y - np.array([0.0, 0.5])
        if variance is None:
            variance = omega / (1 - alpha - gamma / 2 - beta)
        elif y == y:
            total *= stats.t.pdf(error, df, scale=np.sqrt(variance * (df - 2) / df))[state]
        variance = omega + (alpha + gamma * (error < 0)) * error**2 + beta * variance if y == y else None
    return total


def semi_markov(path):
    laws = stats.nbinom(2, 2 / (2 + 0.8), loc=1), stats.poisson(1.5, loc=1)
    runs = [(laws[state], len(list(steps))) for state, steps in groupby(path)]
    # The first stay is seen from a random moment, and the last is cut short.
    first = runs[0][0].sf(runs[0][1] - 1 + np.arange(60 if len(runs) == 1 else 1)).sum() / (1.8 + 2.5)
    later = [law.pmf(steps) for law, steps in runs[1:-1]] + [law.sf(steps - 1) for law, steps in runs[1:][-1:]]
    return first * np.prod(later) * normal(path)


CHAIN = {"transition": MOVES}
CASES = {
    regression: (
        hj.HMM(hj.Normal(mean="~ x", sd="~ x"), 2),
        CHAIN | {"mean_coef": [[-1000, 0.5], [602, -0.3]], "sd_coef": [[0, 0], [-200, 0.1]]},
    ),
    covariate_chain: (
        hj.HMM(hj.Normal(), 2, transition="~ x", initial="~ x", centre=2000),
        CHAIN
        | NORMAL
        | {"initial": [0.3, 0.7], "transition_coef": [[[0], [0.4]], [[-0.7], [0]]], "initial_coef": [[0], [0.5]]},
    ),
    known_counts: (
        hj.HMM(hj.Product({"y": hj.Normal(), "n": hj.Poisson()}), 2, known="seen"),
        CHAIN | {"y_mean": NORMAL["mean"], "y_sd": NORMAL["sd"], "n_rate": [0.4, 3.0]},
    ),
    autoregression: (
        hj.HMM(hj.Autoregression(2, covariates="~ x"), 2),
        CHAIN | {"intercept": NORMAL["mean"], "ar": AR, "coef": [[0], [0.001]], "sd": NORMAL["sd"]},
    ),
    hamilton: (hj.HMM(hj.Autoregression(2, form="mean"), 2), CHAIN | NORMAL | {"ar": AR}),
    garch: (hj.HMM(hj.GARCH("t", asymmetric=True), 2), CHAIN | GJR | {"mean": [0.0, 0.5]}),
    semi_markov: (
        hj.HMM(hj.Normal(), 2, dwell="negative-binomial", longest_stay=24),
        NORMAL | {"transition": [[0, 1], [1, 0]], "dwell_mean": [1.8, 2.5], "dwell_dispersion": [0.5, 0.0]},
    ),
}
each_case = pytest.mark.parametrize("weight", CASES, ids=lambda weight: weight.__name__)


def prepared(model, frame):
    """One sequence could not estimate the effects on its first state, so the formulas are bound as for a simulation."""
    series = model.read(frame, None if model.emission.columns else "y")
    return hj.prepare(model.for_design([series], is_plan=True), series)


@each_case
def test_likelihood_and_states(weight):
    model, params = CASES[weight]
    bound, data = prepared(model, FRAME)
    paths = np.array(list(product(range(2), repeat=len(FRAME))))
    weights = np.array([weight(path) for path in paths])
    assert hj.log_likelihood(bound, params, data) == pytest.approx(np.log(weights.sum()), abs=1e-8)
    np.testing.assert_allclose(hj.smooth(bound, params, data)[:, 1], weights @ paths / weights.sum(), atol=1e-8)
    if weight in (covariate_chain, hamilton):
        np.testing.assert_array_equal(hj.viterbi(bound, params, data), paths[weights.argmax()])


@each_case
def test_simulated_data_have_a_score_of_mean_zero(weight):
    """That holds only if the simulation, the likelihood and its gradient all agree."""
    model, params = CASES[weight]
    if weight is semi_markov:
        params = params | {"dwell_dispersion": [0.5, 0.2]}
    bound, data = prepared(model, pd.concat([FRAME] * 3, ignore_index=True))
    bound, thetas, _ = pure.resolve(bound, params)
    like, count = encoding.encoded(bound, bound.read(data)), 400
    drawn = simulation.replicate(bound.structure, thetas, like, np.arange(count)[:, None], 0)
    scores = windows.totals(pure.score_of(bound), bound.structure, thetas, drawn)
    assert (np.abs(scores.mean(0)) < 4 * scores.std(0) / count**0.5).all() and (scores.std(0) > 0).all()


def test_garch_can_be_differentiated_twice_and_in_its_data(x64):
    model, y = hj.HMM(hj.GARCH(), 2), np.nan_to_num(Y)
    params = CHAIN | NORMAL | {"share": np.array([[0.1, 0.7, 0.2], [0.3, 0.3, 0.4]])}
    slopes, step = jax.grad(lambda y: hj.log_likelihood(model, params, y))(y), 1e-6 * np.eye(len(y))
    differences = hj.log_likelihood(model, params, y + step) - hj.log_likelihood(model, params, y - step)
    np.testing.assert_allclose(slopes, differences / 2e-6, atol=1e-6)
    moved = [params | {"share": params["share"] + sign * np.array([[0, 1e-6, -1e-6], [0, 0, 0]])} for sign in (1, -1)]
    row = hj.observed_information(model, params, y)[model.parameter_names.index("share[0,'memory']")]
    np.testing.assert_allclose(row, (hj.score(model, moved[1], y) - hj.score(model, moved[0], y)) / 2e-6, atol=1e-6)
