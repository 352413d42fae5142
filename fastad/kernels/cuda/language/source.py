"""What a kernel is, and how its source is written.

Every argument of a kernel is an int64: `(table, slot0, offset0, slot1, offset1, ...)`. `table` is
the device address of an array of addresses, numbered as a program's memories are. Operand `i` lies
at `table[slot_i] + offset_i` bytes, or just at `offset_i` if its slot is `ABSOLUTE`. So a graph's
launch can follow inputs that move, and a plain launch needs no table. An operand is aligned to its
element only.

The simulator runs the same text that is compiled. Besides `cuda` and NumPy's scalar types, a kernel
may name what `simulated.py` lists, which `intrinsics.py` has for hardware, and all of `library.py`.
What Numba writes as an overload, such as `min`, may need a driver to compile: use `select`.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT16

ABSOLUTE = -1


@dataclass(frozen=True)
class Launch:
    """One kernel, and the threads that run it. Its shared memory is static.

    `source` defines `kernel`, a function of `1 + 2 * operands` arguments.
    """

    source: str
    operands: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


@dataclass(frozen=True)
class Plan:
    """Launches to run in order on one stream, each with the same arguments.

    The operands are the task's; then, if `scratch_bytes` is not zero, that much memory, which is
    aligned to 16 bytes and may hold anything; then, if `data` is not empty, a device copy of it,
    aligned likewise and never written.
    """

    launches: tuple[Launch, ...]
    scratch_bytes: int = 0
    data: bytes = b""


def type_name(dtype: np.dtype) -> str:
    """The type of a value in a kernel. A float16 is carried as its bits."""
    return {BOOL: "bool_", FLOAT16: "uint16"}.get(dtype, dtype.name)


def memory_type(dtype: np.dtype) -> str:
    """The type of an element in global or shared memory."""
    return "uint8" if dtype == BOOL else type_name(dtype)


def load(pointer: str, index: str, dtype: np.dtype) -> str:
    return f"({pointer}[{index}] != 0)" if dtype == BOOL else f"{pointer}[{index}]"


def store(pointer: str, index: str, value: str, dtype: np.dtype) -> str:
    return f"{pointer}[{index}] = " + (f"uint8({value})" if dtype == BOOL else value)


class Source:
    """The body of a kernel, written line by line.

    Indices are Python's integers, which Numba makes int64; `small` narrows them. A bare float is
    a float64, so write `float32(0.5)`. The compiler may fuse `a * b + c`.
    """

    def __init__(self, operands: int) -> None:
        """`operands` counts the plan's scratch and data too."""
        self.operands = operands
        self.lines: list[str] = []
        self.depth = 1

    def line(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indents what is written inside it under `header`, which has no colon."""
        self.line(f"{header}:")
        self.depth += 1
        yield
        self.depth -= 1

    def only_if(self, condition: str | None) -> contextlib.AbstractContextManager[None]:
        return self.block(f"if {condition}") if condition else contextlib.nullcontext()

    def address(self, operand: int) -> str:
        return f"locate(table, slot{operand}, offset{operand})"

    def pointer(self, name: str, operand: int, dtype: np.dtype, byte_offset: int = 0) -> str:
        """Defines `name`, which is indexed by one integer, negative too, and is never checked."""
        address = self.address(operand) + (f" + {byte_offset}" if byte_offset else "")
        self.line(f"{name} = pointer({address}, {memory_type(dtype)})")
        return name

    def shared(self, name: str, size: int, dtype: np.dtype) -> str:
        """Defines `name`, an array in the block's shared memory that is aligned to 16 bytes.

        Numba wraps its negative indices around, which costs nothing if the index is `small`.
        """
        self.line(f"{name} = cuda.shared.array({size}, {memory_type(dtype)}, alignment=ALIGNMENT)")
        return name

    def launch(self, blocks: int, threads: int) -> Launch:
        parameters = "".join(f", slot{i}, offset{i}" for i in range(self.operands))
        source = "\n".join([f"def kernel(table{parameters}):", *self.lines, ""])
        return Launch(source, self.operands, (blocks, 1, 1), (threads, 1, 1))
