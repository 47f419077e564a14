"""Penalised mixtures of regressions or autoregressions, climbed from the states of a smaller fit split in parts."""

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.penalties import DEFAULT_PENALTIES, MIN_VARIANCE_PENALTY_WEIGHT, MixtureWeightPenalty, Penalty
from hmmjax.hypotheses.order.components import FINAL, SCREENING
from hmmjax.inference.likelihood import total_log_base
from hmmjax.models.model import Model
from hmmjax.optimization.batched_optimizer import Jobs
from hmmjax.runtime.arrays import take


class Mixtures:
    """One mixture on a batch of data sets.

    Args:
        penalty: The constant of the penalty on the weights.
        spread: The weight of the penalty on each state's spread, and for each data set the spread at which it is zero.
    """

    def __init__(
        self, model: Model, data: SequenceBatch, penalty: float, spread: tuple[float, np.ndarray] | None = None
    ) -> None:
        penalties: tuple[Penalty, ...] = *DEFAULT_PENALTIES, MixtureWeightPenalty(penalty)
        self._problem = HostProblem(model, data, FitOptions(0, max_iterations=2000), penalties=penalties)
        self.model, self._optimizer = model, self._problem.optimizer
        self._weights, self._spread_weight = model.structure.layout.indices["weight"], MIN_VARIANCE_PENALTY_WEIGHT
        self._base = total_log_base(model.emission, data.values) + np.zeros(len(data.values))
        if spread is not None:
            self._spread_weight, self._problem.scaling.unit[:, model.structure.layout.spreads] = spread[0], spread[1]

    def usual_starts(self, count: int) -> np.ndarray:
        return self._problem.create_starts(count)

    def best(self, starts: np.ndarray, holds_weights: bool = False) -> Jobs:
        """From starts of shape (data sets, ..., ways, entries), the highest of each set of ways."""
        flat, ways = starts.reshape(-1, starts.shape[-1]), starts.shape[-2]
        jobs = self._optimizer.create_jobs(
            flat, np.arange(len(starts)).repeat(len(flat) // len(starts)), self._spread_weight
        )
        if holds_weights:
            self._hold(jobs, flat[:, self._weights])
        jobs = self._optimizer.solve(jobs, SCREENING)
        values = np.nan_to_num(jobs.progress.accepted.value, nan=np.inf).reshape(-1, ways)
        return self._finished(take(jobs, np.arange(len(values)) * ways + values.argmin(1)))

    def reweighted(self, jobs: Jobs, weights: np.ndarray) -> Jobs:
        """The same jobs, moved to the maximum with these weights."""
        self._hold(jobs, weights)
        return self._finished(jobs)

    def _hold(self, jobs: Jobs, weights: np.ndarray) -> None:
        jobs.settings.scaling.unit[:, self._weights], jobs.settings.scaling.origin[:, self._weights] = 0.0, weights

    def _finished(self, jobs: Jobs) -> Jobs:
        return self._optimizer.solve(self._optimizer.resume_jobs(jobs), FINAL)

    def thetas(self, jobs: Jobs) -> np.ndarray:
        return self._optimizer.compute_thetas(jobs)

    def weights(self, jobs: Jobs) -> np.ndarray:
        return self.thetas(jobs)[:, self._weights]

    def log_likelihood(self, jobs: Jobs) -> np.ndarray:
        """With the penalty on the spreads, and without that on the weights. NaN if every start failed."""
        report = jobs.progress.accepted.report
        found = report.log_likelihood - report.variance_penalty
        return np.where(np.isfinite(found), found + self._base[jobs.dataset], np.nan)
