"""Rows without a value, and times that are not round numbers."""

import numpy as np
import pandas as pd
import pytest

import hmmjax as hj

MODEL = hj.ContinuousHMM(hj.Observed(levels=[0, 1]), 2, allowed=[(0, 1)])
COLUMNS = {"column": "y", "sequence": "id", "time": "t"}


def panel(states, start=0.0):
    states = np.array(states, float)
    subject, visit = np.indices(states.shape)
    return pd.DataFrame({"id": subject.ravel(), "t": (visit + np.c_[start]).ravel(), "y": states.ravel()})


def test_an_absorption_at_a_missed_visit_is_seen_at_the_next():
    like = panel([[0, np.nan, 0]] * 120)
    drawn = hj.simulate(MODEL, {"intensity": [[0, 5], [0, 0]]}, like=like, **COLUMNS).observations
    assert (drawn.groupby("id")["y"].last() == 1).all()


def test_prevalence_ignores_empty_rows_and_rounding_in_the_times():
    states = [[0, 0, np.nan, np.nan]] * 20 + [[0, 0, 1, np.nan], [0, 0, 0, 0]] * 10
    fit = hj.fit(MODEL, panel(states, 50 + 0.7 * np.arange(40)), **COLUMNS)
    table = hj.prevalence(fit, [1, 3]).query("state == 1")
    assert table["observed"].tolist() == pytest.approx([0, 0.5]) and table["followed"].tolist() == [40, 10]


def test_durations_count_in_days():
    frame = panel([[0, 0, 1], [0, 0, 0]] * 10)
    lapsed = hj.fit(MODEL, frame.assign(t=pd.to_timedelta(frame["t"], unit="D")), **COLUMNS)
    assert lapsed.params["intensity"][0, 1] == pytest.approx(-np.log(3 / 4), rel=1e-5)
