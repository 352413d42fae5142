"""Calling BLAS and LAPACK from a kernel, by way of SciPy's Cython wrappers.

Every argument is a pointer, integers have 32 bits, and a character has no hidden length. Matrices
are in column-major order, so Fortran sees the transpose of one of ours.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from fastad.graph.primitives.solving import LAPACK_LETTERS
from fastad.kernels.cpu import vector
from fastad.kernels.cpu.emitter import BYTE, INT32, POINTER, Emitter, Pointer
from fastad.kernels.cpu.extent import I64, Extent, as_value

SYMBOL_PREFIX = "fastad_scipy_"
_PASSED_AS: dict[type, np.dtype] = {str: BYTE, int: INT32}


def call(
    emitter: Emitter, name: str, dtype: np.dtype, *arguments: Pointer | Extent | str | float
) -> None:
    """Call the routine `name` in its form for `dtype`."""

    def address(argument: Pointer | Extent | str | float) -> ir.Value:
        if isinstance(argument, Pointer):
            return argument.address
        if isinstance(argument, Extent):
            cell = emitter.scratch(1, INT32)
            emitter.builder.store(emitter.builder.trunc(argument.value, vector.I32), cell.address)
            return cell.address
        number = ord(argument) if isinstance(argument, str) else argument
        kind = _PASSED_AS.get(type(argument), dtype)
        (cell := emitter.scratch(1, kind)).store(emitter.constant(number, kind, 1))
        return cell.address

    symbol = SYMBOL_PREFIX + LAPACK_LETTERS[dtype.char] + name
    vector.call(emitter.builder, symbol, ir.VoidType(), *map(address, arguments))


def as_integers(room: Pointer) -> Pointer:
    """The same memory, which has room for at least as many integers as floats."""
    return Pointer(room.builder, room.address, INT32)


def copy(emitter: Emitter, target: Pointer, source: Pointer, count: int) -> None:
    size, is_volatile = as_value(count * source.dtype.itemsize), vector.I1(0)
    arguments = target.address, source.address, size, is_volatile
    vector.call(emitter.builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *arguments)


def copy_transposed(emitter: Emitter, target: Pointer, source: Pointer, m: int, n: int) -> None:
    """Copy an m x n matrix into Fortran's order."""
    with emitter.loop(n) as j, emitter.loop(m) as i:
        target.step(j, m).step(i).store(source.step(i, n).step(j).load(1))


@contextmanager
def workspace(emitter: Emitter, count: int, dtype: np.dtype) -> Iterator[Pointer]:
    """Room on the heap. The body is skipped if there is none."""
    builder = emitter.builder
    address = vector.call(emitter.builder, "malloc", POINTER, I64(count * dtype.itemsize))
    with builder.if_then(builder.icmp_unsigned("!=", address, POINTER(None))):
        yield Pointer(builder, address, dtype)
        vector.call(emitter.builder, "free", ir.VoidType(), address)
