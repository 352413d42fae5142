"""Signs in bytecode that NumPy or Python computed with an array that tensors read too.

A run that makes the same tape cannot show that `y[0] > 0` will never give another. So each mention
of the array is followed to the operation that takes it, which must be one where a tensor was seen
to get the array. This can only add checks: what it misses is still confirmed by running Python.
"""

import dis
import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from fastad.jit.state.arrays import owner
from fastad.jit.state.reach import Reach

# Attributes and functions that read only an array's layout, and those that give a view of it.
_LAYOUT = {
    "dtype", "empty_like", "flags", "full_like", "hasattr", "isinstance", "itemsize", "len",
    "nbytes", "ndim", "ones_like", "print", "result_type", "shape", "size", "strides", "zeros_like",
}  # fmt: skip
_VIEWS = {
    "T", "array_split", "asarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "broadcast_to",
    "expand_dims", "flip", "mT", "moveaxis", "ravel", "reshape", "split", "squeeze", "swapaxes",
    "transpose", "view",
}  # fmt: skip
READS_NO_VALUES = _LAYOUT | _VIEWS
# Beginnings of the names of instructions.
_ATTRIBUTE, _SUBSCRIPT = ("LOAD_ATTR", "LOAD_METHOD"), ("BINARY_SUBSCR", "BINARY_SLICE")
_NAME, _STORE = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"), ("STORE_FAST", "STORE_DEREF")
_COLLECTING = "BUILD_", "LIST_", "DICT_", "CALL_INTRINSIC"
_NO_RESULT = "STORE_", "DELETE_", "POP_", "JUMP", "KW_NAMES", "LIST_", "DICT_", "RETURN_"
_MOST_LOCALS = 256  # to look at more for each operation would make recording quadratic


class _Step(NamedTuple):
    """An instruction, alike in every version of Python."""

    kind: str
    name: Any  # its argument
    effect: int  # on the depth of the stack
    offset: int
    span: Any  # in the source, which the copies that the compiler makes of it share
    stores: int = 0  # of its variable so far, since in `x = f(x)` one name stands for two things

    @property
    def operands(self) -> int:
        if self.kind.startswith((*_ATTRIBUTE, "LOAD_ITEM", "UNPACK_", "GET_ITER", "RETURN_")):
            return 1
        is_load = self.kind.startswith(("LOAD_", "PUSH_NULL"))
        return 0 if is_load else (not self.kind.startswith(_NO_RESULT)) - self.effect

    def holds(self, inner: "_Step") -> bool:
        """Whether another step lies within this one's expression."""
        ours, theirs = self.span, inner.span
        is_known = None not in (*ours, *theirs)
        return is_known and ours[::2] <= theirs[::2] and theirs[1::2] <= ours[1::2]


@functools.lru_cache(maxsize=1024)
def _steps(code: CodeType) -> list[_Step]:
    steps: list[_Step] = []
    stores: Counter[str] = Counter()
    for each in dis.get_instructions(code):
        kind, name = "BINARY_SUBSCR" if each.argrepr == "[]" else each.opname, each.argval
        place = each.offset, each.positions
        key = steps[-1].name if steps and steps[-1].kind == "LOAD_CONST" else None
        if kind == "BINARY_SUBSCR" and isinstance(key, str):
            steps[-1] = _Step("LOAD_ITEM", key, 0, *place)
        elif kinds := re.findall("(?:LOAD|STORE)_(?:FAST|DEREF)", kind):  # 3.13 joins two in one
            for kind, variable in zip(kinds, name if len(kinds) > 1 else [name], strict=True):
                stores[variable] += (is_store := kind in _STORE)
                steps.append(_Step(kind, variable, -1 if is_store else 1, *place, stores[variable]))
        elif kind not in ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL"):
            effect = dis.stack_effect(each.opcode, each.arg, jump=False)
            steps.append(_Step(kind, name, -1 - name if kind == "CALL" else effect, *place))
    return steps


def _takers(steps: list[_Step], start: int) -> Iterator[tuple[int, int]]:
    """The step that takes the value of the one at `start`, then the one that takes that, and so on.

    Each comes with the depth of that operand in the stack.
    """
    depth, resume = max(steps[start].effect, 1), 0
    for position in range(start + 1, len(steps)):
        if (step := steps[position]).offset < resume:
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


