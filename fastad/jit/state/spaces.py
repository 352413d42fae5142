"""Namespaces, of which only the entries that code names are watched."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MISSING = object()
HOLDS = object()  # in place of a value: the expression must stay true
SHORT = 8  # up to this many items are checked one by one, which is faster than a call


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
    is trusted to keep its function, class or module, and to stay absent.
    """

    label: str  # for paths, with a place for the name
    entries: Mapping[Any, Any]
    owner: Any = None
    data_only: bool = False
    is_whole: bool = False
    named: set[Any] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._present = frozenset(self.entries)

    def __copy__(self) -> "Space":
        twin = object.__new__(Space)
        vars(twin).update(vars(self), named=set(self.named))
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
                value = self.entries.get(name, MISSING)
                yield name, Watched(self.path(name), "{}[{}]", (self.entries, name), value)
            else:
                call = getattr, self.owner, name, MISSING
                yield name, Watched(self.path(name), "{}({}, {}, {})", call, getattr(*call[1:]))

    def absences(self) -> list[Watched]:
        """The checks that the other names have not appeared."""
        entries, absent, count = self.entries, self.named - self._present, len(self._present)
        if self.data_only or self.owner is not None:
            return []
        checks = [Watched(self.path("<new>"), "len({})", (entries,), count)] * self.is_whole
        # If every entry is watched, none can have appeared while their number is the same.
        if absent and (self._present <= self.named or len(absent) > SHORT):
            count = count if self._present <= self.named else -1
            objects = entries, count, entries.keys(), frozenset(absent)
            new = min(absent & entries.keys(), key=str, default="<new>")
            return [
                *checks,
                Watched(self.path(new), "len({}) == {} or {}.isdisjoint({})", objects, HOLDS),
            ]
        names = sorted(absent, key=str)
        return checks + [Watched(self.path(n), "{} not in {}", (n, entries), HOLDS) for n in names]
