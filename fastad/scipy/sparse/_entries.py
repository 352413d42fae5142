"""Where a sparse matrix has its entries. That is worked out with NumPy, once for a recording."""

from typing import Any

import numpy as np

from fastad.core.mode import mode
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.sparse import Layout
from fastad.interop.numpy.table import array, note_read, tensors_in

Array = np.ndarray


def fixed(index: Any) -> Array:
    """The values of an index, which a replay must then find again."""
    if tensors_in(index):
        return np.array(array(index).detach().cpu().numpy())
    if isinstance(index, np.ndarray):
        note_read(index)
    return np.asarray(index)


def taken(values: Tensor, places: Array) -> Tensor:
    if len(places) == len(values) and np.array_equal(places, np.arange(len(places))):
        return values
    return p.take(values, constant(places.astype(np.int64)), param=0)


def added_up(values: Tensor, places: Array, size: int) -> Tensor:
    """A vector with the sum of the values for each place."""
    if len(places) == size and np.bincount(places).max(initial=1) == 1:
        return taken(values, np.argsort(places))
    return p.put_add(values.new_zeros(size), constant(places.astype(np.int64)), values, param=0)


def compressed(
    values: Tensor, rows: Array, columns: Array, shape: tuple[int, int]
) -> tuple[Tensor, bytes]:
    """The values and the layout of some entries, in order, with those at one place added up."""
    keys, places = np.unique(rows.astype(np.int64) * shape[1] + columns, return_inverse=True)
    rows, columns = np.divmod(keys, max(shape[1], 1))
    layout = Layout(shape, np.searchsorted(rows, np.arange(shape[0] + 1)), columns)
    return added_up(values, places, len(keys)), layout.packed()


def checked(layout: Layout) -> Layout:
    (_, width), starts, columns = layout
    is_ordered = starts[0] == 0 and starts[-1] == len(columns) and (np.diff(starts) >= 0).all()
    if not is_ordered or (len(columns) and not 0 <= columns.min() <= columns.max() < width):
        raise ValueError("the indices or the index pointers of a sparse matrix are out of range")
    return layout


def as_operand(packed: bytes) -> Tensor:
    """A layout for the primitives, whose kernels trust it."""
    if mode.recorder:
        checked(Layout.of(packed))
    return constant(np.frombuffer(packed, np.int32))


def matches(first: Array, second: Array) -> tuple[Array, Array]:
    """Each pair of positions at which two vectors are equal."""
    order = np.argsort(second, kind="stable")
    starts, ends = (np.searchsorted(second[order], first, side) for side in ("left", "right"))
    counts = ends - starts
    within = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.repeat(np.arange(len(first)), counts), order[within]
