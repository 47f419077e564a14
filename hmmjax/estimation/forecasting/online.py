"""Filtering one observation at a time."""

import math
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from hmmjax.data import clocks
from hmmjax.data.series import COLUMN_OPTIONS, Dataset, Design, Kind, as_values
from hmmjax.data.visits import Context
from hmmjax.errors import InputError, passes_on, unknown
from hmmjax.estimation.forecasting import filtering, origins
from hmmjax.estimation.forecasting.forecasts import forecasts_from, transitions
from hmmjax.estimation.forecasting.outcomes import Forecast
from hmmjax.estimation.forecasting.scoring import closing_covariates
from hmmjax.kernels.arithmetic import LOGARITHMIC
from hmmjax.kernels.rows import Rows
from hmmjax.models.continuous.records import read_design
from hmmjax.models.discrete.design import known_states
from hmmjax.models.emissions import Categorical, Histogram, densities
from hmmjax.models.encoding import encode, encoded
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure, Theta
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import eager_float64

_ONE, _NONE = np.ones(1, int), np.zeros(0)


def _opening(structure: Structure, params: Any) -> Any:
    emission: Any = structure.emission
    return emission.opening(params, _zero_predictors(structure), jnp.zeros(1, int)) if emission.lags else None


def _zero_predictors(structure: Structure) -> Any:
    count = sum(len(formula.names) for formula in structure.emission.formulas)
    return jnp.zeros((count, 1)) if count else None


@partial(jit_compile, static_argnums=(0, 1))
def _step(structure: Structure, covariates: int, theta: Theta, constant: Array | None, packed: Array) -> Array:
    """A call costs by its number of arrays, so all that changes goes in and out as one.

    It holds six settings, the observation, the covariates and predictors, and then the weights and the past.
    The result holds the row's log-density, the law of the model's states, and the new weights and past.
    """
    emission, logs = structure.emission, LOGARITHMIC.from_probability
    terms = sum(len(formula.names) for formula in emission.formulas)
    cuts = np.cumsum([6, math.prod(emission.row_shape), covariates, terms, structure.hidden])

    settings, y, driving, predictors, weights, past = jnp.split(packed[:, None], cuts)
    (begins, restarts, is_scored), (elapsed, kind, excluded) = settings[:3] > 0, settings[3:]
    params, excluded = structure.layout.unpack(theta), excluded.astype(np.int32)
    if constant is None:  # This row, after a stand-in for the one before.
        row = Design(elapsed, kind.astype(np.int32), excluded, driving if covariates else None)
        rows = Rows(jnp.zeros((2, 1)), jnp.stack([begins] * 2), None, row.each(lambda x: jnp.stack([0 * x, x])))
        moves = logs(structure.moves(params, rows)[1][1])
        initial = moves[0]
    else:
        initial, moves = constant[0], constant[1:]
    own, y = structure.emission_params(params), y.reshape(*emission.row_shape, 1)
    opening = _opening(structure, own)
    recalled = None if opening is None else jnp.where(restarts, opening, past.reshape(opening.shape))
    law, seen = emission.law(own, recalled, predictors if terms else None), jnp.where(is_scored, y, jnp.nan)
    density = structure.density(emission.coefficients(law), seen).log.repeat(structure.chain.phases, 0)
    if structure.has_known_states:
        density = jnp.where(excluded >> structure.owner(jnp.arange(structure.hidden))[:, None] & 1, -jnp.inf, density)
    weights, total = filtering.absorb(jnp.where(begins, initial, LOGARITHMIC.propagate(weights, moves)), density)
    if recalled is not None:
        past = emission.remember(own, recalled, jnp.nan_to_num(y))  # type: ignore[attr-defined]
    parts = total + densities.log_base(emission, seen), structure.by_owner(jnp.exp(weights)), weights, past
    return jnp.concatenate([part.ravel() for part in parts])


