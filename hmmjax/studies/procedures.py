"""What a study can do to each simulated data set. These are the very calls that users make, on a batch."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from hmmjax.data.series import Dataset, SequenceBatch, as_values, sequence_lengths
from hmmjax.errors import InputError, unknown
from hmmjax.estimation.fitting import search
from hmmjax.estimation.marginal import check_marginal, with_sandwich
from hmmjax.estimation.panels import cluster_robust
from hmmjax.estimation.results import Fits
from hmmjax.models.marginal import check_marginal_quantities
from hmmjax.models.model import Model
from hmmjax.models.parameters import Support
from hmmjax.models.quantities import compile_forms, forms_of
from hmmjax.runtime.arrays import take
from hmmjax.studies.measures import Chunks, Columns, Row, estimator_rows
from hmmjax.studies.schemas import ESTIMATE_COLUMNS
from hmmjax.studies.sections import ModelSection, Section
from hmmjax.studies.truth import Truth

Level = Annotated[float, Field(gt=0, lt=1)]


def _as_series(model: Model, data: SequenceBatch) -> Dataset:
    lengths, design = sequence_lengths(data), data.design and data.design.each(lambda part: part[0])
    return Dataset(as_values(model.emission.with_labels(data.values[0])), lengths, len(lengths) > 1, design=design)


@dataclass
class Batch:
    """Some replications of a scenario. Procedures that fit the same model share the fits."""

    data: SequenceBatch
    seed: int
    numbers: np.ndarray
    """Each replication's number in its scenario."""
    raw: Any = None
    """Where the truth has a `density`: the draws before they were encoded, with a leading axis of replications."""
    stream: Sequence[int] = ()
    functions: Mapping[str, Callable] = field(default_factory=dict)
    _fits: dict[tuple, Fits] = field(default_factory=dict, init=False)

    @property
    def seeds(self) -> np.ndarray:
        """One for each replication, apart from those that drew the data."""
        keys = ([self.seed, *self.stream, number, 1] for number in self.numbers.tolist())
        return np.array([np.random.SeedSequence(key).generate_state(1, np.uint64)[0] >> 1 for key in keys], np.int64)

    def datasets(self, model: Model) -> Any:
        """The data that `model` encodes, as `fit_many` takes them."""
        if self.data.design is not None:
            return [_as_series(model, take(self.data, [row]).trimmed()) for row in range(len(self.numbers))]
        draws = model.emission.with_labels(self.data.values) if self.raw is None else self.raw
        ends = np.cumsum(sequence_lengths(self.data))[:-1]
        return [np.split(each, ends) for each in draws] if len(ends) else draws.copy()

    def raw_datasets(self, model: Model) -> Any:
        if self.raw is None:
            raise InputError("This procedure needs draws that are not binned. Give the true laws as params.density.")
        return self.datasets(model)

    def fits(self, model: Model, starts: int | None, marginal: str | None = None) -> Fits:
        """With `marginal`, the name of a covariance, the fits of the model's marginal mixture."""
        key = model, starts, marginal
        if key not in self._fits and marginal is None:
            self._fits[key] = Fits(model, self.data, *search(model, self.data, starts))
        elif key not in self._fits and marginal is not None:
            self._fits[key] = with_sandwich(model, self.fits(check_marginal(model, marginal), starts), marginal)
        return self._fits[key]


class Procedure(Section):
    kind: str
    name: str | None = None
    model: ModelSection = ModelSection()
    """Where the fitted model differs from the true one."""
    starts: PositiveInt | None = None

    @property
    def label(self) -> str:
        return self.name or self.kind

    @property
    def cost(self) -> int:
        """Roughly how many plain fits a replication takes, which makes chunks smaller."""
        return 1

    @property
    def is_batched(self) -> bool:
        """Whether its work is fits and their information, which compiled programs do for a whole chunk at once."""
        return False

    @abstractmethod
    def check(self, model: Model) -> None:
        """Refuse, before anything runs, what cannot work."""

    @abstractmethod
    def run(self, model: Model, batch: Batch) -> Columns:
        """Arrays with a row for each replication."""

    @abstractmethod
    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]: ...


class Estimating(Procedure):
    true: dict[str, float] = {}  # noqa: RUF012  (pydantic copies it)
    """The targets of quantities that the true model lacks, or that a wrong model estimates in their place."""

    def as_stated(self, names: Sequence[str], true: np.ndarray) -> np.ndarray:
        stated = {name.replace(" ", ""): value for name, value in self.true.items()}
        return np.array([stated.get(name.replace(" ", ""), value) for name, value in zip(names, true, strict=True)])


def entry_names(text: str, shape: tuple[int, ...]) -> list[str]:
    stem = text if text.isidentifier() else f"({text})"
    return [f"{stem}[{','.join(map(str, index))}]" if index else text for index in np.ndindex(shape)]


