"""The fits of R's msm to its heart-transplant data, `cav`.

Those data are not distributed here. HMMJAX_PEERS names a folder with `data/cav.csv` and msm's results in `fits.json`.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hmmjax as hj

pytestmark = pytest.mark.skipif("HMMJAX_PEERS" not in os.environ, reason="HMMJAX_PEERS is not set")

BOTH_WAYS = {"allowed": [(0, 1), (0, 3), (1, 0), (1, 2), (1, 3), (2, 1), (2, 3)]}
ONE_WAY = {"allowed": [(0, 1), (0, 3), (1, 2), (1, 3), (2, 3)], "deaths": [3], "initial": [1, 0, 0, 0]}
ERRORS = [(0, 1), (1, 0), (1, 2), (2, 1)]
MODELS = {
    "panel": (hj.Observed(), BOTH_WAYS),
    "death": (hj.Observed(), BOTH_WAYS | {"deaths": [3]}),
    "cumrej": (hj.Observed(), BOTH_WAYS | {"deaths": [3], "intensity": "~ cumrej"}),
    "sex": (hj.Observed(), BOTH_WAYS | {"deaths": [3], "intensity": "~ sex"}),
    "misc": (hj.Misclassified(errors=ERRORS, confirmed="firstobs"), ONE_WAY),
    "misc_noobstrue": (hj.Misclassified(errors=ERRORS), ONE_WAY),
}


@pytest.mark.parametrize("name", MODELS)
def test_cav(name):
    folder, (emission, options) = Path(os.environ["HMMJAX_PEERS"]), MODELS[name]
    theirs = json.loads((folder / "fits.json").read_text())[f"msm_cav_{name}"]
    frame = pd.read_csv(folder / "data" / "cav.csv")
    fit = hj.fit(hj.ContinuousHMM(emission, 4, **options), frame, column="state", sequence="PTNUM", time="years")
    assert_allclose(fit.log_likelihood, theirs["loglik"], atol=1e-4, rtol=0)
    assert fit.degrees_of_freedom == theirs["n_free"]
    if name == "sex":  # One hazard ratio tends to zero, so there is no finite maximum.
        assert "intensity_coef[1,3,'sex']" in fit.unidentified
        return
    assert_allclose([fit.params["intensity"], fit.stderr["intensity"]], [theirs["Q"], theirs["Q_se"]], rtol=0.01)
    if name == "cumrej":
        ours = [part["intensity_coef"][..., 0] for part in (fit.params, fit.stderr)]
        assert_allclose(ours, [theirs[key][name] for key in ("log_hazard_ratio", "log_hazard_ratio_se")], rtol=0.01)
    if theirs["E"] is not None:  # msm estimates log odds, and its delta method is wrong for a row with two errors.
        assert_allclose(fit.params["misclassification"], theirs["E"], rtol=0.01)
        assert_allclose(fit.stderr["misclassification"][[0, 2]], np.array(theirs["E_se"])[[0, 2]], rtol=0.01)
        slopes = np.eye(4) / [fit.params["misclassification"][pair] for pair in ERRORS]
        slopes += np.equal.outer(*[[i for i, _ in ERRORS]] * 2) / np.diag(fit.params["misclassification"])[[0, 1, 1, 2]]
        errors = np.sqrt(np.diag(slopes @ fit.covariance[-4:, -4:] @ slopes.T))
        assert_allclose(errors, theirs["working"]["se"][-4:], rtol=0.01)
