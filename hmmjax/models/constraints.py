"""What a model's constraints imply: its free coordinates, its degrees of freedom and the order of its states."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmmjax.errors import InputError
from hmmjax.models.elimination import eliminate
from hmmjax.models.expressions import Relation, expression, relations
from hmmjax.models.forms import Form
from hmmjax.models.parameters import Support
from hmmjax.models.quantities import Quantities, compile_forms
from hmmjax.models.structure import Structure
from hmmjax.runtime.arrays import AnyArray, get_namespace


class Constraints:
    """Constraints on a structure whose states are sorted by the `order_by` expressions, if there are any."""

    def __init__(
        self, structure: Structure, texts: Sequence[str], built_in: Sequence[Relation], order_by: Sequence[str]
    ) -> None:
        self.structure = structure
        stated = [*built_in, *(relation for text in texts for relation in relations(text, structure))]
        while True:
            self.linear_equalities = [each for each in stated if each.is_equality and each.form.is_linear]
            self.elimination = eliminate(structure.layout, self.linear_equalities)
            tight = self._tight_inequalities(stated)
            if not tight:
                break
            stated = [relation._replace(is_equality=True) if relation in tight else relation for relation in stated]
        self.others = [
            relation
            for relation in stated
            if not (relation.is_equality and relation.form.is_linear) and not self._always_holds(relation)
        ]
        """Inequalities and nonlinear equalities."""
        self._order_by = order_by
        self._order_keys = np.array([_order_key(text, structure) for text in order_by])
        self.ordering = [] if self.is_symmetric else self.order
        """The order as constraints, where relabelling the states would evade the others."""
        sums = len(structure.layout.simplices + structure.layout.balances)
        if self.others or self.ordering or len(self.elimination.dependent) > sums:
            self._check_feasible()

    def _tight_inequalities(self, stated: Sequence[Relation]) -> set[Relation]:
        """Inequalities that can only hold with equality, such as `rate[0] <= 0` or one beside its opposite."""
        layout = self.structure.layout
        can_vanish, is_probability = layout.can_vanish, layout.having(Support.PROBABILITY)
        reduced = {each: self.elimination.substitute(each.form) for each in stated if not each.is_equality}

        def is_capped_at_zero(form: Form) -> bool:
            terms = form.terms.items()
            return not form.constant + sum(weight for _, weight in terms if weight > 0) and all(
                isinstance(term, int) and (can_vanish if weight < 0 else is_probability)[term] for term, weight in terms
            )

        forms = set(reduced.values())
        return {
            relation
            for relation, form in reduced.items()
            if form.terms and (-form in forms or is_capped_at_zero(form) or is_capped_at_zero(relation.form))
        }

    def _always_holds(self, relation: Relation) -> bool:
        form = self.elimination.substitute(relation.form)
        if not form.terms and (form.constant < 0 or (relation.is_equality and form.constant)):
            raise InputError(f"The constraints contradict each other: {relation.text!r} cannot hold with the rest.")
        return not form.terms

    @cached_property
    def order(self) -> list[Relation]:
        """Inequalities that keep the states in order."""
        ordering = []
        for state in range(1, self.structure.states):
            for text, key in zip(self._order_by, self._order_keys, strict=True):
                gap = key[state] - key[state - 1]
                if self.elimination.substitute(gap) != Form({}):
                    rule = f"the order of states {state - 1} and {state} by {text[:40]} (see order_by)"
                    ordering.append(Relation(gap, False, rule))
                    break
        return [relation for relation in ordering if not self._always_holds(relation)]

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether relabelling the states leaves the constraints as they are."""
        states = np.arange(self.structure.states)
        if len(states) == 1 or not (self.linear_equalities or self.others):
            return True
        if not all(relation.form.is_linear for relation in self.others):
            return False
        inequalities = {relation.form for relation in self.others}
        # A swap and a rotation generate every permutation.
        for places in self.structure.layout.permutation(
            np.stack([np.r_[1, 0, states[2:]], np.roll(states, 1)])
        ).tolist():

            def moved(form: Form, places: list = places) -> Form:
                return Form({places[term]: weight for term, weight in form.terms.items()}, form.constant)  # type: ignore[index]

            if any(self.elimination.substitute(moved(form)) != Form({}) for form, _, _ in self.linear_equalities):
                return False
            if set(map(moved, inequalities)) != inequalities:
                return False
        return True

    @property
    def labels_states(self) -> bool:
        """Whether the states are told apart by the model, and not by their order."""
        return not self._order_by

    def sorting(self, thetas: np.ndarray, *, on_average: bool = False) -> np.ndarray:
        """For each row, or once for their average keys, the order of states that makes it follow the convention."""
        if self.order_keys is None:
            return np.broadcast_to(np.arange(self.structure.states), (len(thetas), self.structure.states))
        return compute_state_order(self.structure, self.order_keys, thetas, on_average)

    @cached_property
    def order_keys(self) -> Quantities | None:
        """Each ordering expression for each state; None if the model labels its states."""
        return None if self.labels_states else compile_forms(list(self._order_keys.flat), self.structure)

    def _check_feasible(self) -> None:
        """Refuse linear constraints that no parameter satisfies."""
        layout, solved = self.structure.layout, self.elimination
        linear = [relation for relation in self.others + self.ordering if relation.form.is_linear]
        rows = compile_forms([relation.form for relation in linear], self.structure).rows
        bounded, capped = np.isfinite(layout.bounds[0]), layout.having(Support.PROBABILITY, Support.FRACTION)
        entry, column, weight = solved.sparse_basis
        # Most constraints hold with all free entries near zero, which saves importing SciPy.
        corner = solved.offset + np.bincount(entry, weight * 1e-9, layout.size)
        is_inside = (corner >= layout.bounds[0]).all() and (corner[capped] <= 1).all()
        if is_inside and (rows[:, 0] + rows[:, 1:] @ corner >= 0).all():
            return
        from scipy.optimize import linprog
        from scipy.sparse import csr_array, vstack

        basis = csr_array((weight, (entry, column)), shape=(layout.size, len(solved.free)))
        slopes = vstack([basis[bounded], -basis[capped], csr_array(rows[:, 1:]) @ basis])
        room = (solved.offset - layout.lowest)[bounded], 1 - solved.offset[capped]
        margins = np.r_[*room, rows[:, 0] + rows[:, 1:] @ solved.offset]
        if linprog(np.zeros(len(solved.free)), A_ub=-slopes, b_ub=margins, bounds=(None, None)).status == 2:
            listed = "; ".join(dict.fromkeys(each.text for each in self.linear_equalities + linear if each.text))
            raise InputError(f"No parameters within their ranges satisfy all of: {listed}.")

    @cached_property
    def degrees_of_freedom(self) -> int:
        """The dimension of the parameter set. Inequalities do not lower it."""
        curved = [relation.form for relation in self.others if relation.is_equality]
        if not curved:
            return len(self.elimination.free)
        size = self.structure.layout.size
        generic = self.elimination.complete(
            np.random.default_rng(0).uniform(0.2, 0.6, (1, size)) / self.structure.states
        )
        jacobian = np.nan_to_num(compile_forms(curved, self.structure).linearised(self.structure, generic)[1][0])
        lengths = np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300
        return len(self.elimination.free) - int(
            np.linalg.matrix_rank(jacobian / lengths @ self.elimination.basis, 1e-9)
        )

    @cached_property
    def move_entries(self) -> np.ndarray:
        """The entry of `theta` that is the probability or the rate of each move."""
        indices, states = self.structure.layout.indices, self.structure.states
        return np.broadcast_to(indices[self.structure.chain.parameters(states)[0].name], (states, states))

    @cached_property
    def possible_moves(self) -> np.ndarray:
        is_zero = self.elimination.fixed & (self.elimination.offset == 0) & self.structure.layout.can_vanish
        return ~is_zero[self.move_entries]


def compute_state_order(structure: Structure, keys: Quantities, thetas: AnyArray, on_average: bool = False) -> AnyArray:
    """Return the permutation that sorts the states by `keys`, for each row of `thetas` or for their average keys."""
    values = keys.linearised(structure, thetas)[0].reshape(len(thetas), -1, structure.states)
    values = values.mean(0, keepdims=True) if on_average else values
    return get_namespace(thetas).lexsort(values.swapaxes(0, 1)[::-1])


def _order_key(text: str, structure: Structure) -> np.ndarray:
    key = expression(text, structure)
    if key.shape != (structure.states,):
        raise InputError(f"order_by must give one number for each state, but {text!r} has shape {key.shape}.")
    return key


def reachable(moves: np.ndarray) -> np.ndarray:
    """Which states each state can lead to, given a matrix of possible moves."""
    reach = (moves | np.eye(len(moves), dtype=bool)).astype(float)
    for _ in range(len(moves).bit_length()):
        reach = np.minimum(reach @ reach, 1.0)
    return reach > 0


def has_single_stationary_law(moves: np.ndarray) -> bool:
    return bool(reachable(moves).all(0).any())
