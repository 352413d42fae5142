"""The loop that replays a program, in one trip from Python.

It takes three integers, so it has one signature and compiles once per install.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastad.graph.program import FIRST_PORT, MEMORY_BITS, Opcode
from fastad.kernels.frame import Field, Status

_SIGNATURE = (types.int64, types.int64, types.int64)
_WORD = ir.IntType(64)
_MEMORY_MASK = (1 << MEMORY_BITS) - 1

# Where CPython keeps a tuple's items, and NumPy (in its stable ABI) the fields of its objects.
_TUPLE_ITEMS, _HEAD = tuple.__basicsize__, object.__basicsize__
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEAD + offset for offset in (0, 8, 16, 40, 48))
_KIND, _BYTE_ORDER, _ITEMSIZE = (_HEAD + offset for offset in (8, 10, 24))
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


@intrinsic
def _read(typing: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(signature.return_type)
        return builder.load(builder.inttoptr(arguments[0], element.as_pointer()), align=1)

    return kind.instance_type(types.int64, kind), generate


@intrinsic
def _write(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], arguments[1].type.as_pointer())
        builder.store(arguments[1], pointer, align=1)

    return types.void(types.int64, value), generate


@intrinsic
def _word(typing: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.load(builder.gep(words, [arguments[1]]))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def _call(typing: Any, kernel: Any, first: Any, second: Any, third: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [_WORD] * 3).as_pointer()
        builder.call(builder.inttoptr(arguments[0], function), arguments[1:])

    return types.void(*[types.int64] * 4), generate


@intrinsic
def _exchange(typing: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.inttoptr(arguments[0], _WORD.as_pointer())
        return builder.atomic_rmw("xchg", word, arguments[1], "acq_rel")

    return types.int64(types.int64, types.int64), generate


_move = types.ExternalFunction("memmove", types.int64(types.int64, types.int64, types.int64))
_compare = types.ExternalFunction("memcmp", types.int32(types.int64, types.int64, types.int64))
_helper = numba.njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


@_helper
def _locate(memories: int, address: int) -> int:
    return _word(memories, address & _MEMORY_MASK) + (address >> MEMORY_BITS)


@_helper
def _fits(array: int, port: int) -> bool:
    """Whether an array has the dtype and shape of a port: its kind, itemsize, ndim and sizes."""
    dtype, shape, ndim = _word(array + _DTYPE, 0), _word(array + _SHAPE, 0), _word(port, 2)
    kind, itemsize = _read(dtype + _KIND, np.uint8), _word(dtype + _ITEMSIZE, 0)
    if kind != _word(port, 0) or itemsize != _word(port, 1):
        return False
    if _read(dtype + _BYTE_ORDER, np.uint8) == _SWAPPED or _read(array + _NDIM, np.int32) != ndim:
        return False
    for axis in range(ndim):  # noqa: SIM110  (Numba has no generator expressions)
        if _word(shape, axis) != _word(port, 3 + axis):
            return False
    return True


@_helper
def _bind(frame: int, arrays: int) -> int:
    """Note where each array's data lies, and whether the program can use them as they are."""
    memories, written = _word(frame, Field.MEMORIES.value), _word(frame, Field.WRITTEN.value)
    port, status = _word(frame, Field.PORTS.value), Status.DONE.value
    for number in range(_word(frame, Field.PORT_COUNT.value)):
        array = _word(arrays + _TUPLE_ITEMS, number)
        if not _fits(array, port):
            return Status.MISMATCH.value
        needed = _C_CONTIGUOUS | _WRITEABLE * _word(written, number)
        if _read(array + _FLAGS, np.int32) & needed != needed:
            status = Status.BAD_LAYOUT.value
        _write(memories + 8 * (FIRST_PORT + number), _word(array + _DATA, 0))
        port += 8 * (3 + _word(port, 2))
    return status


@_helper
def _overlap(frame: int) -> bool:
    """Whether an input that is written shares memory with another."""
    starts = _word(frame, Field.MEMORIES.value) + 8 * FIRST_PORT
    order, count = _word(frame, Field.ORDER.value), _word(frame, Field.ORDER_COUNT.value)
    # Addresses seldom change between calls, so an insertion sort seldom has anything to move.
    for i in range(count):
        port = _word(order, i)
        while i and _word(starts, _word(order, i - 1)) > _word(starts, port):
            _write(order + 8 * i, _word(order, i - 1))
            i -= 1
        _write(order + 8 * i, port)
    any_end = written_end = 0
    for i in range(count):
        port = _word(order, i)
        start, is_written = _word(starts, port), _word(_word(frame, Field.WRITTEN.value), port)
        if start < (any_end if is_written else written_end):
            return True
        end = start + _word(_word(frame, Field.SIZES.value), port)
        any_end = max(any_end, end)
        written_end = end if is_written else written_end
    return False


