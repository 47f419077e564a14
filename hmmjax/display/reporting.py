"""`report`: one HTML page that needs no other file, runs no script and makes no request."""

import base64
import inspect
import re
from collections.abc import Iterator, Mapping
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from hmmjax.bayes import description as posterior_description
from hmmjax.bayes.posterior import Posterior
from hmmjax.data.markup import as_html
from hmmjax.data.writing import check_writable, write_text
from hmmjax.display.catalogue import Catalogue, catalogue
from hmmjax.display.plotting import applicable, draw, image
from hmmjax.errors import InputError, passes_on
from hmmjax.estimation import description
from hmmjax.estimation.intervals import check_level
from hmmjax.estimation.results import Estimate, Estimates, Fit
from hmmjax.hypotheses.order.selection import Selection
from hmmjax.hypotheses.outcome import HypothesisTest
from hmmjax.semiparametric.translation import TranslationFit
from hmmjax.version import __version__

_MOST_TABLES = 20
_ON_REQUEST = "probabilities", "profiles"
"""The series shows the first already, and the second takes hundreds of fits."""


class _Figure(NamedTuple):
    name: str
    caption: str
    svg: str | None
    """In base 64, or None if it could not be drawn."""


def _title(result: Any, found: Catalogue | None) -> str:
    if isinstance(result, HypothesisTest):
        return f"{result.method} of {result.hypothesis}"
    if isinstance(result, Selection):
        return "The number of states"
    if isinstance(result, Estimates):
        return description.title(result.model)
    if isinstance(result, Posterior):
        return f"{description.title(result.model)}: the posterior"
    if isinstance(result, pd.DataFrame | Mapping):
        return found.overview[0].capitalize() if found else "Results"
    result = result[0] if isinstance(result, list) else result
    name = "".join(f" {letter.lower()}" if letter.isupper() else letter for letter in type(result).__name__)
    return getattr(result, "config", {}).get("title") or name.strip().capitalize()


def interval_options(result: Any) -> tuple[str, ...]:
    """Those that choose this result's intervals."""
    if isinstance(result, Fit):
        return "method", "level", "draws", "seed"
    return ("level",) if isinstance(result, Posterior | TranslationFit) else ()


def _tables(result: Any, **intervals: Any) -> str:
    if isinstance(result, Fit):
        return description.html(result, **intervals)
    if isinstance(result, Posterior):
        return posterior_description.html(result, **intervals)
    if isinstance(result, TranslationFit):
        return result.html(**intervals)
    if isinstance(result, pd.DataFrame):
        return as_html(result)
    if isinstance(result, Estimate):
        entries = pd.Index(map(str, map(list, np.ndindex(np.shape(result.value)))), name="entry")
        return as_html(pd.DataFrame({name: np.ravel(part) for name, part in result._asdict().items()}, entries))
    if isinstance(result, Mapping):
        return "".join(as_html(str(name)) + _tables(each) for name, each in result.items())
    if isinstance(result, list):
        return "".join(map(_tables, result[:_MOST_TABLES])) + as_html(
            f"These are the first {_MOST_TABLES} of {len(result):,}." * (len(result) > _MOST_TABLES)
        )
    if hasattr(result, "_repr_html_"):
        return result._repr_html_()
    return as_html([f"{name}: {value:.6g}" for name, value in result._asdict().items() if isinstance(value, float)])


def _figures(found: Catalogue, kinds: list[str] | None, intervals: dict[str, Any]) -> Iterator[_Figure]:
    usual = [
        kind
        for kind in found.kinds
        if kind not in _ON_REQUEST and (kind != "series" or "volatility" not in found.kinds)
    ]
    for kind in usual if kinds is None else kinds:
        name = str(kind).replace("-", " ").capitalize()
        try:
            svg = base64.b64encode(image(draw(found, [kind], applicable(found, [kind], intervals)), "svg")).decode()
        except InputError as error:
            if kinds is not None:
                raise
            yield _Figure(name, str(error), None)
        else:
            yield _Figure(name, (inspect.getdoc(found.kinds[kind]) or "").partition("\n")[0], svg)


@passes_on("method", "level", "draws", "seed")
def report(
    result: Any, path: str | Path, *, title: str | None = None, kinds: list[str] | None = None, **intervals: Any
) -> None:
    """Write a result's summary, tables and figures as one self-contained HTML page.

    Args:
        kinds: The figures, from `plot_kinds(result)`. By default all but the profile likelihoods.
        intervals: `level`, and for a fit `method`, `draws` and `seed`, as in its `summary`.
    """
    for name in (name for name in intervals if name not in interval_options(result)):
        raise InputError(f"{name} does not apply to the report of a {type(result).__name__}.")
    check_level(intervals.get("level", 0.95))
    check_writable(path)
    try:
        found = catalogue(result)
    except InputError:
        if not hasattr(type(result), "_repr_html_") or isinstance(result, pd.DataFrame | pd.Series):
            raise
        found = None  # The summary of a failed fit says why it failed.
    kinds = [kinds] if isinstance(kinds, str) else kinds
    template = jinja2.Template(
        (files(__package__) / "report.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    title = title or _title(result, found)
    page = template.render(
        title=title,
        tables=re.sub(
            f"<p>{re.escape(escape(str(title)))}(<br>|: )", "<p>", _tables(result, **intervals), count=1
        ),  # Say it once.
        figures=list(_figures(found, kinds, intervals)) if found else [],
        version=__version__,
    )
    write_text(path, page)
