"""The mapping between the keys of a stored record and the attributes of a Python object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

type Record = dict[str, Any]
"""A JSON object. Before it is written, its values may include NumPy arrays."""

type Converter = Callable[[Any], object]


@dataclass(frozen=True)
class Key:
    """One key of a record.

    Attributes:
        attribute: The attribute, or dict item, that holds the value in memory. None if the caller computes the value.
        decode: Converts the stored value to the attribute's value.
        encode: Converts the attribute's value to the stored value.
        is_optional: The key may be absent from a record, and is not written if its value is None.
    """

    attribute: str | None = None
    decode: Converter | None = None
    encode: Converter | None = None
    is_optional: bool = False


COMPUTED = Key()
OPTIONAL = Key(is_optional=True)


class Schema:
    """The keys of a record, in the order in which they are written."""

    def __init__(self, name: str, /, **keys: Key) -> None:
        self.name = name
        self.keys = frozendict(keys)

    @property
    def inline_keys(self) -> dict[str, Key]:
        """The same keys as computed ones, for a schema that stores this record's keys beside its own."""
        return {name: Key(is_optional=key.is_optional) for name, key in self.keys.items()}

    def dump(self, source: object = None, /, **computed: object) -> Record:
        """Return the record of `source`. `computed` holds the values of the keys that have no attribute."""
        record: Record = {}
        for name, key in self.keys.items():
            if key.attribute is None:
                if name not in computed and not key.is_optional:
                    raise TypeError(f"The {self.name} record requires a value for the key {name!r}.")
                value = computed.pop(name, None)
            elif isinstance(source, Mapping):
                value = source.get(key.attribute) if key.is_optional else source[key.attribute]
            else:
                value = getattr(source, key.attribute)
            if value is not None or not key.is_optional:
                record[name] = value if key.encode is None else key.encode(value)
        if computed:
            raise TypeError(f"The {self.name} schema has no computed keys {list(computed)}.")
        return record

    def validate(self, record: object) -> Record:
        """Return `record` if it is a dict with every required key, and raise ValueError otherwise."""
        if not isinstance(record, dict):
            raise ValueError(f"the {self.name} record must be a JSON object, not {type(record).__name__}")
        if missing := [name for name, key in self.keys.items() if not key.is_optional and name not in record]:
            raise ValueError(f"the {self.name} record lacks the keys {missing}")
        return record

    def load(self, record: object) -> dict[str, Any]:
        """Return the decoded values by attribute name, for a constructor. Computed and absent keys are omitted."""
        stored = self.validate(record)
        return {
            key.attribute: stored[name] if key.decode is None else key.decode(stored[name])
            for name, key in self.keys.items()
            if key.attribute is not None and name in stored
        }
