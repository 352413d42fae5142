"""The kernel of a fused loop: elementwise terms, stored or reduced."""

import math

import numpy as np

from fastad.graph.tasks import Loop, Result
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable
from fastad.kernels.cpu.nest import Nest, plan_nest
from fastad.kernels.cpu.vector import Vector


def emit_loop(emitter: Emitter, loop: Loop) -> None:
    _LoopKernel(emitter, loop).emit()


def _identity(combine: str | None, dtype: np.dtype) -> float:
    if combine == "add":
        return -0.0  # which LLVM knows to leave out, unlike +0.0
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    return low if combine == "maximum" else high


class _Reduction:
    """Accumulates in registers across the innermost loops that leave its target where it is."""

    def __init__(self, emitter: Emitter, nest: Nest, result: Result, dtype: np.dtype) -> None:
        self.emitter, self.operand, self.dtype = emitter, result.operand, dtype
        self.combine = ELEMENTWISE[str(result.combine)]
        self.identity = _identity(result.combine, dtype)
        self.stride = nest.inner.strides[self.operand]
        strides = [axis.strides[self.operand] for axis in nest.outer]
        # The number of outer loops around the registers; None if each vector goes to memory.
        self.depth: int | None = None
        if self.stride == 0 or nest.lanes == nest.inner.size:
            self.depth = max((i + 1 for i, stride in enumerate(strides) if stride), default=0)
        self.revisits = 0 in strides[: self.depth]
        axes = [*nest.outer, nest.inner]
        self.size = math.prod(axis.size for axis in axes if axis.strides[self.operand])
        self.registers: dict[int, Variable] = {}

    def start(self, lanes: int) -> Vector:
        """What the reduction starts from: a sum of negative zeros is +0, as in NumPy and torch."""
        return self.emitter.constant(self.identity + 0, self.dtype, lanes)

    def clear(self, target: Pointer) -> None:
        lanes = self.emitter.target.lanes(self.dtype)
        if self.size >= lanes:
            with self.emitter.loop(self.size // lanes) as index:
                target.step(index, lanes).store(self.start(lanes))
        if rest := self.size % lanes:
            target.step(self.size - rest).store(self.start(rest))

    def open(self, widths: list[int]) -> None:
        constant = self.emitter.constant
        self.registers = {n: Variable(constant(self.identity, self.dtype, n)) for n in widths}

    def add(self, value: Vector, target: Pointer) -> None:
        if self.depth is None:
            self.store(value, target)
        else:
            register = self.registers[value.lanes]
            register.set(self.combine(register.get(), value))

    def close(self, target: Pointer) -> None:
        value, *tail = (register.get() for register in self.registers.values())
        if tail:
            value = self.combine(value, self.part(tail[0], 0, value.lanes))
        while self.stride == 0 and value.lanes > 1:
            half = 1 << (value.lanes - 1).bit_length() - 1
            value = self.combine(self.part(value, 0, half), self.part(value, half, half))
        self.store(value, target)

    def part(self, value: Vector, first: int, lanes: int) -> Vector:
        """`lanes` lanes from `first` on, with the identity in those that `value` lacks."""
        picks = [min(lane, value.lanes) for lane in range(first, first + lanes)]
        return value.shuffle(picks, value.like(self.identity))

    def store(self, value: Vector, target: Pointer) -> None:
        before = target.load(value.lanes, self.stride) if self.revisits else self.start(value.lanes)
        target.store(self.combine(before, value), self.stride)


class _LoopKernel:
    def __init__(self, emitter: Emitter, loop: Loop) -> None:
        self.emitter, self.loop = emitter, loop
        self.nest = nest = plan_nest(loop, emitter.target)
        self.widths = [lanes for lanes in (nest.lanes, nest.inner.size % nest.lanes) if lanes]
        self.reductions = {
            result: _Reduction(emitter, nest, result, loop.terms[result.term].dtype)
            for result in loop.results
            if result.combine
        }
        self.invariants: dict[int, Vector] = {}

    def emit(self) -> None:
        terms = self.loop.terms
        dtypes = {term.arguments[0]: term.dtype for term in terms if term.name == "load"}
        pointers = {i: self.emitter.operand(i, dtype) for i, dtype in dtypes.items()}
        # LLVM cannot know that no store changes these, so it would not hoist them itself.
        self.invariants = {
            i: pointers[i].load(1) for i in pointers if not any(self.loop.strides[i])
        }
        for result in self.loop.results:
            pointers[result.operand] = self.emitter.operand(
                result.operand, terms[result.term].dtype
            )
        for reduction in self.reductions.values():
            if reduction.revisits:
                reduction.clear(pointers[reduction.operand])
        self.level(0, pointers)

    def level(self, depth: int, pointers: dict[int, Pointer]) -> None:
        opened = [reduction for reduction in self.reductions.values() if reduction.depth == depth]
        for reduction in opened:
            reduction.open(self.widths)
        if depth < len(self.nest.outer):
            size, strides = self.nest.outer[depth]
            with self.emitter.loop(size) as index:
                self.level(depth + 1, {i: at.step(index, strides[i]) for i, at in pointers.items()})
        else:
            (size, strides), lanes = self.nest.inner, self.nest.lanes
            with self.emitter.loop(size // lanes) as index:
                self.body(
                    {i: at.step(index, lanes * strides[i]) for i, at in pointers.items()}, lanes
                )
            if tail := size % lanes:
                self.body({i: at.step(size - tail, strides[i]) for i, at in pointers.items()}, tail)
        for reduction in opened:
            reduction.close(pointers[reduction.operand])

    def body(self, pointers: dict[int, Pointer], lanes: int) -> None:
        strides = self.nest.inner.strides
        values: list[Vector] = []
        for number, (name, dtype, arguments) in enumerate(self.loop.terms):
            first = arguments[0]
            if name == "load" and first in self.invariants:
                value = self.invariants[first].shuffle([0] * lanes)
            elif name == "load":
                value = pointers[first].load(lanes, strides[first])
            elif name == "constant":
                value = self.emitter.constant(first, dtype, lanes)
            elif name == "cast":
                value = convert(values[first], dtype)
            else:
                value = ELEMENTWISE[name](*(values[argument] for argument in arguments))
            values.append(value)
            for result in self.loop.results:
                if result.term == number and result.combine:
                    self.reductions[result].add(value, pointers[result.operand])
                elif result.term == number:
                    pointers[result.operand].store(value, strides[result.operand])
