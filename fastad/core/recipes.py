"""A small composition that needs no gradient, as a list of NumPy's calls.

On small tensors, checking arguments and wrapping each step cost several times the arithmetic. So
once a composition has met the same shapes and settings a few times, its calls are noted, and from
then on made directly. They are the same calls, so they give the same bits.
"""

import functools
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NoReturn, cast

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.devices import device
from fastad.common.dtypes import DType
from fastad.core.mode import mode, next_serial, recorders, switched
from fastad.core.storage import Storage
from fastad.core.tensor import Function, Tensor, constant, wrap
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tape import NOWHERE, Line

_CALLS_BEFORE_NOTING = 4
_MOST_KINDS = 128  # of call, for each composition
_MOST_ELEMENTS = 1 << 14  # of any step, since a recipe frees nothing until its end
_ATOMS = frozenset((int, bool, str, type(None), DType, device))


class _Unfit(Exception):
    """A check has failed, or there can be no recipe. The composition itself is to run."""


def setting(value: Any) -> Any:
    """A key that equals another's only if no composition could tell the two apart."""
    if (kind := type(value)) in _ATOMS or isinstance(value, np.dtype):
        return kind, value
    if kind is float:
        return value.hex()
    if isinstance(value, tuple):
        return kind, *map(setting, value)
    if parts := getattr(kind, "_settings", None):
        return kind, *map(setting, parts(value))
    raise _Unfit


def _check(holds: np.ndarray) -> None:
    if not (holds.all() if holds.ndim else holds):
        raise _Unfit


