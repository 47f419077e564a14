"""One fit by hmmlearn or statsmodels. Worker processes import this, and so it imports no JAX."""

import logging
import warnings

import numpy as np


def hmmlearn_model(params, initial=None):
    from hmmlearn.hmm import GaussianHMM

    states = len(params["mean"])
    model = GaussianHMM(states, implementation="scaling")
    model.startprob_ = np.full(states, 1 / states) if initial is None else initial
    model.transmat_, model.n_features = params["transition"], 1
    model.means_, model.covars_ = params["mean"][:, None], params["sd"][:, None] ** 2
    return model


def hmmlearn_fit(y, start, tolerance=1e-4, lengths=None):
    from hmmlearn.hmm import GaussianHMM, PoissonHMM

    logging.disable(logging.WARNING)
    states = len(start["transition"])
    options = {"n_iter": 5000, "tol": tolerance, "init_params": "", "implementation": "scaling"}
    if "rate" in start:
        model = PoissonHMM(states, **options)
        model.lambdas_ = start["rate"][:, None].copy()
    else:
        model = GaussianHMM(states, covars_prior=0, min_covar=0, **options)
        model.means_, model.covars_ = start["mean"][:, None].copy(), start["sd"][:, None] ** 2
    model.startprob_, model.transmat_ = np.full(states, 1 / states), start["transition"].copy()
    try:
        return model.fit(y[:, None], lengths).monitor_.history[-1]
    except ValueError:
        return np.nan


def statsmodels_fit(y, start=None, covariance="none"):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    model = MarkovRegression(y, k_regimes=2 if start is None else len(start["mean"]), switching_variance=True)
    options = {}
    if start is not None:
        values = np.r_[start["transition"].T[:-1].ravel(), start["mean"], start["sd"] ** 2]
        options = {"start_params": values, "em_iter": 0}
    with warnings.catch_warnings(action="ignore"):
        try:
            result = model.fit(cov_type=covariance, **options)
        except RuntimeError, np.linalg.LinAlgError:
            return np.nan
        if covariance != "none":
            assert result.bse.shape == result.params.shape
        return result.llf
