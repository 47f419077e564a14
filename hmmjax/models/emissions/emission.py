"""The interface between a family of distributions and everything that uses it."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from hmmjax.data.cells import numbers
from hmmjax.data.formulas import Formula
from hmmjax.data.inputs import Inputs
from hmmjax.data.series import Dataset, SequenceBatch
from hmmjax.data.summary import Summary
from hmmjax.errors import InputError
from hmmjax.kernels.paths import select
from hmmjax.models.parameters import Parameter, Params, Support, Units
from hmmjax.runtime.arrays import get_namespace

_START_METHODS = frozenset({"summarise", "units", "guess", "is_valid", "canonical"})


class _TakesFormulas(ABCMeta):
    """Makes `Normal(mean="~ x")` the regression on `Normal()`, for any family and any of its parameters."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        own = {field.name for field in fields(cls)}  # type: ignore[arg-type]
        formulas = {name: options.pop(name) for name in options.keys() - own}
        arguments, options, inherited = cls.without_formulas(arguments, options)  # type: ignore[attr-defined]
        family = super().__call__(*arguments, **options)
        if not formulas and not inherited:
            return family
        from hmmjax.models.emissions.regression import Regression  # It is an Emission itself.

        for name, given in formulas.items():
            if not (isinstance(given, Formula | Mapping) or (isinstance(given, str) and "~" in given)):
                raise InputError(
                    f"{cls.__name__} has no option {name!r}. A parameter takes a formula such as '~ x' here, and is "
                    f"fixed by a constraint of the model, such as '{name} = 1'."
                )
        return Regression(family, inherited | formulas)


