"""The last pass: steps become instructions, and regions become addresses."""

from itertools import chain

import numpy as np

from fastad.graph.passes.memory import aligned, plan_memory, slot_bytes
from fastad.graph.passes.parallel import work
from fastad.graph.program import (
    ARENA,
    ARITHMETIC,
    CONSTANTS,
    FIRST_PORT,
    MEMORY_BITS,
    Opcode,
    Port,
    Program,
)
from fastad.graph.statements import Buffer, Region, Step
from fastad.graph.tape import FlatTape
from fastad.graph.tasks import Repeat, Task


def encode_program(tape: FlatTape, steps: list[Step]) -> Program:
    """The program that runs `steps`, which a back end's passes made from the simplified `tape`."""
    arena_bytes, scalar_offsets = plan_memory(steps)
    if arena_bytes >= 1 << 63 - MEMORY_BITS:
        raise MemoryError(f"a replay would need {arena_bytes:,} bytes for its temporary values")
    encoder = _Encoder()
    words = chain.from_iterable(map(encoder.encode, steps))
    instructions = np.fromiter(words, np.int64).reshape(-1, 4)
    guards = np.flatnonzero(instructions[:, 0] == Opcode.GUARD).tolist()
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
        {i: steps[i].operands[0].buffer.dtype for i in guards},
        frozenset(offset << MEMORY_BITS | ARENA for offset in scalar_offsets),
        encoder.parallel_work,
    )


class _Encoder:
    def __init__(self) -> None:
        self.starts: dict[Buffer, int] = {}  # outside the arena
        self.parallel_work = 0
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
        if step.opcode in ARITHMETIC:
            return step.opcode, addresses[0], addresses[1], addresses[-1]
        if step.task is None:
            first = step.operands[0]
            return step.opcode, *addresses, first.size * first.buffer.dtype.itemsize
        number = self.tasks.setdefault(step.task, len(self.tasks))
        self.operands += addresses
        if step.opcode == Opcode.PARALLEL_CALL:
            self.parallel_work += work(step.task)
        elif isinstance(step.task, Repeat):
            self.parallel_work += step.task.program.parallel_work * step.task.body.length
        return step.opcode, number, len(self.operands) - len(addresses), len(addresses)
