"""What a container, or an object written in C, holds: the checks, and the objects to follow."""

import array
import ctypes
import functools
import gc
import reprlib
import weakref
from collections import deque
from collections.abc import Iterator
from types import (
    BuiltinMethodType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from fastad.jit.equality import IMMUTABLE, same_items
from fastad.jit.state.spaces import HOLDS, MISSING, Watched

ATOMS = frozenset((int, float, bool, str, bytes, complex, type(None)))
CONTAINERS = (
    dict, MappingProxyType, list, tuple, deque, set, frozenset, bytearray, array.array,
)  # fmt: skip
FOREIGN_DATA = ctypes._SimpleCData, ctypes.Array, ctypes.Structure
CACHE = type(functools.cache(abs))
_FIXED = MethodType, BuiltinMethodType, staticmethod, classmethod, property, functools.partial
_C_METHODS = ClassMethodDescriptorType, MethodDescriptorType, WrapperDescriptorType
_SHORT = 8  # up to this many items are checked one by one, which is faster than a call
_MOST_CACHED = 64  # entries that are checked, the latest

Part = Watched | tuple[str, Any]  # a check, or the path of an object


def contents(path: str, value: Any) -> Iterator[Part]:
    if isinstance(value, dict) and len(value) <= _SHORT and all(type(k) is str for k in value):
        template, keys = ("[*{}] == {}", [*value]) if len(value) > 1 else ("len({}) == {}", 0)
        yield Watched(path, template, (value, keys or len(value)), HOLDS)
        # A `defaultdict` would make up the key that it has lost.
        lookup = "{}[{}]" if type(value) is dict else "dict.get({}, {}, {})"
        for key, item in dict.items(value):
            yield Watched(f"{path}[{key!r}]", lookup, (value, key, MISSING), item)
    elif isinstance(value, dict | MappingProxyType):
        if isinstance(value, MappingProxyType):
            yield from ((path, each) for each in gc.get_referents(value))
        for part in (value.keys(), value.values()):
            yield _all_of(path, part)
        for key, item in value.items():
            yield f"a key of {path}", key
            if type(item) not in ATOMS:
                yield f"{path}[{reprlib.repr(key)}]", item
    elif type(value) is list and len(value) <= _SHORT:
        yield Watched(path, "len({})", (value,), len(value))
        for position, item in enumerate(value):
            yield Watched(f"{path}[{position}]", "{}[{}]", (value, position), item)
    else:
        if not isinstance(value, tuple | frozenset):
            yield _all_of(path, value)
        yield from (
            (f"{path}[{i}]", item) for i, item in enumerate(value) if type(item) not in ATOMS
        )


def _all_of(path: str, items: Any) -> Watched:
    return Watched(path, "{}({}, {})", (same_items, items, tuple(items)), HOLDS)


def is_machine_code(value: Any) -> bool:
    """Whether it is an unbound function of C or Cython, through which no state can be followed."""
    return isinstance(value, _C_METHODS) or hasattr(type(value), "__globals__")


def hidden(value: Any) -> list[Any]:
    """What an object holds in C's own fields, as it tells the garbage collector."""
    attributes = getattr(value, "__dict__", None)
    shown = {id(type(value)), id(attributes), *map(id, attributes.values() if attributes else ())}
    held = (each for each in gc.get_referents(value) if id(each) not in shown)
    is_pythons = type(value).__module__ == "builtins"  # such as the `append` of an empty list
    return [each for each in held if is_pythons or not _lists_observers(each)]


def _lists_observers(value: Any) -> bool:
    """As pandas lists the views of each block, which come and go as it is read."""
    return type(value) is list and all(type(each) is weakref.ref for each in value)


def insides(path: str, value: Any) -> Iterator[Part]:
    """Of a wrapper such as a bound method, or of an extension's object."""
    held = hidden(value)
    if held and not isinstance(value, _FIXED):
        yield Watched(path, "{}({}({}), {})", (same_items, hidden, value, tuple(held)), HOLDS)
    yield from ((path, each) for each in held if not isinstance(each, CodeType))


def cache_table(cache: Any) -> dict[Any, Any]:
    """The dict in a `functools` cache. A bounded one has links in it, and its results beside it."""
    return [each for each in hidden(cache) if type(each) is dict][-1]


def cached_results(cache: Any) -> list[Any]:
    table = cache_table(cache)
    return [each for each in (*hidden(cache), *table.values()) if each is not table]


def is_fixed(value: Any) -> bool:
    """Whether a value has no state that a recording could have changed or read."""
    if isinstance(value, tuple | frozenset):
        return all(map(is_fixed, value))
    is_link = type(value).__name__ == "_lru_list_elem"
    return is_link or isinstance(value, (*IMMUTABLE, type, FunctionType, ModuleType))


def still_cached(path: str, cache: Any) -> Watched:
    """A cache may gain entries, but once it is cleared its function would run again."""
    table = cache_table(cache)
    keys = list(table)[-_MOST_CACHED:]
    objects = same_items, table.get, keys, tuple(map(table.get, keys))
    return Watched(path, "{}([*map({}, {})], {})", objects, HOLDS)
