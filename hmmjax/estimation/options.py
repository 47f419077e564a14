"""The settings of a search, and the default numbers of starts."""

from dataclasses import dataclass

import optax

from hmmjax.errors import InputError, whole_number
from hmmjax.kernels.tiling import get_padded_length
from hmmjax.models.model import Model
from hmmjax.optimization.step_rules import StepRule


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit` that control the search."""

    starts: int | None
    """The number of automatic starts: None to adapt it to each data set, and 0 to use only given starts."""
    seed: int = 0
    max_iterations: int = 5000
    tolerance: float = 1e-10
    optimiser: StepRule | None = None

    def __post_init__(self) -> None:
        for name, minimum, maximum in ("starts", 0, 100_000), ("seed", 0, 2**63 - 1), ("max_iterations", 1, 10**9):
            if name != "starts" or self.starts is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum, maximum))
        if not (isinstance(self.tolerance, float | int) and 0 < self.tolerance < 1):
            raise InputError(f"tolerance must lie between 0 and 1, not {self.tolerance!r}.")
        if not isinstance(self.optimiser, optax.GradientTransformation | None):
            raise InputError(
                f"optimiser must be an Optax transformation such as optax.lbfgs(), not {self.optimiser!r}."
            )


def _limit_by_cost(start_count: int, state_count: int, length: int) -> int:
    cost_per_start = min(length, 2**14) * state_count**2 * max(1, state_count // 4)
    return min(start_count, max(4, 2**24 // cost_per_start))


def get_default_start_count(state_count: int, length: int) -> int:
    """Return a start count that grows with `state_count`, as local maxima do, and is lower for expensive fits."""
    return _limit_by_cost({1: 1, 2: 16, 3: 32}.get(state_count, 96), state_count, length)


def _get_typical_length(length: int) -> int:
    """Return one length for all series that are fitted together, so that none affects another's start count."""
    return get_padded_length(length) * 3 // 4


def get_base_start_count(model: Model, length: int) -> int:
    """Return the number of random starts for a data set of `length` steps whose best mode is not well separated."""
    return int(min(model.most_starts, get_default_start_count(model.states, _get_typical_length(length))))


def get_max_start_count(model: Model, length: int) -> int:
    """Return the number of random starts for a data set of `length` steps on which few starts agree."""
    start_count = _limit_by_cost(
        {1: 1, 2: 61, 3: 125}.get(model.states, 189), model.states, _get_typical_length(length)
    )
    return int(min(model.most_starts, start_count))
