"""The recursions and simulation, at known parameters."""

from functools import partial

import numpy as np
from cases import Case, normal, ragged, rows, same, series, shrunk
from python_peers import hmmlearn_model

import hmmjax as hj

MILLION = [(10**6, states) for states in (2, 4, 16)]
SIZES = (100, 2), *MILLION, (10**7, 2), (20_000, 64)


def compiled(function, *arguments):
    import jax

    function = jax.jit(function)

    def call():
        with jax.enable_x64(True):
            return np.asarray(function(*arguments))

    return call


def by_dynamax(recursion, params, y):
    """`recursion` takes dynamax's module, then the initial law, the transitions and the log-densities."""
    from dynamax_peers import log_density
    from dynamax_recursions import recursions as hidden_markov_model

    initial = np.full(len(params["mean"]), 1 / len(params["mean"]))
    return compiled(lambda p, y: recursion(hidden_markov_model, initial, p["transition"], log_density(p, y)), params, y)


RECURSIONS = {
    "log_likelihood": (lambda peer, *y: peer.score(*y), lambda dx, *parts: dx.hmm_filter(*parts).marginal_loglik),
    "smooth": (
        lambda peer, *y: peer.predict_proba(*y),
        lambda dx, *parts: dx.hmm_smoother(*parts).smoothed_probs,
    ),
    "viterbi": (lambda peer, *y: peer.predict(*y), lambda dx, *parts: dx.hmm_posterior_mode(*parts)),
    "filter": (None, lambda dx, *parts: dx.hmm_filter(*parts).filtered_probs),
}


@rows(
    "{}, {:,} observations, {} states",
    *((name, *size) for name in ("log_likelihood", "smooth", "viterbi") for size in SIZES),
    ("filter", 100, 2),
    ("filter", 10**6, 4),
)
def recursion(name, length, states):
    (model, params), y, (in_hmmlearn, in_dynamax) = normal(states), series(length, states), RECURSIONS[name]
    peers = {"dynamax": by_dynamax(in_dynamax, params, y)}
    if in_hmmlearn:
        peers["hmmlearn"] = partial(in_hmmlearn, hmmlearn_model(params), y[:, None])
    return Case(partial(getattr(hj, name), model, params, y), peers, same(1e-6))


@rows("{}, 10,000 ragged sequences", "log_likelihood", "smooth", "viterbi")
def many(name):
    (model, params), parts = normal(2), ragged(10_000)
    joined, lengths = np.concatenate(parts)[:, None], list(map(len, parts))
    return Case(
        partial(getattr(hj, name), model, params, parts),
        {"hmmlearn": partial(RECURSIONS[name][0], hmmlearn_model(params), joined, lengths)},
        lambda ours, theirs: same()(np.concatenate(ours) if isinstance(ours, list) else ours, theirs),
    )


def alike(ours, theirs):
    """Two draws of one law, by their means in units of the spread."""
    ours = np.concatenate(ours) if isinstance(ours, list) else ours
    return same(25 / np.sqrt(ours.size))(ours.mean() / theirs.std(), np.mean(theirs) / theirs.std())


def compile_scan_sampler(params, length):
    """A step-by-step sampler. hmmlearn's is far slower, and dynamax's needs packages that do not build."""
    import jax

    def sample(params, key):
        def draw_step(state, key):
            state_key, noise_key = jax.random.split(key)
            state = jax.random.categorical(state_key, jax.numpy.log(params["transition"][state]))
            return state, params["mean"][state] + params["sd"][state] * jax.random.normal(noise_key)

        return jax.lax.scan(draw_step, 0, jax.random.split(key, length))[1]

    return compiled(sample, params, jax.random.key(0))


@rows("simulate, {:,} observations, {} states", *SIZES)
def simulate(length, states):
    (model, params), length = normal(states), shrunk(length)
    part = min(length, 100_000)
    peers = {"lax.scan" + f" on {part:,}" * (part < length): compile_scan_sampler(params, part)}
    check = lambda ours, theirs: alike(ours[-part:], theirs)  # noqa: E731
    return Case(lambda: hj.simulate(model, params, length).observations, peers, check, times=length / part)


@rows("simulate, 10,000 ragged sequences")
def simulate_many():
    (model, params), lengths = normal(2), list(map(len, ragged(10_000)))
    peers = {"dynamax, as one sequence": dynamax_draws(params, sum(lengths))}
    return Case(lambda: hj.simulate(model, params, lengths).observations, peers, alike)


@rows("sample_paths, {:,} observations", 100, 10**6)
def sample_paths(length):
    import jax

    (model, params), y = normal(2), series(length)
    peer = by_dynamax(lambda dx, *parts: dx.hmm_posterior_sample(jax.random.key(0), *parts)[1], params, y)
    return Case(partial(hj.sample_paths, model, params, y), {"dynamax": peer}, alike)


@rows("{}, {:,} observations", ("score", 100), ("score", 10**6), *(("observed_information", n) for n in (100, 10**5)))
def derivative(name, length):
    import jax
    from dynamax_peers import log_likelihood

    (model, params), y = normal(2), series(length)
    entry = (model.parameter_names.index("mean[0]"),) * (1 if name == "score" else 2)

    def of(free, y):
        moves = free[:2, None] * np.array([[-1, 1], [1, -1]]) + np.eye(2)
        return log_likelihood({"transition": moves, "mean": free[2:4], "sd": free[4:]}, y)

    def theirs(*point):
        return jax.grad(of)(*point)[2] if name == "score" else -jax.hessian(of)(*point)[2, 2]

    peer = compiled(theirs, np.r_[0.07, 0.07, params["mean"], params["sd"]], y)
    return Case(lambda: getattr(hj, name)(model, params, y)[entry], {"dynamax": peer}, same(1e-6))


@rows("stationary, {} states", 2, 64)
def stationary(states):
    moves = np.random.default_rng(0).dirichlet(np.ones(states), states)
    peers = {"NumPy's solve": lambda: np.linalg.solve((np.eye(states) - moves + 1).T, np.ones(states))}
    return Case(partial(hj.stationary, moves), peers)


@rows("ten times the rows: {}, 10,000,000 observations", "log_likelihood", "smooth", "viterbi")
def tenfold(name):
    call, y = partial(getattr(hj, name), *normal(2)), series(10**7)

    def check(whole, tenth):
        return same(0.02)(whole, 10 * tenth) if np.ndim(whole) == 0 else same()(whole[:1000], tenth[:1000])

    return Case(partial(call, y), {"itself on a tenth": partial(call, y[: len(y) // 10])}, check, times=12)
