"""Which captured arrays NumPy computed with, beside a tape that reads them live.

NumPy cannot be overheard. So each mention of an array in the bytecode is followed to the operator,
call or variable that takes it. If no tensor got the array's memory there, then NumPy read it.
"""

import dis
import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from fastad.graph.tape import Line
from fastad.jit.state.names import ATTRIBUTES, running_call, span_of
from fastad.jit.state.reach import Reach

_LAYOUT = {"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_LAYOUT |= {"empty_like", "ones_like", "zeros_like", "hasattr", "isinstance", "len", "print"}
_VIEWS = {"ravel", "reshape", "squeeze", "swapaxes", "transpose", "view", "moveaxis"}
_VIEWS |= {
    "asarray",
    "ascontiguousarray",
    "atleast_1d",
    "atleast_2d",
    "broadcast_to",
    "expand_dims",
}
# These are all beginnings of the names of instructions.
_LOADS = "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_ITEM"
_STORES = "STORE_FAST", "STORE_DEREF"
_COLLECTING = "BUILD_", "LIST_", "DICT_", "CALL_INTRINSIC"
_WITHOUT_RESULT = "STORE_", "DELETE_", "POP_", "JUMP", "KW_NAMES", "LIST_", "DICT_"
_IGNORING = "IS_OP", "POP_TOP", "FORMAT_", "CONVERT_"
_HANDING_ON = "RETURN_", "YIELD_", "STORE_ATTR"


class _Step(NamedTuple):
    """An instruction, alike in every version of Python."""

    kind: str
    name: Any  # its argument
    effect: int  # on the depth of the stack
    source: dis.Instruction
    stores: int  # of its variable so far, since in `x = f(x)` one name stands for two things

    @property
    def operands(self) -> int:
        if self.kind in ATTRIBUTES or self.kind.startswith(("UNPACK_", "RETURN_", "GET_ITER")):
            return 2 if self.kind == "STORE_ATTR" else 1
        is_load = self.kind.startswith("LOAD_") and self.kind != "LOAD_ITEM"
        return 0 if is_load else (not self.kind.startswith(_WITHOUT_RESULT)) - self.effect


@functools.lru_cache(maxsize=1024)
def _steps(code: CodeType) -> list[_Step]:
    steps: list[_Step] = []
    stores: Counter[str] = Counter()
    for each in dis.get_instructions(code):
        kind, name = "BINARY_SUBSCR" if each.argrepr == "[]" else each.opname, each.argval
        if kind in ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL"):
            continue
        if kind == "BINARY_SUBSCR" and steps[-1].kind in ("LOAD_CONST", "LOAD_COMMON_CONSTANT"):
            key = steps[-1].name
            kind, name = ("LOAD_ITEM", key) if isinstance(key, str) else (kind, name)
        if kinds := re.findall("(?:LOAD|STORE)_(?:FAST|DEREF)", kind):  # 3.13 joins two in one
            for kind, variable in zip(kinds, name if len(kinds) > 1 else [name], strict=True):
                stores[variable] += (is_store := kind in _STORES)
                steps.append(_Step(kind, variable, -1 if is_store else 1, each, stores[variable]))
        else:
            effect = dis.stack_effect(each.opcode, each.arg, jump=False)
            steps.append(_Step(kind, name, -1 - name if kind == "CALL" else effect, each, 0))
    return steps


def _takers(steps: list[_Step], start: int) -> Iterator[tuple[int, int]]:
    """The step that takes the value of the one at `start`, then the one that takes that, and so on.

    Each comes with the depth of that operand in the stack.
    """
    depth, resume = max(steps[start].effect, 1), 0
    for position in range(start + 1, len(steps)):
        if (step := steps[position]).source.offset < resume:
            continue
        if step.kind == "JUMP_FORWARD":
            resume = step.name
        elif step.kind == "SWAP":
            depth = {1: step.name, step.name: 1}.get(depth, depth)
        elif step.operands < depth:
            depth += step.effect
        else:
            yield position, depth
            depth = max(step.effect, 1)


def _is_within(inner: _Step, outer: _Step) -> bool:
    small, large = span_of(inner.source), span_of(outer.source)
    return bool(small and large and large[0] <= small[0] and small[1] <= large[1])


def _receiver(code: CodeType, position: int) -> tuple[CodeType, Any, int]:
    """The variable that gets the value of a step, or its first item."""
    steps = _steps(code)
    if steps[position + (steps[position].kind == "GET_ITER")].kind == "CALL":
        # A comprehension is a function of its own, which is called with the iterator.
        nested = (each.name for each in steps[position::-1] if isinstance(each.name, CodeType))
        steps, position = _steps(code := next(nested, code)), 0
    store = next((each for each in steps[position:] if each.kind in _STORES), steps[position])
    return code, store.name, store.stores


def owner(array: np.ndarray) -> int:
    """The identity of whatever owns an array's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array if array.base is None else array.base)


class ArrayUses:
    """Where one run gave arrays to tensors. An array stands for all that share its `owner`."""

    def __init__(self, reach: Reach) -> None:
        self._codes = reach.codes
        self._read: set[int] = set()
        self._noted: set[tuple[int, int, int]] = set()
        # By the position of an operator or a call in the source, which copies of it share.
        self._taken: set[tuple[CodeType, Any, int]] = set()
        self._held: dict[Any, set[int]] = defaultdict(set)  # by a name or a local variable
        for name, array in reach.named_arrays:
            self._held[name].add(owner(array))

    def note_live(self, array: np.ndarray) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if id(frame.f_code) in self._codes:
                self._note_frame(frame, owner(array))
            frame = frame.f_back

    def note_read(self, array: np.ndarray) -> None:
        self._read.add(owner(array))

    def _note_frame(self, frame: FrameType, memory: int) -> None:
        code, offset = frame.f_code, frame.f_lasti
        if (id(code), offset, memory) in self._noted:
            return
        self._noted.add((id(code), offset, memory))
        done = [step for step in _steps(code) if step.source.offset <= offset]
        position = list(code.co_positions())[offset // 2]
        has_columns = position[2] is not None  # unless Python was told to forget them
        self._taken.add((code, position if has_columns else done[-1].source.offset, memory))
        stores = {step.name: step.stores for step in done if step.kind in _STORES}
        for name, value in frame.f_locals.items():
            if isinstance(value, np.ndarray):
                self._held[code, name, stores.get(name, 0)].add(owner(value))

    def read_by_numpy(self, lines: set[Line]) -> set[int]:
        """The owners of those arrays. `lines` are the ones on the tape."""
        for code in self._codes.values():
            for position, step in enumerate(_steps(code)):
                for memory in self._holds(code, step) if step.kind.startswith(_LOADS) else ():
                    if memory not in self._read and self._is_read(code, position, memory, lines):
                        self._read.add(memory)
        return self._read

    def _holds(self, code: CodeType, step: _Step) -> set[int]:
        local = self._held.get((code, step.name, step.stores), set())
        named = self._held.get(step.name, set())
        return local if "FAST" in step.kind else local | named if "DEREF" in step.kind else named

    def _is_read(self, code: CodeType, start: int, memory: int, lines: set[Line]) -> bool:
        steps, operand, is_part, method = _steps(code), start, False, None
        for position, depth in _takers(steps, start):
            kind, name, _, source, _ = step = steps[position]
            if kind.startswith(_IGNORING) or kind.endswith("_NONE"):
                return False
            if kind.startswith(_HANDING_ON):  # out of sight, so `y[i]` may be a number
                return is_part
            # Since Python 3.15, a generator expression is called with the iterable itself.
            starts_generator = kind == "CALL" and not name and depth == 1 and operand != method
            if starts_generator or kind.startswith((*_STORES, "UNPACK_", "GET_ITER")):
                return memory not in self._held.get(_receiver(code, position), ())
            if kind in ATTRIBUTES:
                if name in _VIEWS:
                    method = position
                elif name not in ("T", "mT"):
                    return name not in _LAYOUT and hasattr(np.ndarray, name)
            elif (
                code,
                source.positions if span_of(source) else source.offset,
                memory,
            ) in self._taken:
                return False
            elif kind in ("BINARY_SUBSCR", "BINARY_SLICE", "LOAD_ITEM") and depth == step.operands:
                is_part = True
            elif not kind.startswith(_COLLECTING) and operand != method:
                callee = running_call(code, source.offset) or [""]
                if callee[-1] in _LAYOUT:
                    return False
                if callee[-1] not in _VIEWS:
                    return callee[0] == "np" or not self._seems_skipped(code, step, operand, lines)
            operand = position
        return False

    def _seems_skipped(self, code: CodeType, step: _Step, operand: int, lines: set[Line]) -> bool:
        """Like `X @ w` in a branch not taken: it has a variable, and no row shows that it ran."""
        steps, number = _steps(code), step.source.positions and step.source.positions.lineno
        if not step.kind.startswith(("BINARY_", "COMPARE_", "CALL")):
            return False
        branches = (each.source.positions for each in steps if each.kind.startswith("POP_JUMP"))
        has_branch = any(at and at.lineno == number for at in branches)
        return (has_branch or (code.co_filename, number) not in lines) and any(
            each.kind == "LOAD_FAST"
            and each.name != "self"
            and _is_within(each, step)
            and not _is_within(each, steps[operand])
            and not self._holds(code, each)
            for each in steps
        )
