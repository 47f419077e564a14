"""Markov chains that are watched throughout: their paths, likelihood and information geometry."""

from hmmjax.geometry.additive import AdditivePaths, MarkovAdditive
from hmmjax.geometry.angles import fisher_angles
from hmmjax.geometry.continuous import ContinuousFamily
from hmmjax.geometry.discrete import DiscreteFamily
from hmmjax.geometry.inference import (
    estimate,
    expected_information,
    expected_statistics,
    log_likelihood,
    lrt,
    observed_information,
)
from hmmjax.geometry.paths import Paths, Statistics, read_paths, simulate_paths

__all__ = [
    "AdditivePaths",
    "ContinuousFamily",
    "DiscreteFamily",
    "MarkovAdditive",
    "Paths",
    "Statistics",
    "estimate",
    "expected_information",
    "expected_statistics",
    "fisher_angles",
    "log_likelihood",
    "lrt",
    "observed_information",
    "read_paths",
    "simulate_paths",
]
