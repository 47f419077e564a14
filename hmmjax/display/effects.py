"""What a fit says of covariates and of time: regressions, lags, moves, and prevalence."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from hmmjax.data.formulas import Formula
from hmmjax.display.rows import Rows
from hmmjax.display.sheet import INK, Sheet, band, label, matrix, name_ticks
from hmmjax.display.timelines import points, thinned, value_axis
from hmmjax.estimation.intervals import check_level, wald
from hmmjax.estimation.prevalence import prevalence as prevalence_table
from hmmjax.models.emissions import Product
from hmmjax.models.emissions.circular import Circular
from hmmjax.models.structure import Structure
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

_POINTS = 48
_MOST_LEVELS = 12


class Sweep(NamedTuple):
    """One covariate runs through its range, and the others stay at typical values."""

    name: str
    observed: np.ndarray
    """At each step. Levels are given by their places."""
    x: np.ndarray
    terms: np.ndarray
    """Of shape (points, terms)."""
    levels: list[Any] | None = None

    def draw(self, axes: Axes, y: np.ndarray, shade: str) -> None:
        style: Any = {"marker": "D", "markersize": 5, "linewidth": 0, "mec": "white"} if self.levels else {}
        axes.plot(self.x, y, **{"color": shade, "linewidth": 1.5, "zorder": 4} | style)
        axes.set_xlabel(self.name)
        if self.levels:
            name_ticks(axes.xaxis, self.levels)
            axes.set_xlim(-0.5, len(self.levels) - 0.5)


def _sweeps(rows: Rows, formulas: tuple[Formula, ...], terms: np.ndarray, used: np.ndarray) -> Iterator[Sweep]:
    context = rows.result.arrangement.context
    if context is None:  # A saved fit keeps the terms, and not the columns that they were made from.
        for at, name in enumerate(names := [name for formula in formulas for name in formula.names]):
            if names.index(name) == at:
                x = np.linspace(terms[used, at].min(), terms[used, at].max(), _POINTS)
                swept = np.where(np.array(names) == name, x[:, None], terms[used].mean(0))
                yield Sweep(label(name), terms[:, at], x, swept)
        return
    from hmmjax.data.frames import find_column

    names = list(dict.fromkeys(name for formula in formulas for name in formula.columns))
    table = pd.DataFrame({name: find_column(context.table, name).to_numpy() for name in names}, context.times)
    table = table.reindex(np.arange(len(rows)))
    numeric = {name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in names}
    known = table.iloc[used]
    is_level = {name: numeric[name].iloc[used].isna().any() or known[name].nunique() <= 2 for name in names}
    is_level |= {name: True for name in names if _is_factor(formulas, name)}
    typical = {name: known[name].mode()[0] if is_level[name] else numeric[name].iloc[used].median() for name in names}
    for name in names:
        if is_level[name]:
            values = levels = sorted(
                known[name].value_counts().index[:_MOST_LEVELS], key=lambda each: (isinstance(each, str), each)
            )
            x, observed = np.arange(len(levels)), table[name].map({each: at for at, each in enumerate(levels)})
        else:
            observed, levels = numeric[name], None
            x = values = np.linspace(observed.iloc[used].min(), observed.iloc[used].max(), _POINTS)
        frame = pd.DataFrame(typical | {name: values})
        swept = np.concatenate([formula.matrix(frame) for formula in formulas], axis=1)
        yield Sweep(label(name), observed.to_numpy(float), x, swept, levels)


def _is_factor(formulas: tuple[Formula, ...], column: str) -> bool:
    """Whether a formula learned levels from the column, which then takes no other values."""
    return any(
        column in Formula(f"~ {text}").columns and learned[0]
        for each in formulas
        for text, learned in each.learned or ()
    )


def _held(sheet: Sheet, sweeps: list[Sweep]) -> list[Sweep]:
    if len(sweeps) > 1:
        sheet.note("Within a panel, the other panels' terms stay at typical values.")
    return sweeps


def regression(sheet: Sheet, rows: Rows) -> None:
    """The observations against each covariate, with each state's mean."""
    emission: Any = rows.emission
    predictors, shades = rows.result.data.design.predictors[0], np.array(sheet.states(rows.state_names))  # type: ignore[union-attr]
    sweeps, shown = (
        _held(sheet, list(_sweeps(rows, emission.formulas, predictors, rows.scored))),
        thinned(sheet, rows.scored),
    )
    columns = rows.columns
    if isinstance(rows.family, Product):  # Only some columns have formulas.
        places = {name: name for name in (each.name for each in rows.family.parameters)}
        columns = [each for each in columns if set(each.own(places).values()) & dict(emission.effects).keys()]
    for column, sweep in sheet.first([(column, sweep) for column in columns for sweep in sweeps], "panels"):
        axes, x = sheet.panel(height=2.4), sweep.observed[shown]
        x = x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x)) if sweep.levels else x
        points(axes, x, column.values[shown], shades[rows.path[shown]], alpha=0.55)
        axes.set_xlabel(sweep.name)
        value_axis(axes.yaxis, column)
        law = column.family.distribution(column.own(rows.law_at(None, sweep.terms.T)))
        if law is not None and column.levels is None:
            means = law.mean() if column.marginal is None else law.mean()[..., column.marginal]
            for mean, shade in zip(means + 0 * sweep.x, shades, strict=True):
                wraps = isinstance(column.family, Circular) & (np.abs(np.diff(mean, prepend=mean[0])) > np.pi)
                sweep.draw(axes, np.where(wraps, np.nan, mean), shade)


