"""Priors as text, such as `"mean ~ Normal(mean, 2 * sd)"`. The same notation serves Python, configs and the shell."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.operators import ARITHMETIC
from hmmjax.data.summary import Summary, rounding_grid
from hmmjax.errors import InputError, check_length, shortened, unknown

Prior = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
"""A text `"name ~ law"`, the name of a preset, a dict of laws by name, or a list of these in which the later win."""

_MEANS = {"mean": "Normal(mean, 10)"}
PRESETS: dict[str, dict[str, str]] = {
    **{f"rousseau-symmetric-{large}": {"transition": f"symmetric({large})"} | _MEANS for large in (1, 4, 172)},
    **{f"rousseau-column-{large}": {"transition": f"column({large}, 1 / n)"} | _MEANS for large in (1, 4, 172)},
    **{
        f"rousseau-{shape}": {"transition": f"{shape}(1, 1 / n)"} | _MEANS
        for shape in ("column", "diagonal", "mixture")
    },
}
"""The settings of Rousseau's simulations, for normal HMMs with `sd = 1`."""

MAX_LENGTH = 100_000


class Call(NamedTuple):
    name: str
    arguments: tuple[np.ndarray, ...]
    keywords: dict[str, np.ndarray]

    def __str__(self) -> str:
        keywords = (f"{name}={numbers_text(value)}" for name, value in self.keywords.items())
        return f"{self.name}({', '.join([*map(numbers_text, self.arguments), *keywords])})"


def numbers_text(values: Any) -> str:
    return f"{float(values):.6g}" if not np.ndim(values) else f"[{', '.join(map(numbers_text, values))}]"


def laws_by_name(prior: Prior) -> dict[str, Any]:
    if prior is None or isinstance(prior, Mapping):
        return dict(prior or {})
    if isinstance(prior, list | tuple):
        return {name: law for part in prior for name, law in laws_by_name(part).items()}
    if not isinstance(prior, str):
        raise InputError(f"A prior must be a text such as 'mean ~ Normal(0, 10)' or a dict by name, not {prior!r}.")
    name, tilde, law = prior.partition("~")
    if tilde:
        return {name.strip(): law.strip()}
    if prior not in PRESETS:
        raise InputError(f"{unknown('preset', prior, PRESETS)} Or write a prior like 'mean ~ Normal(0, 10)'.")
    return dict(PRESETS[prior])


def symbols(values: np.ndarray, states: int) -> dict[str, float]:
    """What a prior may say of one data set, and so follow its size and units."""
    summary = Summary(values[None], states)
    ranked, sd = summary.ranked[0, : summary.count[0]], float(summary.sd[0])
    window = max(10, len(ranked) // 20)
    widths = ranked[window:] - ranked[:-window]
    # The standard deviation of the normal law whose peak is as high as the data's.
    narrowest = widths[widths > 0].min(initial=np.inf) * len(ranked) / window / np.sqrt(2 * np.pi)
    sizes = {"n": len(ranked), "k": states, "mean": summary.mean[0], "sd": sd, "min": ranked[0], "max": ranked[-1]}
    # The sum of squares that rounding took from the commonest value.
    sizes["rounding"] = rounding_grid(ranked)[1] ** 2 / 12 * np.unique(ranked, return_counts=True)[1].max()
    return sizes | {"range": ranked[-1] - ranked[0] or sd, "narrowest": min(sd, narrowest)}


def _number(node: ast.expr, known: Mapping[str, float]) -> np.ndarray:
    match node:
        case ast.Constant(int() | float() as value):
            return np.array(float(value))
        case ast.Name(name):
            if name not in known:
                raise unknown("name in a prior:", name, known)
            return np.array(known[name], float)
        case ast.List(items):
            return np.array([_number(item, known) for item in items])
        case ast.UnaryOp(ast.USub(), operand):
            return -_number(operand, known)
        case ast.BinOp(left, operation, right) if type(operation) in ARITHMETIC:
            return np.asarray(ARITHMETIC[type(operation)](_number(left, known), _number(right, known)))
    raise ValueError("only numbers, lists and + - * / ** are allowed in its arguments")


def parse(text: str, known: Mapping[str, float]) -> Call:
    check_length("prior", text, MAX_LENGTH)
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError("write a law and its arguments, such as Normal(0, 10)")
        if len({keyword.arg for keyword in call.keywords} - {None}) < len(call.keywords):
            raise ValueError("name each argument once")
        with np.errstate(all="ignore"):
            arguments = tuple(_number(argument, known) for argument in call.args)
            keywords = {str(keyword.arg): _number(keyword.value, known) for keyword in call.keywords}
        if not all(np.isfinite(value).all() for value in (*arguments, *keywords.values())):
            raise ValueError("its arguments must be finite")
    except InputError:
        raise
    except RecursionError, MemoryError:
        raise InputError(f"The prior {shortened(text)} is nested too deeply.") from None
    except (SyntaxError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read the prior {shortened(text)}: {getattr(error, 'msg', error)}.") from None
    return Call(call.func.id, arguments, keywords)
