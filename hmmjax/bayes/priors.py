"""From a model, a prior and one data set to the posterior that the samplers aim at."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import distributions

from hmmjax.bayes.blocks import Block, Scalars, Simplex
from hmmjax.bayes.concentrations import EMPTYING, as_call, concentrations
from hmmjax.bayes.laws import BetaLaw, GammaLaw, Law, NormalLaw, NumPyroLaw, ShiftedLaw, VonMisesLaw
from hmmjax.bayes.matrices import covariance_law
from hmmjax.bayes.notation import Call, Prior, laws_by_name, numbers_text, parse, symbols
from hmmjax.bayes.run import has_sweeps
from hmmjax.bayes.target import Target
from hmmjax.data.series import SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, unknown, whole_number
from hmmjax.estimation.coordinates import compute_scaling, find_unmet_equalities
from hmmjax.estimation.initialization import create_starts
from hmmjax.models.emissions import Emission
from hmmjax.models.model import Model
from hmmjax.models.parameters import Parameter, Params, Support
from hmmjax.models.quantities import compile_forms
from hmmjax.runtime.arrays import pad_array

MAX_STATES = 50

SPARSE = 0.5
"""Concentrations below this need the boosted coordinates."""

_REPULSIONS = ("exponential", "power")
_SHARES = Support.PROBABILITY, Support.FRACTION
_FLAT = {Support.SIMPLEX: "symmetric(1)", Support.ANGLE: "VonMises(0, 0)"} | dict.fromkeys(_SHARES, "Beta(1, 1)")


class Problem(NamedTuple):
    """One data set's posterior, without an axis of lanes."""

    target: Target
    starts: np.ndarray
    """A `theta` in each row."""
    laws: dict[str, str]
    """The prior of each parameter, with its numbers filled in."""
    is_exchangeable: bool
    """Whether the constraints and the emission's prior treat all states alike."""

    def check_inequalities(self, model: Model, thetas: np.ndarray) -> None:
        """Chains start wherever their starts lie, and should have met the inequalities during warm-up."""
        forms, structure = self.target.inequalities, model.structure
        if forms is not None and (forms.linearised(structure, thetas[:, 0])[0] < -1e-9).any():
            listed = "; ".join(dict.fromkeys(each.text for each in model.rules.others + model.rules.ordering))
            raise InputError(f"The chains did not reach the region where these hold: {listed}. Put it in the prior.")


class Footing(NamedTuple):
    """What a problem takes from the data. The mappings have an entry for each parameter."""

    defaults: Mapping[str, Any]
    known: Mapping[str, Mapping[str, Any]]
    """The symbols that a prior may use."""
    starts: np.ndarray
    spreads: Params


def check_data(model: Model, data: SequenceBatch) -> None:
    is_invalid = (~model.emission.is_valid(data.values) & ~np.isnan(data.values)).reshape(len(data.values), -1).any(1)
    for index in np.flatnonzero(is_invalid | (data.observed == 0)):
        subject = f"Data set {index} holds" if len(data.values) > 1 else "The data hold"
        fault = f"a value that is not {model.emission.requirement}" if is_invalid[index] else "no observations"
        raise InputError(f"{subject} {fault}.")


def check_model(model: Model) -> None:
    whole_number("The number of states of a Bayesian model", model.states, 1, MAX_STATES)
    if not model.degrees_of_freedom:
        raise InputError("The model has no free parameter to sample.")
    rules, layout = model.rules, model.structure.layout
    tied = (rules.elimination.source != np.arange(layout.size)) & ~rules.elimination.fixed
    shaped = [
        layout.indices[p.name].ravel()
        for p in layout.parameters
        if (p.shape and has_sweeps(model.structure)) or p.support is Support.SIMPLEX
    ]
    texts = [relation.text for relation in find_unmet_equalities(rules) + [r for r in rules.others if r.is_equality]]
    texts += [f"the tie on {layout.names[entry]}" for entries in shaped for entry in entries[tied[entries]]]
    if texts:
        raise InputError(
            f"The samplers cannot impose {texts[0]}, since no prior is defined on that surface. They take fixed "
            "values, inequalities, and ties between states such as 'sd[0] = sd[1]'."
        )


