"""Divides a fused loop into stages, and each stage among threads.

A stage reduces along one set of axes. What is left to reduce, along other axes or between blocks,
goes by way of scratch to a later stage. The order of a sum so depends on the shape alone.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Loop, Result, Shape, Term
from fastad.kernels.cuda.plans.indices import (
    BATCH,
    BLOCK_THREADS,
    BUSY_BLOCKS,
    FEW,
    Place,
    Scratch,
    pieces,
)

Axes = frozenset[int]

_SHORT_WALK = 16  # so many steps take less time than a barrier or another launch would save
_LONGEST_WALK = 256  # a float32 sum of more terms, one after another, would lose digits
_CACHED_POINTS = 1 << 20
_WARP, _SECTOR = 32, 8  # memory is read in sectors of so many float32s


class Layout(NamedTuple):
    """How a stage is divided among threads.

    A block has `columns` points of the kept axes, and `lanes` threads for each of them. The lanes
    of `splits` such blocks take turns along the walked axes.
    """

    columns: int
    lanes: int
    splits: int
    lanes_are_adjacent: bool


@dataclass(frozen=True)
class Stage:
    """A loop that reduces along the `walked` axes only.

    Each reduced result is left once for each split, `split_stride` elements apart.
    """

    loop: Loop
    places: tuple[Place, ...]
    walked: Axes
    layout: Layout
    split_stride: int = 0

    def along_walked(self, values: Shape) -> Shape:
        return tuple(value for axis, value in enumerate(values) if axis in self.walked)

    def along_kept(self, values: Shape) -> Shape:
        return tuple(value for axis, value in enumerate(values) if axis not in self.walked)

    @property
    def kept_size(self) -> int:
        return math.prod(self.along_kept(self.loop.shape))

    @property
    def tiles(self) -> int:
        return pieces(self.kept_size, self.layout.columns)

    @property
    def blocks(self) -> int:
        return self.tiles * self.layout.splits

    @property
    def threads(self) -> int:
        return self.layout.columns * self.layout.lanes


def batch_of(loop: Loop) -> int:
    """How many points a thread takes at once. A long body has enough loads in flight itself."""
    return BATCH if len(loop.terms) <= 12 else 2 if len(loop.terms) <= 24 else 1


def stages(loop: Loop, places: tuple[Place, ...], scratch: Scratch) -> list[Stage]:
    reductions = [result for result in loop.results if result.combine]
    if not reductions:
        return [Stage(loop, places, *_elementwise_layout(loop))]
    groups: dict[Axes, list[Result]] = {}
    for result in sorted(reductions, key=lambda each: len(_reduced_axes(loop, each))):
        axes = _reduced_axes(loop, result)
        groups.setdefault(next((each for each in groups if each <= axes), axes), []).append(result)
    # Plain results are stored by the last group, since they may overwrite what all of them load.
    groups[next(reversed(groups))] += [result for result in loop.results if not result.combine]
    first, later = [], []
    for axes, results in groups.items():
        part = replace(loop, results=tuple(results))
        stage, *rest = _finished(Stage(part, places, axes, _layout(loop.shape, axes)), scratch)
        first.append(stage)
        later += rest
    return first + later


def _elementwise_layout(loop: Loop) -> tuple[Axes, Layout]:
    points, batch = math.prod(loop.shape), batch_of(loop)
    # Where an operand is transposed, a warp takes a patch that is a few elements wide each way.
    for axis, size in enumerate(loop.shape[:-1]):
        is_transposed = any(abs(each[axis]) == 1 < abs(each[-1]) for each in loop.strides)
        if is_transposed and size >= _SECTOR and points > FEW:
            columns = min(points // size, BLOCK_THREADS // _SECTOR)
            return frozenset([axis]), Layout(columns, _SECTOR, pieces(size, _SECTOR * batch), True)
    threads = pieces(points, batch)
    layout = Layout(1, min(threads, BLOCK_THREADS), pieces(threads, BLOCK_THREADS), True)
    return frozenset(range(len(loop.shape))), layout


def _reduced_axes(loop: Loop, result: Result) -> Axes:
    return frozenset(axis for axis, stride in enumerate(loop.strides[result.operand]) if not stride)


def _layout(shape: Shape, walked: Axes) -> Layout:
    points, length = math.prod(shape), math.prod(shape[axis] for axis in walked)
    kept = points // length
    if length <= _SHORT_WALK or points <= FEW:
        return Layout(min(kept, BLOCK_THREADS), 1, 1, False)
    # Neighbouring threads take neighbouring elements, which lie along the last axis.
    is_innermost = len(shape) - 1 in walked
    lanes = min(1 << (pieces(length, BATCH) - 1).bit_length(), BLOCK_THREADS)
    if not is_innermost:
        fewest_columns = min(kept, BLOCK_THREADS, _SECTOR if points <= _CACHED_POINTS else _WARP)
        useful = min(BLOCK_THREADS // fewest_columns, pieces(BUSY_BLOCKS * BLOCK_THREADS, kept))
        lanes = min(lanes, 1 << useful.bit_length() - 1)
    columns, steps, splits = min(kept, BLOCK_THREADS // lanes), pieces(length, lanes), 1
    if steps > _SHORT_WALK:
        to_be_busy = min(BUSY_BLOCKS // pieces(kept, columns), steps // BATCH)
        splits = max(to_be_busy, pieces(steps, _LONGEST_WALK))
    return Layout(columns, lanes, splits, is_innermost)


def _finished(stage: Stage, scratch: Scratch) -> list[Stage]:
    """The stage, with the results that it cannot finish sent to scratch, and those that follow."""
    loop, splits = stage.loop, stage.layout.splits
    unfinished: dict[Axes, list[Result]] = defaultdict(list)
    for result in loop.results:
        if result.combine and (splits > 1 or _reduced_axes(loop, result) != stage.walked):
            unfinished[_reduced_axes(loop, result)].append(result)
    kept_shape = [1 if axis in stage.walked else size for axis, size in enumerate(loop.shape)]
    shape = (splits, *kept_shape)
    split_stride, *packed = contiguous_strides(shape)
    partial_strides = tuple(0 if axis in stage.walked else each for axis, each in enumerate(packed))
    places, strides, later = list(stage.places), list(loop.strides), []
    for results in unfinished.values():
        count, terms, finals = len(results), [], []
        for number, (term, operand, combine) in enumerate(results):
            dtype = loop.terms[term].dtype
            places[operand] = scratch.take(math.prod(shape) * dtype.itemsize)
            strides[operand] = partial_strides
            terms.append(Term("load", dtype, (number,)))
            finals.append(Result(number, count + number, combine))
        operands = [result.operand for result in results]
        read = [(split_stride, *partial_strides)] * count
        written = [(0, *loop.strides[operand]) for operand in operands]
        rest = Loop(shape, (*read, *written), tuple(terms), tuple(finals)).merged()
        own = [each[operand] for each in (places, stage.places) for operand in operands]
        later += stages(rest, tuple(own), scratch)
    loop = replace(loop, strides=tuple(strides))
    return [replace(stage, loop=loop, places=tuple(places), split_stride=split_stride), *later]
