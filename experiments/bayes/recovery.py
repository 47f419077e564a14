"""Does the default prior find the number of states? Twenty data sets of each design.

python -m experiments.bayes.recovery
"""

import pandas as pd
from matplotlib import pyplot

from experiments.bayes.designs import SIMS, study
from experiments.output import publish

CASES = {
    "Sim 1": (500, {"model": {"states": 5}, "draws": 250}),
    "Sim 2": (500, {"model": {"states": 10}, "sampler": "gibbs", "chains": 2, "warmup": 200, "draws": 300}),
    "Sim 3": (2000, {"model": {"states": 10}, "sampler": "gibbs", "chains": 2, "warmup": 200, "draws": 300}),
}

figure, panels = pyplot.subplots(1, 3, figsize=(12, 4), layout="constrained")
tables = []
for panel, (name, (length, settings)) in zip(panels, CASES.items(), strict=True):
    result = study(SIMS[name], length, 20, kind="overfitted", **settings)
    tables.append(result.summary.assign(design=name, length=length))
    laws = result.replications[0, "overfitted"]["probability"]
    panel.boxplot(laws)
    panel.set(title=f"{name}, n = {length}", xlabel="occupied states", ylabel="posterior probability")
columns = ["design", "length", "share", "probability", "extra_weight", "rhat", "divergent", "unconverged"]
publish("bayes_recovery", pd.concat(tables)[columns], figure)
