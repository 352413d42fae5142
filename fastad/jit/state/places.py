"""The places in Python's state that a function writes but never reads. A replay can fill them too.

They are the attributes, variables and items whose names the code only assigns to, and the lists
that it reaches only to call `append`.
"""

import sys
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from types import CellType
from typing import Any

from fastad.jit.source import Script
from fastad.jit.state.spaces import HOLDS, MISSING, Watched, is_alone

_MARKS = 8  # items at the end of a deque that are tried


class Place(ABC):
    path: str
    before: Any  # the value that was here, if there was just one

    @property
    @abstractmethod
    def key(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def new_values(self) -> list[Any] | None:
        """What was put here since the snapshot. None if that cannot be told."""

    @abstractmethod
    def statement(self, script: Script, value: str) -> str:
        """Python that puts a value here."""

    @abstractmethod
    def amend(self, values: list[Any]) -> None:
        """Put these in place of the new values."""


@dataclass(eq=False)
class Entry(Place):
    """Unless its old value `was_alone`, with no other reference, it may have got that again."""

    path: str
    entries: Any
    name: Any
    before: Any
    was_alone: bool

    @property
    def key(self) -> tuple[Any, ...]:
        return id(self.entries), self.name

    def order(self) -> tuple[int, str]:
        """A replay that finds the dict emptied must add its keys in the order that Python did."""
        return [*self.entries, self.name].index(self.name), self.path

    def new_values(self) -> list[Any] | None:
        if (now := self.entries.get(self.name, MISSING)) is not self.before:
            return [now]
        return [] if self.was_alone or now is MISSING else None

    def statement(self, script: Script, value: str) -> str:
        return f"{script.name(self.entries)}[{script.name(self.name)}] = {value}"

    def amend(self, values: list[Any]) -> None:
        (self.entries[self.name],) = values


@dataclass(eq=False)
class Cell(Place):
    path: str
    cell: CellType
    before: Any

    @property
    def key(self) -> tuple[Any, ...]:
        return "cell", self.path

    def new_values(self) -> list[Any] | None:
        return None if self.cell.cell_contents is self.before else [self.cell.cell_contents]

    def statement(self, script: Script, value: str) -> str:
        return f"{script.name(self.cell)}.cell_contents = {value}"

    def amend(self, values: list[Any]) -> None:
        (self.cell.cell_contents,) = values


class Log(Place):
    """A list or deque. A full deque keeps its length, so an old item marks where it ended."""

    def __init__(self, path: str, items: list[Any] | deque[Any]) -> None:
        self.path, self.items, self._length, self.before = path, items, len(items), MISSING
        self.slot: Watched | None = None  # where to find the list, if a new one there will do
        # The function could append an item that something else refers to, and so move the mark.
        marks = (at for at in range(min(len(items), _MARKS)) if is_alone(items, ~at))
        self._after_mark = next(marks, None)  # the number of old items
        self._mark = MISSING if self._after_mark is None else items[~self._after_mark]

    @property
    def key(self) -> tuple[Any, ...]:
        return (id(self.items),)

    def new_values(self) -> list[Any] | None:
        items = list(self.items)
        if len(items) != getattr(self.items, "maxlen", sys.maxsize):
            return items[self._length :]
        for position, each in enumerate(items, 1):
            if each is self._mark:
                return items[position + (self._after_mark or 0) :]
        return items if self._after_mark == 0 or not self._length else None

    def statement(self, script: Script, value: str) -> str:
        found = self.slot.template.format(*map(script.name, self.slot.objects)) if self.slot else ""
        return f"{found or script.name(self.items)}.append({value})"

    def amend(self, values: list[Any]) -> None:
        for position, value in enumerate(values, -len(values)):
            self.items[position] = value


def without_checks_of(places: list[Place], checks: list[Watched], read: Any) -> list[Watched]:
    """The checks that a replay needs if it writes to these places, and has `read` other lists.

    A list may be replaced, as by `losses = []` before each epoch, if only one name leads to it.
    """
    entries = {each.key for each in places if isinstance(each, Entry)}
    cells = {id(each.cell) for each in places if isinstance(each, Cell)}
    logs = [each for each in places if isinstance(each, Log)]
    for log in logs:
        slots = [check for check in checks if check.value is log.items]
        log.slot = slots[0] if len(slots) == 1 and type(log.items) is list else None
    slots = [log.slot for log in logs if log.slot]
    others = {id(each): each for each in (*read, *(log.items for log in logs if not log.slot))}

    def is_needed(check: Watched) -> bool:
        is_entry = (
            check.template == "{}[{}]" and (id(check.objects[0]), check.objects[1]) in entries
        )
        return not (is_entry or id(check.objects[0]) in cells or id(check) in map(id, slots))

    needed = list(filter(is_needed, checks))
    if slots:
        template = "{}({}, " + ", ".join(each.template for each in slots) + ")"
        objects = _are_own_lists, others, *(part for each in slots for part in each.objects)
        needed.append(Watched(slots[0].path, template, objects, HOLDS))
    return needed


def _are_own_lists(others: dict[int, Any], *logs: Any) -> bool:
    return len({id(log) for log in logs if type(log) is list and id(log) not in others}) == len(
        logs
    )
