"""Starting values. Each start assigns a few observations to each state, and the family estimates from those.

The random part of the starts does not depend on the data. Every data set shares it, so a fit does not depend on its
position in a batch, and more starts extend the list. The rest runs in NumPy or inside a compiled program.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError
from hmmjax.estimation.coordinates import ParameterScaling, constrain_params
from hmmjax.models.constraints import compute_state_order
from hmmjax.models.emissions.slopes import by_start
from hmmjax.models.model import Model
from hmmjax.models.parameters import Params, Support
from hmmjax.models.quantities import Quantities
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import AnyArray, get_namespace, run_if

_GROUP_SIZE = 16
_QUANTILE_BANDS, _TIME_SEGMENTS, _NARROW_BANDS, _NESTED_BANDS = range(4)
_SKEWED_SHARE = 0.45  # of an even band, for the lowest or the highest state

SKEWED_START_COUNT = 2
"""The deterministic starts with uneven bands that the adaptive search runs right after the first start."""


class StartTemplate(NamedTuple):
    """The part of the starts that does not depend on the data. Arrays have a trailing axis of starts."""

    params: Params
    """Relative to each parameter's origin and unit."""
    noise: Params
    quantile_levels: AnyArray
    """Of shape (states, group size, starts)."""
    time_fractions: AnyArray
    """The same, for the starts in `segment_starts` only."""
    segment_starts: AnyArray
    state_noise: AnyArray
    execution_order: AnyArray
    order_keys: Quantities | None
    is_sorted: AnyArray
    """Whether the constraints require the states to be sorted by `order_keys`."""


