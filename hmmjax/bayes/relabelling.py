"""Giving each state the same label in every draw."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from hmmjax.bayes.run import Run
from hmmjax.data.series import SequenceBatch
from hmmjax.models.model import Model
from hmmjax.models.parameters import Layout, Support, wrapped
from hmmjax.models.structure import MarkovChain, Structure

_ROUNDS = 4


class Sample(NamedTuple):
    """Draws of one structure, a row for each."""

    structure: Structure
    theta: np.ndarray
    stationary: np.ndarray

    def thinned(self, count: int) -> "Sample":
        rows = np.linspace(0, len(self.theta) - 1, min(count, len(self.theta))).astype(int)
        return Sample(self.structure, self.theta[rows], self.stationary[rows])

    def unwrapped(self) -> "Sample":
        """With each angle's draws on one side of the seam: around their mean, which lies in (-π, π]."""
        layout = self.structure.layout
        if not layout.having(Support.ANGLE).any():
            return self
        theta = layout.unwrapped(self.theta, np.angle(np.exp(1j * self.theta).mean(0)))
        return self._replace(theta=layout.unwrapped(theta, theta - theta.mean(0) + wrapped(theta.mean(0))))

    def with_initial(self) -> "Sample":
        """With a stationary start written out, since transitions that underflow no longer determine it."""
        if self.structure.chain != MarkovChain(starts_stationary=True):
            return self
        structure = replace(self.structure, chain=MarkovChain(starts_stationary=False))
        params = self.structure.layout.named(self.theta) | {"initial": self.stationary}
        return Sample(structure, structure.layout.flatten(params)[0], self.stationary)


def pooled(structure: Structure, run: Run) -> Sample:
    """The draws of all chains, as they were sampled."""
    return Sample(structure, run.theta.reshape(-1, structure.layout.size), run.stationary.reshape(-1, structure.states))


def centred(layout: Layout, thetas: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Each row, with its intercepts moved to this `centre` of their slopes' terms."""
    return thetas + layout.by_intercept((thetas * centre).T).T


def emission_points(sample: Sample) -> np.ndarray:
    """Each state's emission parameters as a vector, with shape (draws, states, entries)."""
    params = sample.structure.emission_params(sample.structure.layout.named(sample.theta))
    points = sample.structure.emission.landmarks(params).values()
    return np.concatenate([value.reshape(*sample.stationary.shape, -1) for value in points], axis=2)


def _features(sample: Sample, data: SequenceBatch) -> np.ndarray:
    """What tells the states apart. Far from the data, an intercept would only repeat the noise of its slopes."""
    layout, indices = sample.structure.layout, sample.structure.layout.indices
    if layout.has_slopes:
        sample = sample._replace(theta=centred(layout, sample.theta, sample.structure.units(data).centre))  # type: ignore[union-attr]
    parts = [emission_points(sample), sample.stationary[..., None]]
    if "transition" in indices:
        parts.append(sample.theta[:, indices.get("dwell_mean", indices["transition"].diagonal()), None])
    return np.concatenate(parts, axis=2)


def _matching(features: np.ndarray, pivot: int) -> np.ndarray:
    """For each draw, the order of its states that best matches the other draws.

    Each label has a centre and a spread, first from the pivot and then from the matched draws. Medians and a
    heavy-tailed cost keep the wild draws of a nearly empty state from deciding anything.
    """
    overall = features.std((0, 1))
    varies = overall > 1e-12 * np.abs(features).max((0, 1))
    features = features[..., varies] / overall[varies]
    centre, spread = features[pivot], np.ones(features.shape[1:])
    for _ in range(_ROUNDS):
        gaps = ((features - middle) / width for middle, width in zip(centre, spread, strict=True))
        costs = np.stack([np.log1p(gap**2 / 8).sum(-1) for gap in gaps], 1)
        orders = np.array([linear_sum_assignment(cost)[1] for cost in costs])
        matched = np.take_along_axis(features, orders[..., None], 1)
        centre = np.median(matched, 0)
        spread = np.median(np.abs(matched - centre), 0) + 1e-12
    return orders


def _reordered(sample: Sample, orders: np.ndarray) -> Sample:
    theta = np.take_along_axis(sample.theta, sample.structure.layout.permutation(orders), 1)
    return Sample(sample.structure, theta, np.take_along_axis(sample.stationary, orders, 1))


def aligned(sample: Sample, theta: np.ndarray, data: SequenceBatch) -> Sample:
    """Relabelled draws with the labels of one `theta`. They differ where the states' order is a close call."""
    blank = np.zeros((len(sample.theta) + 1, sample.structure.states))
    features = _features(Sample(sample.structure, np.r_[theta, sample.theta], blank), data)
    own, spread = np.median(features[1:], 0), features[1:].std(0) + 1e-300
    order = linear_sum_assignment(np.log1p(np.abs(features[0][:, None] - own) / spread).sum(-1))[1]
    return _reordered(sample, np.broadcast_to(order, sample.stationary.shape))


def _normalised(rows: np.ndarray) -> np.ndarray:
    # A state that is seen only at the end may have all its exits among the empty states.
    rows = np.where(rows.sum(-1, keepdims=True) > 0, rows, 1.0)
    return rows / rows.sum(-1, keepdims=True)


def _first_states(sample: Sample, states: int) -> Sample:
    if states == sample.structure.states:
        return sample
    structure, params = replace(sample.structure, states=states), sample.structure.layout.named(sample.theta)
    for parameter in structure.layout.parameters:
        kept = params[parameter.name][:, :states]
        kept = kept[:, :, :states] if parameter.is_transition else kept
        params[parameter.name] = _normalised(kept) if parameter.support is Support.SIMPLEX else kept
    return Sample(structure, structure.layout.flatten(params)[0], _normalised(sample.stationary[:, :states]))


def relabel(model: Model, data: SequenceBatch, run: Run, occupied: int | None) -> Sample:
    """Draws with matched labels, in the model's order. With `occupied`, only those draws, and only those states."""
    sample, visits = pooled(model.structure, run), run.visits.reshape(-1, model.states)
    states, score = occupied or model.states, run.log_likelihood.ravel()
    if occupied is not None:
        rows = run.occupied.ravel() == occupied
        orders = np.argsort(visits[rows] == 0, axis=1, kind="stable")
        sample, score = (
            _reordered(Sample(model.structure, sample.theta[rows], sample.stationary[rows]), orders),
            score[rows],
        )
    matched = _matching(_features(sample, data)[:, :states], int(score.argmax()))
    empty = np.broadcast_to(np.arange(states, model.states), (len(matched), model.states - states))
    sample = _reordered(sample, np.c_[matched, empty])
    order = model.rules.sorting(sample.unwrapped().theta, on_average=True)[0]
    order = np.r_[order[order < states], order[order >= states]]
    return _first_states(_reordered(sample, np.broadcast_to(order, (len(matched), model.states))), states)
