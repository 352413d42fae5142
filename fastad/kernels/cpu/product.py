"""Matrix products: loops over cache-sized blocks, around tiles that are summed in registers.

The generators here emit loops: the body of a `for` over one runs once per piece of code emitted.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from math import ceil
from typing import NamedTuple

from llvmlite import ir

from fastad.graph.tasks import Product
from fastad.kernels.cpu.emitter import I64, Emitter, Pointer, Variable
from fastad.kernels.cpu.packing import (
    SEGMENT_BYTES,
    Index,
    Matrix,
    pack,
    padded,
    pieces,
    resize,
    rows_to_segments,
)
from fastad.kernels.cpu.product_plan import plan_product
from fastad.kernels.cpu.vector import Vector


class _Block(NamedTuple):
    """A range along one axis. What is known before the kernel runs is an int or a bool."""

    start: Index
    size: Index
    follows_another: ir.Value | bool
    is_last: ir.Value | bool


def emit_product(emitter: Emitter, task: Product) -> None:
    out, left, right = (emitter.operand(position, task.dtype) for position in range(3))
    out_stride = task.m * task.n
    for extent in task.batch:
        out_stride *= extent
    with ExitStack() as loops:
        for axis, extent in enumerate(task.batch):
            index = loops.enter_context(emitter.loop(extent))
            out_stride //= extent
            out = out.step(index, out_stride)
            left = left.step(index, task.left_strides[axis])
            right = right.step(index, task.right_strides[axis])
        _Multiplier(emitter, task).multiply(
            Matrix(out, task.n, 1),
            Matrix(left, *task.left_strides[-2:]),
            Matrix(right, *task.right_strides[-2:]),
        )


class _Multiplier:
    """Emits the product of one pair of matrices, as `Plan` lays it out."""

    def __init__(self, emitter: Emitter, task: Product) -> None:
        self.emitter, self.dtype = emitter, task.dtype
        self.lanes = emitter.target.lanes(task.dtype)
        self.plan = plan_product(task, emitter.target)

    def multiply(self, out: Matrix, left: Matrix, right: Matrix) -> None:
        plan = self.plan
        if plan.flipped:
            out, left, right = out.transposed(), right.transposed(), left.transposed()
        for across in self._blocks(plan.n // plan.columns, plan.panels):
            for deep in self._blocks(plan.k, plan.depth):
                self._multiply_block(
                    Matrix(
                        out.first.step(across.start, plan.columns * out.column_stride),
                        out.row_stride,
                        out.column_stride,
                    ),
                    left.at(0, deep.start),
                    Matrix(
                        right.at(deep.start, 0).first.step(
                            across.start, plan.columns * right.column_stride
                        ),
                        right.row_stride,
                        right.column_stride,
                    ),
                    across,
                    deep,
                )

    def _multiply_block(
        self, out: Matrix, left: Matrix, right: Matrix, across: _Block, deep: _Block
    ) -> None:
        emitter, plan = self.emitter, self.plan
        panel_stride = plan.columns * right.column_stride
        if plan.pack_right:
            size = plan.depth * plan.columns
            packed = Matrix(emitter.scratch(size * (plan.panels + 1), self.dtype), plan.columns, 1)
            for panel, columns in self._panels(across):
                pack(
                    emitter,
                    right.step(panel, panel_stride),
                    packed.step(panel, size),
                    deep.size,
                    columns,
                )
            right, panel_stride = packed, size
        for row, rows in self._strips():
            strip = left.at(row, 0)
            if plan.pack_left:
                packed = Matrix(
                    emitter.scratch(plan.depth * padded(rows), self.dtype), padded(rows), 1
                )
                pack(emitter, strip.transposed(), packed, deep.size, rows)
                strip = packed.transposed()
            for panel, columns in self._panels(across):
                sums = self._sum_tile(
                    strip, right.step(panel, panel_stride), rows, columns, deep.size
                )
                self._store_tile(
                    out.at(row, 0).step(panel, plan.columns * out.column_stride), sums, deep
                )

    def _sum_tile(
        self, strip: Matrix, panel: Matrix, rows: int, columns: int, depth: Index
    ) -> dict[int, list[Vector]]:
        """The tile's rows, for each column at which a vector starts."""
        emitter = self.emitter
        vectors = pieces(columns, self.lanes)
        widths = [padded(lanes) if self.plan.pack_right else lanes for _, lanes in vectors]
        sums = [
            [Variable(emitter.constant(0, self.dtype, width)) for width in widths]
            for _ in range(rows)
        ]
        with emitter.loop(depth) as step:
            strip, panel = strip.at(0, step), panel.at(step, 0)
            factors = [
                panel.load(0, index * self.lanes, width) for index, width in enumerate(widths)
            ]
            for row in range(rows):
                element = strip.at(row, 0).first.load(widths[0], stride=0)
                for factor, total in zip(factors, sums[row], strict=True):
                    total.set(
                        resize(element, factor.lanes).intrinsic("fmuladd", factor, total.get())
                    )
        return {
            column: [resize(row[index].get(), lanes) for row in sums]
            for index, (column, lanes) in enumerate(vectors)
        }

    def _store_tile(self, out: Matrix, sums: dict[int, list[Vector]], deep: _Block) -> None:
        runs: list[tuple[Pointer, Vector]] = []
        for column, rows in sums.items():
            if not self.plan.flipped:
                runs += [(out.at(row, column).first, vector) for row, vector in enumerate(rows)]
                continue
            for row, count in pieces(len(rows), SEGMENT_BYTES // self.dtype.itemsize):
                segments = enumerate(rows_to_segments(rows[row : row + count]))
                runs += [(out.at(row, column + lane).first, vector) for lane, vector in segments]
        totals = [(pointer, Variable(vector)) for pointer, vector in runs]
        for _ in self._when(deep.follows_another):
            for pointer, total in totals:
                partial = total.get()
                total.set(pointer.load(partial.lanes) + partial)
        for pointer, total in totals:
            pointer.store(total.get())

    def _blocks(self, total: int, limit: int) -> Iterator[_Block]:
        """Cut `total` evenly, so that the same code serves every block and none is tiny."""
        builder, count = self.emitter.builder, ceil(total / limit)
        if count <= 1:
            yield _Block(0, total, False, True)
            return
        with self.emitter.loop(count) as index:
            start, stop = (
                builder.udiv(builder.mul(boundary, I64(total)), I64(count))
                for boundary in (index, builder.add(index, I64(1)))
            )
            yield _Block(
                start,
                builder.sub(stop, start) if total % count else total // count,
                builder.icmp_signed(">", index, I64(0)),
                builder.icmp_signed("==", index, I64(count - 1)),
            )

    def _strips(self) -> Iterator[tuple[Index, int]]:
        """The first row and the height of each strip."""
        whole, rest = divmod(self.plan.m, self.plan.rows)
        with self.emitter.loop(whole) as strip:
            yield (
                self.emitter.builder.mul(strip, I64(self.plan.rows)) if whole > 1 else 0,
                self.plan.rows,
            )
        if rest:
            yield self.plan.m - rest, rest

    def _panels(self, across: _Block) -> Iterator[tuple[Index, int]]:
        """The number and the width of each panel in a block. The last block has the ragged one."""
        if across.size != 0:
            with self.emitter.loop(across.size) as panel:
                yield panel, self.plan.columns
        if rest := self.plan.n % self.plan.columns:
            for _ in self._when(across.is_last):
                yield across.size, rest

    def _when(self, condition: ir.Value | bool) -> Iterator[None]:
        if condition is True:
            yield
        elif condition is not False:
            with self.emitter.builder.if_then(condition):
                yield
