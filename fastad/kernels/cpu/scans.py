"""Kernels that walk along an axis. The elements of the later axes go side by side, as lanes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from fastad.graph.primitives.scans import STEPS, accumulator
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.elementwise import ELEMENTWISE, convert
from fastad.kernels.cpu.emitter import Emitter, Pointer, Variable, in_memory
from fastad.kernels.cpu.extent import Index
from fastad.kernels.cpu.selection import emit_leading, emit_ranked
from fastad.kernels.cpu.sorting import emit_argsort
from fastad.kernels.cpu.vector import Vector

# A strip is this many vectors wide, to hide the wait for each step and to use whole cache lines.
_STRIP = 4


def _emit_scan(step: Callable[..., Vector], emitter: Emitter, task: Routine) -> None:
    """Emit a scan from the last input's first element. `step` also takes an element of each."""
    shape, dtype, (axis, backwards) = task.shapes[0], task.dtypes[0], task.param
    before, length, after = shape[:axis], shape[axis], shape[axis:][1:]
    width, working = math.prod(after), accumulator(in_memory(dtype))
    stride, widest = -width if backwards else width, _STRIP * emitter.target.lanes(working)

    def walk(starts: Sequence[Pointer], lanes: int) -> None:
        out, *links, terms = starts
        first = terms.load(lanes)
        if task.name == "cumsum":
            first = first + 0  # a sum starts from +0, so it is never -0
        running = Variable(convert(first, working))
        out.store(first)
        if length != 1:
            with emitter.loop(length - 1) as i:
                inputs = (each.step(i, stride).load(lanes) for each in (*links, terms.step(stride)))
                running.set(step(running.get(), *(convert(each, working) for each in inputs)))
                out.step(stride).step(i, stride).store(convert(running.get(), dtype))

    def start(operand: int, block: Index) -> Pointer:
        own_length = task.shapes[operand][axis]
        pointer = emitter.operand(operand, dtype).step(block, own_length * width)
        return pointer.step(own_length - 1, width) if backwards else pointer

    with emitter.loop(math.prod(before)) as block:
        starts = [start(operand, block) for operand in range(len(task.shapes))]
        for lanes, *strips in emitter.vectors(width, *starts, lanes=widest):
            walk(strips, lanes)


ROUTINES: dict[str, Callable[[Emitter, Routine], None]] = {
    **{name: partial(_emit_scan, ELEMENTWISE[step]) for name, step in STEPS.items()},
    "recurrence": partial(_emit_scan, lambda running, link, term: term + link * running),
    "argsort": emit_argsort,
    "ranked": emit_ranked,
    "leading": emit_leading,
}
