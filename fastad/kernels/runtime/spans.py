"""The spans of an array's memory that are compared with a copy, to notice that it has changed."""

import ctypes
from enum import IntEnum

import numpy as np

# An array up to this size is compared whole, in parts. A larger one has a place for each page.
WHOLE_BYTES, _PARTS = 1 << 16, 16
FEWEST_PLACES, _MOST_PLACES, PLACE_BYTES, _PAGE_BYTES = 64, 1024, 64, 4096
_SPREAD = (5**0.5 - 1) / 2  # its multiples keep clear of every period that the data may have
# In NumPy's stable ABI, where an array object has its data, ndim, shape, strides, base and dtype.
_FIELDS, _FIELD_BYTES, _SHAPE = object.__basicsize__, 48, 16


class Span(IntEnum):
    """The words of one row: `ITEMS` pieces of memory, `STEP` apart, whose copies lie together."""

    ADDRESS, ITEM_BYTES, ITEMS, STEP, COPY = range(5)
    DUE = 5  # the number of calls after which it is compared


def spans_of(array: np.ndarray) -> np.ndarray:
    """Rows without their copies. The first two are the array's own fields, and guard the rest.

    Of a large array, any number of the first rows are spread evenly.
    """
    fields = id(array) + _FIELDS
    shape = ctypes.c_size_t.from_address(fields + _SHAPE).value  # which the strides follow
    own = np.array([(fields, _FIELD_BYTES, 1, 0, 0, 0), (shape, 16 * array.ndim, 1, 0, 0, 0)])
    if not array.nbytes:
        return own
    lines = _as_lines(array.view(np.ndarray))
    item, step, start = lines.itemsize, lines.strides[-1], lines.__array_interface__["data"][0]
    firsts, counts = _runs(lines.size, lines.shape[-1], item)
    rows = np.zeros((len(firsts), len(Span)), np.int64)
    rows[:, Span.ADDRESS] = start + np.dot(lines.strides, np.unravel_index(firsts, lines.shape))
    rows[:, Span.ITEM_BYTES], rows[:, Span.ITEMS] = (
        (item * counts, 1) if step == item else (item, counts)
    )
    rows[:, Span.STEP] = step
    return np.concatenate([own, rows])


def _as_lines(array: np.ndarray) -> np.ndarray:
    """A view of the same elements, with as long a last axis as can be."""
    if not (array.flags.c_contiguous or array.ndim == 1):
        array = array.transpose(np.argsort(np.abs(array.strides))[::-1])
    try:
        return array.reshape(-1, copy=False)
    except ValueError:
        return np.moveaxis(array, int(np.argmax(array.shape)), -1)


def _runs(size: int, line: int, item: int) -> tuple[np.ndarray, np.ndarray]:
    """The first element and the length of each, none of which leaves its line."""
    if size * item <= WHOLE_BYTES:
        ends = {*range(0, size + 1, line), *(size * part // _PARTS for part in range(_PARTS))}
        cuts = np.array(sorted(ends))
        return cuts[:-1], cuts[1:] - cuts[:-1]
    places = min(max(size * item // _PAGE_BYTES, FEWEST_PLACES), _MOST_PLACES)
    length = max(PLACE_BYTES // item, 1)
    spread = (np.arange(places - 1) * _SPREAD % 1 * size).astype(np.int64)
    firsts = np.append(size - min(length, line), spread)
    return firsts, np.minimum(length, line - firsts % line)
