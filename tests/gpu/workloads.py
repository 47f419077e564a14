"""Results to compare between devices: python -m tests.gpu.workloads OUT.npz [--pretend] NAME ...

With --pretend, hmmjax takes the CPU's devices for accelerators.
"""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import hmmjax as hj
from hmmjax.kernels import parallel_in_time
from hmmjax.runtime import devices, threads

MODEL = hj.HMM(hj.Poisson(), 2)
PARAMS = {"transition": [[0.8, 0.2], [0.3, 0.7]], "rate": [1.0, 6.0]}


def batch():
    series = hj.simulate(MODEL, PARAMS, 100, replications=64).observations
    fits = hj.fit_many(MODEL, series, starts=1)
    return {"series": series, "maxima": fits.log_likelihood, "rate": fits.params["rate"]}


def run_large_study():
    config = {"replications": 1000, "length": 100, "model": {"family": "poisson", "states": 2}, "params": PARAMS}
    study = hj.run_study(config | {"procedures": [{"kind": "fit", "starts": 2}]}, chunk=1000, progress=False)
    return {name: study.replications[0, "fit"][name] for name in ("value", "stderr")}


def long_series():
    y = np.random.default_rng(0).poisson(np.repeat([1.0, 6.0] * 80, 5))
    return {"long value": hj.log_likelihood(MODEL, PARAMS, y), "long rate": hj.fit(MODEL, y, starts=1).params["rate"]}


def derivatives():
    y, silent = np.random.default_rng(0).poisson(np.repeat([0.0, 6.0] * 2000, 5)), PARAMS | {"rate": [0.0, 6.0]}
    return {"score": hj.score(MODEL, silent, y), "information": hj.observed_information(MODEL, silent, y)}


def study():
    config = {"replications": 500, "length": 200, "model": {"family": "poisson", "states": 2}, "params": PARAMS}
    procedures = [{"kind": "fit"}, {"kind": "lrt", "hypothesis": "rate[0] = 1"}]
    found = hj.run_study(config | {"procedures": procedures}, progress=False).replications
    return {"estimates": found[0, "fit"]["value"], "statistic": found[0, "lrt: rate[0] = 1"]["statistic"]}


def posterior():
    draws = hj.sample_posterior(MODEL, hj.simulate(MODEL, PARAMS, 300).observations, sampler="nuts").relabelled("rate")
    return {"mean": draws.mean(0), "sd": draws.std(0)}


def placement():
    """The device of each of two tasks that must run at once."""
    import threading

    both = threading.Barrier(2, timeout=60)

    def device(_):
        both.wait()
        return jax.numpy.zeros(1).device.id

    with devices.select_device(np.inf):
        return {"devices": sorted(threads.map_parallel(device, range(2)))}


def in_another_process(folder, *arguments, **environment):
    out, root = folder / "results.npz", Path(__file__).parents[2]
    command = [sys.executable, "-m", "tests.gpu.workloads", str(out), *arguments]
    subprocess.run(command, check=True, cwd=root, env=os.environ | {"JAX_PLATFORMS": "cpu"} | environment)
    return dict(np.load(out))


if __name__ == "__main__":
    out, *names = sys.argv[1:]
    scans, scan = [], parallel_in_time._transfers
    parallel_in_time._transfers = lambda *arguments: scans.append(1) or scan(*arguments)
    if names[0] == "--pretend":
        jax.default_backend, names = lambda: "gpu", names[1:]
        devices.MIN_ACCELERATOR_WORK = 0
    results = {key: value for name in names for key, value in globals()[name]().items()}
    np.savez(out, **results, scans=len(scans))
