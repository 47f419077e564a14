"""Results as JSON. A file names its format and version, and holds data only: loading one runs no code."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from hmmjax.bayes.posterior import Posterior
from hmmjax.data.writing import to_json, write_text
from hmmjax.errors import InputError
from hmmjax.estimation.forecasting.outcomes import Forecast, Residuals
from hmmjax.estimation.results import Estimates
from hmmjax.formats.schema import Record
from hmmjax.formats.versioning import translate_read_errors
from hmmjax.hypotheses.order.selection import Selection
from hmmjax.hypotheses.outcome import HypothesisTest
from hmmjax.semiparametric.cut import SmoothDensities
from hmmjax.semiparametric.translation import TranslationFit
from hmmjax.storage import fits, forecasts, hypotheses, nonparametric, posteriors, schemas
from hmmjax.studies.schemas import STUDY_FORMAT
from hmmjax.studies.store import Study, decode_study, encode_study
from hmmjax.version import __version__

# These modules import pydantic, which no other result needs.
lazy from hmmjax.studies.folders import in_folder, result_file
lazy from hmmjax.studies.power import Power


def _decode_power(stored: object) -> Power:
    record = schemas.POWER_FORMAT.upgrade(stored)
    table = pd.DataFrame([schemas.POWER_ROW.load(row) for row in record["table"]])
    return Power(**schemas.POWER.load(record | {"table": table}))


_DECODERS: dict[str, Callable[[object], object]] = {
    schemas.FIT_FORMAT.name: fits.decode_fit,
    schemas.TEST_FORMAT.name: hypotheses.decode_test,
    schemas.SELECTION_FORMAT.name: hypotheses.decode_selection,
    schemas.POSTERIOR_FORMAT.name: posteriors.decode_posterior,
    schemas.FORECAST_FORMAT.name: forecasts.decode_forecasts,
    schemas.RESIDUALS_FORMAT.name: forecasts.decode_residuals,
    schemas.TRANSLATION_FORMAT.name: nonparametric.decode_translation_fit,
    schemas.DENSITIES_FORMAT.name: nonparametric.decode_densities,
    schemas.POWER_FORMAT.name: _decode_power,
    STUDY_FORMAT.name: decode_study,
}


def _encode_result(result: object) -> Record:
    match result:
        case Estimates():
            return fits.encode_fit(result)
        case HypothesisTest():
            return hypotheses.encode_test(result)
        case Selection():
            return hypotheses.encode_selection(result)
        case Posterior():
            return posteriors.encode_posterior(result)
        case Forecast():
            return forecasts.encode_forecasts(result)
        case list() if result and all(isinstance(element, Forecast) for element in result):
            return forecasts.encode_forecasts(result)
        case Residuals():
            return forecasts.encode_residuals(result)
        case TranslationFit():
            return nonparametric.encode_translation_fit(result)
        case SmoothDensities():
            return nonparametric.encode_densities(result)
        case Study():
            return encode_study(result)
        case Power():
            return schemas.POWER_FORMAT.dump(result)
    raise InputError(f"save takes a result first and a path second, not a {type(result).__name__}.")


def save(result: Any, path: str | Path) -> None:
    """Write any result as JSON. A fit's file includes its observations."""
    write_text(path, to_json(_encode_result(result) | {"written_by": __version__}))


def load(path: str | Path) -> Any:
    """Read what `save` wrote, or the folder of a study."""
    file = Path(path).expanduser()
    if file.is_dir():
        return in_folder(load(result_file(file)), file)
    try:
        record = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not complete JSON. It may have been cut short.") from error
    if not isinstance(record, dict) or record.get("format") not in list(_DECODERS):
        raise InputError(f"{file} is not a result saved by hmmjax.")
    with translate_read_errors(file):
        return _DECODERS[record["format"]](record)
