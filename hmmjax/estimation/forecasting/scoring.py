"""Each row against its law given the others: held-out log-likelihoods and pseudo-residuals."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from hmmjax.data import clocks
from hmmjax.data.covariates import rows_at
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import COLUMN_OPTIONS, Dataset, Kind, SequenceBatch, first_steps
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.forecasting import filtering, origins
from hmmjax.estimation.forecasting.margins import Margin, column_names, in_columns, margins
from hmmjax.estimation.forecasting.outcomes import Residuals
from hmmjax.models.encoding import encoded
from hmmjax.models.model import Model

KINDS = "forecast", "ordinary"
_LOG_TINY = -745.0  # Where a family's tail probability underflows, the residual stops near ±38.


def _scores(margin: Margin, weights: np.ndarray, y: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A uniform point within any jump of the distribution function, taken from the nearer tail."""
    below, at = margin.tails(weights, np.minimum(np.nextafter(y, -np.inf), y - 1e-300)), margin.tails(weights, y)
    lower, upper = np.logaddexp(np.log1p(-uniform) + below, np.log(uniform) + at)
    tail = np.minimum(lower, upper)
    return np.where(lower < upper, 1, -1) * ndtri_exp(np.where(tail == -np.inf, _LOG_TINY, tail))


@passes_on(*COLUMN_OPTIONS)
def residuals(
    model: Model, params: Mapping[str, Any], data: Any, *, kind: str = "forecast", seed: int = 0, **columns: Any
) -> Residuals:
    """Normal pseudo-residuals, Φ⁻¹(F(y)), of each column on its own.

    Args:
        kind: F is the law given the rows before (`"forecast"`), and a true model then gives independent standard
            normal values. Given all the other rows (`"ordinary"`), they are dependent, but show outliers better.
        seed: Where F jumps, as for counts and labels, a point within the jump is drawn.
        columns: `column`, `sequence`, `time` and `gaps`, as in `fit`.
    """
    if kind not in KINDS:
        raise unknown("kind of residuals", kind, KINDS)
    generator = np.random.default_rng(whole_number("seed", seed, 0))
    model, theta, series = filtering.bound(model, params, data, columns)
    if kind == "ordinary" and model.emission.lags:
        raise InputError(f"Later rows of {model.emission.title} depend on each observation, so use kind='forecast'.")
    if getattr(model, "times", None) == "jumps":
        raise InputError("With times='jumps' the times are the data too, so there are no pseudo-residuals.")
    structure, observations = model.structure, encoded(model, series)
    filtering.check_possible(found := filtering.run_filter(structure, theta, observations, kind == "ordinary"), series)
    design, y = observations.design, in_columns(model.emission, observations.values[0])
    law = filtering.laws_at(
        structure, theta, found.past, design and jax.tree.map(lambda part: part[0], design.predictors)
    )
    is_scored, logs = filtering.is_scored(structure, observations), found.predicted
    if structure.has_known_states:
        logs = np.where(design.excluded[0, :, None] >> structure.owner(np.arange(structure.hidden)) & 1, -np.inf, logs)  # type: ignore[union-attr]
    if model.is_continuous:  # A death is known to be one, so its law is a single point.
        is_scored &= design.kind[0] != Kind.DEATH  # type: ignore[union-attr]
    parts = margins(model.emission, law, y)
    if not all(margin.has_law for margin in parts):
        raise InputError(f"{model.emission.title} has no distribution function, so there are no pseudo-residuals.")
    with np.errstate(all="ignore"):
        weights = filtering.by_law(structure, np.exp(logs - logs.max(1, keepdims=True)))
        weights /= weights.sum(1, keepdims=True)
        blocks = np.split(np.nan_to_num(y), np.cumsum([margin.width for margin in parts])[:-1], axis=1)
        scores = [
            _scores(margin, weights, own, generator.random(own.shape))
            for margin, own in zip(parts, blocks, strict=True)
        ]
    steps = clocks.row_steps(series)
    values = np.where(is_scored[:, None] & (y == y), np.concatenate(scores, axis=1), np.nan)[steps]
    index = series.row_names
    if index is None and series.is_list:
        sequence = np.repeat(np.arange(len(series.lengths)), series.lengths)
        within = steps - (np.cumsum(series.lengths) - series.lengths)[sequence]
        index = pd.MultiIndex.from_arrays([sequence, within], names=["sequence", "step"])
    names = column_names(model.emission, clocks.key_names(series).get("column"), y.shape[1])
    table = pd.DataFrame(values, index, names) if names else pd.Series(values[:, 0], index, name="residual")
    return Residuals(table, kind, steps, series.lengths)


