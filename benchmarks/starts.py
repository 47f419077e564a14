"""How often the default search misses the best of 200 starts: python benchmarks/starts.py [--seed 1] [design ...]

It is compared with a fixed number of starts: 16 for two states and 32 for three. A miss is a log-likelihood more than
0.01 below that of 200 starts.
"""

import argparse

import numpy as np
from batch_fits import chain, normal
from timing import print_heading, print_row

import hmmjax as hj

QUAKES = {"transition": chain(3, 0.88), "rate": [13.0, 20.0, 30.0]}
SLOW_AND_FAST = np.kron(chain(2, 0.98), chain(2, 0.7))
DESIGNS = {  # The true parameters, the length, and the number of fitted states.
    "separated": (normal([0, 3], 0.7), 500, 2),
    "close-states": (normal([0, 1], 0.8), 200, 2),
    "short-series": (normal([0, 2], 0.8), 50, 2),
    "one-state-too-few": (normal([0, 4, 8], 0.8), 200, 2),
    "outliers": (
        {"transition": [[0.68, 0.3, 0.02]] * 2 + [[0.5, 0.5, 0]], "mean": [0, 5, 2], "sd": [1, 1, 12]},
        200,
        2,
    ),
    "hidden-scale-regimes": (normal([0, 5, 0, 5], 0.7) | {"transition": SLOW_AND_FAST, "sd": [0.3, 0.3, 2, 2]}, 200, 2),
    "hidden-level-regimes": (normal([0, 4, 5, 9], 0.7) | {"transition": SLOW_AND_FAST}, 200, 2),
    "one-state-too-many": (normal([0, 3], 0.8), 100, 3),
    "short-counts": (QUAKES, 107, 3),
}


def compare_searches(name, dataset_count, seed):
    params, length, state_count = DESIGNS[name]
    family = hj.Poisson() if "rate" in params else hj.Normal()
    truth, model = hj.HMM(family, len(params["transition"])), hj.HMM(family, state_count)
    series = hj.simulate(truth, params, length, replications=dataset_count, seed=seed).observations
    adaptive, fixed, reference = (
        hj.fit_many(model, series, starts=count) for count in (None, 2 ** (state_count + 2), 200)
    )
    misses = (np.sum(fits.log_likelihood < reference.log_likelihood - 0.01) for fits in (adaptive, fixed))
    print_row(name, f"{adaptive.starts_tried.mean():.1f}", *misses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--datasets", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="Draws the data.")
    arguments = parser.parse_args()
    print_heading(["jax"], "design", "mean starts by default", "misses by default", "misses with a fixed number")
    for design in arguments.designs:
        compare_searches(design, arguments.datasets, arguments.seed)
