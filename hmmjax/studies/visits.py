"""The schedule, the truth and the fitted models of a study in continuous time."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from hmmjax.data.series import Design, Kind, SequenceBatch
from hmmjax.errors import InputError
from hmmjax.models.continuous import records
from hmmjax.models.continuous.chain import begins
from hmmjax.models.continuous.model import ContinuousHMM
from hmmjax.models.continuous.simulation import planned
from hmmjax.models.emissions import Observed
from hmmjax.models.model import Model
from hmmjax.studies.config import Scenario
from hmmjax.studies.covariates import drawn_columns, model_changes
from hmmjax.studies.sections import VisitsSection, model_of
from hmmjax.studies.truth import Truth, truth_of

_FREE_TO_CHANGE = {"allowed", "constraints", "errors", "initial", "order_by", "states"}
_PROCEDURES = "fit", "lrt", "wald", "order", "select", "posterior", "paths", "paths-lrt", "function"


def _frame(scenario: Scenario, model: ContinuousHMM) -> dict[str, Any]:
    settings, visits = scenario.settings, scenario.settings.visits or VisitsSection()
    rng, subjects = np.random.default_rng([settings.seed, *scenario.stream]), np.arange(settings.sequences)
    gaps = visits.gap * rng.uniform(1 - visits.jitter, 1 + visits.jitter, (len(subjects), settings.length))
    covariates = drawn_columns(visits.covariates, rng, len(subjects))
    blank = {name: subjects * np.nan for name in (model.known, getattr(model.emission, "confirmed", None)) if name}
    by_subject = covariates | {"(subject)": subjects} | blank
    times = {"(time)": (gaps.cumsum(1) - gaps[:, :1]).ravel(), "(observation)": np.full(gaps.size, np.nan)}
    return {name: values.repeat(settings.length) for name, values in by_subject.items()} | times


def _with_kinds(scenario: Scenario, model: ContinuousHMM, like: SequenceBatch) -> SequenceBatch:
    """Some visits, chosen at random, censor the state, tell it, or confirm its record."""
    visits = scenario.settings.visits or VisitsSection()
    shares = {Kind.CENSORED: visits.censored, Kind.KNOWN: visits.known, Kind.CONFIRMED: visits.confirmed}
    options = model.censored, model.known, getattr(model.emission, "confirmed", None)
    for (kind, share), option in zip(shares.items(), options, strict=True):
        if share and not option:
            raise InputError(f"visits.{kind.name.lower()} needs the option {kind.name.lower()} under model.")
    if not 0 < sum(shares.values()) <= 1 + 1e-12:
        if any(shares.values()):
            raise InputError("The shares of censored, known and confirmed visits add up to more than 1.")
        return like
    rng, design = np.random.default_rng([scenario.settings.seed, *scenario.stream, 1]), cast(Design, like.design)
    drawn = np.searchsorted(np.cumsum(list(shares.values())), rng.random(like.values.shape), side="right")
    kinds = np.where(begins(like), Kind.PLAIN, np.array([*shares, Kind.PLAIN])[drawn]).astype(np.int32)
    codes = [records.all_but(members, model.states) for _, members in model.censored] or [0]
    excluded = np.where(kinds == Kind.CENSORED, rng.choice(codes, kinds.shape), design.excluded).astype(np.int32)
    # A row that tells its state has none yet, so every state is excluded until the simulation fills it in.
    excluded[kinds > Kind.CENSORED] = records.all_but((), model.states)
    has_no_record = (kinds == Kind.CONFIRMED) | ((kinds == Kind.CENSORED) & isinstance(model.emission, Observed))
    values = np.where(has_no_record, np.nan, like.values)
    return like._replace(values=values, design=design._replace(kind=kinds, excluded=excluded))


def continuous_plan(scenario: Scenario) -> tuple[Truth, list[Model], SequenceBatch]:
    settings, stated = scenario.settings, scenario.settings.model.model_dump()
    if not isinstance(model := model_of(stated), ContinuousHMM):
        raise InputError("The visits table needs a model with kind = 'continuous'.")
    plan = model.read(_frame(scenario, model), "(observation)", "(subject)", "(time)")
    truth, models = truth_of(model.for_design([plan]), settings.params), []
    bound: Any = truth.model
    for procedure in scenario.procedures:
        changes = model_changes(procedure, "In continuous time", _PROCEDURES, _FREE_TO_CHANGE)
        fitted: Any = model_of(stated | changes)
        emission = replace(bound.emission, errors=changes["errors"]) if "errors" in changes else bound.emission
        fitted = replace(fitted, emission=emission, intensity=bound.intensity, centre=bound.centre)
        models.append(fitted.for_sequences(settings.sequences > 1))
        procedure.check(models[-1])
    return truth, models, _with_kinds(scenario, bound, planned(bound, plan))
