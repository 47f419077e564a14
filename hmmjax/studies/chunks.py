"""The results of a range of replications as a Parquet file, whose name holds that range and a checksum."""

import functools
import hashlib
import json
import math
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from hmmjax.data.writing import to_json
from hmmjax.studies.measures import Columns
from hmmjax.studies.schemas import CHUNK_FORMAT
from hmmjax.version import __version__


class Span(NamedTuple):
    """Replications `start` to `stop - 1` of a scenario."""

    scenario: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class Chunk(NamedTuple):
    start: int
    stop: int
    path: Path


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "jaxlib", "numpy", "numpyro", "optax", "scipy")}
    return {"hmmjax": __version__, "python": platform.python_version(), **libraries}


def file_name(identity: str, span: Span, content: bytes) -> str:
    """The checksum covers the study and the range too, so a file that was moved or renamed counts as damaged."""
    checksum = hashlib.sha256(f"{identity} {span.scenario} {span.start} {span.stop} ".encode() + content).hexdigest()
    return f"{span.start:09d}-{span.stop:09d}-{checksum[:16]}.parquet"


def listed(folder: Path) -> list[Chunk]:
    """In order of their first replications."""
    found = ((re.fullmatch(r"(\d{9})-(\d{9})-[0-9a-f]{16}\.parquet", path.name), path) for path in folder.glob("*"))
    return sorted(Chunk(int(match[1]), int(match[2]), path) for match, path in found if match)


def covering(chunks: Iterable[Chunk], start: int, stop: int) -> Iterator[tuple[int, int, Chunk | None]]:
    """The range in consecutive pieces, each with a chunk that holds it, if there is one. Chunks may overlap."""
    for chunk in chunks:
        if start < min(chunk.start, stop):
            yield start, (start := min(chunk.start, stop)), None
        if start < min(chunk.stop, stop):
            yield start, (start := min(chunk.stop, stop)), chunk
    if start < stop:
        yield start, stop, None


def encode(span: Span, results: Mapping[str, Columns], settings: Mapping[str, Any]) -> bytes:
    """A column `procedure/name` for each array, as lists if it has further axes."""
    names, arrays, layout = ["replication"], [pa.array(np.arange(span.start, span.stop))], []
    for label, columns in results.items():
        for name, values in columns.items():
            flat, shape = pa.array(values.ravel()), values.shape[1:]
            arrays.append(pa.FixedSizeListArray.from_arrays(flat, math.prod(shape)) if shape else flat)
            names.append(f"{label}/{name}")
            layout.append([label, name, shape])
    record = CHUNK_FORMAT.dump(config=settings, versions=versions(), columns=layout)
    sink, table = pa.BufferOutputStream(), pa.Table.from_arrays(arrays, names, metadata={"hmmjax": to_json(record)})
    parquet.write_table(table, sink, use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


def decode(content: bytes, label: str) -> Columns:
    table = parquet.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    layout, columns = CHUNK_FORMAT.upgrade(json.loads(table.schema.metadata[b"hmmjax"]))["columns"], {}
    for column, (procedure, name, shape) in zip(table.columns[1:], layout, strict=True):
        if procedure == label:
            flat = column.combine_chunks().flatten() if shape else column.combine_chunks()
            columns[name] = flat.to_numpy(zero_copy_only=False).reshape(-1, *shape)
    return columns
