"""A fit along time: the observations by state, the states' probabilities, and the volatility."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from hmmjax.display.rows import Column, Rows
from hmmjax.display.sheet import GREY, INK, PALE, Sheet, label, name_ticks, spaced, whole_ticks
from hmmjax.errors import InputError
from hmmjax.models.emissions.circular import Circular

MOST_POINTS = 4000
MOST_COLUMNS = 6
BUCKETS = 700
_MOST_SUBJECTS, _MOST_STAYS = 50, 50_000


def chosen_steps(rows: Rows, steps: slice | None) -> np.ndarray:
    try:
        chosen = np.arange(len(rows))[slice(None) if steps is None else slice(steps.start, steps.stop)]
    except AttributeError, TypeError:
        chosen = np.zeros(0, int)
    if not len(chosen):
        raise InputError(f"steps must be a slice of some of the {len(rows):,} steps, such as slice(0, 500).")
    return chosen


def _buckets(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count, BUCKETS, endpoint=False).astype(int))


def trace(axes: Axes, times: np.ndarray, values: np.ndarray, colour: Any, width: float = 0.8, **options: Any) -> Any:
    """A line. A long one is drawn through the extremes of short stretches, which looks the same."""
    if len(values) > MOST_POINTS:
        begins = _buckets(len(values))
        extremes = np.c_[np.fmin.reduceat(values, begins), np.fmax.reduceat(values, begins)]
        times, values = times[begins].repeat(2), extremes.ravel()
    return axes.plot(times, values, color=colour, linewidth=width, **options)


def points(axes: Axes, x: np.ndarray, y: np.ndarray, shades: Any, **options: Any) -> None:
    size = float(np.clip(2500 / max(1, len(x)), 2, 14))
    axes.scatter(x, y, size, shades, linewidths=0, zorder=3, rasterized=len(x) > 1000, **options)


def thinned(sheet: Sheet, steps: np.ndarray) -> np.ndarray:
    """Drawn at random, because a stride could fall in with a cycle in the data."""
    if len(steps) <= MOST_POINTS:
        return steps
    sheet.note(f"The points are a random {MOST_POINTS:,} of the rows.")
    return np.sort(np.random.default_rng(0).choice(steps, MOST_POINTS, replace=False))


def value_axis(axis: Any, column: Column) -> None:
    axis.set_label_text(column.name)
    if column.levels is not None:
        name_ticks(axis, column.levels)
    elif isinstance(column.family, Circular):
        axis.set_ticks(np.pi * np.linspace(-1, 1, 5), ["−π", "−π/2", "0", "π/2", "π"])
    elif column.family.is_discrete:
        whole_ticks(axis)


def time_axis(axes: Axes, times: np.ndarray, name: str) -> None:
    axes.set_xlabel(name)
    if times.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=9))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif name.lower().startswith("step"):
        whole_ticks(axes.xaxis)
    else:  # They may be years.
        axes.locator_params(axis="x", integer=times.dtype.kind in "iu", steps=[1, 2, 5, 10])
        axes.ticklabel_format(axis="x", useOffset=False)


def stack(sheet: Sheet, axes: Axes, times: np.ndarray, laws: np.ndarray, shades: Any) -> None:
    """The states' probabilities, one above another."""
    if len(laws) > 2 * BUCKETS:
        sheet.note(f"Probabilities are averages over about {round(len(laws) / BUCKETS):,} steps.")
        begins = _buckets(len(laws))
        times, laws = times[begins], np.add.reduceat(laws, begins) / np.diff(np.r_[begins, len(laws)])[:, None]
    if len(laws) == 1:
        axes.vlines(times.repeat(laws.size), laws.cumsum() - laws[0], laws.cumsum(), shades, linewidth=8)
    else:
        axes.stackplot(times, laws.T, colors=shades, linewidth=0, step="mid", rasterized=laws.size > 6000)
    axes.set(ylabel="Probability", ylim=(0, 1), yticks=[0, 0.5, 1])


