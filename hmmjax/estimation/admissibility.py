"""Which data sets can be fitted."""

import numpy as np

from hmmjax.data.series import SequenceBatch
from hmmjax.estimation.matrices import held
from hmmjax.models.model import Model
from hmmjax.optimization.line_search import Status
from hmmjax.runtime.arrays import AnyArray, get_namespace


def get_min_observation_count(model: Model) -> int:
    """Return one observation per parameter, but at most four per state, since many transitions are often zero."""
    return max(1, min(model.degrees_of_freedom, 4 * model.states))


def get_min_distinct_count(model: Model) -> int:
    """Return the distinct values that a continuous column needs. With a state for each, every free scale is zero."""
    has_free_scale = (model.structure.layout.spreads & ~held(model.rules)).any()
    return model.states + 1 if has_free_scale and model.emission.spread_columns else 0


def get_initial_status(is_valid: AnyArray, is_sufficient: AnyArray) -> AnyArray:
    """Return RUNNING for each data set that can be fitted, and otherwise the reason why it cannot."""
    xp = get_namespace(is_valid)
    return xp.where(is_valid, xp.where(is_sufficient, Status.RUNNING, Status.TOO_LITTLE_DATA), Status.INVALID_DATA)


def classify_datasets(model: Model, data: SequenceBatch) -> np.ndarray:
    """Return the initial status of each data set."""
    values = np.asarray(data.values)
    columns = values.reshape(*values.shape[:2], -1)
    is_missing = np.isnan(columns)
    is_sufficient = (model.structure.observed(data) >= get_min_observation_count(model)) & ~is_missing.all(1).any(1)
    if min_distinct := get_min_distinct_count(model):
        for column in np.moveaxis(columns, 2, 0)[model.emission.spread_columns]:
            head = np.sort(column[:, : 8 * min_distinct], axis=1)  # Usually the first few values suffice.
            for row in np.flatnonzero(1 + (head[:, 1:] > head[:, :-1]).sum(1) < min_distinct):
                is_sufficient[row] &= len(np.unique(column[row, ~np.isnan(column[row])])) >= min_distinct
    is_valid = (model.emission.is_valid(values) | np.isnan(values)).reshape(len(values), -1).all(1)
    return get_initial_status(is_valid, is_sufficient)
