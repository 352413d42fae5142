"""Writes by a tensor index that cost the rows written, and not the whole table.

To autograd and to a tape, such a write is a `put` and then a write of its whole result. But
that result stands over the table's own memory, and `write` stores only the rows there.
"""

import numpy as np

from fastad.core.apply import linked
from fastad.core.mode import mode
from fastad.core.repeats import is_repeating_view
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.primitives.reference import on_axis


class _Overwritten(Storage):
    """An alias of memory that is about to get the result of a `put` on it."""

    __slots__ = ()


class PendingRows(Storage):
    """The result of a `put`, which its array does not hold until `store` is called."""

    __slots__ = ("rows",)
    rows: tuple[Primitive, np.ndarray, np.ndarray, int]

    def store(self) -> None:
        primitive, positions, values, axis = self.rows
        positions, values = (
            each.copy() if np.may_share_memory(each, self.array) else each
            for each in (positions, values)
        )
        if primitive is p.put:
            self.array[on_axis(positions, axis)] = values
        else:
            np.add.at(self.array, on_axis(positions, axis), values)


def to_overwrite(target: Tensor) -> Tensor:
    """`target`, for a caller that will only reshape a `put_rows` of it, and `write` that to it."""
    storage = target._storage
    if not storage.is_plain or mode.active or mode.observer is not mode.recorder:
        return target
    if is_repeating_view(storage):  # `write` computes with the value that it is given for one
        return target
    return target._viewed_as(_Overwritten(storage.array, storage, p.reshape, storage.array.shape))


def put_rows(
    primitive: Primitive, table: Tensor, positions: Tensor, values: Tensor, param: int
) -> Tensor:
    """`put` or `put_add`, without a copy of the table if that is a view of one `to_overwrite`."""
    operands = table, positions, values
    is_overwritten = _Overwritten in map(type, table._storage.lineage())
    are_on_cpu = not any(each._storage.is_on_gpu or each._storage.levels for each in operands)
    if not (is_overwritten and are_on_cpu):
        return primitive(*operands, param=param)
    result = PendingRows(table._storage.array)
    result.rows = primitive, positions._storage.array, values._storage.array, param
    return linked(primitive, operands, param, result)
