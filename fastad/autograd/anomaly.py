"""`detect_anomaly`: observe each operation, and name the line that made the first NaN.

When a NaN is made, nobody knows yet whether a `where` will discard it. So it is only reported once
it is read, differentiated, returned by a compiled function, or left over at the end.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ContextDecorator
from functools import reduce
from typing import Any

import numpy as np

from fastad.autograd.blame import GIVEN, NO_NAN, Blame, has_nan, memory_of
from fastad.autograd.foreign import Outcome
from fastad.common.dtypes import INEXACT
from fastad.core.lines import users_line
from fastad.core.mode import mode, switched
from fastad.core.node import Node
from fastad.core.read import peek
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tape import NOWHERE, Line


def _storages(values: Iterable[Any]) -> list[Storage]:
    return [each._storage for each in values if isinstance(each, Tensor)]


def _forward_place(line: Line) -> str:
    return "an operation from before detection began" if line is NOWHERE else str(line)


class Detector:
    """An `Observer` that keeps no tape. While there is one, compiled functions run as Python."""

    def __init__(self, check_nan: bool) -> None:
        self._check_nan, self._blame = check_nan, Blame()
        # The arrays with blamed NaNs that nothing has consumed, each among its clones. One that has
        # only been compared counts for as long as someone keeps it.
        self._unused: dict[int, list[Any]] = {}
        self._compared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # For each running backward pass, its present line and the exception that it began under.
        self._passes: list[list[Any]] = []
        self._function_lines: weakref.WeakKeyDictionary[Outcome, Line] = weakref.WeakKeyDictionary()

    # Where it is

    def here(self) -> Line:
        return self.line or users_line()

    @property
    def line(self) -> Line | None:
        return self._passes[-1][0] if self._passes else None

    @line.setter
    def line(self, line: Line | None) -> None:
        """A backward pass sets the line of each node in turn, and None as it ends."""
        if line is not None:
            self._passes[-1][0] = line
            return
        last, outer_error = self._passes.pop()
        if (error := sys.exception()) is outer_error:
            self.check_unused()
        elif error is not None:
            error.add_note(f"This happened in the derivative of {_forward_place(last)}.")

    def differentiates(self, reached: list[Node], visited: list[Node], goals: set[Node]) -> None:
        self.check_unused()
        for node in visited:
            outcome = getattr(node, "outcome", None)  # of a user's Function
            node.line = node.line or (outcome and self._function_lines.get(outcome)) or NOWHERE
        self._passes.append([NOWHERE, sys.exception()])

    def _origin(self, operation: str) -> int:
        if self.line is None:
            return self._blame.number(f"{operation} at {users_line()}")
        return self._blame.number(
            f"{operation} in the derivative of {_forward_place(self.line)}, during the backward "
            f"pass at {users_line()}"
        )

    # Following NaNs

    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line:
        sources = _storages(operands)
        if primitive is p.clone:  # autograd saves clones, which nothing need ever consume
            self._blame.copies(result, sources[0])
            if clones := self._unused.get(id(memory_of(sources[0]))):
                clones.append(result.array)
                self._unused[id(result.array)] = clones
            return self.here()
        self._consume(sources, is_compared=result.array.dtype.kind not in INEXACT)
        if self._check_nan and has_nan(result):
            if primitive.family is Family.ELEMENTWISE:
                self._follow_elements(primitive, operands, result)
            elif primitive.family is Family.REDUCTION:
                earliest = self._blame.of(sources[0]).min(param, initial=NO_NAN)
                self._settle(f"`{primitive.name}`", earliest, result)
            else:
                self._follow_whole(f"`{primitive.name}`", sources, result)
        return self.here()

    def calls(self, function: Callable[..., Outcome], args: Any) -> Outcome:
        """A user's Function may compute with NumPy, out of sight."""
        with switched(call=None):  # so that NumPy does
            self._function_lines[outcome := function(*args)] = self.here()
        for result in _storages(leaves(getattr(outcome.results, "outputs", outcome.results))):
            if self._check_nan and has_nan(result):
                self._follow_whole("a Function", _storages(leaves(args)), result.whole)
        return outcome

    def _follow_elements(self, primitive: Primitive, operands: Any, result: Storage) -> None:
        origins: list[Any] = [
            self._blame.of(each._storage) if isinstance(each, Tensor) else NO_NAN
            for each in operands
        ]
        if primitive.name == "where":
            inherited = np.where(peek(operands[0]), *origins[1:])
        else:
            inherited = reduce(np.minimum, origins)
        self._settle(f"`{primitive.name}`", inherited, result)

    def _follow_whole(self, operation: str, sources: list[Storage], result: Storage) -> None:
        """A NaN that was only moved still shows its origin. Any other gets the earliest."""
        firsts = [self._blame.first(source) for source in sources]
        own, earliest = self._blame.of(result), min(firsts, default=NO_NAN)
        otherwise = GIVEN if GIVEN in firsts else earliest
        self._settle(operation, np.where(own < GIVEN, own, otherwise), result)

    def _settle(self, operation: str, inherited: Any, result: Storage) -> None:
        is_nan = self._blame.of(result) != NO_NAN
        origins = np.where(is_nan, inherited, NO_NAN)
        if (is_new := is_nan & (origins == NO_NAN)).any():
            origins[is_new] = self._origin(operation)
        if origins.min() < GIVEN:
            self._blame.assign(result, origins)
            self._leave(result)

    def will_write(self, target: Tensor, value: Tensor) -> None:
        self._consume([value._storage], is_compared=False)
        if self._blame.origins and self._blame.first(value._storage) < GIVEN:
            self._blame.copies(target._storage, value._storage)
            self._leave(target._storage)

    def _leave(self, storage: Storage) -> None:
        if not mode.transposing:  # whose values nothing reads
            memory = memory_of(storage)
            self._unused.setdefault(id(memory), [memory])

    def _consume(self, storages: list[Storage], is_compared: bool) -> None:
        for memory in map(memory_of, storages) if self._blame.origins else ():
            clones = self._unused.get(id(memory), ())
            for clone in clones:
                del self._unused[id(clone)]
            if not is_compared:
                self._compared.pop(id(memory), None)
            elif clones:
                self._compared[id(memory)] = memory

    # Reporting them

    def reads(self, tensor: Tensor, exported: bool) -> None:
        self._check([tensor._storage])

    def check_results(self, results: Any) -> None:
        arrays = [Storage(each) for each in leaves(results) if isinstance(each, np.ndarray)]
        self._check([*_storages(leaves(results)), *arrays])

    def check_unused(self) -> None:
        unused = [clones[0] for clones in self._unused.values()]
        self._check(map(Storage, [*unused, *self._compared.values()]))

    def _check(self, storages: Iterable[Storage]) -> None:
        # In a backward pass, the `where` that masks a cotangent may be yet to come.
        if self._passes or not self._blame.origins:
            return
        if (first := min(map(self._blame.first, storages), default=NO_NAN)) < GIVEN:
            origin, self._blame = list(self._blame.origins)[first], Blame()
            self._unused.clear()
            self._compared.clear()
            raise RuntimeError(f"detect_anomaly: the first NaN was made by {origin}")


