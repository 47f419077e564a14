"""The rows of a fitted data set as the plots need them: columns, times, and the states' probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from hmmjax.bayes.posterior import Posterior
from hmmjax.data import clocks
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset
from hmmjax.display.sheet import label
from hmmjax.estimation.forecasting.margins import column_names
from hmmjax.estimation.results import Fit
from hmmjax.inference import pure
from hmmjax.models.emissions import Categorical, Emission, Histogram, Observed, Product, Repeated
from hmmjax.models.emissions.conditional import Conditional
from hmmjax.models.parameters import Params
from hmmjax.runtime.devices import eager_float64


class Column(NamedTuple):
    name: str
    family: Emission
    values: np.ndarray
    """Numbers with NaN for what is missing, or the codes of `levels`."""
    own: Callable[[Params], Params]
    """Picks its parameters from those of a row's law."""
    marginal: int | None = None
    """Its place on the last axis of a joint family's distribution."""

    @property
    def levels(self) -> tuple[Any, ...] | None:
        if isinstance(self.family, Histogram):
            return None if self.family.edges else tuple(f"bin {each}" for each in self.family.known_levels)
        return self.family.known_levels if isinstance(self.family, Categorical) else None


class Clock(NamedTuple):
    times: np.ndarray
    name: str


def state_names(emission: Emission | None, states: int) -> list[str]:
    names = emission.known_levels if isinstance(emission, Observed) else range(states)
    return [label(name, 24) if isinstance(name, str) else f"State {label(name)}" for name in names]


