"""Effective draws per second against NumPyro, in float64. Times are CPU seconds, with warm-up and no compilation.

taskset -c 0 python benchmarks/sampling.py [overfitted] [regular]
"""

import sys
import time
from functools import partial

import jax
import numpy as np
import sampling_peers as peers
from numpyro.diagnostics import effective_sample_size
from timing import print_heading, print_row

import hmmjax as hj

jax.config.update("jax_enable_x64", True)

LENGTH, DATASETS = 500, 5
SIM_1 = {"transition": [[0.6, 0.4], [0.7, 0.3]], "mean": [-1.0, 3.0], "sd": [1.0] * 2}
SIM_2 = {"transition": [[0.8, 0.1, 0.1], [0.2, 0.4, 0.4], [0.3, 0.2, 0.5]], "mean": [-5.0, 5.0, 9.0], "sd": [1.0] * 3}
RUN = {"warmup": peers.WARMUP, "draws": peers.DRAWS}


def datasets(params):
    return hj.simulate(hj.HMM(hj.Normal(), len(params["mean"])), params, LENGTH, replications=DATASETS).observations


def ours(sample, model, to_compile, **options):
    call = partial(sample, model, **options, **RUN)
    for y in to_compile:
        call(y)
    return call


def compare(samplers, series, detail):
    """`samplers` holds a call and a measure of its result: the ESS, the divergent share and a detail."""
    print_heading(["jax", "numpyro"], "sampler", "s", "ESS/s by data set", "median", "ratio", "divergent", detail)
    baseline = None
    for name, (call, measure) in samplers.items():
        rows = []
        for y in series:
            started = time.process_time()
            result = call(y)
            rows.append((time.process_time() - started, *measure(result, y)))
        seconds, sizes, divergent, details = np.transpose(rows)
        rates = sizes / seconds
        baseline = baseline or np.nanmedian(rates)
        print_row(
            name,
            f"{np.median(seconds):.1f}",
            " ".join(f"{rate:.0f}" for rate in rates),
            f"{np.nanmedian(rates):.0f}",
            f"{np.nanmedian(rates) / baseline:.1f}",
            f"{divergent.mean():.1%}",
            " ".join(f"{each:.3f}" for each in details),
        )
    print()


def overfitted():
    """The number of occupied states, on Sim 1 with five states under the source's column prior."""

    def of_counts(counts, diverged):
        return effective_sample_size(np.asarray(counts, float)), diverged.mean(), np.mean(counts >= 3)

    series = datasets(SIM_1)
    stock = peers.stock_dirichlet(series[0]), lambda draws, y: of_counts(peers.occupied(draws, y), draws["diverging"])
    samplers = {"NumPyro's Dirichlet": stock} | {
        f"hmmjax, {sampler}": (
            ours(hj.sample_overfitted, peers.FIVE_STATES, series[:1], prior="rousseau-column", sampler=sampler),
            lambda posterior, _: of_counts(posterior.run.occupied, posterior.run.diverged),
        )
        for sampler in ("auto", "gibbs")
    }
    compare(samplers, series, "P(3 or more)")


def regular():
    """The least of the parameters' effective sizes, on Sim 2 with its three states and free spreads."""

    def least(transition, mean, sd, diverged):
        order = np.argsort(mean, -1)
        rows = np.take_along_axis(transition, order[..., None], -2)
        parts = [np.take_along_axis(each, order, -1) for each in (mean, sd, *np.moveaxis(rows, -2, 0))]
        return effective_sample_size(np.concatenate(parts, -1)).min(), diverged.mean(), mean.max(-1).mean()

    series, prior = datasets(SIM_2), ["mean ~ Normal(0, 20)", "sd ~ RootInverseGamma(1, 1)"]
    samplers = {
        f"NumPyro, {name}": (
            peers.scanned(forward_pass, series[0], SIM_2["mean"]),
            lambda draws, _: least(draws["transition"], draws["mean"], draws["variance"] ** 0.5, draws["diverging"]),
        )
        for name, forward_pass in peers.FORWARD_PASSES.items()
    } | {
        f"hmmjax, {sampler}": (
            ours(hj.sample_posterior, hj.HMM(hj.Normal(), 3), series, prior=prior, sampler=sampler),
            lambda found, _: least(*(found.draws[name] for name in ("transition", "mean", "sd")), found.run.diverged),
        )
        for sampler in ("auto", "gibbs", "nuts")
    }
    compare(samplers, series, "largest mean")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["overfitted", "regular"]:
        {"overfitted": overfitted, "regular": regular}[name]()
