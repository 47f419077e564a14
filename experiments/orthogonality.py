"""Which estimators of a fully observed chain are asymptotically uncorrelated, and which are not.

python experiments/orthogonality.py

Each row compares the largest canonical correlation of two blocks of estimates with the cosine of their Fisher angle.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from output import publish

from hmmjax import geometry

CHAIN = {"initial": [0.5, 0.3, 0.2], "intensity": [[0, 0.6, 0.4], [0.3, 0, 0.9], [0.5, 0.2, 0]]}
HORIZON, PATHS, REPLICATIONS = 2.0, 500, 4000
MOVES = ~np.eye(3, dtype=bool)

family, rng = geometry.ContinuousFamily(3, HORIZON), np.random.default_rng(0)
stationary = CHAIN | {"initial": family.to_orthogonal(CHAIN)[0]}
free_data, stationary_data = (
    geometry.simulate_paths(truth, HORIZON, PATHS * REPLICATIONS, seed=seed).statistics(group=PATHS)
    for seed, truth in enumerate((CHAIN, stationary))
)

means = family.flatten(free_data) / PATHS
thetas = np.array([family.from_mean(mean) for mean in means])
taus = np.array([family.to_tau(theta, at=CHAIN) for theta in thetas])
free = geometry.estimate(free_data)
log_rates = np.log(free["intensity"][:, MOVES])
fitted = [{"initial": initial, "intensity": intensity} for initial, intensity in zip(*free.values(), strict=True)]
times = np.array([geometry.expected_statistics(params, HORIZON).time for params in fitted])
restricted = geometry.estimate(stationary_data, "stationary")["intensity"]
laws, cycles = map(
    np.array, zip(*(family.to_orthogonal(CHAIN | {"intensity": each}) for each in restricted), strict=True)
)
restricted_logs = np.log(restricted[:, MOVES])

# The model, the two blocks in words, the system of coordinates, and the blocks' estimates.
cases = [
    ("ambient", "mean of the marginals; log-rates", "mixed", means[:, :4], thetas[:, 4:]),
    ("ambient", "τ₁; τ₂", "tau", taus[:, :4], taus[:, 4:]),
    ("Markov", "initial law; log-rates", "model", free["initial"][:, :2], log_rates),
    ("Markov", "expected times; log-rates", "occupation", times[:, :2], log_rates),
    ("stationary", "π; κ", "orthogonal", laws[:, :2], cycles),
    ("stationary", "log-rates out of state 0; the rest", "stationary", restricted_logs[:, :2], restricted_logs[:, 2:]),
]


def largest_cosine(matrix, first):
    return np.cos(np.radians(geometry.fisher_angles(matrix, range(first), range(first, len(matrix)))[0]))


def correlation(first, second):
    return largest_cosine(np.cov(np.c_[first, second].T), first.shape[1])


table = pd.DataFrame(
    {
        "model": model,
        "blocks": blocks,
        "cosine": largest_cosine(family.information(CHAIN, system), first.shape[1]).round(10),
        "simulated": correlation(first, second),
        "noise, 99%": np.quantile([correlation(rng.permutation(first), second) for _ in range(500)], 0.99),
    }
    for model, blocks, system, first, second in cases
)
figure, panel = pyplot.subplots(figsize=(8, 4), layout="constrained")
table.set_index(table.model + ": " + table.blocks)[::-1].plot.barh(ax=panel, xlabel="largest canonical correlation")
publish("orthogonality", table, figure)
