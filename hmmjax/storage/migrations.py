"""The migrations of saved results. Those of a study's files are in `hmmjax.studies.migrations`.

An entry `("hmmjax.fit", 1): migrate_fit_v1` converts version 1 to version 2, and `load` applies the entries in order.
A migration takes and returns parsed JSON. It must not use a schema or a result class, which describe only the latest
version. Fits and tests inside another record have their own version, and are migrated separately.
"""

from hmmjax.formats.versioning import Migration, MigrationKey, Record


def migrate_fit_v1(record: Record) -> Record:
    """Version 2 allows `search.starts` to be null, for an adaptive number of starts. Version 1 has a fixed number."""
    return record


MIGRATIONS: dict[MigrationKey, Migration] = {("hmmjax.fit", 1): migrate_fit_v1}
