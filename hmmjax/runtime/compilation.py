"""Compilation with the library's own options and device, and a bound on the number of programs held."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
from jax.experimental.xla_metadata import xla_metadata_call

from hmmjax.runtime.cpu_programs import CpuProgram
from hmmjax.runtime.devices import get_selection, is_cpu_selected, is_top_level, use_selection
from hmmjax.runtime.static_arguments import may_use_names, merge_static, split_static

MAX_PROGRAM_COUNT = 256
"""Above this number of traced programs, the least recently used are released."""

_CPU_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # A library call for a small reduction costs more than it saves.
    "xla_backend_optimization_level": 1,  # Higher levels compile more slowly, and these loops run no faster.
    "xla_cpu_parallel_codegen_split_count": 1,  # The programs are too small to gain from being split.
}


@dataclass
class _CacheEntry:
    """The programs of one function for one set of static arguments and compiler options."""

    call: Callable[..., object]
    program_count: int = 0
    requires_names: bool = False
    """Whether a trace has raised `_NamesRequired`, so that calls go to the entry with the real parameter names."""


_cache: OrderedDict[Hashable, _CacheEntry] = OrderedDict()
_cache_lock = threading.Lock()


def get_program_count() -> int:
    """Return the number of traced programs that the cache holds."""
    return sum(entry.program_count for entry in _cache.values())


@dataclass(frozen=True, eq=False)
class _Template:
    """The static arguments without labels and run-time numbers. Instances are interned, and compared by identity."""

    arguments: tuple[Hashable, ...]


_templates: WeakValueDictionary[Hashable, _Template] = WeakValueDictionary()


class _StaticSplit(NamedTuple):
    template: _Template
    named_template: _Template
    """The template that keeps the parameter names. It differs only if column names are part of them."""
    values: tuple[object, ...]


def _split_arguments(static: tuple[Hashable, ...]) -> _StaticSplit:
    arguments, values = split_static(static, keeps_names=False)
    named_arguments, _ = split_static(static, keeps_names=True)
    with _cache_lock:
        template, named_template = (_templates.setdefault(key, _Template(key)) for key in (arguments, named_arguments))
    return _StaticSplit(template, named_template, values)


_split_arguments_cached = lru_cache(maxsize=4 * MAX_PROGRAM_COUNT)(_split_arguments)


class _NamesRequired(Exception):
    """Raised while tracing, if placeholder parameter names could be visible to the caller."""


def _create_entry(
    function: Callable[..., object], indices: Sequence[int], template: _Template, is_renamed: bool, has_options: bool
) -> _CacheEntry:
    def trace(values: tuple[object, ...], *dynamic: object) -> object:
        if is_renamed and may_use_names(dynamic):
            raise _NamesRequired
        static, remaining = dict(zip(indices, merge_static(template.arguments, values), strict=True)), iter(dynamic)
        result = function(*(static[i] if i in static else next(remaining) for i in range(len(static) + len(dynamic))))
        if is_renamed and may_use_names(result):
            raise _NamesRequired
        with _cache_lock:
            entry.program_count += 1
            while get_program_count() > MAX_PROGRAM_COUNT:
                _cache.popitem(last=False)[1].call.clear_cache()  # type: ignore[attr-defined]
        return result

    trace.__name__ = trace.__qualname__ = function.__name__
    entry = _CacheEntry(CpuProgram(jax.jit(trace, compiler_options=_CPU_OPTIONS)) if has_options else jax.jit(trace))
    return entry


def jit_compile(function: Callable[..., Any], static_argnums: int | tuple[int, ...] = ()) -> Callable[..., Any]:
    """Return `jax.jit(function)`, on the selected device and in the bounded cache. Arguments must be positional.

    Static arguments that differ only in labels or run-time numbers share a program; see `static_arguments`.
    Inside another JAX transformation, the device and the compiler options are those of the enclosing program.
    """
    static_indices = (static_argnums,) if isinstance(static_argnums, int) else static_argnums

    def get_entry(indices: Sequence[int], template: _Template, is_renamed: bool, is_outermost: bool) -> _CacheEntry:
        is_cpu = is_cpu_selected()
        key = function, template, is_renamed, is_outermost, is_cpu
        with _cache_lock:
            if (entry := _cache.get(key)) is None:
                entry = _cache[key] = _create_entry(function, indices, template, is_renamed, is_outermost and is_cpu)
            _cache.move_to_end(key)
        return entry

    def run_program(arguments: tuple[Any, ...], is_outermost: bool) -> object:
        indices = [index for index in static_indices if index < len(arguments)]
        dynamic = [argument for index, argument in enumerate(arguments) if index not in indices]
        # Inside a transformation the static arguments may hold tracers, which must not be cached.
        split_arguments = _split_arguments_cached if is_outermost else _split_arguments
        template, named_template, values = split_arguments(tuple([arguments[index] for index in indices]))
        if template is not named_template:
            entry = get_entry(indices, template, True, is_outermost)
            if not entry.requires_names:
                try:
                    return entry.call(values, *dynamic)
                except _NamesRequired:
                    entry.requires_names = True
        return get_entry(indices, named_template, False, is_outermost).call(values, *dynamic)

    @wraps(function)
    def call(*arguments: object) -> object:
        if not is_top_level():
            return run_program(arguments, False)
        with use_selection(get_selection()):
            return run_program(arguments, True)

    return call


class _KernelState(threading.local):
    is_tracing = False


_kernel = _KernelState()


def call_as_kernel[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Return `function(*arguments)`, and ask XLA to compile it into one CPU kernel.

    XLA otherwise dispatches each operation of a loop separately, which costs more than the arithmetic on narrow
    batches. It ignores the request if `function` has an operation that needs its runtime.
    """
    if _kernel.is_tracing or not is_cpu_selected():  # A nested kernel would copy its buffers.
        return function(*arguments)
    _kernel.is_tracing = True
    try:
        return xla_metadata_call(partial(function), xla_cpu_small_call="true", inlineable="false")(*arguments)
    finally:
        _kernel.is_tracing = False
