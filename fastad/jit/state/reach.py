"""Find the Python state that a function can reach, and a check for each piece of it."""

import array
import functools
import inspect
import io
import random
import reprlib
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from importlib.util import resolve_name
from operator import attrgetter, methodcaller
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from fastad.autograd.function import Function
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.core.transform import Transform, own_attributes
from fastad.graph.primitives.primitive import Primitive
from fastad.jit.equality import same_items
from fastad.jit.state.models import is_model_class, model_attributes
from fastad.jit.state.names import WHOLE, Usage, usage_of
from fastad.jit.state.packages import is_installed

MISSING = object()
HOLDS = object()  # in place of a value: the expression must stay true
_ATOMS = frozenset((int, float, bool, str, bytes, complex, type(None)))
_SHORT = 8  # up to this many items are checked one by one, which is faster than a call
# How wrappers refer to what they wrap.
_WRAPPED: dict[type, tuple[str, ...]] = {
    Transform: ("__wrapped__",),
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    **dict.fromkeys((type({}.keys()), type({}.values()), type({}.items())), ("mapping",)),
}
# Special methods that using an existing object does not run.
_LIFE_CYCLE = frozenset(
    f"__{name}__"
    for name in ("init", "new", "post_init", "del", "repr", "str", "getstate", "setstate", "reduce")
) | {"__annotate_func__"}
# A dataclass's own versions name every field, so they count only if the code compares objects.
_COMPARING = frozenset(("__eq__", "__hash__"))
_HOSTED = ("forward", "backward", "setup_context", "jvp")


class Watched(NamedTuple):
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


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _with_nested(each) if isinstance(each, CodeType) else ()


