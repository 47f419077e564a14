"""`fit_translation`: a hidden Markov chain of shifts, under noise of unknown law."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import SequenceBatch, as_series, as_values, is_table
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.description import counted
from hmmjax.estimation.intervals import check_level
from hmmjax.models.emissions import Normal, NormalMixture
from hmmjax.models.encoding import bind, bind_many
from hmmjax.models.hmm import HMM
from hmmjax.models.parameters import Layout, Params
from hmmjax.runtime.arrays import take
from hmmjax.runtime.devices import eager_float64
from hmmjax.runtime.threads import map_parallel, split_evenly
from hmmjax.semiparametric.contrast import Contrast
from hmmjax.semiparametric.noise import fit_noise
from hmmjax.semiparametric.pairs import MOST_BLOCKS, Blocks, Tables, consecutive, highest_frequency

MAX_STATES, FEWEST_PAIRS, FEWEST_BLOCKS = 5, 100, 20

_EVIDENCE = 0.025  # the level at which one state fewer must be rejected
# As a multiple of its mean under independence. Chance exceeds this less often than a chi2(1) does, 2.5% of the time
# (Székely and Bakirov, 2003); and below it, intervals cover only about 70%.
_LEAST_DEPENDENCE = 5.0
_AT_ONCE = 64

FAILURES = {
    "invalid_data": "The data hold a value that is not a finite number.",
    "too_little_data": (
        f"The translation model needs {FEWEST_PAIRS} observed pairs of consecutive values, {FEWEST_BLOCKS} blocks of "
        "them, and values that vary."
    ),
    "independent": (
        "Consecutive observations show too little dependence, and without it shifts cannot be told from noise. "
        "Use more data or a parametric family, and leave frequency at its default."
    ),
    "fewer_states": "One state fewer fits these data at the 2.5% level, so they do not identify this many. Use fewer.",
    "no_minimum": "The contrast has no stable minimum inside the data's range. The model may not suit these data.",
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `fit_translation` that say how to fit."""

    states: int = 2
    draws: int = 499
    block: int | None = None
    frequency: float | None = None
    starts: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {"states": (2, MAX_STATES), "draws": (39, 20_000), "block": (1,), "starts": (1, 10_000), "seed": (0,)}
        for name, limit in limits.items():
            if getattr(self, name) is not None or name not in ("block", "starts"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), *limit))
        if self.frequency is not None and not (isinstance(self.frequency, float | int) and 0 < self.frequency < np.inf):
            raise InputError(f"frequency must be a positive number, not {self.frequency!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class TranslationFit:
    """Print it for a summary. A data set of a batch that could not be fitted has NaN estimates, and a `status`."""

    data: SequenceBatch
    settings: Settings
    """With the frequency and the block length that were used."""
    status: str
    transitions: np.ndarray
    shifts: np.ndarray
    """These two hold the estimate, followed by its bootstrap replicates."""
    contrast: float = np.nan
    pvalue: float = np.nan
    """Of the model's fit: how often the replicates' centred contrasts exceed the data's."""
    _noise: dict[int | None, Params] = field(default_factory=dict, init=False)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def n_obs(self) -> int:
        return int(self.data.observed[0])

    @cached_property
    def _values(self) -> Params:
        return {"transition": self.transitions, "shift": self.shifts}

    @property
    def params(self) -> Params:
        """`transition`, and `shift`, which increases from zero: the noise carries the level."""
        return {name: values[0].copy() for name, values in self._values.items()}

    @property
    def replicates(self) -> Params:
        """The bootstrap's estimates on a leading axis, for intervals of any function of the parameters."""
        return {name: values[1:].copy() for name, values in self._values.items()}

    @property
    def stderr(self) -> Params:
        """Half the width of the replicates' central 68%, which a few stray ones do not inflate."""
        return {name: np.diff(ends)[..., 0] / 2 for name, ends in self.confint(level=0.6827).items()}

    def confint(self, *, level: float = 0.95) -> Params:
        """Percentile intervals of the block bootstrap, with lower and upper ends on a last axis."""
        check_level(level)
        ends = partial(np.quantile, q=[(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
        return {name: np.moveaxis(ends(values), 0, -1) for name, values in self.replicates.items()}

    def noise_density(self, grid: Any, *, components: int | None = None) -> np.ndarray:
        """The noise's density, and so that of state 0, at each point of `grid`.

        It is the mixture of normals with the highest likelihood at the estimated shifts and transitions. By default
        components are added while BIC improves.
        """
        if not self.converged:
            raise InputError(FAILURES[self.status])
        if components not in self._noise:
            self._noise[components] = fit_noise(self.data, self.params, components)
        params = self._noise[components]
        with eager_float64():
            return np.asarray(NormalMixture(params["sd"].shape[1]).density(params, np.ravel(as_values(grid)))[0])

    @property
    def notes(self) -> list[str]:
        """What a reader of the results needs to know, as sentences."""
        if not self.converged:
            return [FAILURES[self.status]]
        found = []
        if self.pvalue <= 0.01:
            found.append(
                f"The translation model is rejected (p = {self.pvalue:.3g}): there may be more states, or they may "
                "differ in more than location, or the noise may be dependent."
            )
        if failures := self.settings.draws + 1 - len(self.shifts):
            found.append(f"{counted(failures, 'bootstrap fit')} failed and were left out.")
        return found

    def _rows(self, level: float) -> list[tuple]:
        layout = Layout(Contrast(self.settings.states).layout.parameters[::2], self.settings.states)
        values, stderr, ends = map(layout.pack, (self.params, self.stderr, self.confint(level=level)))
        return list(zip(layout.names, values, stderr, *ends.T, strict=True))

    @property
    def table(self) -> Any:
        """A data frame of each parameter's `estimate`, `stderr`, and 95% `lower` and `upper` ends."""
        return self.table_at(0.95)

    def table_at(self, level: float) -> Any:
        import pandas as pd  # slow to import

        columns = ["parameter", "estimate", "stderr", "lower", "upper"]
        return pd.DataFrame(self._rows(level) if self.converged else [], columns=columns).set_index("parameter")

    def html(self, level: float = 0.95) -> str:
        caption = f"The lower and upper ends are those of a {100 * level:g}% interval." * self.converged
        return as_html(str(self).partition("\n\n")[0], self.table_at(level), caption, self.notes)

    def _repr_html_(self) -> str:
        return self.html()

    def summary(self, *, level: float = 0.95) -> str:
        settings, sequences = self.settings, counted(int(self.data.sequences[0]), "sequence")
        heading = [
            f"Translation HMM with {settings.states} states and unknown noise",
            f"Data: {counted(self.n_obs, 'observation')}, in {sequences}",
        ]
        table = []
        if self.converged:
            heading += [
                f"Contrast {self.contrast:.4g} at frequencies to {settings.frequency:.4g}; fit p = {self.pvalue:.3g}",
                f"Bootstrap: {settings.draws:,} draws of blocks of {counted(settings.block or 0, 'pair')}",
            ]
            table = [f"{'':<15} {'estimate':>12} {'std. error':>10}   {100 * level:g}% interval"] + [
                f"{name:<15} {value:>12.6g} " + (f"{sd:>10.4g} {low:>10.4g} {high:>10.4g}" if sd else f"{'fixed':>10}")
                for name, value, sd, low, high in self._rows(level)
            ]
        return "\n\n".join("\n".join(part) for part in (heading, table, self.notes) if part)

    def __repr__(self) -> str:
        return self.summary()


def _failed(data: SequenceBatch, settings: Settings, status: str) -> TranslationFit:
    shifts = np.full((2, settings.states), np.nan)
    return TranslationFit(data, settings, status, shifts[..., None] * shifts[:, None], shifts)


def _pvalue(contrast: Any, replicates: np.ndarray) -> float:
    return (1 + int(np.count_nonzero(replicates >= contrast))) / (1 + len(replicates))


def _prepared(data: SequenceBatch, settings: Settings) -> tuple[Settings, Blocks] | str:
    """One data set's characteristic function and the settings that it fixes, or why it cannot be fitted."""
    pairs = consecutive(data.values[0], None if data.first is None else data.first[0])
    if np.isinf(data.values).any():
        return "invalid_data"
    if pairs.shape[1] < max(FEWEST_PAIRS, FEWEST_BLOCKS * (settings.block or 1)) or not np.ptp(pairs, axis=1).all():
        return "too_little_data"
    if settings.block is not None:
        whole_number("The number of blocks", pairs.shape[1] // settings.block, 1, MOST_BLOCKS)
    pairs -= np.median(pairs[0])
    frequency = settings.frequency or highest_frequency(pairs, settings.states)
    blocks = Blocks(frequency * pairs, settings.block)
    return replace(settings, frequency=frequency, block=blocks.length), blocks


def _fit_together(data: SequenceBatch, settings: Settings, numbers: np.ndarray) -> list[TranslationFit]:
    datasets = [take(data, [index]).trimmed() for index in range(len(numbers))]
    prepared = [_prepared(dataset, settings) for dataset in datasets]
    fits = {
        index: _failed(datasets[index], settings, why) for index, why in enumerate(prepared) if isinstance(why, str)
    }
    usable = {index: each for index, each in enumerate(prepared) if not isinstance(each, str)}
    if not usable:
        return list(fits.values())

    contrasts = [Contrast(states) for states in range(max(2, settings.states - 1), settings.states + 1)]
    tables = Tables(*map(np.stack, zip(*(blocks.tables for _, blocks in usable.values()), strict=True)))
    values, noise = data.values[list(usable)], np.stack([blocks.noise for _, blocks in usable.values()])
    widest = (np.nanmax(values, 1) - np.nanmin(values, 1)) * [own.frequency for own, _ in usable.values()]
    starts = settings.starts or 6 * settings.states**2
    is_stationary = data.sequences[list(usable)] == 1  # The pairs of many short sequences need not be.
    minima = [
        contrast.minimise(tables, noise, 1.5 * widest, is_stationary, starts, settings.seed) for contrast in contrasts
    ]

    def bootstrapped(contrast: Contrast, best: Any, index: int, resampled: Tables) -> TranslationFit:
        (own, blocks), estimate = usable[index], contrast.estimates(best.progress)
        if np.isnan(estimate).any():
            return _failed(datasets[index], own, "no_minimum")
        again, value = contrast.refit(best, blocks.tables, resampled), float(best.progress.accepted.value[0])
        thetas = np.r_[estimate, contrast.estimates(again)]
        if (is_failure := np.isnan(thetas).any(1)).mean() > 0.1:
            return _failed(datasets[index], own, "no_minimum")
        params = contrast.layout.named(thetas[~is_failure])
        shifts, pvalue = params["shift"] / own.frequency, _pvalue(value, again.accepted.value)
        return TranslationFit(datasets[index], own, "converged", params["transition"], shifts, value, pvalue)

    for place, (index, (own, blocks)) in enumerate(usable.items()):
        resampled = blocks.resampled(own.draws, np.random.default_rng([own.seed, numbers[index]]))
        fit = _failed(datasets[index], own, "independent")
        pvalue = 0.0 if blocks.tables.dependence() >= _LEAST_DEPENDENCE else 1.0
        for contrast, best in zip(contrasts, minima, strict=True):
            if pvalue > _EVIDENCE:
                break
            larger = bootstrapped(contrast, take(best, [place]), index, resampled)
            fit = larger if contrast.states == own.states else replace(fit, status="fewer_states")
            pvalue = larger.pvalue
        fits[index] = fit
    return [fits[index] for index in range(len(numbers))]


def fit_batch(data: SequenceBatch, settings: Settings, numbers: np.ndarray | None = None) -> list[TranslationFit]:
    """A fit for each data set. Its entry of `numbers`, by default its place, keys its bootstrap."""
    keys = np.arange(len(data.values)) if numbers is None else numbers
    parts = split_evenly(len(keys), _AT_ONCE)
    found = map_parallel(lambda part: _fit_together(take(data, part), settings, keys[part]), parts)
    return [fit for part in found for fit in part]


def fit_translation(
    data: Any,
    states: int = 2,
    *,
    column: Any = None,
    sequence: Any = None,
    time: Any = None,
    gaps: str = "fill",
    draws: int = Settings.draws,
    block: int | None = None,
    frequency: float | None = None,
    starts: int | None = None,
    seed: int = 0,
) -> Any:
    """Fit Y = shift[X] + noise, where X is a Markov chain and the noise is independent, of any law.

    The estimate minimises the characteristic-function contrast of Gassiat and Rousseau (2016).

    Args:
        data: As for `fit`, which gives a `TranslationFit`. An array with a data set in each row gives a list of them.
        draws: Replicates of the block bootstrap.
        block: The pairs in a block; by default 1.5 times the cube root of their number.
        frequency: The contrast covers frequencies up to this. By default it follows the data's dependence.
        starts: How many; by default six times the square of `states`.

    Raises:
        InputError: If one data set does not identify the model. A model that the data reject warns and returns.
    """
    settings = Settings(states, draws, block, frequency, starts, seed)
    reader = HMM(Normal(), settings.states)
    if is_table(data, 0):
        return fit_batch(bind_many(reader, data)[1], settings)
    (result,) = fit_batch(bind(reader, as_series(data, column, sequence, time, gaps))[1], settings)
    if not result.converged:
        raise InputError(FAILURES[result.status])
    if result.pvalue <= 0.01:
        warnings.warn(result.notes[0], stacklevel=2)
    return result
