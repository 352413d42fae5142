"""A function's instructions, in one form for every version of Python."""

import dis
import functools
from bisect import bisect_right
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

CALLS = "CALL", "CALL_KW", "CALL_FUNCTION_EX"
_PADDING = {"EXTENDED_ARG", "PRECALL", "KW_NAMES", "NOP", "NOT_TAKEN", "RESUME"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ALIASES = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_AND_CLEAR": "LOAD_FAST",
}
_OPERATORS = {"[]": "BINARY_SUBSCR", "+=": "BINARY_INPLACE_ADD"}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}


class Instruction(NamedTuple):
    name: str
    argument: Any
    offset: int
    effect: int  # on the height of the stack
    jump: tuple[int, int] | None = None  # an offset, and the effect if it goes there
    keywords: int = 0  # among a call's arguments
    is_local: bool = False  # its argument names a local variable


def _plain(code: CodeType) -> Iterator[Instruction]:
    keywords, start, previous = 0, None, None
    for each in dis.get_instructions(code):
        name, value = each.opname, each.argval
        start = each.offset if start is None else start  # padding belongs to what follows it
        if name == "KW_NAMES":
            keywords = len(code.co_consts[each.arg or 0])
        if name in _PADDING:
            continue
        if name in _PAIRS:
            for part, variable in zip(_PAIRS[name], value, strict=True):
                effect = 1 if part == "LOAD_FAST" else -1
                yield Instruction(part, variable, start, effect, is_local=True)
        else:
            effect = dis.stack_effect(each.opcode, each.arg, jump=False)
            is_jump = each.opcode in _JUMPS
            yield Instruction(
                _OPERATORS.get(each.argrepr, name)
                if name == "BINARY_OP"
                else _ALIASES.get(name, name),
                value,
                start,
                -value - 1 if name == "CALL" else effect,
                (value, dis.stack_effect(each.opcode, each.arg, jump=True)) if is_jump else None,
                len(previous or ()) if name == "CALL_KW" else keywords,
                each.opcode in dis.haslocal and not name.endswith("_DEREF"),
            )
        keywords, start, previous = 0, None, value


class Listing:
    """Instructions are known by their positions in `items`."""

    def __init__(self, code: CodeType) -> None:
        self.items = list(_plain(code))
        self._offsets = [each.offset for each in self.items]
        self._handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        targets = [each.jump[0] for each in self.items if each.jump]
        self.joins = {self.at(each) for each in (*targets, *(h.target for h in self._handlers))}

    def at(self, offset: int) -> int:
        position = bisect_right(self._offsets, offset) - 1
        return position - (position > 0 and self._offsets[position - 1] == self._offsets[position])

    def following(self, position: int) -> Iterator[tuple[int, int]]:
        """What may run next if nothing is raised, with the effect on the stack's height."""
        this = self.items[position]
        if this.name not in _ENDS | _GOTOS and position + 1 < len(self.items):
            yield position + 1, this.effect
        if this.jump:
            yield self.at(this.jump[0]), this.jump[1]

    def handlers(self, position: int) -> list[int]:
        ends = self._offsets[position : position + 2]
        return [
            self.at(h.target) for h in self._handlers if h.start <= ends[-1] and ends[0] < h.end
        ]

    def operands(self, position: int, count: int) -> list[Instruction]:
        """The straight run up to here that puts `count` values on the stack, if there is one."""
        start, height = position, 0
        while height < count and start > 0 and start not in self.joins:
            start -= 1
            if self.items[start].jump:
                return []
            height += self.items[start].effect
        return self.items[start:position] if height == count else []

    def extension(self, position: int) -> tuple[int, int] | None:
        """If this is the `+=` of `name += [item]`, the positions that load and store the name."""
        items, added = self.items, self.operands(position, 1)
        if (
            items[position].name != "BINARY_INPLACE_ADD"
            or not added
            or added[-1].name != "BUILD_LIST"
        ):
            return None
        load = position - len(added) - 1
        store = position + 1 + (items[load].name == "LOAD_ATTR")  # after a swap
        is_pair = items[store][:2] == (
            items[load].name.replace("LOAD", "STORE"),
            items[load].argument,
        )
        return (load, store) if is_pair and load + 1 not in self.joins else None


@functools.lru_cache(maxsize=256)
def listing_of(code: CodeType) -> Listing:
    return Listing(code)
