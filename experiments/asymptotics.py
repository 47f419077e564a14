"""Consistency and normality of the MLE and the score, and convergence of the observed information.

python experiments/asymptotics.py
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from output import publish
from scipy import stats

import hmmjax as hj

MODEL = hj.HMM(hj.Poisson(), 2)
PARAMS = {"transition": [[0.9, 0.1], [0.2, 0.8]], "rate": [1.0, 4.0]}
TRUE = np.array([0.1, 0.2, 1.0, 4.0])
LENGTHS, REPLICATIONS = (100, 400, 1600, 6400), 2000

information = hj.expected_information(MODEL, PARAMS, 6400, replications=1000, seed=1) / 6400
root = np.linalg.cholesky(information)
figure, panels = pyplot.subplots(1, 3, figsize=(12, 4), layout="constrained")
quantiles = stats.chi2.ppf((np.arange(REPLICATIONS) + 0.5) / REPLICATIONS, len(TRUE))
rows = []
for length in LENGTHS:
    series = hj.simulate(MODEL, PARAMS, length, replications=REPLICATIONS, seed=length).observations
    fits = hj.fit_many(MODEL, series, starts=2)
    errors = np.c_[fits.params["transition"][:, [0, 1], [1, 0]], fits.params["rate"]] - TRUE
    # In the limit, each of these squared lengths is chi-square with four degrees of freedom.
    squares = {
        "MLE": length * ((errors @ root) ** 2).sum(1),
        "score": (np.linalg.solve(root, hj.score(MODEL, PARAMS, series).T) ** 2).sum(0) / length,
    }
    whitened = np.linalg.inv(root) @ fits.information @ np.linalg.inv(root).T / length
    rows.append(
        {
            "length": length,
            "RMSE": np.sqrt((errors**2).sum(1).mean()),
            **{f"{name} in 95% ellipsoid": np.mean(each < stats.chi2.ppf(0.95, 4)) for name, each in squares.items()},
            "median error of information": np.median(np.linalg.norm(whitened - np.eye(4), 2, axis=(1, 2))),
            "failed": np.sum(~fits.converged),
        }
    )
    for panel, (name, each) in zip(panels[1:], squares.items(), strict=True):
        panel.plot(quantiles, np.sort(each), label=f"n = {length}")
        panel.set(
            title=f"{name}, standardised and squared", xlabel="chi-square(4) quantile", xlim=(0, 15), ylim=(0, 25)
        )

table = pd.DataFrame(rows)
table.plot(x="length", y=["RMSE", "median error of information"], loglog=True, marker="o", ax=panels[0])
for panel in panels[1:]:
    panel.axline((0, 0), slope=1, color="black", linestyle=":")
panels[1].legend()
publish("asymptotics", table, figure)
