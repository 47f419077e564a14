"""The formats of the files in a study's output directory. Keywords are stored keys; strings in `Key` are attributes."""

from hmmjax.formats.schema import COMPUTED, OPTIONAL, Key, Schema
from hmmjax.formats.versioning import Format
from hmmjax.studies.migrations import MIGRATIONS

STUDY = Schema("study", written_by=OPTIONAL, config=Key("config"), summary=COMPUTED)
MANIFEST = Schema("manifest", identity=COMPUTED, config=COMPUTED, functions=COMPUTED, versions=COMPUTED)
CHUNK_METADATA = Schema("chunk metadata", config=COMPUTED, versions=COMPUTED, columns=COMPUTED)
ESTIMATE_COLUMNS = Schema("estimate", value=Key("value"), stderr=Key("stderr"), lower=Key("lower"), upper=Key("upper"))

STUDY_FORMAT = Format("hmmjax.study", 1, STUDY, MIGRATIONS)
MANIFEST_FORMAT = Format("hmmjax.study-folder", 1, MANIFEST, MIGRATIONS)
CHUNK_FORMAT = Format("hmmjax.chunk", 1, CHUNK_METADATA, MIGRATIONS)
