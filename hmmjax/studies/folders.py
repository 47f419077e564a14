"""A study's folder: whose results it holds, which replications are in it, and who may write there."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hmmjax.data.writing import to_json, write_bytes, write_text
from hmmjax.errors import InputError
from hmmjax.formats.schema import Record
from hmmjax.formats.versioning import Format, translate_read_errors
from hmmjax.studies import chunks, store
from hmmjax.studies.chunks import Chunk, Span
from hmmjax.studies.config import identity_of, scenarios
from hmmjax.studies.measures import Columns, pool_draws
from hmmjax.studies.schemas import MANIFEST_FORMAT, STUDY_FORMAT
from hmmjax.version import __version__

MANIFEST = "manifest.json"


def _read_record(path: Path, file_format: Format) -> Record:
    """Return the migrated record, or an empty one if the file is missing or damaged. A newer version is an error."""
    with translate_read_errors(path):
        try:
            record = file_format.upgrade(json.loads(path.read_bytes()))
        except OSError, ValueError, RecursionError:
            return {}
    return record if isinstance(record["config"], dict) else {}


def read_manifest(output_directory: Path) -> Record:
    """Return the manifest, or an empty record if it is missing or damaged. A newer version is an error."""
    record = _read_record(output_directory / MANIFEST, MANIFEST_FORMAT)
    expected_types = {"identity": str, "functions": dict, "versions": dict}
    return record if all(isinstance(record.get(key), expected) for key, expected in expected_types.items()) else {}


@dataclass(frozen=True)
class Folder:
    path: Path
    identity: str
    """A digest of everything in the config that a replication's results depend on."""

    def _of(self, scenario: int) -> Path:
        return self.path / "chunks" / str(scenario)

    def content(self, scenario: int, chunk: Chunk) -> bytes | None:
        """None if the file is damaged."""
        try:
            content = chunk.path.read_bytes()
        except OSError:
            return None
        return (
            content if chunk.path.name == chunks.file_name(self.identity, Span(scenario, *chunk[:2]), content) else None
        )

    def listed(self, scenario: int) -> list[Chunk]:
        return chunks.listed(self._of(scenario))

    def missing(self, span: Span) -> list[Span]:
        pieces = chunks.covering(self.listed(span.scenario), span.start, span.stop)
        return [Span(span.scenario, start, stop) for start, stop, chunk in pieces if chunk is None]

    def repair(self, span: Span) -> None:
        """Set damaged chunks aside, so that they count as missing, and remove the drafts of a run that was killed."""
        for chunk in self.listed(span.scenario):
            if chunk.start < span.stop and span.start < chunk.stop and self.content(span.scenario, chunk) is None:
                with _in_use(self.path):
                    chunk.path.replace(chunk.path.with_name(f".{chunk.path.name}.damaged"))
                warnings.warn(f"{chunk.path} is damaged. Its replications have to be run again.", stacklevel=2)
        for draft in self._of(span.scenario).glob("." + "[0-9]" * 9 + "-*.part"):
            if span.start <= int(draft.name[1:10]) < span.stop:
                draft.unlink(missing_ok=True)

    def add(self, span: Span, content: bytes) -> None:
        try:
            with _in_use(self.path):
                self._of(span.scenario).mkdir(parents=True, exist_ok=True)
            write_bytes(self._of(span.scenario) / chunks.file_name(self.identity, span, content), content)
        except InputError as error:
            raise InputError(f"{error} The chunks written so far are whole; put this right and run again.") from error

    def check(self) -> None:
        """Refuse a folder in which these results would mix with others or replace them."""
        has_results = any((self.path / name).exists() for name in ("chunks", store.RESULT_FILE, *store.TABLES))
        if manifest := read_manifest(self.path):
            if not has_results:  # A run that failed at once has left nothing to protect.
                return
            is_own = manifest["identity"] == self.identity
            if is_own and (written_by := manifest["versions"].get("hmmjax")) != __version__:
                raise InputError(
                    f"{self.path} holds results from hmmjax {written_by}, which must not mix with those of "
                    f"{__version__}. Read them with hmmjax.load, or choose another folder."
                )
        elif (self.path / "chunks").exists():  # The manifest is lost, but the checksums know their study.
            is_own = any(self.content(0, chunk) is not None for chunk in self.listed(0))
        elif has_results or (self.path / MANIFEST).exists():
            record = _read_record(self.path / store.RESULT_FILE, STUDY_FORMAT)
            try:  # A folder may hold a table and no chunks.
                is_own = identity_of(scenarios(record["config"]), {}) == self.identity
            except InputError, KeyError:
                is_own = False
        else:
            is_own = True
        if not is_own:
            raise InputError(f"{self.path} holds the results of a different config or function. Choose another folder.")

    @contextmanager
    def claimed(self, config: Mapping[str, Any], functions: Mapping[str, str], part: str = "run") -> Iterator[None]:
        """Hold the lock of a whole run or of a shard. The system releases it if the process dies."""
        manifest = MANIFEST_FORMAT.dump(
            identity=self.identity, config=config, functions=functions, versions=chunks.versions()
        )
        with ExitStack() as held:
            with _in_use(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(self.path / f".{part}.lock", timeout=0))
                with FileLock(self.path / ".manifest.lock", timeout=120):
                    self.check()
                    write_text(self.path / MANIFEST, to_json(manifest))
            yield

    def publish(self, study: store.Study) -> None:
        """Write the tables, unless those in the folder rest on more replications."""
        record = _read_record(self.path / store.RESULT_FILE, STUDY_FORMAT)
        try:
            stored = sum(row["replications"] for row in record["summary"])
        except KeyError, TypeError:
            stored = 0
        if stored > study.summary["replications"].sum():
            warnings.warn(f"The tables in {self.path} rest on more replications, and are kept.", stacklevel=4)
        else:
            store.write_study(study, self.path)


