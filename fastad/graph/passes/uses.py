"""How each row is read, which decides whether its value has to be stored, and for how long."""

import math
from collections.abc import Iterable

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family
from fastad.graph.tape import Row
from fastad.graph.tasks import Shape

_ELEMENTWISE = Family.ELEMENTWISE  # a member is slow to look up


class Uses:
    """The readers of each row, in lists by row. For scalars, only the `last` is noted.

    `results` are read at the end, just after the last row.
    """

    def __init__(self, rows: list[Row], results: Iterable[int]) -> None:
        self.rows = rows
        self.first, self.last = [0] * len(rows), [0] * len(rows)
        self.inline = [0] * len(rows)  # readers that could compute each point as they need it
        self.must_store = [False] * len(rows)
        for number in results:
            self.last[number], self.must_store[number] = len(rows), True
        for number in reversed(range(len(rows))):
            row = rows[number]
            for operand in row.operands:
                self.last[operand] = self.last[operand] or number
                if (shape := rows[operand].shape) and self.first[operand] != number:
                    self.first[operand] = number
                    self._count(number, row, operand, shape)

    def _count(self, number: int, row: Row, operand: int, shape: Shape) -> None:
        if _reads_each_point_once(row, operand, shape):
            self.inline[operand] += 1
        elif row.primitive is p.reshape and _squeezed(row.shape) == _squeezed(shape):
            # No loop sees axes of size 1, so the row's readers are the operand's.
            self.inline[operand] += self.inline[number]
            self.must_store[operand] |= self.must_store[number]
        else:
            self.must_store[operand] = True

    def is_result(self, number: int) -> bool:
        return self.last[number] == len(self.rows)

    def sole_reader(self, number: int) -> int | None:
        return self.last[number] if self.first[number] == self.last[number] else None


def _reads_each_point_once(row: Row, operand: int, shape: Shape) -> bool:
    if row.primitive.family is _ELEMENTWISE:
        return row.shape == shape or math.prod(row.shape) == math.prod(shape)
    if row.primitive is p.update:
        return operand != row.operands[0]
    return row.primitive is p.assemble or row.primitive.family is Family.REDUCTION


def _squeezed(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])