class Reach:
    """Follows the names in the user's bytecode, and stops at installed packages.

    Bytecode does not say whose attribute a name is, so every name is tried on every object.
    If a tape `hosts` the methods of each `autograd.Function`, what they reach is their own affair.
    A search `beyond` another leaves out the objects that that one found.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: list[tuple[str, Any]],
        hosts: bool = False,
        beyond: "Reach | None" = None,
    ) -> None:
        self.usage, self._hosts, self.has_functions = Usage(), hosts, False
        self._skipped = beyond.objects if beyond else {}
        self.usage.absorb(beyond.usage if beyond else Usage())
        own = inspect.unwrap(function)
        own = own.func if isinstance(own, functools.partial) else own
        # A library that compiles its own functions is the user here.
        self._own_package = str(getattr(own, "__module__", "")).partition(".")[0]
        known = None
        # Code found in one walk may name more attributes of objects that were already passed.
        while known != self.usage:
            known = Usage()
            known.absorb(self.usage)
            self._walk([(getattr(own, "__name__", "self"), function), *arguments])

    def _walk(self, roots: list[tuple[str, Any]]) -> None:
        self.checks: list[Watched] = []
        self.objects: dict[int, Any] = {}
        self.tensors: dict[Tensor, Storage] = {}  # with their storages, which may be replaced
        self.arrays: list[tuple[str, np.ndarray]] = []
        self.generators: list[tuple[str, Any]] = []
        self.iterators: list[str] = []
        self.named_arrays: list[tuple[Any, np.ndarray]] = []  # by variable, attribute or key
        self.codes: dict[int, CodeType] = {}  # the user's, by identity
        self.has_tensor_keys = False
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
            elif id(value) not in self.objects and id(value) not in self._skipped:
                self.objects[id(value)] = value
                self._visit(path, value)

    def _follow(self, path: str, value: Any, name: str | None = None) -> None:
        if type(value) not in _ATOMS and value is not MISSING:
            self._pending.append((path, value, name))

    def _watch(self, check: Watched, name: str | None = None) -> None:
        self.checks.append(check)
        self._name(name, check.value)
        self._follow(check.path, check.value, name)

    def _name(self, name: Any, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self.named_arrays.append((name, value))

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
            check = Watched(path(key), "{}[{}]", (space, key), space[key])
            self._watch(check, key if named else None)
            self._name(key, space[key])
        absent = [key for key in fresh if key not in space]
        if len(absent) > _SHORT:
            # If every key is watched, none can have appeared while their number is the same.
            count = len(space) if len(fresh) - len(absent) == len(space) else -1
            template, objects = "len({}) == {} or {}.isdisjoint({})", (space, count, space.keys())
            self.checks.append(
                Watched(path("<new>"), template, (*objects, frozenset(absent)), HOLDS)
            )
        else:
            self.checks += [
                Watched(path(key), "{} not in {}", (key, space), HOLDS) for key in absent
            ]

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self.tensors[value] = value._storage
            self._follow(f"the hooks of {path}", value._hooks)
            if (own := getattr(value, "__dict__", None)) is not None:  # as a Parameter may have
                self._attributes(path, own, self.usage.reflects)
        elif isinstance(value, np.ndarray):
            self.arrays.append((path, value))
            self._follow(path, getattr(value, "__dict__", None))  # such as a mask
            for item in value.flat if value.dtype == object else ():
                self._follow(f"an item of {path}", item)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append((path, value))
        elif isinstance(value, FunctionType):
            self._function(path, value)
        elif isinstance(value, ModuleType):
            if self._is_users(vars(value)):
                self._attributes(path, vars(value), self.usage.reflects)
        elif isinstance(value, type):
            self._class(value, constructs=True)
            self._class(type(value), constructs=False)
        elif wrapper := next(filter(_WRAPPED.__contains__, type(value).__mro__), None):
            for name in _WRAPPED[wrapper]:
                self._follow(path, getattr(value, name))
            if wrapper is Transform:
                names = self.usage.attributes.intersection(own_attributes(value))
                self._entries(vars(value), names, functools.partial("{}.{}".format, path))
        elif isinstance(value, attrgetter | methodcaller):
            self.usage.reflects = True
        elif isinstance(value, weakref.ref):
            self._follow(path, value())
        elif isinstance(value, ContextVar):
            self._watch(Watched(path, "{}.get({})", (value, MISSING), value.get(MISSING)))
        else:
            self._contents(path, value)
            self._instance(path, value)

    def _is_users(self, module: dict[str, Any]) -> bool:
        package = str(module.get("__name__")).partition(".")[0]
        is_own = package == self._own_package and package not in ("fastad", "numpy", "builtins")
        return is_own or not is_installed(module)

    def _function(self, path: str, function: FunctionType) -> None:
        code, space = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        for name in ("__wrapped__", "registry"):  # the second is `singledispatch`'s
            self._follow(path, vars(function).get(name))
        if not self._is_users(space):
            # A library's decorator keeps the user's function in its closure, beside its own state.
            for name, cell in cells:
                if callable(contents := _cell_contents(cell)) and type(contents) is not Primitive:
                    self._follow(name, contents)
            return
        usage = usage_of(code, code.co_filename)
        self.usage.absorb(usage)
        self.codes.update((id(each), each) for each in _with_nested(code))
        self.checks.append(Watched(f"the code of {path}", "{}.__code__", (function,), code))
        for name, cell in cells:
            if (contents := _cell_contents(cell)) is MISSING:
                self.checks.append(Watched(name, "{}({})", (_cell_contents, cell), MISSING))
            else:
                self._watch(Watched(name, "{}.cell_contents", (cell,), contents), name)
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, kind):
                self._watch(Watched(f"a default of {path}", "{}." + kind, (function,), defaults))
        if usage.globals & {"globals", "eval"}:
            self._entries(
                space, [name for name in space if not name.startswith("_")], str, named=False
            )
        self._entries(space, usage.globals, str)
        for name, level in usage.imports:
            self._import(resolve_name("." * level + name, space.get("__package__")))
        if vars(function) or function.__name__ in {*usage.globals, *code.co_freevars}:
            self._attributes(path, vars(function), everything=False)

    def _import(self, name: str) -> None:
        for each in (name.partition(".")[0], name):
            if each in sys.modules:
                self._follow(each, sys.modules[each])
            else:  # its state cannot be watched yet, so the recording that imports it is not kept
                self._entries(sys.modules, [each], lambda _: f"sys.modules[{name!r}]")

    def _attributes(
        self, path: str, space: Mapping[str, Any], everything: bool, also: Iterable[str] = ()
    ) -> None:
        names = self.usage.attributes.union(also)
        if everything:
            names = names | {name for name in space if not str(name).startswith("__")}
            self.checks.append(Watched(f"{path}.<new>", "len({})", (space,), len(space)))
        self._entries(space, names, functools.partial("{}.{}".format, path), named=not everything)

    def _class(self, kind: type, constructs: bool) -> bool:
        """Returns whether any of its classes is the user's."""
        modules = [(each, sys.modules.get(each.__module__)) for each in kind.__mro__]
        users = [each for each, module in modules if not module or self._is_users(vars(module))]
        # Another library's base class may call any of the user's methods.
        has_library_base = any(
            each.__module__.partition(".")[0] not in sys.stdlib_module_names
            for each in kind.__mro__
            if each not in users and not is_model_class(each)
        )
        for each in users:
            if (id(each), constructs) in self._watched:
                continue
            self._watched.add((id(each), constructs))
            space = self._spaces.setdefault(each, vars(each))
            implicit = {
                name
                for name, member in space.items()
                if isinstance(member, FunctionType) and (name.startswith("__") or has_library_base)
            }
            implicit -= frozenset() if constructs else _LIFE_CYCLE
            if is_dataclass(each) and not self.usage.compares_equality:
                implicit -= _COMPARING
            self._entries(space, implicit, functools.partial("{}.{}".format, each.__name__))
            if issubclass(each, Function):
                self.has_functions = True
                self._watched.update((id(space), name) for name in _HOSTED if self._hosts)
            self._attributes(each.__name__, space, self.usage.reflects, model_attributes(kind))
        return bool(users)

    def _contents(self, path: str, value: Any) -> None:
        named = value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value
        for key, item in named.items() if isinstance(named, dict) else ():
            self._name(key, item)
        if isinstance(value, dict) and len(value) <= _SHORT and all(type(k) is str for k in value):
            template, keys = ("[*{}] == {}", [*value]) if len(value) > 1 else ("len({}) == {}", 0)
            self.checks.append(Watched(path, template, (value, keys or len(value)), HOLDS))
            for key, item in value.items():
                # A `defaultdict` would make up the key that it has lost.
                lookup = "{}.get({}, {})" if hasattr(type(value), "__missing__") else "{}[{}]"
                self._watch(Watched(f"{path}[{key!r}]", lookup, (value, key, MISSING), item))
        elif isinstance(value, dict | MappingProxyType):
            self.has_tensor_keys |= any(isinstance(key, Tensor) for key in value)
            for part in (value.keys(), value.values()):
                self.checks.append(
                    Watched(path, "{}({}, {})", (same_items, part, tuple(part)), HOLDS)
                )
            for key, item in value.items():
                self._follow(f"a key of {path}", key)
                if type(item) not in _ATOMS:
                    self._follow(f"{path}[{reprlib.repr(key)}]", item)
        elif type(value) is list and len(value) <= _SHORT:
            self.checks.append(Watched(path, "len({})", (value,), len(value)))
            for position, item in enumerate(value):
                self._watch(Watched(f"{path}[{position}]", "{}[{}]", (value, position), item))
        elif isinstance(value, list | tuple | deque | set | frozenset | bytearray | array.array):
            if isinstance(value, set | frozenset):
                self.has_tensor_keys |= any(isinstance(item, Tensor) for item in value)
            if not isinstance(value, tuple | frozenset):
                self.checks.append(
                    Watched(path, "{}({}, {})", (same_items, value, tuple(value)), HOLDS)
                )
            for position, item in enumerate(value):
                if type(item) not in _ATOMS:
                    self._follow(f"{path}[{position}]", item)
        elif issubclass(value.__class__, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(path)

    def _instance(self, path: str, value: Any) -> None:
        is_users = self._class(value.__class__, constructs=False)  # a proxy's too
        space = getattr(value, "__dict__", None)
        if isinstance(space, dict):
            is_collection = isinstance(value, Mapping | Sequence)  # as with UserDict's `data`
            self.checks.append(Watched(path, "{}.__dict__", (value,), space))
            everything = self.usage.reflects or is_collection
            if own := model_attributes(type(value)):  # and weights may have computed names
                own |= {name for name, item in space.items() if isinstance(item, Tensor)}
            self._attributes(path, space, everything, own)
            for name, item in space.items():
                # A library's object may call the functions that it was given.
                if name == "__wrapped__" or (not is_users and isinstance(item, FunctionType)):
                    self._follow(f"{path}.{name}", item)
        for kind in type(value).__mro__[:-1] if hasattr(type(value), "__slots__") else ():
            for name, member in vars(kind).items():
                used = self.usage.reflects or name in self.usage.attributes or is_model_class(kind)
                if used and isinstance(member, MemberDescriptorType):
                    objects = (getattr, value, name, MISSING)
                    check = Watched(
                        f"{path}.{name}", "{}({}, {}, {})", objects, getattr(value, name, MISSING)
                    )
                    self._watch(check, name)
