"""A Monte Carlo study's summary, along its grid."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hmmjax.display.decisions import log_ticks
from hmmjax.display.sheet import BLUE, GUIDE, Sheet, band, label, name_ticks, styles
from hmmjax.errors import unknown
from hmmjax.studies.power import Power

_MOST_LINES = 12
_NAMES = {"rmse": "RMSE", "share": "Share of replications", "adjusted_power": "Size-adjusted power"}


def summary_of(study: Any) -> pd.DataFrame:
    return study if isinstance(study, pd.DataFrame) else study.summary


def has(study: Any, measure: str) -> bool:
    return measure in summary_of(study) and summary_of(study)[measure].notna().any()


class _Grid:
    """One key of the grid runs along the axis. The others, with the procedures, make the lines and panels."""

    def __init__(self, sheet: Sheet, study: Any, x: str | None) -> None:
        table = summary_of(study)
        keys = [name for name in table.columns[: table.columns.get_loc("procedure")] if name != "scenario"]
        self.sheet, self.table = sheet, table.assign(**{name: table[name].map(_hashable) for name in keys})
        if x is not None and x not in keys:
            raise unknown("grid key", x, keys)
        self.x = x or max(keys, key=lambda name: (self.table[name].nunique(), name != "length"), default="procedure")
        self.others = [name for name in keys if name != self.x and self.table[name].nunique() > 1]
        self.places = list(self.table[self.x].unique())
        self.is_numeric = all(isinstance(each, Real) and not isinstance(each, bool) for each in self.places)
        sheet.note("Bands and bars are 95% Monte Carlo intervals.")

    def groups(self, table: pd.DataFrame, by: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
        def name(key: str, value: Any) -> str:
            if key == "chosen_states":
                return f"{value:g} chosen"
            return label(value) if key in ("procedure", "quantity", "rule") else f"{_short(key)} = {label(value)}"

        if not by:
            return [("", table)]
        return [
            (", ".join(map(name, by, values, strict=False)), part)
            for values, part in table.groupby(list(by), sort=False, dropna=False)
        ]

    def lines(self, table: pd.DataFrame, by: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
        """The keys that tell lines apart, and a style for each line that holds in every panel."""
        keys = [key for key in by if key != self.x and table[key].nunique(dropna=False) > 1]
        names = self.sheet.first([name for name, _ in self.groups(table, keys)], "lines", _MOST_LINES)
        return keys, dict(zip(names, styles(len(names)), strict=True))

    def panel(
        self, title: str, table: pd.DataFrame, measure: str, lines: tuple[list[str], dict[str, Any]], height: float
    ) -> Axes:
        axes, (keys, style_of) = self.sheet.panel(title, height=height), lines
        for name, part in self.groups(table, keys):
            if name not in style_of:
                continue
            part, style = part.sort_values(self.x) if self.is_numeric else part, style_of[name]
            value, margin = part[measure].to_numpy(float), 1.96 * part[f"{measure}_mcse"].to_numpy(float)
            if self.is_numeric and len(part) > 1:
                x = part[self.x].to_numpy(float)
                band(axes, x, value - margin, value + margin, style["color"])
                drawn: Any = axes.plot(x, value, markersize=3.5, linewidth=1.2, **style)
            else:
                offset = 0.5 * ((list(style_of).index(name) + 0.5) / len(style_of) - 0.5)
                x = part[self.x] if self.is_numeric else part[self.x].map(self.places.index) + offset
                drawn = axes.errorbar(x, value, margin, markersize=3.5, linestyle="", linewidth=1.2, **style)
            if name:
                self.sheet.key(label(name, 90), drawn)
        axes.set(
            xlabel=_short(self.x) * (self.x != "procedure"),
            ylabel=_NAMES.get(measure, measure.replace("_", " ").capitalize()),
        )
        if not self.is_numeric:
            name_ticks(axes.xaxis, self.places, longest=24)
            axes.set_xlim(-0.5, len(self.places) - 0.5)
        elif 0 < 10 * min(self.places) <= max(self.places):
            log_ticks(axes, sorted(self.places))
        return axes


def _short(key: str) -> str:
    """`params.rate.0` as `rate[0]`."""
    parts = key.removeprefix("params.").split(".")
    return label("".join(f"[{part}]" if part.isdigit() else f".{part}" for part in parts).lstrip("."))


def _hashable(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict | np.ndarray) else value


def _rates(sheet: Sheet, study: Any, x: str | None, measure: str) -> None:
    grid = _Grid(sheet, study, x)
    table = grid.table.dropna(subset=measure)
    lines = grid.lines(table, ["procedure"])
    is_single = grid.x != "procedure" and not lines[0]
    for title, part in sheet.first(
        grid.groups(table, ["level"] * (table["level"].nunique() > 1) + grid.others), "panels"
    ):
        heading = ", ".join(filter(None, [label(part["procedure"].iloc[0]) * is_single, title]))
        axes = grid.panel(heading, part, measure, lines, 2.6)
        sheet.key("Nominal level", axes.axhline(part["level"].iloc[0], **GUIDE))
        axes.set_ylim(0, min(1.02, 1.1 * axes.get_ylim()[1]))


def power(sheet: Sheet, study: Any, *, x: str | None = None) -> None:
    """Rejection rates: the size where the hypothesis holds, and the power elsewhere."""
    _rates(sheet, study, x, "rejection_rate")


def power_by_size(sheet: Sheet, result: Power) -> None:
    """The power at each size that was simulated, with 95% Monte Carlo intervals."""
    axes, table = sheet.panel(label(result.test, 90), height=2.6), result.table
    axes.errorbar(table["size"], table["power"], 1.96 * table["power_mcse"], color=BLUE, marker="o", markersize=3.5)
    if result.target is not None:
        sheet.key("Target", axes.axhline(result.target, **GUIDE))
    axes.set(xlabel=result.unit.capitalize(), ylabel="Power", ylim=(0, 1.02))


def adjusted_power(sheet: Sheet, study: Any, *, x: str | None = None) -> None:
    """Rejection rates with the critical values that give each test its nominal size."""
    _rates(sheet, study, x, "adjusted_power")


def estimators(sheet: Sheet, study: Any, *, x: str | None = None) -> None:
    """The bias, the root mean squared error and the intervals' coverage, for each quantity."""
    grid = _Grid(sheet, study, x)
    table = grid.table.dropna(subset="bias")
    lines = grid.lines(table, ["procedure", *grid.others])
    for name, part in sheet.first(grid.groups(table, ["quantity"]), "quantities", 6):
        grid.panel(name, part, "bias", lines, 1.8).axhline(0, **GUIDE)
        grid.panel("", part, "rmse", lines, 1.8).set_ylim(bottom=0)
        if has(table, "coverage"):
            axes = grid.panel("", part, "coverage", lines, 1.8)
            for level in part["level"].unique():
                axes.axhline(level, **GUIDE)
    sheet.columns = 2 + has(table, "coverage")


def choices(sheet: Sheet, study: Any, *, x: str | None = None) -> None:
    """How often each rule chose each number of states."""
    grid = _Grid(sheet, study, x)
    table = grid.table.dropna(subset="share")
    lines = grid.lines(table, ["chosen_states"])
    by = ["procedure"] * (grid.x != "procedure" and table["procedure"].nunique() > 1) + ["rule", *grid.others]
    for title, part in sheet.first(grid.groups(table, by + ["chosen_states"] * (not lines[0])), "panels"):
        grid.panel(title, part, "share", lines, 2.2).set_ylim(-0.03, 1.03)
