"""The Python state that some code can reach, with a check for each piece of it.

It grows as code is entered, so each piece is found before the code that names it has run a line.
"""

import copy
import gc
import sys
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import resolve_name
from types import CodeType, FunctionType
from typing import Any

from fastad.jit.state.names import STORED, WHOLE, Write, key_of, names_in, usage_of
from fastad.jit.state.objects import Objects
from fastad.jit.state.packages import Origin
from fastad.jit.state.places import Cell, Entry, Place, without_checks_of
from fastad.jit.state.spaces import MISSING, Watched


def _cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _only_stored(uses: set[Any]) -> set[Any]:
    stored = {use for use in uses if type(use) is Write and not use.appends}
    others = set(map(key_of, uses - stored))
    return {use.key for use in stored} - others


class Reach(Objects):
    """Starts from `roots`, each with its path. It leaves out what a search `beyond` it found."""

    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        own: str = "",
        beyond: "Reach | None" = None,
        spares_writes: bool = False,
    ) -> None:
        super().__init__(own, beyond.objects if beyond else {}, spares_writes)
        self.entered: dict[int, CodeType] = {}
        self._functions: dict[int, tuple[tuple[str, FunctionType], ...]] = {}  # by their code
        self._nested: set[int] = set()  # code of which a running function makes functions
        self._evaluated: dict[int, dict[str, Any]] = {}  # the globals of `eval` and `exec`
        self._is_static = False
        if beyond:
            self._absorb(beyond.usage)
        self.add(roots)

    def fork(self) -> "Reach":
        """A copy that grows by itself from here on."""
        twin = object.__new__(Reach)
        vars(twin).update((name, copy.copy(value)) for name, value in vars(self).items())
        twin.usage = copy.deepcopy(self.usage, {id(WHOLE): WHOLE})
        twin._installed = {key: [*spaces] for key, spaces in self._installed.items()}
        twin._spaces = {key: copy.copy(space) for key, space in self._spaces.items()}
        return twin

    def places(self) -> list[Place]:
        """All that the code which has been entered may write, but cannot read."""
        if self.usage.reflects or self.usage.globals & {"globals", "eval", "exec"}:
            return []
        stored = {name for name, uses in self._keys.items() if uses == {STORED}}
        # C reads all of a namespace for `repr` or `==`, without naming its attributes.
        shown = [
            vars(each)
            for name, each in self.namespaces
            if name in self.usage.bare or not name.isidentifier()
        ]
        read = self.objects.keys() | {id(item) for each in shown for item in each.values()}
        found: list[Place] = [log for key, log in self.logs.items() if key not in read]
        for path, template, objects, value in self._checks:
            if template == "{}.cell_contents" and path in stored:
                found.append(Cell(path, objects[0], value))
        exposed = {id(space.entries) for space in self._spaces.values() if space.is_whole}
        exposed |= set(map(id, shown))
        # A namespace may also be held as a dict, whose keys are counted apart from names.
        as_dicts = {key for key, kind in self._spaces if kind == "items"}
        spaces = (space for (_, kind), space in self._spaces.items() if kind != "items")
        exposed |= as_dicts & {id(space.entries) for space in spaces}
        entries: dict[Any, Entry] = {}
        for (_, kind), space in self._spaces.items():
            is_hidden = id(space.entries) not in exposed and id(space.entries) not in read
            if is_hidden and space.owner is None and isinstance(space.entries, dict):
                named = (stored & space.named) - space.uses
                for name in _only_stored(space.uses) if kind == "items" else named:
                    before = space.found.get(name, (MISSING, False))
                    entry = Entry(space.path(name), space.entries, name, *before)
                    entries.setdefault(entry.key, entry)
        return [*found, *sorted(entries.values(), key=Entry.order)]

    def checks_but_for(self, places: list[Place]) -> list[Watched]:
        if not places:
            return self.checks()
        keys = {each.key for each in places}
        for space in self._spaces.values():  # so that a new entry may appear there
            space.named -= {name for name in space.named if (id(space.entries), name) in keys}
        lists = [each for each in self.objects.values() if type(each) is list]
        return without_checks_of(places, self.checks(), lists)

    def enter(self, code: CodeType, module: dict[str, Any]) -> None:
        """Watch what some code names, among its globals and on all objects."""
        is_known = id(code) in self._functions or id(code) in self._nested
        self._enter(code, module)
        self._walk()
        is_known |= id(code) in self._functions
        if not is_known and code.co_freevars and self.origin(module) is Origin.USER:
            # It was reached by a way that cannot be followed, and a frame does not show its cells.
            found = (each for each in gc.get_referrers(code) if type(each) is FunctionType)
            self.add((code.co_name, each) for each in found)

    def enter_all(self) -> "Reach":
        """Count each function of the user's as entered, for code that runs out of sight."""
        self._is_static = True
        for _, function in [each for group in self._functions.values() for each in group]:
            self._enter_unseen(function.__code__, function.__globals__)
        self._walk()
        return self

    def hand_over(self) -> None:
        """Other threads will run any of the code that can be reached."""
        self.opaque.update(self._installed)
        self.enter_all()

    def _enter_unseen(self, code: CodeType, module: dict[str, Any]) -> None:
        if self.origin(module) is Origin.USER:
            self._enter(code, module)
            for nested in code.co_consts:
                if isinstance(nested, CodeType):
                    self._enter_unseen(nested, module)

    def _enter(self, code: CodeType, module: dict[str, Any]) -> None:
        if id(code) in self.entered:
            return
        self.entered[id(code)] = code
        self._nested.update(id(each) for each in code.co_consts if isinstance(each, CodeType))
        usage, is_users = usage_of(code), self.origin(module) is Origin.USER
        # A method's own name counts too, since a special one is called without being spelled.
        is_method = "." in code.co_qualname.rpartition("<locals>.")[2]
        attributes = usage.attributes | ({code.co_name} if is_method else set())
        self._absorb(replace(usage, attributes=attributes, reflects=usage.reflects and is_users))
        self._texts.update(names_in(code.co_consts) if is_users else ())
        self._globals(code, module, data_only=not is_users)
        for name, level in usage.imports:
            full = resolve_name("." * level + name, module.get("__package__"))
            for each in full.partition(".")[0], full:
                self._follow(each, sys.modules.get(each))
        for path, function in self._functions.get(id(code), ()):
            self._open(path, function)

    def _globals(self, code: CodeType, module: dict[str, Any], data_only: bool) -> None:
        names, key = usage_of(code).globals, (id(module), "globals")
        # A dict that is given to `eval` is either watched as any dict is, or made by this call.
        is_modules = (
            getattr(sys.modules.get(module.get("__name__", "")), "__dict__", None) is module
        )
        if code.co_name == "<module>" and not is_modules and key not in self._spaces:
            self._evaluated[id(module)] = module
        if id(module) not in self._evaluated or id(code) in self._functions:
            space = self._space(module, "globals", "{}", module, data_only=data_only)
            if names & {"globals", "eval"}:
                public = [name for name in module if not name.startswith("_")]
                self._read_unseen(space, public)
                self._name(space, public, whole=True)
            self._name(space, names)

    def _function(self, path: str, function: FunctionType) -> None:
        code, origin = function.__code__, self.origin(function.__globals__)
        for name in "__wrapped__", "registry":  # the second is `singledispatch`'s
            self._follow(path, vars(function).get(name))
        if not origin.is_watched:
            # A decorator keeps the user's function in its closure, beside state of its own.
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                value = _cell_contents(cell)
                is_own = type(value).__module__ in ("builtins", "weakref")
                is_given = origin is Origin.STANDARD and not is_own
                self._follow(name, value if is_given or callable(value) else None)
            return
        if any(not str(name).startswith("__") for name in vars(function)):
            self._add_space(
                function, "attributes", path, vars(function), data_only=origin is not Origin.USER
            )
        self._functions[id(code)] = (*self._functions.get(id(code), ()), (path, function))
        if id(code) in self.entered:
            self._open(path, function)
        if self._is_static:
            self._enter_unseen(code, function.__globals__)

    def _open(self, path: str, function: FunctionType) -> None:
        """Watch what belongs to a function that runs, rather than to its code."""
        code, is_users = function.__code__, self.origin(function.__globals__) is Origin.USER
        if is_users:
            self._checks.append(Watched(f"the code of {path}", "{}.__code__", (function,), code))
        self._globals(code, function.__globals__, data_only=not is_users)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if (value := _cell_contents(cell)) is MISSING:
                self._checks.append(Watched(name, "{}({})", (_cell_contents, cell), MISSING))
            else:
                self._watch(Watched(name, "{}.cell_contents", (cell,), value), name)
        for kind in "__defaults__", "__kwdefaults__":
            if defaults := getattr(function, kind):
                self._watch(Watched(f"a default of {path}", "{}." + kind, (function,), defaults))
        if is_users and function.__name__ in {*usage_of(code).globals, *code.co_freevars}:
            self._add_space(function, "attributes", path, vars(function))
