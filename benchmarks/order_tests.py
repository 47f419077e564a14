"""Tests of the number of states: python benchmarks/order_tests.py

The bootstrap of two against three states on the lamb counts runs beside the same loop over hmmlearn, on all cores.
Both estimate the initial law, as hmmlearn must, and use the same starts. hmmlearn is timed on the first replicates.
"""

import argparse
import multiprocessing
import os
from functools import partial

import numpy as np
from batch_fits import automatic_starts
from python_peers import hmmlearn_fit
from timing import CORES, print_heading, print_row, timed

DRAWS, PEER_DRAWS, CLOSE = 999, 24, 1e-3


def hmmlearn_maxima(pool, tolerance, series, starts):
    count = len(starts["rate"][0])
    jobs = [
        (y, {name: value[row, start] for name, value in starts.items()})
        for row, y in enumerate(series)
        for start in range(count)
    ]
    found = pool.starmap(partial(hmmlearn_fit, tolerance=tolerance), jobs, chunksize=4)
    return np.nanmax(np.reshape(found, (len(series), count)), axis=1)


def bootstrap(pool, tolerance):
    import hmmjax as hj

    model, lamb = hj.HMM(hj.Poisson(), 2, initial="free"), hj.datasets.lamb()
    result, cold, warm = timed(lambda: hj.order_test(model, lamb, draws=DRAWS, stop_level=None), repeats=1)
    print(result, end="\n\n")
    print_heading(["jax", "hmmlearn"], "package", f"s for {DRAWS} draws", "first call, s", "ratio", "hmmjax as high")
    print_row("hmmjax", f"{warm:.1f}", f"{cold:.1f}", "", "")

    series, seconds, as_high = result.null_fit.simulate(replications=PEER_DRAWS).observations, 0.0, []
    for fit in result.null_fit, result.fit:
        starts = automatic_starts(fit.model, series, fit.starts_tried)
        pool.starmap(hmmlearn_fit, [(lamb, result.null_fit.params)] * CORES)  # The workers import hmmlearn.
        theirs, once, _ = timed(partial(hmmlearn_maxima, pool, tolerance, series, starts), repeats=0)
        seconds += once * (DRAWS + 1) / PEER_DRAWS
        lead = hj.fit_many(fit.model, series).log_likelihood - theirs
        as_high.append(f"{np.mean(lead > -CLOSE):.0%} (higher in {np.mean(lead > CLOSE):.0%})")
    print_row("hmmlearn", f"{seconds:.0f}", "", f"{seconds / warm:.0f}", ", ".join(as_high))


def modified_lrt():
    import hmmjax as hj

    model, params = hj.HMM(hj.Poisson(), 2), {"transition": [[0.9, 0.1], [0.2, 0.8]], "rate": [3, 12]}
    print_heading(["jax"], "length", "modified LRT, ms per replication")
    for length in 100, 1000, 10_000, 100_000:
        series = hj.simulate(model, params, length, replications=256).observations
        warm = timed(lambda series=series: hj.order_test(model, series, method="modified-lrt"))[2]
        print_row(f"{length:,}", f"{warm / len(series) * 1e3:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tolerance", type=float, default=1e-4, help="hmmlearn's stopping rule.")
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the worker processes
    with multiprocessing.get_context("spawn").Pool(CORES) as workers:
        bootstrap(workers, parser.parse_args().tolerance)
    print()
    modified_lrt()
