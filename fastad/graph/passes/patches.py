"""Rewrites that keep a loop of small writes, and its gradient, linear in the number of writes."""

import math

from fastad.graph.passes.builder import Builder
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Window, window_shape
from fastad.graph.tape import Row
from fastad.graph.tasks import Shape

# Windows are written one by one if there are at most this many, and they fill at most this part.
_SPARSE_WINDOWS, _SPARSE_FRACTION = 16, 1 / 8


def _is_sparse(windows: tuple[Window, ...], shape: Shape) -> bool:
    sizes = map(math.prod, map(window_shape, windows))
    return len(windows) <= _SPARSE_WINDOWS and sum(sizes) <= _SPARSE_FRACTION * math.prod(shape)


def sparse_sum(b: Builder, row: Row) -> int | None:
    """Add a few small pieces where they lie, as the gradient of each `y[i] = y[i - 1]` does.

    The zeros around the pieces would turn -0 into +0. So the first sum of a chain is made in
    full, and later ones add zero only where a -0 may have appeared since.
    """
    if row.primitive is not p.add:
        return None
    dense, sparse = sorted(row.operands, key=lambda i: b.rows[i].primitive is p.assemble)
    placed = b.rows[sparse]
    _, windows, disjoint = placed.param
    if placed.shape != b.rows[dense].shape or not disjoint or not _is_sparse(windows, row.shape):
        return None
    if dense in b.signed_zeros:
        zero = b.filled(0, (), row.dtype)
        additions = [(at, zero) for at in b.signed_zeros[dense] if at not in windows]
        additions += zip(windows, placed.operands, strict=True)
        sums = [(b.apply(p.add, b.window(dense, at), piece), at) for at, piece in additions]
        for value, window in sums:
            dense = b.update(dense, value, window)
    else:
        dense = b.share(row)
    b.signed_zeros[dense] = windows
    return dense


def update(b: Builder, row: Row) -> int:
    (base, value), window = row.operands, row.param
    stored = b.rows[value]
    if 0 in stored.shape:
        return base
    if window == tuple(map(range, row.shape)):
        return value
    if stored.primitive is p.update and stored.operands[0] == b.window(base, window):
        # `y[i][j] = x` writes one element, not all of `y[i]`.
        return b.update(base, stored.operands[1], _nested(window, stored.param))
    number = b.share(row)
    if base in b.signed_zeros:
        windows = tuple(dict.fromkeys([*b.signed_zeros[base], window]))
        if _is_sparse(windows, row.shape):
            b.signed_zeros[number] = windows
    return number


def _nested(outer: Window, inner: Window) -> Window:
    """The window that selects what `inner` does from within `outer`."""
    parts = iter(inner)
    nested = [_within(axis, next(parts)) if isinstance(axis, range) else axis for axis in outer]
    return tuple(nested)


def _within(axis: range, part: int | range) -> int | range:
    if isinstance(part, int):
        return axis[part]
    start, step = axis.start + axis.step * part.start, axis.step * part.step
    return range(start, start + step * len(part), step)


def plus_zero(b: Builder, row: Row, operand: int) -> int:
    """The row `operand + 0`. That only turns -0 into +0, so a chain of writes needs it once."""
    total = operand if b.signed_zeros.get(operand) == () else b.share(row)
    b.signed_zeros[total] = ()
    return total


def put(b: Builder, row: Row) -> int:
    """The row, noted as free of -0 if it puts zeros in a table without one, as gradients do."""
    (table, _, values), number = row.operands, b.share(row)
    if b.rows[values].primitive is p.expand:
        (values,) = b.rows[values].operands
    puts_zeros = values in b.values and not any(b.values[values].tobytes())
    if puts_zeros and b.signed_zeros.get(table) == ():
        b.signed_zeros[number] = ()
    return number