def default_law(model: Model, parameter: Parameter, units: Mapping[str, Any], known: Mapping[str, Any]) -> str:
    if parameter.name in model.emission.default_prior:
        return model.emission.default_prior[parameter.name]
    if parameter.support in _FLAT:
        return _FLAT[parameter.support]
    # Without stated units, the prior must cover both the data's scale and a pure number's.
    size = np.abs([known["min"], known["max"]]).max() or 1.0
    origin, unit = (np.squeeze(part) for part in units.get(parameter.name, (0.0, np.nan)))
    has_unit = not np.isnan(unit).any()
    if parameter.support is Support.REAL:
        return f"Normal({origin.tolist()}, {(5 * unit).tolist() if has_unit else 5 * max(1.0, size)})"
    return f"LogNormal({np.log(unit).tolist()}, 2.5)" if has_unit else f"LogNormal(0, {2.5 + abs(np.log(size))})"


def _distribution(name: str, law: Call) -> distributions.Distribution:
    family = getattr(distributions, law.name, None)
    if not (callable(family) and law.name[0].isupper() and family.__module__.startswith("numpyro.distributions")):
        common = "Normal StudentT Uniform Gamma LogNormal HalfNormal TruncatedNormal RootInverseGamma".split()  # noqa: SIM905
        raise InputError(f"{unknown(f'prior for {name}:', law.name, common)} Any of NumPyro's names will do.")
    try:
        distribution = family(*law.arguments, **law.keywords, validate_args=True)
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The prior {name} ~ {law} is not valid: {str(error).rstrip('.')}.") from None
    return distribution


def _describe(distribution: distributions.Distribution) -> str:
    names = [name for name in inspect.signature(type(distribution)).parameters if name != "validate_args"]
    parts = [getattr(distribution, name, None) for name in names]
    shown = [_describe(part) if isinstance(part, distributions.Distribution) else part for part in parts]
    numeric = (part if isinstance(part, str) else numbers_text(part) for part in shown if _is_printable(part))
    return f"{type(distribution).__name__}({', '.join(numeric)})"


def _is_printable(part: Any) -> bool:
    return isinstance(part, str | int | float | np.number | np.ndarray | jax.Array)


def _scalar_law(parameter: Parameter, given: Any, shape: tuple[int, ...]) -> tuple[Law, str]:
    """The law, and the name of its conjugate family if it has one."""
    name, is_real = parameter.name, parameter.support in (Support.REAL, Support.ANGLE)
    if parameter.support is Support.COVARIANCE:
        return covariance_law(name, given, shape), ""

    def filled(*arguments: Any) -> list[np.ndarray]:
        return [np.broadcast_to(np.asarray(argument, float), shape) for argument in arguments]

    if isinstance(given, Call) and str(given) == _FLAT[Support.ANGLE]:  # NumPyro has no uniform law on the circle.
        given = distributions.VonMises(0.0, 0.0, validate_args=False)
    if isinstance(given, Call) and given.name == "RootInverseGamma" and not parameter.lowest:
        gamma = _scalar_law(parameter, _distribution(name, given._replace(name="Gamma")), shape)[0]
        return GammaLaw(gamma.shape, gamma.rate, -2), given.name  # type: ignore[attr-defined]
    law = _distribution(name, given) if isinstance(given, Call) else given
    if not isinstance(law, distributions.Distribution):
        raise InputError(f"The prior of {name} must be a NumPyro distribution or a text such as 'Normal(0, 10)'.")
    if (
        law.is_discrete
        or law.event_shape
        or law.batch_shape not in [(1,), *(shape[cut:] for cut in range(len(shape) + 1))]
    ):
        raise InputError(f"The prior of {name} must be a continuous law of single numbers, or {shape} of them.")
    if isinstance(law, distributions.ImproperUniform):
        raise InputError(f"The prior of {name} must be proper, since an empty state's posterior is its prior.")
    if not is_real and np.any(np.asarray(getattr(law.support, "lower_bound", -1.0)) < 0):
        raise InputError(f"{name} cannot be negative, so its prior must not be. Try Gamma, LogNormal or HalfNormal.")
    if parameter.support in _SHARES and np.any(np.asarray(getattr(law.support, "upper_bound", np.inf)) > 1):
        raise InputError(f"{name} cannot exceed one, so its prior must not. Try Beta or Uniform.")
    if parameter.lowest and np.any((start := np.asarray(law.support.lower_bound)) < parameter.lowest):
        if start.any():
            raise InputError(f"The prior of {name} must start at {parameter.lowest:g} or above, or at 0 to be shifted.")
        return ShiftedLaw(
            _scalar_law(replace(parameter, lowest=0.0), law, shape)[0], np.asarray(parameter.lowest, float)
        ), ""
    if type(law) is distributions.VonMises:
        if parameter.support is not Support.ANGLE:
            raise InputError(f"{name} is not an angle, so its prior cannot be VonMises.")
        return VonMisesLaw(*filled(law.loc, law.concentration)), "VonMises"
    if type(law) is distributions.Beta:
        return BetaLaw(*filled(law.concentration1, law.concentration0)), "Beta"
    if type(law) is distributions.Normal:
        return NormalLaw(*filled(law.loc, law.scale)), "Normal"
    if type(law) in (distributions.Gamma, distributions.Exponential):
        concentration, rate = filled(getattr(law, "concentration", 1.0), law.rate)
        return GammaLaw(concentration, rate, 1), "Gamma"
    return NumPyroLaw(jax.tree.map(lambda leaf: np.asarray(leaf, float), law)), ""


