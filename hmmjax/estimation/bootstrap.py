"""Simulation from a model: the parametric bootstrap, and the expected information."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.errors import InputError, whole_number
from hmmjax.estimation.maximization import maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.inference.pure import information_of, resolve
from hmmjax.inference.simulation import design, replicate
from hmmjax.inference.tiles import over_tiles
from hmmjax.models.model import Model
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import get_worker_count

_BOOTSTRAP_STREAM = 1


def replicates(model: Model, theta: np.ndarray, like: SequenceBatch, draws: int, seed: int) -> Iterator[SequenceBatch]:
    """Simulated copies of one data set, in batches of bounded size."""
    batch = min(1024 * get_worker_count(), get_max_item_count(8 * like.values.shape[1]))
    for start in range(0, draws, batch):
        numbers = np.arange(start, min(draws, start + batch))
        # The second number keeps these draws apart from data that were simulated with the same seed.
        yield replicate(
            model.structure, theta[None], like, np.c_[numbers, np.full(len(numbers), _BOOTSTRAP_STREAM)], seed
        )


def refitted(
    model: Model, theta: np.ndarray, like: SequenceBatch, effort: FitOptions, draws: int, seed: int
) -> np.ndarray:
    """The estimates from simulated copies of one data set, found with the same effort. Failed fits are left out."""
    estimates = []
    for data in replicates(model, theta, like, draws, seed):
        parent = np.broadcast_to(theta, (len(data.values), 1, len(theta)))
        maxima = maximize_likelihood(model, data, effort, parent if effort.starts == 0 else None)
        estimates.append(maxima.theta[maxima.status == Status.CONVERGED])
    return model.structure.layout.unwrapped(_matched(model, np.concatenate(estimates), theta), theta)


def _matched(model: Model, thetas: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """Laws over bins or labels can differ much and have one mean, so their states are matched to the parent's."""
    if (name := model.emission.matched_by) is None or not (model.rules.is_symmetric and len(thetas)):
        return thetas
    from scipy.optimize import linear_sum_assignment  # slow to import

    layout = model.structure.layout
    index = layout.indices[name].reshape(model.states, -1)
    orders = [linear_sum_assignment(-np.sqrt(parent[index]) @ np.sqrt(theta[index]).T)[1] for theta in thetas]
    return np.take_along_axis(thetas, layout.permutation(np.array(orders)), 1)


def expected_information(
    model: Model, params: Mapping[str, Any], length: int | Sequence[int], *, replications: int = 1000, seed: int = 0
) -> np.ndarray:
    """The Fisher information of a whole data set, as the mean observed information of simulated ones.

    `length` is that of one sequence, or a list for several. The coordinates are `model.parameter_names`.
    """
    model, thetas, is_batch = resolve(model, params)
    if is_batch:
        raise InputError("expected_information takes one set of parameters.")
    return mean_information(model, thetas[0], design(length)[0], replications, seed)


def mean_information(model: Model, theta: np.ndarray, like: SequenceBatch, replications: int, seed: int) -> np.ndarray:
    batches = replicates(model, theta, like, whole_number("replications", replications, 1), seed)
    totals = [over_tiles(information_of(model), theta[None], data, model.structure.hidden).sum(0) for data in batches]
    return np.sum(totals, axis=0) / replications
