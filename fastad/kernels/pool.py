"""Memory for large results. Fresh pages cost more to fault in than most kernels take to fill."""

import math
import sys
import threading

import numpy as np

from fastad.graph.tasks import Shape

POOLED_BYTES = 1 << 16
_CAPACITY = 1 << 28

_blocks: dict[int, list[np.ndarray]] = {}
_busy = threading.Lock()


def pooled_empty(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, in a block that was handed out before if nothing refers to it any more."""
    # Never waiting means that neither a signal nor a fork can leave a caller stuck.
    if not _busy.acquire(blocking=False):
        return np.empty(shape, dtype)
    try:
        return np.ndarray(shape, dtype, _free_block(math.prod(shape) * dtype.itemsize))
    finally:
        _busy.release()


def _free_block(nbytes: int) -> np.ndarray:
    blocks = _blocks.get(nbytes, [])
    for references, block in zip(map(sys.getrefcount, blocks), blocks, strict=True):
        if references == _UNREFERENCED:
            return block
    block = np.empty(nbytes, np.uint8)
    if nbytes <= _CAPACITY:
        if (
            len(blocks) >= 64
            or nbytes + sum(n * len(each) for n, each in _blocks.items()) > _CAPACITY
        ):
            _blocks.clear()
        _blocks.setdefault(nbytes, []).append(block)
    return block


_UNREFERENCED = next(map(sys.getrefcount, [np.empty(0)]))
