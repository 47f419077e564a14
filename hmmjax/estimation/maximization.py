"""From a resolved model and a batch of data sets to their maximum-likelihood estimates.

Fits, refits, bootstraps and studies all call `maximize_likelihood`. A large batch runs as compiled programs from its
starts to its estimates. A small one runs the same stages in NumPy around the compiled optimizer, which compiles sooner.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.admissibility import classify_datasets
from hmmjax.estimation.compiled_search import (
    SearchInputs,
    SearchSettings,
    create_start_settings,
    has_traceable_starts,
    prepare_on_device,
    search_on_device,
)
from hmmjax.estimation.constrained_optimizer import compile_constraints
from hmmjax.estimation.coordinates import find_unmet_equalities
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.initialization import combine_starts, draw_start_template
from hmmjax.estimation.large_problems import can_screen_on_subsample, screen_on_subsample, solve_with_pruning
from hmmjax.estimation.multistart import Search, SearchResult
from hmmjax.estimation.options import FitOptions, get_base_start_count, get_max_start_count
from hmmjax.estimation.penalties import get_screening_variance_weight
from hmmjax.estimation.start_schedule import StartSchedule, create_adaptive_schedule, create_fixed_schedule
from hmmjax.inference.likelihood import total_log_base
from hmmjax.inference.windows import has_windows
from hmmjax.kernels.tiling import (
    get_compiled_widths,
    get_max_compiled_batch,
    is_large_batch,
    load_batch,
    map_length_groups,
    round_up_length,
    split_large_batch,
)
from hmmjax.models.model import Model
from hmmjax.optimization.batched_optimizer import get_max_dataset_count
from hmmjax.optimization.line_search import Status
from hmmjax.optimization.step_rules import get_default_rule, is_dense
from hmmjax.runtime.arrays import assign, concatenate, pad_array, take
from hmmjax.runtime.devices import get_max_item_count, select_device
from hmmjax.runtime.threads import map_parallel, split_evenly


class OptimizationResult(NamedTuple):
    """One row for each data set."""

    theta: np.ndarray
    log_likelihood: np.ndarray
    penalty: np.ndarray
    """The variance penalty at the estimate, if the fit had to stay penalized; otherwise NaN."""
    occupancy: np.ndarray
    status: np.ndarray
    iterations: np.ndarray
    starts_tried: np.ndarray
    starts_at_best: np.ndarray


def _create_failed_result(model: Model, status: np.ndarray) -> OptimizationResult:
    shapes = (model.structure.layout.size,), (), (), (model.states,)
    estimates = (np.full((len(status), *shape), np.nan) for shape in shapes)
    return OptimizationResult(*estimates, status, *(np.zeros(len(status), int) for _ in range(3)))  # type: ignore[call-arg]


def _count_unobserved_known_states(data: SequenceBatch, state_count: int) -> np.ndarray | float:
    """Return each state's time steps that are known to be in it and have no observation, which the objective skips."""
    if data.design is None or data.design.excluded is None:
        return 0.0
    possible = np.where(data.missing, ~data.design.excluded & (1 << state_count) - 1, 0)
    return np.stack([(possible == 1 << state).sum(1) * (state_count > 1) for state in range(state_count)], axis=1)


def _create_result(
    model: Model, data: SequenceBatch, search_result: SearchResult, log_base: np.ndarray
) -> OptimizationResult:
    """Return `search_result` with the states in the model's order, and NaN where there is no estimate."""
    rules, layout, thetas = model.rules, model.structure.layout, search_result.theta
    if find_unmet_equalities(rules):
        thetas = np.where(thetas == 0, 0.0, np.clip(rules.elimination.complete(thetas), *layout.bounds))
    order = rules.sorting(thetas) if rules.is_symmetric else np.indices(search_result.occupancy.shape)[1]
    result = OptimizationResult(
        np.take_along_axis(thetas, layout.permutation(order), 1),
        search_result.log_likelihood + log_base,
        search_result.variance_penalty.copy(),
        np.take_along_axis(search_result.occupancy + _count_unobserved_known_states(data, model.states), order, 1),
        search_result.status.copy(),
        search_result.evaluations.copy(),
        search_result.tried_count.copy(),
        search_result.agreeing_count.copy(),
    )
    has_failed = ~np.isin(search_result.status, (Status.CONVERGED, Status.ITERATION_LIMIT, Status.STALLED))
    assign(result, has_failed, _create_failed_result(model, search_result.status[has_failed]))
    return result


def _create_schedule(
    model: Model, length: int, options: FitOptions, given_count: int
) -> tuple[StartSchedule, int, bool]:
    """Return the schedule, the number of random starts to make, and whether to add the skewed starts."""
    if options.starts is not None:
        return create_fixed_schedule(options.starts + given_count), max(1, options.starts), False
    schedule = create_adaptive_schedule(model, length, given_count)
    random_count = get_max_start_count(model, length)
    return schedule, random_count, bool(schedule.max_count > random_count + given_count)


