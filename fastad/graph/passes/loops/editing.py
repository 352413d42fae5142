"""Change a few rows of a step's tape, and put new ones among them."""

from typing import Any

import numpy as np

from fastad.graph.loops import checks_in, excerpt
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import NOWHERE, FlatTape, Row
from fastad.graph.tasks import Shape


class Editor:
    """New rows are appended to `rows`. Each has a place, by which they are put in order again."""

    def __init__(self, tape: FlatTape) -> None:
        self.tape, self.rows, self.constants = tape, tape.rows(), list(tape.constants)
        self.places = list(range(len(self.rows)))
        self.line, self._is_changed = NOWHERE, False

    def emit(
        self, primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape
    ) -> int:
        """A row of its first operand's dtype, which stands as early as it can."""
        dtype = self.rows[operands[0]].dtype
        self.rows.append(Row(primitive, operands, param, shape, dtype, self.line))
        self.places.append(max(map(self.places.__getitem__, operands)))
        return len(self.rows) - 1

    def constant(self, value: np.ndarray) -> int:
        row = Row(p.constant, (), len(self.constants), value.shape, value.dtype, NOWHERE)
        self.constants.append(value)
        self.rows.append(row)
        self.places.append(-1)
        return len(self.rows) - 1

    def reshaped(self, number: int, shape: Shape) -> int:
        is_same = self.rows[number].shape == shape
        return number if is_same else self.emit(p.reshape, (number,), shape, shape)

    def replace(self, number: int, equal: int) -> None:
        """Make a row a view of an `equal` one, which must not stand later."""
        row, self._is_changed = self.rows[number], True
        self.rows[number] = row._replace(primitive=p.reshape, operands=(equal,), param=row.shape)

    def edited(self) -> FlatTape:
        if not self._is_changed:
            return self.tape
        order = sorted(range(len(self.rows)), key=self.places.__getitem__)
        new = {number: at for at, number in enumerate(order)}.__getitem__
        rows = [self.rows[number] for number in order]
        rows = [row._replace(operands=tuple(map(new, row.operands))) for row in rows]
        inputs, outputs = list(map(new, self.tape.inputs)), list(map(new, self.tape.outputs))
        return excerpt(rows, self.constants, inputs, outputs, checks_in(rows))[0]


def before_reshaping(rows: list[Row], number: int) -> int:
    while rows[number].primitive is p.reshape:
        (number,) = rows[number].operands
    return number
