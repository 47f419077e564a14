"""The states' laws over the data's histogram."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hmmjax.display.rows import Column, Rows, state_names
from hmmjax.display.sheet import INK, PALE, Sheet, band, spaced, whole_ticks
from hmmjax.display.timelines import value_axis
from hmmjax.estimation.description import counted
from hmmjax.inference.pure import stationary
from hmmjax.models.emissions import Histogram, Repeated, ZeroInflated
from hmmjax.models.emissions.circular import Circular
from hmmjax.models.emissions.conditional import Conditional
from hmmjax.models.emissions.densities import density, log_base
from hmmjax.models.emissions.repeated import single
from hmmjax.models.parameters import Params, wrapped
from hmmjax.runtime.devices import eager_float64
from hmmjax.semiparametric.densities import densities

_CELLS = 200
_MOST_BARS = 60
_MOST_LAWS = 1000
"""A law that varies by row is averaged over this many rows."""


def _span(values: np.ndarray) -> tuple[float, float]:
    """The data's range, less outliers that would squeeze the rest into a few bars."""
    least, low, high, most = np.quantile(values, [0, 0.01, 0.99, 1])
    low, high = (
        (max(least, low - (high - low) / 2), min(most, high + (high - low) / 2)) if high > low else (least, most)
    )
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def bin_edges(values: np.ndarray, is_discrete: bool = False) -> np.ndarray:
    low, high = _span(values)
    if is_discrete:
        low, high = np.floor(low + 0.5), np.ceil(high - 0.5)
        width = np.ceil((high - low + 1) / _MOST_BARS)
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, high, 1 + int(np.clip(2.5 * len(values) ** (1 / 3), 8, _MOST_BARS)))


def histogram(
    axes: Axes, values: np.ndarray, edges: Any = None, total: int | None = None, colour: Any = PALE, **options: Any
) -> Any:
    """As a density among `total` values, by default these, even where the edges leave some out."""
    edges = bin_edges(values) if edges is None else edges
    heights = np.histogram(values, edges)[0] / np.diff(edges) / (total or len(values))
    return axes.stairs(heights, edges, **{"fill": True, "color": colour, "linewidth": 0} | options)


def _cell_probabilities(column: Column, law: Params, edges: np.ndarray) -> np.ndarray:
    """Of shape (cells, states, rows)."""
    family, own = column.family, column.own(law)
    if "probability" in own and (column.levels is not None or isinstance(family, Histogram)):
        return np.moveaxis(own["probability"], -1, 0)
    if (distribution := family.distribution(own)) is not None:
        if column.marginal is None:
            return np.diff(distribution.cdf(edges[:, None, None]), axis=0)
        return np.diff(distribution.cdf(edges[:, None, None, None])[..., column.marginal], axis=0)
    centres = (edges[1:] + edges[:-1]) / 2
    with eager_float64():  # A user's own family may give nothing but its density.
        coefficients = family.coefficients({name: np.moveaxis(value, 1, -1) for name, value in own.items()})
        at = (centres.round() if family.is_discrete else centres)[:, None]
        logs = jax.vmap(lambda y: density(family, coefficients, y).log + log_base(family, y))(at)
    return np.exp(np.asarray(logs)) * np.diff(edges)[:, None, None]


def _weighted(rows: Rows, column: Column, edges: np.ndarray) -> np.ndarray:
    """Of shape (states, cells): the probability of the state and the cell, averaged over the observed rows."""
    steps = rows.scored[~np.isnan(column.values[rows.scored])]
    shares = rows.probabilities[steps].mean(0)[:, None]
    if not isinstance(rows.emission, Conditional):
        return shares * _cell_probabilities(column, rows.law_at(None, None), edges)[..., 0].T
    steps = steps[spaced(len(steps), _MOST_LAWS)]
    weights = rows.probabilities[steps].T + 1e-300
    cells = _cell_probabilities(column, rows.laws(steps), edges)
    return shares * (cells * weights / weights.sum(1, keepdims=True)).sum(2).T


def _bars(column: Column, values: np.ndarray) -> np.ndarray:
    if column.levels is not None:
        return np.arange(len(column.levels) + 1) - 0.5
    if isinstance(column.family, Histogram):
        return column.family.known_edges
    if isinstance(column.family, Circular):
        return np.linspace(-np.pi, np.pi, len(bin_edges(values)))
    return bin_edges(values, column.family.is_discrete)


def _is_skewed(column: Column, values: np.ndarray) -> bool:
    """Whether positive numbers spread so widely that most would fall in the first bar."""
    is_positive = (
        not (column.family.is_discrete or column.family.is_valid(np.full(column.family.row_shape, -0.5)).any())
        and values.min() > 0
    )
    return bool(is_positive and np.quantile(values, 0.99) > 15 * np.median(values))


