"""The memory of one running call, laid out for the interpreter."""

from enum import IntEnum

import numpy as np

from fastad.graph.program import ARENA, CALLS, CONSTANTS, FIRST_PORT, Port, Program
from fastad.kernels.runtime import subnormals
from fastad.kernels.runtime.siblings import Arena


class Field(IntEnum):
    """The words of a frame's header. All but the counts and the flag are addresses."""

    CODE, CODE_COUNT, OPERANDS, KERNELS = range(4)
    MEMORIES = 4  # where the arena, the constants and each port start
    PORT_COUNT, SIZES, WRITTEN = range(5, 8)
    ORDER, ORDER_COUNT = range(8, 10)  # the inputs to check for overlap, sorted by address
    POINTERS = 10  # room for the operands of one kernel
    FAILED_VALUE = 11  # the value that a failed guard found
    IS_BUSY, REPLAYS_LEFT = 12, 13
    PORTS = 14  # the kind, itemsize, ndim and sizes of each, one after another
    LOCK = 15  # of the arena, which frames may share
    FLUSHING, SAVED_CONTROL = 16, 17  # see `subnormals.py`


def _described(port: Port) -> tuple[int, ...]:
    return ord(port.dtype.kind), port.dtype.itemsize, len(port.shape), *port.shape


class Frame:
    """An arena and the tables that a call changes. Threads share a program but no frame."""

    def __init__(
        self, program: Program, constants: np.ndarray, kernels: np.ndarray, arena: Arena
    ) -> None:
        ports = program.inputs + program.outputs
        sizes = [port.nbytes for port in ports]
        writes = any(port.is_written for port in ports)
        order = [i for i in range(len(program.inputs)) if writes and sizes[i]]
        calls = program.instructions[np.isin(program.instructions[:, 0], CALLS)]
        memories = np.zeros(FIRST_PORT + len(ports), np.int64)
        memories[CONSTANTS] = constants.ctypes.data
        self.tables = {
            Field.CODE: program.instructions,
            Field.OPERANDS: program.operands,
            Field.KERNELS: kernels,
            Field.FLUSHING: subnormals.setting,
            Field.MEMORIES: memories,
            Field.PORTS: np.array([word for port in ports for word in _described(port)], np.int64),
            Field.SIZES: np.array(sizes, np.int64),
            Field.WRITTEN: np.array([port.is_written for port in ports], np.int64),
            Field.ORDER: np.array(order, np.int64),
            Field.POINTERS: np.zeros(calls[:, 3].max(initial=0), np.int64),
        }
        self.header = np.zeros(len(Field), np.int64)
        self.header[list(self.tables)] = [table.ctypes.data for table in self.tables.values()]
        self.header[Field.CODE_COUNT] = len(program.instructions)
        self.header[[Field.PORT_COUNT, Field.ORDER_COUNT]] = len(ports), len(order)
        self.address: int = self.header.ctypes.data
        self.use_arena(arena)

    def use_arena(self, arena: Arena | None) -> None:
        """Switch to another arena, or let go of this one. No call may be using the frame."""
        self.arena = arena
        if arena:
            self.tables[Field.MEMORIES][ARENA], self.header[Field.LOCK] = arena.address, arena.lock

    def use_code(self, code: np.ndarray) -> None:
        """Switch to equivalent instructions. The program keeps its own alive for a running call."""
        self.tables[Field.CODE] = code
        self.header[Field.CODE] = code.ctypes.data
