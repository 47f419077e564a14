"""hmmjax on a GPU, against itself on the CPU and dynamax with Optax on the same card: python benchmarks/gpu.py

Each row runs in a process of its own, in float64 and from the same start. dynamax gets its fastest batch size, and the
loosest stopping rule with which nine fits in ten end within 1e-6 of where a strict rule ends.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
from batch_fits import DESIGNS, automatic_starts, loosest
from timing import print_heading, print_row, timed

PARAMS, LENGTH = DESIGNS["normal-3-apart"]


def measure(package, count, length):
    """Seconds for each fit, the device's name, and the maxima."""
    import jax

    import hmmjax as hj

    jax.config.update("jax_enable_x64", True)
    model = hj.HMM(hj.Normal(), 2)
    series = hj.simulate(model, PARAMS, length, replications=count, seed=1).observations
    if package == "hmmjax":
        maxima, _, seconds = timed(lambda: hj.fit_many(model, series, starts=1).log_likelihood)
    else:
        from dynamax_peers import lbfgs_maxima

        starts = {name: value[:, 0] for name, value in automatic_starts(model, series, 1).items()}

        def fit(tolerance, batch, count=count):
            parts = [slice(begin, min(count, begin + batch)) for begin in range(0, count, batch)]
            found = [lbfgs_maxima(tolerance, series[at], jax.tree.map(lambda x, at=at: x[at], starts)) for at in parts]
            return np.concatenate(found)

        trial = min(count, 1024)
        tolerance = loosest([1e-4, 3e-5, 1e-5, 3e-6, 1e-6], partial(fit, batch=trial, count=trial), 1e-6)
        batches = {min(count, batch) for batch in (1024, 8192, 65536)}
        timings = [timed(partial(fit, tolerance, batch), repeats=1) for batch in batches]
        maxima, _, seconds = min(timings, key=lambda timing: timing[2])
    return seconds / count, jax.devices()[0].device_kind, maxima[:1024].tolist()


def in_own_process(package, platform, count, length):
    first_card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment = os.environ | {"JAX_PLATFORMS": platform, "CUDA_VISIBLE_DEVICES": first_card}
    arguments = [sys.executable, __file__, "--measure", package, str(count), str(length)]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-600:]}\n{package} did not run on {platform!r}. A GPU needs hmmjax[cuda].")
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=32768, help="How many short series to fit.")
    parser.add_argument("--long", type=int, default=20_000, help="The length of the one long series.")
    parser.add_argument("--platform", default="cuda", help="JAX's name for the accelerator.")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], *map(int, options.measure[1:]))))
        sys.exit()
    print_heading(["jax", "dynamax", "optax"], "data", "package", "device", "ms per fit", "ratio", "same maximum")
    for count, length in (options.series, LENGTH), (1, options.long):
        runs = ("hmmjax", options.platform), ("hmmjax", "cpu"), ("dynamax", options.platform)
        results = [in_own_process(*run, count, length) for run in runs]
        for (package, _), (seconds, device, maxima) in zip(runs, results, strict=True):
            same = np.mean(np.abs(np.subtract(maxima, results[0][2])) < 1e-4)
            figures = f"{seconds * 1e3:.3f}", f"{seconds / results[0][0]:.1f}", f"{same:.0%}"
            print_row(f"{count:,} x {length:,}", package, device, *figures)