def detector() -> Detector | None:
    return mode.observer if isinstance(mode.observer, Detector) else None


def undetected() -> AbstractContextManager[None]:
    return switched(observer=mode.recorder)


class detect_anomaly(ContextDecorator):
    """Within this, raise a RuntimeError that names the line which made the first NaN.

    An error in a backward pass gets a note with its forward line, also without `check_nan`.
    """

    _is_on = True

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan, self._outer = check_nan, list[Any]()

    def _recreate_cm(self) -> detect_anomaly:
        """Threads may share a decorated function."""
        twin = detect_anomaly(self._check_nan)
        twin._is_on = self._is_on
        return twin

    def __enter__(self) -> None:
        self._outer.append((mode.observer, mode.recorder))
        if self._is_on and mode.recorder:
            mode.recorder.refuse("it turns on anomaly detection", "turn it on around the call")
            mode.recorder = None
        mode.observer = Detector(self._check_nan) if self._is_on else mode.recorder

    def __exit__(self, kind: type | None, *exception: object) -> None:
        inner, (mode.observer, mode.recorder) = detector(), self._outer.pop()
        if inner and kind is None:
            inner.check_unused()


class set_detect_anomaly(detect_anomaly):
    """Turns detection on or off at once. As a context manager, it is undone afterwards."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_detect_anomaly: expected a bool, not {type(mode).__name__}")
        super().__init__(check_nan)
        self._is_on = mode
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:  # it has been left before
            super().__enter__()

    def __call__(self, function: Any) -> Any:
        mode.observer, mode.recorder = self._outer.pop()
        return super().__call__(function)