def _has_dwell(model: Model) -> bool:
    return "dwell_mean" in model.structure.layout.indices


def are_angles(text: str, shape: tuple[int, ...], model: Model) -> np.ndarray:
    """Which of an expression's entries are defined only up to whole turns, as directions and their differences are."""
    angles = set(np.flatnonzero(model.structure.layout.having(Support.ANGLE)).tolist())
    with suppress(InputError):  # A function's result may have a name of its own.
        if angles and (forms := forms_of(text, model.structure)).shape == shape:
            terms = (form.terms.items() for form in forms.flat)
            return np.array([all(term in angles and weight % 1 == 0 for term, weight in each) for each in terms])
    return np.zeros(shape, bool).ravel()


def true_values(text: str, shape: tuple[int, ...], model: Model, truth: Truth) -> np.ndarray:
    """An expression's entries in the true model; NaN if that has no such quantity."""
    structure = truth.model.structure
    try:
        forms = forms_of(re.sub(r"""(?<!['"])\bweight\b(?!['"])""", "stationary", text), structure)
    except InputError:
        forms = None
    # With dwell times, `transition` gives the state that follows a stay, and not the next step's.
    is_unlike = re.search(r"\btransition\b", text) and _has_dwell(model) != _has_dwell(truth.model)
    if forms is None or forms.shape != shape or model.states != truth.model.states or is_unlike:
        return np.full(shape, np.nan).ravel()
    return compile_forms(list(forms.flat), structure).linearised(structure, truth.theta)[0][0]


def without_intervals(values: np.ndarray) -> Columns:
    undefined = np.full(values.shape, np.nan)
    return {"value": values, "lower": undefined, "upper": undefined, "converged": np.isfinite(values).all(1)}


class OnOneFit(Procedure):
    marginal: Literal["model", "hac"] | None = None
    """Fit only the marginal mixture, with this covariance."""
    robust: bool = False
    """In continuous time, use the covariance that is robust to clustering by subject."""

    @property
    def is_batched(self) -> bool:
        return self.marginal is None

    def fitted_model(self, model: Model) -> Model:
        if self.robust and not model.is_continuous:
            raise InputError("robust applies only to a model in continuous time.")
        return model if self.marginal is None else check_marginal(model, self.marginal)

    def fits(self, model: Model, batch: Batch) -> Fits:
        fits = batch.fits(model, self.starts, self.marginal)
        return cluster_robust(fits) if self.robust else fits


class Estimation(OnOneFit, Estimating):
    quantities: list[str] | None = None
    interval: Literal["wald", "profile", "bootstrap"] = "wald"
    level: Level = 0.95
    draws: Annotated[int, Field(ge=2)] = 199

    @property
    def cost(self) -> int:
        return {"wald": 1, "profile": 4, "bootstrap": 64}[self.interval]

    def _expressions(self, model: Model) -> list[str]:
        return self.quantities or model.parameter_names

    def _shapes(self, model: Model) -> list[tuple[str, tuple[int, ...]]]:
        return [(text, forms_of(text, model.structure).shape) for text in dict.fromkeys(self._expressions(model))]

    def _names(self, model: Model) -> list[str]:
        return [name for each in self._shapes(model) for name in entry_names(*each)]

    def check(self, model: Model) -> None:
        if self.marginal is not None and self.interval != "wald":
            raise InputError("A marginal fit has Wald intervals only.")
        if self.marginal is not None:
            check_marginal_quantities(self._expressions(model))
        if not (names := self._names(self.fitted_model(model))):
            raise InputError("The model has no free parameter to estimate.")
        for name in self.true:
            if name.replace(" ", "") not in [each.replace(" ", "") for each in names]:
                raise unknown("quantity in true:", name, names)

    def run(self, model: Model, batch: Batch) -> Columns:
        fits = self.fits(model, batch)
        forms = [
            form
            for text in dict.fromkeys(self._expressions(fits.model))
            for form in forms_of(text, fits.model.structure).flat
        ]
        estimate = fits.estimate_forms(forms, self.interval, self.level, self.draws, batch.seed)
        columns = ESTIMATE_COLUMNS.dump(estimate)
        return {name: np.where(fits.converged[:, None], part, np.nan) for name, part in columns.items()} | {
            "converged": fits.converged
        }

    def summarise(self, model: Model, truth: Truth, chunks: Chunks) -> list[Row]:
        model = self.fitted_model(model)
        names, shapes = self._names(model), self._shapes(model)
        true = np.concatenate([true_values(*each, model, truth) for each in shapes])
        is_angle = np.concatenate([are_angles(*each, model) for each in shapes])
        return estimator_rows(names, self.as_stated(names, true), chunks, self.level, is_angle)
