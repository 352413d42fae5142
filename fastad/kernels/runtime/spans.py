"""The spans of an array's memory that are compared with a copy, to notice that it has changed."""

import ctypes
from enum import IntEnum
from itertools import pairwise

import numpy as np

# An array up to this size is compared whole, and a larger one at a few places.
WHOLE_BYTES = 1 << 16
_PARTS, _PLACES, _PLACE_BYTES = 16, 64, 64
_SPREAD = (5**0.5 - 1) / 2  # its multiples keep clear of every period that the data may have
# In NumPy's stable ABI, where an array object has its data, ndim, shape, strides, base and dtype.
_FIELDS, _FIELD_BYTES, _SHAPE = object.__basicsize__, 48, 16


class Span(IntEnum):
    """The words of one row: `ITEMS` pieces of memory, `STEP` apart, whose copies lie together."""

    ADDRESS, ITEM_BYTES, ITEMS, STEP, COPY = range(5)
    DUE = 5  # the number of calls after which it is compared


def spans_of(array: np.ndarray) -> np.ndarray:
    """Rows without their copies. The first two are the array's own fields, and guard the rest."""
    fields = id(array) + _FIELDS
    shape = ctypes.c_size_t.from_address(fields + _SHAPE).value  # which the strides follow
    rows = [(fields, _FIELD_BYTES, 1, 0, 0, 0), (shape, 16 * array.ndim, 1, 0, 0, 0)]
    if array.nbytes:
        lines = _as_lines(array.view(np.ndarray))
        item, step, start = lines.itemsize, lines.strides[-1], lines.__array_interface__["data"][0]
        for first, count in _runs(lines.size, lines.shape[-1], item):
            at = start
            for size, stride in zip(lines.shape[::-1], lines.strides[::-1], strict=True):
                first, at = first // size, at + first % size * stride
            rows.append(
                (at, item * count, 1, 0, 0, 0) if step == item else (at, item, count, step, 0, 0)
            )
    return np.array(rows, np.int64)


def _as_lines(array: np.ndarray) -> np.ndarray:
    """A view of the same elements, with as long a last axis as can be."""
    if not (array.flags.c_contiguous or array.ndim == 1):
        array = array.transpose(np.argsort(np.abs(array.strides))[::-1])
    try:
        return array.reshape(-1, copy=False)
    except ValueError:
        return np.moveaxis(array, int(np.argmax(array.shape)), -1)


def _runs(size: int, line: int, item: int) -> list[tuple[int, int]]:
    """The first element and the length of each, none of which leaves its line."""
    if size * item <= WHOLE_BYTES:
        cuts = {*range(0, size + 1, line), *(size * part // _PARTS for part in range(_PARTS))}
        return [(first, last - first) for first, last in pairwise(sorted(cuts))]
    length = max(_PLACE_BYTES // item, 1)
    firsts = {size - 1, *(int(size * (place * _SPREAD % 1)) for place in range(_PLACES))}
    return [(first, min(length, line - first % line)) for first in sorted(firsts)]
