"""A hypothesis as a smaller model inside a fitted one: its fit, and whether limit theory covers it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.uncertainty import twins
from hmmjax.models.constraints import reachable
from hmmjax.models.emissions import GARCH
from hmmjax.models.expressions import mentions, relations
from hmmjax.models.forms import Form
from hmmjax.models.model import Model, as_texts
from hmmjax.models.parameters import Support
from hmmjax.models.quantities import Quantities, compile_forms
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import assign, take

FEWEST_SEQUENCES = 30  # for limit theory about the initial law


def likelihood_ratio(
    model: Model,
    data: SequenceBatch,
    effort: FitOptions,
    maxima: OptimizationResult,
    null_maxima: OptimizationResult,
    embedded: np.ndarray,
) -> tuple[np.ndarray, OptimizationResult]:
    """The statistic and the alternative's maxima, refitted from the null's (`embedded` in it) if those are higher."""
    beaten = np.flatnonzero(null_maxima.log_likelihood > maxima.log_likelihood + 1e-6)
    if len(beaten):
        maxima = take(maxima, np.arange(len(maxima.status)))
        refitted = maximize_likelihood(model, take(data, beaten), replace(effort, starts=0), embedded[beaten, None])
        better = (refitted.log_likelihood > maxima.log_likelihood[beaten]) & (refitted.status == Status.CONVERGED)
        assign(maxima, beaten[better], take(refitted, better))
    converged = (maxima.status == Status.CONVERGED) & (null_maxima.status == Status.CONVERGED)
    statistic = np.where(converged, np.maximum(2 * (maxima.log_likelihood - null_maxima.log_likelihood), 0.0), np.nan)
    is_impossible = (maxima.status == Status.CONVERGED) & (null_maxima.status == Status.ZERO_LIKELIHOOD)
    return np.where(is_impossible, np.inf, statistic), maxima


class Restriction:
    def __init__(self, model: Model, hypothesis: str | Sequence[str]) -> None:
        texts = as_texts(hypothesis)
        self.text = " and ".join(texts)
        texts = tuple("bimodality <= 0" if text.strip() == "unimodal" else text for text in texts)
        self.model, self.null = model, model.with_constraints(texts).for_sequences(several=False)
        rules, null_rules = model.rules, self.null.rules
        known = {relation.form for relation in rules.others}
        added = [relation for relation in null_rules.others if relation.form not in known]
        self.inequalities = [relation.form for relation in added if not relation.is_equality]
        solved = [Form({entry: 1.0}) - form for entry, form in null_rules.elimination.dependent.items()]
        self.equalities = [form for form in solved if rules.elimination.substitute(form).terms]
        self.equalities += [relation.form for relation in added if relation.is_equality]
        self.dimension = model.degrees_of_freedom - self.null.degrees_of_freedom
        if not self.dimension and not self.inequalities:
            raise InputError(
                f"The model already satisfies {self.text or 'an empty hypothesis'}: there is nothing to test."
            )

        layout = model.structure.layout
        walls = [Form({int(entry): 1.0}) for entry in np.flatnonzero(layout.can_vanish)]
        walls += [Form({int(entry): -1.0}, 1.0) for entry in np.flatnonzero(layout.having(Support.PROBABILITY))]
        walls += [relation.form for relation in rules.others + rules.ordering if not relation.is_equality]
        walls = list(
            {
                rules.elimination.substitute(wall): wall for wall in walls if rules.elimination.substitute(wall).terms
            }.values()
        )
        null_equalities = {form for equality in self.equalities for form in (equality, -equality)}
        is_tested = [null_rules.elimination.substitute(wall) == Form({}) or wall in null_equalities for wall in walls]
        self.tested_walls = [wall for wall, tested in zip(walls, is_tested, strict=True) if tested]
        """Bounds of the model on which the null lies."""
        self.other_walls = [
            wall
            for wall, tested in zip(walls, is_tested, strict=True)
            if not tested and null_rules.elimination.substitute(wall).terms and not self._cuts_chain(wall)
        ]
        """Bounds that the true parameter may or may not touch."""
        self._mentions_initial = any(
            set(relation.form.terms) & set(layout.indices.get("initial", np.array([])).tolist())
            for text in texts
            for relation in relations(text, model.structure)
        )
        free_spreads = np.unique(rules.elimination.source[layout.having(Support.SPREAD) & ~rules.elimination.fixed])
        is_curved = len(free_spreads) > 1 and any(mentions(text, "bimodality") for text in texts)
        self.has_slow_limit = is_curved or len(self.tested_walls) > 1
        """Whether the limit law is known from simulation to miss its level at a thousand observations."""

    def _cuts_chain(self, wall: Form) -> bool:
        """Whether the chain would fall apart on this wall, which is outside the theory and so not a nuisance bound."""
        solved, index = self.null.rules.elimination, self.null.rules.move_entries
        target = solved.substitute(wall)
        on_wall = np.array([solved.substitute(Form({entry: 1.0})) == target for entry in index.ravel().tolist()])
        moves = self.null.rules.possible_moves
        return not np.array_equal(reachable(moves & ~on_wall.reshape(index.shape)), reachable(moves))

    def fit(
        self, data: SequenceBatch, effort: FitOptions, maxima: OptimizationResult
    ) -> tuple[np.ndarray, OptimizationResult, OptimizationResult]:
        """The statistic, the null's maxima and the alternative's."""
        null_maxima = take(maxima, np.arange(len(maxima.status)))
        needed = maxima.status == Status.CONVERGED
        if not self.equalities:
            needed &= ~(self._margins.linearised(self.model.structure, maxima.theta)[0] >= 0).all(1)
        if needed.any():
            found = maximize_likelihood(self.null, take(data, needed), effort, maxima.theta[needed, None])
            assign(null_maxima, needed, found)
        statistic, maxima = likelihood_ratio(self.model, data, effort, maxima, null_maxima, null_maxima.theta)
        return statistic, null_maxima, maxima

    @cached_property
    def _margins(self) -> Quantities:
        return compile_forms(self.inequalities, self.model.structure)

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"Under {self.text}, {reason}. No chi-square law applies: use lrt on the full model's fit, with "
            "method='bootstrap'."
        )

    def irregularities(self, data: SequenceBatch, null_maxima: OptimizationResult) -> np.ndarray:
        """For each data set, why no limit law applies; empty if one does."""
        structure, moves = self.model.structure, self.null.rules.possible_moves
        reasons = np.full(len(null_maxima.status), "", object)
        scales = structure.scales(null_maxima.theta, null_maxima.occupancy, data.sequences, structure.units(data))
        reasons[twins(self.model, null_maxima.theta, scales).any(1)] = (
            "two states have the same emission, so the moves between them are not identified"
        )
        reasons[(null_maxima.occupancy < 1e-4).any(1)] = (
            "a state is never visited, so its parameters are not identified"
        )
        for parameter in (each for each in structure.emission.parameters if each.silences_at is not None):
            is_silent = null_maxima.theta[:, structure.layout.indices[parameter.name]] == parameter.silences_at
            others = [
                structure.layout.indices[each.name] for each in structure.emission.parameters if each != parameter
            ]
            solved = self.model.rules.elimination
            is_alone = ~solved.fixed & (np.bincount(solved.source)[solved.source] == 1)
            has_own = np.any([is_alone[index].reshape(len(index), -1).any(1) for index in others], axis=0)
            reasons[(is_silent & has_own).any(1)] = (
                "a state gives only zeros, so its other parameters are not identified"
            )
        if isinstance(structure.emission, GARCH):
            has_no_news = (null_maxima.theta[:, structure.layout.indices["share"][:, :-2]] == 0).all(2)
            reasons[has_no_news.any(1)] = "a state's variance ignores the returns, so its beta is not identified"
        if self._mentions_initial:
            reasons[data.sequences < FEWEST_SEQUENCES] = "the initial law is estimated from only a few sequences"
        if _is_aperiodic(self.model.rules.possible_moves) and not _is_aperiodic(moves):
            reasons[:] = "the chain is periodic"
        has_effects = structure.layout.indices.keys() & {"intensity_coef", "transition_coef"}
        if has_effects and not np.array_equal(moves, self.model.rules.possible_moves):
            reasons[:] = "a move cannot happen, so the effects of the covariates on it are not identified"
        if not np.array_equal(reachable(moves), reachable(self.model.rules.possible_moves)):
            reasons[:] = "the chain is reducible"
        return reasons


def _is_aperiodic(moves: np.ndarray) -> bool:
    """Whether every state can be reached from every other in one and the same number of steps."""
    paths = moves.astype(float)
    for _ in range(2 * len(moves).bit_length()):
        paths = np.minimum(paths @ paths, 1.0)
    return bool(paths.all())
