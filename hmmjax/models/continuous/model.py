"""`ContinuousHMM`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from hmmjax.data.formulas import Formula, check_rank
from hmmjax.data.series import Dataset, Design
from hmmjax.data.visits import as_visits
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.models.constraints import has_single_stationary_law
from hmmjax.models.continuous import records
from hmmjax.models.continuous.chain import ContinuousChain
from hmmjax.models.elimination import eliminate
from hmmjax.models.emissions import Emission, Misclassified, Observed
from hmmjax.models.expressions import Relation, relations
from hmmjax.models.markov import MarkovModel
from hmmjax.models.options import (
    centre_of,
    check_initial_and_allowed,
    fixed_by_options,
    fixing,
    shown_at,
    state_pairs,
    zero_except,
)
from hmmjax.models.structure import Structure

MAX_STATES = 30
MAX_TABLE = 2**28
"""The most numbers in one data set's table of moves: rows times states squared."""


@dataclass(frozen=True, kw_only=True)
class ContinuousHMM(MarkovModel):
    """A Markov chain in continuous time, in which `intensity[i, j]` is the rate of moves from state i to state j.

    Args:
        emission: `Observed()`, `Misclassified()`, or the family of an observation given its hidden state.
        states: The number of states.
        allowed: The only moves `(i, j)` that can happen in an instant; by default all, except out of `deaths`.
        times: `"visits"`, between which the chain moves unseen, or `"jumps"`, if every move has a row at its time.
        deaths: Absorbing states whose rows give the exact time of entry.
        censored: For each code that stands for one of several true states, those states; such as `{99: [0, 1]}`.
        known: A column that gives the true state, or a censoring code, where it is known.
        intensity: A formula such as `"~ age + sex"`, with log hazard ratios `intensity_coef[i, j, term]`. An interval
            takes the covariates of its first row.
        centre: The terms' values at which `intensity` applies; by default their means over the intervals.
        initial: As for `HMM`. With `Observed()`, `"auto"` conditions on each sequence's first state.
        constraints: Texts such as `"intensity[0,1] = intensity[1,2]"` or `"intensity_coef[1, 0, 'age'] = 0"`.
        common: Parameters that are the same in every state.
        order_by: Orders hidden states that no other option tells apart. The default is the mean.
    """

    times: str = "visits"
    deaths: Sequence[int] = ()
    censored: Any = ()
    known: str | None = None
    intensity: Any = None
    centre: Any = None

    is_continuous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        states = whole_number("states", self.states, 1, MAX_STATES)
        check_initial_and_allowed(self, states)
        formula = None if self.intensity is None else Formula.of(self.intensity)
        if formula is not None and not formula.has_intercept:
            raise InputError(f"The formula {formula.text!r} must keep its intercept, which is the intensity itself.")
        settings: dict[str, Any] = {
            "deaths": records.state_set("deaths", self.deaths, states),
            "censored": records.censoring(self.censored, states),
            "intensity": formula if formula is not None and formula.columns else None,
            "centre": None if self.centre is None else records.centre(self.centre),
        }
        if isinstance(self.emission, Misclassified) and self.emission.errors is not None:
            settings["emission"] = replace(self.emission, errors=state_pairs("errors", self.emission.errors, states))
        for name, value in settings.items():
            object.__setattr__(self, name, value)
        self._check_options()
        super().__post_init__()

    def _check_options(self) -> None:
        if self.times not in ("visits", "jumps"):
            raise unknown("kind of times", self.times, ("visits", "jumps"))
        if isinstance(self.emission, Observed) and self.emission.is_complete:
            self.emission.check_identifiable(self.states, 1)
        if not isinstance(self.known, str | None):
            raise InputError(f"known must be the name of a column, not {self.known!r}.")
        errors = getattr(self.emission, "errors", None) or ()
        faults = {
            "times='jumps' needs every state: use Observed(), without censored or known": self.times == "jumps"
            and (type(self.emission) is not Observed or self.censored or self.known),
            "The states in deaths must be absorbing, but allowed leads out of one": any(
                i in self.deaths and i != j for i, j in self.allowed or ()
            ),
            "A death is recorded without error, but errors holds one": any(
                set(pair) & set(self.deaths) for pair in errors
            ),
            "deaths needs known=, the column that says which rows are deaths": self.deaths
            and not (self.known or isinstance(self.emission, Observed)),
            "With a hidden family, censored needs known=, the column that holds the codes": self.censored
            and not (self.known or isinstance(self.emission, Observed)),
            "With covariates there is no single stationary law. Use initial='free'": self.intensity
            and self.initial == "stationary",
            "In continuous time the family must be of one column, without formulas or lags": getattr(
                self.emission, "is_tabulated", False
            ),
            "centre needs a formula in intensity": self.centre is not None and not self.intensity,
            "Observed states have their own order, so order_by does not apply": self.order_by
            and isinstance(self.emission, Observed),
        }
        for fault in (fault for fault, is_found in faults.items() if is_found):
            raise InputError(f"{fault}.")

    @property
    def _is_complete(self) -> bool:
        is_bound = self.intensity is None or self.intensity.learned is not None
        return is_bound and (isinstance(self.emission, Observed) or self.emission.is_complete)

    @property
    def _compiled_emission(self) -> Emission:
        emission = self.emission.with_states(self.states).compiled_as
        return type(emission)(emission.levels) if isinstance(emission, Observed) else emission

    @property
    def _moves(self) -> Sequence[tuple[int, int]]:
        everything = [(i, j) for i, j in np.ndindex(self.states, self.states) if i not in self.deaths]
        return [(i, j) for i, j in (everything if self.allowed is None else self.allowed) if i != j]

    @property
    def _errors(self) -> Sequence[tuple[int, int]]:
        errors = getattr(self.emission, "errors", ())
        return (
            [pair for pair in np.ndindex(self.states, self.states) if not set(pair) & set(self.deaths)]
            if errors is None
            else errors
        )

    def _chain(self) -> ContinuousChain:
        is_free = self.initial != "stationary" and (
            self.initial != "auto" or self.intensity or self._constrains_initial
        )
        start = "conditional" if self.conditions else "free" if is_free else "stationary"
        unsure = {i for i, _ in self._moves} | {state for pair in self._errors for state in pair}
        terminal = set(range(self.states)) - unsure if isinstance(self.emission, Observed) else self.deaths
        terms = () if self.intensity is None else self.intensity.names
        return ContinuousChain(start, terms, tuple(self.deaths), tuple(sorted(terminal)), self.times == "jumps")  # type: ignore[arg-type]

    def _built_in(self, structure: Structure) -> list[Relation]:
        indices = structure.layout.indices
        fixed = fixed_by_options(self, indices, "intensity")
        if self.allowed is None:
            fixed += zero_except(indices["intensity"], self._moves, "deaths=")
        if "misclassification" in indices:
            fixed += zero_except(indices["misclassification"], self._errors, "errors=")
        if "initial" in indices and isinstance(self.initial, str) and type(self.emission) is not Observed:
            fixed += fixing(indices["initial"][list(self.deaths)], 0.0, "deaths=")
        return fixed + self._pinned(structure, fixed)

    def _pinned(self, structure: Structure, fixed: list[Relation]) -> list[Relation]:
        """Fix what the likelihood never reads: effects on impossible moves, and the emission of the dead.

        Entries that constraints tie to others are left to follow those.
        """
        layout = structure.layout
        stated = [each for text in self.constraints for each in relations(text, structure)]
        solved = eliminate(layout, fixed + [each for each in stated if each.is_equality and each.form.is_linear])
        idle = np.full(layout.size, np.nan)
        if "intensity_coef" in layout.indices:
            is_void = (solved.fixed & (solved.offset == 0)) | layout.diagonals
            idle[layout.indices["intensity_coef"][is_void[layout.indices["intensity"]]]] = 0.0
        for parameter in () if isinstance(self.emission, Observed) else structure.emission.parameters:
            index = layout.indices[parameter.name]
            idle[index[list(self.deaths)]] = parameter.harmless
        entry, column, _ = solved.sparse_basis
        unread = np.delete(solved.free, column[np.isnan(idle[entry])])
        return fixing(unread, idle[unread], "")

    @property
    def _labels_states(self) -> bool:
        return super()._labels_states or bool(self.deaths or self.known)

    @property
    def most_starts(self) -> float:
        """Recorded states leave few local maxima."""
        return 6 if isinstance(self.emission, Misclassified) else 4 if isinstance(self.emission, Observed) else 24

    def for_params(self, params: Mapping[str, Any]) -> Self:
        model = super().for_params(params)
        model = model.with_emission(model.emission.with_states(self.states))
        has_initial = isinstance(params, Mapping) and "initial" in params
        if has_initial and isinstance(model.initial, str):
            return replace(model, initial="free")
        if model.initial == "free" and not model.intensity:
            model = replace(model, initial="auto")
        if model._chain().start == "stationary" and not has_single_stationary_law(model.rules.possible_moves):
            raise InputError("The chain has no single stationary law. Add 'initial' to the parameters.")
        return model

    @property
    def description(self) -> list[str]:
        rows = "exact times of jumps" if self.times == "jumps" else "visits, between which the chain moves unseen"
        deaths = f"; entry to {', '.join(f'state {state}' for state in self.deaths)} is at the exact time" * bool(
            self.deaths
        )
        lines = [f"Rows: {rows}{deaths}", *super().description]
        if self.intensity:
            lines.append(f"Intensities: {self.intensity.text}, {shown_at(self.intensity.names, self.centre)}")
        return lines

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
        if gaps != "fill":
            raise InputError("gaps applies only in discrete time. A ContinuousHMM takes every gap as it is.")
        if isinstance(data, Dataset):
            return data
        named = [
            self.known,
            getattr(self.emission, "confirmed", None),
            *(self.intensity.columns if self.intensity else ()),
        ]
        series = as_visits(data, column, sequence, time, [name for name in named if name is not None], is_plan)
        whole_number("rows x states x states", len(series.values) * self.states**2, 0, MAX_TABLE)
        return series

    def for_design(self, datasets: Sequence[Dataset], is_plan: bool = False) -> Self:
        if any(series.context is None and series.design is None for series in datasets):
            raise InputError("This call is for equally spaced rows, and does not take a ContinuousHMM.")
        if self.intensity is None or (self.intensity.learned is not None and self.centre is not None):
            return self
        frame = records.interval_starts(datasets)
        formula = self.intensity.for_data(frame)
        matrix = formula.matrix(frame)
        check_rank(matrix, formula.names)
        return replace(self, intensity=formula, centre=centre_of(self.centre, matrix.mean(0), formula.names))

    def for_plan(self, plan: Dataset) -> Self:
        """This model bound to visits that are to be simulated. They lend their labels, if they show every state."""
        model = self.for_design([plan])
        if (
            isinstance(self.emission, Observed)
            and (values := self.measurements(plan)).values.size
            and records.has_any(values)
        ):
            labelled = self.emission.for_data(values)
            return model.with_emission(labelled) if len(labelled.known_levels) == self.states else model
        return model

    def measurements(self, series: Dataset) -> Dataset:
        return records.without_codes(series, self.censored) if isinstance(self.emission, Observed) else series

    def with_design(
        self, series: Dataset, values: np.ndarray, is_plan: bool = False
    ) -> tuple[np.ndarray, Design | None]:
        values, design = records.read_design(self, series, values)
        records.check_states_given(self, series, values, design)
        return values, design
