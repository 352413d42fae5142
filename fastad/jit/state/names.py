"""The names that one piece of code spells, which say what Python state it can touch."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from fastad.jit.state.instructions import listing_of

_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_GLOBALS |= {"LOAD_FROM_DICT_OR_GLOBALS"}
_CELLS = {"LOAD_DEREF", "STORE_DEREF", "DELETE_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_PADDING = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "KW_NAMES"}
_BY_NAME = {"getattr", "setattr", "hasattr", "delattr"}
_REFLECTION = {"vars", "__dict__", "__getattribute__", "__reduce_ex__", "attrgetter", "dumps"}
_REFLECTION |= {"__getstate__", "__reduce__"}
_DOTTED_NAME = re.compile(r"[\w.]{1,200}")
WHOLE = object()  # among the keys of a name: its value is used other than as `name[constant]`


class Write(NamedTuple):
    """Among the keys of a name, a use that learns nothing: of `name[key]`, or of the `WHOLE`."""

    key: Any
    appends: bool  # or else assigns


STORED, APPENDED = Write(WHOLE, appends=False), Write(WHOLE, appends=True)


def key_of(use: Any) -> Any:
    """The key that a use of a name concerns, whether it reads or writes there."""
    return use.key if type(use) is Write else use


@dataclass
class Usage:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    keys: set[tuple[str, Any]] = field(default_factory=set)
    bare: set[str] = field(default_factory=set)  # loaded other than for one of their attributes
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
    extended = _extended(code, listed)
    for position, this in enumerate(listed):
        if this.offset in extended:
            usage.keys.add((this.argval, APPENDED))
            if this.opname not in _CELLS:
                (usage.globals if this.opname in _GLOBALS else usage.attributes).add(this.argval)
        elif this.opname == "IMPORT_NAME":
            usage.imports.add((this.argval, listed[position - 2].argval))
        elif this.opname == "MATCH_CLASS":
            usage.reflects = True
        elif this.opname == "IS_OP":
            usage.compares_identity |= listed[position - 1].opname not in _CONSTANTS
        elif this.opcode in dis.hasname or this.opname in _CELLS:
            _note_name(usage, this, [*listed[position + 1 : position + 8], *[this] * 3])
    usage.bare = _bare(code)
    texts = [each for each in code.co_consts if isinstance(each, str)]
    if "__import__" in usage.globals or {"sys", "modules"} <= {*code.co_names}:
        usage.looks_up_modules = True
        usage.imports.update((text, 0) for text in texts)
    if usage.attributes & {"format", "format_map"}:  # as in `"{0.rate}".format(options)`
        spelled = {name for text in texts for name in re.findall(r"\.(\w+)", text)}
        usage.absorb(Usage(attributes=spelled, keys={(name, WHOLE) for name in spelled}))
    return usage


def _bare(code: CodeType) -> set[str]:
    loads = "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"
    return {
        this.argument
        for this, after in pairwise(listing_of(code).items)
        if this.name in loads and after.name not in ("LOAD_ATTR", "STORE_ATTR")
    }


def _extended(code: CodeType, listed: list[dis.Instruction]) -> set[int]:
    """The offsets at which each `name += [item]` spells its name, unless that is a local one."""
    if not any((a.opname, b.argrepr) == ("BUILD_LIST", "+=") for a, b in pairwise(listed)):
        return set()
    listing = listing_of(code)
    found = {at for each in range(len(listing.items)) for at in listing.extension(each) or ()}
    named = (each for each in listed if each.opcode in dis.hasname or each.opname in _CELLS)
    return {each.offset for each in named if listing.at(each.offset) in found}


def _note_name(usage: Usage, this: dis.Instruction, following: list[dis.Instruction]) -> None:
    name = this.argval
    if this.opname not in _CELLS:
        (usage.globals if this.opname in _GLOBALS else usage.attributes).add(name)
    usage.keys.add((name, STORED if this.opname.startswith("STORE_") else _use(*following[:3])))
    arguments = _plain_arguments(following) if name in _BY_NAME else []
    if arguments[1:] and (spelled := arguments[1][0]).opname in _CONSTANTS:
        usage.attributes.add(spelled.argval)  # as in `getattr(self, "beta")`
        usage.keys.add((spelled.argval, WHOLE))
    else:
        usage.reflects |= name in _BY_NAME or name in _REFLECTION


def _use(first: dis.Instruction, second: dis.Instruction, third: dis.Instruction) -> Any:
    """What the next instructions do with a value that was just loaded."""
    if _is_append(first):
        return APPENDED
    if first.opname not in _CONSTANTS or not isinstance(key := first.argval, str | int):
        return WHOLE
    if second.opname == "BINARY_SUBSCR" or second.argrepr == "[]":
        return Write(key, appends=True) if _is_append(third) else key
    return Write(key, appends=False) if second.opname == "STORE_SUBSCR" else WHOLE


def _is_append(this: dis.Instruction) -> bool:
    return this.opname in ("LOAD_ATTR", "LOAD_METHOD") and this.argval == "append"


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
