"""The state that a function depends on, found by watching which Python code runs."""

import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

import numpy as np

from fastad.core.fields import attributes_of
from fastad.core.lines import PACKAGE
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape
from fastad.jit.misses import Kind, Miss
from fastad.jit.source import Script
from fastad.jit.state import contents, draws
from fastad.jit.state.arrays import owner
from fastad.jit.state.mentions import READS_NO_VALUES
from fastad.jit.state.names import names_in, usage_of
from fastad.jit.state.packages import Origin, is_large, origin_of, package_of
from fastad.jit.state.places import Place
from fastad.jit.state.reach import Reach
from fastad.jit.state.spaces import HOLDS, Watched

# Whatever these parts of fastad call is their own affair, such as SciPy for a primitive.
_OWN_AFFAIRS = tuple(
    PACKAGE + part for part in ("common", "graph", "kernels", os.path.join("core", "apply"))
)
# fastad calls these on the objects that it is given.
_PROTOCOLS = {"__array__", "__call__", "__getitem__", "__iter__", "__len__"}
_HANDS_WORK_OVER = {
    "Thread.start",
    "ThreadPoolExecutor.submit",
    "Pool._map_async",
    "Pool.apply_async",
    "Pool.imap",
    "Pool.imap_unordered",
}


class Watch:
    """A snapshot of each piece of state, taken just before the first code that names it runs.

    `outside` leaves out what only the methods of `autograd.Function`s reach.
    """

    def __init__(self, reach: Reach) -> None:
        self.reach = self.outside = reach
        self.is_in_function = self.uses_threads = False
        self.read_by_numpy: set[int] = set()  # the owners of arrays
        self.temporary_shapes: set[Shape] = set()  # of the other arrays that it was seen to make
        self.opened: set[type] = set()  # the dataclasses whose fields are arguments
        self.refusal: Miss | None = None
        self.inner: list[Callable[[FrameType], None]] = []  # are told too, while a loop's step runs
        self._global_random_state = draws.global_state()
        self._random_line: Line | None = None

    @classmethod
    def over(cls, function: Callable[..., Any], roots: list[tuple[str, Any]]) -> "Watch":
        own = inspect.unwrap(function)
        own = own.func if isinstance(own, functools.partial) else own
        # A library that compiles its own functions is the user here.
        package = str(getattr(own, "__module__", "")).partition(".")[0]
        package = "" if is_large(getattr(sys.modules.get(package), "__dict__", {})) else package
        roots = [(getattr(own, "__name__", "self"), function), *roots]
        return cls(Reach(roots, package, spares_writes=True))

    # What runs

    def entered(self, frame: FrameType) -> None:
        """A function that is not fastad's is about to run."""
        for inner in self.inner:
            inner(frame)
        code = frame.f_code
        if id(code) in self.outside.entered and not usage_of(code).reflects:
            return
        origin, caller = self.reach.origin(frame.f_globals), self._caller(frame)
        if caller is None:
            return
        if self.is_in_function and self.outside is self.reach:
            self.outside = self.reach.fork()
        reaches = {self.reach} if self.is_in_function else {self.reach, self.outside}
        if origin.is_watched:
            for reach in reaches:
                reach.enter(code, frame.f_globals)
            if not self._random_line and any("rand" in name for name in code.co_names):
                self._random_line = Line(code.co_filename, code.co_firstlineno)
        elif caller.f_code.co_filename.startswith(PACKAGE):
            if code.co_name not in _PROTOCOLS:
                return
        elif code.co_qualname in _HANDS_WORK_OVER:
            self.uses_threads = True
            for reach in reaches:
                reach.hand_over()
        elif code is importlib.import_module.__code__:
            name = frame.f_locals["name"]
            for reach in reaches:
                reach.add([(name, sys.modules.get(name))])
        elif draws.takes_entropy(frame) and not _is_for_ignored_code(frame, caller):
            line = Line(caller.f_code.co_filename, caller.f_lineno)
            self._refuse(Miss(Kind.RANDOM, f"it draws from a generator without a seed at {line}"))
        if origin is Origin.STANDARD or (origin is Origin.INSTALLED and usage_of(code).reflects):
            self._given_to(frame, origin, reaches, is_direct=frame.f_back is caller)

    def _caller(self, frame: FrameType) -> FrameType | None:
        """The nearest frame that is watched or fastad's. None in an import or a primitive."""
        caller, is_imported = frame.f_back, False
        while caller and id(caller.f_code) not in self.reach.entered:
            if caller.f_code.co_filename.startswith(PACKAGE):
                is_own = is_imported or caller.f_code.co_filename.startswith(_OWN_AFFAIRS)
                return None if is_own else caller
            if caller.f_code.co_name == "_find_and_load":
                if frame.f_code.co_name != "<module>":
                    return None
                is_imported = True
            caller = caller.f_back
        if is_imported and caller and origin_of(frame.f_globals).is_watched:
            # The module's state was not there to be watched. The next recording will find it.
            self._refuse(Miss(Kind.REFUSED, f"it imports {frame.f_globals.get('__name__')}"))
        return None if is_imported else caller

    def _given_to(
        self, frame: FrameType, origin: Origin, reaches: set[Reach], is_direct: bool
    ) -> None:
        """A library's code, whose names are not tried on all objects, has got some to work on."""
        usage, given = usage_of(frame.f_code), list(frame.f_locals.values())
        if origin is Origin.INSTALLED:
            short = (each for each in given if type(each) in (tuple, list) and len(each) < 64)
            if names := names_in(chain(given, *short)) - self.outside.usage.attributes:
                self.name_attributes(names)
            given += [frame.f_globals.get(name) for name in usage.globals]
            spaces = [
                getattr(each, "__dict__", {}) for each in given if id(each) in self.reach.objects
            ]
            given += [
                space[name] for space in spaces for name in usage.attributes.intersection(space)
            ]
        known = [each for each in given if id(each) in self.reach.objects]
        # The descriptors of `functools` look into an instance only for their own name.
        is_reflective = usage.reflects and package_of(frame.f_globals) != "functools"
        for reach in reaches if known else ():
            reach.expose(known, usage.attributes, is_reflective)
        for each in given if is_reflective else ():
            if type(each) in self.opened:
                self.name_attributes(attributes_of(each))
        name = frame.f_code.co_name
        if is_direct and package_of(frame.f_globals) == "numpy" and name not in READS_NO_VALUES:
            operands = [] if name.endswith("_dispatcher") else list(leaves(given))
            if not any(isinstance(each, Tensor) for each in operands):
                for array in (each for each in operands if isinstance(each, np.ndarray)):
                    self.note_read(array)

    def name_attributes(self, names: Iterable[str]) -> None:
        """fastad itself is about to read these, as it does the fields of a dataclass."""
        for reach in {self.reach, self.outside}:
            reach.name_attributes(set(names))

    def note_read(self, array: np.ndarray) -> None:
        """NumPy computes with an array. A temporary one may come from any that has its shape."""
        if owner(array) in self.reach.owners:
            self.read_by_numpy.add(owner(array))
        elif not self.is_in_function:
            self.temporary_shapes.add(array.shape)

    def _refuse(self, miss: Miss) -> None:
        self.refusal = max(self.refusal or miss, miss, key=lambda each: each.kind)

    # What it has done

    def finish(self, repeated: Sequence[Place] = ()) -> None:
        """The function has returned. A replay will make its writes to the `repeated` places."""
        self.checks = self.reach.checks_but_for([*repeated])
        self._logs = [log for log in self.reach.logs.values() if log not in repeated]
        for path, cache in self.reach.caches:
            self.checks.append(contents.still_cached(path, cache))
            added = (
                each
                for each in contents.cached_results(cache)
                if id(each) not in self.reach.objects
            )
            if not all(map(contents.is_fixed, added)):  # the next recording will watch it
                self._refuse(Miss(Kind.REFUSED, f"it fills the cache of `{path}`"))

    def draws(self) -> Miss | None:
        """Whether a generator other than fastad's was drawn from since its snapshot."""
        for path, generator, state in self.reach.generators:
            if draws.state_of(generator) != state:
                return Miss(Kind.RANDOM, f"it draws from the generator `{path}`")
        if draws.global_state() == self._global_random_state:
            return None
        if not self._random_line and threading.active_count() > 1:  # the draw may be another's
            return Miss(Kind.REFUSED, "NumPy's or Python's generator was drawn from meanwhile")
        place = f" in the function at {self._random_line}" if self._random_line else ""
        return Miss(Kind.RANDOM, f"it draws from NumPy's or Python's random generator{place}")

    def changed(self, written: Sequence[np.ndarray] = ()) -> str | None:
        """The path of something that differs from its snapshot, other than in `written`."""
        if miss := self.first_change():
            return miss.cause
        for log in self._logs:
            if log.new_values() != []:
                return log.path
        for each in self.reach.arrays.values():
            if each.has_changed() and not shares_memory(each.array, written):
                return each.path
        return None

    @functools.cached_property
    def first_change(self) -> Callable[[], Miss | None]:
        """A quick check, of everything but modes and the contents of arrays."""
        script = Script()
        checks = (check for check in self.checks if not _is_mode(check))
        _write_checks(script, checks, lambda path: Miss(Kind.STATE, path))
        return script.function("")

    def switched_modes(self) -> list[tuple[dict[str, Any], Any]]:
        """The attributes of each module whose `training` has changed, with its new value.

        Steps that call `train()` or `eval()` are so common that a replay repeats this one change.
        """
        modes = [(check.objects[0], check.value) for check in self.checks if _is_mode(check)]
        return [(space, space["training"]) for space, was in modes if space["training"] is not was]

    def write_checks(self, script: Script) -> None:
        _write_checks(script, self.checks, lambda path: Miss(Kind.STATE, f"`{path}` changed"))


