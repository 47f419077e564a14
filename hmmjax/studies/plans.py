"""A scenario made ready to run, and the results of some of its replications."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.bins import reference_bins, with_bin_count
from hmmjax.inference.simulation import MAX_DRAWS, design, replicate
from hmmjax.kernels.tiling import get_max_compiled_batch
from hmmjax.models.emissions import FAMILIES, Histogram
from hmmjax.models.emissions.repeated import single
from hmmjax.models.encoding import bind_many
from hmmjax.models.model import Model
from hmmjax.models.specification import KINDS
from hmmjax.optimization.batched_optimizer import get_max_dataset_count
from hmmjax.studies.config import Scenario
from hmmjax.studies.covariates import check_no_known_states, covariate_plan, needs_covariates
from hmmjax.studies.measures import Columns
from hmmjax.studies.procedures import Batch, Procedure
from hmmjax.studies.sections import model_of, options_of
from hmmjax.studies.truth import Truth, read_truth
from hmmjax.studies.visits import continuous_plan

Functions = Mapping[str, Callable]


class Plan(NamedTuple):
    procedures: Sequence[Procedure]
    seed: int
    stream: Sequence[int]
    shape: tuple[int, int]
    """The number of sequences and the length of each, unless `like` is given."""
    truth: Truth
    models: list[Model]
    """The model that each procedure fits."""
    like: SequenceBatch | None = None
    """Data whose sequences, times and missing values every replication has."""
    is_observed: bool = False
    """Whether those are real data, and so also lend the values on which the likelihood conditions."""

    @property
    def steps(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def usual_chunk(self) -> int:
        """As many replications as one compiled program takes on the selected device, or fewer if each takes long."""
        structure, cost = self.truth.model.structure, max(each.cost for each in self.procedures)
        if cost == 1 and structure.is_plain and all(each.is_batched for each in self.procedures):
            return get_max_compiled_batch(self.steps, structure.states)
        return max(1, min(get_max_dataset_count(self.steps), get_max_dataset_count(1) // cost))


def make_plan(scenario: Scenario) -> Plan:
    settings = scenario.settings
    whole_number("length times sequences", settings.length * settings.sequences, 1, MAX_DRAWS)
    head = scenario.procedures, settings.seed, scenario.stream, (settings.sequences, settings.length)
    stated = settings.model.model_dump()
    model_of(stated)  # Its faults are then named as a config's.
    if needs_covariates(scenario):
        return Plan(*head, *covariate_plan(scenario))
    if str(stated["kind"]).lower() == "continuous" or settings.visits is not None:
        return Plan(*head, *continuous_plan(scenario))
    truth, models = read_truth(stated, settings.params), []
    for procedure in scenario.procedures:
        models.append(_fitted_model(stated, procedure, truth).for_sequences(settings.sequences > 1))
        procedure.check(models[-1])
    return Plan(*head, truth, models)


def _inherited(stated: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The true model's settings, less those of a family or a kind that the fitted model replaces."""
    old, new = (KINDS.get(str(table["kind"] or "hmm").lower()) for table in (stated, stated | changes))
    dropped = options_of(old) - options_of(new or old)
    if "family" in changes:
        dropped |= options_of(FAMILIES[stated["family"].lower()])
    return {name: value for name, value in stated.items() if name not in dropped}


def _fitted_model(stated: dict[str, Any], procedure: Procedure, truth: Truth) -> Model:
    changes = procedure.model.model_dump(exclude_none=True)
    own = options_of(*KINDS.values()) | {"kind"}
    changes |= {name: None for name in own if changes.get(name) is False}  # TOML has no null.
    fitted = model_of(_inherited(stated, changes) | changes)
    family = single(fitted.emission)
    if fitted.is_continuous:
        raise InputError("A model in continuous time can be fitted only to data from one. Set kind under model.")
    check_no_known_states(fitted)
    if not truth.laws and not changes.keys() - own:
        return fitted.with_emission(truth.model.emission)
    if not truth.laws and any(isinstance(each, Histogram) for each in (family, single(truth.model.emission))):
        raise InputError("To fit a histogram of its own, a procedure needs the true laws as params.density.")
    if isinstance(family, Histogram) and family.bins is None:
        if procedure.kind in ("fit", "densities"):
            raise InputError("Give the histogram's bins, or use kind = 'bins' to choose them for each data set.")
        return with_bin_count(fitted, 2 * reference_bins(fitted.states))
    if not fitted.emission.is_complete:  # Otherwise each chunk would take them from its own data.
        raise InputError(f"Give the levels, or other sizes, of the family that {procedure.label!r} fits.")
    return fitted


def _batches(plan: Plan, numbers: np.ndarray, functions: Functions) -> list[Batch]:
    """One for each procedure. Those with the same family share it."""
    truth, streams = plan.truth, np.c_[numbers, np.tile(plan.stream, (len(numbers), 1))]
    like = plan.like or design([plan.shape[1]] * plan.shape[0])[0]
    drawn = Batch(like, plan.seed, numbers, stream=plan.stream, functions=functions)
    if truth.laws:
        drawn.raw = truth.raw_draws(like, streams, plan.seed)
    else:
        drawn.data = replicate(truth.model.structure, truth.theta, like, streams, plan.seed, fresh=not plan.is_observed)

    def encoded_for(model: Model) -> Batch:
        if not truth.laws and (model.is_continuous or model.emission == truth.model.emission):
            return drawn
        return replace(drawn, data=bind_many(model, drawn.datasets(truth.model))[1])

    families = {model.emission: model for model in plan.models}
    batches = {family: encoded_for(model) for family, model in families.items()}
    for procedure, model in zip(plan.procedures, plan.models, strict=True):
        if not procedure.is_batched:
            batches[model.emission].data = batches[model.emission].data.materialize()
    return [batches[model.emission] for model in plan.models]


def results_of(plan: Plan, start: int, stop: int, functions: Functions) -> dict[str, Columns]:
    """Each procedure's results on these replications. A replication's do not depend on the others in the call."""
    work = zip(plan.procedures, plan.models, _batches(plan, np.arange(start, stop), functions), strict=True)
    return {procedure.label: procedure.run(model, batch) for procedure, model, batch in work}
