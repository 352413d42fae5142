"""From a tape to the order of work on the GPU, and the places where the host has to step in."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from fastad.graph.passes.encode import encode_program
from fastad.graph.passes.fuse import fuse
from fastad.graph.passes.in_place import write_in_place
from fastad.graph.passes.lower import lower
from fastad.graph.passes.pairs.ports import with_ports_of
from fastad.graph.passes.simplify import simplify
from fastad.graph.program import ARITHMETIC, Opcode, Program
from fastad.graph.tape import FlatTape
from fastad.graph.tasks import Callback, Routine, Shape
from fastad.kernels.cuda import generate
from fastad.kernels.cuda.loading import Loaded
from fastad.kernels.cuda.plans.instructions import plan_copy, plan_guard, plan_scalars
from fastad.kernels.cuda.products.epilogue import fuse_epilogues

_SMALL_COPY = 16  # bytes, which the thread that does scalar arithmetic may as well move


class Call(NamedTuple):
    """A kernel to launch. Here and below, addresses are as a program writes them."""

    kernel: Loaded
    addresses: list[int]


class Guard(NamedTuple):
    kernel: Loaded
    addresses: list[int]
    position: int


class HostCall(NamedTuple):
    """A routine that the GPU has no kernel for, or a user's own Python."""

    task: Routine
    addresses: list[int]


Item = Call | Guard | HostCall


def build_gpu_program(recorded: FlatTape, strides: Mapping[int, Shape]) -> Program:
    """The GPU's program for a tape. Inputs that have `strides` of their own are never written."""
    tape = simplify(recorded, widens_sums=False)
    # Epilogues come first, since they tell memories apart by buffer and not by port.
    steps = fuse_epilogues(fuse(lower(tape, strides)))
    return with_ports_of(recorded, encode_program(tape, write_in_place(steps, tape.writes)))


def schedule(program: Program) -> Iterator[Item]:
    """The program's work in order, with one launch for each run of scalar instructions."""
    loaded, operands = cache(Loaded), program.operands.tolist()
    rows = enumerate(program.instructions.tolist())
    for are_scalar, run in groupby(rows, lambda row: _is_scalar(*row[1])):
        if are_scalar:
            instructions = np.array([instruction for _, instruction in run], np.int64)
            yield Call(loaded(plan_scalars(instructions)), [])
            continue
        for position, (opcode, x, y, z) in run:
            if opcode == Opcode.GUARD:
                yield Guard(loaded(plan_guard(z)), [x, y], position)
            elif opcode == Opcode.COPY:
                yield Call(loaded(plan_copy(z)), [x, y])
            else:
                task: Any = program.tasks[x]
                plan = None if isinstance(task, Callback) else generate.plan(task)
                addresses = operands[y : y + z]
                yield HostCall(task, addresses) if plan is None else Call(loaded(plan), addresses)


def _is_scalar(opcode: int, target: int, source: int, nbytes: int) -> bool:
    return opcode in ARITHMETIC or (opcode == Opcode.COPY and nbytes <= _SMALL_COPY)
