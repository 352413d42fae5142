"""The loop that replays a program, in one trip from Python.

It takes three integers, so Numba compiles it once, and its machine code is cached like a kernel's.
"""

import sys

import numpy as np
from numba import types

from fastad.graph.program import ARITHMETIC, CALLS, FIRST_PORT, Opcode, decode_address
from fastad.kernels.executable import Status
from fastad.kernels.runtime.frame import Field
from fastad.kernels.runtime.raw_memory import (
    call,
    exchange,
    jitted,
    move,
    read,
    release,
    word,
    write,
)

_FLOAT32, _FLOAT64, _ADD, _SUB, _MUL, _DIV = (
    tuple(opcode for opcode, (name, dtype) in ARITHMETIC.items() if wanted in (name, dtype.name))
    for wanted in ("float32", "float64", "add", "sub", "mul", "div")
)
_decode = jitted(decode_address)
_compare = types.ExternalFunction("memcmp", types.int32(types.int64, types.int64, types.int64))

# Where CPython keeps a tuple's items, and NumPy (in its stable ABI) the fields of its objects.
_TUPLE_ITEMS, _HEAD = tuple.__basicsize__, object.__basicsize__
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (0, 8, 16, 40, 48))
_KIND, _BYTE_ORDER, _ITEMSIZE = (_HEAD + offset for offset in (8, 10, 24))
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


@jitted
def _locate(memories: int, address: int) -> int:
    memory, offset = _decode(address)
    return word(memories, memory) + offset


@jitted
def _fits(array: int, port: int) -> bool:
    """Whether an array has the dtype and shape of a port: its kind, itemsize, ndim and sizes."""
    dtype, shape, ndim = word(array + _DTYPE, 0), word(array + _SHAPE, 0), word(port, 2)
    kind, itemsize = read(dtype + _KIND, np.uint8), word(dtype + _ITEMSIZE, 0)
    if kind != word(port, 0) or itemsize != word(port, 1):
        return False
    if read(dtype + _BYTE_ORDER, np.uint8) == _SWAPPED or read(array + _NDIM, np.int32) != ndim:
        return False
    for axis in range(ndim):  # noqa: SIM110  (Numba has no generator expressions)
        if word(shape, axis) != word(port, 3 + axis):
            return False
    return True


@jitted
def _bind(frame: int, arrays: int) -> int:
    """Note where each array's data lies, and whether the program can use them as they are."""
    memories, written = word(frame, Field.MEMORIES.value), word(frame, Field.WRITTEN.value)
    port, status = word(frame, Field.PORTS.value), Status.DONE.value
    for number in range(word(frame, Field.PORT_COUNT.value)):
        array = word(arrays + _TUPLE_ITEMS, number)
        if not _fits(array, port):
            return Status.MISMATCH.value
        needed = _C_CONTIGUOUS | _WRITEABLE * word(written, number)
        if read(array + _FLAGS, np.int32) & needed != needed:
            status = Status.BAD_LAYOUT.value
        write(memories + 8 * (FIRST_PORT + number), word(array + _DATA, 0))
        port += 8 * (3 + word(port, 2))
    return status


@jitted
def overlap(frame: int) -> bool:
    """Whether an input that is written shares memory with another."""
    starts = word(frame, Field.MEMORIES.value) + 8 * FIRST_PORT
    order, count = word(frame, Field.ORDER.value), word(frame, Field.ORDER_COUNT.value)
    # Addresses seldom change between calls, so an insertion sort seldom has anything to move.
    for i in range(count):
        port = word(order, i)
        while i and word(starts, word(order, i - 1)) > word(starts, port):
            write(order + 8 * i, word(order, i - 1))
            i -= 1
        write(order + 8 * i, port)
    any_end = written_end = 0
    for i in range(count):
        port = word(order, i)
        start, is_written = word(starts, port), word(word(frame, Field.WRITTEN.value), port)
        if start < (any_end if is_written else written_end):
            return True
        end = start + word(word(frame, Field.SIZES.value), port)
        any_end = max(any_end, end)
        written_end = end if is_written else written_end
    return False


@jitted
def entry(frame: int, arrays: int, pool: int) -> int:
    """Run the frame's program on the tuple of arrays at address `arrays`. `pool` may be zero.

    Returns a `Status`, or the position plus one of the guard that failed.
    """
    if exchange(word(frame, Field.LOCK.value), 1):
        return Status.BUSY.value
    replays_left = word(frame, Field.REPLAYS_LEFT.value) - 1
    write(frame + 8 * Field.REPLAYS_LEFT.value, replays_left)
    status = Status.HOT.value if replays_left == 0 else _bind(frame, arrays)
    if not status:
        status = Status.OVERLAP.value if overlap(frame) else execute(frame, pool)
    release(word(frame, Field.LOCK.value))
    return status


@jitted
def execute(frame: int, pool: int) -> int:
    setting, saved = word(frame, Field.FLUSHING.value), frame + 8 * Field.SAVED_CONTROL.value
    switch = word(setting, 0)
    if switch:
        call(switch, saved, -1, word(setting, 1))
    status = _instructions(frame, pool)
    if switch:
        call(switch, saved, 0, word(saved, 0))
    return status


@jitted
def _instructions(frame: int, pool: int) -> int:
    code, memories = word(frame, Field.CODE.value), word(frame, Field.MEMORIES.value)
    kernels, pointers = word(frame, Field.KERNELS.value), word(frame, Field.POINTERS.value)
    position, count = 0, word(frame, Field.CODE_COUNT.value)
    while position < count:
        at = code + 32 * position
        opcode, x, y, z = word(at, 0), word(at, 1), word(at, 2), word(at, 3)
        position += 1
        if opcode in _FLOAT32:
            c, d = read(_locate(memories, y), np.float32), read(_locate(memories, z), np.float32)
            write(_locate(memories, x), _arithmetic(opcode, c, d))
        elif opcode in _FLOAT64:
            a, b = read(_locate(memories, y), np.float64), read(_locate(memories, z), np.float64)
            write(_locate(memories, x), _arithmetic(opcode, a, b))
        elif opcode in CALLS:
            operands = word(frame, Field.OPERANDS.value)
            for i in range(z):
                write(pointers + 8 * i, _locate(memories, word(operands, y + i)))
            if pool and opcode == Opcode.PARALLEL_CALL.value:
                call(word(pool, 0), pool, word(kernels, x), pointers)
            elif opcode != Opcode.REPEAT.value:
                call(word(kernels, x), pointers, 0, 1)
            else:
                call(word(kernels, x), pointers, pool, 0)
                if word(word(pointers, 0), 0) < 0:
                    return position
        elif opcode == Opcode.STRETCH.value:
            call(x, memories, kernels, y)
            position = z
        elif opcode == Opcode.COPY.value:
            move(_locate(memories, x), _locate(memories, y), z)
        elif _compare(_locate(memories, x), _locate(memories, y), z):
            write(frame + 8 * Field.FAILED_VALUE.value, _locate(memories, x))
            return position
    return Status.DONE.value


@jitted
def _arithmetic(opcode: int, a: float, b: float) -> float:
    if opcode in _MUL:
        return a * b
    if opcode in _ADD:
        return a + b
    if opcode in _SUB:
        return a - b
    return a / b if opcode in _DIV else -a