def closing_covariates(model: Model, series: Dataset, last: Any) -> np.ndarray | None:
    """In continuous time, those of these last rows, which drive the intervals after them."""
    if origins.move_formula(model) is None:
        return None
    if series.context is None:
        raise InputError("A saved fit lacks the covariates of each sequence's last row. Give the earlier rows as well.")
    return origins.move_covariates(model, series.context.table.iloc[last])


def _matched(before: Dataset, series: Dataset) -> tuple[dict[str, origins.Piece], list[origins.Piece]]:
    """The earlier sequences, under the names of the later ones that they belong to; and those."""
    earlier, later = origins.last_pieces(before), origins.pieces(series)
    names = list(dict.fromkeys(str(piece.name) for piece in later))
    unnamed = (before.sequence_names is None) + (series.sequence_names is None)
    if unnamed and (len(earlier) != len(names) or (unnamed == 1 and len(names) > 1)):
        raise InputError(
            f"The {len(earlier)} earlier sequences cannot be matched with the {len(names)} new ones. Give both as "
            "lists of one length, or as frames with a column of sequences."
        )
    return dict(zip(names, earlier.values(), strict=True)) if unnamed else earlier, later


def _joined(model: Model, before: Dataset, series: Dataset) -> tuple[SequenceBatch, np.ndarray]:
    """Each new sequence after the earlier one of its name, if there is one; and which steps are new."""
    earlier, later = _matched(before, series)
    old, new = encoded(model, before), encoded(model, series)
    is_timed = all("time" in clocks.key_names(each) for each in (before, series))
    runs, offset, joints = [], len(before.values), []
    for piece in later:
        previous = earlier.pop(str(piece.name), None)
        runs.append(np.arange(piece.span.start, piece.span.stop) + offset)
        if previous is not None and len(previous.steps) and len(piece.steps):
            runs[-1] = np.r_[previous.span, runs[-1]]
            joints.append((previous.span.stop - 1, piece.span.start))
            if model.is_continuous and not new.design.time[0, piece.span.start] > old.design.time[0, joints[-1][0]]:  # type: ignore[union-attr]
                raise InputError(f"The time in {series.locate(piece.span.start)} is not after the earlier rows.")
            if is_timed and not model.is_continuous:
                clocks.check_follows(previous.times, previous.steps, piece.times, piece.steps)
    order, first = np.concatenate(runs), first_steps(np.array(list(map(len, runs))))
    values, design = jax.tree.map(
        lambda *parts: np.concatenate(parts, 1)[:, order], (old.values, old.design), (new.values, new.design)
    )
    data = SequenceBatch(values, None if first is None else first[None], np.array([len(order)]), design)
    is_new, (last, opening) = order >= offset, np.reshape(joints, (-1, 2)).T.astype(int)

    # Rows that began a sequence now follow another, and so more of their covariates are read.
    if len(opening) and origins.move_formula(model):
        design.covariates[0, np.flatnonzero(is_new)[opening]] = (
            closing_covariates(model, before, last)
            if model.is_continuous
            else origins.move_covariates(model, rows_at(series, np.isin(np.arange(len(series.values)), opening)))
        )
    if model.emission.formulas and (is_read := Inputs.of_batch(data).scored(model.emission.lags)[:, 0] & is_new).any():
        design.predictors[0, is_read] = origins.predictors(model, rows_at(series, is_read[is_new]))
    return data, is_new


def row_log_likelihoods(model: Model, params: Mapping[str, Any], series: Dataset, before: Dataset | None) -> np.ndarray:
    """The log-density of each step given those before it, which may include an earlier data set's."""
    model, theta, series = filtering.bound(model, params, series, {})
    data, is_new = (encoded(model, series), slice(None)) if before is None else _joined(model, before, series)
    return filtering.run_filter(model.structure, theta, data).log_density[is_new]
