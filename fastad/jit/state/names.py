"""The names that one piece of code spells, which say what Python state it can touch."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from types import CodeType
from typing import Any

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_GLOBALS |= {"LOAD_FROM_DICT_OR_GLOBALS"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_PADDING = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "KW_NAMES"}
_BY_NAME = {"getattr", "setattr", "hasattr", "delattr"}
_REFLECTION = {"vars", "__dict__", "__getattribute__", "__reduce_ex__", "attrgetter", "dumps"}
_DOTTED_NAME = re.compile(r"[\w.]{1,200}")
WHOLE = object()  # among the keys of a name: its value is used other than as `name[constant]`


@dataclass
class Usage:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    keys: set[tuple[str, Any]] = field(default_factory=set)
    compares_identity: bool = False  # uses `is` on something other than a constant
    looks_up_modules: bool = False  # by names that may be in any string
    reflects: bool = False  # reads attributes under names that the code does not spell

    def absorb(self, other: Usage) -> None:
        for each in fields(self):
            vars(self)[each.name] |= vars(other)[each.name]


def names_in(values: Iterable[Any]) -> set[str]:
    """What the strings among some values would name, if they were given to `getattr`."""
    texts = (each for each in values if type(each) is str and _DOTTED_NAME.fullmatch(each))
    return {name for text in texts for name in text.split(".")}


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _PADDING]


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType) -> Usage:
    """Of the code alone: a function nested in it counts once it runs."""
    usage, listed = Usage(), _instructions(code)
    for position, this in enumerate(listed):
        if this.opname == "IMPORT_NAME":
            usage.imports.add((this.argval, listed[position - 2].argval))
        elif this.opname == "MATCH_CLASS":
            usage.reflects = True
        elif this.opname == "IS_OP":
            usage.compares_identity |= listed[position - 1].opname not in _CONSTANTS
        elif this.opcode in dis.hasname or this.opname == "LOAD_DEREF":
            _note_name(usage, this, [*listed[position + 1 : position + 8], this, this])
    texts = [each for each in code.co_consts if isinstance(each, str)]
    if "__import__" in usage.globals or {"sys", "modules"} <= {*code.co_names}:
        usage.looks_up_modules = True
        usage.imports.update((text, 0) for text in texts)
    if usage.attributes & {"format", "format_map"}:  # as in `"{0.rate}".format(options)`
        usage.attributes.update(name for text in texts for name in re.findall(r"\.(\w+)", text))
    return usage


def _note_name(usage: Usage, this: dis.Instruction, following: list[dis.Instruction]) -> None:
    name, (first, second, *_) = this.argval, following
    if this.opname != "LOAD_DEREF":
        (usage.globals if this.opname in _GLOBALS else usage.attributes).add(name)
    is_key = first.opname in _CONSTANTS and isinstance(first.argval, str | int)
    is_item = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
    usage.keys.add((name, first.argval if is_key and is_item else WHOLE))
    arguments = _plain_arguments(following) if name in _BY_NAME else []
    if arguments[1:] and (spelled := arguments[1][0]).opname in _CONSTANTS:
        usage.attributes.add(spelled.argval)  # as in `getattr(self, "beta")`
        usage.keys.add((spelled.argval, WHOLE))
    else:
        usage.reflects |= name in _BY_NAME or name in _REFLECTION


def _plain_arguments(following: list[dis.Instruction]) -> list[list[dis.Instruction]]:
    """The arguments of a function that was just loaded, if each is a constant or a dotted name."""
    arguments: list[list[dis.Instruction]] = []
    for each in following:
        if each.opname in ("CALL", "CALL_KW"):
            return (
                arguments[: each.arg]
                if each.arg == len(arguments) - (each.opname != "CALL")
                else []
            )
        if each.opname == "LOAD_ATTR" and arguments:
            arguments[-1].append(each)
        elif (
            each.opname.startswith("LOAD_")
            and each.opname.count("LOAD") == 1
            and each.opname != "LOAD_METHOD"
        ):
            arguments.append([each])
        else:
            break
    return []


def first_argument(code: CodeType, offset: int, function: str) -> list[Any]:
    """Where `function(first)` is called at `offset`: the constant `first`, or None and its names.

    An argument that is computed counts as the constant True, and any other call gives None alone.
    """
    listed = _instructions(code)
    call = next(i for i, each in enumerate(listed) if each.offset >= offset)
    ours = listed[call].positions
    for start in reversed(range(call)):
        theirs = listed[start].positions
        if listed[start].argval == function and ours and theirs and ours[::2] == theirs[::2]:
            if not (arguments := _plain_arguments(listed[start + 1 : call + 1])):
                return [bool(listed[call].arg) or None]
            first = [each.argval for each in arguments[0]]
            return first if arguments[0][0].opname in _CONSTANTS else [None, *first]
    return [None]
