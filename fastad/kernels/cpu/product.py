"""Matrix products: loops over cache-sized blocks, around tiles that are summed in registers.

The generators here emit control flow. The body of a `for` over one runs once for each piece of
code that is needed: typically once inside a loop over whole pieces, and once for a ragged edge.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from llvmlite import ir

from fastad.graph.passes.memory import CACHE_LINE
from fastad.graph.tasks import Product
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask, as_value, times
from fastad.kernels.cpu.packing import Matrix, pack, transposed_runs
from fastad.kernels.cpu.product_plan import BLOCK_BYTES, MAX_DEPTH, Plan, plan_product
from fastad.kernels.cpu.scratch_pool import borrowed
from fastad.kernels.cpu.tile import Tile
from fastad.kernels.cpu.vector import Vector, padded


def emit_product(emitter: Emitter, task: Product, plan: Plan | None = None) -> None:
    out, left, right = (emitter.operand(position, task.dtype) for position in range(3))
    plan = plan or plan_product(task, emitter.target)
    parallel_batch = task.parallel and prod(task.batch) != 1
    size = _at_most((plan.panels + 1) * plan.panel_size, BLOCK_BYTES // task.dtype.itemsize)
    packed = borrowed(emitter, plan.pack_right * size, task.dtype)
    with packed as room, emitter.grid(task.batch, parallel_batch) as (entry, indices):
        for axis, index in enumerate(indices):
            left = left.step(index, task.left_strides[axis])
            right = right.step(index, task.right_strides[axis])
        _Multiplier(emitter, task, plan, room, task.parallel and not parallel_batch).multiply(
            Matrix(out.step(entry, task.m * task.n), task.n, 1),
            Matrix(left, *task.left_strides[-2:]),
            Matrix(right, *task.right_strides[-2:]),
        )


def _at_most(number: Index, bound: int) -> int:
    return number if isinstance(number, int) else bound


class _Panel(NamedTuple):
    """A panel of a block, or with a `mask`, the one vector of it that starts at `offset`."""

    index: Index  # type: ignore[assignment]
    columns: int
    offset: Index = 0
    mask: Mask | None = None


class _Block(NamedTuple):
    """A range of panels, or of steps along k. What is known in advance is an int or a bool."""

    start: Index
    size: Index
    follows_another: ir.Value | bool
    is_last: ir.Value | bool


class _Multiplier:
    """Emits the product of one pair of matrices, as its `Plan` lays out."""

    def __init__(self, emitter: Emitter, task: Product, plan: Plan, room: Pointer, parallel: bool):
        self.emitter, self.builder, self.dtype = emitter, emitter.builder, task.dtype
        self.plan, self.room, self.accumulates = plan, room, task.accumulates
        self.parallel_panels = parallel and plan.is_wide
        self.parallel_strips = parallel and not self.parallel_panels

    def multiply(self, out: Matrix, left: Matrix, right: Matrix) -> None:
        plan = self.plan
        if plan.flipped:
            out, left, right = out.transposed(), right.transposed(), left.transposed()
        for across in self._blocks_of_panels():
            column = times(self.builder, across.start, plan.columns)
            for deep in self._blocks(plan.k, plan.depth):
                parts = out.at(0, column), left.at(0, deep.start), right.at(deep.start, column)
                self._multiply_block(*parts, across, deep)

    def _multiply_block(
        self, out: Matrix, left: Matrix, right: Matrix, across: _Block, deep: _Block
    ) -> None:
        plan = self.plan
        panel_stride = plan.columns * right.column_stride
        next_block = self._next_block(right, across, deep) if plan.prefetch_right else None
        if plan.pack_right:
            right, panel_stride = self._pack_panels(right, across, deep.size)
        for row, rows in self._strips():
            strip = left.at(row, 0)
            if plan.pack_left:
                strip = self._pack_strip(strip, rows, deep.size)
            for index, columns, offset, mask in self._panels(across):
                tile = out.at(row, times(self.builder, index, plan.columns)).at(0, offset)
                if plan.prefetch_out:
                    self._prefetch_tile(tile, rows, columns)
                upcoming = {1: self._upcoming_row(left, row, index)} if plan.prefetch_left else {}
                upcoming |= {2: self._upcoming_lines(next_block, row, index)} if next_block else {}
                sums = Tile(self.emitter, self.dtype, rows, columns)
                panel = right.step(index, panel_stride).at(0, offset)
                panel = panel if plan.pack_right else panel.masked(mask)
                self._sum(sums, strip, panel, deep.size, upcoming)
                self._store_tile(tile.masked(mask), sums.totals(), deep)

    def _pack_panels(self, right: Matrix, across: _Block, depth: Index) -> tuple[Matrix, int]:
        """The first packed panel, and the distance from each to the next."""
        plan = self.plan
        packed, size = Matrix(self.room, plan.columns, 1), plan.panel_size

        def copy(row: Index, rows: Index) -> None:
            for index, columns, offset, mask in self._panels(across):
                source = right.at(row, times(self.builder, index, plan.columns)).at(0, offset)
                panel = packed.at(row, offset).step(index, size)
                pack(self.emitter, source.masked(mask), panel, rows, columns)

        # Either way, the source is read in the order in which it lies in memory.
        if abs(_at_most(right.column_stride, BLOCK_BYTES)) <= abs(
            _at_most(right.row_stride, BLOCK_BYTES)
        ):
            with self.emitter.loop(depth) as row:
                copy(row, 1)
        else:
            copy(0, depth)
        return packed, size

    def _pack_strip(self, strip: Matrix, rows: int, depth: Index) -> Matrix:
        room = self.emitter.scratch(_at_most(self.plan.depth, MAX_DEPTH) * padded(rows), self.dtype)
        packed = Matrix(room, padded(rows), 1)
        pack(self.emitter, strip.transposed(), packed, depth, rows)
        return packed.transposed()

    def _sum(
        self, tile: Tile, strip: Matrix, panel: Matrix, depth: Index, upcoming: dict[int, Matrix]
    ) -> None:
        """Add up a tile, and fetch the `upcoming` rows, each into its level of the cache."""
        with self.emitter.loop(depth) as step:
            for level, row in upcoming.items():
                row.at(0, step).first.prefetch(level)
            tile.add(strip.at(0, step), panel.at(step, 0), is_padded=self.plan.pack_right)

    def _store_tile(self, tile: Matrix, sums: dict[int, list[Vector]], deep: _Block) -> None:
        """Write a tile of the output. In the last block along k, its values are final."""
        runs: list[tuple[Pointer, Vector]] = []
        for column, rows in sums.items():
            if self.plan.flipped:
                runs += transposed_runs(tile.at(0, column), rows)
            else:
                runs += [(tile.at(row, column).first, vector) for row, vector in enumerate(rows)]
        totals = [Variable(vector) for _, vector in runs]
        for _ in self.emitter.when(self.accumulates or deep.follows_another):
            for (pointer, vector), total in zip(runs, totals, strict=True):
                total.set(pointer.load(vector.lanes) + vector)
        for (pointer, _), total in zip(runs, totals, strict=True):
            pointer.store(total.get())

    def _prefetch_tile(self, tile: Matrix, rows: int, columns: int) -> None:
        for row in range(rows):
            for column in *range(0, columns, CACHE_LINE // self.dtype.itemsize), columns - 1:
                tile.at(row, column).first.prefetch()

    def _upcoming_row(self, left: Matrix, row: Index, panel: Index) -> Matrix:
        """The row of the next strip that this tile fetches while it works."""
        builder, height = self.builder, I64(self.plan.rows)
        row, panel = as_value(row), as_value(panel)
        upcoming = builder.add(builder.add(row, height), builder.urem(panel, height))
        return left.at(builder.urem(upcoming, as_value(self.plan.m)), 0)

    def _next_block(self, right: Matrix, across: _Block, deep: _Block) -> Matrix:
        """The part of the right operand that is read after the block which starts at `right`."""
        builder, wraps = self.builder, deep.is_last
        width = as_value(times(builder, across.size, self.plan.columns))
        if wraps is True:
            return right.at(0, width)
        down = builder.select(wraps, builder.neg(as_value(deep.start)), as_value(deep.size))
        return right.at(down, builder.select(wraps, width, I64(0)))

    def _upcoming_lines(self, block: Matrix, row: Index, panel: Index) -> Matrix:
        """Of each row in a panel of the next block, the cache line that this tile fetches."""
        per_line, columns = CACHE_LINE // self.dtype.itemsize, self.plan.columns
        strip = Extent(self.builder, row) // self.plan.rows
        line = self.emitter.bounded("smin", strip, (columns - 1) // per_line)
        return block.at(0, line * per_line + times(self.builder, panel, columns)).transposed()

    def _blocks(self, total: int, limit: int) -> Iterator[_Block]:
        """Cut `total` evenly, so that the same code serves every block and none is tiny."""
        if self.emitter.exceeds(total, _at_most(limit, 1)) is False:
            yield _Block(0, total, follows_another=False, is_last=True)
            return
        builder, count = self.builder, (total + limit - 1) // limit
        if isinstance(count, Extent):
            count = self.emitter.bounded("smax", count, 1)  # there may be only a ragged panel
        with self.emitter.loop(count) as index:
            yield _Block(
                *self.emitter.cut(total, index, count),
                follows_another=builder.icmp_signed(">", index, I64(0)),
                is_last=builder.icmp_signed("==", index, as_value(count - 1)),
            )

    def _blocks_of_panels(self) -> Iterator[_Block]:
        builder, total, limit = self.builder, self.plan.n // self.plan.columns, self.plan.panels
        if not self.parallel_panels:
            yield from self._blocks(total, limit)
            return
        with self.emitter.own_part(total) as (first, own):
            count = builder.udiv(builder.add(own, as_value(limit - 1)), as_value(limit))
            with self.emitter.loop(count) as index:
                offset, size = self.emitter.cut(own, index, count)
                start = builder.add(first, offset)
                is_last = builder.icmp_signed("==", builder.add(start, size), I64(total))
                yield _Block(start, size, False, is_last)

    def _strips(self) -> Iterator[tuple[Index, int]]:
        """The first row and the height of each strip. The last part has the ragged one."""
        builder, whole, rest = (
            self.builder,
            self.plan.m // self.plan.rows,
            self.plan.m % self.plan.rows,
        )
        if isinstance(whole, Extent):
            yield from self._any_strips(whole, rest)
            return
        with self.emitter.own_part(whole, self.parallel_strips) as (first, size):
            with self.emitter.loop(size) as index:
                strip = builder.add(first, as_value(index))
                yield times(self.builder, strip, self.plan.rows), self.plan.rows
            is_last = not self.parallel_strips or builder.icmp_signed(
                "==", builder.add(first, size), I64(whole)
            )
            for _ in self.emitter.when(bool(rest) and is_last):
                yield self.plan.m - rest, rest

    def _any_strips(self, whole: Extent, rest: Index) -> Iterator[tuple[Index, int]]:
        """The same for any number of rows. Those that are left over go one by one."""
        rows = self.plan.rows
        for start, count, height in [(0, whole, rows), (whole * rows, rest, 1)][: 1 + (rows > 1)]:
            with (
                self.emitter.own_part(count, self.parallel_strips) as (first, size),
                self.emitter.loop(size) as index,
            ):
                yield (Extent(self.builder, first) + index) * height + start, height

    def _panels(self, across: _Block) -> Iterator[_Panel]:
        """Each panel in a block. The last block has the ragged one."""
        if across.size != 0:
            with self.emitter.loop(across.size) as index:
                yield _Panel(index, self.plan.columns)
        if rest := self.plan.n % self.plan.columns:
            for _ in self.emitter.when(across.is_last):
                if isinstance(rest, int):
                    yield _Panel(across.size, rest)
                    continue
                lanes = self.emitter.target.lanes(self.dtype)
                with self.emitter.loop((rest + (lanes - 1)) // lanes) as index:
                    offset = times(self.builder, index, lanes)
                    yield _Panel(across.size, lanes, offset, Mask(rest, offset))
