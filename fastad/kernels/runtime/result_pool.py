"""Memory for large results. Fresh pages cost more to fault in than most kernels take to fill."""

import math
import sys
import threading

import numpy as np

from fastad.graph.passes.memory import CACHE_LINE, size_class
from fastad.graph.tasks import Shape

POOLED_BYTES = 1 << 16
_CAPACITY, _MOST_OF_A_SIZE = 1 << 28, 256

_blocks: dict[int, list[tuple[np.ndarray, int]]] = {}  # by size class, with aligning offsets
_busy = threading.Lock()


def pooled_empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An uninitialised array, in a block handed out before if nothing refers to that any more."""
    # Never waiting means that neither a signal nor a fork can leave a caller stuck.
    if not _busy.acquire(blocking=False):
        return np.empty(shape, dtype)
    try:
        return np.ndarray(shape, dtype, *_free_block(math.prod(shape) * dtype.itemsize))
    finally:
        _busy.release()


def _free_block(nbytes: int) -> tuple[np.ndarray, int]:
    most = size_class(nbytes)
    blocks = _blocks.get(most, [])
    for position, entry in enumerate(blocks):
        if _references(entry) == _UNREFERENCED:
            if len(entry[0]) >= nbytes + CACHE_LINE:
                return entry
            # Sizes vary, so its successor has room for any of the class.
            del blocks[position]
            nbytes = most
            break
    block = np.empty(nbytes + CACHE_LINE, np.uint8)
    entry = block, -block.ctypes.data % CACHE_LINE
    if nbytes <= _CAPACITY:
        held = sum(size * len(each) for size, each in _blocks.items())
        if len(blocks) >= _MOST_OF_A_SIZE or held + nbytes > _CAPACITY:
            _blocks.clear()
        _blocks.setdefault(most, []).append(entry)
    return entry


def _references(entry: tuple[np.ndarray, int]) -> int:
    return sys.getrefcount(entry[0])


_UNREFERENCED = _references((np.empty(0), 0))