def level_unit(law: Law, value: np.ndarray, spread: Any) -> np.ndarray:
    """`Scalars.unit`, from a typical value of each entry and its standard error."""
    is_linear = isinstance(law, NormalLaw | VonMisesLaw) or (
        isinstance(law, NumPyroLaw) and law.distribution.support is distributions.constraints.real
    )
    if is_linear:
        return np.asarray(np.median(spread))
    slope = value * (1 - value) if isinstance(law, BetaLaw) else value
    return np.asarray(min(1.0, np.median(spread / (np.abs(slope) + 1e-300))))


def _repulsion(given: Any) -> Call:
    is_call = isinstance(given, Call) and given.name in _REPULSIONS and len(given.arguments) == 1 and not given.keywords
    if not (is_call and given.arguments[0].shape == () and given.arguments[0] > 0):
        raise InputError("Write repulsion as exponential(c) or power(C), with a positive number.")
    return given


def _conjugate_laws(emission: Emission) -> Mapping[str, str]:
    """A subclass that changes the density must not inherit its parent's conjugate draws."""
    deciding = {"conjugate_terms", "log_density", "coefficients"}
    nearest = next(each for each in type(emission).__mro__ if deciding & vars(each).keys())
    return emission.conjugate_laws if "conjugate_terms" in vars(nearest) else {}


def _is_alike(array: np.ndarray, axes: int = 1) -> bool:
    """Whether relabelling the first `axes` axes together leaves the array as it is."""
    states = np.arange(len(array))
    orders = np.roll(states, 1), np.r_[states[1::-1], states[2:]]
    return all(np.array_equal(array[np.ix_(*[order] * axes)], array) for order in orders)


