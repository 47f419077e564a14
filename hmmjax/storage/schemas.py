"""The formats of saved results. Keywords are stored keys; strings in `Key` are attributes.

To rename an attribute, change its string here. To change a stored key, raise the version of every format that contains
it, and add a step to `migrations.py`. The modules beside this one compute the values of the `COMPUTED` keys.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hmmjax.data.series import Kind
from hmmjax.formats.schema import COMPUTED, OPTIONAL, Key, Schema
from hmmjax.formats.versioning import Format
from hmmjax.optimization.line_search import Status
from hmmjax.storage.migrations import MIGRATIONS

STATUSES = frozendict(
    invalid_data=Status.INVALID_DATA,
    running=Status.RUNNING,
    converged=Status.CONVERGED,
    iteration_limit=Status.ITERATION_LIMIT,
    stalled=Status.STALLED,
    zero_likelihood=Status.ZERO_LIKELIHOOD,
    infeasible=Status.INFEASIBLE,
    too_little_data=Status.TOO_LITTLE_DATA,
)
_STATUS_NAMES = {status: name for name, status in STATUSES.items()}

OBSERVATION_TYPES = (Kind.PLAIN, Kind.CENSORED, Kind.KNOWN, Kind.CONFIRMED, Kind.DEATH)
"""The stored code of an observation type is its index here."""


def decode_floats(values: ArrayLike) -> np.ndarray:
    """Return a float array, with NaN for null."""
    return np.array(values, float)


def _decode_float(value: ArrayLike) -> float:
    return float(decode_floats(value))


def _decode_integers(values: ArrayLike) -> np.ndarray:
    return np.array(values, int)


def _decode_optional_integers(values: ArrayLike | None) -> np.ndarray | None:
    return None if values is None else _decode_integers(values)


def _decode_booleans(values: ArrayLike) -> np.ndarray:
    return np.array(values, bool)


def _decode_objects(values: ArrayLike) -> np.ndarray:
    return np.array(values, object)


def _encode_statuses(statuses: Iterable[Status]) -> list[str]:
    return [_STATUS_NAMES[status] for status in statuses]


def _decode_statuses(names: Iterable[str]) -> np.ndarray:
    return np.array([STATUSES[name] for name in names])


# Data sets

EXOGENOUS_DATA = Schema(
    "design",
    time=Key("time"),
    kind=Key("kind"),
    excluded=Key("excluded"),
    covariates=Key("covariates"),
    predictors=Key("predictors"),
)
INPUT_INDEX = Schema(
    "arrangement",
    lengths=Key("lengths", _decode_integers),
    is_list=Key("is_list"),
    steps=Key("steps", _decode_optional_integers),
    sequence_names=Key("sequence_names"),
)
FRAME = Schema(
    "frame",
    index=Key("row_names"),
    times=Key("times"),
    names=Key("names", dict),
    time_step=Key("time_step", is_optional=True),
)

# pandas objects. An index is one of seven variants, which the key after `name` identifies.

MULTI_INDEX = Schema("multi-index", levels=COMPUTED)
RANGE_INDEX = Schema("range index", name=COMPUTED, range=COMPUTED)
CATEGORICAL_INDEX = Schema("categorical index", name=COMPUTED, codes=COMPUTED, categories=COMPUTED, ordered=COMPUTED)
TIME_INDEX = Schema("time index", name=COMPUTED, ticks=COMPUTED, dtype=COMPUTED, frequency=COMPUTED)
INTERVAL_INDEX = Schema("interval index", name=COMPUTED, ends=COMPUTED, closed=COMPUTED)
DATE_INDEX = Schema("date index", name=COMPUTED, days=COMPUTED)
VALUE_INDEX = Schema("index", name=COMPUTED, values=COMPUTED, dtype=COMPUTED)
TABLE = Schema("table", index=COMPUTED, is_frame=COMPUTED, columns=COMPUTED)

# Fits

FIT_OPTIONS = Schema(
    "search",
    starts=Key("starts"),
    seed=Key("seed"),
    max_iterations=Key("max_iterations"),
    tolerance=Key("tolerance"),
)
OPTIMIZATION_RESULT = Schema(
    "optimization result",
    params=Key("theta"),
    status=Key("status", _decode_statuses, _encode_statuses),
    log_likelihood=Key("log_likelihood", decode_floats),
    penalty=Key("penalty", decode_floats),
    occupancy=Key("occupancy", decode_floats),
    iterations=Key("iterations", _decode_integers),
    starts_tried=Key("starts_tried", _decode_integers),
    starts_at_best=Key("starts_at_best", _decode_integers),
)
FIT = Schema(
    "fit",
    model=COMPUTED,
    search=COMPUTED,
    **OPTIMIZATION_RESULT.inline_keys,
    observations=COMPUTED,
    sequence_starts=COMPUTED,
    design=OPTIONAL,
    excess_covariance=OPTIONAL,
    arrangement=OPTIONAL,  # Absent for a batch of fits.
    frame=OPTIONAL,
)

# Hypothesis tests

CHI_BAR_SQUARE = Schema("chi-bar-square distribution", weights=Key("weights", lambda row: tuple(map(float, row))))
RADIAL_DISTRIBUTION = Schema(
    "radial distribution", df=Key("df", int), factors=Key("factors", decode_floats), name=Key("name", str)
)
HYPOTHESIS_STATISTICS = Schema(
    "evidence",
    statistic=Key("statistic", decode_floats),
    pvalue=Key("pvalue", decode_floats),
    law=Key("law", _decode_objects),
    pvalue_error=Key("pvalue_error", decode_floats),
    draws=Key("draws", _decode_integers),
    failures=Key("failures", _decode_integers),
    first_draw=Key("first_draw", decode_floats),
    replicates=Key("replicates", is_optional=True),
    limit=Key("limit", is_optional=True),
)
HYPOTHESIS_TEST = Schema(
    "test",
    method=Key("method"),
    hypothesis=Key("hypothesis"),
    is_batch=Key("is_batch"),
    evidence=Key("evidence"),
    details=Key("settings"),
    null_fit=Key("null_fit"),
    fit=Key("fit"),
)
SELECTION = Schema("selection", method=Key("method"), level=Key("level"), fits=Key("fits"), tests=Key("tests"))

# Posteriors

SAMPLER_SETTINGS = Schema(
    "sampler settings",
    sampler=Key("sampler"),
    chains=Key("chains"),
    rungs=Key("rungs", int),
    warmup=Key("warmup"),
    sweeps=Key("sweeps", is_optional=True),
    uses_nuts=Key("uses_nuts", bool),
    seed=Key("seed"),
)
SAMPLER_OUTPUT = Schema(
    "sampler output",
    draws=Key("theta"),
    stationary=Key("stationary", decode_floats),
    visits=Key("visits", _decode_integers),
    log_likelihood=Key("log_likelihood", decode_floats),
    diverged=Key("diverged", _decode_booleans),
    exchange=Key("exchange", decode_floats),
)
POSTERIOR = Schema(
    "posterior",
    model=Key("model"),
    prior=Key("prior", dict),
    settings=Key("settings", SAMPLER_SETTINGS.load, SAMPLER_SETTINGS.dump),
    overfitted=Key("overfitted", bool),
    is_exchangeable=Key("is_exchangeable", bool),
    **SAMPLER_OUTPUT.inline_keys,
    observations=COMPUTED,
    design=OPTIONAL,
    arrangement=COMPUTED,
)

# Forecasts and residuals

FORECAST = Schema(
    "forecast",
    states=Key("states", decode_floats),
    mean=Key("mean", decode_floats),
    sd=Key("sd"),
    levels=Key("levels", decode_floats),
    quantiles=Key("quantiles"),
    draws=Key("draws"),
    sequence=Key("sequence"),
    parameter_sets=Key("parameter_sets"),
    exact=Key("exact"),
    columns=Key("columns", tuple),
    labels=Key("labels"),
    index=Key("index"),
    history=Key("history"),
    infinite_sd=COMPUTED,
)
FORECAST_LIST = Schema("forecast list", is_list=COMPUTED, forecasts=COMPUTED)
RESIDUALS = Schema(
    "residuals",
    values=Key("values"),
    kind=Key("kind"),
    steps=Key("steps", _decode_integers),
    lengths=Key("lengths", _decode_integers),
)

# Semiparametric results

TRANSLATION_OPTIONS = Schema(
    "translation settings",
    states=Key("states"),
    draws=Key("draws"),
    block=Key("block"),
    frequency=Key("frequency"),
    starts=Key("starts"),
    seed=Key("seed"),
)
TRANSLATION_FIT = Schema(
    "translation fit",
    status=Key("status"),
    contrast=Key("contrast", _decode_float),
    pvalue=Key("pvalue", _decode_float),
    transitions=Key("transitions", decode_floats),
    shifts=Key("shifts", decode_floats),
    settings=Key("settings"),
    lengths=COMPUTED,
    observations=COMPUTED,
)
SMOOTH_DENSITIES = Schema(
    "smooth densities",
    model=Key("model"),
    prior=Key("prior", dict),
    drift=Key("drift", float),
    draws=Key("draws"),
    observations=COMPUTED,
)

# Power

POWER_ROW = Schema(
    "power table", size=Key("size"), power=Key("power"), power_mcse=Key("power_mcse"), failed=Key("failed")
)
POWER = Schema(
    "power",
    test=Key("test"),
    level=Key("level"),
    unit=Key("unit"),
    size=Key("size"),
    power=Key("power"),
    power_mcse=Key("power_mcse"),
    target=Key("target"),
    required=Key("required"),
    required_mcse=Key("required_mcse", _decode_float),
    table=Key("table", encode=lambda table: [POWER_ROW.dump(row) for row in table.to_dict("records")]),
)

# Formats

FIT_FORMAT = Format("hmmjax.fit", 2, FIT, MIGRATIONS)
TEST_FORMAT = Format("hmmjax.test", 1, HYPOTHESIS_TEST, MIGRATIONS)
SELECTION_FORMAT = Format("hmmjax.selection", 1, SELECTION, MIGRATIONS)
POSTERIOR_FORMAT = Format("hmmjax.posterior", 1, POSTERIOR, MIGRATIONS)
FORECAST_FORMAT = Format("hmmjax.forecast", 1, FORECAST_LIST, MIGRATIONS)
RESIDUALS_FORMAT = Format("hmmjax.residuals", 1, RESIDUALS, MIGRATIONS)
TRANSLATION_FORMAT = Format("hmmjax.translation", 1, TRANSLATION_FIT, MIGRATIONS)
DENSITIES_FORMAT = Format("hmmjax.densities", 1, SMOOTH_DENSITIES, MIGRATIONS)
POWER_FORMAT = Format("hmmjax.power", 1, POWER, MIGRATIONS)
