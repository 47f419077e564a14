"""Posteriors that several tests read. Compilation dominates the time, so tests share models and shapes."""

import pytest

import hmmjax as hj


@pytest.fixture(scope="session")
def quakes():
    return hj.sample_posterior(hj.HMM(hj.Poisson(), 2), hj.datasets.earthquakes())


@pytest.fixture(scope="session")
def sim_1():
    params = {"transition": [[0.6, 0.4], [0.7, 0.3]], "mean": [-1.0, 3.0], "sd": [1.0, 1.0]}
    return params, hj.simulate(hj.HMM(hj.Normal(), 2), params, 500, seed=0)


@pytest.fixture(scope="session")
def overfitted(sim_1):
    model = hj.HMM(hj.Normal(), 5, constraints=["sd = 1"])
    return hj.sample_overfitted(model, sim_1[1].observations, sampler="gibbs", draws=200, warmup=100)
