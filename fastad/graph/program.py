"""A tape after its passes: the flat arrays that the interpreter runs."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.passes.fuse import fuse
from fastad.graph.passes.in_place import write_in_place
from fastad.graph.passes.lower import lower
from fastad.graph.passes.memory import aligned, plan_memory, slot_bytes
from fastad.graph.passes.parallel import is_shared, share, work
from fastad.graph.passes.simplify import simplify
from fastad.graph.statements import SCALAR_ARITHMETIC, Buffer, Region, Step
from fastad.graph.tape import Line, Tape
from fastad.graph.tasks import Shape, Task

# An address is a byte offset, shifted left past the number of the memory that it lies in: the
# arena, the constants, or one of the ports (the inputs and then the outputs).
MEMORY_BITS = 24
ARENA, CONSTANTS, FIRST_PORT = 0, 1, 2


class Opcode(IntEnum):
    """An instruction is four integers: its opcode and then these."""

    CALL = 0  # task, first position in `operands`, number of operands
    SHARED_CALL = 1  # the same, for a task that threads can share
    STRETCH = 2  # native code, its argument, the instruction to go on from; only in hot programs
    GUARD = 3  # address, address of the expected bits, bytes
    COPY = 4  # destination, source, bytes
    ADD64, SUB64, MUL64, DIV64, NEG64 = range(5, 10)  # destination, first, second
    ADD32, SUB32, MUL32, DIV32, NEG32 = range(10, 15)


SCALAR_OPCODES = {
    (name, dtype): Opcode[f"{name.upper()}{8 * dtype.itemsize}"].value
    for name in SCALAR_ARITHMETIC
    for dtype in (FLOAT32, FLOAT64)
}


class Port(NamedTuple):
    shape: Shape
    dtype: np.dtype
    is_written: bool


@dataclass(frozen=True)
class Program:
    instructions: np.ndarray
    operands: np.ndarray
    tasks: list[Task]
    constants: bytes
    arena_bytes: int
    inputs: list[Port]
    outputs: list[Port]
    lines: list[list[Line]]  # the user's lines behind each instruction
    guard_dtypes: dict[int, np.dtype]  # by instruction
    scalar_slots: frozenset[int]  # the addresses in the arena that hold one element each
    shared_work: int


def build_program(recorded: Tape) -> Program:
    tape = simplify(recorded)
    steps = list(share(write_in_place(fuse(lower(tape)), tape.writes)))
    return encode_program(tape, steps)


def encode_program(tape: Tape, steps: list[Step]) -> Program:
    """The steps of a simplified tape, which each back end gets by passes of its own choice."""
    arena_bytes, scalar_offsets = plan_memory(steps)
    if arena_bytes >= 1 << 63 - MEMORY_BITS:
        raise MemoryError(f"a replay would need {arena_bytes:,} bytes for its temporary values")
    encoder = _Encoder()
    words = chain.from_iterable(map(encoder.encode, steps))
    instructions = np.fromiter(words, np.int64).reshape(-1, 4)
    inputs, outputs = tape.types(tape.inputs), tape.types(tape.outputs)
    return Program(
        instructions,
        np.array(encoder.operands, np.int64),
        list(encoder.tasks),
        bytes(encoder.constants),
        arena_bytes,
        [Port(*each, position in tape.writes) for position, each in enumerate(inputs)],
        [Port(*each, False) for each in outputs],
        [step.lines for step in steps],
        {i: step.operands[0].buffer.dtype for i, step in enumerate(steps) if step.kind == "guard"},
        frozenset(offset << MEMORY_BITS | ARENA for offset in scalar_offsets),
        encoder.shared_work,
    )


class _Encoder:
    def __init__(self) -> None:
        self.starts: dict[Buffer, int] = {}  # outside the arena
        self.shared_work = 0
        self.constants = bytearray()
        self.operands: list[int] = []
        self.tasks: dict[Task, int] = {}

    def address(self, region: Region) -> int:
        buffer, offset = region.buffer, region.offset
        if buffer.offset is not None:
            start = buffer.offset << MEMORY_BITS | ARENA
        elif buffer in self.starts:
            start = self.starts[buffer]
        else:
            start = self.starts[buffer] = self.place(buffer)
        return start + (offset * buffer.dtype.itemsize << MEMORY_BITS) if offset else start

    def place(self, buffer: Buffer) -> int:
        if buffer.port is not None:
            return FIRST_PORT + buffer.port
        assert buffer.constant is not None
        offset = aligned(len(self.constants), slot_bytes(buffer))
        self.constants += bytes(offset - len(self.constants)) + buffer.constant.tobytes()
        return offset << MEMORY_BITS | CONSTANTS

    def encode(self, step: Step) -> tuple[int, ...]:
        addresses = [self.address(region) for region in step.operands]
        task, first = step.task, step.operands[0]
        if scalar := SCALAR_OPCODES.get((step.kind, first.buffer.dtype)):
            return scalar, addresses[0], addresses[1], addresses[-1]
        if task is None:
            opcode = Opcode.GUARD if step.kind == "guard" else Opcode.COPY
            return opcode, *addresses, first.size * first.buffer.dtype.itemsize
        number = self.tasks.setdefault(task, len(self.tasks))
        self.operands += addresses
        arguments = number, len(self.operands) - len(addresses), len(addresses)
        if is_shared(task):
            self.shared_work += work(task)
            return Opcode.SHARED_CALL, *arguments
        return Opcode.CALL, *arguments