@dataclass(frozen=True)
class Rows:
    """Everything has a row for each time step, with the sequences end to end."""

    result: Fit | Posterior

    @cached_property
    def _series(self) -> Dataset:
        """Encoded, and no longer in the user's order."""
        data = self.result.data
        design = data.design and data.design.each(lambda part: part[0])
        return Dataset(data.values[0], self.result.arrangement.lengths, is_encoded=True, design=design)

    @property
    def emission(self) -> Emission:
        return self.result.model.emission

    @property
    def family(self) -> Emission:
        return self.emission.family if isinstance(self.emission, Conditional) else self.emission

    def __len__(self) -> int:
        return len(self._series.values)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Of each state, given all the data."""
        if isinstance(self.result, Posterior):
            return np.asarray(replace(self.result, given_as=self._series).smooth(draws=128))
        return np.asarray(pure.smooth(self.result.model, self.result.params, self._series))

    @cached_property
    def path(self) -> np.ndarray:
        """A fit's most probable path, or each step's most probable state under a posterior."""
        if isinstance(self.result, Posterior):
            return self.probabilities.argmax(1)
        return np.asarray(pure.viterbi(self.result.model, self.result.params, self._series))

    @property
    def state_names(self) -> list[str]:
        result = self.result
        return state_names(
            self.emission, (result.sample().structure if isinstance(result, Posterior) else result.model).states
        )

    @cached_property
    def columns(self) -> list[Column]:
        family, values, series = self.family, self._series.values, self.result.arrangement
        if isinstance(family, Product):
            return [
                Column(label(name), part, values[:, at], lambda law, at=at: family.own(law, at))  # type: ignore[misc]
                for at, (name, part) in enumerate(family.families)
            ]
        if family.row_shape:
            names = column_names(family, clocks.key_names(series).get("column"), values.shape[1])
            return [Column(label(name), family, values[:, at], dict, at) for at, name in enumerate(names)]
        single = family.emission if isinstance(family, Repeated) else family
        values = family.unpacked(values) if isinstance(family, Repeated) else values
        if isinstance(single, Histogram) and single.edges:  # The numbers themselves, unless only their bins are left.
            flat = series.flattened() if isinstance(family, Repeated) and not series.is_encoded else series
            values = single.with_labels(values) if series.is_encoded else single.read(flat).reshape(values.shape)
        if not isinstance(family, Repeated):
            name = clocks.key_names(series).get("column")
            return [Column(label(name or ("Count" if _counts(family) else "Observation")), family, values, dict)]

        def of_measurement(at: int) -> Callable[[Params], Params]:
            return lambda law: law if family.shared else {"probability": law["probability"][..., at, :]}

        return [Column(f"Measurement {at}", single, values[:, at], of_measurement(at)) for at in range(family.width)]

    @cached_property
    def have_distributions(self) -> list[bool]:
        """For each column of a fit, whether its family gives a distribution function."""
        if self.emission.lags or isinstance(self.emission, Observed):
            return [type(self.emission) is not Observed] * len(self.columns)
        law = self.law_at(None, None)
        return [column.family.distribution(column.own(law)) is not None for column in self.columns]

    def laws(self, steps: np.ndarray) -> Params:
        """The parameters of a fit's `family` at these steps, with the leading axes (states, steps)."""
        inputs = Inputs.of_batch(self.result.data)

        def at_steps(part: Any) -> Any:
            return np.moveaxis(np.asarray(part)[steps, ..., 0], 0, -1)

        with eager_float64():
            past = self.emission.recall(self._params, inputs)
        return self.law_at(*jax.tree.map(at_steps, (past, inputs.predictors)))

    def law_at(self, past: Any, predictors: Any) -> Params:
        """As `laws`, from arrays with the steps last. What is constant has an axis of one step."""
        with eager_float64():
            law = self.emission.law(self._params, past, predictors)
        return {name: np.moveaxis(np.asarray(value), -1, 1) for name, value in law.items()}

    @property
    def _params(self) -> Params:
        own = self.result.model.structure.emission_params(self.result.params)
        return {name: value[..., None] for name, value in own.items()}

    @cached_property
    def scored(self) -> np.ndarray:
        """The steps that the likelihood explains."""
        return np.flatnonzero(Inputs.of_batch(self.result.data).scored(self.emission.lags))

    @cached_property
    def starts(self) -> np.ndarray:
        lengths = self._series.lengths
        return (np.cumsum(lengths) - lengths)[lengths > 0]

    @property
    def sequence_names(self) -> list[Any]:
        series = self.result.arrangement
        names = series.sequence_names or range(len(series.lengths))
        return [name for name, length in zip(names, series.lengths, strict=True) if length]

    @cached_property
    def clock(self) -> Clock:
        """The data's own times, if they rise throughout. Otherwise the steps."""
        series, steps = self.result.arrangement, np.arange(len(self))
        index = clocks.row_times(series)
        if index is not None and not (isinstance(index, pd.RangeIndex) and index.name is None and not index.start):
            given = clocks.row_steps(series)
            times, given = plain_times(index)[given.argsort()], np.sort(given)
            if (times[1:] > times[:-1]).all():
                is_dated = times.dtype.kind == "M"
                return Clock(_at_every_step(times, given, steps), "" if is_dated else label(index.name or "Time"))
        return Clock(steps, "Step" + ", with the sequences end to end" * (len(self.starts) > 1))


def _counts(family: Emission) -> bool:
    return family.is_discrete and not isinstance(family, Categorical)


def plain_times(index: pd.Index) -> np.ndarray:
    """As numbers or dates that matplotlib can place. Dates are local, and lengths of time count in days."""
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex):
        local = index.tz_localize(None)
        is_kept = index.tz is None or (local.is_unique and np.array_equal(local.argsort(), index.argsort()))
        return (local if is_kept else index.tz_convert(None)).to_numpy("datetime64[us]")  # Clocks may go back.
    return np.asarray(index / pd.Timedelta(days=1)) if index.dtype.kind == "m" else index.to_numpy()


def _at_every_step(times: np.ndarray, given: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The steps that fill a gap have no row, and so get their times by interpolation."""
    if len(given) == len(steps):
        return times
    filled = np.interp(steps, given, times.astype(float))
    return filled.astype(times.dtype) if times.dtype.kind == "M" else filled
