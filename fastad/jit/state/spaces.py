"""Namespaces, of which only the entries that code names are watched."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MISSING = object()
HOLDS = object()  # in place of a value: the expression must stay true


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


def is_alone(holder: Any, key: Any) -> bool:
    """Whether nothing else refers to an item, so that no code could have it from elsewhere."""
    return _references(holder, key) == _references([object()], 0)


class Watched(NamedTuple):
    """`template`, filled with `objects`, is an expression that must stay the same as `value`."""

    path: str
    template: str
    objects: tuple[Any, ...]
    value: Any


@dataclass(eq=False)
class Space:
    """The attributes of an object, a class or a module; the globals of code; or a dict's items.

    If it has an `owner`, the entries are that object's slots. In one that is `data_only`, a name
    is trusted to keep the function, class or module that was defined under it.
    """

    label: str  # for paths, with a place for the name
    entries: Mapping[Any, Any]
    owner: Any = None
    data_only: bool = False
    is_whole: bool = False
    named: set[Any] = field(default_factory=set)
    uses: set[Any] = field(default_factory=set)  # of items as in `Usage.keys`, or unseen reads
    found: dict[Any, tuple[Any, bool]] = field(default_factory=dict)  # and whether it was alone

    def __post_init__(self) -> None:
        self._present = frozenset(self.entries)

    def __copy__(self) -> "Space":
        twin = object.__new__(Space)
        vars(twin).update(vars(self), named={*self.named}, uses={*self.uses}, found={**self.found})
        return twin

    def path(self, name: Any) -> str:
        start, _, end = self.label.rpartition("{}")
        return f"{start}{name!r}{end}" if end else f"{start}{name}"

    def watch(self, names: Iterable[Any]) -> Iterator[tuple[Any, Watched]]:
        """Each of the names that is present and new, with its check."""
        fresh = set(names) - self.named
        self.named |= fresh
        for name in sorted(self._present & fresh, key=str):
            if self.owner is None:
                was_alone = name in self.entries and is_alone(self.entries, name)
                self.found[name] = (value := self.entries.get(name, MISSING)), was_alone
                yield name, Watched(self.path(name), "{}[{}]", (self.entries, name), value)
            else:
                call = getattr, self.owner, name, MISSING
                yield name, Watched(self.path(name), "{}({}, {}, {})", call, getattr(*call[1:]))

    def absences(self, settings: set[Any]) -> list[Watched]:
        """The checks that the other names have not appeared. If `data_only`, among `settings`."""
        entries, absent, count = self.entries, self.named - self._present, len(self._present)
        if self.owner is not None:
            return []
        absent = absent & settings if self.data_only else absent
        checks = [Watched(self.path("<new>"), "len({})", (entries,), count)] * self.is_whole
        if not absent:
            return checks
        new = self.path(min(absent & entries.keys(), key=str, default="<new>"))
        # If every entry is watched, none can have appeared while their number is the same.
        # Installed definitions are trusted to stay.
        is_counted = self.data_only or self._present <= self.named
        template = "len({0}) == {1} or " * is_counted + "{2}.isdisjoint({3})"
        objects = entries, count, entries.keys(), frozenset(absent)
        return [*checks, Watched(new, template, objects, HOLDS)]
