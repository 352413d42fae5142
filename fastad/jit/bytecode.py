"""What a function's bytecode says about the Python state that it can touch."""

from __future__ import annotations

import dis
import functools
import itertools
import site
import sys
import sysconfig
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastad.core.lines import PACKAGE
from fastad.core.mode import next_serial
from fastad.graph.tape import Line

_ATTRIBUTES = {
    "LOAD_ATTR",
    "LOAD_METHOD",
    "LOAD_SUPER_ATTR",
    "STORE_ATTR",
    "DELETE_ATTR",
    "IMPORT_FROM",
}
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_NAMES = {*_ATTRIBUTES, *_GLOBALS, "LOAD_DEREF"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_INDEXING = {*_CONSTANTS, "LOAD_FAST", "LOAD_FAST_BORROW", "BUILD_SLICE", "BUILD_TUPLE"}
_PADDING = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP"}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_BY_NAME = {"getattr", "setattr", "hasattr", "delattr"}
_REFLECTION = {"vars", "__dict__", "asdict", "astuple", "attrgetter", "deepcopy"}
_GENERATORS = {"default_rng", "RandomState", "Random", "SystemRandom"}
# What gives an array's own memory or its layout. Anything else of NumPy's reads the elements.
_VIEWS = {"T", "mT", "asarray", "ravel", "reshape", "squeeze", "swapaxes", "transpose", "view"}
_VIEWS |= {"broadcast_to", "expand_dims", "dtype", "ndim", "shape", "size", "zeros_like"}
_VIEWS |= {"ascontiguousarray", "atleast_1d", "atleast_2d", "ones_like"}
_ARRAY_READERS = set(dir(np.ndarray)) - _VIEWS
_BUILTIN_READERS = {"bool", "float", "int", "list", "max", "min", "sum", "tuple"}
WHOLE = object()  # among the keys of a name: its value is used other than as `name[constant]`

Site = tuple[CodeType, int]  # a call, by its offset
# When tensors last computed each call of NumPy's.
_dispatched: WeakKeyDictionary[CodeType, dict[int, int]] = WeakKeyDictionary()


def note_dispatch(caller: FrameType) -> None:
    """Tensors have taken over the call that is running, so its arrays are read live."""
    _dispatched.setdefault(caller.f_code, {})[caller.f_lasti] = next_serial()


@dataclass
class Usage:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    keys: set[tuple[str, Any]] = field(default_factory=set)
    # Names whose elements NumPy reads, should they be arrays with so many axes (None for any).
    read: set[tuple[str | None, int | None]] = field(default_factory=set)
    # Names among the arguments of NumPy's functions, which it reads unless tensors take over.
    passed: set[tuple[str, Site]] = field(default_factory=set)
    made_at: int = field(default_factory=next_serial, compare=False)
    # The names on the two sides of an operator; None is a constant. If neither is a tensor, then
    # NumPy does the arithmetic.
    combined: set[tuple[str | None, str | None]] = field(default_factory=set)
    # Likewise in `name[name]`, which copies if both are arrays. A list stands as None.
    indexed: set[tuple[str | None, str | None]] = field(default_factory=set)
    compares_identity: bool = False  # uses `is` on something other than a constant
    compares_equality: bool = False  # likewise `==`, `!=` or `in`
    reflects: bool = False  # reads attributes under names that the code does not spell
    random_line: Line | None = None  # the first mention of anything random
    unseeded_line: Line | None = None  # where a generator is made without a seed

    @property
    def computed(self) -> set[tuple[str | None, int | None]]:
        """What NumPy has read, in a run since this was made."""
        return self.read | {
            (name, None)
            for name, (code, offset) in self.passed
            if _dispatched.get(code, {}).get(offset, -1) < self.made_at
        }

    def absorb(self, other: Usage) -> None:
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.keys |= other.keys
        self.read |= other.read
        self.passed |= other.passed
        self.combined |= other.combined
        self.indexed |= other.indexed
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
        _note_operands(usage, listed, position)
        if this.opname in _CALLS:
            names = _numpy_arguments(listed, position)
            usage.passed.update((name, (code, this.offset)) for name in names)
        elif this.opname == "IMPORT_NAME":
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
            following = [*listed[position + 1 : position + 9], this, this, this]
            _note_name(usage, this, following)
            _note_reading(usage, this.argval, following, _callee(listed, position))
            number = (this.positions and this.positions.lineno) or code.co_firstlineno
            _note_randomness(usage, this.argval, following, Line(filename, number))
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            usage.absorb(usage_of(nested, filename))
    return usage


def _note_name(usage: Usage, this: dis.Instruction, following: list[dis.Instruction]) -> None:
    name, (first, second, third, *_) = this.argval, following
    if this.opname != "LOAD_DEREF":
        (usage.attributes if this.opname in _ATTRIBUTES else usage.globals).add(name)
    is_key = first.opname in _CONSTANTS and isinstance(first.argval, str | int)
    usage.keys.add((name, first.argval if is_key and _subscripts(second) else WHOLE))
    if name in _BY_NAME and second.opname in _CONSTANTS and third.opname in {"CALL", *_CONSTANTS}:
        usage.attributes.add(second.argval)  # as in `getattr(self, "beta")`
        usage.keys.add((second.argval, WHOLE))
    elif name in _BY_NAME or name in _REFLECTION:
        usage.reflects = True


def _note_reading(
    usage: Usage, name: str, following: list[dis.Instruction], callee: list[str]
) -> None:
    first, second, *_ = following
    after_index = next((each.opname for each in following if each.opname not in _INDEXING), "")
    if after_index in ("STORE_SUBSCR", "STORE_SLICE"):
        is_read = True  # a write that changes nothing is right only for these very elements
    elif first.opname in _ATTRIBUTES:
        is_read = False  # the attribute decides, in `_note_operands`
    elif len(callee) > 1:
        # `_numpy_arguments` sees the rest. A local index may be an array, which would copy.
        may_copy = first.opname.startswith("LOAD_FAST") and _subscripts(second)
        is_read = _is_numpy_reader(callee) and (may_copy or _span(first) is None)
    else:
        is_read = not _BUILTIN_READERS.isdisjoint(callee)
    if is_read:
        usage.read.add((name, None))
    elif _subscripts(second):
        index = first.argval if isinstance(first.argval, tuple) else (first.argval,)
        if not any(isinstance(part, slice) for part in index):  # constants since Python 3.14
            usage.read.add((name, len(index)))


def _is_numpy_reader(callee: list[str]) -> bool:
    return len(callee) > 1 and callee[0] in ("np", "numpy") and callee[-1] not in _VIEWS


def _span(instruction: dis.Instruction) -> tuple[Any, Any] | None:
    """Where its expression starts and ends in the source, unless Python was told to forget."""
    at = instruction.positions
    if at is None or at.col_offset is None:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)


