"""The power of a test at a fitted model, and how much data a given power takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hmmjax.data.markup import as_html
from hmmjax.data.series import SequenceBatch, first_steps, sequence_lengths
from hmmjax.errors import InputError, passes_on, unknown, whole_number
from hmmjax.estimation.intervals import check_level
from hmmjax.estimation.results import Fit
from hmmjax.hypotheses.order.nested import resized
from hmmjax.inference.simulation import MAX_DRAWS
from hmmjax.models.emissions import GARCH
from hmmjax.models.model import Model, as_texts
from hmmjax.runtime.threads import map_parallel, split_evenly
from hmmjax.studies.plans import Plan, results_of
from hmmjax.studies.testing import LikelihoodRatio, Order, Testing, Wald
from hmmjax.studies.truth import Truth, truth_of

_METHODS = ("auto", "asymptotic", "bootstrap", "wald")
_ORDER_METHODS = ("auto", "bootstrap", "modified-lrt", "em-test")
_STREAM = 3
_MOST_TRIALS = 12
_NORMAL = NormalDist()


class _Trial(NamedTuple):
    size: int
    power: float
    power_mcse: float
    failed: int


@dataclass(frozen=True, eq=False, repr=False)
class Power:
    """The result of `power`. Sizes count `unit`: the steps of a single sequence, or the number of several."""

    test: str
    level: float
    unit: str
    size: int
    """The planned size, or else that of the fitted data."""
    power: float
    power_mcse: float
    target: float | None
    required: int | None
    """The size at which the power is `target`; None if the search did not reach it."""
    required_mcse: float
    table: pd.DataFrame
    """Every size that was simulated."""

    def _heading(self) -> list[str]:
        lines = [
            f"{self.test} at the {100 * self.level:g}% level: power {self.power:.3f} (Monte Carlo error "
            f"{self.power_mcse:.3f}) with {self.size:,} {self.unit}."
        ]
        if self.required is not None:
            error = f"Monte Carlo error {self.required_mcse:,.0f}"
            lines.append(f"Power {self.target:g} takes about {self.required:,} {self.unit} ({error}).")
        elif self.target is not None:
            lines.append(f"Power {self.target:g} is not reached with {self.table['size'].max():,} {self.unit}.")
        return lines

    def _repr_html_(self) -> str:
        return as_html(self._heading(), self.table)

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), "", self.table.to_string(index=False, float_format="{:.3f}".format)])


def _resized_data(data: SequenceBatch, size: int, is_continuous: bool) -> SequenceBatch:
    """Data like these: one sequence cut short or repeated, or several taken in turn, in a fixed random order."""
    lengths, first = sequence_lengths(data), None
    if len(lengths) == 1:
        steps = np.arange(size) % lengths[0]
    else:
        chosen = np.resize(np.random.default_rng(0).permutation(len(lengths)), size)
        own, first = lengths[chosen], first_steps(lengths[chosen])
        steps = np.arange(own.sum()) + np.repeat(lengths.cumsum()[chosen] - own.cumsum(), own)
    design = data.design and data.design.each(lambda part: part[:, steps])
    if design and is_continuous and len(lengths) == 1:
        gaps = np.resize(np.diff(data.design.time[0]), size - 1)  # type: ignore[union-attr]
        design = design._replace(time=np.r_[0, gaps.cumsum()][None])
    return SequenceBatch(data.values[:, steps], None if first is None else first[None], np.array([len(steps)]), design)


def _test(fit: Fit, hypothesis: Any, method: str, level: float, starts: int | None) -> tuple[Testing, Model]:
    """The procedure, and the model that it fits."""
    methods = _ORDER_METHODS if hypothesis is None else _METHODS
    if method not in methods:
        raise unknown("method", method, methods)
    options: dict[str, Any] = {"levels": [level], "starts": starts and whole_number("starts", starts, 1)}
    if hypothesis is None:
        if fit.model.states == 1:
            raise InputError("One state cannot be tested against fewer. Give a hypothesis.")
        options["method"] = "bootstrap" if method == "auto" else method
        name = f"The order test ({options['method']}) of {fit.model.states - 1} against {fit.model.states} states"
        return Order(kind="order", name=name, **options), resized(fit.model, fit.model.states - 1)
    options |= {"hypothesis": list(as_texts(hypothesis)), "robust": fit.excess is not None}
    text = " and ".join(options["hypothesis"])
    if method == "wald":
        return Wald(kind="wald", name=f"The Wald test of {text}", **options), fit.model
    options["method"] = method
    return LikelihoodRatio(kind="lrt", name=f"The likelihood-ratio test of {text}", **options), fit.model


def _truth(fit: Fit, params: Mapping[str, Any] | None) -> Truth:
    if params is None:
        return Truth(fit.model, fit.maxima.theta)
    if not isinstance(params, Mapping):
        raise InputError(f"params must be a dict of parameters, not a {type(params).__name__}.")
    estimates, emission = fit.params, fit.model.emission
    if isinstance(emission, GARCH) and params.keys() & emission.derived.keys():  # Those not given stay as estimated.
        usual = {name: fit.value(name) for name in emission.derived if name != "persistence"}
        estimates = {name: value for name, value in estimates.items() if name not in ("sd", "share")} | usual
    return truth_of(fit.model, estimates | dict(params))


def _search(
    trial_at: Callable[[int], _Trial], size: int, limits: tuple[int, int], target: float, level: float, noise: float
) -> tuple[int | None, float]:
    """The required size and its error. Each step assumes that the probit of the power grows like the root of the size.

    That sets only the pace: the search ends at a size whose simulated power is within `noise` of the target.
    """
    offset = _NORMAL.inv_cdf(1 - level / 2)
    too_small, enough = limits[0] - 1, limits[1] + 1
    for _ in range(_MOST_TRIALS):
        trial = trial_at(size)
        probit = _NORMAL.inv_cdf(min(max(trial.power, level), 0.9999))
        guess = size * min(max(((_NORMAL.inv_cdf(target) + offset) / (probit + offset)) ** 2, 1 / 8), 4)
        if abs(trial.power - target) <= noise:
            error = 2 * guess * trial.power_mcse / _NORMAL.pdf(probit) / (probit + offset)
            return max(limits[0], int(np.ceil(guess))), error
        too_small, enough = (size, enough) if trial.power < target else (too_small, size)
        if enough - too_small <= 1:
            break
        size = min(max(round(guess), limits[0]), limits[1])
        if not too_small < size < enough:
            size = min(max(round((too_small * enough) ** 0.5), too_small + 1), enough - 1)
    return (None, np.nan) if enough > limits[1] else (enough, (enough - too_small) / 2)


@passes_on()
def power(
    fit: Fit,
    hypothesis: str | Sequence[str] | None = None,
    *,
    size: int | None = None,
    target: float | None = 0.8,
    level: float = 0.05,
    method: str = "auto",
    params: Mapping[str, Any] | None = None,
    replications: int = 1000,
    max_size: int | None = None,
    starts: int | None = None,
    seed: int = 0,
) -> Power:
    """Simulate from a fit: how often would a test reject on data like its own, and how much data does `target` take?

    The simulated data have the fitted data's sequences, times, covariates and missing values. A replication whose
    test fails counts as no rejection.

    Args:
        hypothesis: As for `lrt`. Without one, the test is of one state fewer against the fit's number.
        size: The planned number of steps, or of sequences if there are several; by default the data's.
        target: The power to find the size for; None skips that search.
        method: One of `lrt`'s or `"wald"`; without a hypothesis, one of `order_test`'s.
        params: True values to use in place of the estimates, such as the smallest effect that matters.
        max_size: The most steps, or sequences, to try; by default 20 times `size`.
    """
    if not isinstance(fit, Fit) or not fit.converged or fit.is_marginal:
        raise InputError("power takes a converged result of fit, from which whole data sets can be simulated.")
    check_level(level)
    if target is not None and not (isinstance(target, float) and level < target < 1):
        raise InputError(f"target must lie between the level and 1, such as 0.8, not {target!r}.")
    replications = whole_number("replications", replications, int(np.ceil(2 / level)), 10**6)
    seed, lengths = whole_number("seed", seed, 0), sequence_lengths(fit.data)
    seen, unit, fewest = (int(lengths[0]), "steps", 4) if len(lengths) == 1 else (len(lengths), "sequences", 2)
    limit = MAX_DRAWS * seen // int(lengths.sum())
    size = seen if size is None else whole_number("size", size, fewest, limit)
    most = whole_number("max_size", min(20 * size, limit) if max_size is None else max_size, size, limit)
    (procedure, model), truth = _test(fit, hypothesis, method, level, starts), _truth(fit, params)
    procedure.check(model)
    trials: dict[int, _Trial] = {}

    def trial_at(count: int) -> _Trial:
        if count not in trials:
            like = _resized_data(fit.data, count, model.is_continuous)
            plan = Plan([procedure], seed, [_STREAM, count], (1, like.values.shape[1]), truth, [model], like, True)
            parts = split_evenly(replications, plan.usual_chunk, min_size=32)
            chunks = map_parallel(lambda part: results_of(plan, part.start, part.stop, {})[procedure.label], parts)
            (row,) = procedure.summarise(model, truth, chunks)
            tested = 1 - row["failed"] / replications
            if tested and np.isnan(row["rejection_rate"]):
                raise InputError(
                    f"Too few bootstrap fits succeeded with {count:,} {unit}. Raise replications or starts."
                )
            rate, error = np.nan_to_num([row["rejection_rate"], row["rejection_rate_mcse"]])
            error = np.sqrt((tested * error) ** 2 + rate**2 * tested * (1 - tested) / replications)
            trials[count] = _Trial(count, float(rate * tested), float(error), row["failed"])
        return trials[count]

    own, required, error = trial_at(size), None, np.nan
    if target is not None:
        noise = min(2 * (target * (1 - target) / replications) ** 0.5, (1 - target) / 2, (target - level) / 2)
        required, error = _search(trial_at, size, (min(fewest, size), most), target, level, noise)
    table = pd.DataFrame(sorted(trials.values()))
    return Power(procedure.label, level, unit, size, own.power, own.power_mcse, target, required, error, table)
