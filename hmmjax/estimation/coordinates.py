"""The unconstrained coordinates in which the optimiser moves.

Probabilities and rates are squares. A maximum at zero is then an ordinary minimum of the objective, which is
reached in a few steps, where log or logit coordinates would drift for ever. Squares also even out the information.
A lone probability is a squared sine, which is like a square at both ends.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.summary import Summary
from hmmjax.estimation.matrices import held, share_matrices
from hmmjax.models import covariances
from hmmjax.models.constraints import Constraints
from hmmjax.models.parameters import Layout, Support, Units, wrapped
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import AnyArray, get_namespace


class ParameterScaling(NamedTuple):
    """Each entry of `theta` is `origin + unit * f(coordinate)`. A unit of zero fixes the entry.

    A fraction's unit is that of its odds. An angle stays within half a turn of its origin.
    """

    origin: Any
    unit: Any
    centre: Any = None
    """An intercept's coordinate is its value at these centres of its slopes, which it is then uncorrelated with."""

    @property
    def transposed(self) -> "ParameterScaling":
        return ParameterScaling(*(None if part is None else part.T for part in self))


def constrain_params(layout: Layout, point: Any, frame: ParameterScaling) -> tuple[Any, Any]:
    """`theta` at a point, and each entry's slope in its own coordinate. NumPy or JAX arrays, with lanes last."""
    xp = point.__array_namespace__()
    coordinates, units = layout.unpack(point), layout.unpack(frame.unit)
    values, slopes = {}, {}
    for parameter in layout.parameters:
        coordinate, unit = coordinates[parameter.name], units[parameter.name]
        if parameter.support is Support.REAL:
            value, slope = unit * coordinate, unit
        elif parameter.support is Support.ANGLE:
            value, slope = wrapped(unit * coordinate), unit
        elif parameter.support in (Support.SPREAD, Support.POSITIVE, Support.FRACTION):
            power = parameter.spread_power or 1
            value = unit * xp.exp(power * coordinate)
            slope = power * value
            if parameter.support is Support.FRACTION:
                value, slope = value / (1 + value), slope / (1 + value) ** 2
        elif parameter.support is Support.COVARIANCE:
            value, slope = covariances.from_coordinates(coordinate, unit)
        elif parameter.support is Support.PROBABILITY:
            value = unit * xp.sin(coordinate) ** 2
            # From the value, so that it rounds to zero together with the standard scale.
            slope = 2 * xp.sign(xp.sin(2 * coordinate)) * xp.sqrt(value * (1 - value))
        else:
            if parameter.support is Support.SIMPLEX:
                total = xp.where(unit > 0, coordinate**2, 0.0).sum(-2, keepdims=True)
                unit = unit / xp.where(total > 0, total, 1.0)
            value, slope = unit * coordinate**2, 2 * unit * coordinate
        if parameter.support is Support.INTENSITY:  # The diagonal has no unit, and balances fixed entries too.
            exits = (value + layout.unpack(frame.origin + 0 * point)[parameter.name]).sum(1, keepdims=True)
            value = value - np.eye(layout.states)[..., None] * exits
        values[parameter.name], slopes[parameter.name] = value, slope
    theta = frame.origin + layout.pack(values)
    return theta if frame.centre is None else theta - layout.by_intercept(theta * frame.centre), layout.pack(slopes)


def unconstrain_params(layout: Layout, thetas: AnyArray, scaling: ParameterScaling) -> AnyArray:
    """Invert `constrain_params` for each row. Zeros move inward, because the gradient of a square vanishes there."""
    xp = get_namespace(thetas, scaling)
    if scaling.centre is not None:
        thetas = thetas + layout.by_intercept((thetas * scaling.centre).T).T
    shifted = thetas - scaling.origin
    shifted /= xp.where(layout.having(Support.FRACTION), xp.maximum(1 - shifted, 1e-16), 1.0)
    relative = shifted / xp.where(scaling.unit > 0, scaling.unit, 1.0)
    point = xp.where(layout.can_vanish, xp.sqrt(xp.where(relative > 0, relative, 1e-4)), relative)
    if (is_probability := layout.having(Support.PROBABILITY)).any():
        point = xp.where(is_probability, xp.arcsin(xp.where(is_probability & (point < 1), point, 1 - 5e-5)), point)
    powers = np.where(layout.spread_powers, layout.spread_powers, 1)
    point = xp.where(layout.is_open, xp.log(xp.maximum(relative, 1e-8)) / powers, point)
    if index := layout.matrices:
        point[:, index] = covariances.to_coordinates(thetas.T[index, :], scaling.unit.T[index, :]).transpose(3, 0, 1, 2)
    return xp.where(scaling.unit > 0, point, 0.0)


