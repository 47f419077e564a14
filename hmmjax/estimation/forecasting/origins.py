"""Where each sequence ends, and the rows that are to follow it."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from hmmjax.data import clocks
from hmmjax.data.formulas import Formula
from hmmjax.data.frames import arranged, as_frame, plain_name, time_column
from hmmjax.data.series import Dataset, Design, SequenceBatch, as_values, is_frame
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.estimation.forecasting.filtering import check_possible, run_filter
from hmmjax.models.emissions import Histogram
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure

MAX_STEPS = 100_000


class Piece(NamedTuple):
    """One sequence of a data set."""

    name: Any
    span: slice
    """Its steps in the data set."""
    steps: np.ndarray
    """Those that have a row, counted from its first."""
    times: pd.Index | None


class Origin(NamedTuple):
    """A sequence, and what is known at its end under each set of parameters."""

    piece: Piece
    observations: np.ndarray
    """Those of its rows, with their labels."""
    weights: np.ndarray
    """The logarithms of the filtered law, with a row for each set of parameters."""
    past: Any
    complete: int
    """How many complete rows it ends with."""


class Future(NamedTuple):
    origin: Origin
    times: pd.Index | None
    design: Design
    """In continuous time, it has the times since the origin."""
    steps: int


def pieces(series: Dataset) -> list[Piece]:
    """A name repeats where a gap has split its sequence. The sequences of a list are named by their places."""
    times, steps = clocks.row_times(series), clocks.row_steps(series)
    order, ends = np.argsort(steps), np.cumsum(series.lengths)
    by_sequence = np.split(order, np.searchsorted(steps[order], ends[:-1]))
    names = series.sequence_names or (range(len(ends)) if series.is_list else [None] * len(ends))
    return [
        Piece(name, slice(end - length, end), steps[rows] - (end - length), None if times is None else times[rows])
        for name, end, length, rows in zip(names, ends, series.lengths, by_sequence, strict=True)
    ]


def last_pieces(series: Dataset) -> dict[str, Piece]:
    """By their names as text, since a file and a frame may give one name as "1" and as 1."""
    return {str(piece.name): piece for piece in pieces(series)}


def shown(model: Model, series: Dataset, values: np.ndarray) -> np.ndarray:
    """The observations of each step, from their encoded `values`."""
    family = single(model.emission)
    if isinstance(family, Histogram) and not series.is_encoded:
        return family.read(series.flattened() if series.values.ndim > 1 else series).reshape(series.values.shape)
    return model.emission.with_labels(values)


def origins(
    model: Model, structure: Structure, thetas: np.ndarray, series: Dataset, data: SequenceBatch
) -> list[Origin]:
    chosen, values = list(last_pieces(series).values()), data.values[0]
    for piece in (piece for piece in chosen if not len(piece.steps)):
        raise InputError(f"Sequence {piece.name!r} has no rows to follow. Leave it out.")
    last = np.array([piece.span.stop - 1 for piece in chosen])

    def at_ends(theta: np.ndarray) -> tuple:
        check_possible(found := run_filter(structure, theta, data), series)
        return jax.tree.map(lambda part: part[last], (found.filtered, found.next_past))

    known = jax.tree.map(lambda *parts: np.stack(parts, 1), *map(at_ends, thetas))
    labelled, is_short = shown(model, series, values), np.isnan(values.reshape(len(values), -1)).any(1)

    def origin(place: int, piece: Piece) -> Origin:
        weights, past = jax.tree.map(lambda part: part[place], known)
        complete = int(np.argmax(np.r_[is_short[piece.span][::-1], True]))
        return Origin(piece, labelled[piece.span][piece.steps], weights, past, complete)

    return [origin(place, piece) for place, piece in enumerate(chosen)]


def move_formula(model: Model) -> Formula | None:
    return getattr(model, "intensity" if model.is_continuous else "transition", None)


def terms(formula: Formula, table: Any) -> np.ndarray:
    """At the rows of a frame, or at one row given as a dict. Plain numbers there need no frame, which is slow."""
    if isinstance(table, pd.DataFrame):
        return formula.matrix(table)
    if all(isinstance(table.get(name), Real) and np.isfinite(table[name]) for name in formula.names):
        return np.array([[table[name] for name in formula.names]], float)
    return formula.matrix(pd.DataFrame([table]))


def move_covariates(model: Any, table: Any, begins: bool = False) -> np.ndarray | None:
    """The `covariates` of a design at rows that continue a sequence, or at one that `begins` it."""
    if getattr(model, "centre", None) is None:
        return None
    covariates = np.zeros((len(table) if isinstance(table, pd.DataFrame) else 1, len(model.centre)))
    if formula := getattr(model, "initial_formula", None) if begins else move_formula(model):
        place = slice(-len(formula.names), None) if begins else slice(len(formula.names))
        covariates[:, place] = terms(formula, table) - model.centre[place]
    return covariates


def predictors(model: Model, table: Any) -> np.ndarray | None:
    parts = [terms(formula, table) for formula in model.emission.formulas]
    return np.concatenate(parts, axis=1) if parts else None


def visit_times(piece: Piece) -> pd.Index:
    return pd.Index(piece.steps.astype(float), name="time") if piece.times is None else piece.times


def _planned(model: Model, origin: Origin, times: pd.Index | None, design: Design, count: int) -> Future:
    """At these `times`, or else at the next `count` steps."""
    piece = origin.piece
    if not model.is_continuous:
        if times is None:
            times = None if piece.times is None else clocks.continued(piece.times, piece.steps, count)
        return Future(origin, times, design, count)
    before = visit_times(piece)
    if times is not None:
        design = design._replace(time=np.asarray(clocks.elapsed(before[-1], times)))
    if not (np.isfinite(design.time).all() and (np.diff(np.r_[0, design.time]) > 0).all()):
        raise InputError(f"The future times must be finite, rise, and come after the last one, {before[-1]}.")
    times = clocks.after(before[-1], design.time, before.name) if times is None else times
    return Future(origin._replace(piece=piece._replace(times=before)), times, design, count)


def _from_frame(model: Model, starts: list[Origin], frame: pd.DataFrame, names: Mapping[str, Any]) -> list[Future]:
    present = set(map(plain_name, [*frame.columns, *filter(None, frame.index.names)]))
    sequence, time = (
        names.get(role) if plain_name(names.get(role)) in present else None for role in ("sequence", "time")
    )
    if model.is_continuous and time is None and time_column(frame, None) is None:
        time = names.get("time", "time")
    column, (listed, codes, (order, _, _)) = time_column(frame, time), arranged(frame, sequence, time, "ignore")
    decimal = frame.attrs.get("decimal", ".")
    times = None if column is None else clocks.parsed(column, decimal, is_strict=model.is_continuous)
    design = Design(covariates=move_covariates(model, frame), predictors=predictors(model, frame))
    by_name = {str(origin.piece.name): origin for origin in starts}
    for name in (name for name in listed or () if str(name) not in by_name):
        raise unknown("sequence", name, by_name)
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    chosen = [by_name[str(name)] for name in listed] if listed else starts
    futures = []
    for origin, rows in zip(chosen, groups if listed else groups * len(starts), strict=True):
        own, piece = None if times is None else times[rows], origin.piece
        if own is not None and not model.is_continuous:
            if piece.times is None or clocks.is_dated(own) != clocks.is_dated(piece.times):
                own = None  # The history could not share this index.
            else:
                clocks.check_follows(piece.times, piece.steps, own, np.arange(len(own)))
        count = whole_number("The number of future rows", len(rows), 1, MAX_STEPS)
        futures.append(_planned(model, origin, own, design.each(lambda part, rows=rows: part[rows]), count))  # type: ignore[misc]
    return futures


def futures(model: Model, starts: list[Origin], steps: Any, names: Mapping[str, Any]) -> list[Future]:
    """`names` are those of the data's columns, which a frame of `steps` may have too."""
    if is_frame(steps):
        return _from_frame(model, starts, as_frame(steps), names)
    for formula in filter(None, [*model.emission.formulas, move_formula(model)]):
        raise InputError(
            f"The model reads {', '.join(map(repr, formula.columns))}, so a forecast needs future values. Give a data "
            "frame with a row for each step in place of their number, or a file as --future."
        )
    if model.is_continuous and not isinstance(steps, Integral):
        ahead = as_values(steps).reshape(-1)
        if ahead.dtype == object:
            raise InputError(f"Give the times ahead as numbers, or dates in a data frame, not {steps!r}.")
        whole_number("The number of future times", len(ahead), 1, MAX_STEPS)
    else:
        ahead = np.arange(1.0, whole_number("steps", steps, 1, MAX_STEPS) + 1)
    idle = move_covariates(model, pd.DataFrame(index=ahead))  # Those of the first state drive no later move.
    design = Design(time=ahead if model.is_continuous else None, covariates=idle)
    return [_planned(model, origin, None, design, len(ahead)) for origin in starts]
