"""Format names, version numbers, and the stepwise migration of older records."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hmmjax.errors import InputError, shortened
from hmmjax.formats.schema import Record, Schema

type Migration = Callable[[Record], Record]
"""Converts a record to the next version of its format. `Format.upgrade` updates the `version` key."""

type MigrationKey = tuple[str, int]
"""A format's name, and the version that a migration reads."""


class NewerVersionError(Exception):
    """A record has a later version than this release reads. `translate_read_errors` makes it an `InputError`."""


@dataclass(eq=False)
class Format:
    """A record type that is stored with the keys `format` and `version`.

    Attributes:
        version: The version that is written, and that `schema` describes.
        migrations: A registry with a step for each earlier version of this format.
    """

    name: str
    version: int
    schema: Schema
    migrations: Mapping[MigrationKey, Migration]

    def dump(self, source: object = None, /, **computed: object) -> Record:
        """Return the record of `source` with its format name and version. See `Schema.dump`."""
        return {"format": self.name, "version": self.version, **self.schema.dump(source, **computed)}

    def upgrade(self, record: object) -> Record:
        """Return `record` migrated to the current version and validated.

        Raises:
            NewerVersionError: If its version is later than the current one.
            ValueError: If it has another format, an invalid version or a missing key.
        """
        if not isinstance(record, dict) or record.get("format") != self.name:
            raise ValueError(f"expected a record of format {self.name!r}")
        stored_version = record.get("version")
        if type(stored_version) is not int or stored_version < 1:
            raise ValueError(f"version must be a positive integer, not {shortened(stored_version)}")
        if stored_version > self.version:
            raise NewerVersionError(
                f"version {stored_version} of the format {self.name}, which needs a newer hmmjax. "
                f"This release reads up to version {self.version}"
            )
        for version in range(stored_version, self.version):
            if (migrate := self.migrations.get((self.name, version))) is None:
                raise NotImplementedError(f"No migration is registered for version {version} of {self.name}.")
            record = migrate(record) | {"version": version + 1}
        return self.schema.validate(record)


@contextmanager
def translate_read_errors(source: str | Path) -> Iterator[None]:
    """Convert the errors of decoding a record to an `InputError` that names `source`."""
    try:
        yield
    except NewerVersionError as error:
        raise InputError(f"{source} has {error}.") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{source} is damaged ({type(error).__name__}: {str(error).rstrip('.')}).") from error
