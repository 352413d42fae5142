"""The kernel of a fused loop: elementwise terms, stored or reduced."""

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.tasks import Loop, Result, Term
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import I64, Emitter, Index, Pointer, as_value, in_memory
from fastad.kernels.cpu.nest import Axis, plan_nest
from fastad.kernels.cpu.reduction import Reduction
from fastad.kernels.cpu.vector import Vector, call_intrinsic, padded, resize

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
        pointers = {i: emitter.operand(i, in_memory(dtype)) for i, dtype in dtypes.items()}
        # LLVM cannot know that no store changes these, so it would not hoist them itself.
        self.invariants = {
            i: pointers[i].load(1) for i in pointers if not any(self.loop.strides[i])
        }
        for result in self.loop.results:
            dtype = in_memory(terms[result.term].dtype)
            pointers[result.operand] = emitter.operand(result.operand, dtype)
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
            reduction.open(self.nest.lanes)
        if len(indices) < len(self.nest.outer):
            axis = self.nest.outer[len(indices)]
            starts, count = self.extent(axis, pointers)
            if self.nest.strip > 1 and len(indices) == len(self.nest.outer) - 1:
                self.strips(starts, count, indices)
            else:
                with self.emitter.loop(count) as index:
                    self.level(_stepped(starts, index, axis.strides), [*indices, index])
        else:
            self.row(pointers, 1, indices)
        for reduction in opened:
            reduction.close(pointers[reduction.operand], self.nest.lanes, indices)

    def strips(self, pointers: Pointers, rows: Index, indices: list[Index]) -> None:
        builder, most = self.emitter.builder, self.nest.strip
        count = builder.udiv(builder.add(as_value(rows), I64(most - 1)), I64(most))
        with self.emitter.loop(count) as index:
            # Even cuts would straddle cache lines.
            start = builder.mul(index, I64(most))
            left = builder.sub(as_value(rows), start)
            height = call_intrinsic(builder, "umin", left, I64(most))
            self.row(self.down(pointers, start), height, [*indices, index])

    def down(self, pointers: Pointers, rows: Index) -> Pointers:
        return _stepped(pointers, rows, self.nest.outer[-1].strides) if rows else pointers

    def row(self, pointers: Pointers, height: Index, indices: list[Index]) -> None:
        axis, lanes, builder = self.nest.inner, self.nest.lanes, self.emitter.builder
        starts, count = self.extent(axis, pointers, lanes)
        with self.emitter.loop(count) as index:
            self.column(_stepped(starts, index, axis.strides, lanes), lanes, height, indices)
        if tail := axis.size % lanes:
            ends = axis.blocks == 1 or builder.icmp_signed("==", self.block, I64(axis.blocks - 1))
            for _ in self.emitter.when(ends):
                rest = _stepped(pointers, axis.size - tail, axis.strides)
                self.column(rest, tail, height, indices)

    def column(self, pointers: Pointers, lanes: int, height: Index, indices: list[Index]) -> None:
        opened = [each for each in self.reductions.values() if each.depth is None]
        for reduction in opened:
            reduction.open(lanes)
        with self.emitter.loop(height) as row:
            self.body(self.down(pointers, row), lanes)
        for reduction in opened:
            reduction.close(pointers[reduction.operand], lanes, indices)

    def body(self, pointers: Pointers, lanes: int) -> None:
        values: list[Vector] = []
        for number, term in enumerate(self.loop.terms):
            values.append(self.value(term, values, pointers, lanes))
            for result in self.loop.results:
                if result.term == number and result.combine:
                    addend = values[term.arguments[0] if self.widens(result) else number]
                    self.reductions[result].add(addend, lanes)
                elif result.term == number:
                    stride = self.nest.inner.strides[result.operand]
                    stored = convert(values[-1], in_memory(term.dtype))
                    pointers[result.operand].store(resize(stored, lanes), stride)

    def value(self, term: Term, values: list[Vector], pointers: Pointers, lanes: int) -> Vector:
        """A term, padded to a power of two of lanes. LLVM computes only the registers in use."""
        (name, dtype, (first, *_)), width = term, padded(lanes)
        if name == "load" and first in self.invariants:
            return convert(self.invariants[first].shuffle([0] * width), dtype)
        if name == "load":
            stride = self.nest.inner.strides[first]
            loaded = pointers[first].load(lanes if stride else width, stride)
            return convert(resize(loaded, width), dtype)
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
