"""Find the Python state that a function can reach, and a check for each piece of it."""

import functools
import inspect
import io
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from importlib.util import resolve_name
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastad.core.tensor import Tensor
from fastad.jit.bytecode import WHOLE, Usage, is_installed, usage_of
from fastad.jit.script import same_items

MISSING = object()
_ATOMS = frozenset((int, float, bool, str, bytes, complex, type(None)))
# How the standard wrappers refer to what they wrap.
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
}
# Special methods that using an existing object does not run.
_LIFE_CYCLE = frozenset(
    f"__{name}__"
    for name in ("init", "new", "post_init", "del", "repr", "str", "getstate", "setstate", "reduce")
)


class Check(NamedTuple):
    """`template`, filled with `objects`, is an expression that must stay the same as `value`."""

    path: str
    template: str
    objects: tuple[Any, ...]
    value: Any


def _cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Reach:
    """Follows the names in the user's bytecode, and stops at installed packages.

    Bytecode does not say whose attribute a name is, so every name is tried on every object.
    """

    def __init__(self, function: Callable[..., Any], arguments: list[tuple[str, Any]]) -> None:
        self.usage = Usage()
        own = inspect.unwrap(function)
        own = own.func if isinstance(own, functools.partial) else own
        # A library that compiles its own functions is the user here.
        self._own_package = str(getattr(own, "__module__", "")).partition(".")[0]
        known = None
        # Code found in one walk may name more attributes of objects that were already passed.
        while known != (
            now := (len(self.usage.attributes), len(self.usage.keys), self.usage.reflects)
        ):
            known = now
            self._walk([(getattr(own, "__name__", "self"), function), *arguments])

    def _walk(self, roots: list[tuple[str, Any]]) -> None:
        self.checks: list[Check] = []
        self.objects: dict[int, Any] = {}
        self.tensors: list[Tensor] = []
        self.arrays: list[tuple[str, np.ndarray]] = []
        self.generators: list[tuple[str, Any]] = []
        self.iterators: list[str] = []
        self._spaces: dict[type, Mapping[str, Any]] = {}  # `vars` makes a new view each time
        self._watched: set[tuple[int, Any]] = set()
        self._keys: dict[str, set[Any]] = {}
        for variable, key in self.usage.keys:
            self._keys.setdefault(variable, set()).add(key)
        self._pending: deque[tuple[str, Any, str | None]] = deque((*root, None) for root in roots)
        while self._pending:
            path, value, name = self._pending.popleft()
            keys = self._keys.get(name or "", {WHOLE})
            if type(value) is dict and WHOLE not in keys and not self.usage.reflects:
                self._entries(value, keys, functools.partial("{}[{!r}]".format, path), named=False)
            elif id(value) not in self.objects:
                self.objects[id(value)] = value
                self._visit(path, value)

    def _follow(self, path: str, value: Any, name: str | None = None) -> None:
        if type(value) not in _ATOMS and value is not MISSING:
            self._pending.append((path, value, name))

    def _watch(self, check: Check, name: str | None = None) -> None:
        self.checks.append(check)
        self._follow(check.path, check.value, name)

    def _entries(
        self,
        space: Mapping[Any, Any],
        keys: Iterable[Any],
        path: Callable[[Any], str],
        named: bool = True,
    ) -> None:
        """Watch some keys of a namespace. That one is absent matters too."""
        identity = id(space)
        fresh = [key for key in keys if (identity, key) not in self._watched]
        self._watched.update((identity, key) for key in fresh)
        for key in sorted((key for key in fresh if key in space), key=str):
            check = Check(path(key), "{}.get({}, {})", (space, key, MISSING), space[key])
            self._watch(check, key if named else None)
        if absent := frozenset(key for key in fresh if key not in space):
            self.checks.append(
                Check(path("<new>"), "{}.isdisjoint({})", (space.keys(), absent), True)
            )

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, np.ndarray):
            self.arrays.append((path, value))
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append((path, value))
        elif isinstance(value, FunctionType):
            self._function(path, value)
        elif isinstance(value, ModuleType):
            if self._is_users(vars(value)):
                self._attributes(path, vars(value), everything=False)
        elif isinstance(value, type):
            self._class(value, constructs=True)
        elif type(value) in _WRAPPED:
            for name in _WRAPPED[type(value)]:
                self._follow(path, getattr(value, name))
        else:
            self._contents(path, value)
            self._instance(path, value)

    def _is_users(self, module: dict[str, Any]) -> bool:
        package = str(module.get("__name__")).partition(".")[0]
        return package == self._own_package not in (
            "fastad",
            "numpy",
            "builtins",
        ) or not is_installed(module)

    def _function(self, path: str, function: FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self._follow(path, vars(function).get("__wrapped__"))
        if not self._is_users(space):
            # A library's decorator keeps the user's function in its closure, beside its own state.
            for name, cell in cells:
                if callable(contents := _cell_contents(cell)):
                    self._follow(name, contents)
            return
        usage = usage_of(code, code.co_filename)
        self.usage.absorb(usage)
        self.checks.append(Check(f"the code of {path}", "{}.__code__", (function,), code))
        for name, cell in cells:
            check = Check(name, "{}({})", (_cell_contents, cell), _cell_contents(cell))
            self._watch(check, name)
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, kind):
                self._watch(Check(f"a default of {path}", "{}." + kind, (function,), defaults))
        if usage.globals & {"globals", "eval"}:
            self._entries(
                space, [name for name in space if not name.startswith("_")], str, named=False
            )
        self._entries(space, usage.globals, str)
        for name, level in usage.imports:
            name = resolve_name("." * level + name, space.get("__package__"))
            self._follow(name, sys.modules.get(name))
        if vars(function) or function.__name__ in {*usage.globals, *code.co_freevars}:
            self._attributes(path, vars(function), everything=False)

    def _attributes(self, path: str, space: Mapping[str, Any], everything: bool) -> None:
        names = self.usage.attributes | ({*space} if everything else set())
        self._entries(space, names, functools.partial("{}.{}".format, path))

    def _class(self, kind: type, constructs: bool) -> bool:
        """Returns whether any of its classes is the user's."""
        modules = [(each, sys.modules.get(each.__module__)) for each in kind.__mro__]
        users = [each for each, module in modules if not module or self._is_users(vars(module))]
        for each in users:
            skipped = set() if constructs else _LIFE_CYCLE
            # A dataclass's own comparison names every field, whether or not the function uses it.
            skipped |= (
                {"__eq__", "__hash__", "__setattr__", "__delattr__"}
                if is_dataclass(each)
                else set()
            )
            if (id(each), constructs) not in self._watched:
                self._watched.add((id(each), constructs))
                for name, member in vars(each).items():
                    special = name.startswith("__") and isinstance(member, FunctionType)
                    if special and name not in skipped:
                        self._follow(f"{each.__name__}.{name}", member)
                names = {
                    name for name in vars(each) if self.usage.reflects and not name.startswith("__")
                }
                space = self._spaces.setdefault(each, vars(each))
                self._entries(
                    space,
                    names | self.usage.attributes,
                    functools.partial("{}.{}".format, each.__name__),
                )
        return bool(users)

    def _contents(self, path: str, value: Any) -> None:
        if isinstance(value, dict):
            for part in (value.keys(), value.values()):
                self.checks.append(Check(path, "{}({}, {})", (same_items, part, tuple(part)), True))
            for key, item in value.items():
                self._follow(f"{path}[{key!r}]", item)
        elif isinstance(value, list | tuple | deque | set | frozenset | bytearray):
            if not isinstance(value, tuple | frozenset):
                self.checks.append(
                    Check(path, "{}({}, {})", (same_items, value, tuple(value)), True)
                )
            for position, item in enumerate(value):
                if type(item) not in _ATOMS:
                    self._follow(f"{path}[{position}]", item)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(path)

    def _instance(self, path: str, value: Any) -> None:
        is_users = self._class(type(value), constructs=False)
        space = getattr(value, "__dict__", None)
        if isinstance(space, dict):
            is_collection = isinstance(value, Mapping | Sequence)  # a library's, such as UserDict
            everything = self.usage.reflects or (is_collection and not is_users)
            self.checks.append(Check(path, "{}.__dict__", (value,), space))
            self._attributes(path, space, everything)
            self._follow(path, space.get("__wrapped__"))
        for kind in type(value).__mro__[:-1] if hasattr(type(value), "__slots__") else ():
            for name, member in vars(kind).items():
                used = self.usage.reflects or name in self.usage.attributes
                if used and isinstance(member, MemberDescriptorType):
                    objects = (getattr, value, name, MISSING)
                    check = Check(
                        f"{path}.{name}", "{}({}, {}, {})", objects, getattr(value, name, MISSING)
                    )
                    self._watch(check, name)
