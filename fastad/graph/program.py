"""A tape after its passes: the flat arrays that the interpreter runs."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape, Task

# An address is a byte offset, shifted left past the number of the memory that it lies in: the
# arena, the constants, or one of the ports (the inputs and then the outputs).
MEMORY_BITS = 24
MEMORY_MASK = (1 << MEMORY_BITS) - 1
ARENA, CONSTANTS, FIRST_PORT = 0, 1, 2
REGISTER_BYTES = 128  # a value of a loop that is no larger may be kept in registers


def decode_address(address: int) -> tuple[int, int]:
    """The number of the memory, and the offset in it."""
    return address & MEMORY_MASK, address >> MEMORY_BITS


class Opcode(IntEnum):
    """What an instruction does. The comments name the three integers that follow the opcode."""

    CALL = 0  # task, first position in `operands`, number of operands
    PARALLEL_CALL = 1  # the same, for a task that threads can divide
    STRETCH = 2  # native code, its argument, the instruction to go on from; only in hot programs
    GUARD = 3  # address, address of the expected bits, bytes
    COPY = 4  # destination, source, bytes
    ADD64, SUB64, MUL64, DIV64, NEG64 = range(5, 10)  # destination, first, second
    ADD32, SUB32, MUL32, DIV32, NEG32 = range(10, 15)
    REPEAT = 15  # as `CALL`, for a loop. It is also a guard, which fails if the loop does


CALLS = Opcode.CALL.value, Opcode.PARALLEL_CALL.value, Opcode.REPEAT.value
CAN_FAIL = Opcode.GUARD.value, Opcode.REPEAT.value
# What the interpreter computes for itself, without a kernel: a primitive on scalars of a dtype.
ARITHMETIC = {
    Opcode[f"{name.upper()}{8 * dtype.itemsize}"].value: (name, dtype)
    for name in ("add", "sub", "mul", "div", "neg")
    for dtype in (FLOAT32, FLOAT64)
}
SCALAR_OPCODES = {kind: opcode for opcode, kind in ARITHMETIC.items()}


class Port(NamedTuple):
    shape: Shape
    dtype: np.dtype
    is_written: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Program:
    """The instructions of one tape, with the tasks that they call and the memory that they use."""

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
    parallel_work: int

    def failure(self, position: int) -> str:
        """What it means that an instruction has failed."""
        if self.instructions[position, 0] == Opcode.REPEAT:
            return f"a check failed in the loop at {self.lines[position][0]}, or Ctrl-C stopped it"
        return f"the value that Python read at {self.lines[position][0]} changed"
