"""Choose the axis of a loop to vectorise, and the number of lanes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastad.graph.primitive import COSTS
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
    """

    outer: list[Axis]
    inner: Axis
    lanes: int
    native: int


def plan_nest(loop: Loop, target: Target) -> Nest:
    cuts = {loop.blocks.axis: loop.blocks.count} if loop.blocks else {}
    strides = list(zip(*loop.strides, strict=True))
    axes = [Axis(size, strides[i], cuts.get(i, 1)) for i, size in enumerate(loop.shape)]
    axes = axes or [Axis(1, (0,) * len(loop.strides), 1)]
    work = sum(COSTS.get(term.name, 1) for term in loop.terms)
    native = target.vector_bits // 8 // max(4, min(_working_widths(loop)))
    # LLVM splits a wider vector into several registers, whose operations overlap in time.
    lanes = native * (4 if work <= 200 else 2)
    candidates = [axis for axis in axes if axis.blocks == 1 or axis.size >= axis.blocks * lanes]
    inner = min(reversed(candidates), key=lambda axis: _cost(axis, loop, work, native))
    axes.remove(inner)
    whole = inner.blocks == 1 and inner.size <= lanes * (2 if work <= 16 else 1)
    return Nest(axes, inner, inner.size if whole else lanes, native)


def _working_widths(loop: Loop) -> list[int]:
    return [term.dtype.itemsize for term in loop.terms if term.dtype.kind != "b"] or [1]


def _cost(axis: Axis, loop: Loop, work: int, native: int) -> float:
    """Roughly the instructions for each element, if this axis is the one in the vectors."""
    scattered = sum(stride not in (0, 1) for stride in axis.strides)
    folded = sum(axis.strides[result.operand] == 0 for result in loop.results)
    return (math.ceil(axis.size / native) * work + 4 * folded + 2) / axis.size + 1.5 * scattered
