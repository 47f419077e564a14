"""One large fit, beside the peers: python benchmarks/many_parameters.py [--accuracy 1e-4] [design ...]

Every package works in float64 with a free initial law. The peers get hmmjax's first start for nothing, and are
stopped at the very iteration that comes within the accuracy of hmmjax's maximum from that start. One that does not
get there is stopped when it gains less than the accuracy in ten iterations, or when its time is up.
"""

import argparse
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import CORES, print_heading, print_row, timed

import hmmjax as hj
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.options import FitOptions
from hmmjax.models.encoding import bind

SECONDS = 25  # for each peer


def chain(random, states, stay):
    return stay * np.eye(states) + (1 - stay) * random.dirichlet(np.ones(states), states)


def normal(random):
    loadings = random.normal(size=(8, 10, 20))
    params = {"mean": random.normal(size=(8, 10)), "covariance": loadings @ loadings.mT / 20}
    return hj.MultivariateNormal(), params | {"transition": chain(random, 8, 0.9)}, [100_000]


def categorical(random):
    params = {"probability": random.dirichlet(np.full(50, 0.1), 20), "transition": chain(random, 20, 0.8)}
    return hj.Categorical(50), params, random.integers(10, 91, 2000).tolist()


DESIGNS = {"normal": normal, "categorical": categorical}


def first_start(model, sequences):
    model, data = bind(model, model.read(sequences))
    theta = HostProblem(model, data, FitOptions(1)).create_starts(1)[0, 0]
    return model.structure.layout.unpack(theta)


def hmmlearn_steps(sequences, start):
    """The log-likelihood before each step of EM. The steps are those of `fit`, without its checks."""
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    logging.disable(logging.WARNING)
    y, lengths = np.concatenate(sequences), [len(each) for each in sequences]
    options = {"n_components": len(start["initial"]), "init_params": "", "implementation": "scaling"}
    if "mean" in start:
        model = GaussianHMM(covariance_type="full", covars_prior=0, min_covar=0, **options)
        model.n_features, model.means_, model.covars_ = y.shape[1], start["mean"], start["covariance"]
    else:
        model, y = CategoricalHMM(n_features=start["probability"].shape[1], **options), y[:, None]
        model.emissionprob_ = start["probability"]
    model.startprob_, model.transmat_ = start["initial"], start["transition"]
    while True:
        sums, log_likelihood = model._do_estep(y, lengths)
        yield log_likelihood
        model._do_mstep(sums)


