"""The constrained optimizer as the host drives it: NumPy around the compiled loop, with a log-space fallback."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.constrained_optimizer import ConstrainedOptimizer, DatasetStatistics, compile_constraints
from hmmjax.estimation.coordinates import compute_scaling
from hmmjax.estimation.initialization import create_starts
from hmmjax.estimation.objective import PenalizedLikelihood, tabulate_frequencies
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.penalties import DEFAULT_PENALTIES, Penalty
from hmmjax.estimation.window_optimizer import WindowOptimizer
from hmmjax.inference.windows import has_windows
from hmmjax.kernels.arithmetic import LOGARITHMIC
from hmmjax.models.forms import Form
from hmmjax.models.model import Model
from hmmjax.optimization.batched_optimizer import BatchedOptimizer, Jobs
from hmmjax.optimization.line_search import Status, resume_progress
from hmmjax.optimization.step_rules import get_default_rule
from hmmjax.runtime.arrays import AnyArray


class HostProblem:
    """One model on a batch of admissible data sets in host memory.

    Args:
        model: A resolved model.
        data: The data sets.
        options: The step rule, seed and iteration limit.
        profiled: Quantities that get rows of their own in the constraint penalty, whose targets the caller sets.
        penalties: The terms of the objective besides the likelihood.
        is_approximate: Whether the composite likelihood of a long series' windows is accurate enough.
    """

    def __init__(
        self,
        model: Model,
        data: SequenceBatch,
        options: FitOptions,
        profiled: Sequence[Form] = (),
        penalties: tuple[Penalty, ...] = DEFAULT_PENALTIES,
        is_approximate: bool = False,
    ) -> None:
        data, structure = data.materialize(), model.structure
        self.model, self.data, self.options = model, data, options
        self.summary = model.emission.summarise(data, model.states)
        self.objective = PenalizedLikelihood(structure, penalties=penalties)
        units = structure.units(data)
        self.scaling = compute_scaling(model.rules, self.summary, units)
        statistics = DatasetStatistics(
            self.scaling, units, self.summary.count, data.sequences, self.summary.relative_peak_density
        )
        rule = options.optimiser or get_default_rule(structure.layout.size)
        shared = compile_constraints(model.rules, tuple(profiled))
        rows = tabulate_frequencies(self.summary) if structure.needs_only_frequencies else data
        self.min_length = int(min(rows.lengths.min(), data.lengths.min()))
        self.has_windows = has_windows(structure, self.min_length)
        self.minimizer = (
            WindowOptimizer(structure, data, rows, rule, is_approximate)
            if self.has_windows
            else BatchedOptimizer(rows, structure.hidden, rule)
        )
        self._optimizer_fields = structure, shared, statistics, rule, options.max_iterations

    @property
    def optimizer(self) -> ConstrainedOptimizer:
        return ConstrainedOptimizer(*self._optimizer_fields, self._minimize)

    def create_starts(self, start_count: int, with_skewed: bool = False) -> np.ndarray:
        """Return the automatic starts, with shape (data sets, starts, parameters)."""
        return create_starts(
            self.model, self.data, self.summary, self.scaling, start_count, self.options.seed, with_skewed
        )

    def _minimize(self, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray) -> Jobs:
        shared, was_running = self.optimizer.shared, jobs.progress.status == Status.RUNNING
        jobs = self.minimizer.minimize(self.objective, shared, jobs, tolerance, max_evaluations)
        if not (has_underflow := was_running & jobs.progress.accepted.report.has_underflow).any():
            return jobs
        # No evaluation limit applies to resuming, since the value must be exact even if no iterations are left.
        jobs = jobs._replace(progress=resume_progress(jobs.progress, np.inf, has_underflow))
        jobs = self.minimizer.minimize(
            replace(self.objective, arithmetic=LOGARITHMIC), shared, jobs, tolerance, max_evaluations
        )
        jobs.progress.accepted.report.has_underflow[:] = False
        return jobs
