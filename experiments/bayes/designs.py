"""The true models of the Bayesian experiments, read from their configs."""

import tomllib

import numpy as np

import hmmjax as hj
from experiments.output import CONFIGS

SIMS = {f"Sim {number}": tomllib.loads((CONFIGS / "bayes" / f"sim{number}.toml").read_text()) for number in (1, 2, 3)}
SIM_1 = SIMS["Sim 1"]["params"]
ONE_STATE = {"transition": [[1.0]], "mean": [0.0], "sd": [1.0]}
KNOWN_SD = {"constraints": ["sd = 1"]}


def datasets(params, length, count):
    model = hj.HMM(hj.Normal(), len(params["mean"]))
    return hj.simulate(model, params, length, replications=count, seed=length).observations


def study(config, length, replications, **procedure):
    """A config's true model under one procedure."""
    kept = {name: config[name] for name in ("seed", "model", "params")}
    return hj.run_study(
        kept | {"length": length, "replications": replications, "procedures": [procedure]}, progress=False
    )


def slope(lengths, values):
    return np.polyfit(np.log(lengths), np.log(values), 1)[0]
