"""The ways in which a column of text or numbers can be read as dates."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from hmmjax.errors import InputError, shortened

_FORMATS_NOT_GUESSED = (
    *(f"{day}{clock}" for day in ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y") for clock in ("", " %H:%M", " %H:%M:%S")),
    *("%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%d %b %y", "%d%b%Y", "%d%b%Y %H:%M:%S", "%d%b%Y:%H:%M:%S"),
    *("%b-%y", "%b %y", "%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b", "%m/%Y", "%m.%Y", "%m-%Y"),
    *("%m/%d/%y %I:%M %p", "%m/%d/%Y %I:%M %p", "%m/%d/%Y %I:%M:%S %p"),
    *("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M %p", "%I:%M:%S %p"),
)
_PERIODS = (
    r"^(?P<year>\d{4})[- :/.]?(?P<unit>[QKTMWHSqmwh])(?P<number>\d\d?)$",
    r"^(?P<unit>[QKTWHq])(?P<number>\d\d?)[- /]?(?P<year>\d{4})$",
)
_MONTHS_IN = {"M": 1, "Q": 3, "K": 3, "T": 3, "H": 6, "S": 6}
_OFFSET = r"(?<=\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$"


def _periods(year: np.ndarray, number: np.ndarray, unit: str) -> np.ndarray:
    """The first day of each half-year, quarter, month or week; NaT for one that does not exist."""
    years, never = (year - 1970).astype("datetime64[Y]"), np.datetime64("NaT", "us")
    if unit == "W":
        weeks = pd.Series(year).astype(str) + "-" + pd.Series(number).astype(str) + "-1"
        return pd.to_datetime(weeks, format="%G-%V-%u", errors="coerce").to_numpy("datetime64[us]")
    if unit == "w":  # Stata's years have 52 weeks each.
        return np.where(
            (number >= 1) & (number <= 52), years.astype("datetime64[D]") + (number - 1) * np.timedelta64(7, "D"), never
        )
    months = (number - 1) * _MONTHS_IN[unit.upper()]
    return np.where(
        (months >= 0) & (months < 12), years.astype("datetime64[M]") + months * np.timedelta64(1, "M"), never
    )


def _parsed(text: pd.Series, pattern: str) -> pd.Series:
    dates = pd.to_datetime(text, format=pattern, errors="coerce", utc=True).dt.tz_localize(None)
    if "%y" in pattern and (dates.dt.year < 2000).any():  # Beside 1970, the year 65 is 1965.
        return dates.mask(dates.dt.year >= 2040, dates - pd.DateOffset(years=100))
    if pattern.startswith(("%H", "%I")):  # Times of day that mostly rise go on past midnight.
        lapses = dates.diff()
        if (lapses >= pd.Timedelta(0)).sum() >= 0.66 * (len(dates) - 1):
            return dates + pd.to_timedelta((lapses < pd.Timedelta(hours=-12)).cumsum(), unit="D")
    return dates


def _turns(dates: pd.Series) -> int:
    """How many lapses go against the usual direction."""
    lapses = dates.diff().dt.total_seconds()
    return min((lapses < 0).sum(), (lapses > 0).sum())


def _attempts(text: pd.Series) -> list[pd.Series]:
    if re.fullmatch(r"\d{4}[-/]\d\d", text.iloc[0]) and text.nunique() > 1:  # financial years, such as 2019/20
        first, second = (pd.to_numeric(part, errors="coerce") for part in (text.str[:4], text.str[5:]))
        if ((first + 1) % 100 == second).all():
            return [_parsed(text.str[:4], "%Y")]
    if (is_late := text.str.contains(r"\d[ T]24:00")).any():  # the end of a day
        attempts = _attempts(text.str.replace(r"(?<=\d[ T])24:00", "00:00", regex=True))
        return [dates + pd.to_timedelta(is_late.to_numpy(int), unit="D") for dates in attempts]
    for pattern in _PERIODS:
        if re.match(pattern, text.iloc[0]):
            parts = text.str.extract(pattern)
            year, number = (parts[name].fillna("0").to_numpy(int) for name in ("year", "number"))
            unit = parts["unit"].iloc[0]
            return [pd.Series(_periods(year, np.where(parts["unit"] == unit, number, 0), unit))]
    if re.search(_OFFSET, text.iloc[0]):
        local = text.str.replace(_OFFSET, r"\1", regex=True)
        if local.str.extract(r"(\d\d:\d\d.*)")[0].nunique() == 1:  # In daily data a change of clocks must not count.
            text = local
    iso = _parsed(text, "ISO8601")
    if iso.notna().all():
        return [iso]
    text = text.str.replace(r"\bSept\b", "Sep", regex=True)
    if (has_clock := text.str.contains(r" \d\d?:\d\d$")).any():  # Spreadsheets leave out midnight.
        text = text.where(has_clock, text + " 00:00")
    guessed = [
        guess_datetime_format(cell[:60], dayfirst=dayfirst)
        for cell in (text.iloc[0], text.iloc[-1])
        for dayfirst in ([False] if cell[:4].isdigit() else [False, True])
    ]
    patterns = [each for each in dict.fromkeys([*guessed, *_FORMATS_NOT_GUESSED]) if each]
    fitting = [each for each in patterns if _parsed(text.iloc[:1], each).notna().all()]
    with_year = [each for each in fitting if "%y" in each.lower()]  # Jan-20 is not the 20th of January.
    attempts = [_parsed(text, pattern) for pattern in with_year or fitting]
    if marked := re.fullmatch(r"\d\d([-/.])\d\d\1\d\d", text.iloc[0]):  # The year is rarely first, and must earn it.
        year_first = _parsed(text, marked[1].join(["%y", "%m", "%d"]))
        if all(_turns(year_first) < _turns(dates) for dates in attempts if dates.notna().all()):
            attempts.append(year_first)
    return [iso, *attempts]


def date_readings(text: pd.Series) -> list[np.ndarray]:
    """Every way to read the whole column as dates of one format."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date contradicts dayfirst
        try:
            attempts = _attempts(text)
        except ValueError, OverflowError, re.error:
            attempts = [pd.Series([pd.NaT])]
    complete = [attempt.to_numpy("datetime64[us]") for attempt in attempts if attempt.notna().all()]
    if not complete:
        bad = min(attempts, key=lambda attempt: attempt.isna().sum()).isna().argmax()
        raise InputError(
            f"{shortened(text.iloc[bad])} in row {text.index[bad]} of column {text.name!r} is not a number, or a date "
            "written like the others."
        )
    return complete


