"""The methods that make starting values give the same results under `jax.jit` as on NumPy arrays."""

from dataclasses import dataclass
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import hmmjax as hj
from hmmjax.data.summary import sort_values

pytestmark = pytest.mark.usefixtures("x64")

SHAPE = 3, 60
STATE_COUNT = 2
_generator = np.random.default_rng(0)
REALS = _generator.standard_t(4, SHAPE).round(1)
COUNTS = _generator.poisson(1.5, SHAPE).clip(max=5).astype(float)
POSITIVES = _generator.gamma(2.0, size=SHAPE)
FRACTIONS = _generator.beta(2.0, 3.0, SHAPE)
ANGLES = _generator.vonmises(3.0, 1.0, SHAPE)

CASES = [
    (hj.Normal(), REALS),
    (hj.StudentT(), REALS),
    (hj.NormalMixture(3), REALS),
    (hj.Poisson(), COUNTS),
    (hj.NegativeBinomial(), COUNTS),
    (hj.Binomial(5), COUNTS),
    (hj.Bernoulli(), COUNTS % 2),
    (hj.Exponential(), POSITIVES),
    (hj.Gamma(), POSITIVES),
    (hj.LogNormal(), POSITIVES),
    (hj.Beta(), FRACTIONS),
    (hj.VonMises(), ANGLES),
    (hj.WrappedCauchy(), ANGLES),
    (hj.ZeroInflated(hj.Poisson()), COUNTS),
    (hj.ZeroInflated(hj.LogNormal()), POSITIVES * (COUNTS > 0)),
    (hj.ZeroInflated(hj.Beta()), FRACTIONS * (COUNTS > 1)),
    (hj.Categorical(6), COUNTS),
    (hj.Histogram(20), (20 * FRACTIONS).astype(int).astype(float)),
    (hj.Observed(2), COUNTS % 2),
    (hj.Misclassified(2), COUNTS % 2),
    (hj.Repeated(hj.Categorical(6), 2), COUNTS + 7 * COUNTS[:, ::-1]),
    (hj.Repeated(hj.Categorical(6), 2, shared=False), COUNTS + 7 * COUNTS[:, ::-1]),
]


@pytest.mark.parametrize(("emission", "complete"), CASES, ids=[emission.title for emission, _ in CASES])
def test_traced_results_equal_numpy_results(emission, complete):
    generator = np.random.default_rng(1)
    values = np.where(generator.random(SHAPE) < 0.2, np.nan, complete)
    levels = generator.random((STATE_COUNT, 16, 4))

    def compute_start_inputs(values):
        summary = emission.summarise(SimpleNamespace(values=emission.canonical(values)), STATE_COUNT)
        statistics = summary.count, summary.mean, summary.sd, summary.local_sd, summary.distinct
        validity = [emission.is_valid(values + shift)[:, : SHAPE[1]] for shift in (0.0, -1.5, 4.0)]
        return statistics, validity, dict(emission.units(summary)), emission.guess(summary.bands(levels), summary)

    assert emission.has_traceable_starts
    padded = np.pad(values, ((0, 0), (0, 4)), constant_values=-np.nan)
    chex.assert_trees_all_close(jax.jit(compute_start_inputs)(padded), compute_start_inputs(values), rtol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_traced_sort_puts_nan_of_either_sign_last(dtype):
    values = np.array([[np.nan, 2, -np.inf, -np.nan, -1e-30, 0, np.inf, -3, 1e-30, -3]], dtype)
    np.testing.assert_array_equal(jax.jit(sort_values, static_argnums=1)(values, 1), np.sort(values, 1))


def test_overriding_a_start_method_disables_tracing():
    @dataclass(frozen=True)
    class HostPoisson(hj.Poisson):
        def guess(self, groups, data):
            return {"rate": np.median(groups, 1)}

    assert not HostPoisson().has_traceable_starts
    assert not hj.ZeroInflated(HostPoisson()).has_traceable_starts
    assert not hj.Poisson(rate="~ x").has_traceable_starts
