"""Formulas for the parameters of any family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hmmjax.data.formulas import Formula
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError, unknown
from hmmjax.models.emissions.conditional import Conditional
from hmmjax.models.emissions.emission import Emission
from hmmjax.models.emissions.links import link_of
from hmmjax.models.emissions.slopes import Regressors, by_start, combination, scatter
from hmmjax.models.parameters import Parameter, Params, Support, Units, default_spread
from hmmjax.runtime.static_arguments import replace_fields, split_static


@dataclass(frozen=True)
class Regression(Conditional):
    """What `Normal(mean="~ x")` gives. The parameter `mean` becomes `mean_coef[state, term]`, on its link's scale.

    Args:
        effects: A formula for each of some of the family's parameters.
        typical: The means of the formulas' terms in the data. States are ordered there.
    """

    emission: Emission
    effects: Any = ()
    typical: Sequence[float] | None = None

    def __post_init__(self) -> None:
        inner, effects = self.emission, {name: Formula.of(given) for name, given in dict(self.effects).items()}
        if isinstance(inner, Regression):
            effects = dict(inner.effects) | effects
            inner = inner.emission
        if not all(formula.columns for formula in effects.values()):
            raise InputError("A formula needs a covariate. Leave it out for a parameter that is constant.")
        is_packed = inner.event_axes and not inner.row_shape
        if isinstance(inner, Conditional) or inner.adapts_to_data or inner.has_components or is_packed:
            raise InputError(f"The parameters of {inner.title} cannot have formulas.")
        object.__setattr__(self, "emission", inner)
        object.__setattr__(self, "effects", tuple(effects.items()))
        object.__setattr__(self, "typical", self.typical and tuple(map(float, self.typical)))
        if inner.is_complete:
            names = [parameter.name for parameter in inner.parameters if not parameter.is_transition]
            if any(each.name in effects and each.support is Support.COVARIANCE for each in inner.parameters):
                raise InputError("A covariance matrix cannot have a formula. Give one for the mean.")
            for name in effects.keys() - set(names):
                raise unknown(f"parameter of {inner.title}:", name, names)

    @property
    def family(self) -> Emission:
        return self.emission

    @property
    def formulas(self) -> tuple[Formula, ...]:
        return tuple(formula for _, formula in self.effects)

    def with_formulas(self, formulas: Sequence[Formula], typical: np.ndarray) -> Self:
        return replace(self, effects=tuple(zip(dict(self.effects), formulas, strict=True)), typical=list(typical))

    @cached_property
    def _terms(self) -> dict[str, slice]:
        """Where each formula's terms lie among the predictors."""
        ends = np.cumsum([len(formula.names) for formula in self.formulas]).tolist()
        return {name: slice(end - len(each.names), end) for (name, each), end in zip(self.effects, ends, strict=True)}

    @property
    def _linked(self) -> list[Parameter]:
        return [parameter for parameter in self.emission.parameters if parameter.name in self._terms]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        def coefficients(of: Parameter) -> Parameter:
            name, labels = f"{of.name}_coef", ("Intercept", *dict(self.effects)[of.name].names)
            shape = (*link_of(of).shape(of), len(labels))
            slopes = Parameter(name, Support.REAL, shape, labels=labels, intercept=name)
            return replace(slopes, is_log_spread=of.support is Support.SPREAD, is_angle=of.support is Support.ANGLE)

        return tuple(coefficients(each) if each.name in self._terms else each for each in self.emission.parameters)

    @property
    def built_in(self) -> tuple[str, ...]:
        unwanted = (name for name, formula in self.effects if not formula.has_intercept)
        return *self.emission.built_in, *(f"{name}_coef[..., 0] = 0" for name in unwanted)

    @property
    def order_by(self) -> tuple[str, ...]:
        def at_typical(text: str) -> str:
            for parameter in (each for each in self._linked if text.startswith(each.name)):
                terms, rest = self._terms[parameter.name], text.removeprefix(parameter.name)
                where = [1.0, *(self.typical or [0.0] * terms.stop)[terms]]
                if parameter.support is Support.SIMPLEX:
                    return f"{parameter.name}_coef[:, -1] @ {where}"
                if not rest[:1].isidentifier():
                    return f"({parameter.name}_coef @ {where}){rest}"
            return text

        return tuple(map(at_typical, self.emission.order_by))

    def law(self, params: Params, past: Any, predictors: Any) -> Params:
        """With no `predictors`, the law at the intercepts."""
        law = {each.name: params[each.name] for each in self.emission.parameters if each.name not in self._terms}
        for parameter in self._linked:
            coefficients = params[f"{parameter.name}_coef"]
            linear = coefficients[..., 0, :]
            if predictors is not None:
                linear = linear + combination(coefficients[..., 1:, :], predictors[self._terms[parameter.name]])
            law[parameter.name] = link_of(parameter).value(parameter, linear)
        return law

    def draw(self, key: Array, params: Params, states: Array, inputs: Inputs, past: Any = None) -> Array:
        law = self.law(params, None, inputs.predictors[..., 0].T)  # The rows are the lanes.
        law = jax.tree.map(lambda value: jnp.broadcast_to(value, (*value.shape[:-1], len(states))), law)
        return self.emission.draw(key, law, states, inputs)

    def sampling_spread(self, params: Params) -> Params:
        law = self.law(params, None, None)
        spreads = self.emission.sampling_spread(law)
        for parameter in self._linked:
            name = parameter.name
            own = spreads.pop(name) if name in spreads else default_spread(parameter, law)
            spread = link_of(parameter).spread(parameter, law[name], own)
            spreads[f"{name}_coef"] = spread[..., None, :] + 0 * params[f"{name}_coef"]
        return spreads

    def _regressors(self, data: SequenceBatch) -> Regressors:
        inputs = Inputs.of_batch(data)
        return Regressors.of(inputs.predictors, inputs.scored(0))

    def slope_units(self, data: SequenceBatch) -> dict[str, Units]:
        units = self._regressors(data).units

        def placed(parameter: Parameter, part: np.ndarray, first: float) -> np.ndarray:
            row = np.insert(part[:, self._terms[parameter.name]], 0, first, axis=1)
            return row.reshape(len(row), *[1] * (1 + len(parameter.shape)), -1)

        return {
            f"{each.name}_coef": Units(placed(each, units.unit, 1.0), placed(each, units.centre, 0.0))
            for each in self._linked
        }

    def intercept_stand_ins(self, data: SequenceBatch) -> Params:
        regressors = self._regressors(data)
        return {
            f"{name}_coef": np.insert(regressors.of_terms(terms).nearest_to_one, 0, 0.0, axis=1)
            for name, terms in self._terms.items()
        }

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        """With a linear mean, that of the data less the effects of a single regression."""
        regressors, slopes = self._regressors(data), None
        if any(each.name == "mean" and each.support is Support.REAL for each in self._linked):
            slopes, values = regressors.of_terms(self._terms["mean"]).fitted(data.values)
            data = data._replace(values=values)
        summary = self.emission.summarise(data, states)
        summary.slopes, summary.slope_unit = slopes, regressors.units.unit
        return summary

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        units = dict(self.emission.units(data))
        for parameter in self._linked:
            link, terms = link_of(parameter), self._terms[parameter.name]
            shape = len(data.count), *link.shape(parameter)
            origin, unit = (
                np.broadcast_to(np.reshape(part, (*np.shape(part), *[1] * (len(shape) - np.ndim(part)))), shape)
                for part in link.frame(*units.pop(parameter.name, (0.0, 1.0)))
            )
            slopes = np.zeros((*shape, terms.stop - terms.start))
            if parameter.name == "mean" and data.slopes is not None:
                slopes = data.slopes
            origins = np.concatenate([origin[..., None], slopes], axis=-1)
            units[f"{parameter.name}_coef"] = origins, unit[..., None] + 0 * origins
        return units

    def guess(self, groups: np.ndarray, data: Summary) -> Params:
        guessed, units = self.emission.guess(groups, data), self.units(data)
        states, _, starts, _ = groups.shape
        for parameter in self._linked:
            name = parameter.name
            origin, unit = map(by_start, units[f"{name}_coef"])
            unit = unit * by_start(np.insert(data.slope_unit[:, self._terms[name]], 0, 1.0, axis=1))
            coefficients = origin + unit * scatter((states, *origin.shape[:-2]), starts)
            if name in guessed:
                coefficients[..., 0, :, :] = link_of(parameter).linear(parameter, guessed.pop(name))
            guessed[f"{name}_coef"] = coefficients
        return guessed

    def for_data(self, series: Dataset) -> Self:
        return replace(self, emission=self.emission.for_data(series))

    def for_params(self, params: Mapping[str, Any]) -> Self:
        return self if self.emission.is_complete else replace(self, emission=self.emission.for_params(params))

    @property
    def is_complete(self) -> bool:
        return self.emission.is_complete and all(formula.learned is not None for formula in self.formulas)

    @property
    def compiled_as(self) -> "Regression":
        return Regression(self.emission.compiled_as, self.effects)

    def get_trace_template(self, keeps_names: bool) -> Self:
        """The keys of `effects` follow any renaming of the inner family's parameters."""
        template = split_static(self.emission, keeps_names=keeps_names)[0]
        names = {old.name: new.name for old, new in zip(self.emission.parameters, template.parameters, strict=True)}
        return replace_fields(
            self, effects=tuple((names[name], formula) for name, formula in self.effects), typical=None
        )

    @property
    def title(self) -> str:
        return f"{self.emission.title} regression"

    @property
    def description(self) -> str:
        formulas = dict(self.effects)
        parts = [f"{link_of(each).name.format(each.name)} {formulas[each.name].text.strip()}" for each in self._linked]
        return "\n".join(filter(None, [self.emission.description, f"Formulas: {'; '.join(parts)}"]))
