"""A model's structure: a chain and an emission. Compiled programs are keyed by its trace template."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.data.inputs import Inputs
from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.forward_backward import Density, Trellis
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.blocks import table_in_blocks
from hmmjax.models.emissions import Emission, densities
from hmmjax.models.parameters import Layout, Parameter, Params, Support, Units, default_spread

Theta = Float[Array, "entries lanes"]

_UNSHARED_STATES = 8  # With more, windows keep one matrix of moves, and their recursions are matrix products.


@dataclass(frozen=True)
class Chain(ABC):
    """The law of the hidden states. Its first parameter is that of its moves."""

    varies_by_row: ClassVar[bool] = False
    quantities: ClassVar[tuple[str, ...]] = ()
    """The names that `quantity` knows."""

    @property
    def phases(self) -> int:
        """Into how many neighbouring states `moves` expands each."""
        return 1

    @abstractmethod
    def parameters(self, states: int) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def transition(self, params: Params) -> Array: ...

    @abstractmethod
    def initial(self, params: Params) -> Array: ...

    @abstractmethod
    def stationary(self, params: Params) -> Array: ...

    def moves(self, params: Params, rows: Any) -> tuple[Array, Array]:
        """The `initial` and `transition` of a `Trellis`."""
        return self.initial(params), self.transition(params)

    def quantity(self, name: str, params: Params, arguments: Array) -> Array:
        """Named functions of the parameters and of further arguments, flat but for the lanes."""
        raise KeyError(name)

    def units(self, data: SequenceBatch) -> Params:
        """For each parameter that depends on the units of the data's design, its own unit in each data set."""
        return {}

    def sampling_spread(self, params: Params, units: Params) -> Params:
        """As for an emission, given the `units` with lanes last."""
        return {}

    def guess(self, data: SequenceBatch, emission: Emission, noise: Params) -> Params:
        """Starts with a last axis of data sets, from uniform `noise` with a last axis of starts."""
        return {}


@dataclass(frozen=True)
class MarkovChain(Chain):
    starts_stationary: bool
    conditions: bool = False
    """Whether the likelihood is that given the first state, which is observed. There is then no initial law."""

    def parameters(self, states: int) -> tuple[Parameter, ...]:
        transition = Parameter("transition", Support.SIMPLEX, (states,), is_transition=True)
        initial = Parameter("initial", Support.SIMPLEX, informed_by="sequences")
        return (transition,) if self.starts_stationary or self.conditions else (transition, initial)

    def transition(self, params: Params) -> Array:
        return params["transition"]

    def initial(self, params: Params) -> Array:
        if self.conditions:
            return jnp.ones_like(params["transition"][0])
        return self.stationary(params) if self.starts_stationary else params["initial"]

    def stationary(self, params: Params) -> Array:
        return stationary_law(params["transition"])


@dataclass(frozen=True)
class IndependentStates(Chain):
    def parameters(self, states: int) -> tuple[Parameter, ...]:
        return (Parameter("weight", Support.SIMPLEX, informed_by="observations"),)

    def transition(self, params: Params) -> Array:
        return jnp.broadcast_to(params["weight"], (len(params["weight"]), *params["weight"].shape))

    def initial(self, params: Params) -> Array:
        return params["weight"]

    def stationary(self, params: Params) -> Array:
        return params["weight"]


