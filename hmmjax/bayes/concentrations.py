"""Dirichlet priors on transitions, weights and other probabilities, as arrays of concentrations."""

from typing import Any

import numpy as np

from hmmjax.bayes.notation import Call
from hmmjax.errors import InputError, unknown

EMPTYING = {"transition": "persistent(2, 0.1 / n)", "weight": "symmetric(1 / n)", "initial": "symmetric(1 / n)"}
"""The default for an overfitted model, chosen by simulation. Otherwise all probabilities are uniform."""

SMALLEST, LARGEST = 1e-12, 1e9


def _dirichlet(shape: tuple[int, ...], concentration: Any) -> list[np.ndarray]:
    return [np.broadcast_to(concentration, shape)]


def _column(shape: tuple[int, ...], large: Any, small: Any, count: Any = 1) -> list[np.ndarray]:
    return [np.broadcast_to(np.where(np.arange(shape[-1]) < count, large, small), shape)]


def _diagonal(shape: tuple[int, ...], large: Any, small: Any) -> list[np.ndarray]:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError("it needs a square matrix")
    return [np.where(np.eye(shape[0], dtype=bool), large, small)]


def _persistent(shape: tuple[int, ...], large: Any, small: Any) -> list[np.ndarray]:
    return [np.maximum(*_mixture(shape, large, small))]


def _mixture(shape: tuple[int, ...], large: Any, small: Any) -> list[np.ndarray]:
    return _column(shape, large, small) + _diagonal(shape, large, small)


_SHAPES: dict[str, Any] = {
    "symmetric": _dirichlet,
    "Dirichlet": _dirichlet,
    "column": _column,
    "diagonal": _diagonal,
    "mixture": _mixture,
    "persistent": _persistent,
}


def as_call(name: str, given: Any) -> Call:
    """A parsed text as it is; concentrations, or NumPyro's Dirichlet, as the text that says the same."""
    if isinstance(given, Call):
        return given
    try:
        values = np.asarray(given.concentration if type(given).__name__ == "Dirichlet" else given, float)
    except TypeError, ValueError:
        raise InputError(f"The prior of {name} must be Dirichlet, such as 'symmetric(1)', or its numbers.") from None
    return Call("Dirichlet", (values,), {})


def concentrations(name: str, law: Call, shape: tuple[int, ...]) -> np.ndarray:
    """One array of this shape for each equally likely component of the prior."""
    if law.name not in _SHAPES:
        raise unknown(f"prior for {name}:", law.name, _SHAPES)
    try:
        components = np.array(_SHAPES[law.name](shape, *law.arguments, **law.keywords), float)
    except TypeError, ValueError:
        components = np.zeros(0)
    if components.shape[1:] != shape:
        raise InputError(
            f"The prior {law} does not suit {name}, of shape {shape}. Write symmetric(a), Dirichlet([a, b, ...]) or "
            "column(large, small); for transitions also diagonal, persistent or mixture(large, small)."
        )
    if not ((components >= SMALLEST) & (components <= LARGEST)).all():
        raise InputError(f"The concentrations of {name} ~ {law} must lie between {SMALLEST:g} and {LARGEST:g}.")
    return components
