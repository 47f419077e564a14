"""Batched fits on dynamax's recursions. The emission code is written out, which is faster than its model classes."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from dynamax_recursions import recursions
from jax import lax


def log_density(params, y):
    """Without the Poisson log-factorials, which callers add once."""
    if "rate" in params:
        return y[:, None] * jnp.log(params["rate"]) - params["rate"]
    return -0.5 * ((y[:, None] - params["mean"]) / params["sd"]) ** 2 - jnp.log(params["sd"] * jnp.sqrt(2 * jnp.pi))


def log_likelihood(params, y):
    transition = params["transition"]
    stationary = jnp.linalg.solve((jnp.eye(len(transition)) - transition + 1).T, jnp.ones(len(transition)))
    return recursions.hmm_filter(stationary, transition, log_density(params, y)).marginal_loglik


@partial(jax.jit, static_argnums=0)
def em_traces(iterations, series, starts):
    """The log-likelihood after each EM iteration, with a free initial law."""

    def fit(y, params):
        def step(params, _):
            posterior = recursions.hmm_smoother(params["initial"], params["transition"], log_density(params, y))
            weights, moves = posterior.smoothed_probs, posterior.trans_probs
            mean = y @ weights / weights.sum(0)
            new = {"initial": weights[0], "transition": moves / moves.sum(1, keepdims=True)}
            if "rate" in params:
                return new | {"rate": mean}, posterior.marginal_loglik
            return new | {
                "mean": mean,
                "sd": jnp.sqrt(y**2 @ weights / weights.sum(0) - mean**2),
            }, posterior.marginal_loglik

        states = len(params["transition"])
        return lax.scan(step, params | {"initial": jnp.full(states, 1 / states)}, length=iterations)[1]

    return jax.vmap(fit)(series, starts)


def _natural(free):
    transforms = {"transition": jax.nn.softmax, "mean": lambda mean: mean}
    return {name: transforms.get(name, jnp.exp)(value) for name, value in free.items()}


@jax.jit
def lbfgs_maxima(tolerance, series, starts):
    """L-BFGS on the stationary likelihood, until the gradient per observation is below `tolerance`."""
    solver = optax.lbfgs()

    def fit(y, params):
        def loss(free):
            return -log_likelihood(_natural(free), y) / len(y)

        def step(state):
            free, memory, value, gradient, count = state
            updates, memory = solver.update(gradient, memory, free, value=value, grad=gradient, value_fn=loss)
            reached = (optax.tree.get(memory, name) for name in ("value", "grad"))
            return optax.apply_updates(free, updates), memory, *reached, count + 1

        free = {name: value if name == "mean" else jnp.log(value) for name, value in params.items()}
        start = free, solver.init(free), *jax.value_and_grad(loss)(free), 0
        end = lax.while_loop(lambda state: (optax.tree.norm(state[3]) > tolerance) & (state[4] < 300), step, start)
        return -end[2] * len(y)

    return jax.vmap(fit)(series, starts)
