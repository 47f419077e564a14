"""Which priors on transitions recover the number of states, with ten fitted.

python -m experiments.bayes.default_prior
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import hmmjax as hj
from experiments.bayes.designs import KNOWN_SD, SIMS
from experiments.output import publish

PRIORS = [
    "persistent(2, 0.1 / n)",
    "persistent(1, 0.1 / n)",
    "persistent(1, 0.01 / n)",
    "column(1, 0.1 / n)",
    "column(4, 0.1 / n)",
]
OPTIONS = {"overfitted": True, "sampler": "gibbs", "chains": 1, "warmup": 120, "draws": 80}


def two_states(stay, gap):
    return {"transition": [[stay, 1 - stay], [1 - stay, stay]], "mean": [0.0, gap], "sd": [1.0, 1.0]}


# A prior can also lose real states, which the source's well-separated designs cannot show.
DESIGNS = {
    "Sim 2": (SIMS["Sim 2"]["params"], [100]),
    "Sim 3": (SIMS["Sim 3"]["params"], [100, 500, 5000]),
    "close": (two_states(0.9, 1.5), [100]),
    "sticky": (two_states(0.98, 1.0), [100, 500]),
}

roomy, rows = hj.HMM(hj.Normal(), 10, **KNOWN_SD), []
for seed, (name, (params, lengths)) in enumerate(DESIGNS.items(), 2):
    states = len(params["mean"])
    for length in lengths:
        series = hj.simulate(hj.HMM(hj.Normal(), states), params, length, replications=8, seed=seed).observations
        for prior in PRIORS if length <= 500 else PRIORS[:1]:
            found = hj.sample_many(roomy, series, prior=f"transition ~ {prior}", **OPTIONS)
            rows.append(
                {
                    "design": f"{name}, n = {length}",
                    "prior": prior,
                    "right of 8": sum(each.mode == states for each in found),
                    "probability": np.mean([each.occupied[states] for each in found]),
                }
            )
table = pd.DataFrame(rows)
figure, panel = pyplot.subplots(figsize=(10, 5), layout="constrained")
table.pivot(index="design", columns="prior", values="probability").plot.bar(ax=panel, ylabel="P(true number)")
publish("bayes_default_prior", table, figure)