def _search_on_host(model: Model, data: SequenceBatch, options: FitOptions, given: np.ndarray) -> OptimizationResult:
    data = data.materialize()
    result = _create_failed_result(model, classify_datasets(model, data))
    if not (is_admissible := result.status == Status.RUNNING).any():
        return result
    data, given = (data, given) if is_admissible.all() else take((data, given), is_admissible)
    data = data._replace(values=model.emission.canonical(data.values))
    length, given_count = data.values.shape[1], given.shape[1]
    problem = HostProblem(model, data, options)
    base_count = get_base_start_count(model, length) if options.starts is None else options.starts
    if base_count > 2 and can_screen_on_subsample(problem):
        automatic = screen_on_subsample(problem, problem.create_starts(base_count))
        schedule = create_fixed_schedule(automatic.shape[1] + given_count)
    else:
        schedule, random_count, with_skewed = _create_schedule(model, length, options, given_count)
        automatic = problem.create_starts(random_count, with_skewed)
    starts = combine_starts(given, given_count, automatic, int(schedule.max_count))
    search = Search(problem.optimizer, options.tolerance, partial(solve_with_pruning, problem))
    search_result = search.run_starts(starts, schedule, get_screening_variance_weight(model.rules))
    assign(
        result, is_admissible, _create_result(model, data, search_result, total_log_base(model.emission, data.values))
    )
    return result


def _search_compiled(
    capacity: int, step_count: int, model: Model, data: SequenceBatch, options: FitOptions, given: np.ndarray
) -> OptimizationResult:
    structure, (dataset_count, length), given_count = model.structure, data.values.shape[:2], given.shape[1]
    schedule, random_count, with_skewed = _create_schedule(model, length, options, given_count)
    # There is always room for one given start, so that a null fit shares the programs of its alternative.
    required_count = int(schedule.max_count) + (given_count == 0)
    start_capacity = 1 if schedule.max_count == 1 else 4 if required_count <= 4 else -(-required_count // 32) * 32
    rows = load_batch(data, capacity)
    inputs: SearchInputs = prepare_on_device(
        structure,
        start_capacity,
        step_count,
        create_start_settings(model, draw_start_template(model, random_count, options.seed, with_skewed)),
        rows.values,
        pad_array(data.lengths, (capacity,)),
        pad_array(data.sequences, (capacity,)),
        pad_array(given, (capacity, max(1, given_count), given.shape[2])),
        np.int64(given_count),
    )
    scalars = np.array([get_screening_variance_weight(model.rules), options.tolerance, options.max_iterations])
    settings = SearchSettings(compile_constraints(model.rules), schedule, *scalars)
    rule = options.optimiser or get_default_rule(structure.layout.size)
    widths = get_compiled_widths(capacity * min(start_capacity, 2), length, structure.states)
    outputs = search_on_device(structure, rule, widths, settings, inputs, rows), inputs.status, inputs.log_base
    search_result, status, log_base = take(jax.device_get(outputs), slice(dataset_count))
    search_result = search_result._replace(status=np.where(status == Status.RUNNING, search_result.status, status))
    result = _create_result(model, data, search_result, log_base)
    # Log space is rarely needed, so only the host path has it, and compiles it on demand.
    if len(inexact := np.flatnonzero(search_result.has_underflow)):
        assign(result, inexact, _maximize_group(model, take(data, inexact), options, given[inexact], False))
    return result


def _maximize_group(
    model: Model, data: SequenceBatch, options: FitOptions, given: np.ndarray, may_compile: bool = True
) -> OptimizationResult:
    """Fit data sets of similar lengths, in parts that the workers share."""
    structure, size, (count, length) = model.structure, model.structure.layout.size, data.values.shape[:2]
    start_count = int(_create_schedule(model, length, options, given.shape[1])[0].max_count)
    with select_device(count * length * structure.hidden):
        may_compile &= is_large_batch(data) and is_dense(size) and not has_windows(structure, length)
        if may_compile and has_traceable_starts(structure):
            parts, capacity = split_large_batch(data, get_max_compiled_batch(length, structure.states, start_count))
            search: Callable[..., OptimizationResult] = partial(_search_compiled, capacity, round_up_length(length))
        else:
            table_length = length * (2 if structure.needs_only_frequencies else 1)
            max_count = get_max_item_count(start_count * (min(size, 150) + 30) * size)
            max_count = min(max_count, get_max_dataset_count(table_length, data.width))
            search = _search_on_host
            parts = split_evenly(count, max_count, -(-32 // min(start_count, options.starts or 4)))
        return concatenate(map_parallel(lambda part: search(model, take(data, part), options, given[part]), parts))


def maximize_likelihood(
    model: Model, data: SequenceBatch, options: FitOptions, given: np.ndarray | None = None
) -> OptimizationResult:
    """Fit `model` to each data set. A data set's result does not depend on the others.

    Args:
        model: A resolved model.
        data: The data sets. They are grouped by length, so a long one does not slow the others.
        options: The settings of the search.
        given: Starts to run besides the automatic ones, of shape (data sets, starts, parameters). NaN takes the value
            of the first automatic start.
    """
    starts = np.zeros((len(data.values), 0, model.structure.layout.size)) if given is None else given
    return map_length_groups(lambda rows, group: _maximize_group(model, group, options, starts[rows]), data)
