"""The kernel of a fused loop: elementwise terms, stored or reduced."""

from collections.abc import Iterator, Sequence

from fastad.graph.tasks import Loop, Result, Term
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, in_memory
from fastad.kernels.cpu.extent import I64, Extent, Index, Mask, as_value, times
from fastad.kernels.cpu.nest import SQUARE, Axis, Nest, plan_nest, widens
from fastad.kernels.cpu.reduction import Reduction
from fastad.kernels.cpu.staging import Stage
from fastad.kernels.cpu.vector import Vector, call_intrinsic, padded, resize

Pointers = dict[int, Pointer]  # by operand
_MOST_STAGES = 8  # so that a loop's stack and code stay small


def emit_loop(emitter: Emitter, loop: Loop, nest: Nest | None = None) -> None:
    _LoopKernel(emitter, loop, nest or plan_nest(loop, emitter.target)).emit()


def _stepped(pointers: Pointers, index: Index, strides: tuple[int, ...], unit: int = 1) -> Pointers:
    return {i: pointer.step(index, unit * strides[i]) for i, pointer in pointers.items()}


class _LoopKernel:
    def __init__(self, emitter: Emitter, loop: Loop, nest: Nest) -> None:
        self.emitter, self.loop, self.nest = emitter, loop, nest
        self.reductions = {
            result: Reduction(
                emitter, nest, result, loop.terms[result.term].dtype, widens(loop, result)
            )
            for result in loop.results
            if result.combine
        }
        self.invariants: dict[int, Vector] = {}
        self.block: Index = 0
        self.loaded = {term.arguments[0] for term in loop.terms if term.name == "load"}

    def emit(self) -> None:
        emitter, terms, blocks = self.emitter, self.loop.terms, self.loop.blocks
        dtypes = {term.arguments[0]: term.dtype for term in terms if term.name == "load"}
        pointers = {i: emitter.operand(i, in_memory(dtype)) for i, dtype in dtypes.items()}
        # LLVM cannot know that no store changes these, so it would not hoist them itself.
        fixed = [i for i in pointers if not any(self.loop.strides[i])]
        self.invariants = {i: pointers[i].load(1) for i in fixed}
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
        live = size if isinstance(size := self.nest.inner.size, Extent) else None
        for reduction in opened:
            reduction.close(pointers[reduction.operand], self.nest.lanes, indices, live)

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
        axis, lanes, emitter = self.nest.inner, self.nest.lanes, self.emitter
        if self.nest.whole:
            self.column(pointers, axis.size, height, indices)
            return
        starts, count = self.extent(axis, pointers, lanes)
        with self.emitter.loop(count) as index:
            self.column(_stepped(starts, index, axis.strides, lanes), lanes, height, indices)
        if tail := axis.size % lanes:
            last = as_value(axis.blocks - 1)
            for _ in emitter.when(
                axis.blocks == 1 or emitter.builder.icmp_signed("==", self.block, last)
            ):
                for _ in emitter.when(emitter.exceeds(tail, 0)):
                    rest = _stepped(pointers, axis.size - tail, axis.strides)
                    self.column(rest, tail, height, indices)

    def column(
        self, pointers: Pointers, width: int | Extent, height: Index, indices: list[Index]
    ) -> None:
        live, lanes = (width, self.nest.lanes) if isinstance(width, Extent) else (None, width)
        opened = [each for each in self.reductions.values() if each.depth is None]
        for reduction in opened:
            reduction.open(lanes)
        staged = self.staged(pointers) if width == self.nest.lanes else {}
        stored = {result.operand for result in self.loop.results}
        for operand, stage in staged.items():
            if operand in self.loaded:
                stage.read(height)
        with self.emitter.loop(height) as row:
            starts = self.down(pointers, row) | {i: each.row(row) for i, each in staged.items()}
            strides = [1 if i in staged else n for i, n in enumerate(self.nest.inner.strides)]
            addends = self.ragged(starts, live) if live else self.body(starts, lanes, strides)
            for result, addend in addends:
                self.reductions[result].add(addend, lanes)
        for operand, stage in staged.items():
            if operand in stored:
                stage.write(height)
        for reduction in opened:
            reduction.close(pointers[reduction.operand], lanes, indices, live)

    def staged(self, pointers: Pointers) -> dict[int, Stage]:
        """A stage for each operand that is contiguous down the strip, rather than along a row."""
        if self.nest.strip != SQUARE:
            return {}
        along, down = self.nest.inner.strides, self.nest.outer[-1].strides
        transposed = [
            i
            for i, pointer in pointers.items()
            if down[i] == 1 and along[i] not in (-1, 0, 1) and pointer.dtype.itemsize >= 4
        ]
        return {
            i: Stage(self.emitter, pointers[i], along[i], self.nest.lanes)
            for i in transposed[:_MOST_STAGES]
        }

    def ragged(self, pointers: Pointers, live: Extent) -> Iterator[tuple[Result, Vector]]:
        """Like `body`, for `live` lanes. It takes a register at a time, so that few are wasted."""
        emitter, lanes, native = self.emitter, self.nest.lanes, self.nest.native
        addends = {}
        for result, reduction in self.reductions.items():
            dtype = in_memory(self.loop.terms[self.addend(result)].dtype)
            addends[result] = emitter.scratch(lanes, dtype)
            addends[result].store(emitter.constant(reduction.identity, dtype, lanes))
        with emitter.loop((live + (native - 1)) // native) as index:
            mask = Mask(live, times(emitter.builder, index, native))
            starts = _stepped(pointers, mask.first, self.nest.inner.strides)
            for result, addend in self.body(
                {i: at.masked(mask) for i, at in starts.items()}, native, self.nest.inner.strides
            ):
                room, identity = addends[result], self.reductions[result].identity
                room.step(mask.first).store(
                    mask.vector(native).where(convert(addend, room.dtype), identity)
                )
        yield from ((result, room.load(lanes)) for result, room in addends.items())

    def body(
        self, pointers: Pointers, lanes: int, strides: Sequence[int]
    ) -> Iterator[tuple[Result, Vector]]:
        """Compute and store the terms, and yield what each reduction is to take in."""
        values: list[Vector] = []
        for number, term in enumerate(self.loop.terms):
            values.append(self.value(term, values, pointers, lanes, strides))
            for result in self.loop.results:
                if result.term == number and result.combine:
                    yield result, values[self.addend(result)]
                elif result.term == number:
                    stored = convert(values[-1], in_memory(term.dtype))
                    pointers[result.operand].store(resize(stored, lanes), strides[result.operand])

    def value(
        self,
        term: Term,
        values: list[Vector],
        pointers: Pointers,
        lanes: int,
        strides: Sequence[int],
    ) -> Vector:
        """A term, padded to a power of two of lanes. LLVM computes only the registers in use."""
        (name, dtype, (first, *_)), width = term, padded(lanes)
        if name == "load" and first in self.invariants:
            return convert(self.invariants[first].shuffle([0] * width), dtype)
        if name == "load":
            stride = strides[first]
            loaded = pointers[first].load(lanes if stride else width, stride)
            return convert(resize(loaded, width), dtype)
        if name == "constant":
            return self.emitter.constant(first, dtype, width)
        if name == "cast":
            return convert(values[first], dtype)
        return ELEMENTWISE[name](*(values[argument] for argument in term.arguments))

    def addend(self, result: Result) -> int:
        """The term that a reduction takes in."""
        is_cast = widens(self.loop, result)
        return self.loop.terms[result.term].arguments[0] if is_cast else result.term
