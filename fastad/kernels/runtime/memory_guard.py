"""Compares spans of memory with copies of them, natively, in one trip from Python."""

import numpy as np

from fastad.kernels.runtime.raw_memory import compare, jitted, move, read, word, write
from fastad.kernels.runtime.spans import PLACE_BYTES, Span

_ROW_BYTES = 8 * len(Span)


@jitted
def entry(table: int, count: int, is_copying: int) -> int:
    """The position plus one of the first span that is due and differs, or else zero.

    The table's first word counts the calls, and its rows follow.
    """
    calls = word(table, 0) + 1
    write(table, calls)
    for position in range(count):
        row = table + _ROW_BYTES * (position + 1)
        if calls > word(row, Span.DUE.value) and _differs(row, is_copying):
            return position + 1
    return 0


@jitted
def _differs(row: int, is_copying: int) -> bool:
    at, copy = word(row, Span.ADDRESS.value), word(row, Span.COPY.value)
    size, step = word(row, Span.ITEM_BYTES.value), word(row, Span.STEP.value)
    for _ in range(word(row, Span.ITEMS.value)):
        if is_copying:
            move(copy, at, size)
        elif size == 8:
            if read(at, np.int64) != read(copy, np.int64):
                return True
        elif size == PLACE_BYTES:  # a call would cost more than these few words
            bits = 0
            for offset in range(0, PLACE_BYTES, 8):
                bits |= read(at + offset, np.int64) ^ read(copy + offset, np.int64)
            if bits:
                return True
        elif compare(at, copy, size):
            return True
        at, copy = at + step, copy + size
    return False
