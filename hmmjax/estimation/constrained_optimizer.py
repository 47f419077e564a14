"""Maximization under constraints, by an augmented Lagrangian. It runs in NumPy or inside a compiled program."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hmmjax.estimation.coordinates import (
    ParameterScaling,
    constrain_params,
    find_unmet_equalities,
    ties,
    unconstrain_params,
)
from hmmjax.estimation.objective import Report, untie_coordinates
from hmmjax.estimation.penalties import JobSettings, SharedSettings
from hmmjax.kernels.arithmetic import FEW_STATES
from hmmjax.kernels.forward_backward import Occupancy
from hmmjax.models.constraints import Constraints
from hmmjax.models.forms import Form
from hmmjax.models.parameters import Units
from hmmjax.models.quantities import compile_forms
from hmmjax.models.structure import Structure
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.optimization.line_search import Status, create_progress, resume_progress
from hmmjax.optimization.step_rules import StepRule
from hmmjax.runtime.arrays import AnyArray, get_namespace, run_if, run_while, take

_INITIAL_CONSTRAINT_WEIGHT = 30.0  # relative to the complete-data information
_MAX_MULTIPLIER_UPDATES = 25


class DatasetStatistics(NamedTuple):
    """What jobs take from their data set besides its observations. Each array has a leading axis of data sets."""

    scaling: ParameterScaling
    units: Units | None
    observation_count: AnyArray
    sequence_count: AnyArray
    relative_peak_density: AnyArray


@lru_cache(maxsize=256)
def compile_constraints(rules: Constraints, profiled: Sequence[Form] = ()) -> SharedSettings:
    """Return the constraints of `rules` as arrays, followed by a row for each `profiled` quantity."""
    relations = [*find_unmet_equalities(rules), *rules.others, *(rules.order if profiled else rules.ordering)]
    forms = [relation.form for relation in relations] + list(profiled)
    # Rows of zeros let a model and its hypotheses share one program.
    forms += [Form({})] * (-len(forms) % 8 if forms or rules.structure.states > FEW_STATES else 8)
    is_inequality = np.zeros(len(forms), bool)
    is_inequality[: len(relations)] = [not relation.is_equality for relation in relations]
    is_constraint = np.arange(len(forms)) < len(relations)
    return SharedSettings(compile_forms(forms, rules.structure), is_constraint, is_inequality, ties(rules))


class ConstrainedOptimizer(NamedTuple):
    """One model on a batch of data sets."""

    structure: Structure
    shared: SharedSettings
    statistics: DatasetStatistics
    rule: StepRule
    max_iterations: AnyArray
    minimize: Callable[[Jobs, AnyArray, AnyArray], Jobs]
    """Runs jobs with fixed multipliers, given their tolerances and evaluation limits."""

    def create_jobs(self, thetas: AnyArray, datasets: AnyArray, variance_weight: AnyArray) -> Jobs:
        """Return a job that starts at each row of `thetas`, on the data set with the corresponding index."""
        xp, statistics = get_namespace(thetas), take(self.statistics, datasets)
        count, state_count = len(thetas), self.structure.states
        occupancy = xp.repeat(statistics.observation_count[:, None] / state_count, state_count, axis=1)
        report = Report(
            xp.full(count, -xp.inf), xp.zeros(count), Occupancy(occupancy, 0 * occupancy), xp.zeros(count, bool)
        )
        zeros = xp.zeros((count, len(self.shared.is_constraint)))
        weights = xp.full(count, variance_weight, float)
        settings = JobSettings(
            statistics.scaling, statistics.units, 1.0 * statistics.sequence_count, weights, zeros, zeros
        )
        points = unconstrain_params(self.structure.layout, thetas, statistics.scaling)
        jobs = Jobs(create_progress(self.rule, points, report), settings, datasets)

        def compute_weights(_: AnyArray) -> AnyArray:
            return self.shared.is_constraint * _INITIAL_CONSTRAINT_WEIGHT / self.evaluate_expressions(jobs)[1] ** 2

        weights = run_if(self.shared.is_constraint.any(), compute_weights, 0 * zeros)
        return jobs._replace(settings=settings._replace(constraint_weight=weights))

    def get_coordinates(self, jobs: Jobs) -> AnyArray:
        """Return each job's coordinate of each parameter, tied or not."""
        return untie_coordinates(jobs.progress.point.T, self.shared).T

    def compute_thetas(self, jobs: Jobs) -> AnyArray:
        """Return each job's parameters on their natural scale."""
        with np.errstate(all="ignore"):
            return constrain_params(
                self.structure.layout, self.get_coordinates(jobs).T, jobs.settings.scaling.transposed
            )[0].T

    def evaluate_expressions(self, jobs: Jobs) -> tuple[AnyArray, AnyArray]:
        """Return the value of each constraint and profiled quantity, and its complete-data standard error."""
        xp, thetas, settings = get_namespace(jobs), self.compute_thetas(jobs), jobs.settings
        values, jacobians = self.shared.expressions.linearised(self.structure, thetas)
        occupancy = jobs.progress.accepted.report.occupancy.total
        scales = self.structure.scales(thetas, occupancy, settings.sequence_count, settings.units)
        with np.errstate(all="ignore"):
            errors = xp.sqrt(((jacobians * scales[:, None]) ** 2).sum(2))
        return values, xp.where((errors > 0) & (errors < xp.inf), errors, 1.0)

    def resume_jobs(self, jobs: Jobs, is_selected: AnyArray = True) -> Jobs:
        """Mark the selected jobs as running, after a change to their point or objective."""
        return jobs._replace(progress=resume_progress(jobs.progress, self.max_iterations, is_selected))

    def _update_multipliers(
        self, jobs: Jobs, previous_violation: AnyArray, was_running: AnyArray, tolerance: AnyArray, is_last: AnyArray
    ) -> tuple[Jobs, AnyArray]:
        xp, status = get_namespace(jobs), jobs.progress.status
        target, weight = jobs.settings.constraint_target, jobs.settings.constraint_weight
        values, errors = self.evaluate_expressions(jobs)
        shifted = xp.where(self.shared.is_inequality, xp.maximum(target - values, 0.0), target - values)
        violation = xp.where(self.shared.is_constraint, xp.abs(shifted - target) / errors, 0.0)
        has_stopped = was_running & ((status == Status.CONVERGED) | (status == Status.STALLED))
        is_violated = has_stopped & ~(violation.max(1) < 100 * tolerance)
        is_infeasible = is_violated & is_last & ~(violation.max(1) < 1e-5)
        is_resumed = is_violated & xp.logical_not(is_last)

        is_updated = is_resumed[:, None] & self.shared.is_constraint
        is_slow = (violation > previous_violation / 4) & (violation > 1e-5) & (weight * errors**2 < 1e9)
        growth = xp.where(is_updated & is_slow, 10.0, 1.0)
        jobs = Jobs(
            jobs.progress._replace(status=xp.where(is_infeasible, Status.INFEASIBLE, status)),
            jobs.settings._replace(
                constraint_target=xp.where(is_updated, shifted / growth, target), constraint_weight=weight * growth
            ),
            jobs.dataset,
        )
        return self.resume_jobs(jobs, is_resumed), violation

    def solve(self, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray = np.inf) -> Jobs:
        """Return `jobs` after each running one has reached a maximum that satisfies the constraints, or has failed."""
        xp = get_namespace(jobs)
        max_evaluations = xp.minimum(max_evaluations, self.max_iterations)

        def run_iteration(state: tuple[Jobs, AnyArray, AnyArray]) -> tuple[Jobs, AnyArray, AnyArray]:
            jobs, violation, iteration = state
            was_running, is_last = jobs.progress.status == Status.RUNNING, iteration == _MAX_MULTIPLIER_UPDATES
            jobs, violation = run_if(
                self.shared.is_constraint.any(),
                lambda state: self._update_multipliers(*state, was_running, tolerance, is_last),
                (self.minimize(jobs, tolerance, max_evaluations), violation),
            )
            return jobs, violation, iteration + 1

        initial = jobs, xp.full(jobs.settings.constraint_target.shape, xp.inf), xp.ones((), int)
        return run_while(lambda state: (state[0].progress.status == Status.RUNNING).any(), run_iteration, initial)[0]