class Mentions:
    """Where one run gave arrays to tensors, each of which stands for all with its `owner`."""

    def __init__(self) -> None:
        self._taken: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._locals: dict[tuple[int, int], list[tuple[str, np.ndarray]]] = {}

    def note_taken(self, array: np.ndarray, reach: Reach) -> None:
        """A tensor gets an array, in an operation of each of the watched frames."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code, offset = frame.f_code, frame.f_lasti
            if id(code) in reach.entered and owner(array) not in self._taken[id(code)][offset]:
                self._taken[id(code)][offset].add(owner(array))
                found = frame.f_locals.items() if code.co_nlocals <= _MOST_LOCALS else ()
                held = (each for each in found if isinstance(each[1], np.ndarray))
                self._locals.setdefault((id(code), offset), []).extend(held)
            frame = frame.f_back

    def unexplained(self, reach: Reach) -> set[int]:
        """The owners of the arrays that are mentioned in some other operation too."""
        named = defaultdict(list)
        for name, array in reach.named_arrays:
            named[name].append(array)
        found = set()
        for key, code in reach.entered.items() if reach.owners else ():
            names = (*code.co_names, *code.co_freevars, *code.co_consts)
            if key in self._taken or any(type(name) is str and name in named for name in names):
                found |= _Reading(code, self._taken[key], self._locals, named).unexplained()
        return found


class _Reading:
    """Of one piece of code. `taken` has the owners that tensors got at each offset."""

    def __init__(self, code: CodeType, taken: dict[int, set[int]], found: Any, named: Any) -> None:
        self.steps, self.named = _steps(code), named
        self.taken: set[tuple[Any, int]] = set()
        self.held: dict[tuple[str, int], dict[int, np.ndarray]] = defaultdict(dict)
        self.has_branches = any(each.kind.startswith("POP_JUMP") for each in self.steps)
        stores, offsets = {}, sorted(taken, reverse=True)
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            stores.update({step.name: step.stores} if step.kind in _STORE else {})
            while offsets and offsets[-1] < following.offset:
                self.taken.update((_site(step), memory) for memory in taken[offsets[-1]])
                for name, array in found[id(code), offsets.pop()]:
                    self.held[name, stores.get(name, 0)][owner(array)] = array

    def unexplained(self) -> set[int]:
        found = set()
        for position, step in enumerate(self.steps):
            for array in self._arrays(step):
                if owner(array) not in found and self._is_read(position, array):
                    found.add(owner(array))
        return found

    def _arrays(self, step: _Step) -> list[np.ndarray]:
        """Those that a step may load."""
        if not step.kind.startswith((*_NAME, *_ATTRIBUTE, "LOAD_ITEM")):
            return []
        local = self.held.get((step.name, step.stores), {}) if step.kind in _NAME[:2] else {}
        return [*local.values(), *(self.named.get(step.name, ()) * (step.kind != "LOAD_FAST"))]

    def _is_read(self, start: int, array: np.ndarray) -> bool:
        operand, is_part, method = start, False, None
        for position, depth in _takers(self.steps, start):
            kind, name, *_ = step = self.steps[position]
            if (_site(step), owner(array)) in self.taken or kind.endswith(("_NONE", "IS_OP")):
                return False
            if kind.startswith(("RETURN_", "YIELD_", "STORE_ATTR", "POP_TOP")):
                return is_part  # out of sight, where `y[i]` may be a number
            if kind.startswith(("UNPACK_", "GET_ITER")):
                return is_part or array.ndim == 1
            if kind in _STORE:
                return owner(array) not in self.held.get((name, step.stores), ())
            if kind.startswith(_ATTRIBUTE):
                if name not in _VIEWS:
                    return name not in _LAYOUT and hasattr(np.ndarray, name)
                method = None if name in ("T", "mT") else position
            elif kind.startswith((*_SUBSCRIPT, "LOAD_ITEM")) and depth == step.operands:
                is_part = True
            elif not kind.startswith(_COLLECTING) and operand != method:
                before = (self.steps[at] for at in reversed(range(position)))
                within = [each for each in takewhile(step.holds, before) if each.name][::-1]
                callee = _callee(within) if kind.startswith("CALL") else None
                if callee not in _VIEWS:
                    return callee not in _LAYOUT and (is_part or not self._may_skip(step, within))
            operand = position
        return False

    def _may_skip(self, step: _Step, within: list[_Step]) -> bool:
        """Whether it could be like `X @ w`, with a tensor `w`, in a branch that was not taken."""
        variables = (each for each in within if each.kind == "LOAD_FAST" and each.name != "self")
        is_operation = self.has_branches and step.kind.startswith(("BINARY_OP", "CALL"))
        return is_operation and not all(map(self._arrays, variables))


def _site(step: _Step) -> Any:
    return step.offset if None in step.span else (step.kind, step.span)


def _callee(steps: list[_Step]) -> Any:
    """The last part of the dotted name that some steps start with."""
    attributes = takewhile(lambda each: each.kind.startswith(_ATTRIBUTE), steps[1:])
    return [*steps[:1], *attributes][-1].name if steps else None
