"""A queue of minimizations, processed by a tile of batch elements that is refilled on the device."""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from hmmjax.data.series import SequenceBatch
from hmmjax.kernels.rows import Rows
from hmmjax.kernels.tiling import get_padded_length, get_straggler_count, get_tile_width, load_batch
from hmmjax.optimization.line_search import Evaluation, Progress, Status, advance_progress
from hmmjax.optimization.packing import Packing, pack_tree
from hmmjax.optimization.step_rules import StepRule
from hmmjax.runtime.arrays import AnyArray, get_namespace, pad_array
from hmmjax.runtime.compilation import jit_compile
from hmmjax.runtime.devices import get_max_item_count, is_cpu_selected
from hmmjax.runtime.threads import map_parallel, split_evenly

_JOBS_PER_SLOT = 16  # The queue capacity, relative to the tile width.


class Objective(Protocol):
    """A hashable function to minimize. All arrays except those of `shared` have a trailing batch axis."""

    def __call__(self, point: Array, settings: PyTree, shared: PyTree, rows: Rows, /) -> Evaluation: ...


class Jobs(NamedTuple):
    """Minimizations. Each array has a leading axis of jobs."""

    progress: Progress
    settings: PyTree
    dataset: AnyArray
    """The index of each job's data set."""


class _Program(NamedTuple):
    """The static arguments of the optimizer's loop."""

    objective: Objective
    rule: StepRule
    progress_packing: Packing
    task_packing: Packing
    """That of the read-only part of a job: its settings, data set, tolerance and evaluation limit."""


class _Tile(NamedTuple):
    queue: Array
    """Every job's packed progress. The last row receives the output of idle slots."""
    slots: Array
    """The queue row of each batch element."""
    next_position: Array
    rows: Rows
    datasets: Array
    """The data set that each batch element of `rows` holds."""


