"""One named parameter with its prior and constraints, as the samplers hold it: by `level`, with lanes last."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid, softplus
from jax.scipy.special import gammaln
from jaxtyping import Float

from hmmjax.bayes import variates
from hmmjax.bayes.laws import STATIC, Law
from hmmjax.bayes.variates import Streams
from hmmjax.kernels import paths
from hmmjax.kernels.arithmetic import LOGARITHMIC, safe_log, sum_states

Position = Float[Array, "coordinates lanes"]
"""Where NUTS moves."""


def total(terms: Array) -> Float[Array, " lanes"]:
    """The sum over all axes but the lanes."""
    while terms.ndim > 1:
        terms = sum_states(terms)
    return terms


def _row_sum(terms: Array, add: Callable[[Array], Array] = sum_states) -> Array:
    return add(jnp.moveaxis(terms, -2, 0))[..., None, :]


def _take(entries: Array, index: np.ndarray) -> Array:
    """`entries[index]`, at no cost if that is all of them, and zeros if there are none."""
    if np.array_equal(index, range(len(entries))):
        return entries
    return entries[index] if len(entries) else jnp.zeros((len(index), *entries.shape[1:]))


def _coordinate_of(free: np.ndarray) -> np.ndarray:
    return np.maximum(np.cumsum(free) - 1, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scalars:
    """A real or positive parameter."""

    law: Law
    fixed: Any
    unit: Any
    """Roughly the standard error of a level from one observation."""
    shape: tuple[int, ...] = field(metadata=STATIC)
    source: tuple[int, ...] = field(metadata=STATIC)
    """For each entry, the first of those tied to it; -1 if it is fixed."""

    @property
    def free(self) -> np.ndarray:
        """The entries that carry the prior: one from each set of tied ones."""
        return (np.array(self.source) == np.arange(len(self.source))).reshape(*self.shape, 1)

    @property
    def coordinates(self) -> int:
        return int(self.free.sum())

    def value(self, level: Array) -> Array:
        return jnp.where(np.reshape(self.source, (*self.shape, 1)) < 0, self.fixed, self.law.value(level))

    def level(self, value: Array) -> Array:
        return self.constrained(jnp.nan_to_num(self.law.level(value), posinf=0.0, neginf=0.0))

    def constrained(self, level: Array) -> Array:
        return self._spread(level.reshape(len(self.source), -1), np.arange(len(self.source)))

    def _spread(self, rows: Array, row_of_entry: np.ndarray) -> Array:
        return _take(rows, row_of_entry[np.maximum(self.source, 0)]).reshape(*self.shape, -1)

    def log_density(self, level: Array) -> Array:
        return jnp.where(self.free, self.law.log_density(level), 0.0)

    def sample(self, streams: Streams, *terms: Array) -> Array:
        return self.constrained(self.law.sample(streams, self.shape, *terms))

    def position(self, streams: Streams, level: Array) -> tuple[Position, None]:
        return _take(level.reshape(len(self.source), -1), np.flatnonzero(self.free)) / self.unit, None

    def at(self, position: Position, _: None) -> tuple[Array, Float[Array, " lanes"]]:
        """The level at a position, and that position's log prior density."""
        level = self._spread(position * self.unit, _coordinate_of(self.free))
        return level, total(self.log_density(level))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simplex:
    """Rows of probabilities. What fixed entries leave is shared by a Dirichlet law, or by an even mixture of some.

    The level is the logarithm of the shares, since under small concentrations the shares themselves underflow.
    """

    concentration: Float[Any, "components *shape lanes"]
    fixed: Any
    row_size: Any
    """About how many observations inform a row."""
    shape: tuple[int, ...] = field(metadata=STATIC)
    is_free: tuple[bool, ...] = field(metadata=STATIC)
    is_sparse: bool = field(metadata=STATIC)

    unit = 1.0

    @property
    def free(self) -> np.ndarray:
        return np.reshape(self.is_free, (*self.shape, 1))

    @property
    def coordinates(self) -> int:
        return sum(self.is_free) * (2 if self.is_sparse else 1)

    def log_value(self, level: Array) -> Array:
        if all(self.is_free):
            return level
        return jnp.where(self.free, level + safe_log(jnp.maximum(1 - _row_sum(self.fixed), 0.0)), safe_log(self.fixed))

    def value(self, level: Array) -> Array:
        return jnp.where(self.free, jnp.exp(self.log_value(level)), self.fixed)

    def level(self, value: Array) -> Array:
        return self.constrained(jnp.log(value + 1e-3))

    def constrained(self, level: Array) -> Array:
        level = jnp.where(self.free, level, -jnp.inf)
        return level + LOGARITHMIC.inverse(_row_sum(level, LOGARITHMIC.total))

    def log_density(self, level: Array) -> Array:
        """Of the log-ratios, under the first component."""
        return self.concentration[0] * jnp.where(self.free, level, 0.0)

    def _row_total(self, concentration: Array) -> Array:
        return jnp.where(self.free.any(-2, keepdims=True), _row_sum(jnp.where(self.free, concentration, 0.0)), 1.0)

    def _log_beta(self, concentration: Array) -> Float[Array, "components lanes"]:
        rows = _row_sum(jnp.where(self.free, gammaln(concentration), 0.0)) - gammaln(self._row_total(concentration))
        return total(jnp.moveaxis(rows, 0, -2).reshape(-1, len(rows) * rows.shape[-1])).reshape(len(rows), -1)

    def log_marginals(self, counts: Array) -> Float[Array, "components lanes"]:
        """The log-probability of a path with these counts under each component, up to a constant of the lane."""
        joint = self._log_beta(self.concentration + counts)
        return joint if len(joint) == 1 else joint - self._log_beta(self.concentration)

    def _component(self, streams: Streams, log_weights: Callable[[], Array]) -> Array:
        if len(self.concentration) == 1:
            return self.concentration[0]
        weights = LOGARITHMIC.relative(log_weights())[0]
        return paths.select(self.concentration, paths.draw(jnp.exp(weights), variates.uniform(streams)))

    def sample(self, streams: Streams, counts: Array | float = 0.0) -> Array:
        choice, shares = variates.split(streams, 2)
        concentration = self._component(choice, lambda: self.log_marginals(jnp.asarray(counts)))
        return self.constrained(variates.log_gamma(shares, concentration + counts))

    def position(self, streams: Streams, level: Array) -> tuple[Position, Array]:
        """A draw of the redundant coordinates given the shares, and the component's concentrations.

        Shares are normalised Gamma variates G. With small concentrations, log G = h + log sigmoid(z) / concentration,
        where exp(h) is Gamma(concentration + 1) and z is logistic: both of order one wherever the prior has mass.
        """
        choice, scale, excess = variates.split(streams, 3)
        level = jnp.where(self.free, level, 0.0)

        def log_densities() -> Array:
            return jnp.stack([total(each * level) for each in self.concentration]) - self._log_beta(self.concentration)

        concentration = self._component(choice, log_densities)
        pin = 0.0 if self.is_sparse else self.row_size
        log_gamma = level + variates.log_gamma(scale, self._row_total(concentration) + pin) - jnp.log1p(pin)
        log_excess = jnp.log(-jnp.log(variates.uniform(excess, self.shape)))
        if self.is_sparse:
            log_uniform = -concentration * softplus(log_excess - log_gamma)
            parts = [jnp.logaddexp(log_gamma, log_excess), log_uniform - jnp.log(-jnp.expm1(log_uniform))]
        else:
            parts = [log_gamma]
        entries = (_take(part.reshape(len(self.is_free), -1), np.flatnonzero(self.free)) for part in parts)
        return jnp.concatenate(list(entries)), concentration

    def at(self, position: Position, concentration: Array) -> tuple[Array, Float[Array, " lanes"]]:
        """The level at a position, and that position's log prior density."""
        parts = [
            _take(part, _coordinate_of(self.free)).reshape(concentration.shape)
            for part in jnp.split(position, 2 if self.is_sparse else 1)
        ]
        if self.is_sparse:
            log_uniform = log_sigmoid(parts[1])
            terms = (concentration + 1) * parts[0] - jnp.exp(parts[0]) + 2 * log_uniform - parts[1]
            return self.constrained(parts[0] + log_uniform / concentration), total(jnp.where(self.free, terms, 0.0))
        # A row's total is independent of its shares, so its law is ours to choose. This one is as narrow as the
        # likelihood, which leaves the coordinates nearly uncorrelated.
        terms = concentration * parts[0] - (1 + self.row_size) * jnp.exp(parts[0])
        log_total = _row_sum(jnp.where(self.free, parts[0], -jnp.inf), LOGARITHMIC.total)
        pin = self.row_size * total(-LOGARITHMIC.inverse(log_total))
        return self.constrained(parts[0]), total(jnp.where(self.free, terms, 0.0)) + pin


Block = Scalars | Simplex
