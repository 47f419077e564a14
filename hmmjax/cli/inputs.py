"""The options that name the data and the model, which several commands share."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hmmjax as hj
from hmmjax.cli.output import show_reading
from hmmjax.errors import InputError

if TYPE_CHECKING:
    from hmmjax.data.series import Dataset
    from hmmjax.models.model import Model

_FAMILIES = (
    "poisson, negative-binomial, bernoulli, binomial, normal, student-t, normal-mixture, exponential, gamma, "
    "log-normal, beta, von-mises, wrapped-cauchy, categorical, histogram, observed, misclassified, autoregression or "
    "garch; zero-inflated-poisson and so on; multivariate-normal, vector-autoregression or multinomial for several "
    "columns; or one for each column, as in step=gamma,angle=von-mises"
)
_CONTINUOUS, _SERIES = "Continuous time", "Autoregression and GARCH"

DATASETS = ("seizures", "lamb", "earthquakes")


def option(panel: str, help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False)


def _integers(text: str, separator: str = ",") -> list[int]:
    return [int(part) for part in text.split(separator)]


def _pairs(text: str | None) -> list[list[int]] | None:
    return [_integers(pair, "-") for pair in text.split(",")] if text else None


@dataclass(frozen=True)
class DataOptions:
    source: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help=f"A CSV, text, Excel or Parquet file, - for standard input, or one of: {', '.join(DATASETS)}.",
        ),
    ]
    column: Annotated[
        str | None, option("Data", "The column of observations; several, with commas, for repeated measurements.")
    ] = None
    sequence: Annotated[str | None, option("Data", "The column that says which sequence a row belongs to.")] = None
    time: Annotated[str | None, option("Data", "The column of times or dates.")] = None
    gaps: Annotated[str, option("Data", "What a gap in time means: fill (the default), split or ignore.")] = "fill"
    decimal: Annotated[str | None, option("Data", "The decimal mark, where the file leaves it open.")] = None
    separator: Annotated[str | None, option("Data", "The separator, where the file leaves it open.")] = None
    sheet: Annotated[str | None, option("Data", "The name of a workbook's sheet.")] = None
    missing: Annotated[list[str] | None, option("Data", "A code for a missing value. May be repeated.")] = None
    timezone: Annotated[str | None, option("Data", "That of local times, such as Europe/Berlin.")] = None

    @property
    def is_saved_fit(self) -> bool:
        return self.source.lower().endswith(".json")

    @functools.cached_property
    def table(self) -> Any:
        if self.source in DATASETS and not Path(self.source).exists():
            return getattr(hj.datasets, self.source)()
        from hmmjax.data.files import read_cells

        options = {name: getattr(self, name) for name in ("decimal", "sheet", "separator", "missing", "timezone")}
        return read_cells(self.source, self.column.split(",")[0] if self.column else self.time, **options)

    @property
    def columns(self) -> Any:
        """The name of the column of observations, or a list of several."""
        names = (self.column or "").split(",")
        return names if len(names) > 1 and self.column not in getattr(self.table, "columns", ()) else self.column

    def series(self, model: "Model | None" = None) -> "Dataset":
        from hmmjax.data.series import as_series

        columns = self.columns, self.sequence, self.time, self.gaps
        series = (as_series if model is None else model.read)(self.table, *columns)
        if hasattr(self.table, "attrs"):
            show_reading(self.source, self.table, series, *columns)
        return series


@dataclass(frozen=True)
class ModelOptions:
    family: Annotated[str | None, option("Model", f"{_FAMILIES}.")] = None
    states: Annotated[int | None, option("Model", "The number of hidden states; 2 by default.")] = None
    mixture: Annotated[bool, option("Model", "Independent states instead of a Markov chain.", "--mixture")] = False
    constraint: Annotated[list[str] | None, option("Model", "Such as 'sd = 1'. May be repeated.")] = None
    initial: Annotated[str | None, option("Model", "stationary, free, or probabilities such as 1,0.")] = None
    allowed: Annotated[str | None, option("Model", "The possible moves between states, such as 0-1,1-2.")] = None
    levels: Annotated[str | None, option("Model", "The categories, separated by commas.")] = None
    trials: Annotated[int | None, option("Model", "A binomial's number of trials.")] = None
    covariance_form: Annotated[str | None, option("Model", "full (the default), diagonal or tied.")] = None
    normals: Annotated[int | None, option("Model", "The components in each state of a normal-mixture.")] = None
    bins: Annotated[int | None, option("Model", "A histogram's number of bins; chosen by default.")] = None
    partition: Annotated[str | None, option("Model", "quantile (the default) or regular.")] = None
    edges: Annotated[str | None, option("Model", "A histogram's partition, such as 0,0.2,0.5,1.")] = None
    separate: Annotated[bool, option("Model", "A law for each repeated measurement.", "--separate")] = False
    order_by: Annotated[str | None, option("Model", "What orders the states; the mean by default.")] = None
    common: Annotated[str | None, option("Model", "Parameters or terms that all states share, such as ar,sd.")] = None
    formula: Annotated[
        list[str] | None, option("Model", "Such as 'mean ~ x' or 'transition ~ x + z'. May be repeated.")
    ] = None
    dwell: Annotated[str | None, option("Model", "The law of a stay: negative-binomial or poisson.")] = None
    longest_stay: Annotated[int | None, option("Model", "Where that law turns geometric; chosen by default.")] = None
    known: Annotated[str | None, option("Model", "The column of true states, where they are known.")] = None
    centre: Annotated[str | None, option("Model", "Where the chain is shown; by default at its terms' means.")] = None
    lags: Annotated[int | None, option(_SERIES, "An autoregression's order; 1 by default.")] = None
    form: Annotated[str | None, option(_SERIES, "What switches in it: intercept (the default) or mean.")] = None
    noise: Annotated[str | None, option(_SERIES, "The errors of a GARCH model: normal (the default) or t.")] = None
    asymmetric: Annotated[bool, option(_SERIES, "GJR in place of plain GARCH.", "--asymmetric")] = False
    continuous: Annotated[bool, option(_CONTINUOUS, "A chain in continuous time, seen at visits.", "--continuous")] = (
        False
    )
    discrete: Annotated[bool, option(_CONTINUOUS, "Observed states move in steps instead.", "--discrete")] = False
    jumps: Annotated[bool, option(_CONTINUOUS, "The rows are the exact times of all jumps.", "--jumps")] = False
    deaths: Annotated[str | None, option(_CONTINUOUS, "The states whose times of entry are exact, such as 3.")] = None
    censored: Annotated[
        list[str] | None, option(_CONTINUOUS, "A code and its states, such as 99=0,1. May be repeated.")
    ] = None
    errors: Annotated[str | None, option(_CONTINUOUS, "The possible misclassifications, such as 0-1,1-0.")] = None
    confirmed: Annotated[str | None, option(_CONTINUOUS, "The column that marks records without error.")] = None
    intensity: Annotated[str | None, option(_CONTINUOUS, "A formula, such as '~ age + sex'.")] = None

    @property
    def is_given(self) -> bool:
        return any(getattr(self, each.name) not in (None, False, []) for each in fields(self))

    def _in_continuous_time(self) -> dict[str, Any]:
        """The settings of a `ContinuousHMM`, if any option asks for one."""
        try:
            settings = {
                "times": "jumps" if self.jumps else None,
                "deaths": self.deaths and _integers(self.deaths),
                "censored": {
                    code: _integers(states) for code, states in (each.rsplit("=", 1) for each in self.censored or ())
                }
                or None,
            } | {name: getattr(self, name) for name in ("confirmed", "intensity")}
        except ValueError:
            raise InputError("Write --deaths like 2,3 and --censored like 99=0,1.") from None
        is_panel = self.family in ("observed", "misclassified") and not self.discrete
        if not (self.continuous or is_panel or any(settings.values())):
            return {}
        if self.mixture:
            raise InputError("A mixture has no time, so --mixture does not go with a model in continuous time.")
        return settings | {"kind": "continuous"}

    def _formulas(self) -> dict[str, Any]:
        named = {name.strip(): f"~{terms}" for name, _, terms in (text.partition("~") for text in self.formula or ())}
        if len(named) < len(self.formula or ()) or not all(name and terms[1:] for name, terms in named.items()):
            raise InputError("Write one --formula for each parameter, like 'mean ~ x' or 'transition ~ x + z'.")
        own: dict[str, Any] = {
            name: named.pop(name) for name in ("transition", "initial", "intensity") if name in named
        }
        if "intercept" in named and "autoregression" in str(self.family):
            own["covariates"] = named.pop("intercept")
        return own | {"formulas": named}

    @property
    def families(self) -> dict[str, str]:
        """By column, if several are given."""
        parts = [part.rpartition("=") for part in (self.family or "").split(",")]
        return {column.strip(): family.strip() for column, _, family in parts} if parts[0][1] else {}

    def model(self, states: int = 2, measurements: int | None = None) -> "Model":
        import numpy as np

        from hmmjax.data.cells import labels
        from hmmjax.models.specification import build_model

        if self.family is None:
            raise InputError(f"Give the --family: {_FAMILIES}.")
        try:
            is_law = self.initial is not None and not self.initial.isalpha()
            initial = (
                [float(part) for part in self.initial.strip("[]").split(",")]
                if self.initial and is_law
                else self.initial
            )
            allowed, errors = _pairs(self.allowed), _pairs(self.errors)
            centre = self.centre and [float(value) for value in self.centre.split(",")]
        except ValueError:
            raise InputError(
                "Write --initial and --centre like 0.5,0.5, and --allowed and --errors like 0-1,1-2."
            ) from None
        is_repeated = self.family.lower() in ("categorical", "histogram")
        levels = None
        if self.levels is not None:
            names = self.levels.split(",")
            numeric = labels(np.array(names, object))[0]
            levels = numeric if None not in numeric and len(numeric) == len(names) else names
            states = len(names) if self.family in ("observed", "misclassified") else states
        return build_model(
            {
                "kind": "mixture" if self.mixture else "hmm",
                "family": "product" if self.families else self.family,
                "families": self.families or None,
                "states": states if self.states is None else self.states,
                "constraints": self.constraint,
                "initial": initial,
                "allowed": allowed,
                "levels": levels,
                "trials": self.trials,
                "covariance": self.covariance_form,
                "components": self.normals,
                "bins": self.bins,
                "partition": self.partition,
                "edges": self.edges and self.edges.split(","),
                "measurements": measurements if is_repeated else None,
                "shared": False if self.separate else None,
                "common": self.common and self.common.split(","),
                "centre": centre,
                "order": self.lags,
                "errors": errors or self.noise,
                "asymmetric": self.asymmetric or None,
            }
            | {name: getattr(self, name) for name in ("order_by", "dwell", "longest_stay", "known", "form")}
            | {name: value for name, value in self._in_continuous_time().items() if value is not None}
            | self._formulas()
        )


@dataclass(frozen=True)
class SearchOptions:
    starts: Annotated[int | None, option("Search", "How many starts to try.")] = None
    seed: Annotated[int, option("Search", "Fixes all randomness; 0 by default.")] = 0
    max_iterations: Annotated[int, option("Search", "The most evaluations from one start.")] = 5000


def _saved_fit(data: DataOptions, model: ModelOptions) -> "hj.Fit":
    if model.is_given:
        raise InputError("A saved fit brings its own model. Leave out the model options, or give a data file.")
    return load_fit(data.source)


def model_and_series(data: DataOptions, model: ModelOptions, states: int = 2) -> tuple["Model", "Dataset"]:
    """Those of a saved fit, or those that the options name."""
    if not data.is_saved_fit:
        built = model.model(states, len(data.columns) if isinstance(data.columns, list) else None)
        return built, data.series(built)
    saved = _saved_fit(data, model)
    return saved.model, saved.arrangement


def fitted(data: DataOptions, model: ModelOptions, search: SearchOptions, marginal: str | None = None) -> "hj.Fit":
    """A saved fit, or a new one. `marginal` names the covariance of a marginal fit."""
    if marginal is not None:
        return hj.fit_marginal(*model_and_series(data, model), covariance=marginal, **asdict(search))
    return _saved_fit(data, model) if data.is_saved_fit else hj.fit(*model_and_series(data, model), **asdict(search))


def load_fit(path: str | Path) -> "hj.Fit":
    """A saved fit, or the one that a saved selection recommends."""
    saved = hj.load(path)
    if not isinstance(fit := saved.fit if isinstance(saved, hj.Selection) else saved, hj.Fit):
        raise InputError(f"{path} does not hold a single fit.")
    return fit


def read_params(text: str) -> Any:
    """Parameters from JSON text, or from a file of it."""
    from hmmjax.data.files import read_text

    try:
        return json.loads(text if text.lstrip().startswith("{") else read_text(text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"--params is not valid JSON: {error}.") from error


def with_option_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Offer the fields of each dataclass argument as options of their own."""
    own = inspect.signature(command).parameters.values()
    groups = {
        each.name: each.annotation for each in own if each.annotation in (DataOptions, ModelOptions, SearchOptions)
    }

    @functools.wraps(command)
    def flat(**values: Any) -> Any:
        built = {
            name: group(**{each.name: values.pop(each.name) for each in fields(group)})
            for name, group in groups.items()
        }
        return command(**built, **values)

    parameters = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in own
        for member in (inspect.signature(each.annotation).parameters.values() if each.name in groups else [each])
    ]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in parameters}
    return flat
