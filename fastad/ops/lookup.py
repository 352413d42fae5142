"""Reading elements at positions that are themselves tensors."""

from functools import partial
from typing import Literal, overload

import numpy as np

from fastad.common.dtypes import BOOL, INT64
from fastad.core.access import shape_of
from fastad.core.apply import broadcast_shapes, cast
from fastad.core.mode import mode
from fastad.core.read import are_seen_in_range, peek, require
from fastad.core.recipes import with_recipes
from fastad.core.rows_in_place import put_rows
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.statements import contiguous_strides
from fastad.graph.tasks import Shape
from fastad.ops.naming import axis_method
from fastad.ops.views import broadcast, out_of_bounds, with_an_axis, with_axis

replace_rows, add_rows = partial(put_rows, p.put), partial(put_rows, p.put_add)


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
    if are_seen_in_range(index, size):
        return p.clone(index, param="K") if from_end else index
    positions = p.where(index < 0, index + size, index) if from_end else index
    inside = (positions >= 0) & (positions < size)

    def describe() -> Exception:
        culprit = peek(index)[~peek(inside)][0]
        return error(out_of_bounds(operation, culprit, axis, size))

    require(inside, describe)
    # Examples that do not take this branch were not checked.
    return p.where(inside, positions, 0) if mode.active else positions


def take_on(table: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`table` indexed on one axis, by positions that are known to be in range."""
    rows = p.take(table, p.reshape(positions, param=(positions.numel(),)), param=axis)
    shape = shape_of(table)
    return p.reshape(rows, param=(*shape[:axis], *positions.shape, *shape[axis + 1 :]))


def positions_along(x: Tensor, axis: int) -> Tensor:
    """Each element's position on one axis, in a shape that broadcasts against `x`."""
    return constant(np.arange(x.shape[axis]).reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis)))


def flat_positions(shape: Shape, axis: int, positions: Tensor) -> Tensor:
    """Where the elements are in a flattened `shape`, given where they are on one axis."""
    strides = contiguous_strides(shape)
    flat = positions * strides[axis]
    for other, grid in enumerate(np.indices(positions.shape, sparse=True)):
        if other != axis and shape[other] > 1:
            flat = flat + constant(grid * strides[other])
    return flat


def take_along(source: Tensor, axis: int, positions: Tensor) -> Tensor:
    """`gather`, for positions in range. On other axes, a source of size 1 broadcasts."""
    flat = p.reshape(source, param=(source.numel(),))
    return take_on(flat, 0, flat_positions(source.shape, axis, positions))


def true_positions(mask: Tensor) -> Tensor:
    """In the flattened mask. Their count is a shape, so each count has its own tape."""
    return p.nonzero(mask, param=int(mask.sum()))


def integer_index(operation: str, index: Tensor) -> Tensor:
    index = to_tensor(operation, index)
    if index.dtype not in ("int64", "int32") and index.numel():
        raise RuntimeError(f"{operation}: expected an int32 or int64 index, but got {index.dtype}")
    return index


def bool_mask(operation: str, mask: Tensor) -> Tensor:
    if (mask := to_tensor(operation, mask)).dtype != BOOL:
        raise RuntimeError(f"{operation}: expected a bool mask, but got {mask.dtype}")
    return mask


def checked_grid(operation: str, index: Tensor, shape: Shape, axis: int) -> Tensor:
    """The index of `gather` or `scatter`: it has the axes of `shape`, and picks on one of them."""
    index = integer_index(operation, index)
    index = index if index.ndim else index.unsqueeze(0)
    if not index.numel():  # as in torch, this fits anything
        return cast(index, INT64).reshape((0,) * len(shape))
    sizes = enumerate(zip(index.shape, shape, strict=False))
    if index.ndim != len(shape) or any(i != axis and size > most for i, (size, most) in sizes):
        raise RuntimeError(
            f"{operation}: an index of shape {index.shape} must have the dimensions of the input's "
            f"{shape}, and be no larger apart from dimension {axis}"
        )
    return checked_index(operation, index, axis, shape[axis], RuntimeError, from_end=False)


def checked_vector(
    operation: str, index: Tensor, axis: int, size: int, from_end: bool = False
) -> Tensor:
    """The index of `index_select` and its kin."""
    index = integer_index(operation, index)
    if index.ndim > 1:
        raise IndexError(f"{operation}: the index must be a vector, not of shape {index.shape}")
    return checked_index(operation, index.flatten(), axis, size, from_end=from_end)


@axis_method
@with_recipes
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements at the positions along `dim` that `index` holds, in the shape of `index`."""
    source, axis = with_an_axis("gather", input, dim)
    positions = checked_grid("gather", index, source.shape, axis)
    return take_along(source, axis, positions).reshape(index.shape)


@axis_method
@with_recipes
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` at each position in the vector `index`."""
    source, axis = with_an_axis("index_select", input, dim)
    rows = take_on(source, axis, checked_vector("index_select", index, axis, source.shape[axis]))
    return rows if input.ndim else rows.reshape(())


@method
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at the positions `index` in the flattened tensor."""
    flat = to_tensor("take", input).flatten()
    return take_on(flat, 0, checked_index("take", integer_index("take", index), 0, len(flat)))


@axis_method
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """The elements at `indices` along `dim`, as `gather` gives, but with broadcasting."""
    name = "take_along_dim"
    source, index = to_tensor(name, input), integer_index(name, indices)
    if dim is None:
        source, index, dim = source.flatten(), index.flatten(), 0
    if source.ndim != index.ndim:
        raise RuntimeError(
            f"{name}: the input {source.shape} and the indices {index.shape} must have the same "
            "number of dimensions"
        )
    source, axis = with_axis(name, source, dim, IndexError)
    shape = broadcast_shapes(name, index.shape, (*source.shape[:axis], 1, *source.shape[axis:][1:]))
    positions = checked_index(name, index, axis, source.shape[axis], RuntimeError)
    return take_along(source, axis, broadcast(name, positions, shape))


@method
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, in a vector. Each length needs its own tape."""
    source, mask = to_tensor("masked_select", input), bool_mask("masked_select", mask)
    shape = broadcast_shapes("masked_select", source.shape, mask.shape)
    source, mask = (broadcast("masked_select", each, shape).flatten() for each in (source, mask))
    return take_on(source, 0, true_positions(mask))


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero(input: Tensor, *, as_tuple: bool) -> Tensor | tuple[Tensor, ...]: ...
@method
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the nonzero elements: a row for each, or a vector for each axis.

    Their number is a shape, so each needs its own tape.
    """
    x = to_tensor("nonzero", input)
    flat, shape = true_positions(cast(x, BOOL).flatten()), x.shape or ((1,) if as_tuple else ())
    # The sizes of an empty tensor would divide by zero, though there is nothing to divide.
    sizes = tuple(max(size, 1) for size in shape)
    strides, extents = (
        constant(np.array(each, INT64)) for each in (contiguous_strides(sizes), sizes)
    )
    table = flat.unsqueeze(1)
    table = table if len(shape) == 1 else p.fmod(p.quotient(table, strides), extents)
    return table.unbind(1) if as_tuple else table


@method
def argwhere(input: Tensor) -> Tensor:
    """The indices of the nonzero elements, with a row for each."""
    return nonzero(to_tensor("argwhere", input))
