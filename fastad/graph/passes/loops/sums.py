"""Carries that are running sums: nothing reads them but the additions that extend them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.tape import Row

Readers = Mapping[int, list[int | None]]  # of each row, once for each use. None is an output


class Addend(NamedTuple):
    row: int
    sign: Primitive  # `add` or `sub`


def readers_of(rows: list[Row], outputs: list[int]) -> Readers:
    readers: dict[int, list[int | None]] = defaultdict(list)
    for number, row in enumerate(rows):
        for operand in row.operands:
            readers[operand].append(number)
    for number in outputs:
        readers[number].append(None)
    return readers


def addends_of(rows: list[Row], readers: Readers, carry: int, following: int) -> list[Addend]:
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
