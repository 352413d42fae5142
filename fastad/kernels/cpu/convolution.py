"""Products with an image's patches: the tiles of a matrix product, read in place.

As in `product`, the body of a `for` over a generator runs once for each piece of code needed.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from llvmlite import ir

from fastad.graph.primitives.convolution import ROLES
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.convolution_plan import Axis, Plan, plan_convolution
from fastad.kernels.cpu.emitter import Emitter, Pointer
from fastad.kernels.cpu.extent import I64, Extent, Index, as_value
from fastad.kernels.cpu.packing import Matrix
from fastad.kernels.cpu.tile import Tile


class _Place(NamedTuple):
    out: Pointer
    left: Pointer
    right: Pointer

    def step(self, index: Index, axis: Axis) -> "_Place":
        pairs = zip(self, axis[1:], strict=True)
        return _Place(*(each.step(index, stride) for each, stride in pairs))


def emit_convolution(emitter: Emitter, task: Routine, plan: Plan | None = None) -> None:
    place = _Place(*(emitter.operand(position, task.dtypes[0]) for position in range(3)))
    if all(map(all, task.shapes)):
        _Convolver(emitter, plan or plan_convolution(task, emitter.target)).emit(place)
    else:
        with emitter.own_part(1):
            emitter.fill(place.out, prod(task.shapes[0]), 0)


class _Convolver:
    def __init__(self, emitter: Emitter, plan: Plan) -> None:
        self.emitter, self.builder, self.plan = emitter, emitter.builder, plan

    def emit(self, start: _Place) -> None:
        plan = self.plan
        if plan.swapped:
            start = _Place(start.out, start.right, start.left)
        for unit, _ in self._points(start, plan.units, plan.parallel_units):
            if plan.overlaps:
                self.emitter.fill(unit.out, plan.units[-1].out, 0)
            for block, steps, follows_another in self._blocks(unit):
                for panel, width, _ in self._cuts(
                    block, plan.across, plan.columns, plan.width, False
                ):
                    down = plan.down, plan.rows, plan.height, not plan.parallel_units
                    for corner, height, repeats in self._cuts(panel, *down):
                        tile = Tile(self.emitter, start.out.dtype, height, width)
                        self._sum(tile, corner, [steps, *(axis.size for axis in plan.depth[1:])])
                        self._store(tile, corner.out, plan.overlaps or follows_another, repeats)

    def _points(
        self, place: _Place, axes: list[Axis], parallel: bool
    ) -> Iterator[tuple[_Place, ir.Value]]:
        """The place and the number of each step, in one loop over all the axes."""
        with self.emitter.grid([axis.size for axis in axes], parallel) as (number, indices):
            for index, axis in zip(indices, axes, strict=True):
                place = place.step(index, axis)
            yield place, number

    def _blocks(self, place: _Place) -> Iterator[tuple[_Place, Index, ir.Value | bool]]:
        """Each block of the depth, its steps along the axis that is cut, and if it is not first."""
        plan, builder = self.plan, self.builder
        if not plan.passes and plan.blocks == 1:
            yield place, plan.depth[0].size, False
            return
        for outer, number in self._points(place, [*plan.passes, Axis(plan.blocks, 0, 0, 0)], False):
            index = builder.urem(number, as_value(plan.blocks))
            first, steps = self.emitter.cut(plan.depth[0].size, index, plan.blocks)
            yield outer.step(first, plan.depth[0]), steps, builder.icmp_signed(">", number, I64(0))

    def _cuts(
        self, place: _Place, outer: list[Axis], axis: Axis, size: int, parallel: bool
    ) -> Iterator[tuple[_Place, int, Index]]:
        """Each piece of an axis, its size and its repeats, at each point of the `outer` axes.

        If the axis may have any length, the last piece moves back and repeats some of the others.
        """
        builder, count = self.builder, (axis.size + size - 1) // size
        size = size if isinstance(count, Extent) else min(size, axis.size)
        pieces = Axis(count, *(size * stride for stride in axis[1:]))
        for piece, number in self._points(place, [*outer, pieces], parallel):
            if isinstance(count, Extent):
                stop = (Extent(builder, number) % count + 1) * size
                repeats = self.emitter.bounded("smax", stop - axis.size, 0)
                yield piece.step(-repeats, axis), size, repeats
            elif rest := axis.size % size:
                index = builder.urem(number, I64(count))
                is_last = builder.icmp_signed("==", index, I64(count - 1))
                with builder.if_else(is_last) as (ragged, whole):
                    with ragged:
                        yield piece, rest, 0
                    with whole:
                        yield piece, size, 0
            else:
                yield piece, size, 0

    def _sum(self, tile: Tile, place: _Place, counts: list[Index]) -> None:
        """Add up a tile over the last axes of the depth, which take `counts` steps each."""
        if counts:
            with self.emitter.loop(counts[0]) as index:
                self._sum(tile, place.step(index, self.plan.depth[-len(counts)]), counts[1:])
        else:
            tile.add(Matrix(place.left, self.plan.rows.left, 0), Matrix(place.right, 0, 1))

    def _store(self, tile: Tile, corner: Pointer, adds: ir.Value | bool, repeats: Index) -> None:
        """Write a tile one vector at a time, since its rows may overlap."""
        out = Matrix(corner, self.plan.rows.out, 1)
        runs = [
            (out.at(row, column).first, vector, self.emitter.exceeds(row + 1, repeats))
            for column, rows in tile.totals().items()
            for row, vector in enumerate(rows)
        ]
        for _ in self.emitter.when(adds):
            for pointer, vector, is_new in runs:
                for _ in self.emitter.when(is_new):
                    pointer.store(pointer.load(vector.lanes) + vector)
        for _ in self.emitter.when(not adds if isinstance(adds, bool) else self.builder.not_(adds)):
            for pointer, vector, is_new in runs:
                for _ in self.emitter.when(is_new):
                    pointer.store(vector)


ROUTINES = dict.fromkeys(ROLES, emit_convolution)
