"""The form between rows and instructions: statements that read and write buffers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastad.graph.primitives.basic import inverse_order
from fastad.graph.primitives.primitive import Window
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape, Task


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for `size` elements: an input or output (`port`), a constant, or in the arena.

    Its `offset` there, in bytes, and the `last_step` that uses it are set by `plan_memory`.
    """

    dtype: np.dtype
    size: int
    port: int | None = None
    constant: np.ndarray | None = None
    offset: int | None = None
    last_step: int = 0

    @property
    def is_temporary(self) -> bool:
        return self.port is None and self.constant is None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def contiguous_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


_whole_strides = lru_cache(maxsize=256)(contiguous_strides)


class Region(NamedTuple):
    """Elements of a buffer, at an offset and strides that count elements. Views end up as these."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @staticmethod
    def whole(buffer: Buffer, shape: Shape) -> Region:
        return as_region((buffer, 0, shape, _whole_strides(shape)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        squeezed = self.squeezed()
        return squeezed.strides == contiguous_strides(squeezed.shape)

    @property
    def is_whole_temporary(self) -> bool:
        return self.buffer.is_temporary and self.size == self.buffer.size and self.is_contiguous

    def squeezed(self) -> Region:
        if 1 not in self.shape:
            return self
        return self.permuted(tuple(axis for axis, size in enumerate(self.shape) if size != 1))

    def permuted(self, order: tuple[int, ...]) -> Region:
        shape, strides = (tuple([each[i] for i in order]) for each in (self.shape, self.strides))
        return Region(self.buffer, self.offset, shape, strides)

    def in_memory_order(self) -> Region:
        return self.permuted(tuple(sorted(range(len(self.shape)), key=lambda i: -self.strides[i])))

    def expanded(self, shape: Shape) -> Region:
        if shape == self.shape:
            return self
        if not self.shape:
            return as_region((self.buffer, self.offset, shape, (0,) * len(shape)))
        own = [stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return Region(self.buffer, self.offset, shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def sliced(self, window: Window) -> Region:
        offset, shape, strides = self.offset, [], []
        for axis, part in enumerate(window):
            stride = self.strides[axis]
            if isinstance(part, range):
                shape.append(len(part))
                strides.append(stride * part.step if len(part) > 1 else 0)
                part = part.start
            offset += stride * part
        return as_region((self.buffer, offset, tuple(shape), tuple(strides)))

    def like(self, dtype: np.dtype, shape: Shape, window: Window) -> Region:
        """New memory in which the axes of `window` lie in the order of this squeezed region's."""
        strides, stride, distances = iter(self.strides), math.inf, []
        for part in window:
            # An axis that this region lacks goes just inside the one before it.
            if isinstance(part, range) and len(part) > 1:
                stride = abs(next(strides))
            distances.append(stride)
        order = tuple(sorted(range(len(shape)), key=lambda axis: -distances[axis]))
        stored = Region.whole(Buffer(dtype, math.prod(shape)), tuple(shape[axis] for axis in order))
        return stored.permuted(inverse_order(order))

    def reshaped(self, shape: Shape) -> Region | None:
        """The same elements in another shape, or None if no strides describe that."""
        source = self.squeezed()
        axes = list(zip(source.shape, source.strides, strict=True))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = axes.pop()
            while left % size:
                if axes[-1][1] != left * stride:
                    return None
                left *= axes.pop()[0]
            strides.append(stride)
            left, stride = left // size, stride * size
        return Region(self.buffer, self.offset, shape, tuple(reversed(strides)))


as_region: Callable[[tuple[Any, ...]], Region] = partial(tuple.__new__, Region)  # see `as_row`


@dataclass(eq=False, slots=True)
class Expression:
    """Elementwise work that has not been given a place yet. Its regions have no axes of size 1."""

    name: str
    dtype: np.dtype
    arguments: list[Expression | Region]
    cost: int
    regions: list[Region]


@dataclass(slots=True)
class Step:
    """An instruction whose operands have no addresses yet. Only a call has a `task`."""

    opcode: int
    operands: list[Region]
    task: Task | None
    lines: list[Line]


@dataclass(eq=False, slots=True)
class Statement:
    """Work that reads `reads` and writes `target`, after the statements in `after` and `feeds`.

    `feeds` are assignments that it reads only at the point that it writes, so one loop can do both.
    """

    target: Region | None
    reads: list[Region]
    after: list[Statement] = field(default_factory=list, kw_only=True)
    feeds: list[Statement] = field(default_factory=list, kw_only=True)


@dataclass(eq=False, slots=True)
class Assignment(Statement):
    """Stores `value` at each point of `target`, reduced by `combine` along its zero strides."""

    target: Region
    value: Expression | Region
    combine: str | None
    line: Line


@dataclass(eq=False, slots=True)
class Unfused(Statement):
    """Work that is already steps, since nothing fuses with it: a call, a guard or a copy."""

    steps: list[Step]


class ScalarRun(Unfused):
    """Elementwise work on scalars, to which later rows may add steps."""


class Join(Statement):
    """Does nothing. It stands for the assignments that filled its target between them."""