class Online:
    """A filter that takes one row at a time, each in the same time, and never sees a later one.

    Attributes:
        filtered: The law of the latest state; None before there is one.
        log_likelihood: That of the rows given to `update`, given any that came before.
    """

    def __init__(self, model: Model, theta: np.ndarray, series: Dataset | None = None, name: Any = None) -> None:
        structure = model.structure
        self.model, self.log_likelihood = model, 0.0
        self.filtered: np.ndarray | None = None
        self._structure, self._theta, self._rows, self._times = structure, theta, [], []  # type: ignore[var-annotated]
        self._codes: dict[Any, np.ndarray] = {}
        self._names = {} if series is None else clocks.key_names(series)
        self._origin: origins.Origin | None = None
        self._complete = 0
        self._time: Any = None
        self._driving = np.zeros(len(getattr(model, "centre", None) or ()))
        self._idle = np.zeros(sum(len(formula.names) for formula in model.emission.formulas))
        self._step = partial(_step, structure, len(self._driving))
        with eager_float64():
            constant = None
            if not structure.chain.varies_by_row:
                initial, moves = map(np.asarray, transitions(structure, theta[:, None], None))
                with np.errstate(divide="ignore"):
                    constant = np.log(np.concatenate([initial[None], moves]))
            self._fixed = jax.device_put((theta[:, None], constant))
            own = structure.emission_params(structure.layout.unpack(theta[:, None]))
            self._past = jax.eval_shape(lambda params: _opening(structure, params), own)
        self._memory = np.zeros(structure.hidden + (0 if self._past is None else self._past.size))
        if series is not None:
            self._resume(series, name)

    def _resume(self, series: Dataset, name: Any) -> None:
        starts = origins.origins(self.model, self._structure, self._theta[None], series, encoded(self.model, series))
        found = {str(each.piece.name): each for each in starts}
        if name is None and len(found) > 1:
            raise InputError(f"The data have {len(found)} sequences. Give the name of the one to continue.")
        if name is not None and str(name) not in found:
            raise unknown("sequence", name, found)
        self._origin = origin = next(iter(found.values())) if name is None else found[str(name)]
        self._memory = np.nan_to_num(
            np.r_[origin.weights[0], _NONE if origin.past is None else origin.past.ravel()], neginf=-np.inf
        )
        self._complete, self.filtered = origin.complete, self._structure.by_owner(np.exp(origin.weights[0]))
        if self.model.is_continuous:
            last, self._time = origin.piece.span.stop - 1, origins.visit_times(origin.piece)[-1]
            if (closing := closing_covariates(self.model, series, [last])) is not None:
                self._driving = closing[0]

    def _series(self, y: Any, columns: Mapping[str, Any] | None = None) -> Dataset:
        emission = self.model.emission
        if emission.columns and hasattr(y, "keys"):
            for name in (name for name in emission.columns if name not in y):
                raise InputError(f"The observation lacks {name!r}. Give None for a missing value.")
            y = [y[name] for name in emission.columns]
        values = np.array([y], float) if isinstance(y, float | int) else as_values([y])
        if values.ndim != 1 + emission.event_axes:
            raise InputError(f"update takes one observation{', with a value for each column' * emission.event_axes}.")
        context = None if columns is None else Context(np.zeros(1, int), pd.DataFrame([columns]))
        return Dataset(values, _ONE, row_names=[len(self._rows)], context=context)

    def _encoded(self, y: Any) -> np.ndarray:
        is_label = isinstance(self.model.emission, Categorical) and not isinstance(self.model.emission, Histogram)
        is_label = is_label and isinstance(y, str | Real) and y == y
        if is_label and y in self._codes:
            return self._codes[y]
        values = encode(self.model.emission, self.model.measurements(self._series(y)))
        return self._codes.setdefault(y, values) if is_label else values

    def _told(self, y: Any, values: np.ndarray, columns: Mapping[str, Any]) -> tuple[np.ndarray, int, int]:
        """The values that the emission explains, and the `kind` and `excluded` of the row."""
        model: Any = self.model
        named = [name for name in (getattr(model, "known", None), getattr(model.emission, "confirmed", None)) if name]
        if model.is_continuous and (named or model.deaths or model.censored):
            values, design = read_design(model, self._series(y, {name: columns.get(name) for name in named}), values)
            return values, design.kind[0], design.excluded[0]
        if named and columns.get(model.known) is not None:
            kind, excluded = known_states(
                self._series(y, {model.known: columns[model.known]}), model.known, model.states
            )
            return values, kind[0], excluded[0]
        return values, 0, 0

    def _when(self, columns: Mapping[str, Any]) -> tuple[Any, float]:
        """The row's time, and how long after the last it is."""
        if (time := columns.get("time", columns.get(self._names.get("time", "time")))) is None:
            raise InputError("In continuous time each observation needs its time, as in update(y, time=2.5).")
        if not isinstance(time, Real | pd.Timestamp):
            time = clocks.parsed(pd.Series([time]), ".", is_strict=True)[0]
        elapsed = float(clocks.elapsed(time if self._time is None else self._time, time))
        if not math.isfinite(elapsed) or (self._time is not None and elapsed <= 0):
            raise InputError(f"The time {time} must be finite and come after the one before.")
        return time, elapsed

    def update(self, y: Any, /, **columns: Any) -> np.ndarray:
        """Take the next observation, and give the law of its state. A row that is refused changes nothing.

        Args:
            y: None or NaN if it is missing. Several columns are a list or a dict.
            columns: The row's covariates and any known state. In continuous time also its `time`.
        """
        model, structure, begins = self.model, self._structure, self.filtered is None
        values, kind, excluded = self._told(y, self._encoded(y), columns)
        absent = np.count_nonzero(values != values)
        if (
            absent
            and kind < Kind.KNOWN
            and ((begins and getattr(model, "conditions", False)) or getattr(model, "times", "") == "jumps")
        ):
            raise InputError(f"This model needs the state in row {len(self._rows)}, but it is missing.")
        is_scored = absent < values.size and self._complete >= structure.emission.lags
        time, elapsed = self._when(columns) if model.is_continuous else (None, 0.0)
        driving = after = self._driving
        if len(driving):  # In continuous time, a row's covariates drive the interval after it.
            after = origins.move_covariates(model, columns, begins and not model.is_continuous)[0]  # type: ignore[index]
            driving = driving if model.is_continuous else after
        terms = origins.predictors(model, columns)[0] if is_scored and len(self._idle) else self._idle  # type: ignore[index]
        settings = begins, not self._complete, is_scored, elapsed, kind, excluded
        with jax.enable_x64(True):
            packed = np.concatenate([settings, values.ravel(), driving, terms, self._memory])
            result = np.asarray(self._step(*self._fixed, packed))
        if not math.isfinite(result[0]):
            raise InputError(f"The observation in row {len(self._rows)} is impossible under these parameters.")
        self.filtered, self._memory = result[1 : 1 + structure.states], result[1 + structure.states :]
        self.log_likelihood += float(result[0])
        self._complete, self._time, self._driving = 0 if absent else self._complete + 1, time, after
        self._rows.append(values)
        self._times.append(time)
        return self.filtered.copy()

    def _piece(self) -> origins.Piece:
        """The rows before, and those given since."""
        count, before = len(self._rows), self._origin and self._origin.piece
        steps = np.r_[before.steps, before.steps[-1] + 1 + np.arange(count)] if before else np.arange(count)
        earlier = before and before.times
        if self.model.is_continuous:
            times = pd.Index([*(origins.visit_times(before) if before else ()), *self._times], name="time")
        else:
            later = None if earlier is None else clocks.continued(earlier, before.steps, count)  # type: ignore[union-attr]
            times = None if later is None else earlier.append(later)  # type: ignore[union-attr]
        return origins.Piece(before and before.name, slice(None), steps, times)

    @passes_on("quantiles", "draws", "seed")
    def forecast(self, steps: Any, **options: Any) -> Forecast:
        """From the latest row. The arguments are those of `hmmjax.forecast`."""
        if self.filtered is None:
            raise InputError("There is nothing to follow yet. Call update first, or start with continues=True.")
        seen = [self._origin.observations] if self._origin else []
        seen += [self.model.emission.with_labels(np.concatenate(self._rows))] if self._rows else []
        weights, past = np.split(self._memory[None], [self._structure.hidden], axis=1)
        past = self._past and past.reshape(1, *self._past.shape[:-1])
        origin = origins.Origin(self._piece(), np.concatenate(seen), weights, past, self._complete)
        return forecasts_from(self.model, self._structure, self._theta[None], [origin], steps, self._names, **options)[
            0
        ]

    def __repr__(self) -> str:
        law = "" if self.filtered is None else f"; state probabilities {np.round(self.filtered, 4).tolist()}"
        return f"Online filter after {len(self._rows):,} updates: log-likelihood {self.log_likelihood:.4f}{law}"


@passes_on(*COLUMN_OPTIONS)
def online(model: Model, params: Mapping[str, Any], data: Any = None, *, name: Any = None, **columns: Any) -> Online:
    """A filter to `update` row by row. It starts a new sequence, or continues `data`, or their sequence `name`."""
    if data is None:
        return Online(*filtering.at_params(model, params))
    return Online(*filtering.bound(model, params, data, columns), name)