def _load_datasets(tile: _Tile, data: Rows, datasets: Array) -> Rows:
    """Return the tile's observations. A CPU copies only those of the slots whose data set has changed."""
    if not is_cpu_selected():
        return data.holding(jax.tree.map(lambda part: jnp.moveaxis(part[datasets], 0, -1), data.by_row))

    def load_slot(state: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        columns, loaded = state
        slot = jnp.argmax(loaded != datasets)
        columns = jax.tree.map(
            lambda old, part: lax.dynamic_update_index_in_dim(old, part[datasets[slot]], slot, old.ndim - 1),
            columns,
            data.by_row,
        )
        return columns, jnp.where(jnp.arange(len(datasets)) == slot, datasets, loaded)

    initial = tile.rows.by_row, tile.datasets
    return data.holding(lax.while_loop(lambda state: (state[1] != datasets).any(), load_slot, initial)[0])


def _process_queue(
    program: _Program,
    width: int,
    queue: Array,
    tasks: Array,
    pending: Array,
    straggler_count: Array,
    data: Rows,
    shared: PyTree,
) -> Array:
    """Advance the queue rows in `pending` until at most `straggler_count` are running, and return the queue.

    `pending` is padded with the index of the last queue row, and has at least one such entry.
    """
    idle_row = len(queue) - 1

    def advance_tile(tile: _Tile) -> _Tile:
        def load_rows(matrix: Array, packing: Packing) -> PyTree:
            return packing.unpack(lax.optimization_barrier(matrix.at[tile.slots].get(mode="promise_in_bounds").T), -1)

        progress = load_rows(tile.queue, program.progress_packing)
        settings, datasets, tolerance, max_evaluations = load_rows(tasks, program.task_packing)
        datasets = jnp.where(tile.slots == idle_row, jnp.maximum(tile.datasets, 0), datasets)
        rows = _load_datasets(tile, data, datasets)

        def advance_once(progress: Progress) -> Progress:
            trial = program.objective(progress.point + progress.step, settings, shared, rows)
            return advance_progress(program.rule, progress, trial, tolerance, max_evaluations)

        def is_active(progress: Progress) -> Array:
            return (progress.status == Status.RUNNING) & (tile.slots != idle_row)

        if is_cpu_selected():
            progress = advance_once(progress)
        else:  # Refilling costs an accelerator about as much as a pass, so it waits until many slots are free.
            threshold = jnp.maximum(straggler_count, (tile.slots != idle_row).sum() * 5 // 8)
            progress = lax.while_loop(
                lambda progress: is_active(progress).sum() > threshold,
                lambda old: jax.tree.map(partial(jnp.where, is_active(old)), advance_once(old), old),
                progress,
            )
        # The barriers keep the transpositions out of the arithmetic, which is then vectorized over the batch.
        packed = lax.optimization_barrier(pack_tree(lax.optimization_barrier(progress), -1))
        queue = tile.queue.at[tile.slots].set(packed.T, mode="promise_in_bounds")
        is_free = ~is_active(progress)
        claimed = pending.at[tile.next_position + jnp.cumsum(is_free) - 1].get(mode="clip")
        slots = jnp.where(is_free, claimed, tile.slots)
        return _Tile(queue, slots, tile.next_position + is_free.sum(), rows, datasets)

    empty = data.holding(jax.tree.map(lambda part: jnp.zeros((*part.shape[1:], width), part.dtype), data.by_row))
    tile = _Tile(queue, pending.at[jnp.arange(width)].get(mode="clip"), jnp.array(width), empty, jnp.full(width, -1))
    return lax.while_loop(lambda tile: (tile.slots != idle_row).sum() > straggler_count, advance_tile, tile).queue


_run_queue = jit_compile(_process_queue, static_argnums=(0, 1))


def _pack_jobs(
    objective: Objective, rule: StepRule, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray
) -> tuple[_Program, AnyArray, AnyArray]:
    xp, shape = get_namespace(jobs), jobs.dataset.shape
    tasks = jobs.settings, jobs.dataset, xp.full(shape, tolerance, float), xp.full(shape, max_evaluations, float)
    program = _Program(objective, rule, Packing.from_tree(jobs.progress), Packing.from_tree(tasks))
    return program, pack_tree(jobs.progress), pack_tree(tasks)


class TracedOptimizer(NamedTuple):
    """Runs jobs inside a compiled program, in tiles of decreasing `widths`. `data` has a leading axis of data sets."""

    data: Rows
    rule: StepRule
    widths: tuple[int, ...]

    def minimize(
        self, objective: Objective, shared: PyTree, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray
    ) -> Jobs:
        """Return `jobs` after each running one has converged, failed or reached `max_evaluations`."""
        program, *matrices = _pack_jobs(objective, self.rule, jobs, tolerance, max_evaluations)
        queue, tasks = (jnp.concatenate([matrix, matrix[:1]]) for matrix in matrices)
        job_count, progress = len(jobs.dataset), jobs.progress
        for width in self.widths:
            pending = jnp.sort(
                jnp.where(jnp.append(progress.status == Status.RUNNING, False), jnp.arange(job_count + 1), job_count)
            )
            straggler_count = jnp.array(0 if width == self.widths[-1] else get_straggler_count(width))
            queue = _process_queue(program, width, queue, tasks, pending, straggler_count, self.data, shared)
            progress = program.progress_packing.unpack(queue[:-1])
        return jobs._replace(progress=progress)


def get_max_dataset_count(length: int, column_count: int = 1) -> int:
    """Return how many data sets one `BatchedOptimizer` takes, if each time step holds `column_count` numbers."""
    floats_per_dataset = 16 * get_padded_length(length) * -(-column_count // 4)
    return min(_JOBS_PER_SLOT * get_tile_width(2**30, 1, 1), get_max_item_count(floats_per_dataset))


class BatchedOptimizer:
    """Runs jobs from the host. Its shapes are fixed, so one program serves any number of jobs and data sets."""

    def __init__(self, data: SequenceBatch, state_count: int, rule: StepRule) -> None:
        self._state_count, self._rule, self._length = state_count, rule, data.values.shape[1]
        self._is_time_varying = data.drives_moves
        self._data = load_batch(data, max(get_max_dataset_count(self._length, data.width), len(data.values)))

    def _get_width(self, job_count: int) -> int:
        return get_tile_width(job_count, self._length, self._state_count, self._is_time_varying)

    def minimize(
        self, objective: Objective, shared: PyTree, jobs: Jobs, tolerance: AnyArray, max_evaluations: AnyArray
    ) -> Jobs:
        """Return `jobs` after each running one has converged, failed or reached `max_evaluations`."""
        running = np.flatnonzero(jobs.progress.status == Status.RUNNING)
        if not len(running):
            return jobs
        program, queue, tasks = _pack_jobs(objective, self._rule, jobs, tolerance, max_evaluations)
        max_capacity = get_max_item_count(32 * (queue.shape[1] + tasks.shape[1]))

        def process_part(part: slice) -> None:
            remaining = running[part]
            while len(remaining):
                width = self._get_width(len(remaining))
                capacity = max(width, min(_JOBS_PER_SLOT * max(width, 4), max_capacity))
                indices, remaining = remaining[:capacity], remaining[capacity:]
                matrices = (pad_array(matrix[indices], (capacity + 1, matrix.shape[1])) for matrix in (queue, tasks))
                pending = np.where(np.arange(capacity + 1) < len(indices), np.arange(capacity + 1), capacity)
                # Stragglers return, to join the remaining jobs or to finish in a narrower tile.
                straggler_count = np.int64(width - 1 if len(remaining) else get_straggler_count(width))
                advanced = _run_queue(program, width, *matrices, pending, straggler_count, self._data, shared)
                queue[indices] = np.asarray(advanced)[: len(indices)]
                remaining = np.r_[indices[queue[indices, -1] == Status.RUNNING], remaining]  # `status` is last.

        # Threads share the jobs only if that does not narrow the tile.
        width = self._get_width(len(running))
        min_size = width // 2 + 1 if width > 1 else -(-1000 // self._length)
        is_memory_bound = self._is_time_varying and self._length > get_max_item_count(4 * self._state_count**2)
        if is_memory_bound or not is_cpu_selected():
            min_size = len(running)
        map_parallel(process_part, split_evenly(len(running), len(running), min_size))
        return jobs._replace(progress=program.progress_packing.unpack(queue))