def _function_name(listed: list[dis.Instruction], position: int) -> tuple[list[str], int]:
    """The dotted name of what the call at `position` calls, and where its arguments start."""
    if (call := _span(listed[position])) is None:
        return [], position
    start = position
    while start and call[0] <= (span := _span(listed[start - 1]) or call)[0] <= span[1] <= call[1]:
        start -= 1
    while start < position and listed[start].opname not in _NAMES:
        start += 1
    end = start + 1
    while end < position and listed[end].opname in _ATTRIBUTES:
        end += 1
    is_chained = any(
        each.opname in _CALLS and (_span(each) or call)[0] == call[0]
        for each in listed[end:position]
    )  # as the last call of `np.exp(x).sum()` is
    return [] if is_chained else [each.argval for each in listed[start:end]], end


@functools.lru_cache(maxsize=1024)
def running_call(code: CodeType, offset: int) -> list[str]:
    """The dotted name of what a frame is calling, if it has one."""
    listed = _instructions(code)
    position = next((i for i, each in enumerate(listed) if each.offset >= offset), -1)
    return _function_name(listed, position)[0] if listed[position].opname in _CALLS else []


def _numpy_arguments(listed: list[dis.Instruction], position: int) -> list[str]:
    """The names anywhere among the arguments of a call, if it is one of NumPy's that reads."""
    name, end = _function_name(listed, position)
    if not _is_numpy_reader(name):
        return []
    pairs = itertools.pairwise(listed[end : position + 1])
    return [
        this.argval
        for this, following in pairs
        if this.opname in _NAMES
        and (following.opname not in _ATTRIBUTES or following.argval in ("T", "mT"))
    ]


