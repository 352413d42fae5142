"""Groups of rows or columns that one pass of a derivative can compute together.

Sets of colours are the bits of an int, so colouring takes one step for each entry, however long a
row is. See Gebremedhin, Manne and Pothen, "What color is your Jacobian?", 2005.
"""

from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray

_TRIES = 3  # of the ways to divide a Jacobian between the two modes
_SECOND_MODE = 2  # what it costs to use both, in colours


class Colouring(NamedTuple):
    """A pass for each colour of the `rows` (reverse mode), then of the `columns` (forward mode).

    A line that no pass needs has -1. `places` says where each entry is in the passes' results.
    """

    rows: Array
    columns: Array
    places: Array


def count(colours: Array) -> int:
    return int(colours.max(initial=-1)) + 1


def _lowest_free(taken: int) -> int:
    return (~taken & (taken + 1)).bit_length() - 1


def _lists(matrix: Any) -> Any:
    """The columns of each row of a CSR array."""
    starts, columns = matrix.indptr.tolist(), matrix.indices
    return lambda row: columns[starts[row] : starts[row + 1]].tolist()


def _longest(matrix: Any) -> int:
    return int(np.diff(matrix.indptr).max(initial=0))


def _apart(matrix: Any) -> Array:
    """Colours for the rows of a CSR array, such that no two of one colour share a column."""
    used, colours = np.flatnonzero(np.diff(matrix.indptr)), np.full(matrix.shape[0], -1)
    if 2 * np.bincount(matrix.indices).max(initial=0) > len(used):  # there is little to gain
        colours[used] = np.arange(len(used))
        return colours
    columns_of, seen = _lists(matrix), [0] * matrix.shape[1]
    for row in used.tolist():
        columns, taken = columns_of(row), 0
        for column in columns:
            taken |= seen[column]
        colours[row] = colour = _lowest_free(taken)
        for column in columns:
            seen[column] |= 1 << colour
    return colours


def _only(matrix: Any, rows: Array) -> Any:
    """With the entries of some rows, which are marked."""
    lengths = np.diff(matrix.indptr)
    kept = np.repeat(rows, lengths)
    parts = matrix.data[kept], matrix.indices[kept], np.r_[0, np.cumsum(lengths * rows)]
    return type(matrix)(parts, matrix.shape)


def _rows_of(matrix: Any) -> Array:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _splits(matrix: Any) -> list[tuple[int, int]]:
    """Lengths above which a row could go to reverse mode, each after the fewest colours for it."""
    lengths, longest = np.diff(matrix.indptr), _longest(matrix)
    of_entry, splits = np.repeat(lengths, lengths), []
    for limit in {0, longest, *(1 << np.arange(longest.bit_length())).tolist()}:
        backward = np.bincount(matrix.indices[of_entry > limit]).max(initial=0)
        forward = lengths[lengths <= limit].max(initial=0)
        splits.append((int(backward + forward) + _SECOND_MODE * bool(backward and forward), limit))
    return sorted(splits)


def for_jacobian(matrix: Any, has_forward_mode: bool) -> Colouring:
    """By rows or by columns. If some of both are long, the long rows go apart from the rest."""
    height, width = matrix.shape
    best: Any = None
    for fewest, limit in _splits(matrix)[:_TRIES] if has_forward_mode else [(0, 0)]:
        if best is None or fewest < best[0]:
            is_long = np.diff(matrix.indptr) > limit
            rows, columns = (
                _apart(_only(matrix, is_long)),
                _apart(_only(matrix, ~is_long).T.tocsr()),
            )
            cost = count(rows) + count(columns) + _SECOND_MODE * bool(count(rows) * count(columns))
            best = (cost, rows, columns) if best is None or cost < best[0] else best
    (_, rows, columns), i, j = best, _rows_of(matrix), matrix.indices
    forward = count(rows) * width + columns[j] * height + i
    return Colouring(rows, columns, np.where(rows[i] >= 0, rows[i] * width + j, forward))


def _stars(matrix: Any, order: Array, most: int) -> Array | None:
    """Neighbours differ, and so do all the neighbours of a row that have lower colours than it."""
    size = matrix.shape[0]
    neighbours_of, colours, seen = _lists(matrix), [-1] * size, [0] * size
    for row in order.tolist():
        neighbours, taken = neighbours_of(row), 0
        for other in neighbours:
            if (colour := colours[other]) >= 0:
                taken |= 1 << colour | seen[other]
            elif other != row:
                taken |= seen[other]
        colours[row] = colour = _lowest_free(taken)
        if colour >= most:
            return None
        seen[row] &= (1 << colour) - 1  # from now on, only lower colours matter here
        for other in neighbours:
            if not 0 <= colours[other] <= colour:
                seen[other] |= 1 << colour
    return np.array(colours, int)


def for_hessian(matrix: Any) -> Colouring:
    """Of a symmetric pattern. Each entry is read in whichever of its two rows has the lower colour.

    So a dense row, which is coloured first, leaves the others free to share theirs.
    """
    size, lengths = matrix.shape[0], np.diff(matrix.indptr)
    used, colours = np.flatnonzero(lengths), np.full(size, -1)
    colours[used] = np.arange(len(used))
    if 2 * matrix.nnz < len(used) ** 2:
        for order in used[np.argsort(-lengths[used], kind="stable")], used:
            fewer = _stars(matrix, order, count(colours) - 1)
            colours = colours if fewer is None else fewer
    i, j = _rows_of(matrix), matrix.indices
    places = np.where(colours[i] <= colours[j], colours[i] * size + j, colours[j] * size + i)
    return Colouring(colours, np.full(size, -1), places)
