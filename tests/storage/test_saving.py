import json
from pathlib import Path

import numpy as np
import pytest

import hmmjax as hj

FIXTURES = Path(__file__).parent / "version_1"


def test_a_fit_with_zeros_labels_gaps_and_sequences_comes_back_whole(tmp_path):
    frame = {"id": [*"xxxxxxyyyyyy"], "day": [1, 2, 3, 5, 6, 7] * 2, "sign": [*"aababb", *"aaabbé"]}
    model = hj.HMM(hj.Categorical(), 2, allowed=[(0, 1)])
    fit = hj.fit(model, frame, column="sign", sequence="id", time="day", starts=2)
    hj.save(fit, tmp_path / "fit.json")
    loaded = hj.load(tmp_path / "fit.json")
    assert loaded.model == fit.model and str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.smooth(), fit.smooth())
    assert loaded.smooth().shape == (12, 2)


def test_batches_and_tests(tmp_path):
    fits = hj.fit_many(
        hj.HMM(hj.Poisson(), 2), [hj.datasets.seizures(), [1, -1, 2, 3, 4], hj.datasets.lamb()], starts=2
    )
    result = hj.lrt(fits, "rate[0] = 0")
    hj.save(result, tmp_path / "test.json")
    loaded = hj.load(tmp_path / "test.json")
    np.testing.assert_array_equal(loaded.pvalue, result.pvalue)
    np.testing.assert_array_equal(loaded.fit.stderr["rate"], fits.stderr["rate"])
    assert loaded.fit.status.tolist() == fits.status.tolist()


def test_files_of_format_version_1_open():
    fit, result, study = (hj.load(FIXTURES / name) for name in ("fit.json", "test.json", "study.json"))
    assert hj.log_likelihood(fit.model, fit.params, hj.datasets.seizures()) == pytest.approx(
        fit.log_likelihood, abs=1e-9
    )
    assert (result.statistic, result.null_fit.params["rate"][0]) == pytest.approx((10.247913, 0))
    assert study.summary["rejection_rate"].dropna().is_monotonic_increasing and "silent" in str(study)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[1]", "not a result"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer hmmjax"),
        (lambda text: json.dumps(json.loads(text) | {"params": {}}), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"observations": [[-1]]}), "damaged"),
    ],
)
def test_damaged_files(tmp_path, damage, message):
    (tmp_path / "fit.json").write_text(damage((FIXTURES / "fit.json").read_text()))
    with pytest.raises(hj.InputError, match=message):
        hj.load(tmp_path / "fit.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, seizure_fit, monkeypatch):
    (tmp_path / "fit.json").write_text("old")

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(hj.InputError, match="No space"):
        hj.save(seizure_fit, tmp_path / "fit.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_selection_of_format_version_1_opens():
    selection = hj.load(FIXTURES / "selection.json")
    assert selection.states == 2 and selection.tests[1].pvalue == pytest.approx(0.093741, abs=1e-5)


def test_a_power_of_format_version_1_opens():
    power = hj.load(FIXTURES / "power.json")
    assert power.table["power"].iloc[0] == power.power and f"{power.required} steps" in str(power)


@pytest.mark.parametrize("name", ["covariates.json", "autoregression.json"])
def test_fits_with_covariates_or_lags_of_format_version_1_open(name):
    fit = hj.load(FIXTURES / name)
    assert hj.log_likelihood(fit.model, fit.params, fit.arrangement) == pytest.approx(fit.log_likelihood, abs=1e-9)


def test_a_forecast_and_residuals_of_format_version_1_open():
    fit, forecast, residuals = (
        hj.load(FIXTURES / f"{name}.json") for name in ("autoregression", "forecast", "residuals")
    )
    assert str(forecast.index[0]).startswith("2020-03-01") and forecast.mean[0] == pytest.approx(
        fit.forecast(1).mean[0]
    )
    np.testing.assert_allclose(residuals.values, fit.residuals().values)
