"""`HMM`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hmmjax.data.formulas import Formula
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, Design
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.models.constraints import Constraints
from hmmjax.models.continuous import records
from hmmjax.models.discrete import dwell
from hmmjax.models.discrete.covariates import CovariateChain
from hmmjax.models.discrete.design import MAX_KNOWN_STATES, Reading, known_states, side_by_side
from hmmjax.models.emissions import Emission, Misclassified
from hmmjax.models.expressions import Relation
from hmmjax.models.markov import MarkovModel
from hmmjax.models.model import MAX_STATES, Model
from hmmjax.models.options import (
    centre_of,
    check_initial_and_allowed,
    fixed_by_options,
    fixing,
    shown_at,
    state_pairs,
    zero_except,
)
from hmmjax.models.structure import Chain, MarkovChain, Structure
from hmmjax.runtime.arrays import is_traced

MAX_EXPANDED = 1024
_MOST_BY_DEFAULT = 512


@dataclass(frozen=True, kw_only=True)
class HMM(MarkovModel):
    """A hidden Markov model, in which `transition[i, j]` is the probability of moving from state i to state j.

    Args:
        emission: The family of an observation given its state, such as `Poisson()`, or `Observed()`.
        states: The number of hidden states.
        initial: The law of the first state: `"stationary"`, `"free"` (estimated), probabilities, or a formula with
            log odds ratios `initial_coef[j, term]` against state 0. The default, `"auto"`, is stationary for one
            sequence of an irreducible chain with constant transitions, and otherwise free.
        transition: A formula such as `"~ x"`. `transition_coef[i, j, term]` are log odds ratios of a move against
            staying. The covariates of a row drive the move into it.
        centre: The terms' values at which `transition` and `initial` apply; by default their means.
        allowed: The only moves `(i, j)` between different states that can happen.
        known: A column that gives the state where it is known, and is empty elsewhere.
        dwell: `"negative-binomial"` or `"poisson"`, for the law of a stay less one. `transition` then gives the
            state that follows a stay.
        longest_stay: Beyond this, the probabilities of a `dwell` law fall geometrically. By default it is 30,
            doubled until few stays outlast it.
        constraints: Texts such as `"rate[0] = 0"` or `"stationary[0] <= stationary[1]"`.
        common: Parameters, or terms of the emission's formulas, that are the same in every state.
        order_by: An expression that orders the states, such as `"sd"`. The default is the mean, unless `allowed`,
            `known` or given initial probabilities tell the states apart.
    """

    transition: Any = None
    initial_formula: Any = None
    centre: Any = None
    known: str | None = None
    dwell: str | None = None
    longest_stay: int | None = None

    def __post_init__(self) -> None:
        settings: dict[str, Any] = {"centre": None if self.centre is None else records.centre(self.centre)}
        given = {"transition": self.transition, "initial_formula": self.initial_formula}
        if isinstance(self.initial, str) and "~" in self.initial:
            given["initial_formula"], settings["initial"] = self.initial, "free"
        for name, text in given.items():
            formula = None if text is None else Formula.of(text)
            if formula is not None and not formula.has_intercept:
                raise InputError(f"The formula {formula.text!r} of a chain cannot do without its intercept.")
            settings[name] = formula if formula is not None and formula.columns else None
        for name, value in settings.items():
            object.__setattr__(self, name, value)
        check_initial_and_allowed(self, whole_number("states", self.states, 1, MAX_STATES))
        self._check_options()
        super().__post_init__()

    def _check_options(self) -> None:
        if self.dwell not in (None, *dwell.LAWS):
            raise unknown("dwell law", self.dwell, dwell.LAWS)
        if not isinstance(self.known, str | None):
            raise InputError(f"known must be the name of a column, not {self.known!r}.")
        history, longest = getattr(self.emission, "history", 0), whole_number("longest_stay", self._longest, 2)
        if self.known:
            whole_number("With known states, states", self.states, 1, MAX_KNOWN_STATES)
        if history or self.dwell:
            subject = "states ** (order + 1)" if history else "states * longest_stay"
            whole_number(subject, self.states * (self.states**history if history else longest), 1, MAX_EXPANDED)
        faults = {
            "With covariates there is no single stationary law. Use initial='free'": self._formulas
            and self.initial == "stationary",
            "Known states keep their numbers, so leave out order_by": self.known and self.order_by,
            "centre needs a formula in transition or initial": self.centre is not None and not self._formulas,
            "dwell does not go with formulas for the chain, or with Hamilton's switching mean": self.dwell
            and (self._formulas or history),
            "With dwell every stay ends, so allowed needs a move out of each state": self.dwell
            and self.allowed is not None
            and len({origin for origin, target in self.allowed if origin != target}) < self.states,
            "confirmed is for a ContinuousHMM. Give the true states as known": getattr(
                self.emission, "confirmed", None
            ),
        }
        for fault in (fault for fault, is_found in faults.items() if is_found):
            raise InputError(f"{fault}.")

    @property
    def _longest(self) -> int:
        return 30 if self.longest_stay is None else self.longest_stay

    def with_longer_stays(self, params: Mapping[str, Any]) -> Self | None:
        """With `longest_stay` doubled, if many stays outlast it at these parameters and there is room."""
        chain = self._chain() if self.dwell else None
        has_room = 2 * self._longest * self.states <= _MOST_BY_DEFAULT
        is_short = isinstance(chain, dwell.SemiMarkovChain) and has_room and chain.outlasts(params)
        return replace(self, longest_stay=2 * self._longest) if is_short else None

    @property
    def _formulas(self) -> dict[str, Formula]:
        return {name: getattr(self, name) for name in ("transition", "initial_formula") if getattr(self, name)}

    @property
    def _is_complete(self) -> bool:
        is_bound = all(formula.learned is not None for formula in self._formulas.values())
        return is_bound and self.emission.is_complete

    @property
    def _compiled_emission(self) -> Emission:
        return self.emission.with_states(self.states).compiled_as

    @property
    def conditions(self) -> bool:
        return super().conditions and not self.dwell

    def _chain(self) -> Chain:
        is_free = bool(self._formulas) or self._constrains_initial
        is_stationary = self.initial == "stationary" or (self.initial == "auto" and not is_free)
        start = is_stationary and not self.conditions, self.conditions
        if self._formulas:
            return CovariateChain(
                *start, *(each.names if each else () for each in (self.transition, self.initial_formula))
            )
        if self.dwell and self.states > 1:
            return dwell.SemiMarkovChain(*start, self.dwell == "poisson", self._longest)
        return MarkovChain(*start)

    def _structure(self) -> Structure:
        return replace(super()._structure(), has_known_states=self.known is not None)

    def _built_in(self, structure: Structure) -> list[Relation]:
        indices, stays = structure.layout.indices, np.eye(self.states, dtype=bool)
        fixed = fixed_by_options(self, indices, "transition")
        if "transition_coef" in indices:
            fixed += fixing(indices["transition_coef"][stays], 0.0, "")
        if "initial_coef" in indices:
            fixed += fixing(indices["initial_coef"][0], 0.0, "")
        if "dwell_mean" in indices:
            fixed += fixing(indices["transition"][stays], 0.0, "dwell=")
        if isinstance(self.emission, Misclassified):
            errors = self.emission.errors and state_pairs("errors", self.emission.errors, self.states)
            fixed += zero_except(indices["misclassification"], errors, "errors=")
        return fixed

    def _without_effect(self, rules: Constraints) -> list[Relation]:
        effects = rules.structure.layout.indices.get("transition_coef")
        return [] if effects is None else fixing(effects[~rules.possible_moves], 0.0, "")

    @property
    def _labels_states(self) -> bool:
        return super()._labels_states or self.known is not None

    def for_params(self, params: Mapping[str, Any]) -> Self:
        model = super().for_params(params)
        model = model.with_emission(model.emission.with_states(self.states))
        if self.dwell and self.longest_stay is None and not is_traced(params):
            while longer := model.with_longer_stays(params):
                model = longer
        has_initial = isinstance(params, Mapping) and "initial" in params
        if not isinstance(model.initial, str) or has_initial == ("initial" in model.structure.layout.indices):
            return model
        return replace(model, initial="free" if has_initial or model._formulas else "stationary")

    @property
    def description(self) -> list[str]:
        lines = super().description
        if self._formulas:
            titles = {"transition": "transition", "initial_formula": "initial"}
            texts = "; ".join(f"{titles[name]} {formula.text.strip()}" for name, formula in self._formulas.items())
            lines.append(f"Chain: {texts}, {shown_at(self._term_names, self.centre)}")
        if self.dwell:
            lines.append(f"Stays: one plus a {self.dwell} count, with a geometric tail beyond {self._longest}")
        return lines + [f"Known states: column {self.known!r}"] * bool(self.known)

    @property
    def further_columns(self) -> list[str]:
        own = [name for formula in self._formulas.values() for name in formula.columns]
        return [*super().further_columns, *own, *([self.known] if self.known else [])]

    def read(self, data: Any, *columns: Any, is_plan: bool = False, **named: Any) -> Dataset:
        reader = replace(self, known=None) if is_plan and self.known else self
        return Model.read(reader, data, *columns, is_plan=is_plan, **named)

    @property
    def _term_names(self) -> list[str]:
        return [name for formula in self._formulas.values() for name in formula.names]

    @property
    def _chain_readings(self) -> list[Reading]:
        steps = {"transition": lambda inputs: ~inputs.begins, "initial_formula": lambda inputs: inputs.begins}
        return [Reading(formula, steps[name]) for name, formula in self._formulas.items()]

    def for_design(self, datasets: Sequence[Dataset], is_plan: bool = False) -> Self:
        model = super().for_design(datasets, is_plan)
        if all(formula.learned is not None and self.centre is not None for formula in self._formulas.values()):
            return model
        formulas, means = zip(*(each.learned(datasets, is_plan) for each in self._chain_readings), strict=True)
        centre = centre_of(self.centre, np.concatenate(means), [name for each in formulas for name in each.names])
        return replace(model, **dict(zip(self._formulas, formulas, strict=True)), centre=centre)

    def with_design(
        self, series: Dataset, values: np.ndarray, is_plan: bool = False
    ) -> tuple[np.ndarray, Design | None]:
        if self.conditions and not is_plan:
            begins = (np.cumsum(series.lengths) - series.lengths)[series.lengths > 0]
            for step in begins[np.isnan(values[begins])]:
                raise InputError(
                    f"The first state is missing in {series.locate(step)}. Drop the row, or use initial='free'."
                )
        return super().with_design(series, values, is_plan)

    def _design(self, series: Dataset, inputs: Inputs, is_plan: bool) -> Design:
        design = super()._design(series, inputs, is_plan)
        if self.known and not is_plan:
            kind, excluded = known_states(series, self.known, self.states)
            design = design._replace(kind=kind, excluded=excluded)
        return design._replace(covariates=side_by_side(self._chain_readings, series, inputs, self.centre))
