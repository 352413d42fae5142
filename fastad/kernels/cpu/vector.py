"""LLVM vectors with Python's operators, so that kernels read as the maths that they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import BOOL

I1, I32 = ir.IntType(1), ir.IntType(32)


def element_type(dtype: np.dtype) -> ir.Type:
    """The type of one lane. A float16 is only ever moved or converted, so it stays as bits."""
    if dtype == BOOL:
        return I1
    if dtype.kind == "f" and dtype.itemsize > 2:
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


class _Splat(ir.Constant):
    """A constant with equal lanes. llvmlite's own spells out each lane, which is slow."""

    def __init__(self, kind: ir.VectorType, lane: ir.Constant) -> None:
        self.type, self.constant = kind, lane

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


def _mangle(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """The result of a function from outside the module, which its first call declares."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def call_intrinsic(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """The result of `llvm.<name>`, which has the type of its arguments."""
    kind = arguments[0].type
    return call(builder, f"llvm.{name}.{_mangle(kind)}", kind, *arguments)


def _arithmetic(integer: str, floating: str = "") -> Callable[[Vector, Vector | float], Vector]:
    """The method for an operator, given the builder's instructions for each kind of dtype."""

    def method(a: Vector, b: Vector | float) -> Vector:
        emit = getattr(a.builder, floating if a.dtype.kind == "f" else integer)
        return a._new(emit(a.value, a.like(b).value))

    return method


def _comparison(operator: str) -> Callable[[Vector, Vector | float], Vector]:
    def method(a: Vector, b: Vector | float) -> Vector:
        if a.dtype.kind == "f":
            emit = a.builder.fcmp_unordered if operator == "!=" else a.builder.fcmp_ordered
        else:
            emit = a.builder.icmp_signed if a.dtype.kind == "i" else a.builder.icmp_unsigned
        return Vector(a.builder, emit(operator, a.value, a.like(b).value), BOOL)

    return method


class Vector:
    """Any number of lanes of one dtype. A Python number beside a vector fills every lane."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: np.dtype) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype
        self.lanes: int = value.type.count

    @staticmethod
    def constant(builder: ir.IRBuilder, number: Any, dtype: np.dtype, lanes: int) -> Vector:
        element = element_type(dtype)
        if dtype == np.float16:
            number = np.float16(number).view(np.int16)
        lane = element(int(number) if isinstance(element, ir.IntType) else float(number))
        kind = ir.VectorType(element, lanes)
        return Vector(builder, _Splat(kind, lane), dtype)

    @staticmethod
    def splat(builder: ir.IRBuilder, scalar: ir.Value, dtype: np.dtype, lanes: int) -> Vector:
        one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
        return Vector(builder, one, dtype).shuffle([0] * lanes)

    def like(self, other: Vector | float) -> Vector:
        """`other` as a vector with these lanes and, if it is a number, this dtype."""
        if isinstance(other, Vector):
            return other
        return Vector.constant(self.builder, other, self.dtype, self.lanes)

    def lane(self, index: int) -> ir.Value:
        return self.builder.extract_element(self.value, I32(index))

    def shuffle(self, lanes: list[int], other: Vector | None = None) -> Vector:
        """The given lanes of this vector followed by `other`."""
        mask = ir.VectorType(I32, len(lanes))([I32(lane) for lane in lanes])
        second = self if other is None else other
        return self._new(self.builder.shuffle_vector(self.value, second.value, mask))

    def instruction(self, name: str, dtype: Any) -> Vector:
        """The result of an LLVM conversion to `dtype`, such as "bitcast", "sitofp" or "zext"."""
        dtype = np.dtype(dtype)
        kind = ir.VectorType(element_type(dtype), self.lanes)
        return Vector(self.builder, getattr(self.builder, name)(self.value, kind), dtype)

    def view(self, dtype: Any) -> Vector:
        return self.instruction("bitcast", dtype)

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        arguments = [self.value, *(self.like(other).value for other in others)]
        return self._new(call_intrinsic(self.builder, name, *arguments))

    def fma(self, factor: Vector | float, addend: Vector | float) -> Vector:
        """`self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def where(self, chosen: Vector | float, otherwise: Vector | float) -> Vector:
        """Select by this boolean vector. At least one branch is a vector."""
        model = chosen if isinstance(chosen, Vector) else otherwise
        assert isinstance(model, Vector)
        branches = model.like(chosen).value, model.like(otherwise).value
        return model._new(self.builder.select(self.value, *branches))

    def any(self) -> ir.Value:
        """Whether some lane of this boolean vector is true, as a scalar to branch on."""
        return call(self.builder, f"llvm.vector.reduce.or.v{self.lanes}i1", I1, self.value)

    def _new(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value, self.dtype)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __and__, __or__, __xor__, __lshift__ = map(_arithmetic, ["and_", "or_", "xor", "shl"])
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = map(_comparison, ["==", "!="])  # type: ignore[assignment]

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        return self._new(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else (self < 0).where(-self, self)

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __rshift__(self, other: Vector | int) -> Vector:
        return _arithmetic("ashr" if self.dtype.kind == "i" else "lshr")(self, other)


def pieces(total: int, size: int) -> list[tuple[int, int]]:
    """The start and length of each piece, when `total` is cut into pieces of at most `size`."""
    return [(start, min(size, total - start)) for start in range(0, total, size)]


def resize(vector: Vector, lanes: int) -> Vector:
    """The vector with lanes dropped from its end, or zeros added."""
    if lanes == vector.lanes:
        return vector
    return vector.shuffle([min(lane, vector.lanes) for lane in range(lanes)], vector.like(0))


def padded(lanes: int) -> int:
    """The next number of lanes that one instruction can load."""
    return 1 << (lanes - 1).bit_length()
