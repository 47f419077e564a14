"""Three large-sample claims about histograms: python experiments/histogram_limits.py

The weight's posterior is normal with variance 1 / (n J); the spectral estimators converge at the rate root n; and a
wrong parametric family biases the weight where a histogram does not.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from output import publish
from scipy import stats

import hmmjax as hj

LAWS = [stats.beta(1, 2), stats.beta(5, 3)]
MIXTURE = hj.Mixture(hj.Repeated(hj.Histogram(8)), 2)
rng, rows = np.random.default_rng(0), []
figure, panels = pyplot.subplots(1, 3, figsize=(13, 4), layout="constrained")


def individuals(*shape, laws=LAWS):
    return np.where(rng.random((*shape, 1)) < 0.3, *(law.rvs((*shape, 3), random_state=rng) for law in laws))


information = hj.weight_information([0.3, 0.7], LAWS, hj.Histogram(8))[0, 0]
for length in 300, 3000:
    data = individuals(length)
    draws = hj.sample_posterior(MIXTURE, data).relabelled("weight[0]")
    scaled = (draws - hj.fit(MIXTURE, data).params["weight"][0]) * np.sqrt(length * information)
    rows += [
        ("posterior", f"n = {length}: {name}", value) for name, value in (("mean", scaled.mean()), ("sd", scaled.std()))
    ]
    panels[0].hist(scaled, 40, density=True, histtype="step", label=f"n = {length}")
grid = np.linspace(-4, 4, 200)
panels[0].plot(grid, stats.norm.pdf(grid), ":", color="black")
panels[0].set(title="Posterior of the weight", xlabel="distance from the MLE, in units of (n J)^(-1/2)")

lengths, chain = np.array([2000, 8000, 32_000]), {"transition": [[0.9, 0.1], [0.2, 0.8]], "mean": [0, 2], "sd": [1, 1]}
errors = {"weight": [], "transition": []}
for length in lengths.tolist():
    series = hj.simulate(hj.HMM(hj.Normal(), 2), chain, length, replications=100, seed=length).observations
    errors["weight"].append(hj.spectral(MIXTURE, individuals(100, length)).params["weight"][:, 0] - 0.3)
    errors["transition"].append(hj.spectral(hj.HMM(hj.Histogram(), 2), series).params["transition"][:, 0, 1] - 0.1)
for name, each in errors.items():
    rmse = np.sqrt(np.mean(np.square(each), axis=1))
    rows.append(("spectral", f"{name}: slope of log RMSE in log n", np.polyfit(np.log(lengths), np.log(rmse), 1)[0]))
    panels[1].loglog(lengths, rmse, "o-", label=name)
panels[1].set(title="Spectral estimators", xlabel="n", ylabel="RMSE")

# A mixture of repeated normal measurements is an HMM that never moves, with a short sequence for each individual.
data = individuals(100, 500, laws=[stats.lognorm(1.0), stats.lognorm(0.5, scale=3)])
normal = hj.fit_many(hj.HMM(hj.Normal(), 2, allowed=[], order_by="mean"), [list(each) for each in data], starts=4)
estimates = {
    "normal": normal.params["initial"][:, 0],
    "histogram": hj.fit_many(MIXTURE, data, starts=2).params["weight"][:, 0],
}
for name, weights in estimates.items():
    rows += [
        ("log-normal classes", f"{name}: {measure}", value)
        for measure, value in (("bias", weights.mean() - 0.3), ("sd", weights.std()))
    ]
    panels[2].hist(weights, 20, histtype="step", label=name)
panels[2].axvline(0.3, color="black", linestyle=":")
panels[2].set(title="Log-normal classes, n = 500", xlabel="estimated weight")
for panel in panels:
    panel.legend()
publish("histogram_limits", pd.DataFrame(rows, columns=["experiment", "quantity", "value"]), figure)
