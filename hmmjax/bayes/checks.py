"""Checks of a posterior: against the data it should reproduce, and against its normal limit."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmjax.bayes.relabelling import aligned, pooled
from hmmjax.bayes.run import family_of
from hmmjax.errors import InputError, whole_number
from hmmjax.inference.simulation import MAX_DRAWS, replicate
from hmmjax.models.emissions import GARCH, Categorical, Emission, Product, Repeated
from hmmjax.models.emissions.repeated import single
from hmmjax.models.model import check_discrete
from hmmjax.models.parameters import Support

if TYPE_CHECKING:
    import pandas as pd

    from hmmjax.bayes.posterior import Posterior

Statistics = Mapping[str, Callable[[np.ndarray], float]]


class Normality(NamedTuple):
    """In the normal limit the shifts are zero and the variances one."""

    shift: np.ndarray
    """The posterior mean less the estimate, in standard errors, for each of `parameter_names`."""
    variances: np.ndarray
    """The eigenvalues of the whitened draws' covariance."""
    whitened: np.ndarray


def replicates(posterior: "Posterior", draws: int, seed: int) -> np.ndarray:
    check_discrete(posterior.model, "A predictive check")
    whole_number(
        "The number of simulated values", whole_number("draws", draws, 1) * posterior.data.values.size, 1, MAX_DRAWS
    )
    structure, theta, _ = pooled(posterior.model.structure, posterior.run).thinned(draws).with_initial()
    return replicate(
        structure, np.resize(theta, (draws, theta.shape[1])), posterior.data, np.arange(draws)[:, None], seed
    ).values


def _of_column(emission: Emission, follows: np.ndarray) -> Statistics:
    """`follows` marks the pairs of consecutive observations."""

    def moment(y: np.ndarray, order: int) -> float:
        return np.nanmean((y - np.nanmean(y)) ** order) / np.nanstd(y) ** order

    def autocorrelation(y: np.ndarray) -> float:
        centred = y - np.nanmean(y)
        return (centred[1:] * centred[:-1])[follows].mean() / np.nanvar(y)

    row = family_of(emission)
    statistics: dict[str, Any] = {}
    serial: dict[str, Any]
    if isinstance(family := single(row), Categorical):
        codes = row.unpacked if isinstance(row, Repeated) else np.asarray
        for code, level in enumerate(family.known_levels):
            statistics[f"share of {level}"] = lambda y, code=code: np.sum(codes(y) == code) / np.sum(codes(y) >= 0)
        if isinstance(row, Repeated) and row.width > 1:
            statistics["range within a row"] = lambda y: np.nanmean(np.ptp(codes(y), axis=-1))

        def repeats(y: np.ndarray) -> float:
            rows = np.sort(codes(y).reshape(len(y), -1))  # The data's rows may have lost their order.
            return np.mean((rows[1:] == rows[:-1]).all(1)[follows])

        serial = {"repeats": repeats}
    elif any(each.support is Support.ANGLE for each in row.parameters):  # These do not depend on where the seam is.
        statistics = {"mean cosine": lambda y: np.nanmean(np.cos(y)), "mean sine": lambda y: np.nanmean(np.sin(y))}
        statistics["resultant length"] = lambda y: abs(np.nanmean(np.exp(1j * y)))
        statistics["resultant length, doubled"] = lambda y: abs(np.nanmean(np.exp(2j * y)))
        serial = {"mean cosine of changes": lambda y: np.cos(np.diff(y))[follows].mean()}
    else:
        statistics = {"mean": np.nanmean, "sd": np.nanstd, "min": np.nanmin, "max": np.nanmax}
        statistics |= {"skewness": lambda y: moment(y, 3), "kurtosis": lambda y: moment(y, 4)}
        serial = {"autocorrelation": autocorrelation}
        if isinstance(emission, GARCH):
            serial["autocorrelation of squares"] = lambda y: autocorrelation((y - np.nanmean(y)) ** 2)
    return statistics | (serial if follows.any() else {})


def _usual_statistics(posterior: "Posterior") -> Statistics:
    emission, values, first = posterior.model.emission, posterior.data.values[0], posterior.data.first
    follows = ~np.isnan(values[1:] + values[:-1]).T & (True if first is None else ~first[0, 1:])
    if values.ndim == 1:
        return _of_column(emission, follows)
    family = family_of(emission)
    names = family.columns or [f"y{place}" for place in range(values.shape[1])]
    columns = family.families if isinstance(family, Product) else [(name, family) for name in names]
    return {
        f"{column}: {name}": lambda y, place=place, statistic=statistic: statistic(y[:, place])
        for place, (column, part) in enumerate(columns)
        for name, statistic in _of_column(part, follows[place]).items()
    }


def predictive(posterior: "Posterior", statistics: Statistics | None, draws: int, seed: int) -> "pd.DataFrame":
    import pandas as pd

    datasets = np.r_[posterior.data.values, replicates(posterior, draws, seed)]
    if statistics is not None:
        datasets = posterior.model.emission.with_labels(datasets)
    rows = []
    for name, statistic in (statistics or _usual_statistics(posterior)).items():
        with np.errstate(invalid="ignore", divide="ignore"):
            observed, *others = (float(statistic(dataset)) for dataset in datasets)
        defined = np.array(others)[~np.isnan(others)]
        tail = min(np.sum(defined >= observed), np.sum(defined <= observed))
        pvalue = np.nan if np.isnan(observed) else min(1.0, 2 * (tail + 1) / (len(defined) + 1))
        rows.append((name, observed, *(np.quantile(defined, [0.025, 0.975]) if len(defined) else [np.nan] * 2), pvalue))
    return pd.DataFrame(rows, columns=["statistic", "observed", "lower", "upper", "pvalue"])


def normality(posterior: "Posterior") -> Normality:
    from hmmjax.estimation.fitting import fit

    if posterior.overfitted:
        raise InputError("An overfitted model has no normal limit. Sample with the right number of states.")
    result = fit(posterior.model, posterior.arrangement, starts=posterior.params)
    if not result.converged or result.boundary or result.unidentified:
        raise InputError(
            f"The normal limit needs an identified maximum inside the parameter set. {' '.join(result.notes)}"
        )
    sample = posterior.sample()
    sample = aligned(sample, result.maxima.theta, posterior.data) if posterior.is_exchangeable else sample
    thetas = posterior.model.structure.layout.unwrapped(sample.theta, result.maxima.theta)
    deviations = (thetas - result.maxima.theta)[:, posterior.model.rules.elimination.free]
    scale = np.sqrt(result.covariance.diagonal())
    whitened = deviations / scale @ np.linalg.cholesky(result.information * scale * scale[:, None])
    return Normality(deviations.mean(0) / scale, np.linalg.eigvalsh(np.atleast_2d(np.cov(whitened.T))), whitened)
