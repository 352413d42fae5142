"""Reading elements at positions that are themselves tensors."""

import math

import numpy as np

from fastad.core.apply import cast
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.dtypes import INT64
from fastad.graph import primitives as p
from fastad.graph.statements import contiguous_strides
from fastad.ops.arguments import numpy_keywords, to_axis
from fastad.ops.reading import peek, require
from fastad.ops.views import out_of_bounds

__all__ = ["gather", "index_select"]


def checked_index(
    operation: str,
    index: Tensor,
    axis: int,
    size: int,
    error: type[Exception] = IndexError,
    from_end: bool = True,
) -> Tensor:
    """Positions in `range(size)`. With `from_end`, a negative index counts back from there."""
    index = cast(index, INT64)
    positions = p.where(index < 0, index + size, index) if from_end else index
    inside = (positions >= 0) & (positions < size)

    def describe() -> Exception:
        culprit = peek(index)[~peek(inside)][0]
        return error(out_of_bounds(operation, culprit, axis, size))

    require(inside, describe)
    return positions


def take_on(table: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`table` indexed on one axis, by positions that are known to be in range."""
    rows = p.take(table, p.reshape(positions, param=(positions.numel(),)), param=axis)
    return p.reshape(rows, param=(*table.shape[:axis], *positions.shape, *table.shape[axis + 1 :]))


def take_along(source: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`gather`, for positions that are known to be in range."""
    strides = contiguous_strides(source.shape)
    grids = np.indices(positions.shape, sparse=True)
    flat = positions * strides[axis]
    for other, (grid, stride) in enumerate(zip(grids, strides, strict=True)):
        flat = flat if other == axis else flat + constant(grid * stride)
    return take_on(p.reshape(source, param=(math.prod(source.shape),)), 0, flat)


def _integer_index(operation: str, index: Tensor) -> Tensor:
    index = to_tensor(operation, index)
    if index.dtype not in ("int64", "int32") and index.numel():
        raise RuntimeError(f"{operation}: expected an int32 or int64 index, but got {index.dtype}")
    return index


@method
@numpy_keywords
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    source, given = to_tensor("gather", input), _integer_index("gather", index)
    source, index = (each if each.ndim else each.unsqueeze(0) for each in (source, given))
    axis = to_axis("gather", dim, source.ndim)
    sizes = enumerate(zip(index.shape, source.shape, strict=False))
    if index.ndim != source.ndim or any(i != axis and size > most for i, (size, most) in sizes):
        raise RuntimeError(
            f"gather: an index of shape {index.shape} must have the dimensions of the input's "
            f"{source.shape}, and be no larger apart from dimension {axis}"
        )
    positions = checked_index("gather", index, axis, source.shape[axis], RuntimeError, False)
    return take_along(source, axis, positions).reshape(given.shape)


@method
@numpy_keywords
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    source, index = to_tensor("index_select", input), _integer_index("index_select", index)
    if index.ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, not of shape {index.shape}")
    if source.ndim == 0:
        return index_select(source.unsqueeze(0), dim, index).reshape(())
    axis = to_axis("index_select", dim, source.ndim)
    positions = checked_index(
        "index_select", index.flatten(), axis, source.shape[axis], from_end=False
    )
    return take_on(source, axis, positions)
