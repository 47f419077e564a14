"""`sample_polya_tree`: the weights of a mixture, under Pólya tree priors on the empirical quantiles."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from hmmjax.bayes import variates
from hmmjax.bayes.posterior import Posterior
from hmmjax.bayes.run import Run, diagnose
from hmmjax.bayes.sampling import MAX_NUMBERS
from hmmjax.bayes.target import in_lanes
from hmmjax.data.series import Dataset, SequenceBatch, as_series, is_table
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.coordinates import compute_scaling
from hmmjax.estimation.initialization import create_starts
from hmmjax.models.emissions import Histogram, Repeated
from hmmjax.models.encoding import as_datasets, bind
from hmmjax.models.model import Mixture
from hmmjax.runtime.arrays import concatenate, pad_array
from hmmjax.runtime.devices import eager_float64
from hmmjax.runtime.threads import map_parallel
from hmmjax.semiparametric.branching import RECORDS, State, Tree, advance, branches, node_levels

MAX_STATES, MAX_DEPTH, MAX_INDIVIDUALS = 8, 7, 100_000

_TOTAL_DRAWS, _SCOUTING_ROUNDS = 2000, 4
_SWEEPS = (4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Settings:
    """The arguments of `sample_polya_tree` other than the data."""

    states: int = 2
    depth: int | None = None
    concentration: float = 0.1
    conditional: bool = True
    order_by: str | None = None
    chains: int = 4
    draws: int | None = None
    warmup: int = 300
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {"states": (2, MAX_STATES), "depth": (1, MAX_DEPTH), "chains": (1, 256), "draws": (4, 10**6)}
        for name, limit in (limits | {"warmup": (1, 10**6), "seed": (0,)}).items():
            if getattr(self, name) is not None or name not in ("depth", "draws"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), *limit))
        if not (isinstance(self.concentration, float | int) and 1e-3 <= self.concentration <= 1e3):
            raise InputError(f"concentration must lie between 0.001 and 1000, not {self.concentration!r}.")
        if not isinstance(self.conditional, bool):
            raise InputError(f"conditional must be True or False, not {self.conditional!r}.")

    @property
    def model(self) -> Mixture:
        depth = self.depth or 2 + (self.states - 1).bit_length()
        return Mixture(Repeated(Histogram(2**depth)), self.states, order_by=self.order_by)


def _tree(emission: Repeated, values: np.ndarray, settings: Settings) -> Tree:
    leaves, rows = emission.unpacked(values), whole_number("The number of individuals", len(values), 1, MAX_INDIVIDUALS)
    if (complete := np.count_nonzero((leaves == leaves).sum(1) >= 3)) < 4 * settings.states:
        raise InputError(
            f"Only {complete} individuals have three or more measurements: too few for {settings.states} states."
        )
    counts = (leaves[..., None] == np.arange(emission.size)).sum(1, dtype=float)
    grain = 1 << max(6, rows.bit_length() - 3)
    concentration = settings.concentration * (1.0 + node_levels(emission.size)[:, None]) ** 2
    return Tree(pad_array(counts, (-(-rows // grain) * grain, emission.size)), concentration, np.ones(()))


class _Chains:
    def __init__(self, model: Mixture, data: SequenceBatch, settings: Settings, number: int) -> None:
        self._model, self._settings, self._calls = model, settings, 0
        self._tree = jax.device_put(_tree(model.emission, data.values[0], settings))  # type: ignore[arg-type]
        self._streams = variates.streams(settings.seed, 2, [number], settings.chains)
        self._state = self._scout(data)

    def _advance(self, state: State, conditional: bool, sweeps: int) -> tuple:
        self._calls += 1
        return jax.device_get(advance(conditional, self._tree, state, self._streams, self._calls, sweeps))

    def _scout(self, data: SequenceBatch) -> State:
        """The best ends of short unconditional runs from several starts. A chain that trails joins the leader."""
        model, chains, summary = self._model, self._settings.chains, Summary(data.values, self._model.states)
        count = chains * _SCOUTING_ROUNDS * (model.states - 1)
        thetas = create_starts(model, data, summary, compute_scaling(model.rules, summary), count, self._settings.seed)[
            0
        ]
        params, sides = model.structure.layout.unpack(thetas.T), branches(self._tree.counts.shape[1])
        left, right = np.log(sides[:, None] @ (params["probability"] + 1e-3))
        labels = np.zeros((len(self._tree.counts), count), np.int32)
        begun = State(np.log(params["weight"]), left - right, np.zeros(left.shape[1:]), labels)
        runs = [self._advance(in_lanes(begun, lanes), False, 2) for lanes in np.arange(count).reshape(-1, chains)]
        ends = jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *(state for state, _ in runs))
        scores = np.concatenate([records.log_likelihood[RECORDS // 2 :].mean(0) for _, records in runs])
        best = np.argsort(-scores)[:chains]
        return in_lanes(ends, np.where(scores[best] < scores[best[0]] - 10, best[0], best))

    def draw(self, count: int, sweeps: int) -> Run:
        parts = []
        for _ in range(-(-count // RECORDS)):
            self._state, records = self._advance(self._state, self._settings.conditional, sweeps)
            parts.append(records)
        weight, probability, members, log_likelihood = (np.moveaxis(part[:count], -1, 0) for part in concatenate(parts))
        theta = np.concatenate([weight, probability.reshape(*log_likelihood.shape, -1)], axis=2)
        return Run(theta, weight, members, log_likelihood, np.zeros(log_likelihood.shape, bool), np.zeros(0))


def sample_tree(series: Dataset, settings: Settings, number: int = 0) -> Posterior:
    """One data set's posterior. `number` keys its randomness."""
    model, data = bind(settings.model, series)
    draws = settings.draws or max(250, _TOTAL_DRAWS // settings.chains)
    whole_number("draws x chains x parameters", draws * settings.chains * model.structure.layout.size, 0, MAX_NUMBERS)
    with eager_float64():
        chains = _Chains(model, data, settings, number)
        chains.draw(-(-settings.warmup // _SWEEPS[0]), _SWEEPS[0])
        # Unless the draws are given, a run that has not converged counts as warm-up for one twice as long.
        for sweeps in _SWEEPS:
            run = chains.draw(draws, sweeps)
            if settings.draws or not diagnose(model.structure, run).faults:
                break
    depth, rule = model.emission.size.bit_length() - 1, ", given the partition" if settings.conditional else ""  # type: ignore[attr-defined]
    prior = {"weight": "symmetric(1)", "probability": f"PolyaTree({depth}, {settings.concentration:g}){rule}"}
    schedule = {"sampler": "auto", "chains": settings.chains, "rungs": 1, "warmup": settings.warmup, "sweeps": sweeps}
    schedule |= {"uses_nuts": False, "seed": settings.seed}
    return Posterior(model, data, run, prior, schedule, False, True, series)


def sample_polya_tree(
    data: Any,
    states: int = 2,
    *,
    column: Any = None,
    depth: int | None = None,
    concentration: float = Settings.concentration,
    conditional: bool = Settings.conditional,
    order_by: str | None = None,
    chains: int = Settings.chains,
    draws: int | None = None,
    warmup: int = Settings.warmup,
    seed: int = 0,
) -> Any:
    """The posterior of a mixture of three or more measurements, which share an unknown density within each state.

    The pooled quantiles cut the values into `2 ** depth` leaves. At a node of level m, counted from zero, each state
    goes left with a probability from Beta(a, a), where `a = concentration * (m + 1) ** 2`. Weights are uniform.

    Args:
        data: An array with a row for each individual, or a frame with a list of columns, which gives a `Posterior` of
            `Mixture(Repeated(Histogram()))`. An array with a leading axis of data sets gives a list of them.
        depth: By default 3 for two states, and one more each time the states double.
        conditional: Whether the likelihood allows for the partition's having been taken from the data.
        order_by: An expression that orders the states. The default is the mean leaf.
        draws: For each chain. By default 2,000 in all, from a run that is doubled up to four times to converge.
        warmup: Sweeps before the draws.

    Raises:
        InputError: If the data cannot identify the model. A run that does not converge warns and returns.
    """
    settings = Settings(states, depth, concentration, conditional, order_by, chains, draws, warmup, seed)
    if is_table(data, 1):
        return map_parallel(lambda each: sample_tree(each[1], settings, each[0]), list(enumerate(as_datasets(data, 1))))
    posterior = sample_tree(as_series(data, column), settings)
    if not posterior.converged:
        warnings.warn(posterior.notes[0], stacklevel=2)
    return posterior
