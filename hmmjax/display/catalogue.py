"""Which plots each result has."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hmmjax.bayes.checks import Normality
from hmmjax.bayes.evidence import Evidence
from hmmjax.bayes.posterior import Posterior
from hmmjax.display import (
    decisions,
    densities,
    effects,
    estimates,
    forecasts,
    paths,
    posteriors,
    residuals,
    studies,
    timelines,
)
from hmmjax.display.rows import Rows
from hmmjax.errors import InputError
from hmmjax.estimation.bins import BinChoice
from hmmjax.estimation.description import failure
from hmmjax.estimation.forecasting.outcomes import Forecast, Residuals
from hmmjax.estimation.results import Estimate, Fit, Fits
from hmmjax.estimation.spectral import Spectral
from hmmjax.geometry import AdditivePaths, Paths, Statistics
from hmmjax.hypotheses.order.selection import Selection
from hmmjax.hypotheses.outcome import HypothesisTest
from hmmjax.inference.simulation import Simulation
from hmmjax.models.emissions import GARCH, Categorical, Histogram, Observed
from hmmjax.models.emissions.regression import Regression
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import Mixture
from hmmjax.semiparametric.cut import SmoothDensities
from hmmjax.semiparametric.translation import TranslationFit
from hmmjax.studies.power import Power
from hmmjax.studies.store import Study

Drawing = Callable[..., None]
"""It takes a sheet, the subject, and its options as keywords. Its docstring's first line is its caption."""


class Catalogue(NamedTuple):
    subject: Any
    kinds: dict[str, Drawing]
    overview: list[str]
    """The kinds that are drawn together by default."""
    caveat: str = ""
    """What every figure must say."""


def _catalogue(subject: Any, *offers: tuple[str, Drawing, Any, Any]) -> Catalogue:
    """From each kind's name, its drawing, whether it applies, and whether it belongs in the overview."""
    assert all(name in KINDS for name, *_ in offers)
    kinds = {name: drawing for name, drawing, applies, _ in offers if applies}
    if not kinds:
        raise InputError("This result holds nothing to plot.")
    return Catalogue(subject, kinds, [name for name, _, applies, shown in offers if applies and shown] or [*kinds][:1])


def _has_bands(rows: Rows) -> bool:
    family = single(rows.emission)
    is_label = isinstance(family, Categorical) and not (isinstance(family, Histogram) and family.edges)
    return not (rows.emission.is_tabulated or family.row_shape or is_label)


def _of_fit(fit: Fit) -> Catalogue:
    if not np.isfinite(fit.log_likelihood):
        raise InputError(f"There is nothing to plot. {failure(fit)}")
    rows, model, emission = Rows(fit), fit.model, fit.model.emission
    is_chain, is_garch, is_recorded = (
        not isinstance(model, Mixture),
        isinstance(emission, GARCH),
        isinstance(emission, Observed),
    )
    is_panel, is_regression = model.is_continuous and len(rows.starts) > 1, isinstance(emission, Regression)
    numeric = [column for column in rows.columns if column.levels is None]
    has_residuals = getattr(model, "times", None) != "jumps" and all(rows.have_distributions)
    # Hamilton's law at a row depends on earlier states too, whose joint probabilities are not kept.
    has_laws = not (is_recorded or emission.history) and (rows.columns[0].marginal is None or has_residuals)
    return _catalogue(
        rows,
        ("series", timelines.series, True, is_chain and not (is_garch or is_panel)),
        ("volatility", timelines.volatility, is_garch, True),
        ("probabilities", timelines.probabilities, True, False),
        ("subjects", timelines.subjects, is_chain and len(rows.starts) > 1, is_panel),
        ("prevalence", effects.prevalence, is_panel and is_recorded, True),
        ("histogram", densities.fitted, has_laws, not (is_regression or emission.lags)),
        ("densities", densities.of_states, _has_bands(rows), False),
        ("regression", effects.regression, is_regression, True),
        ("pairs", effects.pairs, len(numeric) == len(rows.columns) > 1, False),
        ("lags", effects.lags, emission.lags and not is_garch, False),
        ("transitions", effects.transitions, is_chain and model.states > 1, "transition_coef" in fit.params),
        ("residuals", residuals.of_fit, has_residuals, emission.lags),
        ("estimates", estimates.intervals, fit.converged and fit.parameter_names, False),
        ("profiles", estimates.profiles, fit.converged and fit.parameter_names and fit.excess is None, False),
    )._replace(caveat="The fit did not converge." * (not fit.converged))


