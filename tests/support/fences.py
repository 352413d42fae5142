"""Arrays beside pages that fault, so that a kernel which strays by one element crashes."""

import ctypes
import mmap
import sys

import numpy as np


def _forbid(address, nbytes):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(nbytes)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*pages, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*pages, 0) == 0


def fenced(shape, strides, dtype, at_end):
    """An array amid set bits (NaNs), whose highest or lowest element touches such a page."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    span = (sum(map(abs, reaches)) + 1) * dtype.itemsize
    page = mmap.PAGESIZE
    room = -(-span // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    memory[:] = 0xFF
    for fence in 0, page + room:
        _forbid(memory.ctypes.data + fence, page)
    lowest = page + (room - span if at_end else 0)
    first = lowest - sum(min(reach, 0) for reach in reaches) * dtype.itemsize
    return np.ndarray(shape, dtype, memory, first, [stride * dtype.itemsize for stride in strides])


def call(kernel, *operands, parts=1):
    pointers = (ctypes.c_void_p * len(operands))(*(operand.ctypes.data for operand in operands))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    for part in range(parts):
        signature(kernel.address)(pointers, part, parts)
