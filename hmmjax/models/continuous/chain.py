"""A chain in continuous time, as a table of the moves into each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from hmmjax.data.formulas import make_term_placeholders
from hmmjax.data.series import Design, Kind, SequenceBatch
from hmmjax.kernels import exponential
from hmmjax.kernels.arithmetic import sum_states
from hmmjax.kernels.exponential import identity_like, off_diagonal, row_sums
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.emissions import Emission, Observed
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.models.structure import Chain, Structure

# Rows are taken in blocks, which bounds the memory of derivatives. On a CPU, the smaller size fits the cache.
_BLOCK, _SMALL_BLOCK = 3072, 128


def _in_blocks(function: Callable[[Any], Array], by_row: Any, size: int) -> Array:
    count = len(jax.tree.leaves(by_row)[0])
    if count <= size:
        return function(by_row)

    def cut(part: Array) -> Array:
        whole = jnp.pad(part, [(0, -count % size)] + [(0, 0)] * (part.ndim - 1))
        return whole.reshape(-1, size, *part.shape[1:])

    table = lax.map(jax.checkpoint(function), jax.tree.map(cut, by_row))
    return table.reshape(-1, *table.shape[2:])[:count]


def begins(data: SequenceBatch) -> np.ndarray:
    """Which rows begin a sequence, or are padding."""
    steps = np.arange(data.values.shape[1])
    return (steps == 0) | (steps >= data.lengths[:, None]) | (data.first is not None and data.first)


def gaps(data: SequenceBatch) -> np.ndarray:
    """The time since the row before; zero where there is none."""
    return np.where(begins(data), 0.0, np.diff(data.design.time, prepend=0.0))  # type: ignore[union-attr]


def recorded_states(structure: Structure, like: SequenceBatch) -> np.ndarray:
    """The state that each row of one data set records or is known to be in; -1 if there is none."""
    possible = ~like.design.excluded[0] & (1 << structure.states) - 1  # type: ignore[union-attr]
    own = np.nan_to_num(like.values[0], nan=-1) if isinstance(structure.emission, Observed) else -1
    return np.where(like.design.kind[0] > Kind.CENSORED, np.frexp(possible)[1] - 1, own).astype(int)  # type: ignore[union-attr]


@dataclass(frozen=True)
class ContinuousChain(Chain):
    start: Literal["conditional", "stationary", "free"]
    terms: tuple[str, ...]
    deaths: tuple[int, ...]
    """The absorbing states whose times of entry are recorded."""
    terminal: tuple[int, ...]
    """The absorbing states that are recognised at once, and end a subject's rows."""
    at_jumps: bool

    varies_by_row: ClassVar[bool] = True
    quantities: ClassVar[tuple[str, ...]] = ("transition", "time_in_state", "sojourn")

    def parameters(self, states: int) -> tuple[Parameter, ...]:
        shape = states, len(self.terms)
        intensity = Parameter("intensity", Support.INTENSITY, (states,), is_transition=True)
        effects = Parameter("intensity_coef", Support.REAL, shape, is_transition=True, labels=self.terms)
        initial = Parameter("initial", Support.SIMPLEX, informed_by="sequences")
        return intensity, *[effects] * bool(self.terms), *[initial] * (self.start == "free")

    def get_trace_template(self, keeps_names: bool) -> "ContinuousChain":
        return replace(self, terms=make_term_placeholders(self.terms))

    def transition(self, params: Params) -> Array:
        """The generator, at the centre of the covariates."""
        return params["intensity"]

    def initial(self, params: Params) -> Array:
        """Weights of one condition on the first state."""
        if self.start == "conditional":
            return jnp.ones_like(params["intensity"][0])
        return params["initial"] if self.start == "free" else self.stationary(params)

    def stationary(self, params: Params) -> Array:
        return stationary_law(off_diagonal(params["intensity"]))

    def rates(self, params: Params, covariates: Any) -> Float[Array, "states states rows lanes"]:
        """Zero on the diagonal. `covariates` have shape (rows, terms, lanes), or are None for their centre."""
        rates = off_diagonal(params["intensity"])[:, :, None]
        if covariates is None:
            return rates
        effects = jnp.moveaxis(params["intensity_coef"], 2, 0)
        linear = sum(
            effect[:, :, None] * column for effect, column in zip(effects, covariates.swapaxes(0, 1), strict=True)
        )
        return rates * jnp.exp(jnp.where(identity_like(rates) > 0, 0.0, linear))

    def moves(self, params: Params, rows: Any) -> tuple[Array, Array]:
        states, initial = len(params["intensity"]), self.initial(params)
        is_first = (jnp.arange(len(rows.values)) == 0)[:, None] | (rows.first is not None and rows.first)
        # Padding has the time zero.
        is_idle = is_first | (rows.design.time < jnp.roll(rows.design.time, 1, 0))
        if rows.length is not None:
            is_idle |= (jnp.arange(len(is_idle)) >= rows.length)[:, None]
        elapsed = jnp.where(is_idle, 0.0, rows.design.time - jnp.roll(rows.design.time, 1, 0))
        is_shared = not self.terms and not self.at_jumps
        powers = exponential.shared_powers(params["intensity"]) if is_shared else None

        def table(block: tuple[Array, Array, Design]) -> Array:
            gap, is_first, design = block
            rates = self.rates(params, design.covariates)
            if self.at_jumps:
                moves = jnp.exp(-gap * row_sums(rates)) * (
                    rates * (gap > 0) + identity_like(rates)
                )  # Padding has no gap.
            elif powers is None:
                moves = exponential.transitions(rates, gap)
            else:
                moves = exponential.shared_transitions(*powers, gap)
            index = jnp.arange(states)[:, None, None]
            for death in () if self.at_jumps else self.deaths:  # alive until this very time, and then one jump
                density = sum_states(moves.swapaxes(0, 1) * rates[:, death, None])
                moves = jnp.where((index == death) & (design.kind == Kind.DEATH), density[:, None], moves)
            moves = jnp.where(is_first, initial[:, None], moves)
            return jnp.moveaxis(jnp.where(design.excluded >> index & 1, 0.0, moves), 2, 0)

        size = _SMALL_BLOCK if self.terms and jax.default_backend() == "cpu" else _BLOCK
        moves = _in_blocks(table, (elapsed, jnp.broadcast_to(is_first, elapsed.shape), rows.design), size)
        return jnp.where(rows.design.excluded[0] >> jnp.arange(states)[:, None] & 1, 0.0, initial), moves

    def quantity(self, name: str, params: Params, arguments: Array) -> Array:
        """The arguments are a horizon, and then any centred covariates."""
        rates = self.rates(params, arguments[None, 1:] if len(arguments) > 1 else None)[:, :, 0]
        if name == "sojourn":
            exits = row_sums(rates)
            matrices = jnp.where(exits == 0, jnp.inf, 1 / jnp.where(exits == 0, 1.0, exits)) + 0 * rates
        else:
            matrices = (exponential.transitions if name == "transition" else exponential.occupation)(
                rates, arguments[0]
            )
        return matrices.reshape(-1, matrices.shape[-1])

    def units(self, data: SequenceBatch) -> Params:
        """One event in a typical gap, and an effect of one over a covariate's standard deviation."""
        elapsed, covariates = gaps(data), data.design.covariates  # type: ignore[union-attr]
        typical = np.array([np.quantile(row[row > 0], 0.75) if row.any() else 1.0 for row in elapsed])
        units = {"intensity": 1 / typical[:, None, None]}
        if self.terms:
            spreads = np.array(
                [own[row > 0].std(0) if row.any() else own[0] for own, row in zip(covariates, elapsed, strict=True)]
            )
            units["intensity_coef"] = 1 / np.where(spreads > 0, spreads, 1.0)[:, None, None]
        return units

    def sampling_spread(self, params: Params, units: Params) -> Params:
        events = abs(params["intensity"]) / units["intensity"]  # in a typical gap
        spreads = {"intensity": units["intensity"] * events**0.5}
        if self.terms:
            is_move = 1 - identity_like(events)
            spreads["intensity_coef"] = units["intensity_coef"] / (events * is_move + 1e-4)[:, :, None] ** 0.5
        return spreads

    def guess(self, data: SequenceBatch, emission: Emission, noise: Params) -> Params:
        """Crude rates, as if recorded states changed at the visits. Later starts scatter around them."""
        states, units, elapsed = len(noise["intensity"]), self.units(data), gaps(data)
        moves, time = np.zeros((len(elapsed), states, states)), np.zeros((len(elapsed), states, 1))
        if isinstance(emission, Observed):
            datasets, steps = np.nonzero((elapsed > 0) & ~np.isnan(data.values + np.roll(data.values, 1, 1)))
            before, after = (data.values[datasets, steps - lag].astype(int) for lag in (1, 0))
            np.add.at(moves, (datasets, before, after), 1.0)
            np.add.at(time[..., 0], (datasets, before), elapsed[datasets, steps])
        crude = (moves + 1 / states) / (time + 3 / units["intensity"])
        scatter = np.where(np.arange(noise["intensity"].shape[-1]) == 0, 1.0, 25 ** (noise["intensity"] - 0.5))
        rates = np.moveaxis(crude, 0, -1)[:, :, None] * scatter[..., None]
        guessed = {"intensity": rates * (1 - identity_like(rates))}
        if self.terms:
            guessed["intensity_coef"] = np.zeros((*noise["intensity_coef"].shape, len(elapsed)))
        return guessed
