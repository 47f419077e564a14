"""A study's TOML file, validated and expanded into scenarios."""

import copy
import hashlib
import json
import math
import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PositiveInt, ValidationError

from hmmjax.data.files import read_text
from hmmjax.data.writing import plain
from hmmjax.errors import InputError, unknown
from hmmjax.studies.derived import Densities, DependenceFactors
from hmmjax.studies.functions import Function
from hmmjax.studies.jumps import PathEstimation, PathTest
from hmmjax.studies.nonparametric import PolyaTree, Translation
from hmmjax.studies.partitions import ChosenBins, SpectralEstimation
from hmmjax.studies.procedures import Estimation, Procedure
from hmmjax.studies.sampling import BayesFactors, MarginalLikelihood, Overfitting, PosteriorMeans
from hmmjax.studies.sections import ModelSection, Section, VisitsSection
from hmmjax.studies.testing import Choice, LikelihoodRatio, Order, Wald

MAX_SCENARIOS = 10_000

# The wheel holds the checkout's `configs` inside the package.
_BUNDLES = [folder / "configs" for folder in Path(__file__).parents[1:3]]

PROCEDURES: dict[str, type[Procedure]] = {
    "fit": Estimation,
    "lrt": LikelihoodRatio,
    "wald": Wald,
    "order": Order,
    "select": Choice,
    "bins": ChosenBins,
    "spectral": SpectralEstimation,
    "translation": Translation,
    "polya-tree": PolyaTree,
    "posterior": PosteriorMeans,
    "overfitted": Overfitting,
    "bayes-factors": BayesFactors,
    "evidence": MarginalLikelihood,
    "densities": Densities,
    "dependence": DependenceFactors,
    "paths": PathEstimation,
    "paths-lrt": PathTest,
    "function": Function,
}


class Settings(Section):
    """One scenario's settings. The file holds these and a `grid`."""

    title: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    replications: Annotated[int, Field(ge=1, le=10**8)]
    length: PositiveInt
    sequences: Annotated[int, Field(ge=1, le=10**8)] = 1
    model: ModelSection
    visits: VisitsSection | None = None
    covariates: dict[str, str] = Field(default={})
    params: dict[str, Any]
    procedures: Annotated[list[dict[str, Any]], Field(min_length=1)]


class Scenario(NamedTuple):
    point: dict[str, Any]
    """Its place in the grid."""
    settings: Settings
    procedures: list[Procedure]

    @property
    def stream(self) -> list[int]:
        """Keys the randomness by what is simulated, so that the rest of the grid does not affect it."""
        truth = self.settings.model_dump(
            include={"length", "sequences", "model", "visits", "covariates", "params"}, exclude_defaults=True
        )
        digest = _digest(truth)
        return [int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])]

    @property
    def resolved(self) -> dict[str, Any]:
        """With the defaults filled in."""
        procedures = [procedure.model_dump(exclude_none=True) for procedure in self.procedures]
        return self.settings.model_dump(exclude_none=True) | {"procedures": procedures}


def _canonical(value: Any) -> str:
    """The same for 1 and 1.0, and in any order of keys."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_int=float), sort_keys=True)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(_canonical(value).encode()).digest()


def identity_of(found: Sequence[Scenario], functions: Mapping[str, str]) -> str:
    """A digest of what the replications' results depend on. Their number, the title and `null` are not part of it."""
    parts = [
        [
            str(each.settings.seed),
            each.settings.model_dump(exclude={"title", "replications", "procedures"}, exclude_defaults=True),
            [procedure.model_dump(exclude={"null"}, exclude_defaults=True) for procedure in each.procedures],
        ]
        for each in found
    ]
    return _digest([parts, functions]).hex()[:32]


def _located(config: str | Path) -> str | Path:
    """A file of that name comes before a bundled config."""
    if Path(config).is_file() or Path(config).suffix or str(config) == "-":
        return config
    bundle = next(folder for folder in _BUNDLES if folder.is_dir())
    paths = sorted(bundle.rglob("*.toml"), key=lambda path: (len(path.parts), path))
    bundled = {path.relative_to(bundle).with_suffix("").as_posix(): path for path in paths}
    if str(config) not in bundled and not Path(config).exists():
        raise unknown("file or bundled config", str(config), bundled)
    return bundled.get(str(config), config)


