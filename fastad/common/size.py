"""`Size`: a shape, as torch's users know it."""

import math
import operator
from collections.abc import Iterable
from typing import Any

_MOST_KEPT = 4096
_item_of = tuple.__getitem__


class Size(tuple[int, ...]):
    """A shape that can count its elements. It prints as a tuple."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[int] = ()) -> "Size":
        return super().__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        part: Any = _item_of(self, index)
        return SIZES[part] if type(part) is tuple else part

    def __add__(self, other: Any) -> Any:
        return _size_if_integers((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _size_if_integers((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return SIZES[tuple.__mul__(self, count)]

    __rmul__ = __mul__
    __str__ = tuple.__repr__

    def __repr__(self) -> str:
        return f"fastad.Size({list(self)})"


class _Sizes(dict[tuple[int, ...], Size]):
    """The `Size` of each tuple of ints. Looking one up is ten times faster than making it."""

    def __missing__(self, shape: tuple[int, ...]) -> Size:
        if len(self) >= _MOST_KEPT:
            self.clear()
        return self.setdefault(shape, Size(shape))


SIZES = _Sizes()


def _size_if_integers(items: tuple[Any, ...]) -> tuple[Any, ...]:
    return SIZES[items] if all(isinstance(each, int) for each in items) else items


def as_tuples(value: Any) -> Any:
    """`value` with a plain tuple for each `Size`, also inside tuples and named tuples."""
    if not isinstance(value, tuple):
        return value
    return tuple.__new__(tuple if type(value) is Size else type(value), map(as_tuples, value))
