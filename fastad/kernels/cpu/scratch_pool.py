"""Scratch memory that is too large for a thread's stack, which may have as little as 128 KB.

All kernels share one pool of blocks, and a call locks a block while it runs. Unlike `malloc`, that
cannot fail, and never has to fault in fresh pages after a block's first use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import INT64
from fastad.common.forks import in_child
from fastad.graph.passes.memory import CACHE_LINE
from fastad.kernels.cpu.emitter import Emitter, Pointer, global_bytes
from fastad.kernels.cpu.extent import I64
from fastad.kernels.cpu.maths.control import repeat
from fastad.kernels.cpu.product_plan import BLOCK_BYTES
from fastad.kernels.cpu.vector import Vector

SYMBOL = "fastad_scratch_pool"
_BLOCKS, _LARGEST_ON_STACK = 256, 32 * 1024
_LOCKS_BYTES = _BLOCKS * CACHE_LINE


@cache
def memory() -> np.ndarray:
    """A lock for each block, and then the blocks. Only those that get used take up memory."""
    spacious = np.zeros(CACHE_LINE + _LOCKS_BYTES + _BLOCKS * BLOCK_BYTES, np.uint8)
    pool = spacious[-spacious.ctypes.data % CACHE_LINE :]
    in_child(lambda: pool[:_LOCKS_BYTES].fill(0))
    return pool


@contextmanager
def borrowed(emitter: Emitter, count: int, dtype: np.dtype) -> Iterator[Pointer]:
    """Room for `count` elements, of at most `BLOCK_BYTES` in all, that no other thread has."""
    if count * dtype.itemsize <= _LARGEST_ON_STACK:
        yield emitter.scratch(count, dtype)
        return
    builder, pool = emitter.builder, global_bytes(emitter.builder, SYMBOL)
    # The search starts from the stack's address, so a thread finds its last block, still cached.
    stack = builder.ptrtoint(emitter.scratch(1, INT64).address, I64)
    start = (Vector.splat(builder, stack, INT64, 1) >> 16) * 0x9E3779B1 >> 16

    def lock(block: Vector) -> ir.Value:
        return pool.step(block.lane(0), CACHE_LINE).address

    def is_taken(block: Vector) -> Vector:
        before = builder.atomic_rmw("xchg", lock(block), I64(1), "acquire")
        return Vector.splat(builder, before, INT64, 1) != 0

    (block,) = repeat(lambda block: [(block + 1) & (_BLOCKS - 1)], [start], is_taken)
    yield Pointer(builder, pool.step(_LOCKS_BYTES).step(block.lane(0), BLOCK_BYTES).address, dtype)
    builder.atomic_rmw("xchg", lock(block), I64(0), "release")
