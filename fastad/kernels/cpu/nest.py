"""Choose the axis of a loop to vectorise, and the number of lanes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.primitives.primitive import COSTS
from fastad.graph.tasks import Blocks, Loop, Result, Shape
from fastad.kernels.cpu.sizes import Free, renumbered
from fastad.kernels.cpu.target import Target

SQUARE = 16  # rows in a strip of a transposed operand
_LONG = 1 << 16  # what a kernel for many sizes takes a free extent to be


class Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand
    blocks: int  # that it is cut into
    number: int = 0  # among the loop's axes


@dataclass(frozen=True)
class Nest:
    """Loops over `outer`, around one over `inner` that takes `lanes` elements at a time.

    That is a multiple of the `native` lanes of one register, unless it is the `whole` axis.
    Each vector is taken in up to `strip` successive rows of the last outer axis before the next.
    A reduction along the inner axis has at most `totals` registers, which take turns.
    """

    outer: Sequence[Axis]
    inner: Axis
    lanes: int
    native: int
    strip: int
    totals: int
    whole: bool = False


def plan_nest(loop: Loop, target: Target) -> Nest:
    cuts = {loop.blocks.axis: loop.blocks.count} if loop.blocks else {}
    strides = list(zip(*loop.strides, strict=True))
    axes = [Axis(size, strides[i], cuts.get(i, 1), i) for i, size in enumerate(loop.shape)]
    axes = axes or [Axis(1, (0,) * len(loop.strides), 1)]
    work = _work(loop)
    widths = [term.dtype.itemsize for term in loop.terms if term.dtype.kind != "b"]
    native = target.vector_bits // 8 // max(4, min(widths, default=1))
    # LLVM splits a wider vector into several registers, whose operations overlap in time.
    lanes = native * (4 if work <= 200 else 2)
    candidates = [axis for axis in axes if axis.blocks == 1 or axis.size >= axis.blocks * lanes]
    inner = min(reversed(candidates), key=lambda axis: _cost(axis, loop, work, native))
    axes.remove(inner)
    scattered = [i for i, stride in enumerate(inner.strides) if abs(stride) > 1]
    lanes = native if scattered and inner.size > lanes else lanes
    totals = lanes // native
    if inner.size >= native and not any(each.combine for each in loop.results):
        for axis in reversed(axes):
            if axis.size >= SQUARE and any(axis.strides[operand] == 1 for operand in scattered):
                axes.remove(axis)
                return Nest([*axes, axis], inner, native, native, SQUARE, 1)
    if inner.blocks == 1 and inner.size <= _widest_whole(loop, lanes):
        return Nest(axes, inner, inner.size, native, 1, totals, whole=True)
    # A strip sums columns in registers, and uses up the cache lines of a transposed operand.
    sums = [each.operand for each in loop.results if each.combine and inner.strides[each.operand]]
    for axis in reversed(axes):
        pays = sums or any(abs(axis.strides[operand]) == 1 for operand in scattered)
        if pays and not any(axis.strides[each.operand] for each in loop.results if each.combine):
            axes.remove(axis)
            return Nest([*axes, axis], inner, lanes, native, SQUARE if scattered else 8, totals)
    return Nest(axes, inner, lanes, native, 1, totals)


def plan_general_loop(loop: Loop, target: Target) -> tuple[Loop, Nest]:
    """A loop with `Free` numbers, and a nest that reduces in the order that its own nest does.

    So that one kernel serves every size, that is the nest for long axes wherever it can be, and a
    loop too small for threads is one block along the axis that they would divide.
    """
    plain = renumbered(loop, int)
    sizes = tuple([_LONG if isinstance(size, Free) else size for size in loop.shape])
    own, nest = plan_nest(plain, target), plan_nest(replace(plain, shape=sizes), target)
    differs = any(_order(plain, own, each) != _order(plain, nest, each) for each in loop.results)
    if differs or nest.inner.blocks != own.inner.blocks:
        nest = own
    if nest.whole and isinstance(loop.shape[nest.inner.number], Free):
        nest = replace(nest, lanes=_widest_whole(loop, nest.totals * nest.native))
    strides, blocks = list(zip(*loop.strides, strict=True)), loop.blocks
    if (
        not blocks
        and isinstance(loop.shape[0], Free)
        and not (nest.whole and not nest.inner.number)
    ):
        blocks = Blocks(0, 1, (0,) * len(loop.strides))
    if blocks:
        partial = [each.operand for each in loop.results if not strides[blocks.axis][each.operand]]
        apart = (Free(each) if i in partial else 0 for i, each in enumerate(blocks.strides))
        blocks = Blocks(blocks.axis, Free(blocks.count), tuple(apart))

    def marked(axis: Axis) -> Axis:
        count = blocks.count if blocks and blocks.axis == axis.number else 1
        return Axis(loop.shape[axis.number], strides[axis.number], count, axis.number)

    nest = replace(nest, outer=list(map(marked, nest.outer)), inner=marked(nest.inner))
    return replace(loop, blocks=blocks), nest


def widens(loop: Loop, result: Result) -> bool:
    """Whether this is a float32 sum in float64, which decides for itself when to convert."""
    name, dtype, (source, *_) = loop.terms[result.term]
    is_wide_sum = (name, dtype, result.combine) == ("cast", FLOAT64, "add")
    return is_wide_sum and loop.terms[source].dtype == FLOAT32


def _order(loop: Loop, nest: Nest, result: Result) -> Any:
    """Something that two nests have in common only if they give a result the same bits."""
    if not result.combine or loop.terms[result.term].dtype.kind != "f":
        return None
    axes = [axis.number for axis in (*nest.outer, nest.inner)]
    reduced = [axis for axis in axes if not loop.strides[result.operand][axis]]
    if nest.inner.number in reduced:
        return (
            axes,
            nest.strip,
            min(nest.totals, math.ceil(loop.shape[nest.inner.number] / nest.native)),
        )
    is_in_turn = len(reduced) == 1 and (nest.strip == 1 or loop.shape[reduced[0]] <= nest.strip)
    return None if is_in_turn and not widens(loop, result) else (axes, nest.strip, nest.whole)


def _work(loop: Loop) -> int:
    return sum(COSTS.get(term.name, 1) for term in loop.terms)


def _widest_whole(loop: Loop, lanes: int) -> int:
    return lanes * (2 if _work(loop) <= 16 else 1)


def _cost(axis: Axis, loop: Loop, work: int, native: int) -> float:
    """Roughly the instructions for each element, if this axis is the one in the vectors."""
    scattered = sum(stride not in (0, 1) for stride in axis.strides)
    folded = sum(axis.strides[result.operand] == 0 for result in loop.results)
    return (math.ceil(axis.size / native) * work + 4 * folded + 2) / axis.size + 1.5 * scattered
