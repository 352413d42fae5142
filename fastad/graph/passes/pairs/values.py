"""Rows with Python's operators, so that the formulas of complex functions read as maths."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastad.common.dtypes import BOOL
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, Window, window_shape
from fastad.graph.tape import NOWHERE, FlatTape
from fastad.graph.tasks import Shape


class Writer:
    """A new tape, and the user's line that its next rows belong to."""

    def __init__(self) -> None:
        self.tape, self.line = FlatTape(), NOWHERE

    def row(
        self, primitive: Primitive, operands: Any, param: Any, shape: Shape, dtype: np.dtype
    ) -> Real:
        rows = [each.row for each in operands]
        number = self.tape.append(primitive, rows, param, shape, dtype, self.line)
        return Real(self, number, shape, dtype)

    def input(self, shape: Shape, dtype: np.dtype) -> Real:
        return Real(self, self.tape.add_input(shape, dtype), shape, dtype)

    def constant(self, value: np.ndarray) -> Real:
        return Real(self, self.tape.add_constant(value), value.shape, value.dtype)


def call(primitive: Primitive, *operands: Real | float) -> Real:
    """An elementwise row. Numbers take the dtype of the last row among the operands."""
    model = next(each for each in reversed(operands) if isinstance(each, Real))
    rows = [model.like(each) for each in operands]
    shapes = {each.shape for each in rows} - {()}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    dtype = BOOL if primitive in p.COMPARISONS else model.dtype
    return model.writer.row(primitive, rows, None, shape, dtype)


def _operator(primitive: Primitive, step: int = 1) -> Callable[..., Real]:
    return lambda *operands: call(primitive, *operands[::step])


class Real:
    """A row that is not complex."""

    def __init__(self, writer: Writer, row: int, shape: Shape, dtype: np.dtype) -> None:
        self.writer, self.row, self.shape, self.dtype = writer, row, shape, dtype

    def like(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return self.writer.constant(np.array(other, self.dtype))

    def then(self, primitive: Primitive, param: Any, shape: Shape, *others: Real) -> Real:
        """A row of this dtype, which has this one as its first operand."""
        return self.writer.row(primitive, (self, *others), param, shape, self.dtype)

    def window(self, window: Window) -> Real:
        return self.then(p.window, window, window_shape(window))

    def reshaped(self, shape: Shape) -> Real:
        return self.then(p.reshape, shape, shape)

    def expanded(self, shape: Shape) -> Real:
        return self if shape == self.shape else self.then(p.expand, shape, shape)

    def where(self, chosen: Real | float, otherwise: Real | float) -> Real:
        """Select by this row of truths. At least one branch is a row."""
        return call(p.where, self, chosen, otherwise)

    def equals(self, other: Real | float) -> Real:
        return call(p.eq, self, other)

    __add__, __sub__, __mul__, __truediv__ = map(_operator, (p.add, p.sub, p.mul, p.div))
    __radd__, __rsub__ = _operator(p.add, -1), _operator(p.sub, -1)
    __rmul__, __rtruediv__ = _operator(p.mul, -1), _operator(p.div, -1)
    __lt__, __gt__, __ge__, __neg__ = map(_operator, (p.lt, p.gt, p.ge, p.neg))
    __invert__ = _operator(p.invert)
    __and__, __or__, __abs__ = map(_operator, (p.bitwise_and, p.bitwise_or, p.absolute))


class Complex:
    """A complex row, as two real ones."""

    def __init__(self, real: Real, imag: Real) -> None:
        self.real, self.imag = real, imag

    @cached_property
    def pairs(self) -> Real:
        """One real row, laid out as complex numbers are in memory."""
        shape = self.real.shape
        windows = tuple((*map(range, shape), part) for part in (0, 1))
        return self.real.then(p.assemble, ((*shape, 2), windows, True), (*shape, 2), self.imag)

    def each(self, change: Callable[[Real], Real]) -> Complex:
        return Complex(change(self.real), change(self.imag))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)


class Interleaved(Complex):
    """A complex row that is in memory already, as an input is. Its parts are strided views."""

    def __init__(self, pairs: Real) -> None:
        every = tuple(map(range, pairs.shape[:-1]))
        super().__init__(pairs.window((*every, 0)), pairs.window((*every, 1)))
        self.pairs = pairs
