"""Generated Python. Objects enter by reference, so nothing of a user's is ever parsed as code."""

import keyword
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Any

from fastad.core.lines import PACKAGE
from fastad.jit.equality import compares_by_value, same
from fastad.jit.misses import Miss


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

    def attribute(self, variable: str, name: str) -> str:
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return f"{variable}.{name}" if is_plain else self.call(getattr, variable, self.name(name))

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
        exec(_compiled(f"def replay({parameters}):\n{body}"), namespace)
        function = namespace.pop("replay")
        function.__code__ = function.__code__.replace()  # Python specialises code to its globals
        return function


@lru_cache(maxsize=8)
def _compiled(source: str) -> CodeType:
    """The tapes for different sizes have as a rule the same source."""
    return compile(source, f"{PACKAGE}<replay>", "exec")


def tuple_of(expressions: Any) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"
