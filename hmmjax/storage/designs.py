"""Encoding and decoding of the times, known states and covariates of a batch of data sets."""

from collections.abc import Sequence, Sized

import numpy as np

from hmmjax.data.series import Design, SequenceBatch, stack
from hmmjax.formats.schema import Record
from hmmjax.models.model import Model
from hmmjax.storage.schemas import EXOGENOUS_DATA, OBSERVATION_TYPES

_TYPE_BY_CODE = np.array(OBSERVATION_TYPES, np.int32)
_CODE_BY_TYPE = np.zeros(_TYPE_BY_CODE.max() + 1, np.int32)
_CODE_BY_TYPE[_TYPE_BY_CODE] = np.arange(len(_TYPE_BY_CODE))


def remove_padding(padded: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Return the first `lengths[i]` time steps of each data set `padded[i]`."""
    return [values[:length] for values, length in zip(padded, lengths, strict=True)]


def encode_design(data: SequenceBatch) -> Record | None:
    if data.design is None:
        return None
    record = EXOGENOUS_DATA.dump(data.design)
    if record["kind"] is not None:
        record["kind"] = _CODE_BY_TYPE[record["kind"]]
    return {key: None if padded is None else remove_padding(padded, data.lengths) for key, padded in record.items()}


def decode_design(record: Record | None, model: Model, observations: Sequence[Sized]) -> Design | None:
    """Return the arrays that `model` reads, padded to the longest data set in `observations`."""
    if not model.has_design:
        return None
    if record is None:
        raise ValueError("the model requires the key 'design'")
    chain = model.structure.chain
    column_counts = {
        "covariates": len(getattr(chain, "terms", ()) + getattr(chain, "initial_terms", ())),
        "predictors": sum(len(formula.names) for formula in model.emission.formulas),
    }
    has_state_information = model.is_continuous or model.structure.has_known_states
    is_required = {"time": model.is_continuous, "kind": has_state_information, "excluded": has_state_information}
    is_required |= {key: count > 0 for key, count in column_counts.items()}

    def decode_array(key: str, index: int, length: int) -> np.ndarray | None:
        if not is_required[key]:
            return None
        values = np.asarray_chkfinite(record[key][index], np.int32 if key in ("kind", "excluded") else float)
        if key == "kind":
            if ((values < 0) | (values >= len(_TYPE_BY_CODE))).any():
                raise ValueError(f"design.kind must hold codes from 0 to {len(_TYPE_BY_CODE) - 1}")
            values = _TYPE_BY_CODE[values]
        return values.reshape((length, column_counts[key]) if key in column_counts else length)

    placeholders = [np.zeros(len(values)) for values in observations]
    designs = [
        Design(**EXOGENOUS_DATA.load({key: decode_array(key, index, len(values)) for key in EXOGENOUS_DATA.keys}))
        for index, values in enumerate(observations)
    ]
    return stack(placeholders, [None] * len(placeholders), designs).design
