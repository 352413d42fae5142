"""Carries that are running sums: nothing reads them but the additions that extend them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastad.graph.passes import patches
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, window_shape
from fastad.graph.tape import Row
from fastad.graph.tasks import Shape


class Addend(NamedTuple):
    row: int
    sign: Primitive  # `add` or `sub`


def addends_of(
    rows: list[Row], readers: Mapping[int, list[int | None]], carry: int, following: int
) -> list[Addend]:
    """What a step adds to a carry, if that is all that happens to it."""
    found, pending, shape = [], [Addend(following, p.add)], rows[carry].shape
    while pending:
        number, sign = addend = pending.pop()
        primitive, operands, _, its_shape, dtype, _ = rows[number]
        is_alone = len(readers[number]) == 1 and its_shape == shape and dtype.kind == "f"
        if is_alone and primitive in (p.add, p.sub):
            second = p.add if primitive is sign else p.sub
            pending += Addend(operands[1], second), Addend(operands[0], sign)
        else:
            found.append(addend)
    own = Addend(carry, p.add)
    is_sum = own in found and len(readers[carry]) == 1
    if not is_sum or any(rows[each.row].shape != shape for each in found):
        return []
    return [each for each in found if each != own]


def is_filled(rows: list[Row], number: int) -> bool:
    """Whether a row is one constant number, however often repeated."""
    row = rows[rows[number].operands[0]] if rows[number].primitive is p.expand else rows[number]
    return row.primitive is p.constant and math.prod(row.shape) == 1


class RunningSum:
    """Appends additions to `rows`. One that is zero but in a few places costs only those.

    A lookup's gradient is such an addend. Adding zeros would turn -0 into +0, so they are left out
    only of a sum that `starts_at_zero`, which can never hold a -0.
    """

    def __init__(self, rows: list[Row], constants: list[np.ndarray], starts_at_zero: bool) -> None:
        self.rows, self.constants, self.starts_at_zero = rows, constants, starts_at_zero

    def is_sparse(self, addend: Addend) -> bool:
        row = self.rows[addend.row]
        if not self.starts_at_zero or addend.sign is p.sub:
            return False
        if row.primitive is p.reshape:
            return self.is_sparse(Addend(row.operands[0], p.add))
        if row.primitive is p.assemble:
            return patches.is_sparse(row.param[1], row.shape)
        if row.primitive is not p.put_add or not is_filled(self.rows, row.operands[0]):
            return False
        base = self.rows[row.operands[0]]
        return not self.constants[
            (self.rows[base.operands[0]] if base.operands else base).param
        ].any()

    def extended(self, total: int, addend: Addend) -> int:
        primitive, operands, param, shape, dtype, line = self.rows[addend.row]

        def emit(primitive: Primitive, operands: tuple[int, ...], param: Any, shape: Shape) -> int:
            self.rows.append(Row(primitive, operands, param, shape, dtype, line))
            return len(self.rows) - 1

        if not self.is_sparse(addend):
            return emit(addend.sign, (total, addend.row), None, shape)
        if primitive is p.put_add:
            return emit(primitive, (total, *operands[1:]), param, shape)
        if primitive is p.reshape:
            inner = self.rows[operands[0]].shape
            total = self.extended(
                emit(primitive, (total,), inner, inner), Addend(operands[0], p.add)
            )
            return emit(primitive, (total,), shape, shape)
        for piece, window in zip(operands, param[1], strict=True):
            old = emit(p.window, (total,), window, window_shape(window))
            new = emit(p.add, (old, piece), None, window_shape(window))
            total = emit(p.update, (total, new), window, shape)
        return total
