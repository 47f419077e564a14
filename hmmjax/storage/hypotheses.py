"""Encoding and decoding of hypothesis tests, and of a selection of the number of states."""

import re

import numpy as np

from hmmjax.formats.schema import Record
from hmmjax.hypotheses.laws import ChiBarSquare, Law, Radial
from hmmjax.hypotheses.order.selection import Selection
from hmmjax.hypotheses.outcome import Evidence, HypothesisTest
from hmmjax.storage.fits import decode_fit, encode_fit
from hmmjax.storage.schemas import (
    CHI_BAR_SQUARE,
    HYPOTHESIS_STATISTICS,
    HYPOTHESIS_TEST,
    RADIAL_DISTRIBUTION,
    SELECTION,
    SELECTION_FORMAT,
    TEST_FORMAT,
    decode_floats,
)

_CHI_SQUARE_TERM = re.compile(r"(?:(\d[\d.e-]*) )?chi2\((\d{1,4})\)")
_FIT_KEYS = "null_fit", "fit"


def _encode_distribution(distribution: Law | None) -> Record | None:
    if distribution is None:
        return None
    return (CHI_BAR_SQUARE if isinstance(distribution, ChiBarSquare) else RADIAL_DISTRIBUTION).dump(distribution)


def _decode_distribution(record: Record) -> Law:
    if "weights" in record:
        return ChiBarSquare(**CHI_BAR_SQUARE.load(record))
    return Radial(**RADIAL_DISTRIBUTION.load(record))


def _parse_distribution_name(name: str) -> Law | None:
    """Return the mixture that a name such as `0.5 chi2(0) + 0.5 chi2(1)` describes, or None for any other name."""
    weights = {}
    for term in map(_CHI_SQUARE_TERM.fullmatch, name.split(" + ")):
        if term is None:
            return None
        weights[int(term[2])] = float(term[1] or 1)
    return ChiBarSquare(tuple(weights.get(df, 0.0) for df in range(max(weights) + 1)))


def _decode_statistics(stored: object) -> Evidence:
    """JSON has no infinity: a null replicate is infinite, and so is a null statistic whose p-value is 0."""
    record = HYPOTHESIS_STATISTICS.validate(stored)
    dataset_count = len(record["statistic"])
    replicates, distributions = np.full(dataset_count, None), np.full(dataset_count, None)
    for index, values in enumerate(record.get("replicates", ())):
        replicates[index] = None if values is None else np.nan_to_num(decode_floats(values), nan=np.inf)
    for index, distribution in enumerate(record.get("limit", ())):
        distributions[index] = None if distribution is None else _decode_distribution(distribution)
    if dataset_count == 1 and distributions[0] is None:
        distributions[0] = _parse_distribution_name(record["law"][0])
    statistics = Evidence(**HYPOTHESIS_STATISTICS.load(record | {"replicates": replicates, "limit": distributions}))
    statistics.statistic[np.isnan(statistics.statistic) & (statistics.pvalue == 0)] = np.inf
    return statistics


def encode_test(test: HypothesisTest) -> Record:
    record = TEST_FORMAT.dump(test)
    statistics = HYPOTHESIS_STATISTICS.dump(record["evidence"])
    record["evidence"] = statistics | {"limit": list(map(_encode_distribution, statistics["limit"]))}
    return record | {key: None if record[key] is None else encode_fit(record[key]) for key in _FIT_KEYS}


def decode_test(stored: object) -> HypothesisTest:
    record = TEST_FORMAT.upgrade(stored)
    decoded: Record = {key: None if record[key] is None else decode_fit(record[key]) for key in _FIT_KEYS}
    decoded["evidence"] = _decode_statistics(record["evidence"])
    decoded["details"] = {
        name: np.array(values, float if None in values else None) for name, values in record["details"].items()
    }
    return HypothesisTest(**HYPOTHESIS_TEST.load(record | decoded))


def encode_selection(selection: Selection) -> Record:
    record = SELECTION_FORMAT.dump(selection)
    return record | {"fits": list(map(encode_fit, record["fits"])), "tests": list(map(encode_test, record["tests"]))}


def decode_selection(stored: object) -> Selection:
    record = SELECTION_FORMAT.upgrade(stored)
    decoded = {"fits": list(map(decode_fit, record["fits"])), "tests": list(map(decode_test, record["tests"]))}
    return Selection(**SELECTION.load(record | decoded))
