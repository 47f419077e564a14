"""Rousseau's two examples of the conditional Pólya tree: python experiments/polya_examples.py [uniform exponential]"""

import sys

import pandas as pd
from matplotlib import pyplot
from output import CONFIGS, publish

import hmmjax as hj

WEIGHT = 0.35
examples, tables, estimates = sys.argv[1:] or ["uniform", "exponential"], [], {}
for example in examples:
    study = hj.run_study(CONFIGS / "nonparametric" / f"polya_{example}.toml")
    tables.append(study.summary[study.summary["true"] == WEIGHT].assign(example=example))
    for row in tables[-1].itertuples():
        values = study.replications[row.scenario, row.procedure]["value"]
        estimates[f"{example}, n = {row.length}, {row.procedure}"] = values[:, int(row.quantity[-2])]

figure, panel = pyplot.subplots(layout="constrained")
panel.boxplot(list(estimates.values()), tick_labels=list(estimates))
panel.axhline(WEIGHT, color="0.5")
panel.set(ylabel="Posterior mean of the normal class's weight")
panel.tick_params("x", rotation=90)
columns = ["example", "length", "procedure", "mean", "bias_mcse", "rmse", "coverage", "failed"]
publish("polya_examples", pd.concat(tables)[columns], figure)
