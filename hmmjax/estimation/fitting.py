"""`fit` and `fit_many`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hmmjax.data.series import COLUMN_OPTIONS, Dataset, SequenceBatch, is_table
from hmmjax.errors import InputError, passes_on, whole_number
from hmmjax.estimation.admissibility import get_min_observation_count
from hmmjax.estimation.bins import with_bins
from hmmjax.estimation.description import counted, failure, title
from hmmjax.estimation.host_optimizer import HostProblem
from hmmjax.estimation.initialization import parse_starts
from hmmjax.estimation.maximization import OptimizationResult, maximize_likelihood
from hmmjax.estimation.options import FitOptions
from hmmjax.estimation.results import Estimates, Fit, Fits
from hmmjax.inference.pure import first_impossible_step
from hmmjax.models.emissions import Observed
from hmmjax.models.encoding import bind, bind_many, read
from hmmjax.models.hmm import HMM
from hmmjax.models.model import Model, check_model
from hmmjax.optimization.step_rules import StepRule

Starts = int | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def search(model: Model, data: SequenceBatch, starts: Starts, **settings: Any) -> tuple[OptimizationResult, FitOptions]:
    """Fit each data set from `starts` as `fit` takes them, and return the result with the options used."""
    if isinstance(starts, Mapping | list | tuple):
        options, given = FitOptions(0, **settings), parse_starts(model, starts, len(data.values))
    else:
        options, given = FitOptions(None if starts is None else whole_number("starts", starts, 1), **settings), None
    return maximize_likelihood(model, data, options, given), options


def _with_room_for_stays[Result: Estimates](result: Result) -> Result:
    """Where `longest_stay` was left open, the search goes on from its maximum until few stays outlast it."""
    if not isinstance(model := result.model, HMM) or model.longest_stay is not None:
        return result
    while longer := model.with_longer_stays(result.params):
        maxima = maximize_likelihood(
            longer, result.data, replace(result.effort, starts=1), result.maxima.theta[:, None]
        )
        model, result = longer, replace(result, model=longer, maxima=maxima)
    return result


def _move(fit: Fit, step: int) -> str:
    """Where states are recorded, the one at this step and the one before."""
    values = fit.data.values[0, max(0, step - 1) : step + 1]
    if not isinstance(fit.model.emission, Observed) or np.isnan(values).any():
        return ""
    *before, state = fit.model.emission.decode(values).tolist()
    is_first = not before or (fit.data.first is not None and fit.data.first[0, step])
    return f", a start in {state!r}," if is_first else f", {state!r} after {before[0]!r},"


def _refusal(fit: Fit, series: Dataset) -> InputError:
    model = fit.model
    if fit.status == "too_little_data":
        if fit.n_obs < get_min_observation_count(model):
            cause = f"{counted(fit.n_obs, 'observation')} for {counted(model.degrees_of_freedom, 'parameter')}"
        else:
            distinct = len(np.unique(fit.data.values[~fit.data.missing], axis=0))
            cause = f"they take only {counted(distinct, 'distinct value')}, so every spread would be zero"
        return InputError(f"The data cannot support a {title(model)}: {cause}.")
    if fit.status == "zero_likelihood":
        problem = HostProblem(model, fit.data, fit.effort)
        jobs = problem.optimizer.create_jobs(problem.create_starts(1)[0], np.zeros(1, int), 0.0)
        theta = problem.optimizer.compute_thetas(jobs)[0]
        if (step := first_impossible_step(model, theta, fit.data)) is not None:
            rules = dict.fromkeys(relation.text for relation in model.rules.linear_equalities if relation.text)
            cause = f"impossible under: {'; '.join(rules)}" if rules else "impossible in this model"
            if move := _move(fit, step):
                cause += f". {model.emission.description}; levels sets that order"
            return InputError(f"The observation in {series.locate(step)}{move} is {cause}.")
        return InputError("The likelihood overflows at every start. Look for extreme values in the data.")
    return InputError(failure(fit))


@passes_on()
def fit(
    model: Model,
    data: Any,
    *,
    column: Any = None,
    sequence: Any = None,
    time: Any = None,
    gaps: str = "fill",
    starts: Starts = None,
    seed: int = 0,
    max_iterations: int = FitOptions.max_iterations,
    tolerance: float = FitOptions.tolerance,
    optimiser: StepRule | None = None,
) -> Fit:
    """Fit a model to one data set by maximum likelihood, from several starts.

    Args:
        data: One sequence, a list of sequences, or a data frame. NaN is a missing observation.
        column: The frame's column of observations.
        sequence: The column that says which sequence a row belongs to.
        time: The column of times or dates, by which rows are sorted. In continuous time they must be in order.
        gaps: What a gap in `time` is: `"fill"`ed with missing observations, the `"split"` between two sequences,
            or `"ignore"`d.
        starts: A number of starts, or starting values: a dict of parameters or a list of them. By default the
            number adapts to the data.
        seed: Fixes the random starts.
        max_iterations: The most evaluations of the likelihood from one start.
        tolerance: The search ends when it expects to gain less than this in log-likelihood.
        optimiser: An Optax transformation to use in place of BFGS.

    Raises:
        InputError: If the data cannot be fitted. A search that does not converge warns and returns.
    """
    series = read(model, data, column, sequence, time, gaps)
    model, observations = bind(with_bins(model, [series], seed), series)
    settings = {"seed": seed, "max_iterations": max_iterations, "tolerance": tolerance, "optimiser": optimiser}
    result = _with_room_for_stays(Fit(model, observations, *search(model, observations, starts, **settings), series))
    if not np.isfinite(result.log_likelihood):
        raise _refusal(result, series)
    if not result.converged:
        warnings.warn(f"The fit did not converge. {failure(result)}", stacklevel=3)
    return result


@passes_on(*COLUMN_OPTIONS)
def fit_many(
    model: Model,
    datasets: Any,
    *,
    starts: Starts = None,
    seed: int = 0,
    max_iterations: int = FitOptions.max_iterations,
    tolerance: float = FitOptions.tolerance,
    optimiser: StepRule | None = None,
    **columns: Any,
) -> Fits:
    """Fit a model to each of many data sets, as `fit` would, and at a fraction of the cost.

    `datasets` is an array with a data set in each row, or a list of anything that `fit` takes. Starting values may
    have a leading axis of data sets. A data set that cannot be fitted gets NaN estimates and a `status` that says why.
    """
    model, observations = bind_many(with_bins(model, datasets, seed, **columns), datasets, **columns)
    settings = {"seed": seed, "max_iterations": max_iterations, "tolerance": tolerance, "optimiser": optimiser}
    return _with_room_for_stays(Fits(model, observations, *search(model, observations, starts, **settings)))


def fit_either(model: Model, data: Any, **options: Any) -> Estimates:
    check_model(model)
    return (fit_many if is_table(data, model.emission.event_axes) else fit)(model, data, **options)


def refit(fit: Estimates, model: Model, starts: int | None) -> Estimates:
    """Another model of the same family, fitted to the same data with the same settings."""
    model = model.for_sequences(fit.data.first is not None)
    effort = replace(fit.effort, starts=starts or None)
    return replace(fit, model=model, maxima=maximize_likelihood(model, fit.data, effort), effort=effort, excess=None)