def _padded_length(length: int) -> int:
    grain = 1 << max(7, length.bit_length() - 3)
    return -(-length // grain) * grain


def problem(model: Model, data: SequenceBatch, prior: Prior, overfitted: bool, start_count: int, seed: int) -> Problem:
    """`data` is a batch of one."""
    structure, rules, layout = model.structure, model.rules, model.structure.layout
    summary, known = Summary(data.values, model.states), symbols(data.values[0], model.states)
    frame, is_fixed, units = (
        compute_scaling(rules, summary),
        rules.elimination.fixed | layout.diagonals,
        model.emission.units(summary),
    )
    thetas = np.where(is_fixed, frame.origin, create_starts(model, data, summary, frame, start_count, seed)[0])
    typical = layout.unpack(thetas[0])
    spreads, defaults = model.emission.sampling_spread(structure.emission_params(typical)), {}
    for parameter in layout.parameters:
        name, is_real = parameter.name, parameter.support in (Support.REAL, Support.ANGLE)
        empties = overfitted and parameter not in model.emission.parameters
        defaults[name] = EMPTYING[name] if empties else default_law(model, parameter, units, known)
        spreads = {name: frame.unit[0, layout.indices[name]].max() if is_real else typical[name]} | spreads
    return assembled(model, data, prior, Footing(defaults, dict.fromkeys(layout.indices, known), thetas, spreads))


def check_names(model: Model, prior: Prior) -> None:
    names = [*model.structure.layout.indices, "repulsion"]
    for name in laws_by_name(prior).keys() - set(names):
        if name in model.emission.derived:
            raise InputError(f"{name} is derived, so it has no prior. Give those of: {', '.join(names[:-1])}.")
        raise unknown("parameter in the prior:", name, names)


def assembled(model: Model, data: SequenceBatch, prior: Prior, footing: Footing) -> Problem:
    check_names(model, prior)
    structure, rules, layout, states = model.structure, model.rules, model.structure.layout, model.states
    stated, typical = laws_by_name(prior), layout.unpack(footing.starts[0])
    is_fixed = rules.elimination.fixed | layout.diagonals
    offsets = np.where(rules.elimination.fixed, rules.elimination.offset, 0.0)
    blocks: dict[str, Block] = {}
    fixed, laws, conjugate, alike = {}, {}, [], {}
    for parameter in layout.parameters:
        name, index, known = parameter.name, layout.indices[parameter.name], footing.known[parameter.name]
        of_emission, offset = parameter in model.emission.parameters, offsets[index]
        if is_fixed[index].all() and of_emission:
            fixed[name] = offset
            continue
        given = stated.get(name, footing.defaults[name])
        given = parse(given, known) if isinstance(given, str) else given
        if parameter.support is Support.SIMPLEX:
            given, family, is_free = as_call(name, given), "Dirichlet", ~is_fixed[index]
            values = np.where(is_free, concentrations(name, given, index.shape), 1.0)
            if of_emission and len(values) > 1:
                raise InputError(f"The prior of {name} must be a single Dirichlet law, not a mixture.")
            size = {"state": known["n"] / states, "observations": known["n"], "sequences": data.sequences[0]}
            row_size, is_sparse = np.asarray(size[parameter.informed_by], float), bool(values.min() < SPARSE)
            blocks[name] = Simplex(values, offset, row_size, index.shape, tuple(is_free.ravel().tolist()), is_sparse)
            alike[name] = all(_is_alike(each, 1 + parameter.is_transition) for each in values)
        else:
            law, family = _scalar_law(parameter, given, index.shape)
            _, first, group = np.unique(rules.elimination.source[index], return_index=True, return_inverse=True)
            source = tuple(np.where(is_fixed[index].ravel(), -1, first[group.ravel()]).tolist())
            unit = level_unit(law, typical[name], footing.spreads[name])
            blocks[name] = Scalars(law, offset, unit, index.shape, source)
            alike[name] = all(leaf.ndim != index.ndim or _is_alike(leaf) for leaf in jax.tree.leaves(law))
        laws[name] = str(given) if isinstance(given, Call) else _describe(given)
        if isinstance(getattr(blocks[name], "law", None), ShiftedLaw):
            laws[name] = f"{parameter.lowest:g} + {laws[name]}"
        if _conjugate_laws(model.emission).get(name) == family:
            conjugate.append(name)

    repulsion = None
    if (given := stated.get("repulsion")) is not None:
        repulsion = _repulsion(parse(given, known) if isinstance(given, str) else given)
        laws["repulsion"] = str(repulsion)
        if not any(name in blocks for name in structure.emission_params(typical)):
            raise InputError("Repulsion needs an emission parameter that is not fixed.")
    is_exchangeable = rules.is_symmetric and all(alike.get(each.name, True) for each in model.emission.parameters)
    forms = [relation.form for relation in rules.others + rules.ordering]
    rows = _padded_length(data.values.shape[1])
    padding = np.full((rows - data.values.shape[1], *data.values.shape[2:]), np.nan)
    target = Target(
        blocks=blocks,
        fixed=fixed,
        values=np.concatenate([data.values[0], padding]),
        first=None if data.first is None else pad_array(data.first[0], (rows,)),
        lengths=np.asarray(data.lengths[0]),
        repulsion=np.zeros(()) if repulsion is None else repulsion.arguments[0],
        inequalities=compile_forms(forms, structure) if forms else None,
        structure=structure,
        repulsion_kind=None if repulsion is None else repulsion.name,
        conjugate=tuple(conjugate),
        swaps_labels=is_exchangeable and not all(alike.values()),
        has_zeros=not rules.possible_moves.all(),
    )
    return Problem(target, footing.starts, laws, is_exchangeable)
