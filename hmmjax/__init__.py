"""Fast, exact statistical inference for hidden Markov models and mixtures."""

from hmmjax.version import __version__ as __version__

# The other imports are lazy, so that `hmmjax --help` does not wait for JAX.
lazy import hmmjax.datasets as datasets
lazy import hmmjax.geometry as geometry
lazy from hmmjax.bayes.evidence import bayes_factors, evidence
lazy from hmmjax.bayes.marginals import mixing_coefficient, two_step_distance
lazy from hmmjax.bayes.posterior import Posterior
lazy from hmmjax.bayes.sampling import sample_many, sample_overfitted, sample_posterior
lazy from hmmjax.data.files import read_table
lazy from hmmjax.display.plotting import plot, plot_kinds
lazy from hmmjax.display.reporting import report
lazy from hmmjax.errors import InputError
lazy from hmmjax.estimation.bins import select_bins
lazy from hmmjax.estimation.bootstrap import expected_information
lazy from hmmjax.estimation.fitting import fit, fit_many
lazy from hmmjax.estimation.forecasting.forecasts import forecast
lazy from hmmjax.estimation.forecasting.online import Online, online
lazy from hmmjax.estimation.forecasting.outcomes import Forecast, Residuals
lazy from hmmjax.estimation.forecasting.scoring import residuals
lazy from hmmjax.estimation.marginal import fit_marginal
lazy from hmmjax.estimation.panels import (
    cluster_robust,
    hazard_ratios,
    sojourn_times,
    time_in_states,
    transition_probabilities,
)
lazy from hmmjax.estimation.prevalence import prevalence
lazy from hmmjax.estimation.results import Fit, Fits
lazy from hmmjax.estimation.spectral import spectral
lazy from hmmjax.hypotheses.dependence import dependence_factors
lazy from hmmjax.hypotheses.likelihood_ratio import lrt
lazy from hmmjax.hypotheses.order.selection import Selection, select_states
lazy from hmmjax.hypotheses.order.testing import order_test
lazy from hmmjax.hypotheses.outcome import HypothesisTest
lazy from hmmjax.hypotheses.wald import wald_test
lazy from hmmjax.inference.pure import (
    filter,
    log_likelihood,
    observed_information,
    sample_paths,
    score,
    smooth,
    stationary,
    viterbi,
)
lazy from hmmjax.inference.simulation import simulate
lazy from hmmjax.models.continuous.model import ContinuousHMM
lazy from hmmjax.models.emissions import (
    GARCH,
    Autoregression,
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Emission,
    Exponential,
    FromNumPyro,
    Gamma,
    Histogram,
    LogNormal,
    Misclassified,
    Multinomial,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    NormalMixture,
    Observed,
    Poisson,
    Product,
    Repeated,
    StudentT,
    VectorAutoregression,
    VonMises,
    WrappedCauchy,
    ZeroInflated,
)
lazy from hmmjax.models.encoding import prepare
lazy from hmmjax.models.hmm import HMM
lazy from hmmjax.models.model import Mixture
lazy from hmmjax.models.parameters import Parameter, Support
lazy from hmmjax.semiparametric.cut import SmoothDensities, sample_densities
lazy from hmmjax.semiparametric.densities import densities
lazy from hmmjax.semiparametric.information import information_growth, weight_information
lazy from hmmjax.semiparametric.polya import sample_polya_tree
lazy from hmmjax.semiparametric.translation import TranslationFit, fit_translation
lazy from hmmjax.storage.saving import load, save
lazy from hmmjax.studies.estimates import estimate_study
lazy from hmmjax.studies.power import Power, power
lazy from hmmjax.studies.runner import merge_shards, run_shard, run_study

__all__ = [
    "GARCH",
    "HMM",
    "Autoregression",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "ContinuousHMM",
    "Emission",
    "Exponential",
    "Fit",
    "Fits",
    "Forecast",
    "FromNumPyro",
    "Gamma",
    "Histogram",
    "HypothesisTest",
    "InputError",
    "LogNormal",
    "Misclassified",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "NormalMixture",
    "Observed",
    "Online",
    "Parameter",
    "Poisson",
    "Posterior",
    "Power",
    "Product",
    "Repeated",
    "Residuals",
    "Selection",
    "SmoothDensities",
    "StudentT",
    "Support",
    "TranslationFit",
    "VectorAutoregression",
    "VonMises",
    "WrappedCauchy",
    "ZeroInflated",
    "bayes_factors",
    "cluster_robust",
    "datasets",
    "densities",
    "dependence_factors",
    "estimate_study",
    "evidence",
    "expected_information",
    "filter",
    "fit",
    "fit_many",
    "fit_marginal",
    "fit_translation",
    "forecast",
    "geometry",
    "hazard_ratios",
    "information_growth",
    "load",
    "log_likelihood",
    "lrt",
    "merge_shards",
    "mixing_coefficient",
    "observed_information",
    "online",
    "order_test",
    "plot",
    "plot_kinds",
    "power",
    "prepare",
    "prevalence",
    "read_table",
    "report",
    "residuals",
    "run_shard",
    "run_study",
    "sample_densities",
    "sample_many",
    "sample_overfitted",
    "sample_paths",
    "sample_polya_tree",
    "sample_posterior",
    "save",
    "score",
    "select_bins",
    "select_states",
    "simulate",
    "smooth",
    "sojourn_times",
    "spectral",
    "stationary",
    "time_in_states",
    "transition_probabilities",
    "two_step_distance",
    "viterbi",
    "wald_test",
    "weight_information",
]
