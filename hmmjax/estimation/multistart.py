"""The search for each data set's maximum, as one state machine per data set.

Each round gives every unfinished data set its next jobs, solves them together, and chooses the next stage. The code
runs in NumPy around the compiled optimizer, or as part of one compiled program. A data set's decisions depend only on
its own results.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hmmjax.estimation.boundaries import has_collapsed, project_onto_bounds, release_false_bounds
from hmmjax.estimation.constrained_optimizer import ConstrainedOptimizer
from hmmjax.estimation.penalties import MIN_VARIANCE_PENALTY_WEIGHT, VARIANCE_PENALTY_WEIGHT
from hmmjax.estimation.start_schedule import StartSchedule, count_agreeing_starts, get_next_start_count
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.line_search import Status
from hmmjax.optimization.packing import Packing, pack_tree
from hmmjax.runtime.arrays import AnyArray, get_namespace, run_while, select_rows

SCREENING_TOLERANCE = 1e-4
_MAX_RELEASE_COUNT = 4


class Stage(IntEnum):
    """What a data set's next jobs do."""

    SCREEN = 0
    """Run starts to a loose tolerance, under the variance penalty."""
    REFINE = 1
    """Run `origin` to the full tolerance."""
    RELEASE = 2
    """Restart `current` from inside a bound that is not a maximum."""
    PROJECT = 3
    """Fix the parameters of `current` that are almost at a bound."""
    DONE = 4


class _Phase(IntEnum):
    """Which refinement is under way. The second and third follow only if a scale parameter collapses in the first."""

    UNPENALIZED = 0
    PENALIZED = 1
    UNPENALIZED_AGAIN = 2
    GIVEN = 3
    """That of a caller's job, with its own penalty weight and without projection."""


class SearchState(NamedTuple):
    """Each array has a leading axis of data sets. Jobs are packed into rows."""

    stage: AnyArray
    phase: AnyArray
    release_count: AnyArray
    origin: AnyArray
    """The job from which the refinement starts: at first, the best screened one."""
    current: AnyArray
    objectives: AnyArray
    """The screened objective of each start; infinite if the start failed or has not run."""
    tried_count: AnyArray
    requested_count: AnyArray
    has_underflow: AnyArray
    """Whether a job ended with an inexact likelihood, so that the search must be repeated in log space."""


class SearchResult(NamedTuple):
    """Each array has a leading axis of data sets."""

    theta: AnyArray
    log_likelihood: AnyArray
    """Without the term that depends on the data alone."""
    variance_penalty: AnyArray
    """NaN unless the fit had to stay penalized."""
    occupancy: AnyArray
    status: AnyArray
    evaluations: AnyArray
    tried_count: AnyArray
    agreeing_count: AnyArray
    has_underflow: AnyArray


type Solver = Callable[[Jobs, AnyArray, AnyArray, AnyArray], Jobs]
"""Maps jobs, their stages, their tolerances and their evaluation limits to the solved jobs."""


def get_screening_limit(parameter_count: int, base_limit: int = 300) -> int:
    """Return the number of evaluations after which the screening of a start ends."""
    return base_limit + base_limit // 60 * parameter_count


def get_screened_objectives(jobs: Jobs) -> AnyArray:
    """Return each job's objective, or infinity if it has failed."""
    xp, value = get_namespace(jobs), jobs.progress.accepted.value
    return xp.where(xp.isfinite(value) & (jobs.progress.status != Status.INFEASIBLE), value, xp.inf)


