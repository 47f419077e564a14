"""Spectral estimators from the frequencies of three binned measurements, and the rank that they need."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import COLUMN_OPTIONS, SequenceBatch, as_series, is_table
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.estimation.bins import reference_bins, with_bin_count
from hmmjax.models.emissions import Categorical, Histogram, Observed, Repeated
from hmmjax.models.emissions.repeated import level_count, single
from hmmjax.models.encoding import bind, bind_many
from hmmjax.models.model import Mixture, Model, check_plain
from hmmjax.models.parameters import Params
from hmmjax.runtime.arrays import take

MOST_LEVELS = 200
_DIRECTIONS = 30


class Rank(NamedTuple):
    """Whether the bins tell all the states apart, as they must for the partition to be admissible."""

    correlations: Any
    """The canonical correlations of two measurements. With k states, k - 1 of them are positive."""
    pvalue: Any
    """Of the hypothesis that fewer are."""


class Spectral(NamedTuple):
    """A spectral estimate, with the test of the rank that it needs."""

    params: Params
    """Valid parameters, which `fit` takes as `starts`."""
    model: Model
    rank: Rank
    is_real: Any
    """False where sampling noise gave complex eigenvalues, whose real parts were used."""

    def _repr_html_(self) -> str:
        import pandas as pd  # slow to import

        layout = self.model.structure.layout
        estimates = pd.DataFrame(layout.flatten(self.params)[0].T, pd.Index(layout.names, name="parameter"))
        return as_html(
            estimates.add_prefix("data set ") if np.ndim(self.is_real) else estimates.set_axis(["estimate"], axis=1),
            str(self).splitlines()[-1],
        )

    def __repr__(self) -> str:
        parts = [
            f"{name}\n{np.array2string(value, precision=4, suppress_small=True)}" for name, value in self.params.items()
        ]
        noise = "" if np.all(self.is_real) else " Some eigenvalues were complex, so the estimates are mostly noise."
        return "\n\n".join(
            [*parts, f"Against fewer states, the rank test gives p = {np.max(self.rank.pvalue):.2g}.{noise}"]
        )


def _views(model: Model, data: SequenceBatch) -> np.ndarray:
    """Bins of one data set, with a column for each view of a state: its measurements, or it and its neighbours."""
    values = data.values[0, : data.lengths[0]]
    if isinstance(model.emission, Repeated):
        return model.emission.unpacked(values)
    sequence = np.zeros(len(values)) if data.first is None else data.first[0, : len(values)].cumsum()
    before, after = np.r_[np.nan, values[:-1]], np.r_[values[1:], np.nan]
    joined = sequence[1:] == sequence[:-1]
    return np.c_[np.where(np.r_[False, joined], before, np.nan), values, np.where(np.r_[joined, False], after, np.nan)]


def _counts(views: np.ndarray, size: int) -> np.ndarray:
    """The joint frequencies of the columns, over the complete rows."""
    width = views.shape[1]
    cells = reduce(lambda cells, bins: cells * size + bins, views.T)
    return np.bincount(cells[cells == cells].astype(int), minlength=size**width).reshape((size,) * width)


def _pair_tables(model: Model, views: np.ndarray, size: int) -> Iterator[np.ndarray]:
    if not isinstance(model.emission, Repeated):
        yield _counts(views[:, 1:], size)
    elif model.emission.shared:
        table: Any = sum(_counts(views[:, pair], size) for pair in combinations(range(views.shape[1]), 2))
        yield (table + table.T) / 2
    else:
        yield from (_counts(views[:, pair], size) for pair in combinations(range(3), 2))


def _rank(model: Model, views: np.ndarray, size: int) -> Rank:
    """Bartlett's test of the canonical correlations, for the pair of measurements that shows the least."""
    from scipy.special import chdtrc  # slow to import

    ranks, is_symmetric = [], isinstance(model.emission, Repeated) and model.emission.shared
    for table in _pair_tables(model, views, size):
        margins = np.sqrt(np.outer(table.sum(1), table.sum(0)))
        correlations = np.linalg.svd(table / np.where(margins > 0, margins, 1.0), compute_uv=False)[1:]
        spare = max(1, int(np.count_nonzero(table.sum(0))) - model.states + 1)
        statistic = table.sum() * (correlations[max(0, model.states - 2) :] ** 2).sum()
        pvalue = chdtrc(spare * (spare + 1) / 2 if is_symmetric else spare**2, statistic)
        ranks.append(Rank(correlations, float(pvalue) if model.states > 1 else 0.0))
    return max(ranks, key=lambda rank: rank.pvalue)


def _has_three_views(model: Model) -> bool:
    if not isinstance(model.emission, Repeated):
        return not isinstance(model, Mixture)
    return isinstance(model, Mixture) and model.emission.width >= 3


def rank_doubt(model: Model, data: SequenceBatch) -> str | None:
    """A warning, if one data set does not show that its histogram tells the states apart."""
    if not isinstance(family := single(model.emission), Histogram) or not _has_three_views(model):
        return None
    views = _views(model, data)
    if model.states > 1 and (views == views).sum(1).max() < 3:
        return "Not identified: no row has three observed measurements, or three observed steps in a row."
    if (pvalue := _rank(model, views, len(family.known_levels)).pvalue) < 1e-3:
        return None
    return (
        f"Barely identified: on these bins the data do not clearly show {model.states} states (rank test, p = "
        f"{pvalue:.2g}). Estimates and intervals can be far off. Try another partition, fewer states or more data."
    )


