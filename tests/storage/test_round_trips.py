"""Loading a version 1 file and saving it again keeps its keys and values."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pytest

import hmmjax as hj
from hmmjax.data.writing import to_json
from hmmjax.models.emissions import FAMILIES
from hmmjax.models.specification import build_model, specify
from hmmjax.storage.indexes import decode_index, encode_index

TESTS = Path(__file__).parents[1]
FIXTURES = sorted(path for path in TESTS.glob("*/version_1/*.json") if path.name != "manifest.json")

# Some fixtures predate these keys, which version 1 always writes but does not require.
DEFAULTED_KEYS = {
    *("centre", "common", "dwell", "initial_formula", "known", "longest_stay", "transition"),
    *("limit", "replicates", "predictors"),
}


def assert_same_record(actual, expected, path="record"):
    if isinstance(expected, dict):
        assert actual.keys() - (DEFAULTED_KEYS - expected.keys()) == expected.keys(), path
        if expected.get("format") == "hmmjax.fit":
            expected = expected | {"version": 2}  # The migration from version 1 changes no value.
        for key in expected.keys() - {"written_by"}:
            assert_same_record(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, (actual_element, expected_element) in enumerate(zip(actual, expected, strict=True)):
            assert_same_record(actual_element, expected_element, f"{path}[{index}]")
    else:
        assert actual == expected, path


def test_every_result_format_has_a_fixture():
    names = "fit test selection posterior forecast residuals translation densities power study"
    assert {json.loads(path.read_text())["format"] for path in FIXTURES} == {f"hmmjax.{name}" for name in names.split()}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_fixture_round_trip(fixture, tmp_path):
    hj.save(hj.load(fixture), tmp_path / "result.json")
    assert_same_record(json.loads((tmp_path / "result.json").read_text()), json.loads(fixture.read_text()))


@pytest.mark.parametrize("family", FAMILIES)
def test_model_round_trip(family):
    required = {"binomial": {"trials": 5}, "product": {"families": {"a": "normal", "b": "zero-inflated-poisson"}}}
    kind = "continuous" if family in ("observed", "misclassified") else "hmm"
    model = build_model({"kind": kind, "family": family, "states": 2, **required.get(family, {})})
    assert build_model(json.loads(to_json(specify(model)))) == model


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(1, 5, 2, name="t"), {"name": "t", "range": [1, 5, 2]}),
        (pd.Index([0.5, 2.0]), {"name": None, "dtype": "float64", "values": [0.5, 2.0]}),
        (
            pd.period_range("1970-01", periods=2, freq="M"),
            {"name": None, "dtype": "period[M]", "ticks": [0, 1], "frequency": None},
        ),
        (
            pd.date_range("1970-01-01", periods=2, unit="s", tz="UTC"),
            {"name": None, "dtype": "datetime64[s, UTC]", "ticks": [0, 86400], "frequency": "D"},
        ),
        (
            pd.Index([datetime.date(1970, 1, 2)]),
            {"name": None, "days": {"name": None, "dtype": "datetime64[s]", "ticks": [86400], "frequency": None}},
        ),
        (
            pd.CategoricalIndex([7, 3], [3, 7], ordered=True),
            {
                "name": None,
                "codes": [1, 0],
                "categories": {"name": None, "dtype": "int64", "values": [3, 7]},
                "ordered": True,
            },
        ),
        (
            pd.IntervalIndex.from_breaks([0, 2]),
            {
                "name": None,
                "ends": [{"name": None, "dtype": "int64", "values": [bound]} for bound in (0, 2)],
                "closed": "right",
            },
        ),
        (
            pd.MultiIndex.from_arrays([[1], [2]], names=["a", "b"]),
            {
                "levels": [
                    {"name": "a", "dtype": "int64", "values": [1]},
                    {"name": "b", "dtype": "int64", "values": [2]},
                ]
            },
        ),
    ],
)
def test_index_round_trip(index, expected):
    assert json.loads(to_json(encode_index(index))) == expected
    pd.testing.assert_index_equal(decode_index(expected, len(index)), index)
