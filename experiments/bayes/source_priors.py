"""Rousseau's three simulation designs under the priors of her slides.

python -m experiments.bayes.source_priors
"""

import pandas as pd
from matplotlib import pyplot

import hmmjax as hj
from experiments.bayes.designs import SIMS
from experiments.output import publish

figure, panels = pyplot.subplots(3, 6, figsize=(18, 8), layout="constrained", sharey=True)
free_panels, tables = iter(panels.flat), []
for name, config in SIMS.items():
    result = hj.run_study(config)
    table = result.summary.rename(columns={"procedures.0.prior": "prior"}).assign(design=name)
    table["length"] = table.get("length", config["length"])
    for row in table.itertuples():
        panel = next(free_panels)
        panel.boxplot(result.replications[row.scenario, "overfitted"]["probability"])
        panel.set(title=f"{name}, n = {row.length}\n{row.prior}", xlabel="occupied states")
    tables.append(table)
columns = ["design", "length", "prior", "share", "probability", "extra_weight", "unconverged"]
publish("bayes_source_priors", pd.concat(tables)[columns], figure)
