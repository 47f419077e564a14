"""The samplers that users would otherwise write in NumPyro, each compiled once."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import logsumexp
from numpyro import distributions
from numpyro.infer import MCMC, NUTS, init_to_value

import hmmjax as hj
from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels.arithmetic import LOGARITHMIC, SCALED
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.stationary import stationary_law

WARMUP, DRAWS = 300, 700
FIVE_STATES = hj.HMM(hj.Normal(), 5, constraints=["sd = 1"])


def _with_gradient(trellis, y):
    density, rows = FIVE_STATES.structure.density, Rows(y[:, None], None, jnp.array(len(y)))
    result = recursions.forward(density, trellis, rows, SCALED)
    return result.log_likelihood[0], recursions.gradient(density, trellis, result.trace, rows, SCALED)[0]


# The kernel as hmmjax's samplers use it. `hj.log_likelihood` would handle tiny transitions in log space, more slowly.
_kernel = jax.custom_vjp(lambda trellis, y: _with_gradient(trellis, y)[0])
_kernel.defvjp(_with_gradient, lambda slopes, weight: (jax.tree.map(lambda slope: weight * slope, slopes), None))


def _stock_dirichlet(y):
    concentration = jnp.where(jnp.arange(5) == 0, 1.0, 1 / len(y))
    transition = numpyro.sample("transition", distributions.Dirichlet(concentration).expand([5]))[..., None]
    mean = numpyro.sample("mean", distributions.Normal(y.mean(), 10).expand([5]))[:, None]
    initial = jnp.exp(stationary_law(jnp.log(transition), LOGARITHMIC))
    numpyro.deterministic("initial", initial[:, 0])
    coefficients = hj.Normal().coefficients({"mean": mean, "sd": jnp.ones_like(mean)})
    numpyro.factor("y", _kernel(recursions.Trellis(initial, transition, coefficients), y))


def _in_logarithms(initial, transition, logs):
    def step(predicted, row):
        return logsumexp((predicted + row)[:, None] + jnp.log(transition), axis=0), None

    return logsumexp(jax.lax.scan(step, jnp.log(initial), logs)[0])


def _rescaled(initial, transition, logs):
    shifts = jax.lax.stop_gradient(logs.max(1))

    def step(predicted, density):
        joint = predicted * density
        return joint / joint.sum() @ transition, joint.sum()

    return (jnp.log(jax.lax.scan(step, initial, jnp.exp(logs - shifts[:, None]))[1]) + shifts).sum()


FORWARD_PASSES = {"in logarithms": _in_logarithms, "rescaled": _rescaled}


def _three_states(forward_pass, y):
    transition = numpyro.sample("transition", distributions.Dirichlet(jnp.ones(3)).expand([3]))
    mean = numpyro.sample("mean", distributions.Normal(0, 20).expand([3]))
    sd = numpyro.sample("variance", distributions.InverseGamma(1, 1).expand([3])) ** 0.5
    initial = jnp.linalg.solve((jnp.eye(3) - transition + 1).T, jnp.ones(3))
    numpyro.factor("y", forward_pass(initial, transition, distributions.Normal(mean, sd).log_prob(y[:, None])))


def _chain(kernel, key, y):
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(key, y)
    return mcmc.get_samples() | {"diverging": mcmc.get_extra_fields()["diverging"]}


def _compiled(kernel, y, chains):
    """A function of the data that runs the chains one after another, which on a CPU is faster than `vmap`."""
    keys = jax.random.split(jax.random.key(0), chains)
    chain = jax.jit(partial(_chain, kernel)).lower(keys[0], y).compile()
    return lambda y: jax.device_get(jax.tree.map(lambda *parts: jnp.stack(parts), *(chain(key, y) for key in keys)))


def stock_dirichlet(like):
    return _compiled(NUTS(_stock_dirichlet, max_tree_depth=8), like, 2)


def scanned(forward_pass, like, means):
    """Its chains start at the true means, which spares them the poor modes."""
    start = {"mean": jnp.array(means), "variance": jnp.ones(3), "transition": jnp.full((3, 3), 1 / 3)}
    return _compiled(NUTS(partial(_three_states, forward_pass), init_strategy=init_to_value(values=start)), like, 4)


@jax.jit
def occupied(draws, y):
    """From one path for each draw."""

    def count(drawn):
        key, params = drawn
        path = hj.sample_paths(FIVE_STATES, params | {"sd": jnp.ones(5)}, y, seed=key)
        return (path[0, :, None] == jnp.arange(5)).any(0).sum()

    flat = {name: draws[name].reshape(-1, *draws[name].shape[2:]) for name in ("transition", "initial", "mean")}
    return jax.lax.map(count, (jax.random.split(jax.random.key(1), len(flat["mean"])), flat)).reshape(-1, DRAWS)