def _fitted_column(sheet: Sheet, rows: Rows, column: Column, values: np.ndarray) -> None:
    family, shades = column.family, sheet.states(rows.state_names)
    values = values[~np.isnan(values)]
    total, title = len(values), ""
    if isinstance(family, ZeroInflated) and not family.is_discrete and values.any():
        fitted = _weighted(rows, column, np.array([-1.0, 0.0])).sum()
        title, values = f"Zeros: {np.mean(values == 0):.1%}, fitted {fitted:.1%}", values[values != 0]
    values = wrapped(values) if isinstance(family, Circular) else values
    if is_logged := _is_skewed(column, values):
        values, column = np.log10(values), column._replace(name=f"{column.name} (log scale)")
    axes, edges = sheet.panel(title), _bars(column, values)
    centres, is_binned = (edges[1:] + edges[:-1]) / 2, isinstance(family, Histogram) and column.levels is None
    if family.is_discrete and not is_binned:
        heights = _weighted(rows, column, edges) / np.diff(edges)
        observed = np.histogram(values, edges)[0] / np.diff(edges) / total
        axes.bar(centres, observed, 0.85 * np.diff(edges), color=PALE, linewidth=0)
        if column.levels is not None:  # Labels have no order that a line could follow.
            for own, below, shade in zip(heights, heights.cumsum(0) - heights, shades, strict=True):
                axes.bar(centres, own, 0.4, below, color=shade, linewidth=0)
        else:
            _curves(sheet, axes, centres, heights, shades, marker="o", markersize=3 if len(centres) < 20 else 1.5)
    elif is_binned:
        histogram(axes, values.clip(edges[0], edges[-1]), edges)
        heights = _weighted(rows, column, edges) / np.diff(edges)
        _curves(sheet, axes, edges.repeat(2)[1:-1], heights.repeat(2, 1), shades)
    else:
        tallest = histogram(axes, values, edges, total).get_data().values.max()
        cells = np.linspace(edges[0], edges[-1], _CELLS + 1)
        heights = _weighted(rows, column, 10**cells if is_logged else cells) / np.diff(cells)
        _curves(sheet, axes, (cells[1:] + cells[:-1]) / 2, heights, shades)
        axes.set_ylim(0, 1.05 * np.clip(heights.sum(0).max(), tallest, 2 * tallest))  # A spike must not flatten it.
    if beyond := 0 if is_binned else np.count_nonzero((values < edges[0]) | (values > edges[-1])):
        whose = f" of {column.name}" * (len(rows.columns) > 1)
        sheet.note(f"The histogram leaves out {counted(int(beyond), 'outlying value')}{whose}.")
    sheet.key("Data", Patch(color=PALE, linewidth=0))
    axes.set_ylabel("Probability" if family.is_discrete and not is_binned else "Density")
    axes.set_ylim(bottom=0)
    value_axis(axes.xaxis, column)
    if is_logged:
        whole_ticks(axes.xaxis)
        axes.xaxis.set_major_formatter(lambda power, _: f"{10.0**power:g}")


def _curves(sheet: Sheet, axes: Axes, x: np.ndarray, heights: np.ndarray, shades: list[str], **options: Any) -> None:
    for own, shade in zip(heights, shades, strict=True):
        axes.plot(x, own, color=shade, linewidth=1.3, **options)
    if len(heights) > 1:
        sheet.key("All states", axes.plot(x, heights.sum(0), color=INK, linewidth=0.9, linestyle="--"))


def fitted(sheet: Sheet, rows: Rows) -> None:
    """Each state's fitted law, scaled by its share of the data, over the data's histogram."""
    columns = rows.columns
    if isinstance(rows.family, Repeated) and rows.family.shared:
        pooled = np.concatenate([each.values for each in columns])
        _fitted_column(sheet, rows, columns[0]._replace(name="All measurements"), pooled)
        return
    for column in sheet.first(columns, "columns"):
        _fitted_column(sheet, rows, column, column.values[rows.scored])


def _with_bands(sheet: Sheet, table: pd.DataFrame, edges: np.ndarray | None = None) -> None:
    """Each state's density, with a pointwise band."""
    shades = sheet.states(state_names(None, table["state"].max() + 1))
    for measurement, part in sheet.first(table.groupby(table.get("measurement", 0 * table["state"])), "measurements"):
        axes = sheet.panel(height=2.6)
        for state, own in part.groupby("state"):
            x, curves = own["value"].to_numpy(), own[["density", "lower", "upper"]].to_numpy().T
            if edges is not None:
                x, curves = edges.repeat(2)[1:-1], curves.repeat(2, 1)
            band(axes, x, curves[1], curves[2], shades[state])
            axes.plot(x, curves[0], color=shades[state], linewidth=1.3)
        axes.set(xlabel=f"Measurement {measurement}" if "measurement" in table else "Observation", ylabel="Density")
        axes.set_ylim(0, min(axes.get_ylim()[1], 2 * part["density"].max()))


def of_states(sheet: Sheet, result: Any, *, level: float = 0.95) -> None:
    """Each state's own density, with a pointwise band."""
    result = result.result if isinstance(result, Rows) else result
    family = single(result.model.emission)
    _with_bands(sheet, densities(result, level=level), family.known_edges if isinstance(family, Histogram) else None)
    sheet.note(f"Bands are pointwise, at {100 * level:g}%.")


def translated(sheet: Sheet, fit: Any) -> None:
    """The estimated noise at each state's shift, scaled by the state's share, over the data's histogram."""
    values, shifts = fit.data.values[~np.isnan(fit.data.values)], fit.params["shift"]
    axes, edges = sheet.panel(height=2.6), bin_edges(values)
    grid, shades = np.linspace(edges[0], edges[-1], _CELLS), sheet.states(state_names(None, len(shifts)))
    heights = fit.noise_density(grid - shifts[:, None]).reshape(len(shifts), -1)
    sheet.key("Data", histogram(axes, values, edges))
    _curves(sheet, axes, grid, np.asarray(stationary(fit.params["transition"]))[:, None] * heights, shades)
    axes.set(xlabel="Observation", ylabel="Density")


def table(sheet: Sheet, table: pd.DataFrame) -> None:
    """Each state's density, with a pointwise band."""
    _with_bands(sheet, table)
