"""What the rows of a panel say about their states, and the covariates of the intervals between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmjax.data.cells import labels
from hmmjax.data.series import Dataset, Design, Kind, as_values
from hmmjax.errors import InputError, whole_number
from hmmjax.models.emissions import Observed

if TYPE_CHECKING:
    from hmmjax.models.continuous.model import ContinuousHMM

Censoring = tuple[tuple[Any, tuple[int, ...]], ...]

_FLAGS = {"0": False, "false": False, "no": False, "none": False, "1": True, "true": True, "yes": True}


def state_set(option: str, members: Any, states: int) -> tuple[int, ...]:
    listed = members if isinstance(members, list | tuple | set | range | np.ndarray) else [members]
    return tuple(sorted({whole_number(f"A state in {option}", state, 0, states - 1) for state in listed}))


def censoring(given: Any, states: int) -> Censoring:
    try:
        sets = dict(given or ())
    except TypeError, ValueError:
        raise InputError(f"censored must give the states of each code, as in {{99: [0, 1]}}, not {given!r}.") from None
    found = tuple((labels(as_values([code]))[0][0], state_set("censored", each, states)) for code, each in sets.items())
    if any(code is None or not members for code, members in found):
        raise InputError("Each code in censored needs a state, and must not be one that means a missing value.")
    return found


def centre(given: Any) -> tuple[float, ...]:
    values = as_values(given).ravel()
    if values.dtype == object or not np.isfinite(values).all():
        raise InputError(f"centre must be a number, or a list with one for each term, not {given!r}.")
    return tuple(values.tolist())


def all_but_one(state: np.ndarray, states: int) -> np.ndarray:
    """`all_but` for an array that holds a single state in each row."""
    return all_but((), states) - (1 << state)


def all_but(members: Any, states: int) -> Any:
    """The bits of `Design.excluded` that leave these states."""
    return (1 << states) - 1 - sum(1 << state for state in members)


def has_any(series: Dataset) -> bool:
    return labels(series.values)[0] != [None]


def _code_of(values: np.ndarray, censored: Censoring) -> np.ndarray:
    """Each value's place among the censoring codes; -1 if it has none."""
    found, index = labels(values)
    codes = {str(code): place for place, (code, _) in enumerate(censored)}
    return np.array([codes.get(str(label), -1) for label in found], int)[index]


def without_codes(series: Dataset, censored: Censoring) -> Dataset:
    if not censored or series.is_encoded or series.values.ndim != 1:
        return series
    return replace(series, values=np.where(_code_of(series.values, censored) < 0, series.values, np.nan))


def _has_next(series: Dataset) -> np.ndarray:
    has_next = np.ones(len(series.values), bool)
    has_next[np.cumsum(series.lengths) - 1] = False
    return has_next


def interval_starts(datasets: Sequence[Dataset]) -> Any:
    """The rows whose covariates are used: all but the last of each sequence."""
    import pandas as pd  # slow to import

    frames = [series.context.table[_has_next(series)] for series in datasets]  # type: ignore[union-attr]
    if not any(map(len, frames)):
        raise InputError("No sequence has a second row, so the covariates act on nothing.")
    return frames[0] if len(frames) == 1 else pd.concat(frames)


def _column(series: Dataset, name: str) -> Dataset:
    from hmmjax.data.frames import find_column

    return replace(series, values=as_values(find_column(series.context.table, name).to_numpy()))  # type: ignore[union-attr]


def _flags(series: Dataset, name: str) -> np.ndarray:
    found, index = labels(_column(series, name).values)
    for place, label in enumerate(found):
        if str(label).lower() not in _FLAGS:
            where = series.locate(int(np.argmax(index == place)))
            raise InputError(f"{label!r} in {where} of column {name!r} is not true or false, or 1 or 0.")
    return np.array([_FLAGS[str(label).lower()] for label in found])[index]


def _known_states(model: "ContinuousHMM", column: Dataset) -> np.ndarray:
    states = model.emission if isinstance(model.emission, Observed) else Observed(model.states)
    try:
        return states.encode(without_codes(column, model.censored))
    except InputError as error:
        cause = str(error).partition(" is not among")[0]
        raise InputError(f"{cause} of column {model.known!r} is not one of the states {states.known_levels}.") from None


def read_design(model: "ContinuousHMM", series: Dataset, values: np.ndarray) -> tuple[np.ndarray, Design]:
    """The encoded `values` less those that are no observations, and the design."""
    is_recorded = isinstance(model.emission, Observed)
    design = series.design or _design(model, series, values)
    is_told = (design.kind == Kind.CONFIRMED) | ((design.kind == Kind.DEATH) & (not is_recorded))
    return np.where(is_told, np.nan, values), design


def _design(model: "ContinuousHMM", series: Dataset, values: np.ndarray) -> Design:
    count, states, is_recorded = len(values), model.states, isinstance(model.emission, Observed)
    kind, state = np.zeros(count, np.int32), np.full(count, np.nan)
    code = _code_of(series.values, model.censored) if is_recorded and model.censored else np.full(count, -1)
    if model.known is not None:
        column = _column(series, model.known)
        state, code = _known_states(model, column), np.maximum(code, _code_of(column.values, model.censored))
    kind[code >= 0], kind[~np.isnan(state)] = Kind.CENSORED, Kind.KNOWN
    if (name := getattr(model.emission, "confirmed", None)) is not None:
        is_confirmed = _flags(series, name) & ~np.isnan(values)
        kind[is_confirmed], state[is_confirmed] = Kind.CONFIRMED, values[is_confirmed]
    if is_recorded:
        state = np.where(np.isnan(state) & np.isin(values, model.deaths), values, state)
    kind[np.isin(state, model.deaths)] = Kind.DEATH

    alive = np.where(np.isnan(values), 0, sum(1 << death for death in model.deaths))
    sets = np.array([*(all_but(members, states) for _, members in model.censored), 0])
    single = all_but_one(np.nan_to_num(state).astype(int).clip(0, states - 1), states)
    excluded = np.select([kind > Kind.CENSORED, kind == Kind.CENSORED], [single, sets[code]], alive)

    covariates = None
    if model.intensity is not None:
        covariates = np.zeros((count, len(model.centre)))
        if (has_next := _has_next(series)).any():
            covariates[np.roll(has_next, 1)] = model.intensity.matrix(interval_starts([series])) - model.centre
    return Design(series.context.times, kind, excluded.astype(np.int32), covariates)  # type: ignore[union-attr]


def check_states_given(model: "ContinuousHMM", series: Dataset, values: np.ndarray, design: Design) -> None:
    """Refuse rows without a state, where the likelihood rests on one."""
    is_unknown = np.isnan(values) & (design.kind < Kind.KNOWN)
    is_first = ~np.roll(_has_next(series), 1)
    needs: Mapping[str, Any] = {
        "times='jumps' needs the state in every row, but {} has none.": model.times == "jumps",
        "The likelihood is that given each subject's first state, but {} has none. Leave out the row, or set "
        "initial='free'.": model.conditions & is_first,
    }
    for message, is_needed in needs.items():
        if (is_unknown & is_needed).any():
            raise InputError(message.format(series.locate(int(np.argmax(is_unknown & is_needed)))))
