"""The objects that can be reached from some roots by the names that code spells.

Bytecode does not say whose attribute a name is, so each name is tried on every object.
"""

import inspect
import io
import re
import sys
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from itertools import chain
from operator import attrgetter, methodcaller
from types import (
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from fastad.core.fields import Openable, attributes_of
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, undressed
from fastad.core.transform import Transform, own_attributes
from fastad.graph.primitives.primitive import Primitive
from fastad.jit.state import contents
from fastad.jit.state.arrays import Snapshot, owner
from fastad.jit.state.draws import is_generator, state_of
from fastad.jit.state.models import is_model_class, model_attributes
from fastad.jit.state.names import APPENDED, STORED, WHOLE, Usage, Write, key_of, names_in
from fastad.jit.state.packages import Origin, origin_of, package_of
from fastad.jit.state.places import Log
from fastad.jit.state.spaces import HOLDS, MISSING, Space, Watched

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def _is_definition(name: Any, value: Any) -> bool:
    """Whether a name is what `def`, `class` or `import` bound, rather than a setting."""
    if isinstance(value, ModuleType | property | MemberDescriptorType):
        return True
    is_code = inspect.isroutine(value) or isinstance(value, type | np.ufunc)
    return is_code and getattr(value, "__name__", None) == name


def _is_written_in_c(kind: type) -> bool:
    return kind.__flags__ & (
        _HEAP_TYPE | _IMMUTABLE_TYPE
    ) != _HEAP_TYPE or "__pyx_vtable__" in vars(kind)


def _is_dead(proxy: Any) -> bool:
    try:
        return not proxy.__class__
    except ReferenceError:
        return True


def _package_of_class(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


class Objects(ABC):
    """The package `own` counts as the user's. The `skipped` objects are left out.

    If it `spares_writes`, it does not look into what code only overwrites or appends to.
    """

    def __init__(self, own: str, skipped: Mapping[int, Any], spares_writes: bool) -> None:
        self._spares_writes = spares_writes
        self.logs: dict[int, Log] = {}  # those lists, by their identities
        self.usage = Usage()
        self.objects: dict[int, Any] = {}
        self.tensors: dict[Tensor, Storage] = {}  # with their storages, which may be replaced
        self.arrays: dict[int, Snapshot] = {}  # by the identity of each
        self.owners: set[int] = set()  # of their memory
        self.named_arrays: list[tuple[str, np.ndarray]] = []
        self.namespaces: list[tuple[str, SimpleNamespace]] = []  # each with a name that leads to it
        self.generators: list[tuple[str, Any, Any]] = []  # each with its path and its state
        self.caches: list[tuple[str, Any]] = []
        self.iterators: list[str] = []
        self.has_tensor_keys = False
        self.own, self._skipped = own, skipped
        self.opaque: set[str] = set()  # packages whose code may read their objects unseen
        self._installed: dict[str, list[tuple[int, str]]] = {}  # their spaces, by package
        self._texts: set[str] = set()  # the names in strings, which reflection may be given
        self._settings: set[Any] = set()  # the names of installed data, which a subclass may shadow
        self._checks: list[Watched] = []
        self._spaces: dict[tuple[int, str], Space] = {}  # by an object, and which of its spaces
        self._with_attributes: list[tuple[int, str]] = []
        self._keyed: list[tuple[str, Any, str]] = []  # values that code uses only in part, so far
        self._keys: dict[str, frozenset[Any]] = {}
        self._pending: deque[tuple[str, Any, str | None]] = deque()

    @abstractmethod
    def _function(self, path: str, function: FunctionType) -> None: ...

    def checks(self) -> list[Watched]:
        spaces = self._spaces.values()
        return self._checks + [each for space in spaces for each in space.absences(self._settings)]

    def mutables(self) -> Iterator[Any]:
        """The containers, namespaces and cells whose contents are watched."""
        kinds = dict, list, set, deque, bytearray, CellType
        held = chain.from_iterable(check.objects[:2] for check in self._checks)
        spaces = (space.entries for space in self._spaces.values())
        return (
            each for each in chain(held, spaces, self.objects.values()) if isinstance(each, kinds)
        )

    def origin(self, module: Mapping[str, Any]) -> Origin:
        found = origin_of(module)
        is_own = found is Origin.INSTALLED and package_of(module) == self.own
        return Origin.USER if is_own else found

    # Namespaces

    def _absorb(self, usage: Usage) -> None:
        fresh, reflects = (
            usage.attributes - self.usage.attributes,
            usage.reflects > self.usage.reflects,
        )
        for name, key in usage.keys - self.usage.keys:
            self._keys[name] = self._keys.get(name, frozenset()) | {key}
        looks_up_modules = usage.looks_up_modules > self.usage.looks_up_modules
        self.usage.absorb(usage)
        for check in self._checks if looks_up_modules else ():
            self._follow(check.path, check.value if type(check.value) is str else None)
        for key in self._with_attributes if fresh or reflects else ():
            self._attributes(self._spaces[key], fresh)
        self._pending += self._keyed
        self._keyed = []

    def name_attributes(self, names: set[str]) -> None:
        self._absorb(Usage(attributes=names, keys={(name, WHOLE) for name in names}))
        self._walk()

    def _read_unseen(self, space: Space, names: Iterable[str]) -> None:
        """Code whose names are not collected reads these."""
        space.uses.update(names)
        if keys := {(name, WHOLE) for name in names if name in space.entries} - self.usage.keys:
            self._absorb(Usage(keys=keys))

    def expose(self, values: Iterable[Any], names: set[str], wholly: bool) -> None:
        """Watch these attributes of these objects alone, or if `wholly`, all of their data."""
        for value in values:
            for kind in "attributes", "slots":
                if space := self._spaces.get((id(value), kind)):
                    self._read_unseen(space, names)
                    self._name(space, names)
                    if wholly:
                        self._name_all(space)
        self._walk()

    def _space(self, holder: Any, kind: str, label: str, entries: Any, **options: Any) -> Space:
        if (id(holder), kind) not in self._spaces:
            self._spaces[id(holder), kind] = Space(label, entries, **options)
        return self._spaces[id(holder), kind]

    def _add_space(self, holder: Any, kind: str, path: str, entries: Any, **options: Any) -> Space:
        """One on which every attribute that code spells is tried."""
        if (id(holder), kind) not in self._spaces:
            self._with_attributes.append((id(holder), kind))
        space = self._space(holder, kind, path + ".{}", entries, **options)
        self._attributes(space, self.usage.attributes)
        return space

    def _attributes(self, space: Space, names: Iterable[str]) -> None:
        self._name(space, names)
        if self.usage.reflects and not space.data_only:
            self._name_all(space)

    def _name_all(self, space: Space) -> None:
        if space.is_whole:
            return
        space.is_whole = True
        for name, value in list(space.entries.items()):
            is_data = not (space.data_only and _is_definition(name, value))
            if is_data and not str(name).startswith("__"):
                self._name(space, [name])
                self._follow(space.path(name), value)  # with no name, so a dict is watched whole

    def _name(self, space: Space, names: Iterable[Any], whole: bool = False) -> None:
        for name, check in space.watch(names):
            if space.data_only and _is_definition(name, check.value):
                self._follow(check.path, check.value)
            else:
                self._settings.update([name] if space.data_only else ())
                self._watch(check, None if whole else name)

    def _watch(self, check: Watched, name: str | None = None) -> None:
        self._checks.append(check)
        self._follow(check.path, check.value, name)

    # Objects

    def add(self, roots: Iterable[tuple[str, Any]]) -> None:
        for path, value in roots:
            self._follow(path, value)
        self._walk()

    def _follow(self, path: str, value: Any, name: str | None = None) -> None:
        if type(value) is str:
            self._texts |= names_in([value])
            path, value = value, sys.modules.get(value) if self.usage.looks_up_modules else None
        if type(value) not in contents.ATOMS and value is not MISSING:
            self._pending.append((path, value, name))

    def _walk(self) -> None:
        while self._pending or self._widen():
            path, value, name = self._pending.popleft()
            if type(value) in weakref.ProxyTypes and _is_dead(value):
                continue
            if isinstance(value, np.ndarray):
                keys = re.findall(r"\['(\w+)'\]$", path)
                self.named_arrays += [(each, value) for each in ([name] if name else keys)]
            elif isinstance(value, SimpleNamespace):
                self.namespaces.append((name or path, value))
            if id(value) in self.objects or id(value) in self._skipped:
                continue
            if name and not self.usage.reflects and self._visit_in_part(path, value, name):
                self._keyed.append((path, value, name))
            else:
                self.objects[id(value)] = value
                self._visit(path, value)

    def _visit_in_part(self, path: str, value: Any, name: str) -> bool:
        """Watch just what the uses of a name can learn of its value, if that is not everything."""
        uses = self._keys.get(name, {WHOLE})
        if not self._spares_writes:
            uses = set(map(key_of, uses))
        if uses == {STORED}:
            return type(value) in (Tensor, np.ndarray, tuple, list, dict)
        if uses == {APPENDED}:
            return self._is_taken_as_log(path, value)
        only_writes = type(value) is defaultdict and all(type(use) is Write for use in uses)
        if not (type(value) is dict or only_writes) or uses & {WHOLE, STORED, APPENDED}:
            return False
        space = self._space(value, "items", path + "[{}]", value)
        for use in sorted(uses - space.uses, key=str):
            key = key_of(use)
            self._checks += [check for _, check in space.watch([key])]
            item, _ = space.found.get(key, (MISSING, False))
            is_log = use == Write(key, appends=True) and self._is_taken_as_log(
                space.path(key), item
            )
            if not is_log and use != Write(key, appends=False):
                self._follow(space.path(key), item)
        space.uses |= uses
        return True

    def _is_taken_as_log(self, path: str, value: Any) -> bool:
        if type(value) in (list, deque) and id(value) not in self.logs:
            self.logs[id(value)] = Log(path, value)
        return id(value) in self.logs

    def _widen(self) -> bool:
        """Name what installed objects have, if it may be read unseen. Whether that led anywhere."""
        for package in self.opaque & self._installed.keys():
            for key in self._installed.pop(package):
                self._name_all(self._spaces[key])
        while self.usage.reflects and self._texts:
            names, self._texts = self._texts - self.usage.attributes, set()
            self._absorb(Usage(attributes=names))
        return bool(self._pending)

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors[undressed(value)] = value._storage  # a stand-in's hash reads its value
            self._follow(f"the hooks of {path}", value._hooks)
            if (own := getattr(value, "__dict__", None)) is not None:  # as a Parameter may have
                self._add_space(value, "attributes", path, own)
        elif isinstance(value, np.ndarray):
            self.arrays[id(value)] = Snapshot(path, value)
            self.owners.add(owner(value))
            self._follow(path, getattr(value, "__dict__", None))  # such as a mask
            self._follow(path, type(value))
            for item in value.flat if value.dtype == object else ():
                self._follow(f"an item of {path}", item)
        elif isinstance(value, np.generic):  # a row of a structured array is a view of it
            self._follow(path, np.asarray(value) if isinstance(value, np.void) else None)
        elif is_generator(value):
            self.generators.append((path, value, state_of(value)))
        elif isinstance(value, FunctionType):
            self._function(path, value)
        elif isinstance(value, ModuleType):
            if (origin := self.origin(vars(value))).is_watched:
                self._add_space(
                    value, "attributes", path, vars(value), data_only=origin is not Origin.USER
                )
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, Transform):
            self._follow(path, value.__wrapped__)
            if names := own_attributes(value):
                self._add_space(value, "attributes", path, dict.fromkeys(names), owner=value)
        elif isinstance(value, Openable):  # which never changes, but holds tensors
            self._parts((path, each) for each in attributes_of(value).values())
        elif isinstance(value, attrgetter | methodcaller) or value is getattr:
            self._absorb(Usage(reflects=True))
        elif isinstance(value, weakref.ref):
            self._follow(path, value())
        elif isinstance(value, ContextVar):
            self._watch(Watched(path, "{}.get({})", (value, MISSING), value.get(MISSING)))
        elif isinstance(value, contents.FOREIGN_DATA):
            self._checks.append(Watched(path, "bytes({})", (value,), bytes(value)))
        elif isinstance(value, contents.CACHE):
            self.caches.append((path, value))
            self._parts((path, each) for each in contents.cached_results(value))
            self._follow(path, value.__wrapped__)
        elif not isinstance(value, io.IOBase | Primitive | np.dtype | np.ufunc):
            self._instance(path, value)

    def _parts(self, parts: Iterable[contents.Part]) -> None:
        for part in parts:
            if isinstance(part, Watched):
                self._checks.append(part)
                part = part.path, None if part.value is HOLDS else part.value
            self._follow(*part)

    def _origin_of_class(self, kind: type) -> Origin:
        module = sys.modules.get(kind.__module__)
        return self.origin(vars(module)) if module else Origin.USER

    def _class(self, kind: type) -> None:
        self._follow(kind.__name__, type(kind))
        for each in kind.__mro__:
            if (origin := self._origin_of_class(each)).is_watched and not _is_written_in_c(each):
                members, data_only = vars(each), origin is not Origin.USER
                space = self._add_space(
                    each, "attributes", each.__name__, members, data_only=data_only
                )
                self._name(space, model_attributes(kind))
                # Special methods run without being named.
                for name, member in members.items():
                    is_field = isinstance(member, GetSetDescriptorType | MemberDescriptorType)
                    if is_field or not hasattr(type(member), "__get__"):
                        continue
                    if name.startswith("__"):
                        self._follow(f"{each.__name__}.{name}", member)
                    if self._is_an_extensions(type(member)):
                        self.opaque.add(_package_of_class(each))

    def _is_an_extensions(self, kind: type) -> bool:
        return _is_written_in_c(kind) and self._origin_of_class(kind).is_watched

    def _instance(self, path: str, value: Any) -> None:
        kind = type(value)
        if (origin := self._origin_of_class(kind)) is Origin.IGNORED or contents.is_machine_code(
            value
        ):
            return
        self._follow(path, value.__class__)  # a proxy's too
        if isinstance(value, contents.CONTAINERS):
            self._parts(contents.contents(path, value))
            self.has_tensor_keys |= isinstance(value, Mapping | Set) and any(
                isinstance(key, Tensor) for key in value
            )
        elif issubclass(value.__class__, Iterator):
            self.iterators.append(path)
        elif any(map(_is_written_in_c, kind.__mro__[:-1])):
            self._parts(contents.insides(path, value))
        # A bound method shows its function's attributes.
        own = None if isinstance(value, MethodType) else getattr(value, "__dict__", None)
        if isinstance(own, dict):
            self._checks.append(Watched(path, "{}.__dict__", (value,), own))
            space = self._add_space(value, "attributes", path, own)
            if names := model_attributes(kind):  # and weights may have computed names
                self._read_unseen(space, names)
                self._name(
                    space, names | {key for key, item in own.items() if isinstance(item, Tensor)}
                )
        for name, item in own.items() if isinstance(own, dict) else ():
            # A library's object may call the functions that it was given.
            if name == "__wrapped__" or (not origin.is_watched and isinstance(item, FunctionType)):
                self._follow(f"{path}.{name}", item)
        slotted = [each for each in kind.__mro__ if "__slots__" in vars(each)]
        members = (entry for each in slotted for entry in vars(each).items())
        if slots := {
            name: None for name, member in members if isinstance(member, MemberDescriptorType)
        }:
            space = self._add_space(value, "slots", path, slots, owner=value)
            self._name(space, slots if any(map(is_model_class, slotted)) else ())
        if origin is Origin.INSTALLED:
            keys = {(id(value), "attributes"), (id(value), "slots")} & self._spaces.keys()
            self._installed.setdefault(_package_of_class(kind), []).extend(keys)
