"""Files as people save them give the clean file's series, or a message that names the cause."""

import numpy as np
import pytest

import hmmjax as hj
from hmmjax.data.cells import labels, numbers
from hmmjax.data.files import read_table
from hmmjax.data.series import as_series

CLEAN = "date,level\n2024-01-13,1.5\n2024-01-14,\n2024-01-15,-2.25\n2024-01-17,1200\n"
VALUES = [1.5, np.nan, -2.25, np.nan, 1200]


@pytest.fixture
def read(tmp_path):
    def series(text, column=None, encoding="utf-8", **keys):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return as_series(read_table(tmp_path / "data.csv", column), column, **keys)

    return series


def values(series):
    return numbers(series.values, series.decimal, series.locate)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("date,level", " Date , LEVEL"),
        CLEAN.replace("14,", "14,NA"),
        CLEAN.replace("1200", '"1,200.0"'),
        "River gauge, 2024\n\n" + CLEAN + "\n,\n",
        "date,level\n13/01/2024,1.5\n14/01/2024,\n15/01/2024,-2.25\n17/01/2024,1200\n",
        "date,level\n17 Jan 2024,1200\n15 Jan 2024,-2.25\n14 Jan 2024,\n13 Jan 2024,1.5\n",
    ],
)
def test_forms_of_one_table(read, text):
    np.testing.assert_array_equal(values(read(text, "level", time="date")), VALUES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    series = read("day,drink\n" + "1,Noë Vébü-Laçfâré\n2,café\n" * 5, "drink", encoding)
    assert labels(series.values)[0] == ["Noë Vébü-Laçfâré", "café"]


@pytest.mark.parametrize("header", ["", "count\n", "Daily counts\ncount\n"])
def test_a_blank_line_in_one_column_is_a_missing_observation(read, header):
    np.testing.assert_array_equal(values(read(header + "3\n1\n\n4.0\n2\n\n")), [3, 1, np.nan, 4, 2])


def test_identifiers_stay_text(read):
    assert read("id,y\n01,1\n1,2\nNA,3\n01,4\n", "y", sequence="id").sequence_names == ["01", "1", "NA"]


@pytest.mark.parametrize(
    "dates",
    [
        [f"01/{month:02}/{year}" for year in (2020, 2021) for month in range(1, 13)],
        ["2020-01-31", "2020-02-29", "2020-03-31", "2020-04-30"],
        ["2020Q3", "2020Q4", "2021Q1"],
        ["2024-01-04", "2024-01-05", "2024-01-08", "2024-01-09"],
    ],
)
def test_months_quarters_and_working_days_are_regular_steps(read, dates):
    text = "t,y\n" + "".join(f"{date},{number}\n" for number, date in enumerate(dates))
    np.testing.assert_array_equal(values(read(text, "y", time="t")), range(len(dates)))


@pytest.mark.parametrize(("gaps", "lengths"), [("fill", [400]), ("split", [2, 1]), ("ignore", [3])])
def test_gaps(read, gaps, lengths):
    assert read("t,y\n1,5\n2,6\n400,7\n", "y", time="t", gaps=gaps).lengths.tolist() == lengths


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("", {}, "empty"),
        ("y\n#DIV/0!\n1\n2\n3\n", {}, "'#DIV/0!' in line 2 is not a number"),
        ("y\n1\n2\nthree\n4\n", {}, "'three' in row 4"),
        ("t;y\n1;1,234\n2;2,500\n", {"column": "y"}, "decimal mark"),
        ("t,y\n1,2\n", {"column": "z"}, "Unknown column 'z'"),
        ("t,y\n1,2\n1,3\n", {"time": "t"}, "repeated in row 3"),
        ("t,y\n01/02/2024,1\n02/01/2024,2\n", {"time": "t"}, "day or the month first"),
    ],
)
def test_refusals(read, text, keys, message):
    with pytest.raises(hj.InputError, match=message):
        values(read(text, **keys))
