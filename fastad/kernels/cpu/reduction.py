"""One reduced result of a loop kernel."""

from functools import reduce
from itertools import cycle

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import BOOL, FLOAT32
from fastad.graph.tasks import Result, identity
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable, in_memory
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask
from fastad.kernels.cpu.nest import Nest
from fastad.kernels.cpu.vector import Vector, padded, pieces, resize


class Reduction:
    """Accumulates in registers across the innermost loops that leave its target where it is.

    Each register has a power of two of lanes: LLVM takes other widths apart between iterations.
    """

    def __init__(
        self, emitter: Emitter, nest: Nest, result: Result, dtype: np.dtype, widens: bool
    ) -> None:
        self.emitter, self.nest, self.operand = emitter, nest, result.operand
        # LLVM knows to leave out an addition of -0.0, unlike one of +0.0.
        self.identity = -0.0 if result.combine == "add" else identity(result.combine, dtype)
        is_any = dtype == BOOL and result.combine == "add"
        self.combine = ELEMENTWISE["maximum" if is_any else str(result.combine)]
        self.stride = nest.inner.strides[self.operand]
        # Widening is dearer than adding, and a few additions before it lose next to nothing.
        self.folds_first = widens and self.stride == 0
        self.outer_strides = [axis.strides[self.operand] for axis in nest.outer]
        # The number of outer loops around the registers; None if they last for one strip.
        self.depth: int | None = None
        if self.stride == 0 or nest.whole:
            moving = (i + 1 for i, stride in enumerate(self.outer_strides) if stride)
            self.depth = max(moving, default=0)
        self.final = in_memory(dtype)
        self.working = FLOAT32 if widens and self.depth is None else self.final
        self.registers: list[Variable] = []

    def open(self, lanes: int) -> None:
        self.width = min(self.nest.native, padded(lanes))
        start = self.emitter.constant(self.identity, self.working, self.width)
        most = 1 if self.folds_first else lanes if self.stride else self.nest.totals
        self.registers = [Variable(start) for _ in pieces(lanes, self.width)[:most]]

    def add(self, value: Vector, lanes: int) -> None:
        """Take in the first `lanes` lanes of `value`, which is float32 if the sum `widens`."""
        value = convert(value, in_memory(value.dtype))
        parts = [self.part(value, *piece, self.width) for piece in pieces(lanes, self.width)]
        if self.folds_first:
            groups = pieces(len(parts), self.nest.totals)
            parts = [reduce(self.combine, parts[first:][:count]) for first, count in groups]
        for register, part in zip(cycle(self.registers), parts):
            register.set(self.combine(register.get(), convert(part, self.working)))

    def close(self, target: Pointer, lanes: int, indices: list[Index], live: Extent | None) -> None:
        """Store the results. Of those that lie side by side, only the first `live` may exist."""
        values = [convert(register.get(), self.final) for register in self.registers]
        if self.stride:
            for value, (first, count) in zip(values, pieces(lanes, self.width), strict=True):
                mask = Mask(live, first) if live else None
                for _ in self.emitter.when(self.emitter.exceeds(live or lanes, first)):
                    piece = target.step(first, self.stride).masked(mask)
                    self.store(resize(value, count), piece, indices)
            return
        while len(values) > 1:
            values = [reduce(self.combine, values[i : i + 2]) for i in range(0, len(values), 2)]
        (value,) = values
        while half := value.lanes // 2:
            value = self.combine(*(self.part(value, first, half, half) for first in (0, half)))
        self.store(value, target, indices)

    def part(self, value: Vector, first: int, count: int, lanes: int) -> Vector:
        """`count` lanes from `first` on, and then the identity."""
        picks = [first + lane if lane < count else value.lanes for lane in range(lanes)]
        return value.shuffle(picks, value.like(self.identity))

    def store(self, value: Vector, target: Pointer, indices: list[Index]) -> None:
        builder = self.emitter.builder
        before = value.like(self.identity + 0)  # a sum of negative zeros is +0, as in torch
        outer = zip(indices, self.outer_strides, strict=False)
        rounds = [index for index, stride in outer if not stride and isinstance(index, ir.Value)]
        if rounds:
            is_revisit = builder.icmp_signed("!=", reduce(builder.or_, rounds), I64(0))
            earlier = target.load(value.lanes, self.stride)
            before = Vector.splat(builder, is_revisit, BOOL, value.lanes).where(earlier, before)
        target.store(self.combine(before, value), self.stride)
