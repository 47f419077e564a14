"""How much dependence inflates a marginal likelihood ratio, at given parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hmmjax.errors import InputError
from hmmjax.estimation.marginal import check_marginal, excess_from_visits
from hmmjax.hypotheses.laws import row_space, unit_rows
from hmmjax.hypotheses.restriction import Restriction
from hmmjax.inference.pure import resolve, stationary
from hmmjax.kernels.rows import Rows
from hmmjax.models.marginal import quadrature, row_scores
from hmmjax.models.model import Model
from hmmjax.models.quantities import compile_forms
from hmmjax.runtime.devices import eager_float64


def dependence_factors(model: Model, params: Mapping[str, Any], hypothesis: str | Sequence[str]) -> np.ndarray:
    """The weights of the chi-squares in the limit of the marginal likelihood ratio, largest first.

    The data come from the stationary HMM with these parameters, and `hypothesis` is about its marginal mixture, such
    as `"weight[0] = 0.5"`. Independent data give ones. The result is exact for the normal and Poisson families, and
    simulated for the others.
    """
    mixture = check_marginal(model, "model")
    model, theta, is_batch = resolve(model, params)
    if is_batch:
        raise InputError("dependence_factors takes one set of parameters.")
    structure, solved, restriction = mixture.structure, mixture.rules.elimination, Restriction(mixture, hypothesis)
    params = model.structure.layout.unpack(theta.T)
    transition = params["transition"][..., 0]
    law = stationary(transition)
    theta = structure.layout.pack(params | {"weight": law[:, None]})
    with eager_float64():
        nodes, probabilities = quadrature(model.emission, law[:, None], structure.emission_params(params))
        scores = np.asarray(row_scores(structure, theta, Rows(nodes)))[..., 0] @ solved.basis
    information = scores.T @ (scores * np.asarray(probabilities))
    sizes = np.sqrt(np.diag(information))
    if not ((sizes > 0).all() and law.all() and np.linalg.eigvalsh(information / sizes / sizes[:, None])[0] > 1e-10):
        raise InputError("These parameters do not identify the mixture: two states are alike, or one is never visited.")
    root = np.linalg.cholesky(information)

    ahead = law[:, None] * np.linalg.inv(np.eye(len(law)) - transition + law)
    visits = ahead + ahead.T - np.diag(law) - np.outer(law, law)
    excess = excess_from_visits(structure, law[None], visits[None], np.ones(1))[0][np.ix_(solved.free, solved.free)]
    forms = compile_forms(restriction.equalities + restriction.inequalities, structure)
    slopes = forms.linearised(structure, theta.T)[1][0] @ solved.basis
    normals = row_space(unit_rows(np.linalg.solve(root, slopes.T).T)) @ root.T
    return 1 + np.linalg.eigvalsh(normals @ excess @ normals.T)[::-1]
