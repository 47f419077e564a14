"""Splitting static arguments into a hashable template, which keys compiled programs, and numbers passed at run time.

A frozen dataclass of this package takes part by defining `get_trace_template(keeps_names)`. That method returns the
object as a trace sees it: with placeholders for its labels, and its run-time numbers wrapped in `DynamicValue`. If
`keeps_names` is true, the keys of the parameter dict must not change. Tuples and the package's dataclasses are searched
recursively. A user's class stays wholly static, because its methods may need concrete values.
"""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import jax

_TEMPLATE_FLAG = "_is_trace_template"


@dataclass(frozen=True)
class DynamicValue:
    """A number that a compiled program takes as an argument. In the result of `split_static`, `value` is None."""

    value: float | None = None


def replace_fields[Instance](instance: Instance, **changes: object) -> Instance:
    """Return `dataclasses.replace(instance, **changes)` without calling `__init__`, which would reject tracers."""
    result = copy.copy(instance)
    for name in list(vars(result)):
        if isinstance(getattr(type(result), name, None), cached_property):
            del vars(result)[name]
    vars(result).update(changes)
    return result


def _is_package_dataclass(value: object) -> bool:
    return is_dataclass(type(value)) and type(value).__module__.startswith("hmmjax.")


def _map_children(function: Callable[[Any], object], value: Any) -> Any:
    """Apply `function` to the items of a tuple or the fields of a dataclass. Return `value` itself if none changes."""
    if isinstance(value, tuple):
        items = [function(item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if not _is_package_dataclass(value):
        return value
    children = {field.name: getattr(value, field.name) for field in fields(value)}
    changes = {name: new for name, old in children.items() if (new := function(old)) is not old}
    return replace_fields(value, **changes) if changes else value


def split_static[Static](static: Static, *, keeps_names: bool) -> tuple[Static, tuple[Any, ...]]:
    """Return the hashable template of `static`, and its run-time numbers. `merge_static` reverses the split."""
    values: list[Any] = []

    def split(node: Any) -> object:
        if isinstance(node, DynamicValue | jax.core.Tracer):  # A tracer comes from an enclosing compiled function.
            values.append(node.value if isinstance(node, DynamicValue) else node)
            return DynamicValue()
        if _is_package_dataclass(node) and hasattr(node, "get_trace_template") and _TEMPLATE_FLAG not in vars(node):
            template = _map_children(split, node.get_trace_template(keeps_names))
            return node if template is node else replace_fields(template, **{_TEMPLATE_FLAG: True})
        return _map_children(split, node)

    return split(static), tuple(values)  # type: ignore[return-value]


def merge_static[Static](template: Static, values: Iterable[object]) -> Static:
    """Return `template` with `values`, which may be tracers, in place of its `DynamicValue` fields."""
    remaining = iter(values)

    def merge(node: object) -> object:
        return next(remaining) if isinstance(node, DynamicValue) else _map_children(merge, node)

    return merge(template)  # type: ignore[return-value]


def may_use_names(tree: object) -> bool:
    """Return whether a pytree holds a dict or a callable, through which code could refer to a parameter by name."""

    def search_metadata(metadata: object) -> bool:
        return any(map(search_metadata, metadata)) if isinstance(metadata, tuple | list) else callable(metadata)

    def search(definition: Any) -> bool:
        node_type, metadata = definition.node_data() or (None, None)
        return node_type is dict or search_metadata(metadata) or any(map(search, definition.children()))

    return search(jax.tree.structure(tree))
