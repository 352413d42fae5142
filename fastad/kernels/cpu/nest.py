"""Choose the order of a loop's axes, the one to vectorise, and the number of lanes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastad.graph.primitive import PRIMITIVES
from fastad.graph.tasks import Loop, Shape
from fastad.kernels.cpu.target import Target

_COSTS = {primitive.name: primitive.cost for primitive in PRIMITIVES}


class Axis(NamedTuple):
    size: int
    strides: Shape  # of each operand


@dataclass(frozen=True)
class Nest:
    """Loops over `outer`, around one over `inner` that takes `lanes` elements at a time."""

    outer: list[Axis]
    inner: Axis
    lanes: int


def plan_nest(loop: Loop, target: Target) -> Nest:
    axes = _merged(list(map(Axis, loop.shape, zip(*loop.strides, strict=True))))
    axes = axes or [Axis(1, (0,) * len(loop.strides))]
    work = sum(_COSTS.get(term.name, 1) for term in loop.terms)
    native = target.vector_bits // 8 // max(4, min(_working_widths(loop)))
    inner = min(reversed(axes), key=lambda axis: _cost(axis, loop, work, native))
    axes.remove(inner)
    # LLVM splits a wider vector into several registers, whose operations overlap in time.
    registers = 4 if work <= 16 else 2 if work <= 200 else 1
    whole = inner.size <= native * registers * (2 if work <= 16 else 1)
    return Nest(axes, inner, inner.size if whole else native * registers)


def _working_widths(loop: Loop) -> list[int]:
    return [term.dtype.itemsize for term in loop.terms if term.dtype.kind != "b"] or [1]


def _merged(axes: list[Axis]) -> list[Axis]:
    """Longest strides first, and axes that every operand walks as one made one."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -sum(map(abs, axis.strides))):
        if merged and merged[-1].strides == tuple(axis.size * each for each in axis.strides):
            axis = Axis(axis.size * merged.pop().size, axis.strides)
        merged.append(axis)
    return merged


def _cost(axis: Axis, loop: Loop, work: int, native: int) -> float:
    """Roughly the instructions for each element, if this axis is the one in the vectors."""
    scattered = sum(stride not in (0, 1) for stride in axis.strides)
    folded = sum(axis.strides[result.operand] == 0 for result in loop.results)
    return (math.ceil(axis.size / native) * work + 4 * folded + 2) / axis.size + 1.5 * scattered
