"""Histogram mixtures: python benchmarks/histograms.py

A risk study fits 1,000 data sets of 500 individuals on 4, 8 and 16 quantile bins, from raw values to weights. The
baseline is EM in NumPy, vectorised over the data sets that have not yet converged, on all cores and from the same
start. Each gets the loosest stopping rule with which nine fits in ten end within 1e-6 of where a strict rule ends.
"""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
from batch_fits import automatic_starts, loosest
from timing import CORES, print_heading, print_row, timed

REPLICATIONS, BLOCK, ACCURACY = 1000, 100, 1e-6
TOLERANCES = ACCURACY * np.array([1, 0.3, 0.1, 0.03, 0.01, 0.003, 1e-4])


def data_2(*shape):
    rng = np.random.default_rng(0)
    return np.where(rng.random((*shape, 1)) < 0.3, rng.beta(1, 2, (*shape, 3)), rng.beta(5, 3, (*shape, 3)))


def em_block(rows, weight, probability, tolerance):
    bins, flat = probability.shape[-1], rows.reshape(len(rows), -1)
    cuts = np.sort(flat)[:, -(-np.arange(1, bins) * flat.shape[1] // bins)]
    cells = np.array([np.searchsorted(own, values, side="right") for own, values in zip(cuts, rows, strict=True)])
    counts = np.eye(bins)[cells].sum(2)
    reached, active = np.full(len(rows), -np.inf), np.arange(len(rows))
    while len(active):
        joint = weight[..., None] * np.exp(np.log(probability + 1e-300) @ counts.mT)
        mass = joint.sum(1, keepdims=True)
        value, members = np.log(mass).sum((1, 2)), joint / mass
        totals = members @ counts
        weight, probability = members.mean(2), totals / totals.sum(2, keepdims=True)
        going, reached[active] = value - reached[active] > tolerance, value
        if not going.all():
            active, counts, weight, probability = active[going], counts[going], weight[going], probability[going]
    return reached


def em(data, starts, tolerance):
    def block(begin):
        own = slice(begin, begin + BLOCK)
        return em_block(data[own], starts["weight"][own, 0], starts["probability"][own, 0], tolerance)

    with ThreadPoolExecutor(CORES) as threads:
        return np.concatenate(list(threads.map(block, range(0, len(data), BLOCK))))


def risk_study():
    import hmmjax as hj

    data, totals = data_2(REPLICATIONS, 500), np.zeros(2)
    print_heading(["jax", "numpy"], "bins", "hmmjax, s", "first call, s", "NumPy EM, s", "ratio", "hmmjax as high")
    for bins in 4, 8, 16:
        model = hj.Mixture(hj.Repeated(hj.Histogram(bins)), 2)
        starts = automatic_starts(model, data, 1)

        def with_hmmjax(tolerance, model=model):
            return hj.fit_many(model, data, starts=1, tolerance=tolerance).log_likelihood

        cold = timed(partial(with_hmmjax, 1e-10), repeats=0)[1]
        reached, _, ours = timed(partial(with_hmmjax, loosest(TOLERANCES, with_hmmjax, ACCURACY)))
        tolerance = loosest(TOLERANCES, partial(em, data[:BLOCK], starts), ACCURACY)
        maxima, _, theirs = timed(partial(em, data, starts, tolerance), repeats=0)
        as_high, totals = np.mean(reached > maxima - ACCURACY), totals + np.array([ours, theirs])
        print_row(bins, f"{ours:.2f}", f"{cold:.1f}", f"{theirs:.2f}", f"{theirs / ours:.1f}", f"{as_high:.0%}")
    print_row("all", f"{totals[0]:.2f}", "", f"{totals[1]:.2f}", f"{totals[1] / totals[0]:.1f}", "")


def million():
    import hmmjax as hj

    rows, model = data_2(10**6), hj.Mixture(hj.Repeated(hj.Histogram(16)), 2)
    (weight, error), cold, warm = timed(
        lambda: ((fit := hj.fit(model, rows)).params["weight"][0], fit.stderr["weight"][0]), 1
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"A million, 16 bins: weight {weight:.4f} ({error:.4f}), {warm:.1f} s ({cold:.1f} cold), {peak:.0f} MB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(process.submit(million).result(), end="\n\n")
    risk_study()