def _note_operands(usage: Usage, listed: list[dis.Instruction], position: int) -> None:
    this = listed[position]
    if this.opname in _ATTRIBUTES and this.argval in _ARRAY_READERS:
        usage.read.add((_source(listed, position), None))
    elif this.opname == "GET_ITER":
        usage.read.add((_source(listed, position), 1))
    elif _subscripts(this):
        is_list = listed[position - 1].opname in ("BUILD_LIST", "LIST_EXTEND")
        index = None if is_list else _source(listed, position) or ""
        usage.indexed.add((_source(listed, _start(listed, position)), index))
    elif this.opname in ("BINARY_OP", "COMPARE_OP"):
        usage.combined.add((_source(listed, _start(listed, position)), _source(listed, position)))


def _start(listed: list[dis.Instruction], end: int, count: int = 1) -> int:
    """Where the `count` expressions that stop before `end` begin."""
    while end and count > 0:
        end -= 1
        count -= dis.stack_effect(listed[end].opcode, listed[end].arg)
    return end


def _source(listed: list[dis.Instruction], end: int) -> str | None:
    """The name that the expression before `end` is a view of: `y` in `self.y.T[1:]`.

    It is None for a constant, and empty for anything else.
    """
    while end:
        last = listed[end - 1]
        if last.opname in _ATTRIBUTES and last.argval in ("T", "mT"):
            end -= 1
        elif _subscripts(last) or last.opname == "BINARY_SLICE":
            end = _start(listed, end - 1, 1 if _subscripts(last) else 2)
        elif last.opname in _NAMES:
            return last.argval
        else:
            return None if last.opname in _CONSTANTS else ""
    return ""


def _note_randomness(usage: Usage, name: str, following: list[dis.Instruction], line: Line) -> None:
    if "rand" in name or name == "rvs":
        usage.random_line = usage.random_line or line
    first, second, *_ = following
    seed_is_none = first.opname in _CONSTANTS and first.argval is None and second.opname == "CALL"
    if name in _GENERATORS and (seed_is_none or (first.opname == "CALL" and not first.arg)):
        usage.unseeded_line = line


def _subscripts(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"


def _callee(listed: list[dis.Instruction], position: int) -> list[str]:
    """The dotted name before the one at `position`: `["np", "mean"]` in `np.mean(self.data)`."""
    while position and listed[position].opname in _ATTRIBUTES:
        position -= 1
    start = max(position - 1, 0)
    while start and listed[start].opname in _ATTRIBUTES:
        start -= 1
    is_named = listed[start].opname in _GLOBALS
    return [each.argval for each in listed[start:position]] if is_named else []


def library_of(value: Any) -> str:
    """The top package of a module, or of the one that defines a function or class."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def names_numpy(code: CodeType, module: dict[str, Any]) -> bool:
    """Whether code seems to be written for arrays: it names NumPy, and nothing of fastad's."""
    found = [module[name] for name in code.co_names if name in module]
    libraries = {
        library_of(each) for each in found if isinstance(each, ModuleType) or callable(each)
    }
    return "numpy" in libraries and "fastad" not in libraries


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
