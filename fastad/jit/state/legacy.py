"""What interop/numpy still reads of its callers."""

import dis
import functools
from types import CodeType, ModuleType
from typing import Any

from fastad.jit.state.names import _GLOBALS, _instructions

ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR"}
_NAMES = {*ATTRIBUTES, *_GLOBALS, "LOAD_DEREF"}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}


def span_of(instruction: dis.Instruction) -> tuple[Any, Any] | None:
    """Where its expression starts and ends in the source, unless Python was told to forget."""
    at = instruction.positions
    if at is None or at.col_offset is None:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)


def _function_name(listed: list[dis.Instruction], position: int) -> list[str]:
    """The dotted name of what the call at `position` calls."""
    if (call := span_of(listed[position])) is None:
        return []
    start = position
    while (
        start and call[0] <= (span := span_of(listed[start - 1]) or call)[0] <= span[1] <= call[1]
    ):
        start -= 1
    while start < position and listed[start].opname not in _NAMES:
        start += 1
    end = start + 1
    while end < position and listed[end].opname in ATTRIBUTES:
        end += 1
    is_chained = any(
        each.opname in _CALLS and (span_of(each) or call)[0] == call[0]
        for each in listed[end:position]
    )  # as the last call of `np.exp(x).sum()` is
    return [] if is_chained else [each.argval for each in listed[start:end]]


@functools.lru_cache(maxsize=1024)
def running_call(code: CodeType, offset: int) -> list[str]:
    """The dotted name of what a frame is calling, if it has one."""
    listed = _instructions(code)
    position = next((i for i, each in enumerate(listed) if each.offset >= offset), -1)
    return _function_name(listed, position) if listed[position].opname in _CALLS else []


def library_of(value: Any) -> str:
    """The top package of a module, or of the one that defines a function or class."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def libraries_named(code: CodeType, module: dict[str, Any]) -> set[str]:
    found = [module[name] for name in code.co_names if name in module]
    return {library_of(each) for each in found if isinstance(each, ModuleType) or callable(each)}