def find_nearest_bounds(layout: Layout, points: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Return the nearest coordinate on a bound, for parameters that can be zero, and whether they equal one there."""
    xp = get_namespace(points)
    if not (is_probability := layout.having(Support.PROBABILITY)).any():
        return xp.zeros(points.shape), xp.zeros(points.shape, bool)
    quarter_turns = xp.where(is_probability, xp.round(points / (np.pi / 2)), 0.0)
    return quarter_turns * (np.pi / 2), xp.abs(xp.fmod(quarter_turns, 2)) == 1


class ScalingRules(NamedTuple):
    """What constraints do to the scaling of each parameter."""

    source: AnyArray
    """The parameter whose origin and unit it takes. Tied parameters are equal only if those are."""
    unit_factor: AnyArray
    is_fixed: AnyArray
    fixed_value: AnyArray
    can_center: AnyArray


@lru_cache(maxsize=256)
def get_scaling_rules(rules: Constraints) -> ScalingRules:
    """Return the effect of `rules` on the scaling, as arrays."""
    layout, elimination, source = rules.structure.layout, rules.elimination, ties(rules)
    factor = np.ones(layout.size)
    for matrix in layout.matrices:
        factor[matrix] = np.tri(len(matrix))
    for row, _ in layout.simplices:
        factor[row] = 1 - elimination.offset[row][elimination.fixed[row]].sum()
    factor[held(rules) | layout.diagonals] = 0.0
    source = np.arange(layout.size) if source is None else source
    return ScalingRules(source, factor, held(rules), elimination.offset, _can_centre(rules))


def apply_scaling_rules(
    structure: Structure, rules: ScalingRules, summary: Summary | None, units: Units | None = None
) -> ParameterScaling:
    """Return each data set's scaling: the family's units, the design's `units`, and the values that `rules` fix."""
    xp, layout, count = get_namespace(rules), structure.layout, 1 if summary is None else len(summary.count)
    by_name = {} if summary is None else structure.emission.units(summary)

    def broadcast_over_states(part: AnyArray, size: int) -> AnyArray:
        """An origin or a unit is one number, or has an axis of data sets and then any of the parameter's own."""
        per_state = xp.reshape(xp.asarray(part, float), (len(part) if np.ndim(part) else 1, -1))
        return xp.broadcast_to(xp.tile(per_state, size // per_state.shape[1]), (count, size))

    columns = [
        [
            broadcast_over_states(part, layout.indices[each.name].size)
            for part in by_name.get(each.name, (each.lowest, 1.0))
        ]
        for each in layout.parameters
    ]
    origin, unit = (xp.concatenate(parts, axis=1) for parts in zip(*columns, strict=True))
    unit = xp.where(layout.having(Support.SIMPLEX), 1.0, unit * (1 if units is None else units.unit))
    return ParameterScaling(
        xp.where(rules.is_fixed, rules.fixed_value, origin[:, rules.source]),
        xp.where(rules.unit_factor == 0, 0.0, unit[:, rules.source] * rules.unit_factor),
        None if units is None or not layout.has_slopes else units.centre * rules.can_center,
    )


def compute_scaling(rules: Constraints, summary: Summary | None, units: Units | None = None) -> ParameterScaling:
    """Return each data set's scaling under the constraints `rules`."""
    return apply_scaling_rules(rules.structure, get_scaling_rules(rules), summary, units)


@lru_cache(maxsize=256)
def _can_centre(rules: Constraints) -> np.ndarray:
    """The slopes whose covariates can be centred without breaking a constraint that fixes or ties their intercept."""
    layout, solved = rules.structure.layout, rules.elimination
    allowed = ~solved.fixed[layout.intercept_of]
    for own in np.unique(layout.intercept_of[layout.intercept_of != np.arange(layout.size)]):
        slopes = layout.intercept_of == own
        for other in np.flatnonzero(solved.source == solved.source[own]):
            # A tie to the slope of another covariate, which has another centre, will not do.
            theirs = solved.source[layout.intercept_of == other]
            allowed[slopes] &= len(theirs) == slopes.sum() and theirs == solved.source[slopes]
    return allowed


@lru_cache(maxsize=256)
def ties(rules: Constraints) -> np.ndarray | None:
    """The coordinate that each entry reads, where tied entries of one parameter share one."""
    source = np.arange(rules.structure.layout.size)
    for index in rules.structure.layout.indices.values():
        entries = index.ravel()
        _, first, group = np.unique(rules.elimination.source[entries], return_index=True, return_inverse=True)
        source[entries] = entries[first][group]
    share_matrices(rules, source)
    return None if (source == np.arange(len(source))).all() else source


@lru_cache(maxsize=256)
def find_unmet_equalities(rules: Constraints) -> list:
    """The linear equalities that fixing and tying coordinates does not meet."""
    layout, source = rules.structure.layout, ties(rules)
    point = np.random.default_rng(0).uniform(0.5, 1.5, (layout.size, 1))
    theta = constrain_params(
        layout, point if source is None else point[source], compute_scaling(rules, None).transposed
    )[0]

    def holds(form: Any) -> bool:
        parts = [form.constant, *(weight * theta[entry, 0] for entry, weight in form.terms.items())]
        return abs(sum(parts)) <= 1e-12 * sum(map(abs, parts))

    return [relation for relation in rules.linear_equalities if not holds(relation.form)]