def on_simplex(rows: np.ndarray) -> np.ndarray:
    """The nearest probabilities to each row."""
    ranked = -np.sort(-rows, axis=-1)
    levels = (ranked.cumsum(-1) - 1) / np.arange(1, rows.shape[-1] + 1)
    return np.maximum(rows - levels.max(-1, keepdims=True), 0.0)


def middle_laws(triples: np.ndarray, states: int) -> tuple[np.ndarray, bool]:
    """Each state's law of the middle view, of shape (bins, states), and whether the eigenvalues were real."""
    outer = triples.sum(1)
    left, _, right = np.linalg.svd(outer)
    left, right = left[:, :states].T, right[:states].T
    operators = np.linalg.pinv(left @ outer @ right) @ left @ triples.swapaxes(0, 1) @ right
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, states)) @ np.linalg.svd(triples.sum(2))[2][:states]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    values, vectors = np.linalg.eig(np.tensordot(directions, operators, 1))
    best = np.diff(np.sort(values.real), append=np.inf).min(1).argmax()
    laws = np.diagonal(np.linalg.pinv(vectors[best]) @ operators @ vectors[best], axis1=1, axis2=2)
    return laws.real, not values[best].imag.any()


def from_triples(triples: np.ndarray, states: int, is_chain: bool) -> tuple[Params, bool]:
    """Estimates from the joint law of three consecutive observations, or of three measurements with one law."""
    laws, is_real = middle_laws(triples, states)
    unmixing = np.linalg.pinv(laws)
    params = {"probability": on_simplex(laws.T)}
    if not is_chain:
        return params | {"weight": on_simplex(unmixing @ triples.sum((0, 2)))}, is_real
    joint = unmixing @ triples.sum(2) @ unmixing.T
    totals = joint.sum(1, keepdims=True)
    return params | {"transition": on_simplex(joint / np.where(totals == 0, 1.0, totals))}, is_real


def _estimate(model: Model, views: np.ndarray, size: int) -> tuple[Params, bool]:
    is_shared = isinstance(model.emission, Repeated) and model.emission.shared
    triples: Any = sum(
        _counts(views[:, each], size) for each in (combinations(range(views.shape[1]), 3) if is_shared else [(0, 1, 2)])
    )
    if not triples.any():
        raise InputError("A spectral estimate needs three observed measurements in a row, or three steps in a row.")
    triples = sum(triples.transpose(order) for order in permutations(range(3))) if is_shared else triples
    params, is_real = from_triples(triples / triples.sum(), model.states, is_chain=not isinstance(model, Mixture))
    if (
        isinstance(model.emission, Repeated) and not is_shared
    ):  # The other measurements' laws follow from the middle one's.
        unmixing = np.linalg.pinv(params["probability"].T)
        joints = [unmixing @ _counts(views[:, [1, other]], size) for other in range(views.shape[1])]
        laws = [on_simplex(joint / np.maximum(joint.sum(1, keepdims=True), 1e-9)) for joint in joints]
        params["probability"] = np.stack([laws[0], params["probability"], *laws[2:]], axis=1)
    return params, is_real


@passes_on(*COLUMN_OPTIONS)
def spectral(model: Model, data: Any, **columns: Any) -> Spectral:
    """Estimate a mixture of repeated measurements, or an HMM, by linear algebra on the frequencies of triples.

    The family is a `Histogram`, by default of 8 bins, or `Categorical`. The estimates converge at the rate root n and
    need no starting values, but ignore constraints and are much noisier than `fit`. `data` is as for `fit`, or an array
    of data sets.
    """
    check_plain(model, "A spectral estimate")
    if not isinstance(family := single(model.emission), Categorical) or isinstance(family, Observed):
        raise InputError("A spectral estimate needs a Histogram or Categorical family.")
    if isinstance(family, Histogram) and family.bins is None:
        model = with_bin_count(model, 2 * reference_bins(model.states))
    is_batch = is_table(data, model.emission.event_axes)
    return spectral_batch(*(bind_many(model, data) if is_batch else bind(model, as_series(data, **columns))), is_batch)


def spectral_batch(model: Model, data: SequenceBatch, is_batch: bool = True) -> Spectral:
    check_plain(model, "A spectral estimate")
    if not _has_three_views(model):
        raise InputError("A spectral estimate needs a mixture of three or more measurements, or an HMM of single ones.")
    size = whole_number("The number of bins or levels", level_count(model.emission), model.states, MOST_LEVELS)
    layout, count = model.structure.layout, len(data.values)
    thetas, is_real = np.full((count, layout.size), np.nan), np.zeros(count, bool)
    rank = Rank(np.full((count, size - 1), np.nan), np.full(count, np.nan))
    for row in np.flatnonzero(~(data.values < 0).any(1)):
        views = _views(model, take(data, [row]))
        params, is_real[row] = _estimate(model, views, size)
        thetas[row] = layout.pack({"initial": np.full(model.states, 1 / model.states)} | params)
        rank.correlations[row], rank.pvalue[row] = _rank(model, views, size)
    thetas = np.take_along_axis(thetas, layout.permutation(model.rules.sorting(thetas)), 1)
    params = {name: value for name, value in layout.named(thetas).items() if name != "initial"}
    params, rank, real = (params, rank, is_real) if is_batch else take((params, rank, is_real), 0)
    return Spectral(params, model, rank, real)