class Search:
    """The stages of the search.

    Args:
        optimizer: The model and its data sets.
        tolerance: That of the stages after screening.
        solver: Replaces `optimizer.solve`, for problems that gain from EM steps or from pruning starts.
        slot_count: The number of jobs in a round, which a compiled program must fix. By default, all that are pending.
    """

    def __init__(
        self,
        optimizer: ConstrainedOptimizer,
        tolerance: AnyArray,
        solver: Solver | None = None,
        slot_count: int | None = None,
    ) -> None:
        self._optimizer, self._tolerance, self._slot_count = optimizer, tolerance, slot_count
        self._solver = solver or (lambda jobs, _, *limits: optimizer.solve(jobs, *limits))

    def run_starts(
        self, starts: AnyArray, schedule: StartSchedule, variance_weight: AnyArray, is_active: AnyArray = True
    ) -> SearchResult:
        """Search from `starts`, of shape (data sets, starts, parameters), on the data sets for which `is_active`.

        `variance_weight` is that of the variance penalty during screening.
        """
        xp, (dataset_count, start_count, _) = get_namespace(starts), starts.shape
        jobs = self._optimizer.create_jobs(starts[:, 0], xp.arange(dataset_count), variance_weight)
        self._starts, self._schedule, self._variance_weight = starts, schedule, variance_weight
        stage = xp.where(is_active, xp.where(schedule.max_count > 1, Stage.SCREEN, Stage.REFINE), Stage.DONE)
        state = self._run(jobs, stage, _Phase.UNPENALIZED, start_count, schedule.first_count)
        agreeing_count = xp.where(schedule.max_count > 1, count_agreeing_starts(state.objectives), 1)
        jobs = self._packing.unpack(state.current)
        report, is_penalized = (
            jobs.progress.accepted.report,
            jobs.settings.variance_weight > MIN_VARIANCE_PENALTY_WEIGHT,
        )
        return SearchResult(
            self._optimizer.compute_thetas(jobs),
            report.log_likelihood,
            xp.where(is_penalized, report.variance_penalty, xp.nan),
            report.occupancy.total,
            jobs.progress.status,
            jobs.progress.evaluations,
            state.requested_count,
            agreeing_count,
            state.has_underflow,
        )

    def refine_jobs(self, jobs: Jobs) -> Jobs:
        """Return `jobs` at their maxima, with their own penalty weights and with false bounds released."""
        self._variance_weight = MIN_VARIANCE_PENALTY_WEIGHT
        state = self._run(jobs, Stage.REFINE, _Phase.GIVEN, 1, 1)
        return self._packing.unpack(state.current)

    def _run(self, jobs: Jobs, stage: AnyArray, phase: _Phase, start_count: int, first_count: AnyArray) -> SearchState:
        xp, count = get_namespace(jobs), len(jobs.dataset)
        self._packing, packed, zeros = Packing.from_tree(jobs), pack_tree(jobs), xp.zeros(count, int)
        objectives = xp.full((count, start_count), xp.inf)
        state = SearchState(
            zeros + stage, zeros + phase, zeros, packed, packed, objectives, zeros, zeros + first_count, zeros > 0
        )
        return run_while(lambda state: (state.stage != Stage.DONE).any(), self._run_round, state)

    @staticmethod
    def _may_run(state: SearchState, stage: Stage) -> bool:
        """Return whether the code of `stage` is needed. A compiled program knows only the number of starts."""
        if get_namespace(state) is np:
            return bool((state.stage == stage).any())
        return stage != Stage.SCREEN or state.objectives.shape[1] > 1

    def _run_round(self, state: SearchState) -> SearchState:
        xp = get_namespace(state)
        demand = xp.where(
            state.stage == Stage.SCREEN, state.requested_count - state.tried_count, state.stage != Stage.DONE
        )
        ends = xp.cumsum(demand)
        offsets, slots = ends - demand, xp.arange(self._slot_count or ends[-1])
        granted = xp.clip(len(slots) - offsets, 0, demand)
        owners = xp.minimum(xp.searchsorted(ends, slots, side="right"), len(demand) - 1).astype(int)
        stage = xp.where(slots < ends[-1], state.stage[owners], Stage.DONE)

        jobs = self._create_jobs(state, owners, stage, slots - offsets[owners])
        is_screened = stage == Stage.SCREEN
        tolerance = xp.where(is_screened, SCREENING_TOLERANCE, self._tolerance)
        limit = xp.where(is_screened, get_screening_limit(self._optimizer.structure.layout.size), xp.inf)
        jobs = self._solver(jobs, stage, tolerance, limit)

        packed, has_underflow = pack_tree(jobs), jobs.progress.accepted.report.has_underflow
        underflow_counts = xp.concatenate([xp.zeros(1, int), xp.cumsum(has_underflow)])
        first, last = xp.minimum(offsets, len(slots)), xp.minimum(ends, len(slots))
        has_underflow = state.has_underflow | (underflow_counts[last] > underflow_counts[first])
        is_refined = (granted > 0) & (state.stage != Stage.SCREEN)
        if self._may_run(state, Stage.SCREEN):
            state = self._record_screening(state, packed, get_screened_objectives(jobs), offsets, granted)
        if xp is not np or is_refined.any():
            state = self._record_refinement(state, packed[xp.minimum(offsets, len(slots) - 1)], is_refined)
        return state._replace(has_underflow=has_underflow, stage=xp.where(has_underflow, Stage.DONE, state.stage))

    def _create_jobs(self, state: SearchState, owners: AnyArray, stage: AnyArray, rank: AnyArray) -> Jobs:
        """Return each slot's job. `owners` are the slots' rows of `state`, and `rank` counts each owner's slots."""
        xp, optimizer, phase = get_namespace(state), self._optimizer, state.phase[owners]
        jobs = self._packing.unpack(select_rows(state.stage == Stage.REFINE, state.origin, state.current)[owners])
        if self._may_run(state, Stage.RELEASE):
            point = release_false_bounds(optimizer, jobs)[0].progress.point
            point = select_rows(stage == Stage.RELEASE, point, jobs.progress.point)
            jobs = jobs._replace(progress=jobs.progress._replace(point=point))
        settings = jobs.settings
        if self._may_run(state, Stage.PROJECT):
            scaling = project_onto_bounds(optimizer, jobs)[0].settings.scaling
            settings = settings._replace(scaling=select_rows(stage == Stage.PROJECT, scaling, settings.scaling))
        weight = xp.where(phase == _Phase.PENALIZED, VARIANCE_PENALTY_WEIGHT, MIN_VARIANCE_PENALTY_WEIGHT)
        weight = xp.where((stage == Stage.REFINE) & (phase != _Phase.GIVEN), weight, settings.variance_weight)
        jobs = optimizer.resume_jobs(jobs._replace(settings=settings._replace(variance_weight=weight)))
        if self._may_run(state, Stage.SCREEN):
            index = xp.minimum(state.tried_count[owners] + rank, self._starts.shape[1] - 1)
            started = optimizer.create_jobs(self._starts[owners, index], owners, self._variance_weight)
            jobs = self._packing.unpack(select_rows(stage == Stage.SCREEN, pack_tree(started), pack_tree(jobs)))
        status = xp.where(stage == Stage.DONE, Status.CONVERGED, jobs.progress.status)
        return jobs._replace(progress=jobs.progress._replace(status=status))

    def _record_screening(
        self, state: SearchState, packed: AnyArray, values: AnyArray, offsets: AnyArray, granted: AnyArray
    ) -> SearchState:
        xp, last_slot = get_namespace(state), len(values) - 1
        granted = xp.where(state.stage == Stage.SCREEN, granted, 0)
        rank = xp.arange(state.objectives.shape[1]) - state.tried_count[:, None]
        is_new = (rank >= 0) & (rank < granted[:, None])
        objectives = xp.where(is_new, values[xp.clip(offsets[:, None] + rank, 0, last_slot)], state.objectives)
        best_rank = objectives.argmin(1) - state.tried_count
        is_improved = (granted > 0) & (best_rank >= 0)
        origin = select_rows(is_improved, packed[xp.clip(offsets + best_rank, 0, last_slot)], state.origin)

        tried_count = state.tried_count + granted
        is_complete = (granted > 0) & (tried_count == state.requested_count)
        next_count = get_next_start_count(
            self._schedule, self._optimizer, self._packing.unpack(origin), objectives, tried_count
        )
        return state._replace(
            stage=xp.where(is_complete & (next_count == tried_count), Stage.REFINE, state.stage),
            origin=origin,
            objectives=objectives,
            tried_count=tried_count,
            requested_count=xp.where(is_complete, next_count, state.requested_count),
        )

    def _record_refinement(self, state: SearchState, solved: AnyArray, is_solved: AnyArray) -> SearchState:
        xp, optimizer, unpack = get_namespace(state), self._optimizer, self._packing.unpack
        stage, phase = state.stage, state.phase
        trial, previous_value = unpack(solved).progress, unpack(state.current).progress.accepted.value
        allowance = xp.where(stage == Stage.RELEASE, -10 * self._tolerance, 1e-7) + 1e-14 * xp.abs(previous_value)
        is_better = (trial.status == Status.CONVERGED) & (trial.accepted.value <= previous_value + allowance)
        current = select_rows(is_solved & ((stage == Stage.REFINE) | is_better), solved, state.current)
        release_count = xp.where(
            stage == Stage.REFINE, 0, xp.where(is_better, state.release_count + 1, _MAX_RELEASE_COUNT)
        )

        jobs, is_refining = unpack(current), is_solved & (stage != Stage.PROJECT)
        needs_release = is_refining & (release_count < _MAX_RELEASE_COUNT) & release_false_bounds(optimizer, jobs)[1]
        ends_phase = is_refining & ~needs_release
        is_collapsed = ends_phase & (self._variance_weight == VARIANCE_PENALTY_WEIGHT)
        is_collapsed &= has_collapsed(optimizer, unpack(state.origin), jobs)
        ends_penalized = ends_phase & (phase == _Phase.PENALIZED)
        begins_phase = ends_penalized | (is_collapsed & (phase == _Phase.UNPENALIZED))
        origin = select_rows(ends_penalized, current, state.origin)
        current = select_rows(is_collapsed & (phase == _Phase.UNPENALIZED_AGAIN), origin, current)
        needs_projection = ends_phase & (phase != _Phase.GIVEN) & project_onto_bounds(optimizer, unpack(current))[1]

        next_stage = xp.where(begins_phase, Stage.REFINE, xp.where(needs_projection, Stage.PROJECT, Stage.DONE))
        return state._replace(
            stage=xp.where(is_solved, xp.where(needs_release, Stage.RELEASE, next_stage), stage),
            phase=phase + begins_phase,
            release_count=xp.where(is_solved, release_count, state.release_count),
            origin=origin,
            current=current,
        )
