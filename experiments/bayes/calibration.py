"""Simulation-based calibration of the default sampler: with the truth drawn from the prior, its rank is uniform.

python -m experiments.bayes.calibration
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats

import hmmjax as hj
from experiments.output import publish

COUNT, LENGTH, BINS = 400, 100, 10
generator = np.random.default_rng(0)
shape = COUNT, 2
CASES = {
    "normal": (
        hj.HMM(hj.Normal(), 2),
        ["mean ~ Normal(0, 3)", "sd ~ RootInverseGamma(3, 3)"],
        {"mean": generator.normal(0, 3, shape), "sd": generator.gamma(3, 1 / 3, shape) ** -0.5},
    ),
    "Poisson": (hj.HMM(hj.Poisson(), 2), ["rate ~ Gamma(2, 0.4)"], {"rate": generator.gamma(2, 1 / 0.4, shape)}),
}


def quantities(params):
    """Each state's parameters, with the states sorted by their means."""
    order = np.argsort(params.get("mean", params.get("rate")), axis=-1)
    by_state = {name: params[name] for name in ("mean", "sd", "rate") if name in params}
    by_state["stay"] = np.diagonal(params["transition"], axis1=-2, axis2=-1)
    return {
        f"{name}[{k}]": np.take_along_axis(value, order, -1)[..., k] for name, value in by_state.items() for k in (0, 1)
    }


figure, panels = pyplot.subplots(2, 7, figsize=(18, 6), layout="constrained")
rows = []
for line, (name, (model, prior, truth)) in zip(panels, CASES.items(), strict=True):
    truth["transition"] = generator.dirichlet([1, 1], shape)
    series = hj.simulate(model, truth, LENGTH).observations
    found = hj.sample_many(model, series, prior=prior, warmup=150, draws=250)
    true = quantities(truth) | {"log-likelihood": hj.log_likelihood(model, truth, series)}
    drawn = [quantities(each.draws) | {"log-likelihood": each.run.log_likelihood} for each in found]
    for panel, (quantity, values) in zip(line, true.items(), strict=False):
        ranks = [np.mean(each[quantity] < value) for each, value in zip(drawn, values, strict=True)]
        counts = panel.hist(ranks, BINS, range=(0, 1))[0]
        panel.set(title=f"{name}: {quantity}")
        pvalues = {"chi-square p": stats.chisquare(counts).pvalue, "KS p": stats.kstest(ranks, "uniform").pvalue}
        rows.append({"model": name, "quantity": quantity} | pvalues)
publish("bayes_calibration", pd.DataFrame(rows), figure)