@_helper
def _interpret(frame: int, arrays: int, team: int) -> int:
    """Run the frame's program on the tuple of arrays at address `arrays`. `team` may be zero.

    Returns a `Status`, or the position plus one of the guard that failed.
    """
    if _exchange(frame + 8 * Field.IS_BUSY.value, 1):
        return Status.BUSY.value
    replays_left = _word(frame, Field.REPLAYS_LEFT.value) - 1
    _write(frame + 8 * Field.REPLAYS_LEFT.value, replays_left)
    status = Status.HOT.value if replays_left == 0 else _bind(frame, arrays)
    if not status:
        status = Status.OVERLAP.value if _overlap(frame) else _execute(frame, team)
    _exchange(frame + 8 * Field.IS_BUSY.value, 0)
    return status


@_helper
def _execute(frame: int, team: int) -> int:
    code, memories = _word(frame, Field.CODE.value), _word(frame, Field.MEMORIES.value)
    kernels, pointers = _word(frame, Field.KERNELS.value), _word(frame, Field.POINTERS.value)
    position, count = 0, _word(frame, Field.CODE_COUNT.value)
    while position < count:
        at = code + 32 * position
        opcode, x, y, z = _word(at, 0), _word(at, 1), _word(at, 2), _word(at, 3)
        position += 1
        if opcode >= Opcode.ADD32.value:
            c, d = _read(_locate(memories, y), np.float32), _read(_locate(memories, z), np.float32)
            _write(_locate(memories, x), _arithmetic(opcode - Opcode.ADD32.value, c, d))
        elif opcode >= Opcode.ADD64.value:
            a, b = _read(_locate(memories, y), np.float64), _read(_locate(memories, z), np.float64)
            _write(_locate(memories, x), _arithmetic(opcode - Opcode.ADD64.value, a, b))
        elif opcode <= Opcode.SHARED_CALL.value:
            operands = _word(frame, Field.OPERANDS.value)
            for i in range(z):
                _write(pointers + 8 * i, _locate(memories, _word(operands, y + i)))
            if team and opcode == Opcode.SHARED_CALL.value:
                _call(_word(team, 0), team, _word(kernels, x), pointers)
            else:
                _call(_word(kernels, x), pointers, 0, 1)
        elif opcode == Opcode.STRETCH.value:
            _call(x, memories, kernels, y)
            position = z
        elif opcode == Opcode.COPY.value:
            _move(_locate(memories, x), _locate(memories, y), z)
        elif _compare(_locate(memories, x), _locate(memories, y), z):
            _write(frame + 8 * Field.FAILED_VALUE.value, _locate(memories, x))
            return position
    return Status.DONE.value


@_helper
def _arithmetic(operation: int, a: float, b: float) -> float:
    if operation == 2:
        return a * b
    if operation == 0:
        return a + b
    if operation == 1:
        return a - b
    return a / b if operation == 3 else -a


@cache
def _dispatcher() -> Any:
    layout = repr([*Opcode, *Field, *Status, FIRST_PORT, MEMORY_BITS])

    def entry(frame: int, arrays: int, team: int) -> int:
        # Numba's cache misses edits to other files, but it is keyed by what a function closes over.
        layout  # noqa: B018
        return _interpret(frame, arrays, team)

    jit = partial(numba.njit, entry, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        dispatcher = jit(cache=True)
        try:
            dispatcher.compile(_SIGNATURE)
        except Exception:  # a damaged cache raises whatever unpickling it does
            dispatcher.recompile()  # empties it
            dispatcher.compile(_SIGNATURE)
    except (OSError, RuntimeError):  # nowhere to write
        dispatcher = jit()
    return dispatcher


def compile_interpreter() -> Callable[[int, int, int], int]:
    """The interpreter's entry point, which skips Numba's dispatch on types."""
    return _dispatcher().compile(_SIGNATURE)
