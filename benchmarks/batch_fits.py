"""`fit_many` beside the peers: python benchmarks/batch_fits.py [--accuracy 1e-6] [--seed 1] [design ...]

Every package uses all the cores, in float64, from hmmjax's own start. Each gets its fastest batch size, and the
loosest stopping rule with which nine fits in ten end within the accuracy, in log-likelihood, of where a strict rule
ends. hmmjax is also timed at its default tolerance, which is stricter than that.
"""

import argparse
import multiprocessing
import os
from functools import partial

import numpy as np
from python_peers import hmmlearn_fit, statsmodels_fit
from timing import CORES, print_heading, print_row, timed

SERIES = 1024


def chain(states, stay):
    return np.where(np.eye(states), stay, (1 - stay) / (states - 1))


def normal(means, stay):
    return {"transition": chain(len(means), stay), "mean": means, "sd": [1.0] * len(means)}


DESIGNS = {
    "normal-3-apart": (normal([0, 3], 0.7), 500),
    "normal-1.5-apart": (normal([0, 1.5], 0.7), 500),
    "normal-3-states": (normal([0, 2.5, 5], 0.8), 500),
    "normal-4-states": (normal([0, 3, 6, 9], 0.85), 500),
    "poisson-2-states": ({"transition": chain(2, 0.9), "rate": [2, 7]}, 500),
    "poisson-3-states": ({"transition": chain(3, 0.85), "rate": [1, 6, 15]}, 500),
    "normal-length-100": (normal([0, 2.5], 0.8), 100),
    "normal-length-5000": (normal([0, 2.5], 0.8), 5000),
}


def automatic_starts(model, series, count):
    """Those that hmmjax makes, with leading axes of data sets and starts."""
    from hmmjax.estimation.host_optimizer import HostProblem
    from hmmjax.estimation.options import FitOptions
    from hmmjax.models.encoding import bind_many

    model, data = bind_many(model, series)
    data = data._replace(values=model.emission.canonical(data.values))
    thetas = HostProblem(model, data, FitOptions(count)).create_starts(count)
    return {name: thetas[..., index] for name, index in model.structure.layout.indices.items()}


def perturb_params(params, seed):
    """Return `params` with new draws of the locations and of the self-transition probability, near their own."""
    generator, name = np.random.default_rng(seed), "rate" if "rate" in params else "mean"
    transition = chain(len(params[name]), params["transition"][0, 0] + generator.uniform(-0.03, 0.03))
    return params | {"transition": transition, name: params[name] * generator.uniform(0.97, 1.03, len(transition))}


def loosest(tolerances, maxima_with, accuracy):
    """The first tolerance that gets nine fits in ten close to the maxima of the last."""
    strict = maxima_with(tolerances[-1])
    return next(each for each in tolerances if np.mean(~(maxima_with(each) < strict - accuracy)) >= 0.9)


def process_peers(pool, series, starts, accuracy):
    def run(fit, count):
        jobs = [(series[row], {name: value[row] for name, value in starts.items()}) for row in range(count)]
        return np.array(pool.starmap(fit, jobs, chunksize=2))

    def with_hmmlearn(tolerance):
        return run(partial(hmmlearn_fit, tolerance=tolerance), 64 if series.shape[1] <= 500 else 16)

    tolerance = loosest(accuracy * np.array([10, 3, 1, 0.3, 0.1, 0.03, 0.001]), with_hmmlearn, accuracy)
    yield "hmmlearn", "free", *timed(lambda: with_hmmlearn(tolerance))
    if "mean" in starts:
        yield "statsmodels", "stationary", *timed(lambda: run(statsmodels_fit, 2 * CORES), repeats=1)


def run_dynamax(function_name, setting, batch_size, series, starts):
    """Fit `series` in batches, in a worker process."""
    import dynamax_peers

    fit, parts = getattr(dynamax_peers, function_name), range(0, len(series), batch_size)
    batches = [slice(begin, begin + batch_size) for begin in parts]
    return np.concatenate([fit(setting, series[rows], {k: v[rows] for k, v in starts.items()}) for rows in batches])


