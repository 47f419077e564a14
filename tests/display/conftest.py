"""Results that need no new fit."""

from pathlib import Path

import numpy as np
import pytest

import hmmjax as hj
from hmmjax.models.encoding import bind
from hmmjax.optimization.line_search import Status

STORED = Path(__file__).parents[1] / "storage" / "version_1"


@pytest.fixture(scope="session")
def stored():
    return {path.stem: hj.load(path) for path in STORED.glob("*.json")}


@pytest.fixture(scope="session")
def fit_at(stored):
    """Makes a fit of any model whose estimates are the given parameters."""

    def make(model, params, data, **columns):
        series, template = model.read(data, **columns), stored["fit"]
        model, observations = bind(model, series)
        maxima = template.maxima._replace(
            theta=model.structure.layout.flatten(model.emission.completed(params))[0],
            status=np.array([Status.CONVERGED]),
            occupancy=np.full((1, model.states), len(series.values) / model.states),
        )
        return hj.Fit(model, observations, maxima, template.effort, series)

    return make
