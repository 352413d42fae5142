"""Learn which extents and strides of a function's tasks change from one tape to the next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.tasks import Lookup, Loop, Nonzero, Product, Routine, Task

_FIELDS: dict[type, tuple[str, ...]] = {
    Loop: ("shape", "strides"),
    Product: ("batch", "m", "n", "k", "left_strides", "right_strides"),
    Lookup: ("rows", "count", "width", "tables"),
    Nonzero: ("size", "count"),
    Routine: ("shapes",),
}


def _keeping_free(operation: Callable[[int, int], Any]) -> Callable[[int, Any], Any]:
    def method(self: int, other: Any) -> Any:
        result = operation(self, other)
        return Free(result) if result is not NotImplemented and abs(result) > 1 else result

    return method


class Free(int):
    """A number that a kernel is given at run time, as is whatever follows from it.

    In a task it is never 0, 1 or -1, since those change what a kernel has to do.
    """

    __slots__ = ()
    __add__ = __radd__ = _keeping_free(int.__add__)
    __mul__ = __rmul__ = _keeping_free(int.__mul__)
    __sub__, __floordiv__ = map(_keeping_free, (int.__sub__, int.__floordiv__))


def renumbered(task: Any, change: Callable[[int], Any]) -> Any:
    """The task with `change` applied to each extent and stride that could be `Free`."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple([changed(each) for each in value])
        return value if -2 < value < 2 else change(value)

    fields = {name: changed(getattr(task, name)) for name in _FIELDS[type(task)]}
    if isinstance(task, Loop) and (blocks := task.blocks):
        count, strides = changed((blocks.count, blocks.strides))
        fields["blocks"] = blocks._replace(count=count, strides=strides)
    elif isinstance(task, Routine) and task.name in ROLES:
        fields["param"] = tuple([axis._replace(size=changed(axis.size)) for axis in task.param])
    return replace(task, **fields)


class Sizes:
    """The tasks that one function has had. A number that most of its tapes lacked may vary."""

    def __init__(self) -> None:
        self._tapes, self._tapes_with = 0, Counter[int]()
        # For a task without its numbers, the ways of giving them: each fixed, or None if free.
        self._patterns: dict[Task, list[tuple[int | None, ...]]] = defaultdict(list)

    def marked(self, tasks: Sequence[Task]) -> list[Task | None]:
        """Each task of one more tape with its `Free` numbers, or None if it is to have none."""
        seen: set[int] = set()
        marked = [self._marked(task, seen) if type(task) in _FIELDS else None for task in tasks]
        self._tapes += 1
        self._tapes_with.update(seen)
        return marked

    def _marked(self, task: Task, seen: set[int]) -> Task | None:
        numbers: list[int] = []
        patterns = self._patterns[renumbered(task, numbers.append)]
        seen.update(numbers)
        pattern: tuple[int | None, ...] = tuple(numbers)
        if self._tapes:
            fitting = (each for each in patterns if all(map(_allows, each, numbers)))
            usual = (n if 2 * self._tapes_with[n] > self._tapes else None for n in numbers)
            pattern = min(fitting, key=lambda each: each.count(None), default=tuple(usual))
        if pattern not in patterns:
            patterns.append(pattern)
        if None not in pattern:
            return None
        fixed = iter(pattern)
        return renumbered(task, lambda number: next(fixed) or Free(number))


def _allows(fixed: int | None, number: int) -> bool:
    return fixed is None or fixed == number