class Timeline:
    """Wide panels above one axis of time."""

    def __init__(self, sheet: Sheet, rows: Rows, steps: slice | None) -> None:
        self.sheet, self.rows, self.steps = sheet, rows, chosen_steps(rows, steps)
        self.times = rows.clock.times[self.steps]
        self.shades = np.array(sheet.states(rows.state_names))
        self._last: Axes | None = None

    def panel(self, height: float) -> Axes:
        axes = self.sheet.panel(wide=True, height=height, sharex=self._last)
        starts = self.rows.starts
        shown = np.flatnonzero((starts >= self.steps[0]) & (starts <= self.steps[-1]))
        for sequence in shown if len(starts) > 1 and len(shown) <= 30 else ():
            at = self.rows.clock.times[starts[sequence]]
            if starts[sequence] > self.steps[0]:
                axes.axvline(at, color=INK, linewidth=0.6, zorder=4)
            if self._last is None and len(shown) <= 8 and self.rows.result.arrangement.sequence_names:
                name, place = label(self.rows.sequence_names[sequence], 10), axes.get_xaxis_transform()
                axes.text(at, 1.02, name, transform=place, color="#555555")
        if self._last is not None:
            self._last.tick_params(labelbottom=False)
            self._last.set_xlabel("")
            self._last.xaxis.get_offset_text().set_visible(False)
        time_axis(axes, self.times, self.rows.clock.name)
        axes.margins(x=0.01)
        self._last = axes
        return axes

    def observations(self) -> None:
        columns = self.sheet.first(self.rows.columns, "columns", MOST_COLUMNS)
        shown = thinned(self.sheet, self.steps)
        for column in columns:
            axes = self.panel(2.0 if len(columns) == 1 else 1.4)
            values = column.values[shown]
            if column.levels is None and not isinstance(column.family, Circular):
                trace(axes, self.times, column.values[self.steps], PALE)
            elif column.levels is not None:  # Each state gets a line of its own, so that none hides another.
                values = values + 0.4 * ((self.rows.path[shown] + 0.5) / len(self.shades) - 0.5)
            points(axes, self.rows.clock.times[shown], values, self.shades[self.rows.path[shown]])
            value_axis(axes.yaxis, column)

    def probabilities(self, height: float = 1.2) -> None:
        stack(self.sheet, self.panel(height), self.times, self.rows.probabilities[self.steps], self.shades)

    def volatility(self, height: float = 1.5) -> None:
        axes, rows = self.panel(height), self.rows
        variances = rows.family.distribution(rows.laws(self.steps)).var()
        for variance, shade in zip(variances, self.shades, strict=True):
            trace(axes, self.times, np.sqrt(variance), shade, 0.6)
        overall = np.sqrt((variances * rows.probabilities[self.steps].T).sum(0))
        self.sheet.key("Weighted by the states' probabilities", trace(axes, self.times, overall, INK, 0.6))
        axes.set_ylabel("Volatility")
        axes.set_ylim(bottom=0)


def series(sheet: Sheet, rows: Rows, *, steps: slice | None = None) -> None:
    """The observations, coloured by their most probable states, above the states' probabilities."""
    timeline = Timeline(sheet, rows, steps)
    timeline.observations()
    timeline.probabilities()


def probabilities(sheet: Sheet, rows: Rows, *, steps: slice | None = None) -> None:
    """Each state's probability, given all the data."""
    Timeline(sheet, rows, steps).probabilities(2.0)


def volatility(sheet: Sheet, rows: Rows, *, steps: slice | None = None) -> None:
    """The returns by state, and the conditional standard deviation under each state's recursion."""
    timeline = Timeline(sheet, rows, steps)
    timeline.observations()
    timeline.volatility()
    timeline.probabilities()


def histories(
    sheet: Sheet, time: np.ndarray, state: np.ndarray, starts: np.ndarray, names: list[str]
) -> tuple[Axes, np.ndarray, np.ndarray]:
    """A panel with a line for each of the first subjects. Gives those subjects' rows, as points and colours."""
    count = len(sheet.first(range(len(starts)), "sequences", _MOST_SUBJECTS))
    subject = np.repeat(np.arange(count), np.diff(np.r_[starts, len(time)])[:count])
    places = np.c_[time[: len(subject)] - time[starts[subject]], subject]
    axes = sheet.panel(wide=True, height=1.2 + 0.05 * count)
    axes.set(xlabel="Time since the first row", ylabel="Sequence", ylim=(count - 0.2, -0.8))
    whole_ticks(axes.yaxis)
    return axes, places, np.array(sheet.states(names))[state[: len(subject)]]


def stretches(axes: Axes, places: np.ndarray, shades: Any, width: float) -> None:
    """From each row of `histories` to the subject's next."""
    is_new = np.diff(places[:, 1], prepend=-1) != 0
    changes = np.zeros_like(is_new) if isinstance(shades, str) else np.r_[False, shades[1:] != shades[:-1]]
    kept = np.flatnonzero(is_new | np.roll(is_new, -1) | changes)  # One line for each stay
    if len(kept) > _MOST_STAYS:  # They are far shorter than a pixel.
        kept = np.union1d(kept[spaced(len(kept), _MOST_STAYS)], np.flatnonzero(is_new | np.roll(is_new, -1)))
    begins, ends = (each[~is_new[kept[1:]]] for each in (kept[:-1], kept[1:]))
    lines = np.stack([places[begins], places[ends]], axis=1)
    shades = shades if isinstance(shades, str) else shades[begins]
    axes.add_collection(LineCollection(list(lines), colors=shades, linewidths=width, rasterized=len(lines) > 1000))
    axes.autoscale(axis="x")


def subjects(sheet: Sheet, rows: Rows) -> None:
    """Each subject's rows, coloured by their most probable states."""
    model: Any = rows.result.model
    if model.is_continuous:
        course = rows.result.data.design.time[0], rows.path, rows.starts  # type: ignore[union-attr]
    else:  # Each sequence gets a closing row, so that its last step has a length too.
        ends = np.r_[rows.starts[1:], len(rows)]
        course = (
            np.insert(np.arange(len(rows)), ends, ends),
            np.insert(rows.path, ends, 0),
            rows.starts + np.arange(len(ends)),
        )
    axes, places, shades = histories(sheet, *course, rows.state_names)
    if model.is_continuous and model.times != "jumps":  # Between visits the state is not known.
        stretches(axes, places, GREY, 0.4)
        shown = thinned(sheet, np.arange(len(places)))
        points(axes, *places[shown].T, shades[shown])  # type: ignore[call-arg]
    else:
        stretches(axes, places, shades, 2.5)
    if rows.result.arrangement.sequence_names:
        name_ticks(axes.yaxis, rows.sequence_names[: int(places[-1, 1]) + 1], most=10)
