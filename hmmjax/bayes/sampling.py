"""`sample_posterior`, `sample_overfitted` and `sample_many`."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from hmmjax.bayes.chains import HOTTEST, Chains, Schedule
from hmmjax.bayes.general import GeneralChains, general_problem, schedule_of
from hmmjax.bayes.notation import Prior
from hmmjax.bayes.posterior import Posterior
from hmmjax.bayes.priors import Problem, check_data, check_model, problem
from hmmjax.bayes.run import Run, diagnose, has_sweeps
from hmmjax.bayes.target import Target
from hmmjax.data.series import COLUMN_OPTIONS, SequenceBatch, pop_columns
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.estimation.bins import with_bins
from hmmjax.estimation.options import get_default_start_count
from hmmjax.inference.likelihood import total_log_base
from hmmjax.kernels.tiling import get_tile_width
from hmmjax.models.encoding import bind, bind_many, read
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import take
from hmmjax.runtime.devices import eager_float64, select_device
from hmmjax.runtime.threads import map_parallel

SAMPLERS = ("auto", "nuts", "gibbs")
MAX_NUMBERS = 5 * 10**8
"""The most that one data set's filter, or its draws, may hold."""

_TOTAL_DRAWS = 4000
_THINNINGS = (1, 2, 4)


@dataclass(frozen=True)
class Options:
    """The arguments of `sample_posterior` that say how to sample."""

    sampler: str = "auto"
    chains: int | None = None
    draws: int | None = None
    warmup: int = 300
    rungs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise unknown("sampler", self.sampler, SAMPLERS)
        limits = {"chains": (1, 4096), "draws": (4, 10**7), "warmup": (2, 10**7), "rungs": (1, 64), "seed": (0,)}
        for name, limit in limits.items():
            if getattr(self, name) is not None or name in ("warmup", "seed"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), *limit))
        if self.sampler == "nuts" and self.rungs not in (None, 1):
            raise InputError("Pure NUTS has no ladder. Leave out rungs, or use the default sampler.")

    def draws_of(self, schedule: Schedule) -> int:
        return self.draws or max(250, _TOTAL_DRAWS // schedule.chains)

    def _with_sweeps(self, target: Target) -> Schedule:
        blocks = target.chain_blocks.values()
        if self.sampler == "nuts" and any(len(block.concentration) > 1 for block in blocks):
            raise InputError("Pure NUTS cannot move between the parts of a mixture prior. Use the default sampler.")
        is_sparse = self.sampler != "nuts" and min(block.concentration.min() for block in blocks) < HOTTEST
        rungs = self.rungs or (8 if is_sparse else 1)
        chains = self.chains or (8 if rungs > 1 else 4)  # A ladder then fills the lanes of a tile.
        # A state's components are nearly unidentified, where NUTS crawls and conjugate draws do not.
        is_enough = target.structure.emission.has_components and len(target.conjugate) == len(target.emission_blocks)
        sampler = "gibbs" if self.sampler == "auto" and is_enough else self.sampler
        return Schedule(sampler, chains, rungs, self.warmup)

    def schedule(self, problem: Problem) -> Schedule:
        target, structure = problem.target, problem.target.structure
        is_swept, size = has_sweeps(structure), structure.layout.size
        schedule = (
            self._with_sweeps(target) if is_swept else schedule_of(self.sampler, self.chains, self.rungs, self.warmup)
        )
        sizes = {
            "steps x states x chains x rungs": len(target.values) * structure.hidden * schedule.chains * schedule.rungs,
            "draws x chains x parameters": self.draws_of(schedule) * schedule.chains * size,
            "chains x parameters x parameters": 0 if is_swept else schedule.chains * size**2,
        }
        for name, count in sizes.items():
            whole_number(name, count, 0, MAX_NUMBERS)
        return schedule


def _until_converged(chains: Chains, wanted: np.ndarray, structure: Structure, options: Options) -> dict[int, Run]:
    """Unless the draws are given, a run that has not converged counts as warm-up for one twice as long."""
    found: dict[int, Run] = {}
    pending = np.flatnonzero(wanted).tolist()
    for thinning in _THINNINGS[: 1 if options.draws else None]:
        if not pending:
            break
        runs = chains.draw(options.draws_of(chains.schedule), thinning)
        found |= {place: runs[place] for place in pending}
        if not all(np.isfinite(run.log_likelihood).all() for run in runs):
            raise InputError(
                "The sampler found no parameters under which the data are possible. Look for extreme values, "
                "and for fixed zeros that rule out an observation."
            )
        pending = [place for place in pending if not options.draws and diagnose(structure, runs[place]).faults]
    return found


def _run_tile(
    problems: list[Problem], numbers: list[int], schedule: Schedule, options: Options
) -> list[tuple[Run, bool]]:
    """Each data set's run, and whether it used NUTS."""
    structure = problems[0].target.structure
    chains = (Chains if has_sweeps(structure) else GeneralChains)(problems, numbers, schedule, options.seed)
    chains.begin()
    has_pilot = schedule.sampler == "auto" and schedule.rungs == 1
    is_easy = chains.mixes_by_sweeps() if has_pilot else np.zeros(len(problems), bool)
    runs = _until_converged(chains.without_nuts(), is_easy, structure, options)
    if not is_easy.all():
        chains.warm_up()
        runs |= _until_converged(chains, ~is_easy, structure, options)
    return [(runs[place], schedule.sampler != "gibbs" and not easy) for place, easy in enumerate(is_easy)]


def _tiles(problems: Sequence[Problem], options: Options) -> list[tuple[Schedule, list[int]]]:
    """The data sets that share a program, as many at a time as fill the lanes. The last one fills what is left."""
    groups = defaultdict(list)
    for index, each in enumerate(problems):
        groups[options.schedule(each), jax.tree.structure(each.target)].append(index)
    tiles = []
    for (schedule, _), members in groups.items():
        target, lanes = problems[members[0]].target, schedule.chains * schedule.rungs
        structure = target.structure
        width = (
            get_tile_width(len(members) * lanes, len(target.values), structure.hidden, structure.chain.varies_by_row)
            // lanes
        )
        width = max(1, width) if len(members) > 1 else 1
        members += members[-1:] * (-len(members) % width)
        tiles += [(schedule, members[start : start + width]) for start in range(0, len(members), width)]
    return tiles


def sample_batch(
    model: Model, data: SequenceBatch, prior: Prior, options: Options, *, overfitted: bool, numbers: Any = None
) -> list[Posterior]:
    """The posterior of each encoded data set. Its entry of `numbers`, by default its place, keys its randomness."""
    check_model(model)
    check_data(model, data)
    data = data.materialize()
    numbers = range(len(data.values)) if numbers is None else numbers
    start_count = max(options.chains or 8, get_default_start_count(model.states, data.values.shape[1]))
    datasets = [take(data, [index]) for index in range(len(data.values))]
    with eager_float64():
        build = problem if has_sweeps(model.structure) else general_problem
        problems = [build(model, each, prior, overfitted, start_count, options.seed) for each in datasets]
    if overfitted and not problems[0].is_exchangeable:
        raise InputError(
            "To count states, the constraints and the emission's prior must treat all states alike, as 'sd = 1' "
            "does. Use sample_posterior for a model that tells them apart."
        )

    def run(tile: tuple[Schedule, list[int]]) -> dict[int, Posterior]:
        schedule, members = tile
        runs = _run_tile(
            [problems[index] for index in members], [numbers[index] for index in members], schedule, options
        )
        found = {}
        for index, (run, uses_nuts) in zip(members, runs, strict=True):
            each, dataset = problems[index], datasets[index].trimmed()
            each.check_inequalities(model, run.theta)
            run = run._replace(log_likelihood=run.log_likelihood + total_log_base(model.emission, dataset.values))
            sampler = options.sampler if has_sweeps(model.structure) else schedule.sampler
            settings = asdict(schedule) | {"sampler": sampler, "uses_nuts": uses_nuts, "seed": options.seed}
            found[index] = Posterior(model, dataset, run, each.laws, settings, overfitted, each.is_exchangeable)
        return found

    with select_device(data.lengths.sum() * model.states * start_count):
        found = {index: each for part in map_parallel(run, _tiles(problems, options)) for index, each in part.items()}
    return [found[index] for index in range(len(datasets))]


def _sample_one(model: Model, data: Any, prior: Prior, overfitted: bool, arguments: dict[str, Any]) -> Posterior:
    columns = pop_columns(arguments)
    options, series = _options(arguments), read(model, data, **columns)
    model = with_bins(model, [series], options.seed)
    posterior = sample_batch(*bind(model, series), prior, options, overfitted=overfitted)[0].arranged_as(series)
    if not posterior.converged:
        warnings.warn(posterior.notes[0], stacklevel=3)
    return posterior


def _options(arguments: dict[str, Any]) -> Options:
    for name in arguments.keys() - asdict(Options()).keys():
        raise unknown("option", name, [*asdict(Options()), "prior", *COLUMN_OPTIONS])
    return Options(**arguments)


def sample_posterior(model: Model, data: Any, *, prior: Prior = None, **options: Any) -> Posterior:
    """Draw from the posterior of a model whose number of states is trusted.

    Args:
        data: As for `fit`, with its `column=`, `sequence=`, `time=` and `gaps=`.
        prior: Texts such as `"mean ~ Normal(0, 10)"`, a dict of texts or NumPyro distributions, or a preset's name.
            By default probabilities are uniform, and the emission's prior follows the data's scale.
        sampler: `"auto"` alternates NUTS with Gibbs sweeps, label swaps and tempering; `"gibbs"` and `"nuts"` are
            its two halves. Without a ladder, it leaves out NUTS if a pilot run shows that the sweeps mix well.
            With times, formulas, lags, several columns, known states or dwell times, NUTS runs alone.
        chains: 4 by default, or 8 with a ladder.
        draws: For each chain. By default 4,000 in all, from a run that is lengthened twice if it has not converged.
        warmup: Iterations before the draws.
        rungs: Of the tempering ladder; by default 8 if a concentration is below 0.1, and otherwise no ladder.
        seed: Fixes all randomness.

    Raises:
        InputError: If the data or the prior cannot be used. A run that does not converge warns and returns.
    """
    return _sample_one(model, data, prior, False, options)


def sample_overfitted(model: Model, data: Any, *, prior: Prior = None, **options: Any) -> Posterior:
    """Find the number of states: give the model more than it needs, under a prior that empties the extra ones.

    The arguments are those of `sample_posterior`. Summaries describe the draws with the most probable number of
    occupied states.
    """
    return _sample_one(model, data, prior, True, options)


def sample_many(
    model: Model, datasets: Any, *, overfitted: bool = False, prior: Prior = None, **options: Any
) -> list[Posterior]:
    """The posterior of each data set, with the data sets as lanes. `datasets` is as for `fit_many`.

    A run that does not converge gives no warning: look at each posterior's `converged`.
    """
    columns = pop_columns(options)
    model = with_bins(model, datasets, _options(options).seed, **columns)
    return sample_batch(*bind_many(model, datasets, **columns), prior, _options(options), overfitted=overfitted)
