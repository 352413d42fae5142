"""Generated Python. Objects enter by reference, so nothing of a user's is ever parsed as code."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from operator import is_
from types import MethodType
from typing import Any

import numpy as np

from fastad.common.dtypes import DType
from fastad.common.size import Size
from fastad.core.trees import children, is_container
from fastad.jit.misses import Miss

_BY_VALUE = (int, str, bytes, range, MethodType)
IMMUTABLE = (
    type(None), int, float, complex, str, bytes, range, slice, Enum,
    np.generic, np.dtype, DType, Size,
)  # fmt: skip


def same(first: Any, second: Any) -> bool:
    """Equal in type and bits: 1, True, 0.0 and -0.0 all differ. A list equals only itself."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, float | complex):
        return len({struct.pack("dd", each.real, each.imag) for each in (first, second)}) == 1
    if isinstance(first, np.generic):
        return first.tobytes() == second.tobytes()
    if isinstance(first, slice):
        return same((first.start, first.stop, first.step), (second.start, second.stop, second.step))
    if isinstance(first, tuple):
        return same_items(first, second)
    return type(first) in _BY_VALUE and first == second


def compares_by_value(value: Any) -> bool:
    return isinstance(value, (*_BY_VALUE, float, complex, np.generic, slice, tuple))


def same_items(first: Any, second: Any) -> bool:
    return len(first) == len(second) and (
        all(map(is_, first, second)) or all(map(same, first, second))
    )


def same_tree(first: Any, second: Any) -> bool:
    if not is_container(first):
        return same(first, second)
    if type(first) is not type(second) or len(first) != len(second):
        return False
    same_keys = not isinstance(first, dict) or list(first) == list(second)
    return same_keys and all(map(same_tree, children(first), children(second)))


class Script:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._objects[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.name(function)}({', '.join(arguments)})"

    def let(self, expression: str) -> str:
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def require(self, condition: str, miss: Miss) -> None:
        self.lines.append(f"if not ({condition}): return {self.name(miss)}")

    def require_same(self, expression: str, value: Any, miss: Miss) -> None:
        expected = self.name(value)
        by_value = compares_by_value(value) and not isinstance(value, bool)
        otherwise = f" or {self.call(same, expression, expected)}" if by_value else ""
        self.require(f"{expression} is {expected}{otherwise}", miss)

    @contextmanager
    def block(self, header: str, ending: str = "") -> Iterator[None]:
        start = len(self.lines)
        yield
        if body := self.lines[start:]:
            self.lines[start:] = [f"{header}:", *(f"    {line}" for line in body), ending]

    def function(self, parameters: str) -> Callable[..., Any]:
        body = "".join(f"    {line}\n" for line in self.lines or ["pass"])
        namespace = dict(self._objects)
        exec(compile(f"def replay({parameters}):\n{body}", "<fastad replay>", "exec"), namespace)
        return namespace.pop("replay")


def tuple_of(expressions: Any) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"
