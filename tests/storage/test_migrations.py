"""Older records are migrated step by step; newer and damaged records are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hmmjax as hj
from hmmjax.storage import schemas
from hmmjax.storage.migrations import MIGRATIONS
from hmmjax.studies import chunks
from hmmjax.studies import migrations as study_migrations
from hmmjax.studies import schemas as study_schemas
from hmmjax.studies.folders import Folder, read_manifest

TESTS = Path(__file__).parents[1]
FIXTURES = TESTS / "storage" / "version_1"
STUDY_DIRECTORY = TESTS / "studies" / "version_1"
RESULT_FILES = [
    *(
        FIXTURES / f"{name}.json"
        for name in ["fit", "test", "selection", "posterior", "forecast", "residuals", "power", "study"]
    ),
    *(TESTS / "semiparametric" / "version_1" / f"{name}.json" for name in ("translation", "densities")),
]


def read_record(path):
    return json.loads(path.read_text())


@pytest.fixture
def load_record(tmp_path):
    def write_and_load(record):
        (tmp_path / "result.json").write_text(json.dumps(record))
        return hj.load(tmp_path / "result.json")

    return write_and_load


@pytest.fixture
def applied_versions(monkeypatch):
    """Make version 3 the current fit format, with steps that turn a seed `s` into `10 * (s + 1)`."""
    versions = []

    def register_step(version, convert_seed):
        def migrate(record):
            versions.append(record["version"])
            return record | {"search": record["search"] | {"seed": convert_seed(record["search"]["seed"])}}

        monkeypatch.setitem(MIGRATIONS, ("hmmjax.fit", version), migrate)

    monkeypatch.setattr(schemas.FIT_FORMAT, "version", 3)
    register_step(2, lambda seed: 10 * seed)
    register_step(1, lambda seed: seed + 1)
    return versions


@pytest.mark.parametrize(("version", "expected_steps", "expected_seed"), [(1, [1, 2], 50), (2, [2], 40), (3, [], 4)])
def test_steps_apply_in_order(applied_versions, load_record, tmp_path, version, expected_steps, expected_seed):
    record = read_record(FIXTURES / "fit.json")
    fit = load_record(record | {"version": version, "search": record["search"] | {"seed": 4}})
    hj.save(fit, tmp_path / "saved.json")
    saved = read_record(tmp_path / "saved.json")
    assert (applied_versions, saved["version"], saved["search"]["seed"]) == (expected_steps, 3, expected_seed)


def test_nested_records_have_independent_versions(applied_versions, tmp_path):
    hj.save(hj.load(FIXTURES / "test.json"), tmp_path / "saved.json")
    saved = read_record(tmp_path / "saved.json")
    assert applied_versions == [1, 2, 1, 2]
    assert (saved["version"], saved["fit"]["version"], saved["null_fit"]["version"]) == (1, 3, 3)


def test_validation_follows_migration(monkeypatch, load_record):
    monkeypatch.setattr(schemas.POWER_FORMAT, "version", 2)
    monkeypatch.setitem(MIGRATIONS, ("hmmjax.power", 1), lambda record: record | {"unit": "days"})
    record = read_record(FIXTURES / "power.json")
    del record["unit"]
    assert load_record(record).unit == "days"


def test_an_unregistered_step_is_not_reported_as_a_damaged_file(monkeypatch):
    monkeypatch.setattr(schemas.POWER_FORMAT, "version", 2)
    with pytest.raises(NotImplementedError, match=r"version 1 of hmmjax\.power"):
        hj.load(FIXTURES / "power.json")


def test_study_directories_are_migrated(monkeypatch):
    expected = hj.load(STUDY_DIRECTORY).replications[0, "fit"]["value"]

    def rename_columns(record):
        return record | {"columns": [[label, name.upper(), shape] for label, name, shape in record["columns"]]}

    for file_format, migrate in [
        (study_schemas.STUDY_FORMAT, lambda record: record | {"config": record["config"] | {"title": "Migrated"}}),
        (study_schemas.MANIFEST_FORMAT, lambda record: record | {"functions": {"added": "digest"}}),
        (study_schemas.CHUNK_FORMAT, rename_columns),
    ]:
        monkeypatch.setattr(file_format, "version", 2)
        monkeypatch.setitem(study_migrations.MIGRATIONS, (file_format.name, 1), migrate)
    study = hj.load(STUDY_DIRECTORY)
    assert study.config["title"] == "Migrated"
    assert read_manifest(STUDY_DIRECTORY)["functions"] == {"added": "digest"}
    np.testing.assert_array_equal(study.replications[0, "fit"]["VALUE"], expected)


@pytest.mark.parametrize("path", RESULT_FILES, ids=lambda path: path.stem)
def test_a_newer_version_is_refused(path, load_record):
    record = read_record(path)
    with pytest.raises(hj.InputError, match=f"has version 99 of the format {record['format']}, which needs a newer"):
        load_record(record | {"version": 99})


def test_a_newer_nested_record_is_refused(load_record):
    record = read_record(FIXTURES / "selection.json")
    record["fits"][1]["version"] = 99
    with pytest.raises(hj.InputError, match=r"result\.json has version 99 of the format hmmjax\.fit"):
        load_record(record)


@pytest.mark.parametrize("name", ["manifest.json", "study.json"])
def test_a_newer_study_directory_is_neither_read_nor_overwritten(name, tmp_path):
    directory = shutil.copytree(STUDY_DIRECTORY, tmp_path / "study")
    content = json.dumps(read_record(directory / name) | {"version": 99})
    (directory / name).write_text(content)
    for function in (hj.load, hj.merge_shards):
        with pytest.raises(hj.InputError, match=f"{name} has version 99 .* newer hmmjax"):
            function(directory)
    assert (directory / name).read_text() == content


def test_a_newer_chunk_is_refused(monkeypatch, tmp_path):
    directory = shutil.copytree(STUDY_DIRECTORY, tmp_path / "study", ignore=shutil.ignore_patterns("chunks"))
    span = chunks.Span(0, 0, 40)
    with monkeypatch.context() as patch:
        patch.setattr(study_schemas.CHUNK_FORMAT, "version", 99)
        content = chunks.encode(span, {"fit": {"value": np.zeros(40)}}, {})
    Folder(directory, read_manifest(directory)["identity"]).add(span, content)
    with pytest.raises(hj.InputError, match=r"parquet has version 99 of the format hmmjax\.chunk"):
        hj.load(directory).replications[0, "fit"]


@pytest.mark.parametrize("version", [None, 0, "1", 1.5, True])
def test_an_invalid_version_is_reported_as_damage(version, load_record):
    with pytest.raises(hj.InputError, match=r"damaged .*version must be a positive integer"):
        load_record(read_record(FIXTURES / "power.json") | {"version": version})


@pytest.mark.parametrize("path", RESULT_FILES, ids=lambda path: path.stem)
def test_a_missing_key_is_named(path, load_record):
    record = read_record(path)
    for key in record.keys() - {"format", "version", "written_by", "arrangement"}:
        with pytest.raises(hj.InputError, match=rf"result\.json is damaged .*lacks the keys \['{key}'\]"):
            load_record({name: value for name, value in record.items() if name != key})


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("fit", {"search": []}, "search record must be a JSON object, not list"),
        ("fit", {"log_likelihood": [0, 0]}, "log_likelihood has 2 entries, but observations has 1 data sets"),
        ("test", {"fit": {"format": "hmmjax.power", "version": 1}}, "expected a record of format 'hmmjax.fit'"),
        ("posterior", {"visits": [[1]]}, r"visits has shape \(1, 1\)"),
        ("panel", {"design": None}, "requires the key 'design'"),
    ],
)
def test_an_inconsistent_value_is_named(name, changes, message, load_record):
    with pytest.raises(hj.InputError, match=f"damaged .*{message}"):
        load_record(read_record(FIXTURES / f"{name}.json") | changes)
