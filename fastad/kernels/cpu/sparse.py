"""Kernels for products with a sparse matrix. Its layout is a constant that has been checked."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastad.graph.primitives.sparse import HEADER
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emitter import INT32, Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import I64, Extent, Index

# A strip of a dense row is this many vectors wide, and stays in registers while it is added up.
_STRIP = 4


class _Rows:
    """Loops over a layout."""

    def __init__(self, emitter: Emitter, count: int) -> None:
        self._emitter, self._count = emitter, count
        self._starts = emitter.operand(3, INT32).step(HEADER)
        self._columns = self._starts.step(count + 1)

    def _number(self, pointer: Pointer) -> Extent:
        builder = self._emitter.builder
        return Extent(builder, builder.zext(pointer.load(1).lane(0), I64))

    @contextmanager
    def each(self, parallel: bool = False) -> Iterator[Extent]:
        emitter = self._emitter
        with emitter.own_part(self._count, parallel) as (first, count), emitter.loop(count) as at:
            yield Extent(emitter.builder, first) + at

    @contextmanager
    def entries(self, row: Extent) -> Iterator[tuple[Index, Index]]:
        """The position and the column of each value in a row."""
        start, end = self._number(self._starts.step(row)), self._number(self._starts.step(row + 1))
        with self._emitter.loop(end - start) as at:
            yield start + at, self._number(self._columns.step(start + at))


@contextmanager
def _each_example(emitter: Emitter, task: Routine) -> Iterator[list[Pointer]]:
    """The result and the two operands with values, which the examples may share."""
    rank = len(task.shapes[3]) - 1
    with emitter.grid(task.shapes[0][:rank], parallel=False) as (_, indices):
        pointers = []
        for operand, shape in enumerate(task.shapes[:3]):
            pointers.append(emitter.operand(operand, task.dtypes[0]))
            for axis, index in enumerate(indices):
                stride = math.prod(shape[axis + 1 :]) if shape[axis] > 1 else 0
                pointers[-1] = pointers[-1].step(index, stride)
        yield pointers


def _gather(emitter: Emitter, task: Routine, out: Pointer, values: Pointer, dense: Pointer) -> None:
    height, width = task.shapes[0][-2:]
    rows, widest = _Rows(emitter, height), _STRIP * emitter.target.lanes(out.dtype)
    with rows.each(task.parallel) as row:
        for lanes, sums, strip in emitter.vectors(width, out.step(row, width), dense, lanes=widest):
            total = Variable(emitter.constant(0, out.dtype, lanes))
            with rows.entries(row) as (at, column):
                term = values.step(at).load(lanes, 0) * strip.step(column, width).load(lanes)
                total.set(total.get() + term)
            sums.store(total.get())


def _spread(emitter: Emitter, task: Routine, out: Pointer, values: Pointer, dense: Pointer) -> None:
    height, width = task.shapes[2][-2:]
    rows, widest = _Rows(emitter, height), _STRIP * emitter.target.lanes(out.dtype)
    emitter.fill(out, math.prod(task.shapes[0][-2:]), 0)
    with rows.each() as row:
        for lanes, strip, sums in emitter.vectors(width, dense.step(row, width), out, lanes=widest):
            factors = strip.load(lanes)
            with rows.entries(row) as (at, column):
                total = sums.step(column, width)
                total.store(total.load(lanes) + values.step(at).load(lanes, 0) * factors)


def _emit_product(emitter: Emitter, task: Routine) -> None:
    with _each_example(emitter, task) as operands:
        (_spread if task.param else _gather)(emitter, task, *operands)


def _emit_sampled(emitter: Emitter, task: Routine) -> None:
    height, width = task.shapes[1][-2:]
    rows = _Rows(emitter, height)
    with (
        _each_example(emitter, task) as (out, left, right),
        rows.each(task.parallel) as row,
        rows.entries(row) as (at, column),
    ):
        total = Variable(emitter.constant(0, out.dtype, 1))
        with emitter.loop(width) as k:
            term = left.step(row, width).step(k).load(1) * right.step(column, width).step(k).load(1)
            total.set(total.get() + term)
        out.step(at).store(total.get())


ROUTINES: dict[str, Callable[[Emitter, Routine], None]] = {
    "sparse_product": _emit_product,
    "sampled_product": _emit_sampled,
}
