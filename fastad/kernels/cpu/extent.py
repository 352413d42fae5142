"""Sizes, strides and positions, which a kernel may know in advance or learn at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir

from fastad.common.dtypes import BOOL
from fastad.kernels.cpu.vector import I1, I32, Vector, call, call_intrinsic

I64 = ir.IntType(64)


def _arithmetic(instruction: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Extent, other: Index) -> Extent:
        operands = (other, self) if is_reflected else (self, other)
        emit = getattr(self.builder, instruction)
        return Extent(self.builder, emit(*map(as_value, operands)))

    return method


class Extent:
    """A size or a stride that is known only at run time, and stands in for an int.

    It is true and equals no int, so code for the general case gets emitted. It has no order.
    """

    def __init__(self, builder: ir.IRBuilder, value: Index) -> None:
        self.builder, self.value = builder, as_value(value)

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __floordiv__, __mod__ = map(_arithmetic, ["sub", "udiv", "urem"])
    __rsub__, __rfloordiv__ = _arithmetic("sub", True), _arithmetic("udiv", True)

    def __neg__(self) -> Extent:
        return 0 - self


Index: TypeAlias = ir.Value | Extent | int  # an int if it is known in advance


class Mask(NamedTuple):
    """The lanes of a ragged vector that exist: it starts at `first` of a run of `count` > 0."""

    count: Extent  # type: ignore[assignment]
    first: Index = 0

    def vector(self, lanes: int) -> Vector:
        builder, name = self.count.builder, f"llvm.get.active.lane.mask.v{lanes}i1.i32"
        bounds = (builder.trunc(as_value(each), I32) for each in (self.first, self.count))
        return Vector(builder, call(builder, name, ir.VectorType(I1, lanes), *bounds), BOOL)

    def clamped(self, lane: int) -> ir.Value:
        """The lane, or if that does not exist, the distance to the last one that does."""
        return call_intrinsic(
            self.count.builder, "smin", I64(lane), as_value(self.count - self.first - 1)
        )


def times(builder: ir.IRBuilder, index: Index, factor: Index) -> Index:
    if isinstance(index, int) and isinstance(factor, int):
        return index * factor
    return builder.mul(as_value(index), as_value(factor))


def as_value(index: Index) -> ir.Value:
    if isinstance(index, Extent):
        return index.value
    return I64(index) if isinstance(index, int) else index
