import numpy as np

import hmmjax as hj


def test_no_state_collapses_onto_rounded_values():
    model, params = hj.HMM(hj.Normal(), 2), {"transition": [[0.9, 0.1], [0.2, 0.8]], "mean": [0, 2], "sd": [1, 1]}
    series = np.round(2 * hj.simulate(model, params, 500, replications=4).observations) / 2
    for posterior in hj.sample_many(model, series, sampler="gibbs", draws=100):
        np.testing.assert_allclose(posterior.params["sd"], 1, atol=0.25)
