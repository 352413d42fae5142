"""A tape after its passes: the flat arrays that the interpreter runs."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.graph.statements import SCALAR_ARITHMETIC
from fastad.graph.tape import Line
from fastad.graph.tasks import Shape, Task

# An address is a byte offset, shifted left past the number of the memory that it lies in: the
# arena, the constants, or one of the ports (the inputs and then the outputs).
MEMORY_BITS = 24
ARENA, CONSTANTS, FIRST_PORT = 0, 1, 2


class Opcode(IntEnum):
    """An instruction is four integers: its opcode and then these."""

    CALL = 0  # task, first position in `operands`, number of operands
    PARALLEL_CALL = 1  # the same, for a task that threads can divide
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
    parallel_work: int
