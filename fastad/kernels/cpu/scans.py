"""Kernels that walk along an axis. Lanes are the elements of the later axes, or else rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fastad.graph.primitives.scans import STEPS, accumulator
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable, in_memory
from fastad.kernels.cpu.extent import Extent, Index, times
from fastad.kernels.cpu.packing import transposed_squares
from fastad.kernels.cpu.selection import emit_leading, emit_ranked
from fastad.kernels.cpu.sorting import emit_argsort
from fastad.kernels.cpu.vector import Vector

# A strip is this many vectors wide, to hide the wait for each step and to use whole cache lines.
_STRIP = 4
_MOST_ROWS = 8  # More rows at a power-of-two stride would evict each other from the cache.


class _Lines(NamedTuple):
    """Lines of one operand, side by side. `first` is where the walk starts on the first one."""

    first: Pointer
    along: int
    across: int

    def load(self, step: Index, lanes: int) -> Vector:
        return self.first.step(step, self.along).load(lanes, self.across)

    def store(self, step: Index, vector: Vector) -> None:
        self.first.step(step, self.along).store(vector, self.across)

    def load_square(self, step: Index, side: int) -> list[Vector]:
        """A vector for each of the next steps. Each line is contiguous, or one repeated element."""
        if self.along == 0:
            return [self.load(0, side)] * side
        steps = transposed_squares([each.load(side) for each in self._runs(step, side)])
        return steps[:: self.along]

    def store_square(self, step: Index, vectors: list[Vector]) -> None:
        runs = transposed_squares(vectors[:: self.along])
        for pointer, run in zip(self._runs(step, len(vectors)), runs, strict=True):
            pointer.store(run)

    def _runs(self, step: Index, side: int) -> list[Pointer]:
        lowest = self.first.step(step, self.along).step(0 if self.along > 0 else 1 - side)
        return [lowest.step(line, self.across) for line in range(side)]


def _emit_scan(step: Callable[..., Vector], emitter: Emitter, task: Routine) -> None:
    """Emit a scan from the last input's first element. `step` also takes an element of each."""
    shape, dtype, (axis, backwards) = task.shapes[0], task.dtypes[0], task.param
    count, width = math.prod(shape[:axis]), math.prod(shape[axis:][1:])
    lanes = emitter.target.lanes(accumulator(in_memory(dtype)))

    def lines(operand: int, block: Index, are_rows: bool) -> _Lines:
        length = task.shapes[operand][axis]
        first = emitter.operand(operand, dtype).step(block, length * width)
        along = 0 if length == 1 else -width if backwards else width
        first = first.step(length - 1, width) if backwards else first
        return _Lines(first, along, length if are_rows else 1)

    operands, whole = range(len(task.shapes)), 0
    if width == 1 and dtype.itemsize >= 4:
        # One row would wait for each of its steps, so several go side by side.
        side = min(max(lanes, 4), _MOST_ROWS)
        for _ in emitter.when(emitter.exceeds(count, side - 1)):
            with emitter.loop(count // side) as group:
                first = times(emitter.builder, group, side)
                rows = [lines(operand, first, True) for operand in operands]
                _walk(step, emitter, task, rows, side, in_squares=True)
        whole = count - count % side
    for _ in emitter.when(emitter.exceeds(count - whole, 0)):
        with emitter.loop(count - whole) as index:
            block = Extent(emitter.builder, index) + whole
            starts = [lines(operand, block, False) for operand in operands]
            firsts = (each.first for each in starts)
            for used, *strips in emitter.vectors(width, *firsts, lanes=_STRIP * lanes):
                moved = [each._replace(first=at) for each, at in zip(starts, strips, strict=True)]
                _walk(step, emitter, task, moved, used)


def _walk(
    step: Callable[..., Vector],
    emitter: Emitter,
    task: Routine,
    operands: Sequence[_Lines],
    lanes: int,
    in_squares: bool = False,
) -> None:
    (out, *links, terms), dtype = operands, task.dtypes[0]
    steps, working = task.shapes[0][task.param[0]] - 1, accumulator(in_memory(dtype))
    first = terms.load(0, lanes)
    if task.name == "cumsum":
        first = first + 0  # a sum starts from +0, so it is never -0
    running = Variable(convert(first, working))
    out.store(0, first)
    out, terms = (each._replace(first=each.first.step(each.along)) for each in (out, terms))

    def advance(*inputs: Vector) -> Vector:
        running.set(step(running.get(), *(convert(each, working) for each in inputs)))
        return convert(running.get(), dtype)

    whole = steps - steps % lanes if in_squares else 0
    for _ in emitter.when(emitter.exceeds(whole, 0)):
        with emitter.loop(steps // lanes) as square:
            at = times(emitter.builder, square, lanes)
            inputs = [each.load_square(at, lanes) for each in (*links, terms)]
            out.store_square(at, list(map(advance, *inputs)))
    for _ in emitter.when(emitter.exceeds(steps - whole, 0)):
        with emitter.loop(steps - whole) as index:
            at = Extent(emitter.builder, index) + whole
            out.store(at, advance(*(each.load(at, lanes) for each in (*links, terms))))


ROUTINES: dict[str, Callable[[Emitter, Routine], None]] = {
    **{name: partial(_emit_scan, ELEMENTWISE[step]) for name, step in STEPS.items()},
    "recurrence": partial(_emit_scan, lambda running, link, term: term + link * running),
    "argsort": emit_argsort,
    "ranked": emit_ranked,
    "leading": emit_leading,
}
