"""Choosing a histogram's partition by an estimate of the risk of the weights, or of the transitions.

A coarse partition gives an unbiased reference on one part of the data. Each candidate's squared distance from it, on
another part, is that candidate's risk plus a constant.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmjax.data.markup import as_html
from hmmjax.data.series import COLUMN_OPTIONS, Dataset, SequenceBatch, as_series, is_table, pop_columns, stack
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.maximization import maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.models.emissions import Histogram, Repeated
from hmmjax.models.emissions.repeated import level_count, single, with_single
from hmmjax.models.encoding import as_datasets, bind, bind_many
from hmmjax.models.expressions import mentions
from hmmjax.models.model import Mixture, Model, check_model, check_plain
from hmmjax.runtime.devices import get_max_item_count
from hmmjax.runtime.threads import split_evenly

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("split", "bootstrap")
MOST_BINS = 64
MOST_ROWS = 20_000
"""Larger data sets choose on a sample of this size, which errs towards fewer bins."""

_BLOCKS = 20
_SHARED_SIZE = 16  # Smaller partitions leave some of this many bins empty, and so share one program.


def _histogram(model: Model) -> Histogram:
    check_model(model)
    if not isinstance(family := single(model.emission), Histogram) or family.edges is not None:
        raise InputError("Choosing bins needs a Histogram family whose edges are not given.")
    if not model.is_continuous:
        check_plain(model, "Choosing the number of bins")
    return family


def with_bin_count(model: Model, bins: int | None, edges: Any = None) -> Model:
    return model.with_emission(with_single(model.emission, replace(_histogram(model), bins=bins, edges=edges)))


def reference_bins(states: int) -> int:
    """The smallest power of two above the number of states, and at least four."""
    return max(4, 1 << states.bit_length())


class _Risks:
    """Resamples of a batch of data sets, encoded on the finest partition."""

    def __init__(self, model: Model, data: SequenceBatch, method: str, splits: int, effort: FitOptions) -> None:
        self._model, self._data, self._effort = model, data, effort
        self.finest, self._method, self._splits = level_count(model.emission), method, splits
        self.fewest_cuts = reference_bins(model.states) - 1
        self._references = self._estimates(np.arange(len(data.values)), self.even(reference_bins(model.states)), side=1)

    def even(self, bins: int) -> np.ndarray:
        """The coarse bin of each fine one, as a single row."""
        return np.arange(self.finest)[None] * bins // self.finest

    def _rows(self, length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of each resample, -1 where it is short, and which of them begin a block. Side 1 is the reference."""
        rng, used = np.random.default_rng(self._effort.seed), min(length, MOST_ROWS)
        count = used if isinstance(self._model, Mixture) else min(_BLOCKS, used)
        size = used // count
        units = np.linspace(0, length - size, count).astype(int)[:, None] + np.arange(size)
        if self._method == "split":
            halves = rng.permuted(np.tile(np.arange(count), (self._splits, 1)), axis=1)[:, : count // 2 * 2]
            chosen = np.roll(halves.reshape(self._splits, 2, -1), side, axis=1).reshape(2 * self._splits, -1)
        else:
            chosen = rng.integers(count, size=(2 * self._splits, count))
            if side:  # the units that the resample left out
                chosen = np.array([np.where(np.isin(np.arange(count), row), -1, np.arange(count)) for row in chosen])
        rows = np.where(chosen[..., None] < 0, -1, units[chosen]).reshape(len(chosen), -1)
        return rows, np.broadcast_to(np.arange(rows.shape[1]) % size == 0, rows.shape)

    def _coarse_model(self, bins: int) -> Model:
        size = max(bins, min(_SHARED_SIZE, self.finest))
        model, is_shared = with_bin_count(self._model, size), getattr(self._model.emission, "shared", True)
        return (
            model
            if size == bins
            else model.with_constraints(f"probability[:, {'' if is_shared else ':, '}{bins}:] = 0")
        )

    def _resamples(self, dataset: int, merging: np.ndarray, coarse: Model, side: int) -> tuple[np.ndarray, np.ndarray]:
        rows, begins = self._rows(int(self._data.lengths[dataset]), side)
        codes, fine = np.where(rows < 0, np.nan, self._data.values[dataset, rows]), self._model.emission
        digits = fine.unpacked(codes) if isinstance(fine, Repeated) else codes
        digits = np.append(merging, np.nan)[np.nan_to_num(digits, nan=-1).astype(int)]
        values = coarse.emission.packed(digits) if isinstance(coarse.emission, Repeated) else digits
        return np.where(codes < 0, -1.0, values), begins | (
            self._data.first is not None and self._data.first[dataset, rows]
        )

    def _estimates(self, datasets: np.ndarray, mergings: np.ndarray, side: int) -> np.ndarray:
        """The chain's probabilities, of shape (data sets, resamples, states) or with a further axis of states."""
        coarse, found = self._coarse_model(int(mergings.max()) + 1), []
        index = coarse.structure.layout.indices["weight" if isinstance(coarse, Mixture) else "transition"]
        width = min(self._data.values.shape[1], MOST_ROWS)
        for part in split_evenly(len(datasets), get_max_item_count(16 * self._splits * width), min_size=len(datasets)):
            pairs = zip(datasets[part], np.broadcast_to(mergings, (len(datasets), self.finest))[part], strict=True)
            values, firsts = zip(*(self._resamples(*pair, coarse, side) for pair in pairs), strict=True)
            rows = [row for block in values for row in block]
            flags = [None if isinstance(coarse, Mixture) else row for block in firsts for row in block]
            found.append(maximize_likelihood(coarse, stack(rows, flags), self._effort).theta[:, index])
        return np.concatenate(found).reshape(len(datasets), -1, *index.shape)

    def of(self, datasets: np.ndarray, mergings: np.ndarray) -> np.ndarray:
        """The risk of each partition, all of one size, on its data set; infinite if a fit failed."""
        estimates, references = self._estimates(datasets, mergings, side=0), self._references[datasets]
        states = self._model.states
        # Beyond a few states there are too many relabellings to try, and the order by mean has to do.
        orders = permutations(range(states)) if states <= 5 and not self._model.rules.labels_states else [range(states)]

        def distance(order: list[int]) -> np.ndarray:
            relabelled = estimates[:, :, order] if estimates.ndim == 3 else estimates[:, :, order][..., order]
            return ((relabelled - references) ** 2).reshape(*estimates.shape[:2], -1).sum(2)

        distances = [distance(list(order)) for order in orders]
        return np.nan_to_num(np.min(distances, axis=0).mean(1), nan=np.inf)


def _breakpoints(risks: _Risks, dataset: int, bins: int) -> tuple[np.ndarray, float]:
    """From an even partition, the fine cuts that are left after adding or removing one at a time lowers the risk."""
    cuts = np.diff(risks.even(bins)[0]) > 0
    best = risks.of(np.array([dataset]), risks.even(bins))[0]
    while True:
        moves = cuts ^ np.eye(len(cuts), dtype=bool)
        values = np.full(len(moves), np.inf)
        for chosen in cuts, ~cuts:
            if chosen.any() and moves[chosen][0].sum() >= risks.fewest_cuts:
                mergings = np.pad(moves[chosen].cumsum(1), ((0, 0), (1, 0)))
                values[chosen] = risks.of(np.full(len(mergings), dataset), mergings)
        if not values.min() < best:
            return cuts, best
        cuts, best = moves[values.argmin()], values.min()


@dataclass(frozen=True, eq=False, repr=False)
class BinChoice:
    """The risk curve, and the partition with the least risk. In a batch, each data set has its own."""

    original: Model
    candidates: np.ndarray
    risks: np.ndarray
    """Of shape (data sets, candidates), and each too high by one constant."""
    is_batch: bool
    edges: np.ndarray | None = None
    """Where breakpoints were chosen too."""

    @property
    def bins(self) -> Any:
        """In a batch, 0 where no partition could be fitted."""
        chosen = np.where(np.isfinite(self.risks).any(1), self.candidates[self.risks.argmin(1)], 0)
        return chosen if self.is_batch else len(self.edges) - 1 if self.edges is not None else int(chosen[0])

    @property
    def model(self) -> Model:
        """The model to fit. For a batch, it has the number of bins with the least mean risk."""
        usable = np.isfinite(self.risks).any(1)
        common = int(self.candidates[self.risks[usable].sum(0).argmin()])
        return with_bin_count(self.original, common if self.edges is None else None, self.edges)

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        head = {"dataset": np.repeat(np.arange(len(self.risks)), len(self.candidates))} if self.is_batch else {}
        return pd.DataFrame(head | {"bins": np.tile(self.candidates, len(self.risks)), "risk": self.risks.ravel()})

    @property
    def curve(self) -> "pd.DataFrame":
        """The risk of each number of bins, averaged over a batch."""
        return self.table.groupby("bins", as_index=False)["risk"].mean()

    @property
    def recommendation(self) -> str:
        family = single(self.model.emission)
        return f"Use {family.bins} bins." + (f" {family.description}" if self.edges is not None else "")  # type: ignore[attr-defined]

    def _repr_html_(self) -> str:
        return as_html(self.curve, self.recommendation)

    def __repr__(self) -> str:
        return f"{self.curve.to_string(index=False, float_format='{:.4g}'.format)}\n\n{self.recommendation}"


def _candidates(model: Model, parts: Sequence[Dataset], given: Sequence[int] | None) -> list[int]:
    reference = reference_bins(model.states)
    if given is not None:
        listed = sorted({whole_number("A number of bins", bins, max(2, model.states), 256) for bins in given})
        if not listed or any(bins & (bins - 1) for bins in listed):
            raise InputError(f"The candidates must be powers of two, so that the partitions are nested, not {given}.")
        return listed
    width, values = int(np.prod(parts[0].values.shape[1:])), min(len(part.values) for part in parts)
    most = min(MOST_BINS, int(2 ** (53 / width)) - 1, int((min(values, MOST_ROWS) * width) ** 0.5 / 2))
    # The reference's own partition loses so much information that choosing it by chance would cost more than it saves.
    fewest = min(2 * reference, max(reference, 1 << (int(2 ** (53 / width)) - 1).bit_length() - 1))
    return [1 << power for power in range(fewest.bit_length() - 1, max(fewest, most).bit_length())]


def _without_ties(model: Model, series: Dataset, candidates: list[int]) -> list[int]:
    """Those that the data's ties allow, or else the reference."""
    for bins in reversed(candidates):
        with suppress(InputError):
            bind(with_bin_count(model, bins), series)
            return [each for each in candidates if each <= bins]
    bind(with_bin_count(model, reference_bins(model.states)), series)
    return [reference_bins(model.states)]


def choose_bins(
    model: Model,
    parts: Sequence[Dataset],
    is_batch: bool,
    *,
    method: str = "split",
    candidates: Sequence[int] | None = None,
    splits: int = 8,
    breakpoints: bool = False,
    seed: int = 0,
) -> BinChoice:
    _histogram(model)
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if any(mentions(text, "probability") for text in model.constraints):
        raise InputError("A constraint on probability depends on the partition. Give bins= or edges=.")
    if breakpoints and is_batch:
        raise InputError("Breakpoints are chosen for one data set at a time.")
    listed = _candidates(model, parts, candidates)
    with suppress(InputError) if is_batch else nullcontext():  # One bad data set must not stop a batch.
        listed = _without_ties(model, parts[0], listed)
    finest = with_bin_count(model, max(*listed, reference_bins(model.states)))
    bound, data = bind_many(finest, list(parts))
    effort = FitOptions(2 * model.states - 2 or 1, seed, tolerance=1e-4)
    risks, everyone = (
        _Risks(bound, data, method, whole_number("splits", splits, 1, 1000), effort),
        np.arange(len(parts)),
    )
    curve = np.column_stack([risks.of(everyone, risks.even(bins)) for bins in listed])
    if not np.isfinite(curve).any():
        raise InputError("No partition could be fitted to parts of the data. There are too few observations.")
    choice = BinChoice(model, np.array(listed), curve, is_batch)
    if not breakpoints:
        return choice
    edges = single(bind(finest, parts[0])[0].emission).known_edges  # type: ignore[attr-defined]
    return replace(choice, edges=edges[np.r_[True, _breakpoints(risks, 0, choice.bins)[0], True]])


@passes_on(*COLUMN_OPTIONS, "method", "candidates", "splits", "breakpoints", "seed")
def select_bins(model: Model, data: Any, **options: Any) -> BinChoice:
    """Choose the number of bins of a `Histogram` by the risk of the weights, or of an HMM's transitions.

    Args:
        data: As for `fit`, with its `column=`, `sequence=`, `time=` and `gaps=`; or an array of data sets.
        method: `"split"` compares random halves, and so measures the risk at half the sample size. `"bootstrap"`
            compares a resample with the rows that it left out. An HMM is resampled in 20 contiguous blocks.
        candidates: Powers of two. By default from 8 up to half the root of the number of values.
        splits: How many pairs of comparisons to average; 8 by default.
        breakpoints: Whether to go on adding or removing single cuts while that lowers the risk.
        seed: Fixes the resamples.
    """
    columns = pop_columns(options)
    _histogram(model)
    is_batch = is_table(data, model.emission.event_axes)
    return choose_bins(
        model, [as_series(each, **columns) for each in (data if is_batch else [data])], is_batch, **options
    )


def with_bins(model: Model, datasets: Any, seed: int, **columns: Any) -> Model:
    """The model, with its number of bins chosen if it is a histogram that leaves them open."""
    check_model(model)
    if not isinstance(family := single(model.emission), Histogram) or family.bins is not None:
        return model
    _histogram(model)
    parts = as_datasets(datasets, model.emission.event_axes, **columns)
    if len(parts) == 1 and len(listed := _without_ties(model, parts[0], _candidates(model, parts, None))) == 1:
        return with_bin_count(model, listed[0])
    return choose_bins(model, parts, len(parts) > 1, seed=seed).model
