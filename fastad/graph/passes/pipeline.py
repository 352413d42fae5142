"""The passes, in the order in which the CPU's back end runs them."""

from copy import copy
from dataclasses import replace

import numpy as np

from fastad.graph.passes.encode import encode_program
from fastad.graph.passes.fuse import fuse
from fastad.graph.passes.in_place import write_in_place
from fastad.graph.passes.loops.elements import with_direct_lookups
from fastad.graph.passes.loops.sparse import with_sparse_sums
from fastad.graph.passes.lower import lower
from fastad.graph.passes.memory import CACHE_LINE
from fastad.graph.passes.pairs.ports import with_ports_of
from fastad.graph.passes.parallel import parallelise
from fastad.graph.passes.simplify import simplify
from fastad.graph.program import REGISTER_BYTES, Port, Program
from fastad.graph.statements import Buffer, Region, Step
from fastad.graph.tape import FlatTape
from fastad.graph.tasks import Repeat, Shape

_MOST_IN_REGISTERS = 1000  # steps, so that a body's share of the stack stays small


def build_program(recorded: FlatTape) -> Program:
    tape = simplify(recorded)
    return with_ports_of(recorded, encode_program(tape, _steps(tape, {}, is_safe=True)))


def _steps(tape: FlatTape, strides: dict[int, Shape], is_safe: bool) -> list[Step]:
    fused = fuse(lower(tape, strides, is_safe))
    steps = list(parallelise(write_in_place(fused, tape.writes, is_safe)))
    programs: dict[Repeat, Program] = {}
    for step in steps:
        if isinstance(task := step.task, Repeat):
            if task not in programs:
                programs[task] = _step_program(task)
            step.task = replace(task, program=programs[task])
            arena = Buffer(np.dtype(np.uint8), max(programs[task].arena_bytes, CACHE_LINE))
            step.operands.append(Region.whole(arena, (arena.size,)))
    return steps


def _step_program(task: Repeat) -> Program:
    """Each carry is an input that is written. Small temporaries become outputs, after the stacks.

    Each then has memory of its own, which a back end can keep in registers.
    """
    tape, carries = copy(_for_tables(task)), task.body.carries
    tape.outputs, tape.writes = tape.outputs[carries:], dict(enumerate(tape.outputs[:carries]))
    tape = simplify(tape, is_step=True)
    steps = _steps(tape, dict(enumerate(task.strides)), is_safe=False)
    small: list[Port] = []
    for step in steps[:_MOST_IN_REGISTERS]:
        for buffer in (region.buffer for region in step.operands):
            if buffer.is_temporary and buffer.nbytes <= REGISTER_BYTES:
                buffer.port = len(tape.inputs) + len(tape.outputs) + len(small)
                small.append(Port((buffer.size,), buffer.dtype, False))
    program = encode_program(tape, steps)
    return replace(program, outputs=program.outputs + small)


def _for_tables(task: Repeat) -> FlatTape:
    """The step, rewritten so that its cost does not grow with the tables that it indexes."""
    tape = with_sparse_sums(task.body.tape) if task.body.is_gradient else task.body.tape
    inputs = enumerate(zip(tape.types(tape.inputs), task.strides, strict=True))
    strided = [
        at
        for at, ((shape, dtype), strides) in inputs
        if not Region(Buffer(dtype, 0), 0, shape, strides).is_contiguous
    ]
    return with_direct_lookups(tape, strided)
