"""Choose the axis of a loop to vectorise, and the number of lanes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastad.graph.primitives.primitive import COSTS
from fastad.graph.tasks import Loop, Shape
from fastad.kernels.cpu.target import Target


class Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand
    blocks: int  # that it is cut into


@dataclass(frozen=True)
class Nest:
    """Loops over `outer`, around one over `inner` that takes `lanes` elements at a time.

    That is a multiple of the `native` lanes of one register, unless it is the whole axis.
    Each vector is taken in up to `strip` successive rows of the last outer axis before the next.
    """

    outer: list[Axis]
    inner: Axis
    lanes: int
    native: int
    strip: int


def plan_nest(loop: Loop, target: Target) -> Nest:
    cuts = {loop.blocks.axis: loop.blocks.count} if loop.blocks else {}
    strides = list(zip(*loop.strides, strict=True))
    axes = [Axis(size, strides[i], cuts.get(i, 1)) for i, size in enumerate(loop.shape)]
    axes = axes or [Axis(1, (0,) * len(loop.strides), 1)]
    work = sum(COSTS.get(term.name, 1) for term in loop.terms)
    widths = [term.dtype.itemsize for term in loop.terms if term.dtype.kind != "b"]
    native = target.vector_bits // 8 // max(4, min(widths, default=1))
    # LLVM splits a wider vector into several registers, whose operations overlap in time.
    lanes = native * (4 if work <= 200 else 2)
    candidates = [axis for axis in axes if axis.blocks == 1 or axis.size >= axis.blocks * lanes]
    inner = min(reversed(candidates), key=lambda axis: _cost(axis, loop, work, native))
    axes.remove(inner)
    scattered = [i for i, stride in enumerate(inner.strides) if abs(stride) > 1]
    lanes = native if scattered and inner.size > lanes else lanes
    if inner.blocks == 1 and inner.size <= lanes * (2 if work <= 16 else 1):
        return Nest(axes, inner, inner.size, native, 1)
    # A strip sums columns in registers, and uses up the cache lines of a transposed operand.
    sums = [each.operand for each in loop.results if each.combine and inner.strides[each.operand]]
    for axis in reversed(axes):
        pays = sums or any(abs(axis.strides[operand]) == 1 for operand in scattered)
        if pays and not any(axis.strides[each.operand] for each in loop.results if each.combine):
            axes.remove(axis)
            return Nest([*axes, axis], inner, lanes, native, 16 if scattered else 8)
    return Nest(axes, inner, lanes, native, 1)


def _cost(axis: Axis, loop: Loop, work: int, native: int) -> float:
    """Roughly the instructions for each element, if this axis is the one in the vectors."""
    scattered = sum(stride not in (0, 1) for stride in axis.strides)
    folded = sum(axis.strides[result.operand] == 0 for result in loop.results)
    return (math.ceil(axis.size / native) * work + 4 * folded + 2) / axis.size + 1.5 * scattered