def packed_dates(times: np.ndarray) -> np.ndarray | None:
    """Numbers such as 20240131 and 202401 as dates, if all are."""
    for earliest in 1800e8, 1800e6, 1800e4, 1800e2:  # to the minute, the hour, the day and the month
        if earliest < times.min() and times.max() < earliest * 1.25 and (times % 1 == 0).all():
            rest, minute = np.divmod((times * (1800e8 / earliest)).astype(np.int64), 100)
            year, month, day, hour = rest // 10**6, rest // 10**4 % 100, rest // 100 % 100, rest % 100
            months = _periods(year, month, "M").astype("datetime64[M]")
            days = months.astype("datetime64[D]") + (day - 1) * (earliest > 1800e2) * np.timedelta64(1, "D")
            if ((days.astype("datetime64[M]") == months) & (hour < 24) & (minute < 60)).all():
                return days.astype("datetime64[us]") + (60 * hour + minute).astype("timedelta64[m]")
    return None


def numbered_periods(times: np.ndarray) -> np.ndarray | None:
    """Numbers such as 2020.4, 2020.12 and 202052 as periods, if the count starts again with a new year."""
    for unit, base, last in (("Q", 10, 4), ("M", 100, 12), ("W", 100, 52)):
        for codes in (times, np.clip(times, -1e9, 1e9) * base):
            if codes.min() > 1700 * base and codes.max() < 2250 * base and np.abs(codes - codes.round()).max() < 1e-6:
                year, number = np.divmod(codes.round().astype(int), base)
                dates = _periods(year, number, unit)
                if np.ptp(year) and number.max() >= last and number.min() == 1 and not np.isnat(dates).any():
                    return dates
    return None
