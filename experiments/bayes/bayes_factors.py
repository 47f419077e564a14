"""Consistency of the Bayes factor on Sim 1: two states against one and against three.

python -m experiments.bayes.bayes_factors
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

from experiments.bayes.designs import SIMS, study
from experiments.output import publish

rows = []
for length in 30, 120, 480:
    result = study(SIMS["Sim 1"], length, 8, kind="bayes-factors", model={"states": 3}, particles=128, runs=2)
    columns = result.replications[0, "bayes-factors"]
    one, two, three = columns["log_evidence"].T
    rows.append(
        {
            "length": length,
            "share right": result.summary["share"][0],
            "P(2 states)": result.summary["probability"][0],
            "log B, 2 against 1": np.median(two - one),
            "log B, 2 against 3": np.median(two - three),
            "error": np.sqrt(np.mean(columns["error"] ** 2)),
        }
    )
table = pd.DataFrame(rows)
figure, panel = pyplot.subplots(layout="constrained")
table.plot(x="length", y="log B, 2 against 3", logx=True, marker="o", ax=panel)
publish("bayes_factors", table, figure)
