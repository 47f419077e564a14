"""The law of the marginal likelihood ratio under GAUSS1 and GAUSS2.

python experiments/marginal_statistic.py [--million]
"""

import argparse

import numpy as np
from matplotlib import pyplot
from output import CONFIGS, publish
from scipy import stats

import hmmjax as hj

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--million", action="store_true", help="Use series of a million observations.")
config = CONFIGS / ("marginal_million.toml" if parser.parse_args().million else "tests/marginal.toml")
study = hj.run_study(config)

model = hj.HMM(hj.Normal(), 2, constraints="sd = 1")
table = study.summary.query("scenario < 2")[
    ["scenario", "procedure", "rejection_rate", "rejection_rate_mcse", "failed"]
]
figure, panels = pyplot.subplots(1, 2, figsize=(9, 4), layout="constrained", sharey=True)
grid = np.linspace(0, 12, 200)
for scenario, panel in enumerate(panels):
    params = study.config["params"] | {"transition": study.config["grid"]["params.transition"][scenario]}
    (factor,) = hj.dependence_factors(model, params, "weight[0] = 0.5")
    statistics = study.replications[scenario, "naive"]["statistic"]
    table.loc[table["scenario"] == scenario, ["factor", "mean statistic"]] = factor, statistics.mean()
    panel.ecdf(statistics, label="simulated")
    panel.plot(grid, stats.chi2.cdf(grid, 1), ":", color="black", label="chi-square(1)")
    panel.plot(grid, stats.chi2.cdf(grid / factor, 1), "--", label=f"{factor:.4f} times chi-square(1)")
    panel.set(title=f"GAUSS{scenario + 1}, n = {study.config['length']:,}", xlabel="T", xlim=(0, 12))
    panel.legend()
publish(config.stem, table, figure)
