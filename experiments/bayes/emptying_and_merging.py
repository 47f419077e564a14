"""Two states fitted to standard normal data: static mixtures, repulsive priors, and the merging rate of an HMM.

python -m experiments.bayes.emptying_and_merging
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import hmmjax as hj
from experiments.bayes.designs import KNOWN_SD, ONE_STATE, datasets, slope
from experiments.output import publish
from hmmjax.bayes import theory

MIXTURE, CHAIN = hj.Mixture(hj.Normal(), 2, **KNOWN_SD), hj.HMM(hj.Normal(), 2, **KNOWN_SD)
SHORT, LONG = (100, 400, 1600), (100, 400, 1600, 6400)
CASES = {
    "mixture, 0.1": (MIXTURE, ["weight ~ symmetric(0.1)"], SHORT),
    "mixture, 4": (MIXTURE, ["weight ~ symmetric(4)"], SHORT),
    "mixture, 1": (MIXTURE, ["weight ~ symmetric(1)"], SHORT),
    "mixture, 1, exponential(1)": (MIXTURE, ["weight ~ symmetric(1)", "repulsion ~ exponential(1)"], SHORT),
    "mixture, 1, power(4)": (MIXTURE, ["weight ~ symmetric(1)", "repulsion ~ power(4)"], SHORT),
    "HMM, 3": (CHAIN, ["transition ~ symmetric(3)"], LONG),
    "HMM, 3, exponential(1)": (CHAIN, ["transition ~ symmetric(3)", "repulsion ~ exponential(1)"], SHORT),
}


def medians(model, prior, length):
    """Over 32 data sets, of the posterior medians."""
    options = {"prior": ["mean ~ Normal(0, 10)", *prior], "chains": 2, "warmup": 150, "draws": 250}
    found = hj.sample_many(model, datasets(ONE_STATE, length, 32), **options)
    return {
        "smaller weight": np.median([np.median(each.extra_weight(1)) for each in found]),
        "distance": np.median([np.median(np.abs(each.draws["mean"]).sum(-1)) for each in found]),
        "R-hat": np.median([max(each.diagnostics.rhat.values()) for each in found]),
    }


tables = []
for name, (model, prior, lengths) in CASES.items():
    part = pd.DataFrame([{"case": name, "length": length} | medians(model, prior, length) for length in lengths])
    outcome = theory.verdict(model, prior, n=lengths[-1], true_states=1).outcome
    tables.append(part.assign(theory=outcome, slope=slope(lengths, part["distance"])))
table = pd.concat(tables)
figure, panels = pyplot.subplots(1, 2, figsize=(12, 5), layout="constrained")
for panel, column in zip(panels, ("smaller weight", "distance"), strict=True):
    table.pivot(index="length", columns="case", values=column).plot(ax=panel, loglog=True, marker="o", title=column)
publish("bayes_emptying_and_merging", table, figure)
