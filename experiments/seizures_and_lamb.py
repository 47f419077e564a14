"""The two analyses in Holzmann's slides, beside the published figures: python experiments/seizures_and_lamb.py"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from output import publish

import hmmjax as hj

model, seizures, lamb = hj.HMM(hj.Poisson(), 2), hj.datasets.seizures(), hj.datasets.lamb()
fit = hj.fit(model, seizures)
silent, busier = hj.lrt(fit, "rate[0] = 0"), hj.lrt(fit, "stationary[0] <= stationary[1]")
selection = hj.select_states(model, lamb)
default = hj.order_test(model, lamb, method="modified-lrt")
inferred = hj.order_test(model, lamb, method="modified-lrt", components=16, law_at="unpenalised")
em = hj.order_test(model, lamb, method="em-test")

rows = [
    ("seizures", "mean", 0.75, seizures.mean()),
    ("seizures", "variance", 1.1, seizures.var(ddof=1)),
    ("seizures", "rate[0]", 0.262, fit.params["rate"][0]),
    ("seizures", "rate[1]", 1.167, fit.params["rate"][1]),
    ("seizures", "transition[0,1]", 0.027, fit.params["transition"][0, 1]),
    ("seizures", "transition[1,0]", 0.035, fit.params["transition"][1, 0]),
    ("seizures", "stationary[0]", 0.567, fit.stationary[0]),
    ("lamb", "states by BIC", 2, selection.choices["bic"]),
    ("lamb", "states by AIC", 3, selection.choices["aic"]),
]
for data, name, test, statistic, pvalue in [
    ("seizures", silent.hypothesis, silent, 10.25, 0),
    ("seizures", busier.hypothesis, busier, 0.111, 0.369),
    ("lamb", "modified LRT, defaults", default, 2.55, 0.085),
    ("lamb", "modified LRT, inferred settings", inferred, 2.55, 0.085),
    ("lamb", "EM-test", em, np.nan, np.nan),
    ("lamb", "bootstrap, 2 against 3", selection.tests[1], np.nan, np.nan),
]:
    rows += [(data, f"{name}: T", statistic, test.statistic), (data, f"{name}: p", pvalue, test.pvalue)]

figure, panels = pyplot.subplots(2, figsize=(9, 5), layout="constrained")
for panel, title, counts, fitted in zip(
    panels, ("Seizures a day", "Lamb movements"), (seizures, lamb), (fit, selection.fit), strict=True
):
    panel.vlines(range(len(counts)), 0, counts, color="0.6")
    panel.plot(fitted.params["rate"][fitted.viterbi()], drawstyle="steps-mid", label="rate on the most probable path")
    panel.set_title(f"{title}, {fitted.model.states} states")
panels[0].legend()
publish("seizures_and_lamb", pd.DataFrame(rows, columns=["data", "quantity", "published", "hmmjax"]), figure)