@dataclass(frozen=True)
class Structure:
    chain: Chain
    emission: Emission
    states: int
    has_known_states: bool = False
    """In discrete time, whether the design excludes some states at some rows."""

    @property
    def hidden(self) -> int:
        """The number of states in the recursions. Each of the model's owns an equal run of them."""
        return self.states ** (1 + self.emission.history) * self.chain.phases

    @property
    def is_tabulated(self) -> bool:
        return self.emission.is_tabulated or self.has_known_states or self.hidden > self.states

    @property
    def is_plain(self) -> bool:
        """Whether it has constant moves, and one law of a single number for each state."""
        return not (self.is_tabulated or self.chain.varies_by_row)

    @property
    def conditions(self) -> bool:
        return isinstance(self.chain, MarkovChain) and self.chain.conditions

    @property
    def needs_only_frequencies(self) -> bool:
        return isinstance(self.chain, IndependentStates) and self.is_plain

    def by_owner(self, weights: Any, axis: int = 0) -> Any:
        """Weights of the recursions' states, summed to those of the model's."""
        if self.hidden == self.states:
            return weights
        return weights.reshape(*weights.shape[:axis], self.states, -1, *weights.shape[axis + 1 :]).sum(axis + 1)

    def owner(self, states: Any) -> Any:
        return states // (self.hidden // self.states)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.chain.parameters(self.states) + self.emission.parameters, self.states)

    def emission_params(self, params: Params) -> Params:
        return {parameter.name: params[parameter.name] for parameter in self.emission.parameters}

    def moves(self, params: Params, rows: Rows | None) -> tuple[Array, Array]:
        initial, transition = self.chain.moves(params, rows)
        if not self.emission.history:
            return initial, transition
        # A tuple of states moves by taking a new one at the front, and dropping its last.
        tuples, run = np.arange(self.hidden), self.hidden // self.states
        follows = tuples[:, None] // self.states == tuples % run
        is_uniform = tuples % ((self.hidden - 1) // (self.states - 1) if self.states > 1 else 1) == 0
        expanded = transition.repeat(run, -3).repeat(run, -2) * follows[..., None]
        return initial.repeat(run, 0) * is_uniform[:, None], expanded

    def inputs(self, rows: Rows) -> Inputs:
        values = jnp.asarray(rows.values)
        if rows.length is not None:
            is_used = jnp.arange(len(values)) < rows.length
            values = jnp.where(is_used.reshape(-1, *[1] * (values.ndim - 1)), values, jnp.nan)
        return Inputs.of(values, rows.first, rows.design)

    def _table(self, params: Params, rows: Rows, boundary: bool) -> Density:
        emission, inputs = self.emission, self.inputs(rows)

        def at_row(past: Any, predictors: Any, y: Array, is_scored: Array) -> Density:
            coefficients = emission.coefficients(emission.law(params, past, predictors))
            return (self.boundary_density if boundary else self.density)(coefficients, jnp.where(is_scored, y, jnp.nan))

        by_row = emission.recall(params, inputs), inputs.predictors, inputs.values, inputs.scored(emission.lags)
        if rows.is_window is not None:  # The lanes share the parameters, so their rows make one long lane.
            by_row = jax.tree.map(lambda part: jnp.moveaxis(part, -1, 1).reshape(-1, *part.shape[1:-1], 1), by_row)
        in_blocks = emission.for_complete_rows is not None
        table = table_in_blocks(emission, params, self.states, by_row) if in_blocks else jax.vmap(at_row)(*by_row)
        if rows.is_window is not None:
            table = jax.tree.map(lambda part: part.reshape(len(rows.values), -1, part.shape[1]).swapaxes(1, 2), table)
        if self.has_known_states:
            is_excluded = rows.design.excluded[:, None] >> jnp.arange(self.states)[:, None] & 1 > 0
            is_excluded = is_excluded.repeat(table.log.shape[1] // self.states, 1)
            vanishing = None if table.vanishing is None else jnp.where(is_excluded, 0.0, table.vanishing)
            table = Density(jnp.where(is_excluded, -jnp.inf, table.log), vanishing)
        return jax.tree.map(lambda part: part.repeat(self.chain.phases, 1), table) if self.chain.phases > 1 else table

    def trellis(self, theta: Theta, rows: Rows | None = None, *, boundary: bool = False) -> Trellis:
        """With `boundary`, a table holds what `boundary_density` gives."""
        params = self.layout.unpack(theta)
        own = self.emission_params(params)
        initial, transition = self.moves(params, rows)
        is_table = rows is not None and self.is_tabulated
        coefficients = self._table(own, cast(Rows, rows), boundary) if is_table else self.emission.coefficients(own)
        trellis = Trellis(initial, transition, coefficients)
        if rows is None or rows.is_window is None:
            return trellis
        wide = jax.tree.map(lambda part: jnp.broadcast_to(part, (*part.shape[:-1], rows.values.shape[-1])), trellis)
        return wide if self.hidden <= _UNSHARED_STATES else trellis._replace(initial=wide.initial)

    def emit(self, key: Array, params: Params, states: Array, inputs: Inputs | None = None) -> Array:
        """An observation for each of the recursions' `states`, in one series. Nothing has an axis of lanes."""
        params, inputs = jax.tree.map(lambda part: part[..., None], (params, inputs))
        return jnp.moveaxis(self.emission.draw(key, params, states // self.chain.phases, inputs), -1, 0)

    def observed(self, data: SequenceBatch) -> np.ndarray:
        """How many rows of each data set the likelihood scores."""
        return Inputs.of_batch(data).scored(self.emission.lags).sum(0) if self.emission.lags else data.observed

    def units(self, data: SequenceBatch) -> Units | None:
        """With a `theta` for each data set; None if no parameter depends on times or covariates."""
        named = {name: Units(unit) for name, unit in self.chain.units(data).items()} | self.emission.slope_units(data)
        if not named:
            return None
        shape = len(data.values), self.layout.size
        units = Units(np.ones(shape), np.zeros(shape))
        for name, own in named.items():
            units.unit[:, self.layout.indices[name]], units.centre[:, self.layout.indices[name]] = own
        return units

    def density(self, coefficients: Params, y: Array) -> Density:
        return densities.density(self.emission, coefficients, y)

    def boundary_density(self, coefficients: Params, y: Array) -> Density:
        return densities.boundary_density(self.emission, coefficients, y)

    def standard_scale(self, theta: Any, occupancy: Any, sequences: Any, units: Any = None) -> Any:
        """Each entry's standard error if the states were seen, given the expected visits to each state.

        It is the yardstick for steps, for nearness to a boundary and for flatness. Takes NumPy or JAX arrays.
        """
        if units is not None and self.layout.has_slopes:
            theta = theta + self.layout.by_intercept(theta * units.centre)
        params = self.layout.unpack(theta)
        spreads = self.emission.sampling_spread(self.emission_params(params))
        if units is not None:
            own = self.layout.unpack(units.unit)
            spreads = {name: each * own[name] for name, each in spreads.items()} | self.chain.sampling_spread(
                params, own
            )
        samples = {"state": occupancy, "observations": sum(occupancy), "sequences": sequences}
        scales = {}
        for parameter in self.layout.parameters:
            spread = spreads[parameter.name] if parameter.name in spreads else default_spread(parameter, params)
            sample = samples[parameter.informed_by]
            if parameter.informed_by == "state":
                sample = sample[(slice(None), *[None] * len(parameter.shape))]
            scales[parameter.name] = spread / (sample + 1) ** 0.5
        return self.layout.pack(scales)

    def scales(self, thetas: np.ndarray, occupancy: np.ndarray, sequences: np.ndarray, units: Any = None) -> np.ndarray:
        """`standard_scale` for each row of `thetas`. An entry at zero gets the scale of a single event."""
        floor = (1 if units is None else units.unit) / (1 + occupancy.sum(1, keepdims=True))
        inside = self.layout.inside(thetas, floor)
        units = units and Units(units.unit.T, units.centre.T)
        scales = self.standard_scale(inside.T, occupancy.T, sequences, units)
        if (
            units is not None and self.layout.has_slopes
        ):  # An intercept is less sure the further the data lie from zero.
            scales = (scales**2 + self.layout.by_intercept((scales * units.centre) ** 2)) ** 0.5
        return scales.T