def read_config(config: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return plain(config)
    try:
        return tomllib.loads(read_text(_located(config)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{config} is not valid TOML: {error}.") from error


def _validated(section: type[Section], values: Any, prefix: str = "") -> Any:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")  # A typo explains the rest.
        key = prefix + ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            known = (section if len(fault["loc"]) == 1 else VisitsSection).model_fields
            raise unknown(
                f"config key in {key.rpartition('.')[0] or 'the top level'}:", fault["loc"][-1], known
            ) from None
        raise InputError(f"Config key {key}: {fault['msg']}.") from None


def _procedure(position: int, values: dict[str, Any]) -> Procedure:
    if values.get("kind") not in list(PROCEDURES):
        raise unknown(f"kind in procedures.{position}:", values.get("kind"), PROCEDURES)
    return _validated(PROCEDURES[values["kind"]], values, f"procedures.{position}.")


def _by_dotted_key(table: Any, prefix: str = "") -> dict[str, Any]:
    """Whether or not the file quotes those keys."""
    if not isinstance(table, dict):
        return {prefix[:-1]: table}
    return {key: each for name, part in table.items() for key, each in _by_dotted_key(part, f"{prefix}{name}.").items()}


def _axes(grid: Any) -> list[list[dict[str, Any]]]:
    """The steps along each axis. Keys that are joined by commas move together."""
    axes = []
    for key, values in _by_dotted_key(grid).items():
        if not (key and isinstance(values, list) and values):
            raise InputError(f"Config key grid.{key} must be a list of values.")
        names = [name.strip() for name in key.split(",")]
        steps = values if len(names) > 1 else [[value] for value in values]
        if any(not isinstance(step, list) or len(step) != len(names) for step in steps):
            raise InputError(f"Each entry of grid.{key!r} must list {len(names)} values, one for each key.")
        axes.append([dict(zip(names, step, strict=True)) for step in steps])
    return axes


def _set(config: Any, key: str, value: Any) -> None:
    *path, last = key.split(".")
    try:
        for name in path:
            config = config[int(name)] if isinstance(config, list) else config.setdefault(name, {})
        config[int(last) if isinstance(config, list) else last] = copy.deepcopy(value)
    except AttributeError, IndexError, TypeError, ValueError:
        raise InputError(
            f"The grid key {key!r} names no setting. Examples: length, params.mean, params.mean.1."
        ) from None


def scenarios(config: Mapping[str, Any]) -> list[Scenario]:
    axes = _axes(config.get("grid", {}))
    if (count := math.prod(map(len, axes))) > MAX_SCENARIOS:
        raise InputError(f"The grid has {count:,} scenarios, above the limit of {MAX_SCENARIOS:,}.")
    found = []
    for steps in product(*axes):
        point = {key: value for step in steps for key, value in step.items()}
        filled = copy.deepcopy({key: value for key, value in config.items() if key != "grid"})
        for key, value in point.items():
            _set(filled, key, value)
        settings = _validated(Settings, filled)
        procedures = [_procedure(*each) for each in enumerate(settings.procedures)]
        labels = [procedure.label for procedure in procedures]
        if len(set(labels)) < len(labels):
            raise InputError(f"Two procedures are both called {max(labels, key=labels.count)!r}. Give each a name.")
        found.append(Scenario(point, settings, procedures))
    return found


def null_scenarios(found: Sequence[Scenario]) -> dict[tuple[int, int], int]:
    """By scenario and place of a procedure that has a `null`: the scenario that differs only by those values."""
    numbers, nulls = {_canonical(each.point): number for number, each in enumerate(found)}, {}
    for number, scenario in enumerate(found):
        for position, procedure in enumerate(scenario.procedures):
            if not (null := _by_dotted_key(getattr(procedure, "null", None) or {})):
                continue
            for key in null.keys() - scenario.point.keys():
                raise unknown(f"grid key in procedures.{position}.null:", key, scenario.point)
            if (point := _canonical(scenario.point | null)) not in numbers:
                raise InputError(f"procedures.{position}.null needs the scenario {point}. Add its values to the grid.")
            nulls[number, position] = numbers[point]
    return nulls