def _draw_bands(widths: np.ndarray, positions: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper quantile levels of each state's band, from uniform draws of shape (states, starts)."""
    widths = (-np.log(widths)) ** np.where(kind == _NARROW_BANDS, 2.0, 1.0) + 0.01
    widths[:, 0] = 1.0
    cuts = np.r_[np.zeros((1, len(kind))), np.cumsum(widths, 0) / widths.sum(0)]
    half_width = np.maximum(0.05, cuts[1:]) / 2  # Nested bands suit states that differ in scale.
    center = 0.5 + (positions - 0.5) * (1 - 2 * half_width)
    is_nested = kind == _NESTED_BANDS
    return np.where(is_nested, center - half_width, cuts[:-1]), np.where(is_nested, center + half_width, cuts[1:])


def draw_start_template(model: Model, start_count: int, seed: int, with_skewed: bool = False) -> StartTemplate:
    """Return the template of `start_count` starts, and of the skewed ones on request. The first is not random."""
    layout, state_count, rules = model.structure.layout, model.states, model.rules
    index = np.arange(start_count + SKEWED_START_COUNT * with_skewed)
    is_skewed = index >= start_count
    is_deterministic, kind = (index == 0) | is_skewed, np.where(is_skewed, _QUANTILE_BANDS, index % 4)
    uniform = 1 - np.random.default_rng(seed).random((len(index), layout.size + 3 * state_count)).T
    noise, (widths, positions, persistence) = uniform[: layout.size], uniform[layout.size :].reshape(3, state_count, -1)

    point = np.where(layout.can_vanish[:, None], np.sqrt(0.05 - np.log(noise)), 2 * noise - 1)
    params = layout.unpack(constrain_params(layout, point, ParameterScaling(0 * point, np.ones_like(point)))[0])
    for parameter in model.structure.chain.parameters(state_count):
        if parameter.support is not Support.SIMPLEX:
            continue
        drawn = params[parameter.name] if parameter.is_transition else (params[parameter.name] + 1 / state_count) / 2
        params[parameter.name] = np.where(is_deterministic, 1 / state_count, drawn)
        if parameter.is_transition:
            weight = np.where(is_deterministic, 0.6, np.where(index % 8 >= 6, 0.0, 1 - 0.03**persistence))[:, None]
            params[parameter.name] = (1 - weight) * params[parameter.name] + weight * np.eye(state_count)[..., None]

    lower, upper = _draw_bands(widths, positions, kind)
    if with_skewed:
        cuts = np.r_[0.0, np.linspace(_SKEWED_SHARE / state_count, 1, state_count)]
        cuts = np.stack([cuts, 1 - cuts[::-1]], axis=1)
        lower[:, is_skewed], upper[:, is_skewed] = cuts[:-1], cuts[1:]
    spacing = ((np.arange(_GROUP_SIZE) + 0.5) / _GROUP_SIZE)[:, None]
    levels = lower[:, None] + spacing * (upper - lower)[:, None]
    if rules.labels_states:
        states = np.where(is_deterministic, np.arange(state_count)[:, None], np.argsort(positions, 0))
        levels = np.take_along_axis(levels, states[:, None], 0)

    # Time segments suit persistent regimes. The first such start divides the series evenly and in order.
    segmented = np.flatnonzero(kind == _TIME_SEGMENTS)
    span = np.where(segmented == 1, 1.0, 0.1 ** widths[:, segmented]) / state_count
    begin = np.where(
        segmented == 1, np.arange(state_count)[:, None] / state_count, positions[:, segmented] * (1 - span)
    )
    return StartTemplate(
        params=params,
        noise=layout.unpack(noise),
        quantile_levels=levels,
        time_fractions=begin[:, None] + spacing * span[:, None],
        segment_starts=segmented,
        state_noise=positions,
        execution_order=np.argsort(~is_deterministic, kind="stable"),
        order_keys=rules.order_keys,
        is_sorted=np.bool_(bool(rules.ordering)),
    )


def _select_groups(template: StartTemplate, data: SequenceBatch, summary: Summary) -> AnyArray:
    """Return each state's observations, with shape (states, group size, starts, data sets)."""
    xp, groups = get_namespace(summary.values), summary.bands(template.quantile_levels)
    steps = (template.time_fractions[..., None] * data.lengths).astype(int)
    segments = summary.values[xp.arange(len(data.lengths)), steps]
    segments = xp.where(xp.isnan(segments), groups[:, :, template.segment_starts], segments)
    if xp is np:
        groups[:, :, template.segment_starts] = segments
    else:
        groups = groups.at[:, :, template.segment_starts].set(segments)
    return summary.regrouped(groups, template.state_noise)


def _apply_known_states(groups: np.ndarray, excluded_states: np.ndarray, summary: Summary) -> None:
    """In every other start, take a state's group from the time steps that are known to be in it, if there are any."""
    for dataset, (values, excluded) in enumerate(zip(summary.values, excluded_states, strict=True)):
        for state in range(len(groups)):
            if len(known := values[~np.isnan(values) & (excluded > 0) & (excluded >> state & 1 == 0)]):
                groups[state, :, ::2, dataset] = known[np.arange(_GROUP_SIZE) * len(known) // _GROUP_SIZE, None]


def _shift_intercepts(model: Model, data: SequenceBatch, thetas: np.ndarray) -> np.ndarray:
    """Move the intercepts from the covariate means to zero. Slopes replace fixed intercepts, as in `~ 0 + group`."""
    layout, elimination, theta = model.structure.layout, model.rules.elimination, thetas.T
    means = model.structure.units(data).centre.T[:, None]  # type: ignore[union-attr]
    theta = theta - layout.by_intercept((theta * means).reshape(layout.size, -1)).reshape(theta.shape)
    if (has_fixed_intercept := elimination.fixed[layout.intercept_of] & ~elimination.fixed).any():
        shift = (theta - elimination.offset[:, None, None])[layout.intercept_of] * has_fixed_intercept[:, None, None]
        for name, slopes in model.emission.intercept_stand_ins(data).items():
            theta[layout.indices[name]] += shift[layout.indices[name]] * by_start(slopes)
        intercepts = layout.intercept_of[has_fixed_intercept]
        theta[intercepts] = elimination.offset[intercepts, None, None]
    return theta.T


def estimate_starts(
    structure: Structure, template: StartTemplate, data: SequenceBatch, summary: Summary, scaling: ParameterScaling
) -> AnyArray:
    """Return `theta` with shape (data sets, starts, parameters), with unsorted states and centered covariates."""
    xp, layout, groups = get_namespace(summary.values), structure.layout, _select_groups(template, data, summary)
    if structure.has_known_states:
        _apply_known_states(groups, data.design.excluded, summary)  # type: ignore[union-attr]
    params = structure.emission.guess(groups, summary) | structure.chain.guess(data, structure.emission, template.noise)
    for parameter in (each for each in layout.parameters if each.name not in params):
        index = layout.indices[parameter.name]
        value = xp.broadcast_to(template.params[parameter.name][..., None], (*index.shape, *groups.shape[2:]))
        if parameter.support is not Support.SIMPLEX:
            origin, unit = (xp.moveaxis(part[:, index], 0, -1)[..., None, :] for part in scaling[:2])
            value = origin + unit * value
        params[parameter.name] = value
    return layout.pack({name: xp.asarray(value) for name, value in params.items()}).T[:, template.execution_order]


def sort_starts(structure: Structure, template: StartTemplate, starts: AnyArray) -> AnyArray:
    """Return `starts` with the states in the order that the constraints require, if they require one."""
    if (order_keys := template.order_keys) is None:
        return starts

    def sort_states(thetas: AnyArray) -> AnyArray:
        order = compute_state_order(structure, order_keys, thetas)
        return get_namespace(thetas).take_along_axis(thetas, structure.layout.permutation(order), 1)

    return run_if(template.is_sorted, sort_states, starts.reshape(-1, starts.shape[-1])).reshape(starts.shape)


def create_starts(
    model: Model,
    data: SequenceBatch,
    summary: Summary,
    scaling: ParameterScaling,
    start_count: int,
    seed: int,
    with_skewed: bool = False,
) -> np.ndarray:
    """Return the automatic starts, as `theta` with shape (data sets, starts, parameters)."""
    template = draw_start_template(model, start_count, seed, with_skewed)
    structure = replace(model.structure, emission=model.emission.with_states(model.states))
    starts = estimate_starts(structure, template, data, summary, scaling)
    if structure.layout.has_slopes:
        starts = _shift_intercepts(model, data, starts)
    return sort_starts(model.structure, template, starts)


def combine_starts(given: AnyArray, given_count: AnyArray, automatic: AnyArray, total_count: int) -> AnyArray:
    """Return `total_count` starts: the first `given_count` of `given`, then the `automatic` ones, the last repeated.

    A NaN in `given` takes the value of the first automatic start.
    """
    xp = get_namespace(automatic)
    table = xp.concatenate([xp.where(xp.isnan(given), automatic[:, :1], given), automatic], axis=1)
    index = xp.arange(total_count)
    return table[
        :, xp.where(index < given_count, index, xp.minimum(index - given_count + given.shape[1], table.shape[1] - 1))
    ]


def parse_starts(
    model: Model, values: Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]], dataset_count: int
) -> np.ndarray:
    """Return a user's starts with shape (data sets, starts, parameters), and NaN for the parameters they omit."""
    layout = model.structure.layout
    listed = [values] if isinstance(values, Mapping) else values
    if not isinstance(listed, list | tuple) or not listed or not all(isinstance(start, Mapping) for start in listed):
        raise InputError("starts must be a number of starts, a dict of parameters or a list of such dicts.")
    ones = np.ones((layout.size, 1))
    placeholders = layout.unpack(
        constrain_params(layout, ones, ParameterScaling(layout.lowest[:, None], ones))[0][:, 0]
    )
    starts = []
    for start in listed:
        completed = model.emission.completed(start)
        start = {name: value for name, value in completed.items() if name != "initial" or name in layout.indices}
        thetas = layout.flatten(placeholders | start)[0]
        layout.check(thetas)
        if len(thetas) not in (1, dataset_count):
            raise InputError(f"There are starts for {len(thetas)} data sets, but {dataset_count} data sets.")
        for name in layout.indices.keys() - start.keys():
            thetas[:, layout.indices[name]] = np.nan
        starts.append(np.broadcast_to(thetas, (dataset_count, layout.size)))
    return np.stack(starts, axis=1)
