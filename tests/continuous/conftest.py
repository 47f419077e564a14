"""One simulated cohort, and fits that the tests share, so that they share compiled programs too."""

import numpy as np
import pandas as pd
import pytest

import hmmjax as hj

COLUMNS = {"column": "state", "sequence": "id", "time": "t"}
ILLNESS = {"allowed": [(0, 1), (0, 2), (1, 0), (1, 2)], "deaths": [2]}
RATES = np.array([[0, 0.3, 0.05], [0.2, 0, 0.3], [0, 0, 0]])
EFFECTS = np.array([[0, 0.04, 0], [0, 0, 0.02], [0, 0, 0]])[..., None]


def schedule(subjects, visits, seed=0):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0.3, 1.7, (subjects, visits)).cumsum(1)
    ages = rng.normal(50, 10, (subjects, 1)) + times
    return pd.DataFrame({"id": np.arange(subjects).repeat(visits), "t": times.ravel(), "age": ages.ravel()})


def simulated(model, params, plan, **options):
    drawn = hj.simulate(model, params, like=plan.assign(state=np.nan), **COLUMNS, **options)
    return drawn.observations


@pytest.fixture(scope="session")
def cohort():
    model = hj.ContinuousHMM(hj.Observed(), 3, **ILLNESS, intensity="~ age")
    return simulated(model, {"intensity": RATES, "intensity_coef": EFFECTS}, schedule(110, 6))


@pytest.fixture(scope="session")
def panel_fit(cohort):
    return hj.fit(hj.ContinuousHMM(hj.Observed(), 3, **ILLNESS), cohort, **COLUMNS)


@pytest.fixture(scope="session")
def age_fit(cohort):
    return hj.fit(hj.ContinuousHMM(hj.Observed(), 3, **ILLNESS, intensity="~ age"), cohort, **COLUMNS)
