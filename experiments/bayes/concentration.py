"""On Sim 1 as n grows: the two-step marginal with five states fitted, and the normal limit with two.

python -m experiments.bayes.concentration
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import hmmjax as hj
from experiments.bayes.designs import KNOWN_SD, SIM_1, datasets, slope
from experiments.output import publish

LENGTHS = 100, 400, 1600, 6400
FIVE, TWO = (hj.HMM(hj.Normal(), states, **KNOWN_SD) for states in (5, 2))

rows = []
for length in LENGTHS:
    series = datasets(SIM_1, length, 16)
    roomy = hj.sample_many(FIVE, series, overfitted=True, sampler="gibbs", chains=1, warmup=150, draws=100)
    limits = [each.bernstein_von_mises() for each in hj.sample_many(TWO, series, sampler="gibbs", warmup=50)]
    rows.append(
        {
            "length": length,
            "L1 distance": np.median([np.median(each.two_step_distance(SIM_1, draws=25)) for each in roomy]),
            "rho": np.median([np.median(each.mixing) for each in roomy]),
            "largest shift": np.median([np.abs(each.shift).max() for each in limits]),
            "least variance": np.median([each.variances.min() for each in limits]),
            "largest variance": np.median([each.variances.max() for each in limits]),
        }
    )
table = pd.DataFrame(rows)
figure, panel = pyplot.subplots(layout="constrained")
table.plot(x="length", y=["L1 distance", "largest shift"], loglog=True, marker="o", ax=panel)
publish("bayes_concentration", table.assign(slope=slope(LENGTHS, table["L1 distance"])), figure)
