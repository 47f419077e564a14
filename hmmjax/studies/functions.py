"""A user's own batch function as a procedure. A config only names it, and so never runs code by itself."""

import hashlib
import inspect
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hmmjax.errors import InputError
from hmmjax.models.model import Model
from hmmjax.studies.measures import Chunks, Columns, Row, estimator_rows, rejection_rows
from hmmjax.studies.procedures import Batch, Estimating, Level, are_angles, entry_names, true_values
from hmmjax.studies.testing import Rejecting
from hmmjax.studies.truth import Truth

_MODULE = "<study functions>"  # not importable, so that Dask sends the functions themselves to its workers
_ENDS = "lower", "upper"


def read_functions(path: Path) -> dict[str, Callable]:
    """Run a Python file, and give the functions that it defines. Those that it imports are out of a config's reach."""
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    names = runpy.run_path(str(path), run_name=_MODULE)
    return {name: each for name, each in names.items() if callable(each) and getattr(each, "__module__", 0) == _MODULE}


def fingerprint(function: Callable) -> str:
    """Changes with the function's own text, where Python has kept that."""
    try:
        text = inspect.getsource(function)
    except OSError, TypeError:
        text = getattr(function, "__qualname__", type(function).__qualname__)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Function(Rejecting, Estimating):
    """`function(model, datasets, seeds, **options)` gives a dict of arrays with a row for each data set."""

    function: str
    options: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)
    level: Level = 0.95
    """That of the function's intervals, for the table."""

    @property
    def label(self) -> str:
        return self.name or self.function

    def check(self, model: Model) -> None:
        if self.starts is not None:
            raise InputError(f"Give starts to the function {self.function!r} under options.")

    def run(self, model: Model, batch: Batch) -> Columns:
        count = len(batch.numbers)
        found = batch.functions[self.function](model, batch.datasets(model), batch.seeds, **self.options)
        try:
            columns = {str(name): np.array(values, float) for name, values in found.items()}
        except AttributeError, TypeError, ValueError:
            raise InputError(f"The function {self.function!r} must return a dict of arrays of numbers.") from None
        for name, values in columns.items():
            stem, _, end = name.rpartition("_")
            shape = columns[stem].shape[1:] if end in _ENDS and stem in columns else values.shape[1:]
            shape = (count,) if name in ("pvalue", "statistic", "converged") else (count, *shape)
            if values.shape != shape or not values.size or name in ("is_pooled", "first_draw"):
                raise InputError(
                    f"The function {self.function!r} cannot give {name!r} with shape {values.shape}. Each result needs "
                    f"a name of its own and a row for each of the {count} data sets."
                )
        if not columns.keys() - {"converged"}:
            raise InputError(f"The function {self.function!r} returned no estimate and no pvalue.")
        if "pvalue" in columns:
            if ((columns["pvalue"] < 0) | (columns["pvalue"] > 1)).any():
                raise InputError(f"The function {self.function!r} gave a pvalue outside [0, 1].")
            columns["pvalue"][columns.get("converged", np.ones(count)) != 1] = np.nan
        return columns

    def _estimates(self, chunks: Chunks, name: str) -> Iterator[Columns]:
        for columns in chunks:
            value = columns[name].reshape(len(columns[name]), -1)
            ends = {end: columns.get(f"{name}_{end}", value * np.nan).reshape(value.shape) for end in _ENDS}
            converged = np.where(np.isnan(value).any(1), False, columns.get("converged", 1) == 1)
            yield ends | {"value": value, "converged": converged}

    def _shapes(self, chunks: Chunks) -> Mapping[str, tuple[int, ...]]:
        found = {tuple((name, values.shape[1:]) for name, values in columns.items()) for columns in chunks}
        if len(found) > 1:
            raise InputError(f"The function {self.function!r} must give the same names and shapes for every batch.")
        return dict(found.pop())

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        shapes, rows = self._shapes(chunks), []
        is_test = "pvalue" in shapes
        others = {"converged", "pvalue", *["statistic"] * is_test} | {f"{n}_{end}" for n in shapes for end in _ENDS}
        for name in (name for name in shapes if name not in others):
            names = entry_names(name, shapes[name])
            true = self.as_stated(names, true_values(name, shapes[name], model, truth))
            rows += estimator_rows(
                names, true, self._estimates(chunks, name), self.level, are_angles(name, shapes[name], model)
            )
        return rows + (rejection_rows(chunks, self.levels) if is_test else [])