class Notes:
    """The observer that takes a recipe down. Values are known by their places in one list."""

    line: Line | None = None

    def __init__(self, inputs: list[Storage]) -> None:
        self._start, self._has_drawn = next_serial(), False
        self._places = {each.serial: place for place, each in enumerate(inputs)}
        self.is_spoiled = len(self._places) < len(inputs)
        self._values: list[Any] = [None] * len(inputs)  # those that are the same in each call
        self._varying = set(range(len(inputs)))
        self._steps: list[tuple[int, Callable[..., Any], list[int]]] = []

    def here(self) -> Line:
        return NOWHERE

    def applied(self, primitive: Primitive, operands: Any, param: Any, result: Storage) -> Line:
        given = [each._storage if isinstance(each, Tensor) else each for each in operands]
        self._computed(primitive, given, param, result)
        return NOWHERE

    def checks(self, holds: Tensor, is_true: bool) -> None:
        """A check that fails after a draw could not leave the call to the composition."""
        self.is_spoiled |= self._has_drawn or not is_true
        if (place := self._place(holds._storage)) in self._varying:
            self._step(_check, [place])

    def draws(self, function: Callable[[], np.ndarray], result: Tensor) -> None:
        self._has_drawn, self._places[result._storage.serial] = True, self._step(function, [])

    def spoil(self, *event: Any, **details: Any) -> None:
        self.is_spoiled = True

    will_write = reads = differentiates = spoil

    def calls(self, function: Any, args: Any) -> NoReturn:
        raise AssertionError("a composition with a recipe has called a user's Function")

    def _constant(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _step(self, function: Callable[..., Any], operands: list[int]) -> int:
        self._varying.add(place := self._constant(None))
        self._steps.append((place, function, operands))
        return place

    def _place(self, storage: Storage) -> int:
        if storage.serial not in self._places:
            self.is_spoiled |= storage.serial < self._start or storage.is_on_gpu
            if self.is_spoiled or storage.parent is None:
                self._places[storage.serial] = self._constant(storage.array)
            else:
                self._computed(storage.primitive, [storage.parent], storage.param, storage)
        return self._places[storage.serial]

    def _computed(
        self, primitive: Primitive, given: list[Any], param: Any, result: Storage
    ) -> None:
        given = given if param is None else [*given, param]
        places = [self._place(x) if isinstance(x, Storage) else self._constant(x) for x in given]
        array = result.array
        self.is_spoiled |= result.is_on_gpu or bool(result.index) or array.size > _MOST_ELEMENTS
        if self.is_spoiled or self._varying.isdisjoint(places):
            self._places[result.serial] = self._constant(array)
            return
        arguments = [each.array if isinstance(each, Storage) else each for each in given]
        direct = mode.quietly(primitive.compute, *arguments)
        place = self._step(primitive.compute, places)
        if not isinstance(direct, np.ndarray):
            place = self._step(np.asarray, [place])
        elif direct.strides != array.strides:
            self.is_spoiled |= primitive.family is Family.VIEW or not array.flags.c_contiguous
            place = self._step(np.ndarray.copy, [place])
        self._places[result.serial] = place

    def recipe(self, result: Any) -> Callable[[list[Any]], Tensor] | None:
        """From the inputs' arrays to the result, unless that is a view of one of them."""
        if type(result) is not Tensor or result._storage.lineage()[-1].serial < self._start:
            return None
        # The caller may write to this result, so a constant one is kept in a copy.
        if (last := self._place(result._storage)) not in self._varying:
            self.is_spoiled |= not result._storage.array.flags.c_contiguous
            last = self._step(np.ndarray.copy, [self._constant(result._storage.array.copy())])
        if self.is_spoiled or result._weak:
            return None
        return functools.partial(
            _follow, self._needed(last), self._values, last, result._storage.is_portable
        )

    def _needed(self, last: int) -> list[Any]:
        """The steps that lead to a place, check or draw, each with what picks its operands."""
        needed, steps = {last}, []
        for place, function, operands in reversed(self._steps):
            if place in needed or function is _check or not operands:
                needed.update(operands)
                one = slice(operands[0], operands[0] + 1) if operands else slice(0)
                steps.append((place, function, itemgetter(*operands if operands[1:] else [one])))
        return steps[::-1]


def drawn(function: Callable[[], np.ndarray]) -> Tensor | None:
    """The new array that a function draws, unless something other than a recipe must see how."""
    notes: Notes | None = mode.notes
    if mode.observer is not notes or mode.levels or recorders or mode.written is not None:
        return None
    result = constant(mode.quietly(function))
    if notes:
        notes.draws(function, result)
    return result


def _follow(steps: Any, constants: list[Any], last: int, is_portable: bool, inputs: Any) -> Tensor:
    values = inputs + constants[len(inputs) :]
    for place, function, operands in steps:
        values[place] = function(*operands(values))
    storage = Storage(values[last])
    return wrap(storage.set_portable(True) if is_portable else storage)


def with_recipes(function: Function) -> Function:
    """For a composition of tensors and settings, which gives one tensor and reads no other state.

    It may check values with `require`, and then draw from the default generator.
    """
    known: dict[Hashable, Any] = {}  # a recipe, None, or the count of calls so far

    def noted(key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        if len(known) > _MOST_KINDS:
            known.clear()
        if not isinstance(count := known.get(key, 0), int):
            return function(*args, **kwargs)
        if count < _CALLS_BEFORE_NOTING:
            known[key] = count + 1
            return function(*args, **kwargs)
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        notes = Notes([each._storage for each in tensors])
        with switched(observer=notes, notes=notes):
            result = function(*args, **kwargs)
        known[key] = notes.recipe(result)
        return result

    @functools.wraps(function)
    def quickly(*args: Any, **kwargs: Any) -> Tensor:
        if mode.observer or mode.levels or recorders or (mode.call and mode.call.has_widened):
            return function(*args, **kwargs)
        parts: list[Any] = [defaults.stamp, *kwargs]
        arrays, links = [], mode.grad_enabled
        try:
            for each in (*args, *kwargs.values()) if kwargs else args:
                if not isinstance(each, Tensor):
                    parts.append(each if type(each) is int else setting(each))
                elif each._weak or not each._storage.is_plain or (links and each._edge()):
                    break
                else:
                    arrays.append(array := each._storage.array)
                    parts.append((array.shape, array.strides, array.dtype))
            else:
                if callable(recipe := known.get(key := tuple(parts))):
                    return mode.quietly(recipe, arrays)
                return noted(key, args, kwargs)
        except _Unfit:
            pass
        return function(*args, **kwargs)

    return cast(Function, quickly)
