"""Write docs/api.md from the docstrings: `python scripts/api_reference.py`."""

import ast
import inspect
import re
import textwrap
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import hmmjax as hj
from hmmjax.bayes.evidence import Evidence
from hmmjax.estimation.bins import BinChoice
from hmmjax.estimation.results import Estimate, Estimates
from hmmjax.estimation.spectral import Spectral
from hmmjax.inference.simulation import Simulation
from hmmjax.studies.power import Power
from hmmjax.studies.store import Study

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

After `import hmmjax as hj`, these are `hj.NAME`, except for the result classes that only calls return. The page is
written from the docstrings by `python scripts/api_reference.py`."""

UNEXPORTED_RESULTS = BinChoice, Estimate, Estimates, Evidence, Power, Simulation, Spectral, Study
INTERNAL = {"arrangement", "effort", "estimate_array", "estimate_forms", "excess", "maxima", "present", "uncertainty"}
SECTIONS = {  # by the start of a module's name; the longest match wins
    "Data": ("data",),
    "Models": ("models", "errors"),
    "Families": ("models.emissions",),
    "Pure functions and simulation": ("inference", "models.encoding"),
    "Fitting": ("estimation",),
    "Forecasts": ("estimation.forecasting",),
    "Continuous time": ("models.continuous", "estimation.panels", "estimation.prevalence"),
    "Tests": ("hypotheses",),
    "Bayesian inference": ("bayes",),
    "Unknown densities": ("semiparametric", "estimation.bins", "estimation.spectral"),
    "Studies": ("studies",),
    "Plots and files": ("display", "storage"),
    "Geometry": ("geometry",),
}


def section_of(item: Any) -> str:
    module = item.__module__.removeprefix("hmmjax.")
    return max((len(start), title) for title in SECTIONS for start in SECTIONS[title] if module.startswith(start))[1]


def arguments(function: Any) -> str:
    """Without annotations, whose text differs between versions of Python."""
    if inspect.isclass(function) and issubclass(function, hj.Emission):
        function = function.__init__  # Its metaclass takes any arguments.
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(plain))


def markdown(docstring: str) -> str:
    text, _, listed = inspect.cleandoc(docstring).partition("Args:\n")
    return text + re.sub(r"^    (\w[\w, ]*): ", r"- `\1`: ", listed, flags=re.M).replace("\n        ", "\n  ")


@cache
def field_docstrings(kind: type) -> dict[str, str]:
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    return {
        field.target.id: ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
        for field, after in pairwise([*body, None])
        if isinstance(field, ast.AnnAssign)
    }


def members(kind: type) -> list[str]:
    """A line for each documented member, and one that names the rest. A base with its own entry is left out."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("hmmjax") and (base is kind or base not in UNEXPORTED_RESULTS):
            found |= field_docstrings(base)
            for name, member in vars(base).items():
                if inspect.isfunction(member):
                    found[name + arguments(member)] = member.__doc__
                elif isinstance(member, property | cached_property):
                    found[name] = member.__doc__
    found = {name: text for name, text in found.items() if name[0] != "_" and name.split("(")[0] not in INTERNAL}
    lines = [f"- `{name}`: {textwrap.indent(markdown(text), '  ').strip()}" for name, text in found.items() if text]
    rest = ", ".join(f"`{name}`" for name, text in found.items() if not text)
    shared = ["- everything in [`Estimates`](#estimates)"] * (Estimates in kind.__bases__)
    return lines + [f"- {rest}"] * bool(rest) + shared


def entry(name: str, item: Any) -> str:
    assert item.__doc__ and not item.__doc__.startswith(f"{item.__name__}("), f"{name} needs a docstring"
    is_class, is_model = inspect.isclass(item), item.__module__.startswith(("hmmjax.models", "hmmjax.errors"))
    parts = [f"### `{name}`"]
    if not is_class or (is_model and hasattr(item, "__dataclass_fields__")) or name.startswith("geometry."):
        parts.append(f"`{name}{arguments(item)}`")
    parts.append(markdown(item.__doc__))
    if is_class and (not is_model or item in UNEXPORTED_RESULTS):
        parts.append("\n".join(members(item)))
    return "\n\n".join(filter(None, parts))


def page() -> str:
    items = {name: getattr(hj, name) for name in hj.__all__ if not inspect.ismodule(getattr(hj, name))}
    items |= {kind.__name__: kind for kind in UNEXPORTED_RESULTS}
    items |= {f"geometry.{name}": getattr(hj.geometry, name) for name in hj.geometry.__all__}
    items |= {f"datasets.{name}": getattr(hj.datasets, name) for name in ("earthquakes", "lamb", "seizures")}
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in SECTIONS)
    parts = [INTRODUCTION, contents]
    for title in SECTIONS:
        names = [name for name in items if section_of(items[name]) == title]
        names.sort(key=lambda name: (inspect.isclass(items[name]), name))
        parts += [f"## {title}", *(entry(name, items[name]) for name in names)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