def _of_posterior(posterior: Posterior) -> Catalogue:
    rows, model = Rows(posterior), posterior.model
    is_panel = model.is_continuous and len(rows.starts) > 1
    return _catalogue(
        rows,
        ("occupied", posteriors.occupied, True, posterior.overfitted),
        ("marginals", posteriors.marginals, True, True),
        ("traces", posteriors.traces, True, False),
        ("series", timelines.series, not (is_panel or isinstance(model, Mixture)), False),
        ("probabilities", timelines.probabilities, True, False),
        ("subjects", timelines.subjects, is_panel, False),
        ("densities", densities.of_states, _has_bands(rows), False),
        ("estimates", estimates.intervals, True, False),
    )._replace(caveat="The chains did not converge." * (not posterior.converged))


def _of_study(study: Study | pd.DataFrame) -> Catalogue:
    return _catalogue(
        study,
        ("power", studies.power, studies.has(study, "rejection_rate"), False),
        ("adjusted-power", studies.adjusted_power, studies.has(study, "adjusted_power"), False),
        ("estimators", studies.estimators, studies.has(study, "bias"), False),
        ("choices", studies.choices, studies.has(study, "share"), False),
    )


_BY_TYPE: dict[type, tuple[str, Drawing]] = {
    Fits: ("estimates", estimates.batch),
    Estimate: ("estimates", estimates.derived),
    Spectral: ("estimates", estimates.spectral),
    Forecast: ("fan", forecasts.fans),
    Residuals: ("residuals", residuals.diagnostics),
    BinChoice: ("risk", decisions.risks),
    Evidence: ("runs", decisions.evidence),
    Normality: ("qq", posteriors.normality),
    SmoothDensities: ("densities", densities.of_states),
    Power: ("power", studies.power_by_size),
    Simulation: ("series", paths.simulation),
    Paths: ("paths", paths.observed),
    AdditivePaths: ("paths", paths.levels),
    Statistics: ("totals", paths.totals),
}

# Results that are plain data frames are known by their columns.
_BY_COLUMNS: dict[str, tuple[str, Drawing]] = {
    "states log_bayes_factor factor_error probability": ("factors", decisions.factors),
    "state value density lower upper": ("densities", densities.table),
    "time state observed expected lower upper": ("prevalence", effects.shares),
    "bins information admissible": ("information", decisions.information),
    "statistic observed lower upper pvalue": ("checks", estimates.checks),
}


KINDS = (
    *("series", "volatility", "probabilities", "subjects", "histogram", "regression", "pairs", "lags", "transitions"),
    *("profiles", "occupied", "marginals", "traces", "adjusted-power", "estimators", "choices", "criteria"),
    *("tests", "pvalues", "law"),
    *dict.fromkeys(name for name, _ in (*_BY_TYPE.values(), *_BY_COLUMNS.values())),
)
"""Those of all results, so that a misspelt one can be refused before there is a result."""


def _single(result: Any) -> tuple[str, Drawing] | None:
    if isinstance(result, pd.DataFrame):
        return next(
            (kind for names, kind in _BY_COLUMNS.items() if len(result) and set(names.split()) <= set(result)), None
        )
    if isinstance(result, Mapping) and result and all(isinstance(each, Estimate) for each in result.values()):
        return _BY_TYPE[Estimate]
    if isinstance(result, list) and result and all(isinstance(each, Forecast) for each in result):
        return _BY_TYPE[Forecast]
    if isinstance(result, HypothesisTest):
        return ("pvalues", decisions.pvalues) if result.is_batch else ("law", decisions.null_law)
    return _BY_TYPE.get(type(result))


def catalogue(result: Any) -> Catalogue:
    if isinstance(result, Fit):
        return _of_fit(result)
    if isinstance(result, Posterior):
        return _of_posterior(result)
    if isinstance(result, Study) or (isinstance(result, pd.DataFrame) and {"scenario", "procedure"} <= set(result)):
        return _of_study(result)
    if isinstance(result, Selection):
        has_tests = any(not np.isnan(test.evidence.pvalue).all() for test in result.tests)
        return _catalogue(
            result, ("criteria", decisions.criteria, True, True), ("tests", decisions.tests, has_tests, False)
        )
    if isinstance(result, TranslationFit):
        offers = ("histogram", densities.translated), ("estimates", estimates.intervals)
        return _catalogue(result, *((name, drawing, result.converged, False) for name, drawing in offers))
    if (kind := _single(result)) is None:
        raise InputError(
            f"A {type(result).__name__} like this is not a result of hmmjax. Give a fit, a test or a study, say."
        )
    return _catalogue(result, (*kind, True, True))
