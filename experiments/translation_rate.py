"""The translation estimator's root-n rate, and its intervals' coverage: python experiments/translation_rate.py"""

import numpy as np
from matplotlib import pyplot
from output import CONFIGS, publish

import hmmjax as hj

table = hj.run_study(CONFIGS / "nonparametric" / "translation.toml").summary
figure, panel = pyplot.subplots(layout="constrained")
for quantity, rows in table.groupby("quantity"):
    table.loc[rows.index, "slope"] = slope = np.polyfit(np.log(rows["length"]), np.log(rows["rmse"]), 1)[0]
    panel.loglog(rows["length"], rows["rmse"], "o-", label=f"{quantity}: slope {slope:.2f}")
panel.set(xlabel="Observations", ylabel="Root mean squared error")
panel.legend()
publish("translation_rate", table[["length", "quantity", "bias", "rmse", "slope", "coverage", "failed"]], figure)