@jax.jit
def dynamax_sums(params, y, is_used):
    """Expected counts for padded sequences. The emission code is written out, which beats dynamax's model classes."""

    if "mean" in params:
        whitening = jnp.linalg.inv(jnp.linalg.cholesky(params["covariance"]))
        errors = jnp.einsum("kij,stj->stki", whitening, y) - jnp.einsum("kij,kj->ki", whitening, params["mean"])
        peak = jnp.log(jnp.diagonal(whitening, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(1)
        table = peak - (errors**2).sum(-1) / 2
    else:
        table = jnp.log(params["probability"]).T[y]
    # Its own jit would trace the flag that spares a table of moves for every row.
    smoother = partial(hmm_smoother.__wrapped__, params["initial"], params["transition"], compute_trans_probs=False)
    posterior = jax.vmap(smoother)(table * is_used[..., None])
    weights, predicted = posterior.smoothed_probs * is_used[..., None], posterior.predicted_probs
    ratios = jnp.where(predicted > 0, weights / predicted, 0.0)
    moves = params["transition"] * jnp.einsum("sti,stj->ij", posterior.filtered_probs[:, :-1], ratios[:, 1:])
    sums = {"value": posterior.marginal_loglik.sum(), "initial": weights[:, 0].sum(0), "transition": moves}
    if "mean" in params:
        rows = jnp.concatenate([jnp.ones_like(y[..., :1]), y], axis=-1)
        return sums | {"moments": jnp.einsum("stki,stj->kij", weights[..., None] * rows[:, :, None], rows)}
    return sums | {"probability": jnp.zeros(params["probability"].shape[::-1]).at[y].add(weights).T}


def dynamax_steps(sequences, params):
    """Sequences of like lengths are padded together, and the groups share the cores."""
    ranked, groups = sorted(sequences, key=len), []
    for places in np.array_split(np.arange(len(ranked)), min(len(ranked), 2 * CORES)):
        is_used = np.arange(len(ranked[places[-1]])) < np.array([len(ranked[place]) for place in places])[:, None]
        y = np.zeros(is_used.shape + ranked[0].shape[1:], ranked[0].dtype)
        y[is_used] = np.concatenate([ranked[place] for place in places])
        groups.append(jax.device_put((y, is_used)))
    with ThreadPoolExecutor(CORES) as threads:
        while True:
            parts = threads.map(lambda group, params=params: jax.device_get(dynamax_sums(params, *group)), groups)
            sums = jax.tree.map(lambda *each: sum(each), *parts)
            yield sums.pop("value")
            moments = sums.pop("moments", None)
            params = {name: counts / counts.sum(-1, keepdims=True) for name, counts in sums.items()}
            if moments is not None:
                moments = moments / moments[:, :1, :1]
                mean = moments[:, 0, 1:]
                params |= {"mean": mean, "covariance": moments[:, 1:, 1:] - mean[:, None] * mean[..., None]}


def race(steps, goal, accuracy):
    """The seconds, the iterations and the log-likelihood when a peer is stopped."""
    started, values = time.perf_counter(), []
    for value in steps:
        values.append(value)
        seconds = time.perf_counter() - started
        if value > goal - accuracy or seconds > SECONDS or (len(values) > 10 and value - values[-11] < accuracy):
            break
    return seconds, len(values), values[-1]


def compare(name, accuracy, with_default):
    family, params, lengths = DESIGNS[name](np.random.default_rng(0))
    states = len(params["transition"])
    model = hj.HMM(family, states, initial="free")
    sequences = hj.simulate(model, params | {"initial": np.full(states, 1 / states)}, lengths, seed=1).observations
    repeats = 3 if name == "normal" else 1
    one, cold, default = timed(lambda: hj.fit(model, sequences, starts=1), repeats)
    for tolerance in accuracy * np.array([1, 0.03, 1e-3]):
        loose, matched, _ = timed(partial(hj.fit, model, sequences, starts=1, tolerance=tolerance), 0)
        if loose.log_likelihood > one.log_likelihood - accuracy:
            break

    def report(package, seconds, passes, value, extra=None):
        shortfall = value - one.log_likelihood
        ratios = "over " * int(shortfall < -accuracy) + f"{seconds / default:.1f} ({seconds / matched:.1f})"
        extra = "" if extra is None else f"{extra:.1f}"
        print_row(name, package, f"{seconds:.2f}", extra, passes, f"{shortfall:+.4f}", ratios * ("jax" not in package))

    report("hmmjax, one start", default, one.iterations, one.log_likelihood, cold - default)
    report(f"hmmjax, one start, tolerance {tolerance:.0e}", matched, loose.iterations, loose.log_likelihood)
    start = first_start(model, sequences)
    report("hmmlearn", *race(hmmlearn_steps(sequences, start), one.log_likelihood, accuracy))
    _, cold, warm = timed(lambda: next(dynamax_steps(sequences, start)), repeats=1)
    report("dynamax", *race(dynamax_steps(sequences, start), one.log_likelihood, accuracy), cold - warm)
    if with_default:
        fit, _, warm = timed(lambda: hj.fit(model, sequences), repeats=int(name == "normal"))
        report(f"hmmjax, default of {fit.starts_tried} starts", warm, fit.iterations, fit.log_likelihood)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=DESIGNS)
    parser.add_argument("--accuracy", type=float, default=1e-4)
    parser.add_argument("--default-starts", action="store_true", help="also time the default number of starts")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("Ratios are to hmmjax from one start; in brackets, with its tolerance loosened to the same accuracy.")
    columns = "warm, s", "first call's extra s", "passes", "log-likelihood above hmmjax's", "ratio"
    print_heading(["jax", "hmmlearn", "dynamax"], "design", "package", *columns)
    for design in arguments.designs:
        compare(design, arguments.accuracy, arguments.default_starts)
