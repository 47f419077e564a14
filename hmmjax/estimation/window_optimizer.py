"""The optimizer for long series, where the batch elements and the cores share one evaluation."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.coordinates import constrain_params
from hmmjax.estimation.objective import DataTerms, PenalizedLikelihood, untie_coordinates
from hmmjax.inference.windows import Tile, Windows, joined_log_likelihood, window_plans
from hmmjax.kernels.tiling import get_tile_width
from hmmjax.models.structure import Structure
from hmmjax.optimization.batched_optimizer import BatchedOptimizer, Jobs
from hmmjax.optimization.line_search import Progress, Status, advance_progress
from hmmjax.optimization.step_rules import StepRule
from hmmjax.runtime.arrays import AnyArray, assign, take
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.threads import get_worker_count, map_parallel

_MAX_WINDOWED_JOBS = 40  # More fill a tile by themselves.

compute_data_terms = jit_compile(PenalizedLikelihood.compute_data_terms, static_argnums=0)


@partial(jit_compile, static_argnums=(0, 1))
def _advance_job(
    objective: PenalizedLikelihood,
    rule: StepRule,
    progress: Progress,
    settings: Any,
    shared: Any,
    data_terms: DataTerms,
    stopping_rule: Array,
) -> Progress:
    progress = jax.tree.map(lambda leaf: leaf[..., None], progress)
    trial = objective(progress.point + progress.step, settings, shared, data_terms)
    return take(advance_progress(rule, progress, trial, *stopping_rule), (..., 0))


class WindowedData:
    """One data set's windows on the device, at each level of overlap that is asked for."""

    def __init__(self, structure: Structure, data: SequenceBatch) -> None:
        self._structure, self._plans = structure, list(window_plans(structure, data))
        self._tiles: dict[int, list[Tile]] = {}

    def _get_tiles(self, level: int) -> tuple[Windows, list[Tile]]:
        windows = self._plans[level]
        if level not in self._tiles:
            self._tiles[level] = map_parallel(windows.tile, windows.tiles)
        return windows, self._tiles[level]

    def sum_data_terms(self, objective: PenalizedLikelihood, theta: np.ndarray, level: int) -> DataTerms:
        windows, tiles = self._get_tiles(level)
        parts = map_parallel(lambda tile: tile.net(partial(compute_data_terms, objective), theta), tiles)
        with np.errstate(invalid="ignore"):
            data_terms = jax.tree.map(lambda *leaves: np.sum(leaves, axis=0, dtype=leaves[0].dtype), *parts)
        # EM reads the gradient in the initial distribution as counts, to which each row of padding has added one.
        indices = self._structure.layout.indices
        data_terms.gradient[indices.get("initial", indices.get("weight", []))] -= windows.padding
        return data_terms

    def find_exact_level(self, theta: np.ndarray, min_level: int) -> int | None:
        """Return the lowest overlap level, from `min_level`, at which the windows agree; None if there is none."""
        for level in range(min_level, len(self._plans)):
            windows, tiles = self._get_tiles(level)
            if joined_log_likelihood(self._structure, theta, windows, tiles.__getitem__) is not None:
                return level
        return None


class WindowOptimizer:
    """Maximizes the windows' likelihood, which is a composite one until their agreement at the end shows it exact."""

    def __init__(
        self,
        structure: Structure,
        data: SequenceBatch,
        rows: SequenceBatch,
        rule: StepRule,
        is_approximate: bool,
    ) -> None:
        """`rows` are the data as a `BatchedOptimizer` takes them, which finishes what windows cannot.

        If the fit `is_approximate`, the composite likelihood is good enough.
        """
        self._structure, self._data, self._rows, self._rule = structure, data, rows, rule
        self.is_approximate = is_approximate
        members = (take(data, slice(row, row + 1)).trimmed() for row in range(len(data.values)))
        self.datasets = [WindowedData(structure, member) for member in members]

    def _maximize_job(
        self, objective: PenalizedLikelihood, shared: Any, jobs: Jobs, stopping_rule: np.ndarray, job: int
    ) -> None:
        data, progress = self.datasets[jobs.dataset[job]], take(jobs.progress, job)
        settings = jax.tree.map(lambda leaf: leaf[job, ..., None], jobs.settings)
        on_device = jax.device_put((settings, shared))

        def compute_theta(point: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return constrain_params(
                    self._structure.layout, untie_coordinates(point[:, None], shared), settings.scaling
                )[0]

        is_resumed = progress.evaluations > 0 and not self.is_approximate
        level = data.find_exact_level(compute_theta(progress.point), 0) if is_resumed else 0
        while level is not None:
            while progress.status == Status.RUNNING:
                data_terms = data.sum_data_terms(objective, compute_theta(progress.point + progress.step), level)
                progress = jax.tree.map(
                    np.asarray,
                    _advance_job(objective, self._rule, progress, *on_device, data_terms, stopping_rule[job]),
                )
            if self.is_approximate or progress.status == Status.ZERO_LIKELIHOOD:
                break
            if (required_level := data.find_exact_level(compute_theta(progress.point), level)) == level:
                break
            level, accepted = required_level, progress.accepted._replace(value=np.float64(np.inf))
            progress = progress._replace(accepted=accepted, step=0 * progress.step, status=np.int64(Status.RUNNING))
        assign(jobs.progress, job, progress)

    def minimize(
        self, objective: PenalizedLikelihood, shared: Any, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray
    ) -> Jobs:
        """Return `jobs` after each running one has converged, failed or reached `max_evaluations`."""
        jobs = jobs._replace(progress=jax.tree.map(np.array, jobs.progress))
        running = np.flatnonzero(jobs.progress.status == Status.RUNNING)
        stopping_rule = np.column_stack(np.broadcast_arrays(tolerance, max_evaluations, jobs.dataset)[:2])
        maximize = partial(self._maximize_job, objective, shared, jobs, stopping_rule)
        length, states = self._data.values.shape[1], self._structure.hidden
        fills_tiles = len(running) > _MAX_WINDOWED_JOBS and get_tile_width(len(running), length, states) > 1
        # A few jobs on a very long series finish sooner one after another, each on all the cores.
        is_sequential = length * states > 2**19 and len(running) < 4 * get_worker_count()
        for group in [] if fills_tiles or not len(running) else running[:, None] if is_sequential else [running]:
            map_parallel(maximize, list(group))
        if (jobs.progress.status == Status.RUNNING).any():
            return self._batched_optimizer.minimize(objective, shared, jobs, tolerance, max_evaluations)
        return jobs

    @cached_property
    def _batched_optimizer(self) -> BatchedOptimizer:
        return BatchedOptimizer(self._rows, self._structure.hidden, self._rule)