@dataclass(frozen=True)
class Emission(metaclass=_TakesFormulas):
    """A family must give `parameters`, `log_density` and `sample`. The rest makes it faster or better behaved.

    A parameter arrives with shape `(states, *shape, lanes)` and an observation with shape `(lanes,)`, so formulas
    are written as for scalars.
    """

    requirement: ClassVar[str] = "a finite number"
    """What an observation must be, for error messages."""

    event_axes: ClassVar[int] = 0
    """How many axes one observation has in the user's data."""

    is_tabulated: ClassVar[bool] = False
    """Whether all the rows' densities are computed ahead of the recursion, and not inside it."""

    lags: ClassVar[int] = 0
    """How many observations must come just before one for it to be scored."""

    has_long_memory: ClassVar[bool] = False
    """Whether the law depends on observations before the `lags` too."""

    history: ClassVar[int] = 0
    """On how many earlier states the law depends. It is then given for each tuple of states, the latest slowest."""

    has_traceable_starts: ClassVar[bool] = True
    """Whether `summarise`, `units`, `guess`, `is_valid` and `canonical` accept JAX tracers as well as NumPy arrays.

    It is false for a subclass that overrides one of these methods, unless that subclass sets it again.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        undeclared = takewhile(lambda base: "has_traceable_starts" not in vars(base), cls.__mro__)
        if any(not _START_METHODS.isdisjoint(vars(base)) for base in undeclared):
            cls.has_traceable_starts = False

    @property
    def row_shape(self) -> tuple[int, ...]:
        """That of an encoded observation. If it has an axis, the family is tabulated and sees partly missing rows."""
        return ()

    @property
    def columns(self) -> list[str] | None:
        """The frame's columns that it reads, if it names them."""
        return None

    @property
    def spread_columns(self) -> list[int]:
        """The places in a row whose values are continuous, and have a spread."""
        has_spread = any(each.support is Support.SPREAD or each.is_log_spread for each in self.parameters)
        return list(range(math.prod(self.row_shape))) if has_spread and not self.is_discrete else []

    @classmethod
    def without_formulas(cls, arguments: tuple, options: dict[str, Any]) -> tuple[tuple, dict[str, Any], dict]:
        """For a family made of others: its arguments with their plain families, and the formulas that those had."""
        return arguments, options, {}

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def log_density(self, coefficients: Params, y: Float[Array, " lanes"]) -> Float[Array, "states lanes"]:
        """The log-density less `log_base(y)`. Missing values have been replaced by `placeholder`."""

    for_complete_rows: ClassVar[Callable[..., Callable] | None] = None
    """A method from the parameters to a faster log-density, of a `law` and rows that lack nothing. See `blocks`."""

    maximised: ClassVar[Callable[..., Params] | None] = None
    """A method that makes the M-step of EM, from the parameters, the likelihood's slopes and the occupancy."""

    copies_totals: ClassVar[bool] = False
    """Whether `draw` keeps something of every row of the data that a simulation is like."""

    def check_can_simulate(self) -> None:
        """Refuse to simulate without such data, if that cannot be done."""

    @abstractmethod
    def sample(self, key: Array, params: Params) -> Float[Array, " draws"]:
        """One draw for each entry of the parameters' last axis. They have no axis of states."""

    def draw(self, key: Array, params: Params, states: Array, inputs: Inputs, past: Any = None) -> Array:
        """An observation for each of a series' `states`, on the last axis. The other arguments have a single lane."""
        if not params:  # The states are observed.
            return states.astype(float)
        return self.sample(key, jax.tree.map(lambda value: select(value, states), params))

    def law(self, params: Params, past: Any, predictors: Any) -> Params:
        """The parameters of `coefficients`, `sample` and `distribution` at one row."""
        return params

    def recall(self, params: Params, inputs: Inputs) -> Any:
        """The `past` of every row, with time first."""
        return None

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """Their terms, side by side, are the `predictors`."""
        return ()

    def with_formulas(self, formulas: Sequence[Formula], typical: np.ndarray) -> Self:
        """With the `formulas` as they were learned from data, in which their terms have these means."""
        return self

    @property
    def built_in(self) -> tuple[str, ...]:
        """Constraints that follow from its options."""
        return ()

    @property
    def derived(self) -> Mapping[str, str]:
        """Further names for constraints and summaries, with their expressions."""
        return {}

    def completed(self, params: Mapping[str, Any]) -> Mapping[str, Any]:
        """A user's parameters, with any that were given by their `derived` names converted."""
        return params

    def distribution(self, params: Params) -> Any:
        """A frozen SciPy distribution, or anything with its `cdf`, `sf`, `mean` and `var`, at NumPy parameters.

        With it, forecasts are exact and there are residuals. Without it, forecasts are simulated.
        """
        return None

    placeholder: ClassVar[float] = 1.0
    """Any valid observation."""

    def coefficients(self, params: Params) -> Params:
        """Whatever `log_density` needs that does not depend on the observation, computed once for all rows."""
        return params

    def log_base(self, y: Array) -> Array | float:
        """The part of the log-density that does not depend on the parameters."""
        return 0.0

    def vanishing_density(self, coefficients: Params, y: Array) -> Array | None:
        """Where the density is exactly zero, a function with the same first two derivatives, less the base."""
        return None

    @property
    def order_by(self) -> tuple[str, ...]:
        """Expressions that order the states. Each applies where constraints tie the ones before."""
        return tuple(parameter.name for parameter in self.parameters if not parameter.shape)

    def sampling_spread(self, params: Params) -> Params:
        """The standard error of each parameter from one observation of a known state. It scales the optimiser's steps.

        It is called with NumPy and JAX arrays. Probabilities, and parameters left out, take their support's default.
        """
        return {}

    def summarise(self, data: SequenceBatch, states: int) -> Summary:
        """What `units` and `guess` are told of a batch."""
        return Summary(data.values, states)

    def units(self, data: Summary) -> Mapping[str, tuple[Any, Any]]:
        """The origin and unit of each parameter that depends on those of the data."""
        return {}

    def slope_units(self, data: SequenceBatch) -> dict[str, Units]:
        """For each parameter that multiplies covariates or lags: one over their spreads, and their means."""
        return {}

    def intercept_stand_ins(self, data: SequenceBatch) -> Params:
        """For slopes, by data set and term: those that best do the work of an intercept of one."""
        return {}

    def guess(self, groups: Float[np.ndarray, "states members starts datasets"], data: Summary) -> Params:
        """Rough estimates from a few observations of each state, for starting values. Others are drawn at random."""
        return {}

    default_prior: ClassVar[Mapping[str, str]] = {}
    """Priors in the notation of `sample_posterior`. Parameters left out get a wide one from `units`."""

    conjugate_laws: ClassVar[Mapping[str, str]] = {}
    """For each parameter that `conjugate_terms` covers: Normal, Gamma, RootInverseGamma or Dirichlet."""

    def conjugate_terms(self, name: str, params: Params, y: Array) -> tuple[Array | float, ...]:
        """What one observation of each state adds to the parameter's conjugate law, given the other parameters.

        For Normal: the precision, and the precision times the mean. For the others: their own arguments.
        """
        return ()

    has_components: ClassVar[bool] = False
    """Whether a state is itself a mixture, with its components in no order on each parameter's own axis."""

    def draw_component(self, coefficients: Params, y: Array, uniform: Array) -> Array | int:
        """The component that `y` came from. It alone receives `conjugate_terms`."""
        return 0

    def landmarks(self, params: Params) -> Params:
        """NumPy arrays that describe each state, whatever the order of its components. Draws are compared by them."""
        return params

    @property
    def has_accidental_zeros(self) -> bool:
        """Whether estimates of zero are mostly accidents of the sample, which standard errors must not hold fixed."""
        return False

    @property
    def matched_by(self) -> str | None:
        """A law over labels by which a refit's states are matched to the fit's, where their order would not do."""
        return None

    def is_valid(self, y: np.ndarray) -> np.ndarray:
        return get_namespace(y).isfinite(y)

    @property
    def is_discrete(self) -> bool:
        return not self.is_valid(np.full(self.row_shape, 0.5)).any()

    def for_data(self, series: Dataset) -> Self:
        """This family with whatever it learns from the data, such as its levels, fixed."""
        return self

    def for_batch(self, pooled: Dataset) -> Self:
        """`for_data` for several data sets, with only what they must have in common fixed."""
        return self.for_data(pooled)

    @property
    def adapts_to_data(self) -> bool:
        """Whether each data set of a batch is encoded in its own way."""
        return False

    @property
    def is_complete(self) -> bool:
        """Whether the parameters' shapes are known."""
        return True

    @property
    def compiled_as(self) -> "Emission":
        """This family without the settings that only encoding needs, as a `Structure` holds it."""
        return self

    def get_trace_template(self, keeps_names: bool) -> "Emission":
        """Return this family as compiled programs see it. See `hmmjax.runtime.static_arguments`."""
        return self.compiled_as

    def check_identifiable(self, states: int, views: float) -> None:
        """Refuse so many states, if `views` observations bear on each: one in a mixture, and any number in an HMM."""

    @property
    def title(self) -> str:
        return type(self).__name__

    @property
    def description(self) -> str:
        """A line for summaries."""
        return ""

    def for_params(self, params: Mapping[str, Any]) -> Self:
        """This family with whatever it has left open taken from the parameters' shapes."""
        return self

    def with_states(self, states: int) -> Self:
        """This family with whatever it has left open that follows from the number of states."""
        return self

    def encode(self, series: Dataset) -> np.ndarray:
        """The observations as floats, NaN where missing."""
        return numbers(series.values, series.decimal, series.locate)

    def decode(self, y: np.ndarray) -> np.ndarray:
        """Encoded observations, none of them missing, as the user would write them."""
        return y

    def canonical(self, y: np.ndarray) -> np.ndarray:
        """One code for all the observations that have the same density at every parameter."""
        return y

    def missing_as_in(self, y: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Encoded observations, without what is missing from `like`."""
        return np.where(np.isnan(like).reshape(like.shape + (1,) * (y.ndim - like.ndim)), np.nan, y)

    def encode_traced(self, y: Array) -> Array:
        """`encode` for traced numbers, which cannot be checked."""
        return y

    def decode_traced(self, y: Array) -> Array:
        return y

    def with_labels(self, y: np.ndarray) -> np.ndarray:
        """`decode` for observations that may be missing, which stay NaN or become None."""
        missing = np.isnan(y)
        if not missing.any():
            return self.decode(y)
        decoded = self.decode(np.where(missing, self.placeholder, y))
        return np.where(missing, np.nan if decoded.dtype.kind in "biuf" else np.array(None), decoded)
