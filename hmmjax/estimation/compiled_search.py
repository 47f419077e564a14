"""The search of a large batch as two compiled programs: one makes the starts, and one runs every stage.

A model's constraints enter as arrays, so the model and its hypotheses share both programs.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.admissibility import get_initial_status, get_min_distinct_count, get_min_observation_count
from hmmjax.estimation.constrained_optimizer import ConstrainedOptimizer, DatasetStatistics
from hmmjax.estimation.coordinates import ScalingRules, apply_scaling_rules, get_scaling_rules
from hmmjax.estimation.initialization import StartTemplate, combine_starts, estimate_starts, sort_starts
from hmmjax.estimation.multistart import Search, SearchResult
from hmmjax.estimation.objective import PenalizedLikelihood
from hmmjax.estimation.penalties import SharedSettings
from hmmjax.estimation.start_schedule import StartSchedule
from hmmjax.inference.likelihood import total_log_base
from hmmjax.kernels.rows import Rows
from hmmjax.models.model import Model
from hmmjax.models.structure import Structure
from hmmjax.optimization.batched_optimizer import TracedOptimizer
from hmmjax.optimization.line_search import Status
from hmmjax.optimization.step_rules import StepRule
from hmmjax.runtime.arrays import AnyArray
from hmmjax.runtime.compilation import jit_compile


class SearchInputs(NamedTuple):
    """Each array has a leading axis of data sets."""

    status: AnyArray
    statistics: DatasetStatistics
    starts: AnyArray
    log_base: AnyArray
    """The term of the log-likelihood that depends on the data alone."""


class StartSettings(NamedTuple):
    """What the starts take from the model and the options."""

    template: StartTemplate
    scaling_rules: ScalingRules
    min_observation_count: AnyArray
    min_distinct_count: AnyArray


class SearchSettings(NamedTuple):
    """What the search takes from the model and the options."""

    shared: SharedSettings
    schedule: StartSchedule
    variance_weight: AnyArray
    tolerance: AnyArray
    max_iterations: AnyArray


def create_start_settings(model: Model, template: StartTemplate) -> StartSettings:
    """Return the arrays that `prepare_on_device` takes in place of `model`."""
    counts = np.array([get_min_observation_count(model), get_min_distinct_count(model)])
    return StartSettings(template, get_scaling_rules(model.rules), *counts)


@partial(jit_compile, static_argnums=(0, 1, 2))
def prepare_on_device(
    structure: Structure,
    start_capacity: int,
    step_count: int,
    settings: StartSettings,
    values: Array,
    lengths: Array,
    sequence_counts: Array,
    given: Array,
    given_count: Array,
) -> SearchInputs:
    """Return the inputs of the search of a plain model, from the first `step_count` columns of `values`."""
    emission = structure.emission
    values = jnp.where(jnp.arange(step_count) < lengths[:, None], values[:, :step_count], jnp.nan)
    data = SequenceBatch(emission.canonical(values), None, lengths)
    summary = emission.summarise(data, structure.states)
    is_sufficient = (summary.count >= settings.min_observation_count) & (
        summary.distinct >= settings.min_distinct_count
    )
    status = get_initial_status((emission.is_valid(data.values) | jnp.isnan(values)).all(1), is_sufficient)
    scaling = apply_scaling_rules(structure, settings.scaling_rules, summary)
    starts = sort_starts(
        structure, settings.template, estimate_starts(structure, settings.template, data, summary, scaling)
    )
    return SearchInputs(
        status,
        DatasetStatistics(scaling, None, summary.count, sequence_counts, summary.relative_peak_density),
        combine_starts(given, given_count, starts, start_capacity),
        jnp.zeros(len(values)) + total_log_base(emission, data.values),
    )


def has_traceable_starts(structure: Structure) -> bool:
    """Return whether the starts of `structure` can be made on the device."""
    return structure.is_plain and structure.emission.has_traceable_starts and not structure.needs_only_frequencies


@partial(jit_compile, static_argnums=(0, 1, 2))
def search_on_device(
    structure: Structure,
    rule: StepRule,
    widths: tuple[int, ...],
    settings: SearchSettings,
    inputs: SearchInputs,
    data: Rows,
) -> SearchResult:
    """Return the result of the search. `data` has a leading axis of data sets."""
    minimize = partial(TracedOptimizer(data, rule, widths).minimize, PenalizedLikelihood(structure), settings.shared)
    optimizer = ConstrainedOptimizer(
        structure, settings.shared, inputs.statistics, rule, settings.max_iterations, minimize
    )
    dataset_count, start_capacity, _ = inputs.starts.shape
    search = Search(optimizer, settings.tolerance, slot_count=dataset_count * min(start_capacity, 2))
    return search.run_starts(
        inputs.starts, settings.schedule, settings.variance_weight, inputs.status == Status.RUNNING
    )
