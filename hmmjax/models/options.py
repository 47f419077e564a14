"""Options that several kinds of model share: checking them, and the constraints that they stand for."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.models.expressions import Relation, expression
from hmmjax.models.forms import Form, entries
from hmmjax.models.structure import Structure


def check_initial_and_allowed(model: Any, states: int) -> None:
    """Check these two options of a frozen model, and make them hashable."""
    if not isinstance(model.initial, str):
        object.__setattr__(model, "initial", _probabilities(model.initial, states))
    elif model.initial not in ("auto", "stationary", "free"):
        raise unknown("initial law", model.initial, ("auto", "stationary", "free"))
    if model.allowed is not None:
        object.__setattr__(model, "allowed", state_pairs("allowed", model.allowed, states))


def fixing(entries: Any, values: Any, text: str) -> list[Relation]:
    pairs = zip(np.ravel(entries).tolist(), np.broadcast_to(values, np.size(entries)).tolist(), strict=True)
    return [Relation(Form({entry: 1.0}, -value), True, text) for entry, value in pairs]


def zero_except(index: np.ndarray, pairs: Collection[tuple[int, int]] | None, text: str) -> list[Relation]:
    """Zeros off the diagonal of a matrix, outside the `pairs` if there are any."""
    return (
        []
        if pairs is None
        else fixing([index[i, j] for i, j in np.ndindex(index.shape) if i != j and (i, j) not in pairs], 0.0, text)
    )


def fixed_by_options(model: Any, indices: Mapping[str, np.ndarray], moves: str) -> list[Relation]:
    given = [] if isinstance(model.initial, str) else fixing(indices["initial"], model.initial, "initial=")
    return given + zero_except(indices[moves], model.allowed and set(model.allowed), "allowed=")


def _probabilities(values: Any, states: int) -> tuple[float, ...]:
    try:
        law = np.asarray(values, float)
    except TypeError, ValueError:
        law = np.array(np.nan)
    if law.shape != (states,) or not (law >= 0).all() or abs(law.sum() - 1) > 1e-6:
        raise InputError(f"initial must be {states} probabilities that sum to one, not {values!r}.")
    return tuple((law if abs(law.sum() - 1) < 1e-15 else law / law.sum()).tolist())


def state_pairs(option: str, pairs: Any, states: int) -> tuple[tuple[int, int], ...]:
    try:
        moves = [(origin, target) for origin, target in pairs]
    except TypeError, ValueError:
        raise InputError(f"{option} must list pairs of states, such as [(0, 1), (1, 2)], not {pairs!r}.") from None
    name = f"A state in {option}"
    checked = tuple((whole_number(name, i, 0), whole_number(name, j, 0)) for i, j in moves)
    if (last := max(map(max, checked), default=0)) >= states:
        raise InputError(f"{name} is {last}, but the model has {states} states, which count from 0.")
    return checked


def _is_column_of(term: str, label: str) -> bool:
    """A factor or a spline has several columns, which are labelled in brackets."""
    return term.replace(" ", "") in (each.replace(" ", "") for each in (label, re.sub(r"\[[^]]*]", "", label)))


def common_to_states(structure: Structure, names: Sequence[str]) -> list[Relation]:
    """Each name is a parameter, a term of a formula, or an expression with an axis of states."""
    layout, found = structure.layout, []
    own = [each for each in structure.emission.parameters if each.intercept]
    for name in names:
        name = f"{name}_coef" if f"{name}_coef" in layout.indices and name not in layout.indices else name
        terms = [
            layout.indices[each.name][..., place]
            for each in own
            for place, label in enumerate(each.labels)
            if _is_column_of(name, label)
        ]
        for forms in map(entries, terms) if terms and name not in layout.indices else [expression(name, structure)]:
            if forms.shape[:1] != (structure.states,):
                raise InputError(f"{name!r} in common must have a value for each state.")
            found += [Relation(form, True, f"common {name}") for form in np.ravel(forms[1:] - forms[:1])]
    return found


def centre_of(given: Sequence[float] | None, means: np.ndarray, names: Sequence[str]) -> np.ndarray:
    if given is not None and len(given) not in (1, len(names)):
        raise InputError(f"centre must be one number, or one for each of: {', '.join(names)}.")
    return means if given is None else np.broadcast_to(given, len(names))


def shown_at(names: Sequence[str], centre: Sequence[float]) -> str:
    return "shown at " + ", ".join(f"{name} = {at:.6g}" for name, at in zip(names, centre, strict=True))
