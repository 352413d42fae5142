"""What a function's bytecode says about the Python state that it can touch."""

from __future__ import annotations

import dis
import functools
import site
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

from fastad.graph.tape import Line

PACKAGE = str(Path(__file__).parent.parent / "_").removesuffix("_")

_ATTRIBUTES = {
    "LOAD_ATTR",
    "LOAD_METHOD",
    "LOAD_SUPER_ATTR",
    "STORE_ATTR",
    "DELETE_ATTR",
    "IMPORT_FROM",
}
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_PADDING = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP"}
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
    reflects: bool = False  # reads attributes under names that the code does not spell
    random_line: Line | None = None  # the first mention of anything random
    unseeded_line: Line | None = None  # where a generator is made without a seed

    def absorb(self, other: Usage) -> None:
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.keys |= other.keys
        self.reflects |= other.reflects
        self.random_line = self.random_line or other.random_line
        self.unseeded_line = self.unseeded_line or other.unseeded_line


@functools.lru_cache(maxsize=1024)
def usage_of(code: CodeType, filename: str) -> Usage:
    """Of the code and the code nested in it. Equal code can come from different files."""
    usage = Usage()
    listed = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    for position, this in enumerate(listed):
        name, (second, third) = this.argval, [*listed[position + 1 : position + 3], this, this][:2]
        if this.opname == "IMPORT_NAME":
            usage.imports.add((name, listed[position - 2].argval))
        elif this.opname == "MATCH_CLASS":
            usage.reflects = True
        elif this.opname in _ATTRIBUTES | _GLOBALS or this.opname == "LOAD_DEREF":
            if this.opname != "LOAD_DEREF":
                (usage.attributes if this.opname in _ATTRIBUTES else usage.globals).add(name)
            subscripts = third.opname == "BINARY_SUBSCR" or third.argrepr == "[]"
            is_key = second.opname in _CONSTANTS and isinstance(second.argval, str | int)
            usage.keys.add((name, second.argval if subscripts and is_key else WHOLE))
            if name in _BY_NAME and _spells_name(listed[position + 2 : position + 4]):
                usage.attributes.add(third.argval)
                usage.keys.add((third.argval, WHOLE))
            elif name in _BY_NAME or name in _REFLECTION:
                usage.reflects = True
            line = Line(filename, (this.positions and this.positions.lineno) or code.co_firstlineno)
            if "rand" in name or name == "rvs":
                usage.random_line = usage.random_line or line
            if name in _GENERATORS and second.opname == "CALL" and not second.arg:
                usage.unseeded_line = line
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            usage.absorb(usage_of(nested, filename))
    return usage


def _spells_name(instructions: list[dis.Instruction]) -> bool:
    """Whether these begin the second argument of a call like `getattr(self, "beta")`."""
    if len(instructions) < 2 or instructions[0].opname not in _CONSTANTS:
        return False
    return instructions[1].opname in {"CALL", *_CONSTANTS}


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    standard = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return (PACKAGE, *standard, *site.getsitepackages(), site.getusersitepackages())


def is_installed(module: dict[str, Any]) -> bool:
    """Whether a module's namespace belongs to Python or a library, rather than to the user."""
    if file := module.get("__file__"):
        return str(file).startswith(_installed_folders())
    name = module.get("__name__", "")
    return name in sys.builtin_module_names and module is getattr(
        sys.modules.get(name), "__dict__", None
    )
