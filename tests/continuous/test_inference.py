"""Fits to a simulated cohort, against SciPy's exponential and optimiser."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, special, stats

import hmmjax as hj
from hmmjax.models.parameters import balanced
from tests.continuous.conftest import COLUMNS, EFFECTS, ILLNESS, RATES, schedule, simulated

MOVES = tuple(np.transpose(ILLNESS["allowed"]))


def generator(rates):
    matrix = np.zeros((3, 3))
    matrix[MOVES] = rates
    return balanced(matrix)


def by_subject(rates, cohort):
    later = np.flatnonzero(cohort.id.diff() == 0)
    before, after = (cohort.state.to_numpy()[later - lag] for lag in (1, 0))
    moves = linalg.expm(np.diff(cohort.t)[later - 1, None, None] * generator(rates))
    moves[..., 2] = (moves @ generator(rates))[..., 2]
    return np.bincount(cohort.id[later], np.log(moves[np.arange(len(later)), before, after]))


def jacobian(function, point, step=1e-5):
    return np.stack(
        [(function(point + step * e) - function(point - step * e)) / (2 * step) for e in np.eye(len(point))], -1
    )


def test_maximum_and_both_covariances(panel_fit, cohort):
    rates = panel_fit.params["intensity"][MOVES]
    best = optimize.minimize(lambda logs: -by_subject(np.exp(logs), cohort).sum(), np.log(RATES[MOVES]))
    assert_allclose(panel_fit.log_likelihood, -best.fun, atol=1e-7)
    assert_allclose(rates, np.exp(best.x), rtol=1e-4)
    scores = jacobian(lambda rates: by_subject(rates, cohort), rates)
    bread = np.linalg.inv(-jacobian(lambda at: jacobian(lambda rates: by_subject(rates, cohort).sum(), at), rates))
    assert_allclose(panel_fit.covariance, bread, rtol=1e-3, atol=1e-7)
    robust = hj.cluster_robust(panel_fit)
    assert_allclose(robust.covariance, bread @ scores.T @ scores @ bread * 110 / 109, rtol=2e-3, atol=1e-7)
    assert "robust to clustering" in str(robust)
    assert robust.aic == panel_fit.aic
    assert "Rows: visits" in str(panel_fit)


def test_derived_quantities_and_their_errors(panel_fit):
    rates = panel_fit.params["intensity"][MOVES]
    references = [
        (hj.transition_probabilities(panel_fit, 4.0), lambda rates: linalg.expm(4 * generator(rates))),
        (
            hj.time_in_states(panel_fit, 4.0),
            lambda rates: integrate.quad_vec(lambda t: linalg.expm(t * generator(rates)), 0, 4)[0],
        ),
    ]
    for found, reference in references:
        slopes = jacobian(reference, rates)
        assert_allclose(found.value, reference(rates), atol=1e-12)
        assert_allclose(found.stderr, np.sqrt(((slopes @ panel_fit.covariance) * slopes).sum(-1)), atol=1e-7)
        assert (found.lower[:2] > 0).all()
        assert ((found.lower <= found.value) & (found.value <= found.upper)).all()
    sojourn = hj.sojourn_times(panel_fit)
    assert_allclose(sojourn.value, [*-1 / np.diag(generator(rates))[:2], np.inf])
    assert_allclose(sojourn.lower[:2], -1 / np.diag(panel_fit.confint()["intensity"][..., 0])[:2])


def test_prevalence_follows_the_truth(panel_fit):
    table = hj.prevalence(panel_fit, [0, 2.0, 4.0]).set_index(["time", "state"])
    moves = hj.transition_probabilities(panel_fit, 4.0)
    assert_allclose(table.loc[4.0, ["expected", "lower"]].T, [moves.value[0], moves.lower[0]], rtol=1e-9)
    assert_allclose(table.loc[0.0, "observed"], [1, 0, 0])
    assert_allclose(table.observed, table.expected, atol=0.1)
    rows = pd.DataFrame(
        {"id": panel_fit.data.first[0].cumsum(), "t": panel_fit.data.design.time[0], "y": panel_fit.data.values[0]}
    )
    ends = rows.groupby("id").agg(first=("t", "min"), last=("t", "max"), state=("y", "last"))
    lives = stats.CensoredData.right_censored(ends["last"] - ends["first"], ends.state != 2)
    assert_allclose(table.loc[(4.0, 2), "observed"], stats.ecdf(lives).cdf.evaluate(4.0))


def test_results_do_not_depend_on_units_or_origins(age_fit, cohort):
    dated = cohort.assign(
        t=pd.Timestamp("2001-01-01") + pd.to_timedelta(365 * cohort.t, "D"), age=365 * cohort.age + 1e6
    )
    other = hj.fit(hj.ContinuousHMM(hj.Observed(), 3, **ILLNESS, intensity="~ age"), dated, **COLUMNS)
    assert_allclose(other.log_likelihood + np.log(365) * (cohort.state == 2).sum(), age_fit.log_likelihood, atol=1e-6)
    for name in "intensity", "intensity_coef":
        assert_allclose(365 * other.params[name], age_fit.params[name], rtol=1e-3)
        assert_allclose(365 * other.stderr[name], age_fit.stderr[name], rtol=1e-3)


def test_hazard_ratios_ties_and_tests(age_fit, panel_fit):
    ratios, effects = hj.hazard_ratios(age_fit)["age"], age_fit.params["intensity_coef"][..., 0]
    assert_allclose(np.log(ratios.upper), age_fit.confint()["intensity_coef"][..., 0, 1], atol=1e-12)
    at_sixty = balanced(age_fit.params["intensity"] * np.exp(effects * (60 - age_fit.model.centre[0])))
    assert_allclose(hj.sojourn_times(age_fit, at={"age": 60}).value[:2], -1 / np.diag(at_sixty)[:2])

    none = hj.lrt(age_fit, "intensity_coef = 0")
    assert_allclose(none.statistic, 2 * (age_fit.log_likelihood - panel_fit.log_likelihood), atol=1e-6)
    tie = age_fit.model.with_constraints("intensity_coef[0, 1, 'age'] = intensity_coef[1, 2, 'age']")
    assert (age_fit.degrees_of_freedom, none.null_fit.degrees_of_freedom, tie.degrees_of_freedom) == (8, 4, 7)
    with pytest.raises(hj.InputError, match="effects of the covariates on it are not identified"):
        hj.lrt(age_fit, "intensity[0,2] = 0", method="asymptotic")


def test_effects_are_recovered(age_fit):
    truth = {"intensity": RATES, "intensity_coef": EFFECTS}
    cohorts = simulated(age_fit.model, truth, schedule(110, 6), replications=50)
    effects = hj.fit_many(age_fit.model, cohorts, starts=1, **COLUMNS).params["intensity_coef"][:, [0, 1], [1, 2], 0]
    assert (np.abs(effects.mean(0) - [0.04, 0.02]) < 3 * effects.std(0) / 50**0.5).all()


def test_nuts_agrees_with_the_posterior_on_a_grid(cohort, tmp_path):
    fixed = ["intensity[0,2] = 0.05", "intensity[1,2] = 0.3", "intensity[1,0] = 0.2"]
    model = hj.ContinuousHMM(hj.Observed(), 3, **ILLNESS, constraints=fixed)
    options = {"prior": "intensity ~ Gamma(20, 100)", "chains": 2, "draws": 600, "warmup": 80}
    posterior = hj.sample_posterior(model, cohort, **options, **COLUMNS)
    grid = np.linspace(0.15, 0.5, 24)
    logs = [by_subject([rate, 0.05, 0.2, 0.3], cohort).sum() for rate in grid] + stats.gamma.logpdf(
        grid, 20, scale=0.01
    )
    exact = stats.rv_discrete(values=(grid, special.softmax(logs)))
    assert_allclose(posterior.params["intensity"][0, 1], exact.mean(), atol=0.2 * exact.std())
    assert_allclose(posterior.stderr["intensity"][0, 1], exact.std(), rtol=0.15)
    hj.save(posterior, tmp_path / "posterior.json")
    assert str(hj.load(tmp_path / "posterior.json")) == str(posterior)
    with pytest.raises(hj.InputError, match="equally spaced"):
        posterior.predictive_check()


def test_the_bootstrap_agrees_with_the_information(panel_fit):
    """It would be too wide if the dead were followed only up to their deaths."""
    wald, drawn = (panel_fit.confint("intensity[1,2]", method=method, draws=400) for method in ("wald", "bootstrap"))
    assert_allclose(drawn, wald, rtol=0.1)
    events = [(frame.state == 2).sum() for frame in panel_fit.simulate(replications=100).observations]
    assert abs(np.mean(events) - (panel_fit.data.values == 2).sum()) < 2.5


def test_a_move_that_never_happens_is_estimated_as_zero(panel_fit):
    frame = simulated(panel_fit.model, {"intensity": RATES * np.triu(np.ones(3))}, schedule(110, 6))
    fit = hj.fit(panel_fit.model, frame, **COLUMNS)
    assert (fit.params["intensity"][1, 0], fit.boundary, fit.degrees_of_freedom) == (0, ["intensity[1,0]"], 4)
    assert 0.002 < fit.confint()["intensity"][1, 0, 1] < 0.05


def test_a_forbidden_move_names_its_subject_and_row(panel_fit, cohort):
    row = int(np.flatnonzero(cohort.state.diff().where(cohort.id.diff() == 0) == -1)[0])
    model = hj.ContinuousHMM(hj.Observed(), 3, allowed=[(0, 1), (0, 2), (1, 2)], deaths=[2])
    with pytest.raises(hj.InputError, match=rf"row {row} \(sequence {cohort.id[row]}\), 0 after 1, is impossible"):
        hj.fit(model, cohort, **COLUMNS)


def test_hidden_states_are_recovered_and_ordered():
    model = hj.ContinuousHMM(hj.Poisson(), 2)
    frame = simulated(model, {"intensity": [[0, 0.4], [0.2, 0]], "rate": [6.0, 1.0]}, schedule(1, 700))
    fit = hj.fit(model, frame, **COLUMNS, starts=4)
    assert (np.abs(fit.params["rate"] - [1, 6]) < 3 * fit.stderr["rate"]).all()
    assert (np.abs(fit.params["intensity"] - [[-0.2, 0.2], [0.4, -0.4]]) < 3 * fit.stderr["intensity"]).all()
    assert "Initial law: stationary" in str(fit)
