"""The error raised for input that the user can correct."""

import functools
import inspect
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any, cast


class InputError(ValueError):
    """Data, a model or a setting cannot be used. The message names the cause and the remedy."""


def shortened(value: object) -> str:
    """Users' text in quotes, with control characters spelled out, and short enough for a message."""
    return repr(value[:77] + "..." if isinstance(value, str) and len(value) > 80 else value)


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name outside a known set, with the nearest match."""
    names = [str(option) for option in known]
    folded = {option[:80].casefold(): option for option in names}
    nearest = get_close_matches(str(name)[:80].casefold(), folded, n=1)
    hint = f"Did you mean {shortened(folded[nearest[0]])}? " if nearest else ""
    listed = ", ".join(
        option if option.isprintable() and len(option) <= 80 else shortened(option) for option in names[:20]
    )
    return InputError(f"Unknown {kind} {shortened(name)}. {hint}Choose from: {listed}{', ...' * (len(names) > 20)}.")


def passes_on[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    """For a public function: refuse any keyword but its own and these, its `**options`, and suggest the nearest."""

    def decorate(function: Function) -> Function:
        own = inspect.signature(function).parameters.values()
        known = [*(each.name for each in own if each.kind != each.VAR_KEYWORD and each.name != "self"), *names]

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in (name for name in keywords if name not in known):
                raise unknown(f"argument of {function.__name__}:", name, known)
            return function(*arguments, **keywords)

        return cast(Function, checked)

    return decorate


def check_length(kind: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise InputError(f"The {kind} {shortened(text)} is longer than the limit of {limit:,} characters.")


def whole_number(name: str, value: object, lowest: int, highest: int = 2**63 - 1) -> int:
    """`value` as an int, if it is a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise InputError(f"{name} must be a whole number of at least {lowest}, not {value!r}.")
    if int(value) > highest:
        raise InputError(f"{name} is {int(value):,}, above the limit of {highest:,}.")
    return int(value)
