"""The kernel of a fused loop: elementwise terms, stored or reduced."""

from fastad.dtypes import FLOAT32, FLOAT64
from fastad.graph.tasks import Loop, Result, Term
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import I64, Emitter, Index, Pointer
from fastad.kernels.cpu.nest import Axis, plan_nest
from fastad.kernels.cpu.reduction import Reduction
from fastad.kernels.cpu.vector import Vector, padded, resize

Pointers = dict[int, Pointer]  # by operand


def emit_loop(emitter: Emitter, loop: Loop) -> None:
    _LoopKernel(emitter, loop).emit()


def _stepped(pointers: Pointers, index: Index, strides: tuple[int, ...], unit: int = 1) -> Pointers:
    return {i: pointer.step(index, unit * strides[i]) for i, pointer in pointers.items()}


class _LoopKernel:
    def __init__(self, emitter: Emitter, loop: Loop) -> None:
        self.emitter, self.loop = emitter, loop
        self.nest = plan_nest(loop, emitter.target)
        self.reductions = {
            result: Reduction(
                emitter, self.nest, result, loop.terms[result.term].dtype, self.widens(result)
            )
            for result in loop.results
            if result.combine
        }
        self.invariants: dict[int, Vector] = {}
        self.block: Index = 0

    def emit(self) -> None:
        emitter, terms, blocks = self.emitter, self.loop.terms, self.loop.blocks
        dtypes = {term.arguments[0]: term.dtype for term in terms if term.name == "load"}
        pointers = {i: emitter.operand(i, dtype) for i, dtype in dtypes.items()}
        # LLVM cannot know that no store changes these, so it would not hoist them itself.
        self.invariants = {
            i: pointers[i].load(1) for i in pointers if not any(self.loop.strides[i])
        }
        for result in self.loop.results:
            pointers[result.operand] = emitter.operand(result.operand, terms[result.term].dtype)
        if blocks is None:
            self.level(pointers, [])
            return
        with emitter.own_part(blocks.count) as (first, count), emitter.loop(count) as index:
            self.block = emitter.builder.add(first, index)
            self.level(_stepped(pointers, self.block, blocks.strides), [])

    def extent(self, axis: Axis, pointers: Pointers, unit: int = 1) -> tuple[Pointers, Index]:
        """Where the present block starts on an axis, and how many whole units it has."""
        if axis.blocks == 1:
            return pointers, axis.size // unit
        start, count = self.emitter.cut(axis.size // unit, self.block, axis.blocks)
        return _stepped(pointers, start, axis.strides, unit), count

    def level(self, pointers: Pointers, indices: list[Index]) -> None:
        opened = [each for each in self.reductions.values() if each.depth == len(indices)]
        for reduction in opened:
            reduction.open()
        if len(indices) < len(self.nest.outer):
            axis = self.nest.outer[len(indices)]
            starts, count = self.extent(axis, pointers)
            with self.emitter.loop(count) as index:
                self.level(_stepped(starts, index, axis.strides), [*indices, index])
        else:
            self.row(pointers, indices)
        for reduction in opened:
            reduction.close(pointers[reduction.operand], indices)

    def row(self, pointers: Pointers, indices: list[Index]) -> None:
        axis, lanes, builder = self.nest.inner, self.nest.lanes, self.emitter.builder
        starts, count = self.extent(axis, pointers, lanes)
        with self.emitter.loop(count) as index:
            self.body(_stepped(starts, index, axis.strides, lanes), lanes, indices)
        if tail := axis.size % lanes:
            is_last = axis.blocks == 1 or builder.icmp_signed(
                "==", self.block, I64(axis.blocks - 1)
            )
            for _ in self.emitter.when(is_last):
                self.body(_stepped(pointers, axis.size - tail, axis.strides), tail, indices)

    def body(self, pointers: Pointers, lanes: int, indices: list[Index]) -> None:
        values: list[Vector] = []
        for number, term in enumerate(self.loop.terms):
            values.append(self.value(term, values, pointers, lanes))
            for result in self.loop.results:
                target = pointers[result.operand]
                if result.term == number and result.combine:
                    addend = values[term.arguments[0] if self.widens(result) else number]
                    self.reductions[result].add(addend, lanes, target, indices)
                elif result.term == number:
                    target.store(resize(values[-1], lanes), self.nest.inner.strides[result.operand])

    def value(self, term: Term, values: list[Vector], pointers: Pointers, lanes: int) -> Vector:
        """With a power of two of lanes, of which LLVM computes only the registers that are used."""
        (name, dtype, (first, *_)), width = term, padded(lanes)
        if name == "load" and first in self.invariants:
            return self.invariants[first].shuffle([0] * width)
        if name == "load":
            stride = self.nest.inner.strides[first]
            return resize(pointers[first].load(lanes if stride else width, stride), width)
        if name == "constant":
            return self.emitter.constant(first, dtype, width)
        if name == "cast":
            return convert(values[first], dtype)
        return ELEMENTWISE[name](*(values[argument] for argument in term.arguments))

    def widens(self, result: Result) -> bool:
        """Whether this is a float32 sum in float64, which decides for itself when to convert."""
        name, dtype, (source, *_) = self.loop.terms[result.term]
        is_wide_sum = (name, dtype, result.combine) == ("cast", FLOAT64, "add")
        return is_wide_sum and self.loop.terms[source].dtype == FLOAT32
