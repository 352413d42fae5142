"""Stable sorting without a branch on the data, and with no memory but the result's."""

import math
from typing import Any

import numpy as np

from fastad.common.dtypes import INT64
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import convert
from fastad.kernels.cpu.emitter import INT32, Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import Index, Mask, as_value
from fastad.kernels.cpu.vector import Vector

_DIGITS = 256
# Comparing every pair is the quicker way to sort a row of at most this many vectors.
_SHORT_ROW = 16


def emit_argsort(emitter: Emitter, task: Routine) -> None:
    *batch, size = task.shapes[0]
    out, values = map(emitter.operand, (0, 1), task.dtypes)
    with emitter.loop(math.prod(batch)) as i:
        row = Row(emitter, values.step(i, size), size, descending=task.param)
        for is_long in emitter.either(emitter.exceeds(size, _SHORT_ROW * row.lanes)):
            (_sort_by_digits if is_long else _sort_by_ranks)(emitter, row, out.step(i, size))


class Row:
    """The values to sort, read as signed integers that ascend in the wanted order."""

    def __init__(self, emitter: Emitter, values: Pointer, size: Any, descending: bool) -> None:
        self.values, self.size, self.descending = values, size, descending
        self.dtype = INT32 if values.dtype.itemsize == 4 else INT64
        self.lanes = emitter.target.lanes(self.dtype)

    def key(self, position: Index, lanes: int = 1, mask: Mask | None = None) -> Vector:
        key = value = self.values.step(position).masked(mask).load(lanes)
        if value.dtype.kind == "f":
            magnitude = abs(value).view(self.dtype)
            key = (value.view(self.dtype) < 0).where(-magnitude, magnitude)
            key = (value != value).where(np.iinfo(self.dtype).max, key)
        return ~key if self.descending else key

    def may_reach(self, position: Index, lanes: int, key: Vector) -> Vector:
        """True wherever an element's key is at most `key`, and seldom elsewhere. It is quicker."""
        bound = ~key if self.descending else key
        if self.values.dtype.kind == "f":
            lowest = np.iinfo(self.dtype).min
            negative = -bound.intrinsic("smax", lowest + 1) | lowest
            bound = (bound < 0).where(negative, bound).view(self.values.dtype)
        return ~self.precedes(bound.shuffle([0] * lanes), self.values.step(position).load(lanes))

    def precedes(self, first: Vector, second: Vector) -> Vector:
        """Of two values, and never if either is NaN."""
        return first > second if self.descending else first < second

    def digit(self, position: Index, shift: Vector) -> Index:
        from_lowest = self.key(position) ^ np.iinfo(self.dtype).min
        return as_index((from_lowest >> shift) & (_DIGITS - 1))


def as_number(emitter: Emitter, index: Index, dtype: np.dtype) -> Vector:
    return convert(Vector.splat(emitter.builder, as_value(index), INT64, 1), dtype)


def as_index(number: Vector) -> Index:
    return convert(number, INT64).lane(0)


def _sort_by_ranks(emitter: Emitter, row: Row, out: Pointer) -> None:
    """Put each element at the count of those that come before it."""
    lanes, vectors = row.lanes, (row.size + row.lanes - 1) // row.lanes
    keys, positions, ranks = (emitter.scratch(_SHORT_ROW * lanes, row.dtype) for _ in range(3))
    for each in keys, positions:
        each.step(vectors - 1, lanes).store(emitter.constant(0, row.dtype, lanes))
    with emitter.loop(row.size) as i:
        keys.step(i).store(row.key(i))
        positions.step(i).store(as_number(emitter, i, row.dtype))
    with emitter.loop(vectors) as v:
        key, position = keys.step(v, lanes).load(lanes), positions.step(v, lanes).load(lanes)
        rank = Variable(key.like(0))
        with emitter.loop(row.size) as j:
            rival, rival_position = keys.step(j).load(lanes, 0), positions.step(j).load(lanes, 0)
            precedes = (rival < key) | ((rival == key) & (rival_position < position))
            rank.set(precedes.where(rank.get() + 1, rank.get()))
        ranks.step(v, lanes).store(rank.get())
    with emitter.loop(row.size) as i:
        out.step(as_index(ranks.step(i).load(1))).store(as_number(emitter, i, INT64))


def _sort_by_digits(emitter: Emitter, row: Row, out: Pointer) -> None:
    """A radix sort of positions, which pass to and fro between the two halves of each int64."""
    builder, halves = emitter.builder, Pointer(emitter.builder, out.address, INT32)
    starts, side = emitter.scratch(_DIGITS, INT64), Variable(emitter.constant(0, INT64, 1))
    size = as_number(emitter, row.size, INT64)
    with emitter.loop(row.size) as i:
        out.step(i).store(as_number(emitter, i, INT64))
    with emitter.loop(row.dtype.itemsize) as byte:
        shift = as_number(emitter, byte, row.dtype) * 8
        _count_digits(emitter, row, shift, starts)
        digits_differ = starts.step(row.digit(0, shift)).load(1) != size
        with builder.if_then(digits_differ.lane(0)):
            _counts_to_starts(emitter, starts)
            source, target = (halves.step(as_index(each)) for each in (side.get(), 1 - side.get()))
            with emitter.loop(row.size) as i:
                position = source.step(i, 2).load(1)
                place = _post_increment(starts.step(row.digit(as_index(position), shift)))
                # Another thread may have changed the values since they were counted.
                place = place.intrinsic("umin", size - 1)
                target.step(as_index(place), 2).store(position)
            side.set(1 - side.get())
    with emitter.loop(row.size) as i:
        out.step(i).store(convert(halves.step(as_index(side.get())).step(i, 2).load(1), INT64))


def _post_increment(counter: Pointer) -> Vector:
    count = counter.load(1)
    counter.store(count + 1)
    return count


def _count_digits(emitter: Emitter, row: Row, shift: Vector, counts: Pointer) -> None:
    emitter.fill(counts, _DIGITS, 0)
    with emitter.loop(row.size) as i:
        _post_increment(counts.step(row.digit(i, shift)))


def _counts_to_starts(emitter: Emitter, counts: Pointer) -> None:
    total = Variable(emitter.constant(0, INT64, 1))
    with emitter.loop(_DIGITS) as digit:
        count = counts.step(digit).load(1)
        counts.step(digit).store(total.get())
        total.set(total.get() + count)
