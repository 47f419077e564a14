"""The models that users write down."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from hmmjax.data.covariates import with_covariates
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, Design, as_series, is_frame
from hmmjax.errors import InputError, whole_number
from hmmjax.models.constraints import Constraints
from hmmjax.models.discrete.design import Reading, side_by_side
from hmmjax.models.emissions import Emission, Observed
from hmmjax.models.expressions import Relation, relations
from hmmjax.models.options import common_to_states
from hmmjax.models.structure import Chain, IndependentStates, Structure

MAX_STATES = 500


@dataclass(frozen=True)
class Model(ABC):
    """A chain of hidden states and an emission, with constraints on their parameters."""

    emission: Emission
    states: int
    _: KW_ONLY
    constraints: Sequence[str] = ()
    common: Sequence[str] = ()
    order_by: str | None = None

    is_continuous: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.emission, Emission):
            raise InputError(f"The emission must be a family such as hmmjax.Poisson(), not {self.emission!r}.")
        object.__setattr__(self, "states", whole_number("states", self.states, 1, MAX_STATES))
        object.__setattr__(self, "constraints", as_texts(self.constraints))
        object.__setattr__(self, "common", as_texts(self.common))
        if self._is_complete:
            _rules(self)  # Faults in the constraints show at once.

    @abstractmethod
    def _chain(self) -> Chain: ...

    @property
    def _is_complete(self) -> bool:
        return self.emission.is_complete

    @property
    def _compiled_emission(self) -> Emission:
        return self.emission.compiled_as

    def _structure(self) -> Structure:
        return Structure(self._chain(), self._compiled_emission, self.states)

    def _built_in(self, structure: Structure) -> list[Relation]:
        """Constraints that follow from options other than `constraints`."""
        return []

    def _without_effect(self, rules: Constraints) -> list[Relation]:
        """Zeros for the parameters that these rules keep out of the likelihood."""
        return []

    @property
    def _labels_states(self) -> bool:
        return False

    @property
    def rules(self) -> Constraints:
        """The parsed constraints."""
        return _rules(self)

    @property
    def structure(self) -> Structure:
        return self.rules.structure

    @property
    def parameter_names(self) -> list[str]:
        """The free coordinates, in the order used by the score, the information and the covariance."""
        names = self.structure.layout.names
        return [names[entry] for entry in self.rules.elimination.free]

    @property
    def degrees_of_freedom(self) -> int:
        return self.rules.degrees_of_freedom

    def check_identifiable(self, states: int) -> None:
        self.emission.check_identifiable(states, 1 if isinstance(self, Mixture) else np.inf)

    def with_states(self, states: int) -> Self:
        return replace(self, states=states)

    def with_emission(self, emission: Emission) -> Self:
        return self if emission == self.emission else replace(self, emission=emission)

    def with_constraints(self, constraints: str | Sequence[str]) -> Self:
        """This model with further constraints."""
        return replace(self, constraints=(*self.constraints, *as_texts(constraints)))

    def for_sequences(self, several: bool) -> Self:
        """This model with the choices made that depend on whether the data are one sequence."""
        return self

    def for_params(self, params: Mapping[str, Any]) -> Self:
        """This model with the choices made that depend on which parameters are given."""
        return self.with_emission(self.emission.for_params(params))

    def given_params(self) -> dict[str, Any]:
        """Parameters that the model itself supplies."""
        return {}

    @property
    def most_starts(self) -> float:
        """A cap on the default number of starts."""
        return np.inf

    @property
    def description(self) -> list[str]:
        """Lines for summaries."""
        return []

    @property
    def further_columns(self) -> list[str]:
        """Those of a frame that it reads, besides the observations, the sequence and the time."""
        return [name for formula in self.emission.formulas for name in formula.columns]

    @property
    def has_design(self) -> bool:
        return self.is_continuous or bool(self.further_columns)

    def is_plan(self, data: Any, column: Any) -> bool:
        """Whether a frame holds covariates to simulate from, and no observations."""
        named = self.emission.columns
        has_observations = column is not None or (named and is_frame(data) and set(named) <= set(data.keys()))
        return is_frame(data) and self.has_design and not has_observations

    def read(
        self,
        data: Any,
        column: Any = None,
        sequence: Any = None,
        time: Any = None,
        gaps: str = "fill",
        *,
        is_plan: bool = False,
    ) -> Dataset:
        """The user's data, laid out in the steps of this model's chain."""
        own, axes = self.emission.columns, self.emission.event_axes
        is_reordered = own and isinstance(column, list) and sorted(map(str, column)) == sorted(own)
        column = own if is_frame(data) and (column is None or is_reordered) else column
        if isinstance(data, Dataset) or not self.further_columns:
            return as_series(data, column, sequence, time, gaps, axes)
        return with_covariates(data, column, sequence, time, gaps, axes, self.further_columns, is_plan)

    def _emission_readings(self, is_plan: bool) -> list[Reading]:
        lags = 0 if is_plan else self.emission.lags
        return [Reading(formula, lambda inputs: inputs.scored(lags)) for formula in self.emission.formulas]

    def for_design(self, datasets: Sequence[Dataset], is_plan: bool = False) -> Self:
        """This model with what its formulas learn from the data, such as levels and knots, fixed."""
        if all(formula.learned is not None for formula in self.emission.formulas):
            return self
        formulas, means = zip(
            *(each.learned(datasets, is_plan) for each in self._emission_readings(is_plan)), strict=True
        )
        return self.with_emission(self.emission.with_formulas(formulas, np.concatenate(means)))

    def measurements(self, series: Dataset) -> Dataset:
        """Without the values that are codes for the chain, and no observations."""
        return series

    def with_design(
        self, series: Dataset, values: np.ndarray, is_plan: bool = False
    ) -> tuple[np.ndarray, Design | None]:
        """The encoded `measurements` that the emission must explain, and what else the rows depend on."""
        if series.design is not None or not self.has_design:
            return values, series.design if self.has_design else None
        inputs = Inputs.of(values[..., None], None if series.first is None else series.first[:, None])
        return values, self._design(series, inputs, is_plan)

    def _design(self, series: Dataset, inputs: Inputs, is_plan: bool) -> Design:
        return Design(predictors=side_by_side(self._emission_readings(is_plan), series, inputs))


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"The first argument must be a model such as hmmjax.HMM(...), not a {type(model).__name__}.")


def check_discrete(model: Model, subject: str) -> None:
    check_model(model)
    if model.is_continuous:
        raise InputError(f"{subject} assumes equally spaced rows, so it does not apply to a ContinuousHMM.")


def check_plain(model: Model, subject: str) -> None:
    check_discrete(model, subject)
    if model.has_design or model.emission.is_tabulated or getattr(model, "dwell", None):
        raise InputError(
            f"{subject} needs constant transitions and one law of a single column for each state, so it does not "
            "apply with formulas, lags, several columns, known states or dwell times."
        )


def as_texts(constraints: str | Sequence[str]) -> tuple[str, ...]:
    texts = tuple(constraints) if isinstance(constraints, list | tuple) else (constraints,)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"Constraints must be texts such as 'rate[0] = 0', not {constraints!r}.")
    return texts


@lru_cache(maxsize=256)
def _rules(model: Model) -> Constraints:
    structure = model._structure()
    order_by = () if model._labels_states else model.emission.order_by
    if model.order_by is not None:
        order_by = (model.order_by, *order_by)
    built_in = [relation for text in model.emission.built_in for relation in relations(text, structure)]
    built_in += model._built_in(structure) + common_to_states(structure, model.common)
    rules = Constraints(structure, model.constraints, built_in, order_by)
    idle = model._without_effect(rules)
    return Constraints(structure, model.constraints, built_in + idle, order_by) if idle else rules


@dataclass(frozen=True)
class Mixture(Model):
    """Independent observations from a mixture, whose components have the probabilities `weight`.

    Args:
        emission: The family of the components, such as `Poisson()`.
        states: The number of components.
        constraints: Texts such as `"sd = 1"` or `"weight[0] >= 0.1"`.
        common: Parameters, or terms of formulas, that are the same in every component.
        order_by: An expression that orders the components, such as `"sd"`. The default is the mean.
    """

    def _chain(self) -> Chain:
        if isinstance(self.emission, Observed):
            raise InputError(f"{self.emission.title} states need an HMM or a ContinuousHMM. Use Categorical.")
        return IndependentStates()
