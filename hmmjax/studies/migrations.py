"""The migrations of a study's result file, manifest and chunk metadata.

An entry `("hmmjax.study", 1): migrate_study_v1` converts version 1 to version 2. A migration takes and returns parsed
JSON. Chunk files are never rewritten, because their names contain a checksum of their bytes.
"""

from hmmjax.formats.versioning import Migration, MigrationKey

MIGRATIONS: dict[MigrationKey, Migration] = {}
