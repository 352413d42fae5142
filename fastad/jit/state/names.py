"""What a function's bytecode says about the Python state that it can touch."""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from fastad.graph.tape import Line

ATTRIBUTES = {
    "LOAD_ATTR",
    "LOAD_METHOD",
    "LOAD_SUPER_ATTR",
    "STORE_ATTR",
    "DELETE_ATTR",
    "IMPORT_FROM",
}
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_NAMES = {*ATTRIBUTES, *_GLOBALS, "LOAD_DEREF"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_PADDING = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP"}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_BY_NAME = {"getattr", "setattr", "hasattr", "delattr"}
_REFLECTION = {"vars", "__dict__", "asdict", "astuple", "attrgetter", "deepcopy"}
_GENERATORS = {"default_rng", "RandomState", "Random", "SystemRandom"}
WHOLE = object()  # among the keys of a name: its value is used other than as `name[constant]`


@dataclass
class Usage:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    keys: set[tuple[str, Any]] = field(default_factory=set)
    compares_identity: bool = False  # uses `is` on something other than a constant
    compares_equality: bool = False  # likewise `==`, `!=` or `in`
    reflects: bool = False  # reads attributes under names that the code does not spell
    random_line: Line | None = None  # the first mention of anything random
    unseeded_line: Line | None = None  # where a generator is made without a seed

    def absorb(self, other: Usage) -> None:
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.keys |= other.keys
        self.compares_identity |= other.compares_identity
        self.compares_equality |= other.compares_equality
        self.reflects |= other.reflects
        self.random_line = self.random_line or other.random_line
        self.unseeded_line = self.unseeded_line or other.unseeded_line


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _PADDING]


@functools.lru_cache(maxsize=1024)
def usage_of(code: CodeType, filename: str) -> Usage:
    """Of the code and the code nested in it. Equal code can come from different files."""
    usage = Usage()
    listed = _instructions(code)
    for position, this in enumerate(listed):
        if this.opname == "IMPORT_NAME":
            usage.imports.add((this.argval, listed[position - 2].argval))
        elif this.opname == "MATCH_CLASS":
            usage.reflects = True
        elif this.opname == "IS_OP":
            usage.compares_identity |= listed[position - 1].opname not in _CONSTANTS
        elif this.opname == "CONTAINS_OP" or (
            this.opname == "COMPARE_OP" and this.argval in ("==", "!=")
        ):
            usage.compares_equality |= listed[position - 1].opname not in _CONSTANTS
        elif this.opname in _NAMES:
            following = [*listed[position + 1 : position + 4], this, this, this]
            _note_name(usage, this, following)
            number = (this.positions and this.positions.lineno) or code.co_firstlineno
            _note_randomness(usage, this.argval, following, Line(filename, number))
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            usage.absorb(usage_of(nested, filename))
    return usage


def _note_name(usage: Usage, this: dis.Instruction, following: list[dis.Instruction]) -> None:
    name, (first, second, third, *_) = this.argval, following
    if this.opname != "LOAD_DEREF":
        (usage.attributes if this.opname in ATTRIBUTES else usage.globals).add(name)
    is_key = first.opname in _CONSTANTS and isinstance(first.argval, str | int)
    usage.keys.add((name, first.argval if is_key and _subscripts(second) else WHOLE))
    if name in _BY_NAME and second.opname in _CONSTANTS and third.opname in {"CALL", *_CONSTANTS}:
        usage.attributes.add(second.argval)  # as in `getattr(self, "beta")`
        usage.keys.add((second.argval, WHOLE))
    elif name in _BY_NAME or name in _REFLECTION:
        usage.reflects = True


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


def _note_randomness(usage: Usage, name: str, following: list[dis.Instruction], line: Line) -> None:
    if "rand" in name or name == "rvs":
        usage.random_line = usage.random_line or line
    first, second, third, *_ = following
    is_last = second.opname in _CALLS or third.opname in _CALLS  # a keyword may come between
    seed_is_none = first.opname in _CONSTANTS and first.argval is None and is_last
    if name in _GENERATORS and (seed_is_none or (first.opname == "CALL" and not first.arg)):
        usage.unseeded_line = line


def _subscripts(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"