@contextmanager
def _in_use(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise InputError(f"Another run is writing to {path}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot use the folder {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class Stored:
    """One procedure's results on the first `count` replications of a scenario, read a chunk at a time."""

    folder: Folder
    scenario: int
    label: str
    count: int

    def __iter__(self) -> Iterator[Columns]:
        for start, stop, chunk in chunks.covering(self.folder.listed(self.scenario), 0, self.count):
            if chunk is None or (content := self.folder.content(self.scenario, chunk)) is None:
                raise InputError(
                    f"Replications {start:,} to {stop - 1:,} of scenario {self.scenario} are missing or damaged in "
                    f"{self.folder.path}. Run the study again to restore them."
                )
            rows = slice(start - chunk.start, stop - chunk.start)
            with translate_read_errors(chunk.path):
                columns = chunks.decode(content, self.label)
            yield {name: values[rows] for name, values in columns.items()}


class _Replications(Mapping[tuple[int, str], Columns]):
    def __init__(self, folder: Folder, study: store.Study) -> None:
        rows = study.summary[["scenario", "procedure", "replications"]].itertuples(index=False)
        self._stored = {(row[0], row[1]): Stored(folder, *row) for row in rows}

    def __getitem__(self, key: tuple[int, str]) -> Columns:
        parts = list(self._stored[key])
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if "is_pooled" in columns:
            pool_draws(columns)
        return columns

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def with_replications(study: store.Study, folder: Folder) -> store.Study:
    return replace(study, replications=_Replications(folder, study))


def result_file(path: Path) -> Path:
    if (path / MANIFEST).exists() and not (path / store.RESULT_FILE).exists():
        raise InputError(f"The study in {path} is unfinished. Run it again to resume, or merge its shards.")
    return path / store.RESULT_FILE


def in_folder(study: store.Study, path: Path) -> store.Study:
    """A study that was loaded from this folder, with its replications if the folder has them."""
    manifest = read_manifest(path)
    return with_replications(study, Folder(path.resolve(), manifest["identity"])) if manifest else study
