"""Rewrites by which a few rows of a large input cost those rows, as in a replay buffer.

An input may change only after the last guard, and a guard may depend on rows that were just
written. So a lookup reads the old table and the new rows apart, and the write itself can come last.
"""

import math

import numpy as np

from fastad.common.dtypes import BOOL, INT64
from fastad.graph.passes.builder import Builder
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Window
from fastad.graph.tape import Row

_LARGE = 4096  # elements; a smaller table is copied sooner than its rows are matched
_MOST_WRITES = 8  # that a lookup looks through, so that a long loop of writes stays linear
_PUTS = p.put, p.put_add


def _input_below(b: Builder, number: int) -> Row | None:
    """The large input that a row is, apart from reshapes and a few writes of rows."""
    for _ in range(2 * _MOST_WRITES):
        row = b.rows[number]
        if row.primitive is p.argument:
            return row if math.prod(row.shape) >= _LARGE else None
        if row.primitive not in (*_PUTS, p.reshape):
            break
        number = row.operands[0]
    return None


def _integers(b: Builder, values: object) -> int:
    return b.constant(np.array(values, INT64))


def _take(b: Builder, table: int, positions: int, axis: int = 0) -> int:
    shape, dtype = b.rows[table].shape, b.rows[table].dtype
    shape = (*shape[:axis], *b.rows[positions].shape, *shape[axis + 1 :])
    return b.emit(p.take, (table, positions), axis, shape, dtype)


# Parts of rows, as in `table[positions, :4]`


def _in_whole_rows(
    b: Builder, view: Row, positions: int, axis: int
) -> tuple[int, int, Window] | None:
    """For positions in a window: those in its base, their axis, and the window in those rows."""
    if view.primitive is not p.window or not _input_below(b, view.operands[0]):
        return None
    window, base, (count,) = view.param, b.rows[view.operands[0]], b.rows[positions].shape
    axis = [i for i, part in enumerate(window) if isinstance(part, range)][axis]
    if 4 * count * math.prod(base.shape) > math.prod(view.shape) * base.shape[axis]:
        return None
    if (part := window[axis]).step != 1:
        positions = b.apply(p.mul, positions, _integers(b, part.step))
    if part.start:
        positions = b.apply(p.add, positions, _integers(b, part.start))
    return positions, axis, (*window[:axis], range(count), *window[axis + 1 :])


def update(b: Builder, row: Row) -> int | None:
    """A `put` on a window that is stored back, as a `put` on the base."""
    base, stored = row.operands[0], b.rows[row.operands[1]]
    if stored.primitive not in _PUTS:
        return None
    table, positions, values = stored.operands
    view = b.rows[table]
    if view[:3] != (p.window, (base,), row.param):
        return None
    if not (found := _in_whole_rows(b, view, positions, stored.param)):
        return None
    positions, axis, within = found
    rows = _take(b, base, positions, axis)
    if stored.primitive is p.put_add:  # adding -0 changes no number
        rows = b.filled(-0.0, b.rows[rows].shape, row.dtype)
    operands = base, positions, b.update(rows, values, within)
    return b.emit(stored.primitive, operands, axis, row.shape, row.dtype)


# Reading what was written


def take(b: Builder, row: Row) -> int | None:
    table, positions = row.operands
    if found := _in_whole_rows(b, b.rows[table], positions, row.param):
        positions, axis, within = found
        return b.window(_take(b, b.rows[table].operands[0], positions, axis), within)
    write = _last_write(b, table)
    return None if write is None else _past_write(b, row, write)


def window(b: Builder, row: Row) -> int | None:
    """A few rows at fixed positions, as a lookup if that spares waiting for a write."""
    (table,), (first, *rest) = row.operands, row.param or (0,)
    positions = first if isinstance(first, range) else [first]
    if _last_write(b, table) is None or 16 * len(positions) > b.rows[table].shape[0]:
        return None
    within = (range(len(positions)) if isinstance(first, range) else 0, *rest)
    return b.window(_take(b, table, _integers(b, positions)), within)


def _last_write(b: Builder, table: int) -> Row | None:
    """The `put` that gave a row its value, if that is the value of a written input."""
    row = b.rows[table]
    row = b.rows[row.operands[0]] if row.primitive is p.reshape else row
    source = _input_below(b, table) if row.primitive in _PUTS else None
    return row if source and source.param in b.written else None


def _past_write(b: Builder, lookup: Row, write: Row) -> int | None:
    """Both see the table as one list of pieces, of a width that divides the rows of each."""
    (table, positions), (old, places, values) = lookup.operands, write.operands
    shape, size = b.rows[table].shape, math.prod(write.shape)
    width = math.gcd(
        math.prod(shape[lookup.param + 1 :]), math.prod(write.shape[write.param + 1 :])
    )
    reads, writes = math.prod(lookup.shape) // width, math.prod(b.rows[values].shape) // width
    if writes * (reads + writes * (write.primitive is p.put_add)) > size:
        return None
    read = _pieces(b, positions, shape, lookup.param, width)
    written = _pieces(b, places, write.shape, write.param, width)
    old, new = b.view(p.reshape, old, (size // width, width)), (writes, width)
    values = b.view(p.reshape, values, new)
    if write.primitive is p.put_add:
        operands = _take(b, old, written), _last_match(b, written, written), values
        values = b.emit(p.put_add, operands, 0, new, write.dtype)
    match, zero = _last_match(b, read, written), _integers(b, 0)
    is_new = b.emit(p.ge, (b.view(p.reshape, match, (reads, 1)), zero), None, (reads, 1), BOOL)
    choices = is_new, _take(b, values, b.apply(p.maximum, match, zero)), _take(b, old, read)
    chosen = b.emit(p.where, choices, None, (reads, width), write.dtype)
    return b.view(p.reshape, chosen, lookup.shape)


def _pieces(b: Builder, positions: int, shape: tuple[int, ...], axis: int, width: int) -> int:
    """The numbers of the pieces in the rows at these positions, in the order of a `take`."""
    tables, each = math.prod(shape[:axis]), math.prod(shape[axis + 1 :]) // width
    if tables == each == 1:
        return positions
    (count,) = b.rows[positions].shape
    starts = b.apply(p.mul, b.view(p.reshape, positions, (count, 1)), _integers(b, each))
    offsets = np.arange(tables).reshape(-1, 1, 1) * shape[axis] * each + np.arange(each)
    return b.view(
        p.reshape, b.apply(p.add, starts, _integers(b, offsets)), (tables * count * each,)
    )


def _last_match(b: Builder, wanted: int, among: int) -> int:
    """For each of `wanted`, the last position at which it is `among` the others, or else -1."""
    grid = (*b.rows[wanted].shape, *b.rows[among].shape)
    is_equal = b.emit(p.eq, (b.view(p.reshape, wanted, (grid[0], 1)), among), None, grid, BOOL)
    choices = is_equal, _integers(b, range(grid[1])), _integers(b, -1)
    return b.emit(p.amax, (b.emit(p.where, choices, None, grid, INT64),), (1,), grid[:1], INT64)
