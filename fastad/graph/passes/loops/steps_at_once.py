"""Rows of a body, computed outside the loop for all of its steps at once."""

import math
from typing import Any

from fastad.graph.passes.builder import Builder
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row

FAMILIES = Family.ELEMENTWISE, Family.REDUCTION, Family.VIEW, Family.PRODUCT
REARRANGEMENTS = p.reshape, p.permute
_NARROW = 8  # a narrower outer product is as fast in a loop


class StepsAtOnce:
    """Gives each of `rows` a row of the outer tape, in `outside`.

    That has a first axis of `length`, unless the row is `shared` by all steps.
    """

    def __init__(
        self, b: Builder, rows: list[Row], constants: list[Any], length: int, shared: set[int]
    ) -> None:
        self.b, self.rows, self.constants = b, rows, constants
        self.length, self.shared = length, shared
        self.outside: dict[int, int] = {}

    def add(self, numbers: set[int]) -> None:
        """Compute rows whose operands are among them, or outside already."""
        for number in sorted(numbers - self.outside.keys()):
            row = self.rows[number]
            self.b.line = row.line
            if row.primitive is p.constant:
                self.outside[number] = self.b.constant(self.constants[row.param])
            elif number in self.shared:
                operands = tuple(self.outside[operand] for operand in row.operands)
                self.outside[number] = self.b.add(row._replace(operands=operands))
            else:
                self.outside[number] = self._for_each_step(row)

    def stacked(self, number: int) -> int:
        return self.b.view(p.expand, self.outside[number], (self.length, *self.rows[number].shape))

    def _for_each_step(self, row: Row) -> int:
        primitive, operands, param, _, dtype, _ = row
        b, shape = self.b, (self.length, *row.shape)
        if primitive is p.matmul:
            return self._product(row)
        if primitive.family is Family.ELEMENTWISE or primitive is p.expand:
            sources = tuple(self._aligned(operand, len(row.shape)) for operand in operands)
        else:
            sources = (self.outside[operands[0]],)
        if primitive in (p.reshape, p.expand):
            param = shape
        elif primitive is p.window:
            param = range(self.length), *param
        elif primitive.family is not Family.ELEMENTWISE:
            param = (0,) * (primitive is p.permute) + tuple(axis + 1 for axis in param)
        return b.emit(primitive, sources, param, shape, dtype)

    def _aligned(self, number: int, ndim: int) -> int:
        shape, row = self.rows[number].shape, self.outside[number]
        padded = (self.length, *(1,) * (ndim - len(shape)), *shape)
        return row if number in self.shared else self.b.view(p.reshape, row, padded)

    def _product(self, row: Row) -> int:
        b, (left, right), shape = self.b, row.operands, (self.length, *row.shape)
        if right not in self.shared or len(row.shape) > 2:
            return b.emit(p.matmul, tuple(map(self.stacked, row.operands)), None, shape, row.dtype)
        (m, n), k = row.shape, self.rows[right].shape[0]
        operands = b.view(p.reshape, self.outside[left], (self.length * m, k)), self.outside[right]
        product = b.emit(p.matmul, operands, None, (self.length * m, n), row.dtype)
        return b.view(p.reshape, product, shape)

    def summed(self, number: int) -> int:
        """A row's sum over the steps. For a weight's gradient that is one product."""
        b, row = self.b, self.rows[number]
        if row.primitive in REARRANGEMENTS:
            return b.add(row._replace(operands=(self.summed(*row.operands),)))
        b.line = row.line
        if not (found := factors(self.rows, row)):
            return b.emit(p.total, (self.stacked(number),), (0,), row.shape, row.dtype)
        (left, right, m, k, n), steps = found, self.length
        left = b.view(p.reshape, self.stacked(left), (steps, m, k))
        left = b.emit(p.permute, (left,), (0, 2, 1), (steps, k, m), row.dtype)
        left = b.view(p.reshape, left, (steps * k, m))
        left = b.emit(p.permute, (left,), (1, 0), (m, steps * k), row.dtype)
        right = b.view(p.reshape, self.stacked(right), (steps * k, n))
        product = b.emit(p.matmul, (left, right), None, (m, n), row.dtype)
        return b.view(p.reshape, product, row.shape)


def before_rearranging(rows: list[Row], number: int) -> int:
    while rows[number].primitive in REARRANGEMENTS:
        (number,) = rows[number].operands
    return number


def factors(rows: list[Row], row: Row) -> tuple[int, int, int, int, int] | None:
    """The operands of a product of matrices, and its m, k and n. With a k of 1 it is a `mul`."""
    if row.primitive is p.matmul and len(row.shape) == 2:
        (left, right), (m, n) = row.operands, row.shape
        return left, right, m, rows[right].shape[0], n
    sizes = [size for size in row.shape if size > 1]
    if row.primitive is not p.mul or len(sizes) != 2 or min(sizes) < _NARROW:
        return None
    last = max(axis for axis, size in enumerate(row.shape) if size > 1) - len(row.shape)
    left, right = sorted(row.operands, key=lambda at: math.prod(rows[at].shape[last:]))
    is_column = math.prod(rows[left].shape[last:]) == 1
    is_outer = [math.prod(rows[at].shape) for at in (left, right)] == sizes
    is_row = math.prod(rows[right].shape[:last]) == 1
    return (left, right, sizes[0], 1, sizes[1]) if is_column and is_row and is_outer else None
