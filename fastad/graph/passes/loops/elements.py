"""In a step, reach `table[i, j]` directly, rather than through a copy of its row or its column."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import INT64
from fastad.graph.loops import loop
from fastad.graph.passes.builder import OVERWRITES
from fastad.graph.passes.loops.editing import Editor, before_reshaping
from fastad.graph.primitives import basic as p
from fastad.graph.statements import Buffer, Region
from fastad.graph.tape import FlatTape, Row

# A copy is worth avoiding if it has this many elements, and this many for each that is wanted.
_LEAST_COPIED, _LEAST_WASTE = 32, 8
_MOST_VIEWS = 8
_ANYWHERE = Buffer(INT64, 0)


class _Place(NamedTuple):
    """Elements of the row `table`: a region, moved by each of some indices times its stride.

    The usual way there has `copied` this many elements at once.
    """

    table: int
    region: Region
    indices: tuple[tuple[int, int], ...] = ()
    copied: int = 0

    def is_like(self, other: "_Place") -> bool:
        ours, theirs = ((x.table, x.region.squeezed(), x.indices) for x in (self, other))
        return ours == theirs


def with_direct_lookups(tape: FlatTape, strided: Collection[int]) -> FlatTape:
    """`strided` are the positions of the inputs that are not contiguous."""
    return _DirectLookups(tape, strided).run()


class _DirectLookups(Editor):
    def __init__(self, tape: FlatTape, strided: Collection[int]) -> None:
        super().__init__(tape)
        self.old = old = list(self.rows)
        self.strided = {tape.inputs[at] for at in strided}
        self.first_write: dict[int, int] = {}  # by the table
        for number, row in enumerate(old):
            tables = row.operands[:1] if row.primitive in OVERWRITES else ()
            for table in row.operands[1:][: row.param.carries] if row.primitive is loop else tables:
                self.first_write.setdefault(before_reshaping(old, table), number)

    def run(self) -> FlatTape:
        for number, row in enumerate(self.old):
            self.line = row.line
            if row.primitive in (p.take, p.window):
                self._read(number, row)
            elif row.primitive in (p.put, p.update):
                self._write(number, row)
        return self.edited()

    def _read(self, number: int, row: Row) -> None:
        source = self._located(row.operands[0])
        place = self._selected(source, row)
        if not self._is_worthwhile(place, math.prod(row.shape)):
            return
        indices = [index for index, _ in source.indices] + list(row.operands[1:])
        # A read after the table's write would keep that from happening in place.
        if max(indices) < self.first_write.get(place.table, math.inf):
            positions = self._positions(source, row)
            operands = self._flat(place.table), positions
            self.replace(number, self.emit(p.take, operands, 0, self.rows[positions].shape))

    def _write(self, number: int, row: Row) -> None:
        """Writes to a view are writes to a copy of it, which is then put back."""
        table = before_reshaping(self.old, row.operands[0])
        target = self._located(row.operands[0], table)
        if not (writes := self._within(target, row)):
            return
        size = sum(math.prod(self.old[each.operands[-1]].shape) for _, each in writes)
        copied = math.prod(self.old[row.operands[-1]].shape)
        is_static = all(not place.indices and each.primitive is p.update for place, each in writes)
        if is_static or not self._is_worthwhile(target._replace(copied=copied), size):
            return
        flat = self._flat(table)
        for place, each in writes:
            operands = flat, self._positions(place, each), self._flat(each.operands[-1])
            primitive = p.put_add if each.primitive is p.put_add else p.put
            flat = self.emit(primitive, operands, 0, self.rows[flat].shape)
        self.replace(number, flat)

    def _within(self, target: _Place, row: Row) -> list[tuple[_Place, Row]]:
        """If a row puts back a view with writes to it: those in order, and what they index."""
        if row.primitive is p.put_add or not self._is_view(row):
            return []
        view, writes = self._selected(target, row), []
        value = before_reshaping(self.old, row.operands[-1])
        while (write := self.old[value]).primitive in OVERWRITES and value != view.table:
            if not (region := view.region.reshaped(write.shape)):
                return []
            writes.append((view._replace(region=region), write))
            value = before_reshaping(self.old, write.operands[0])
        if not writes or not self._located(value, view.table).is_like(view):
            return []
        return (self._within(*writes[-1]) or writes[-1:]) + writes[-2::-1]

    def _is_worthwhile(self, place: _Place, size: int) -> bool:
        is_dense = (
            place.table not in self.strided and self.old[place.table].primitive is not p.expand
        )
        return is_dense and place.copied >= max(_LEAST_COPIED, _LEAST_WASTE * size)

    def _is_view(self, row: Row) -> bool:
        """Whether strides can describe what a row reads or writes of its first operand."""
        if row.primitive in (p.take, p.put):
            return self.old[row.operands[1]].shape == (1,)
        return row.primitive in (p.window, p.update, p.reshape, p.permute)

    def _located(self, number: int, table: int | None = None) -> _Place:
        """Where a row's elements lie in what it is a view of, looking no further than `table`."""
        views: list[int] = []
        while number != table and len(views) < _MOST_VIEWS:
            if (row := self.old[number]).primitive in OVERWRITES or not self._is_view(row):
                break
            views.append(number)
            number = row.operands[0]
        place = self._whole(number)
        for view in reversed(views):
            if (row := self.old[view]).primitive is p.permute:
                place = place._replace(region=place.region.permuted(row.param))
            elif row.primitive is p.reshape:
                region = place.region.reshaped(row.shape)
                place = place._replace(region=region) if region else self._whole(view)
            else:
                place = self._selected(place, row)
                if row.primitive is p.take:
                    place = place._replace(copied=max(place.copied, place.region.size))
        return place

    def _whole(self, number: int) -> _Place:
        return _Place(number, Region.whole(_ANYWHERE, self.old[number].shape))

    def _selected(self, place: _Place, row: Row) -> _Place:
        """The part that a row reads or writes. Along an axis that it indexes, the stride is 0."""
        table, region, indices, copied = place
        if row.primitive in (p.window, p.update):
            return place._replace(region=region.sliced(row.param))
        axis, index = row.param, row.operands[1]
        shape = *region.shape[:axis], *self.old[index].shape, *region.shape[axis + 1 :]
        strides = *region.strides[:axis], 0, *region.strides[axis + 1 :]
        return _Place(
            table,
            region._replace(shape=shape, strides=strides),
            (*indices, (index, region.strides[axis])),
            copied if region.is_contiguous else max(copied, region.size),
        )

    def _positions(self, source: _Place, row: Row) -> int:
        """A vector of where, in the flat table, the elements lie that a row selects."""
        _, (_, offset, shape, strides), indices, _ = self._selected(source, row)
        steps = np.tensordot(np.array(strides, INT64), np.indices(shape, INT64), 1)
        total = self.constant(np.array(offset + steps, INT64))
        for index, stride in indices:
            (count,) = self.old[index].shape  # only the row's own index can have several
            spread = (count, *[1] * (len(shape) - row.param - 1)) if count > 1 else ()
            operands = self.reshaped(index, spread), self.constant(np.array(stride, INT64))
            total = self.emit(p.add, (total, self.emit(p.mul, operands, None, spread)), None, shape)
        return self._flat(total)

    def _flat(self, number: int) -> int:
        return self.reshaped(number, (math.prod(self.rows[number].shape),))