def dynamax_peers(pool, series, starts, accuracy):
    from scipy.special import gammaln

    series = series.astype(float)
    count = 256 if series.shape[1] <= 500 else 64
    constant = gammaln(series[:count] + 1).sum(1) if "rate" in starts else 0.0

    def run(fit, batch):
        shares = np.array_split(np.arange(count), CORES)
        jobs = [(*fit, batch, series[rows], {name: value[rows] for name, value in starts.items()}) for rows in shares]
        return np.concatenate(pool.starmap(run_dynamax, jobs, chunksize=1))

    def fastest(fit):
        """Try wider batches while they are faster."""
        best = None
        for batch in (each for each in (1, 32, 128) if each * CORES <= count):
            result = timed(partial(run, fit, batch), repeats=3 if best is None else 1)
            if best and result[2] > best[2]:
                break
            best = result
        return best

    traces = run(("em_traces", 600 if series.shape[1] <= 500 else 100), 32)
    iterations = 1 + int(np.quantile(np.argmax(traces >= traces[:, -1:] - accuracy, axis=1), 0.9))
    traces, cold, warm = fastest(("em_traces", iterations))
    yield "dynamax EM", "free", traces[:, -1] - constant, cold, warm
    tolerance = loosest(
        accuracy**0.5 * np.array([0.1, 0.03, 0.01, 0.003]),
        lambda tol: run(("lbfgs_maxima", tol), 1),
        accuracy,
    )
    maxima, cold, warm = fastest(("lbfgs_maxima", tolerance))
    yield "dynamax L-BFGS", "stationary", maxima - constant, cold, warm


PEERS = {"dynamax": dynamax_peers, "others": process_peers}


def compare(name, pool, accuracy, seed, peer_names):
    import hmmjax as hj

    params, length = DESIGNS[name]
    params = perturb_params(params, seed)
    family, states = hj.Poisson() if "rate" in params else hj.Normal(), len(params["transition"])
    model = hj.HMM(family, states)
    series = hj.simulate(model, params, length, replications=SERIES, seed=seed).observations

    def with_hmmjax(**settings):
        return hj.fit_many(model, series, starts=1, **settings).log_likelihood

    reached, cold, default = timed(with_hmmjax, repeats=9)
    tolerance = loosest(
        accuracy * np.array([1, 0.3, 0.1, 0.03, 0.01, 1e-4]), lambda tol: with_hmmjax(tolerance=tol), accuracy
    )
    ours = np.array([default, timed(lambda: with_hmmjax(tolerance=tolerance), repeats=9)[2]]) / SERIES
    print_row(name, "hmmjax", f"{ours[0] * 1e3:.3f} ({ours[1] * 1e3:.3f})", f"{cold - default:.1f}", "", "")
    adaptive = timed(lambda: hj.fit_many(model, series))[2] / SERIES
    print_row(name, "hmmjax, default starts", f"{adaptive * 1e3:.3f}", "", f"{adaptive / ours[0]:.1f} of one start", "")
    maxima = {
        "stationary": reached,
        "free": hj.fit_many(hj.HMM(family, states, initial="free"), series[:256], starts=1).log_likelihood,
    }
    starts = {name: value[:, 0] for name, value in automatic_starts(model, series, 1).items()}
    for peers in (PEERS[each](pool, series, starts, accuracy) for each in peer_names):
        for peer, rule, theirs, cold, warm in peers:
            as_high = np.mean(~(maxima[rule][: len(theirs)] < theirs - accuracy))
            each = warm / len(theirs)
            ratios = "{:.1f} ({:.1f})".format(*each / ours)
            print_row(name, peer, f"{each * 1e3:.3f}", f"{max(0, cold - warm):.1f}", ratios, f"{as_high:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--accuracy", type=float, default=1e-6)
    parser.add_argument("--seed", type=int, default=1, help="Draws the designs and their data.")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the worker processes
    # The peers get a process per core with a single-threaded JAX client, which is their fastest setting too.
    os.environ |= {"JAX_ENABLE_X64": "1", "PJRT_NPROC": "1", "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false"}
    print("In brackets: hmmjax with its tolerance chosen by the same rule as the peers'.")
    columns = "design", "package", "warm, ms per fit", "first call's extra s", "ratio", "hmmjax's maximum as high"
    print_heading(["jax", "hmmlearn", "statsmodels", "dynamax"], *columns)
    with multiprocessing.get_context("spawn").Pool(CORES) as workers:
        for design in arguments.designs:
            compare(design, workers, arguments.accuracy, arguments.seed, arguments.peers)
