"""The posterior that the samplers aim at, for a tile of lanes: each lane has its own data and its own prior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.bayes.blocks import Block, Simplex, total
from hmmjax.bayes.laws import STATIC
from hmmjax.kernels import forward_backward as recursions
from hmmjax.kernels.arithmetic import LOGARITHMIC, SCALED, Arithmetic, exactly, max_states
from hmmjax.kernels.forward_backward import Trellis
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.stationary import stationary_law
from hmmjax.models.parameters import Params
from hmmjax.models.quantities import Quantities
from hmmjax.models.structure import Structure

Levels = dict[str, Any]
"""A point in each lane: the level of every block."""

# The posterior gives less than about 1e-90 to paths that make a move this improbable: given such a path, the move's
# probability is Dirichlet with a concentration above one. Dropping them lets the recursions stay out of log space.
_NEGLIGIBLE = 1e-99


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    blocks: dict[str, Block]
    """Every parameter of the chain, and those of the emission that are not wholly fixed."""
    fixed: Params
    values: Float[Any, "time lanes"]
    first: Any
    lengths: Any
    repulsion: Any
    inequalities: Quantities | None
    """Functions of `theta` that the prior keeps non-negative."""
    structure: Structure = field(metadata=STATIC)
    repulsion_kind: str | None = field(metadata=STATIC)
    conjugate: tuple[str, ...] = field(metadata=STATIC)
    swaps_labels: bool = field(metadata=STATIC)
    has_zeros: bool = field(metadata=STATIC)

    @property
    def rows(self) -> Rows:
        return Rows(self.values, self.first, self.lengths.max())

    @property
    def chain_blocks(self) -> dict[str, Simplex]:
        parameters = self.structure.chain.parameters(self.structure.states)
        return {parameter.name: self.blocks[parameter.name] for parameter in parameters}  # type: ignore[misc]

    @property
    def emission_blocks(self) -> dict[str, Block]:
        return {name: block for name, block in self.blocks.items() if name not in self.chain_blocks}

    @property
    def is_tilted(self) -> bool:
        """Whether the prior is more than the product of its blocks' laws."""
        return self.repulsion_kind is not None or self.inequalities is not None

    def params(self, levels: Levels) -> Params:
        return self.fixed | {name: block.value(levels[name]) for name, block in self.blocks.items()}

    def log_stationary(self, levels: Levels) -> Float[Array, "states lanes"]:
        logs = {name: block.log_value(levels[name]) for name, block in self.chain_blocks.items()}
        return logs["weight"] if "weight" in logs else stationary_law(logs["transition"], LOGARITHMIC)

    def log_initial(self, levels: Levels) -> Float[Array, "states lanes"]:
        if "initial" in self.blocks:
            return self.chain_blocks["initial"].log_value(levels["initial"])
        return self.log_stationary(levels)

    def trellis(self, levels: Levels, log_initial: Array) -> Trellis:
        params, structure = self.params(levels), self.structure
        laws = jnp.exp(log_initial), structure.chain.transition(params)
        initial, transition = (jnp.where(law < _NEGLIGIBLE, 0.0, law) for law in laws)
        return Trellis(initial, transition, structure.emission.coefficients(structure.emission_params(params)))

    def filtering[Tree](
        self, trellis: Trellis, then: Callable[[recursions.Trace, Arithmetic], Tree], *, rescue: bool = False
    ) -> tuple[Array, Tree]:
        """The log-likelihood less its data-only term, and what `then` makes of the forward pass.

        Where every move is possible, a path lost to underflow has a rival with one more move and 1e200 times the
        likelihood, so the posterior does not miss it. `rescue` still recovers lanes that lose every path.
        """

        def run(arithmetic: Arithmetic) -> tuple[tuple[Array, Tree], Array]:
            result = recursions.forward(self.structure.density, trellis, self.rows, arithmetic)
            inexact = result.inexact if self.has_zeros else ~(result.log_likelihood > -jnp.inf)
            return (result.log_likelihood, then(result.trace, arithmetic)), inexact

        return exactly(run) if self.has_zeros or rescue else run(SCALED)[0]

    def log_repulsion(self, levels: Levels) -> Any:
        states = self.structure.states
        if self.repulsion_kind is None or states == 1:
            return 0.0
        values = [block.value(levels[name]) for name, block in self.emission_blocks.items()]
        points = jnp.concatenate([value.reshape(states, -1, value.shape[-1]) for value in values], axis=1)
        left, right = np.triu_indices(states, 1)
        squares = jnp.stack([total(gap**2) for gap in points[left] - points[right]])
        smallest = jnp.sqrt(-max_states(-squares))
        return self.repulsion * (jnp.log(smallest) if self.repulsion_kind == "power" else -1 / smallest)

    def violation(self, levels: Levels) -> Any:
        """By how much the inequalities fail; zero where they hold."""
        if self.inequalities is None:
            return 0.0
        thetas = self.structure.layout.pack(self.params(levels))
        margins = jax.vmap(lambda forms, theta: forms(self.structure, theta[:, None])[:, 0], -1, -1)
        return total(jnp.maximum(-jnp.nan_to_num(margins(self.inequalities, thetas), nan=-1.0), 0.0))

    def log_barrier(self, new: Levels, old: Levels) -> Any:
        """What the inequalities add to a Metropolis ratio. A chain that starts outside may only move towards them."""
        return jnp.where(self.violation(new) > self.violation(old), -jnp.inf, 0.0)

    def log_tilt_ratio(self, new: Levels, old: Levels) -> Any:
        return self.log_repulsion(new) - self.log_repulsion(old) + self.log_barrier(new, old)

    def with_concentrations(self, change: Callable[[Any], Any]) -> "Target":
        changed = {
            name: replace(each, concentration=change(each.concentration)) for name, each in self.chain_blocks.items()
        }
        return replace(self, blocks=self.blocks | changed)


def as_lanes[Tree](trees: Sequence[Tree], copies: int = 1) -> Tree:
    """Trees of arrays without lanes, side by side, each in `copies` lanes."""
    return jax.tree.map(lambda *leaves: np.stack(leaves, -1).repeat(copies, -1), *trees)


def in_lanes[Tree](tree: Tree, lanes: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[..., lanes], tree)


def chosen[Tree](condition: Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old), new, old)
