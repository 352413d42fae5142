"""Arrays beside pages that fault, so that a kernel which strays by one element crashes."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

PROT_NONE = 0

needs_fences = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def fenced(shape, strides, dtype, at_end):
    """An array amid set bits (NaNs), whose highest or lowest element touches such a page."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    span = (sum(map(abs, reaches)) + 1) * dtype.itemsize
    page = mmap.PAGESIZE
    room = -(-span // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 0xFF
    for fence in 0, page + room:
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), PROT_NONE) == 0
    lowest = page + (room - span if at_end else 0)
    first = lowest - sum(min(reach, 0) for reach in reaches) * dtype.itemsize
    return np.ndarray(shape, dtype, memory, first, [stride * dtype.itemsize for stride in strides])


def call(kernel, *operands, parts=1):
    pointers = (ctypes.c_void_p * len(operands))(*(operand.ctypes.data for operand in operands))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    for part in range(parts):
        signature(kernel.address)(pointers, part, parts)
