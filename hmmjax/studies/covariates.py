"""Simulated covariates. They are drawn once for a scenario, and every replication has the same."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.inference.simulation import planned
from hmmjax.models.model import Model
from hmmjax.models.specification import CHAIN_SETTINGS, build_model
from hmmjax.studies.config import Scenario
from hmmjax.studies.procedures import Procedure
from hmmjax.studies.truth import Truth, truth_of

_FREE_TO_CHANGE = {*CHAIN_SETTINGS, "common", "constraints", "order_by"} - {"kind"}
_PROCEDURES = "fit", "lrt", "wald", "order", "select", "posterior"
_LEARNED = "transition", "initial_formula", "centre"


def drawn_columns(laws: Mapping[str, str], rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    """A law is SciPy's, or `"normal"` for the standard one, or `"binary"` for 1 in a random half and 0 in the rest."""

    def column(law: str) -> np.ndarray:
        if law in ("normal", "binary"):
            return rng.normal(size=count) if law == "normal" else rng.permutation(np.arange(count) % 2)
        from hmmjax.semiparametric.laws import read_law  # SciPy's laws are slow to import

        return read_law(law).quantile_draws(rng.random(count))

    return {name: column(law) for name, law in laws.items()}


def model_changes(procedure: Procedure, setting: str, kinds: Sequence[str], free: Set[str]) -> dict[str, Any]:
    """What a procedure changes in the true model, where all must share the design that the true one made."""
    changes = procedure.model.model_dump(exclude_none=True)
    if procedure.kind not in kinds or changes.keys() - free:
        raise InputError(
            f"{setting} the procedures are {', '.join(kinds)}, and a procedure's model may change "
            f"only {', '.join(sorted(free))}."
        )
    return changes


def needs_covariates(scenario: Scenario) -> bool:
    model = build_model(scenario.settings.model.model_dump())
    return bool(scenario.settings.covariates) or (model.has_design and not model.is_continuous)


def check_no_known_states(model: Model) -> None:
    if getattr(model, "known", None):
        raise InputError("In discrete time, a study cannot have known states. Leave out known, or use hmmjax power.")


def _check_columns(model: Model, laws: Mapping[str, str]) -> None:
    if model.is_continuous:
        raise InputError("In continuous time, give the covariates in the visits table.")
    check_no_known_states(model)
    for name in (name for name in model.further_columns if name not in laws):
        raise InputError(f"A formula uses {name!r}. Give its law in the covariates table, such as 'norm(0, 1)'.")
    for name in (name for name in laws if name not in model.further_columns):
        raise InputError(f"No formula of the model uses the covariate {name!r}. Remove it, or add it to one.")


def covariate_plan(scenario: Scenario) -> tuple[Truth, list[Model], SequenceBatch]:
    """The truth, the model that each procedure fits, and placeholder data that hold the covariates."""
    settings, stated = scenario.settings, scenario.settings.model.model_dump()
    _check_columns(model := build_model(stated), settings.covariates)
    sequence = np.arange(settings.sequences).repeat(settings.length)
    frame = drawn_columns(settings.covariates, np.random.default_rng([settings.seed, *scenario.stream]), len(sequence))
    plan = model.read(frame | {"(sequence)": sequence}, sequence="(sequence)", is_plan=True)
    truth, models = truth_of(model.for_design([plan], is_plan=True), settings.params), []
    learned = {name: value for name in _LEARNED if (value := getattr(truth.model, name, None)) is not None}
    for procedure in scenario.procedures:
        changes = model_changes(procedure, "With covariates", _PROCEDURES, _FREE_TO_CHANGE)
        fitted = replace(build_model(stated | changes), emission=truth.model.emission, **learned)
        models.append(fitted.for_sequences(settings.sequences > 1))
        procedure.check(models[-1])
    return truth, models, planned(truth.model, plan)