def static_watch(objects: Iterable[Any], beyond: Reach | None = None) -> Watch:
    """Of all that some objects, and the user's functions among them, might reach."""
    watch = Watch(Reach([("an argument", each) for each in objects], beyond=beyond).enter_all())
    watch.finish()
    return watch


def _is_for_ignored_code(frame: FrameType, caller: FrameType) -> bool:
    """Such as the random name of a lock or a temporary file."""
    between = takewhile(lambda each: each is not caller, (each for each, _ in walk_stack(frame)))
    return any(origin_of(each.f_globals) is Origin.IGNORED for each in between)


def _is_mode(check: Watched) -> bool:
    is_entry = check.template == "{}[{}]" and type(space := check.objects[0]) is dict
    is_mode = is_entry and check.objects[1] == "training" and "_modules" in space
    return is_mode and type(space.get("training")) is bool


def _write_checks(script: Script, checks: Iterable[Watched], miss: Callable[[str], Miss]) -> None:
    deleted = script.name(miss("<a deleted variable or key>"))
    with script.block("try", f"except (KeyError, ValueError): return {deleted}"):
        for path, template, objects, value in checks:
            expression = template.format(*map(script.name, objects))
            if value is HOLDS:
                script.require(expression, miss(path))
            else:
                script.require_same(expression, value, miss(path))


def shares_memory(array: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    return any(
        np.may_share_memory(array, each) and np.shares_memory(array, each) for each in others
    )