def lags(sheet: Sheet, rows: Rows) -> None:
    """Each observation against the one before it."""
    shades, shown = np.array(sheet.states(rows.state_names)), thinned(sheet, rows.scored)
    for column in sheet.first(rows.columns, "columns"):
        axes = sheet.panel(height=2.4)
        points(axes, column.values[shown - 1], column.values[shown], shades[rows.path[shown]])
        axes.set(xlabel=f"{column.name}, one step before", ylabel=column.name)


def pairs(sheet: Sheet, rows: Rows) -> None:
    """Each column against each other, coloured by the most probable states."""
    shades, shown = np.array(sheet.states(rows.state_names)), thinned(sheet, rows.scored)
    for across, up in combinations(sheet.first(rows.columns, "columns", 4), 2):
        axes = sheet.panel(height=2.4)
        points(axes, across.values[shown], up.values[shown], shades[rows.path[shown]], alpha=0.7)
        value_axis(axes.xaxis, across)
        value_axis(axes.yaxis, up)


@partial(jit_compile, static_argnums=0)
def _moves(structure: Structure, theta: Array, covariates: Array) -> tuple[Array, Array]:
    """Transition matrices for each row of centred covariates, and their Jacobian."""

    def at(theta: Array) -> Array:
        return structure.chain.transitions(structure.layout.unpack(theta[:, None]), covariates[..., None])[..., 0]  # type: ignore[attr-defined]

    return at(theta), jax.jacfwd(at)(theta)


def _moves_by_covariate(sheet: Sheet, rows: Rows, level: float) -> None:
    fit: Any = rows.result
    formula, names = fit.model.transition, rows.state_names
    centre, shades = np.array(fit.model.centre)[: len(formula.names)], sheet.states(names)
    terms = fit.data.design.covariates[0, :, : len(centre)] + centre
    sweeps = _held(sheet, list(_sweeps(rows, (formula,), terms, np.setdiff1d(np.arange(len(rows)), rows.starts))))
    sheet.note(f"Moves are coloured by the state entered, with {100 * level:g}% intervals.")
    for sweep in sheet.first(sweeps, "covariates", max(1, 12 // len(names))):
        with eager_float64():
            values, jacobian = jax.device_get(_moves(fit.model.structure, fit.maxima.theta[0], sweep.terms - centre))
        flat = values.ravel()
        stderr = fit.uncertainty.stderr(jacobian.reshape(flat.size, -1) @ fit.uncertainty.entry_slopes)[0]
        ends = wald(flat, np.where(flat * (1 - flat) > 1e-14, stderr, 0.0), 0 * flat, 0 * flat + 1, level)
        ends = ends.reshape(*values.shape, 2)
        for origin in sheet.first(range(len(names)), "states"):
            axes = sheet.panel(f"Leaving {names[origin].replace('State', 'state')}")
            for target in np.flatnonzero(values[:, origin].any(0) & (np.arange(len(names)) != origin)):
                lower, upper = ends[:, origin, target].T
                if sweep.levels:
                    axes.vlines(sweep.x, lower, upper, shades[target], linewidth=1)
                else:
                    band(axes, sweep.x, lower, upper, shades[target])
                sweep.draw(axes, values[:, origin, target], shades[target])
            axes.set(xlabel=sweep.name, ylabel="Probability")
            axes.set_ylim(bottom=0)


def transitions(sheet: Sheet, rows: Rows, *, level: float = 0.95) -> None:
    """The moves between states: as a matrix, or against each covariate that drives them."""
    check_level(level)
    params, names = rows.result.params, [name.removeprefix("State ") for name in rows.state_names]
    if "transition_coef" in params:
        _moves_by_covariate(sheet, rows, level)
    elif "intensity" in params:
        rates = np.where(np.eye(len(names), dtype=bool), np.nan, params["intensity"])
        matrix(sheet.panel("Intensities" + ", at the centre" * ("intensity_coef" in params)), rates, names)
    else:
        title = "The state after a stay" if "dwell_mean" in params else "Transition probabilities"
        matrix(sheet.panel(title), params["transition"], names)


def shares(sheet: Sheet, table: pd.DataFrame) -> None:
    """The observed and the expected share of the subjects in each state."""
    states = list(table.groupby("state", sort=False))
    names = [label(name, 24) if isinstance(name, str) else f"State {label(name)}" for name, _ in states]
    for name, shade, (_, part) in sheet.first(zip(names, sheet.states(names), states, strict=True), "states"):
        axes = sheet.panel(name, height=2.0)
        band(axes, part["time"], part["lower"], part["upper"], shade)
        axes.plot(part["time"], part["expected"], color=shade, linewidth=1.5)
        sheet.key("Observed", axes.plot(part["time"], part["observed"], "o", color=INK, markersize=2.2))
        axes.set(xlabel="Time since the first row", ylabel="Share", ylim=(-0.03, 1.03))
    sheet.key("Expected, with its interval", Line2D([], [], color="#555555", linewidth=1.5))


def prevalence(sheet: Sheet, rows: Rows, *, times: Any = None, level: float = 0.95) -> None:
    """The observed and the expected share of the subjects in each state."""
    if times is None:
        time = rows.result.data.design.time[0]  # type: ignore[union-attr]
        followed = np.maximum.reduceat(time, rows.starts) - time[rows.starts]
        times = np.linspace(0, np.quantile(followed, 0.9), 25)
    shares(sheet, prevalence_table(rows.result, times, level=level))  # type: ignore[arg-type]
