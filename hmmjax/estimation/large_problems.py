"""Shortcuts for long series and large models, on which a start in a poor mode can use thousands of costly passes."""

import numpy as np

from hmmjax.estimation import em
from hmmjax.estimation.admissibility import classify_datasets
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.multistart import SCREENING_TOLERANCE, Stage, get_screened_objectives, get_screening_limit
from hmmjax.estimation.penalties import get_screening_variance_weight
from hmmjax.estimation.start_schedule import MODE_TOLERANCE
from hmmjax.models.parameters import Support
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.line_search import Status
from hmmjax.optimization.step_rules import is_dense
from hmmjax.runtime.arrays import take

_EVALUATIONS_PER_ROUND = 10
# A start is pruned if, after this many more rounds at its current rate, it would still be this far behind.
_LOOKAHEAD_ROUNDS, _PRUNING_MARGIN = 50, 100.0
_BLOCK_COUNT, _LONG_BLOCK, _SHORT_BLOCK = 192, 128, 32
_SUBSAMPLE_MARGIN = 200.0  # in log-likelihood


def solve_with_pruning(
    problem: HostProblem, jobs: Jobs, stage: np.ndarray, tolerance: np.ndarray, limit: np.ndarray
) -> Jobs:
    """Solve a round of the search. On large problems, take EM steps first, and prune starts that fall far behind."""
    optimizer = problem.optimizer
    if (is_dense(optimizer.structure.layout.size) and not problem.has_windows) or optimizer.shared.is_constraint.any():
        return optimizer.solve(jobs, tolerance, limit)
    jobs = em.run_em(problem, jobs, np.flatnonzero(stage <= Stage.REFINE), tolerance)
    limit, is_screened = np.minimum(limit, optimizer.max_iterations), stage == Stage.SCREEN
    round_limit, previous = jobs.progress.evaluations + 1, np.full(len(stage), np.inf)
    while (was_running := jobs.progress.status == Status.RUNNING).any():
        jobs = optimizer.solve(jobs, tolerance, np.where(is_screened, np.minimum(round_limit, limit), limit))
        progress, best = jobs.progress, np.full(jobs.dataset.max() + 1, np.inf)
        value = progress.accepted.value.copy()
        np.fmin.at(best, jobs.dataset, value)
        with np.errstate(invalid="ignore"):
            is_pruned = value - _LOOKAHEAD_ROUNDS * (previous - value) > best[jobs.dataset] + _PRUNING_MARGIN
        is_paused = was_running & (progress.status == Status.ITERATION_LIMIT) & (progress.evaluations < limit)
        progress.status[is_paused & ~is_pruned] = Status.RUNNING
        round_limit, previous = round_limit + _EVALUATIONS_PER_ROUND, value
    return jobs


def can_screen_on_subsample(problem: HostProblem) -> bool:
    """Return whether the series are long, and evenly spaced blocks of them follow the same model."""
    elimination, layout = problem.model.rules.elimination, problem.model.structure.layout
    has_zeros = (elimination.fixed & (elimination.offset == 0) & layout.having(Support.SIMPLEX)).any()
    return problem.min_length > 2 * _BLOCK_COUNT * _LONG_BLOCK and not has_zeros and not problem.data.drives_moves


def _screen_on_blocks(problem: HostProblem, starts: np.ndarray, block_length: int, max_count: int) -> np.ndarray:
    """Return up to `max_count` best modes on a subsample, and the first start unless it led to the best."""
    data, model, (dataset_count, start_count, size) = problem.data, problem.model, starts.shape
    begins = np.linspace(0, np.maximum(data.lengths - block_length, 0), _BLOCK_COUNT).astype(int).T
    steps = (begins[..., None] + np.arange(block_length)).reshape(dataset_count, -1)
    sample = take(data._replace(lengths=None), (np.arange(dataset_count)[:, None], steps))
    sample = sample._replace(lengths=np.full(dataset_count, steps.shape[1]))
    if model.emission.lags:  # The first steps of a block must not condition on the block before.
        sample.values[:, block_length - 1 :: block_length] = np.nan
    if (classify_datasets(model, sample) != Status.RUNNING).any():
        return starts
    subproblem = HostProblem(model, sample, problem.options, is_approximate=True)
    datasets, weight = np.arange(dataset_count).repeat(start_count), get_screening_variance_weight(model.rules)
    jobs = subproblem.optimizer.create_jobs(starts.reshape(-1, size), datasets, weight)
    limit = get_screening_limit(size, 60 if block_length == _SHORT_BLOCK else 300)
    settings = (np.full(len(datasets), value) for value in (Stage.SCREEN, SCREENING_TOLERANCE, limit))
    jobs = solve_with_pruning(subproblem, jobs, *settings)

    objectives = get_screened_objectives(jobs).reshape(dataset_count, start_count)
    order = np.argsort(objectives, axis=1)
    ranked = np.take_along_axis(objectives, order, 1)
    with np.errstate(invalid="ignore"):
        is_candidate = (np.diff(ranked, prepend=-np.inf) > MODE_TOLERANCE) & (
            ranked < ranked[:, :1] + _SUBSAMPLE_MARGIN
        )
    candidates = np.argsort(~is_candidate, axis=1, kind="stable")[:, : is_candidate.sum(1).max().clip(1, max_count)]
    thetas = subproblem.optimizer.compute_thetas(jobs).reshape(starts.shape)
    modes = np.take_along_axis(thetas, np.take_along_axis(order, candidates, 1)[..., None], 1)
    first = starts[:, : int(not (objectives[:, 0] <= ranked[:, 0] + MODE_TOLERANCE).all())]
    return np.concatenate([first, np.where(np.isfinite(modes), modes, starts[:, :1])], axis=1)


def screen_on_subsample(problem: HostProblem, starts: np.ndarray) -> np.ndarray:
    """Return the few of `starts`, moved to their modes on a subsample, that are worth running on all the data."""
    if starts.shape[1] > 8 and 4 * problem.model.emission.lags < _SHORT_BLOCK:
        starts = _screen_on_blocks(problem, starts, _SHORT_BLOCK, max_count=8)
    return _screen_on_blocks(problem, starts, _LONG_BLOCK, max_count=3)
