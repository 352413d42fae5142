"""Extremes, sorting and searching."""

from typing import Any, NamedTuple, overload

import numpy as np

from fastad.common.dtypes import FLOAT32, INT64
from fastad.core.apply import cast
from fastad.core.promotion import Operand, result_type, to_operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import scans, selection
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.arguments import Dims, is_empty_list, to_axes, to_axis, to_int
from fastad.ops.conversion import number_as
from fastad.ops.lookup import checked_index, positions_along, take_along
from fastad.ops.naming import axis_method
from fastad.ops.reductions import Axes, count_of, kept, numeric, with_axes
from fastad.ops.views import along, with_an_axis

__all__ = ["bucketize", "searchsorted"]

_INT32 = np.dtype(np.int32)
# Sorting is quicker than selecting for rows this short, or for more ranks than this.
_SHORT_ROW, _MOST_RANKS = 48, 16


class Selection(NamedTuple):
    """Chosen elements, and their positions along the axis."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The smallest values and the largest."""

    min: Tensor
    max: Tensor


def selected(x: Tensor, axis: int, indices: Tensor, keepdim: bool = True) -> Selection:
    """The elements at `indices`, which have an axis even if `x` has none."""
    values = take_along(x if x.ndim else x.unsqueeze(0), axis, indices)
    if keepdim and x.ndim:
        return Selection(values, indices)
    return Selection(values.squeeze(axis), indices.squeeze(axis))


def _extreme(operation: str, primitive: Primitive, x: Tensor, axes: Axes) -> Tensor:
    if not count_of(x, axes):
        raise IndexError(
            f"{operation}: expected the reduced dimensions of {x.shape} to have non-zero size"
        )
    return primitive(x, param=axes)


def _extreme_values(
    operation: str, primitive: Primitive, input: Tensor, dim: Dims, keepdim: bool
) -> Tensor:
    x, axes = with_axes(operation, input, dim)
    if (dim is None or is_empty_list(dim)) and not x.numel():
        raise RuntimeError(
            f"{operation}: the tensor is empty, so a reduction dim must be specified"
        )
    return kept(_extreme(operation, primitive, x, axes), x, axes, keepdim)


@axis_method
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value over `dim`. Equal values share its gradient."""
    return _extreme_values("amax", p.amax, input, dim, keepdim)


@axis_method
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`. Equal values share its gradient."""
    return _extreme_values("amin", p.amin, input, dim, keepdim)


@axis_method
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """The smallest and the largest value over `dim`."""
    ends = (_extreme_values("aminmax", end, input, dim, keepdim) for end in (p.amin, p.amax))
    return Extremes(*ends)


def _first_extreme(
    operation: str, primitive: Primitive, input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    """The position of the first NaN, or else of the first extreme value."""
    source = to_tensor(operation, input).detach()
    x = source.reshape(-1) if dim is None or not source.ndim else source
    axis = 0 if dim is None else to_axis(operation, dim, x.ndim)
    wins = p.eq(x, kept(_extreme(operation, primitive, x, (axis,)), x, (axis,))) | p.ne(x, x)
    first = p.amin(p.where(wins, positions_along(x, axis), x.shape[axis] - 1), param=(axis,))
    return kept(first, source, to_axes(operation, dim, source.ndim), keepdim)


@axis_method
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first largest value along `dim`, or in the flattened tensor."""
    return _first_extreme("argmax", p.amax, input, dim, keepdim)


@axis_method
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first smallest value along `dim`, or in the flattened tensor."""
    return _first_extreme("argmin", p.amin, input, dim, keepdim)


def _max_or_min(
    operation: str, reduce: Primitive, input: Tensor, other: Any, keepdim: bool, dim: Any
) -> Any:
    if other is not None and dim is not None:
        raise TypeError(f"{operation}: got both a second argument and dim=")
    if isinstance(other, Tensor | np.ndarray):
        if keepdim:
            raise TypeError(f"{operation}: keepdim has no meaning when comparing two tensors")
        return (p.maximum if reduce is p.amax else p.minimum)(input, other)
    if (dim := other if dim is None else dim) is None:
        # Unlike `amax`, this leaves its result free to be written to.
        return _extreme_values(operation, reduce, input, None, keepdim).clone()
    x = to_tensor(operation, input)
    axis = to_axis(operation, dim, x.ndim)
    indices = _first_extreme(operation, reduce, x if x.ndim else x.unsqueeze(0), axis, True)
    return selected(x, axis, indices, keepdim)


@overload
def max(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@axis_method  # type: ignore[misc]  # a `dim` that is given by position arrives as `other`
def max(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: Any = None) -> Any:
    """`max(x)` is the largest value, `max(x, dim)` has indices too, and `max(x, y)` compares."""
    return _max_or_min("max", p.amax, input, other, keepdim, dim)


@overload
def min(input: Tensor, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
@axis_method  # type: ignore[misc]  # a `dim` that is given by position arrives as `other`
def min(input: Tensor, other: Any = None, keepdim: bool = False, *, dim: Any = None) -> Any:
    """`min(x)` is the smallest value, `min(x, dim)` has indices too, and `min(x, y)` compares."""
    return _max_or_min("min", p.amin, input, other, keepdim, dim)


def _keys(operation: str, input: Tensor, dim: int) -> tuple[Tensor, int]:
    """The values as the primitives take them, with the axis last, and that axis."""
    keys, axis = with_an_axis(operation, to_tensor(operation, input).detach(), dim)
    if keys.shape[axis] > scans.LONGEST_SORT:
        raise RuntimeError(f"{operation}: cannot sort more than {scans.LONGEST_SORT} elements")
    if keys.dtype.itemsize < 4:
        keys = cast(keys, FLOAT32 if keys.dtype.is_floating_point else _INT32)
    return keys.transpose(axis, -1), axis


def order_of(operation: str, input: Tensor, dim: int, descending: bool) -> tuple[Tensor, int]:
    """The stable order along an axis, and that axis. Even a 0-dim tensor's order has one."""
    keys, axis = _keys(operation, input, dim)
    order = scans.argsort(keys, param=bool(descending))
    return p.clone(order.transpose(axis, -1), param="C"), axis


def positions_of_ranks(operation: str, x: Tensor, axis: int, ranks: Tensor) -> Tensor:
    """The entries of the ascending order along `axis` that `ranks` names along the same axis."""
    keys, _ = _keys(operation, x, axis)
    ranks = ranks.transpose(axis, -1).expand(*keys.shape[:-1], -1)
    count = ranks.shape[-1]
    if 0 < count <= _MOST_RANKS and keys.shape[-1] > count * _SHORT_ROW:
        found = selection.ranked(keys, ranks)
    else:
        found = take_along(scans.argsort(keys, param=False), keys.ndim - 1, ranks)
    return p.clone(found.transpose(axis, -1), param="C")


def at_ranks(operation: str, rows: Tensor, ranks: Tensor) -> Tensor:
    """The elements that would be at `ranks` if the last axis were sorted."""
    last = rows.ndim - 1
    return take_along(rows, last, positions_of_ranks(operation, rows, last, ranks))


def _first_in_order(keys: Tensor, count: int, descending: bool) -> Tensor:
    last, size = keys.ndim - 1, keys.shape[-1]
    if not count or size <= _SHORT_ROW or count > size // 2:
        return along(scans.argsort(keys, param=descending), last, range(count))
    chosen = selection.leading(keys, param=(count, descending))
    return take_along(chosen, last, scans.argsort(take_along(keys, last, chosen), param=descending))


@axis_method
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The positions that sort along `dim`. Unlike torch's, the sort is always stable."""
    return order_of("argsort", input, dim, descending)[0].reshape(input.shape)


@axis_method
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Selection:
    """The values sorted along `dim`, and their indices. Unlike torch's, it is always stable."""
    order, axis = order_of("sort", input, dim, descending)
    return selected(to_tensor("sort", input), axis, order)


@method
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first axis."""
    return sort(input, 0).values


@axis_method
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selection:
    """The `k` largest or smallest values along `dim`, and their indices, always sorted."""
    x = numeric("topk", input)
    keys, axis = _keys("topk", x, dim)
    if not 0 <= (k := to_int("topk", k)) <= keys.shape[-1]:
        raise RuntimeError(f"topk: k = {k} is out of range for {keys.shape[-1]} elements")
    best = _first_in_order(keys, k if x.ndim else 1, bool(largest))
    return selected(x, axis, p.clone(best.transpose(axis, -1), param="C"))


@axis_method
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    """The `k`th smallest value along `dim`, counting from 1, and its index."""
    x = numeric("kthvalue", input)
    rows, axis = with_an_axis("kthvalue", x, dim)
    k, size = to_int("kthvalue", k), rows.shape[axis]
    if not 1 <= k <= size:
        error = RuntimeError if size else IndexError
        raise error(f"kthvalue: k = {k} is out of range for {size} elements")
    rank = rows.new_full((1,) * rows.ndim, k - 1, dtype=INT64)
    return selected(x, axis, positions_of_ranks("kthvalue", rows, axis, rank), keepdim)


def _bisect(operation: str, edges: Tensor, input: Operand, right: bool, out_int32: bool) -> Tensor:
    """Count the edges that each value is beyond, settling one bit of the count at a time."""
    given = to_operand(operation, input)
    dtype = result_type(edges, given)
    edges, given = cast(edges.detach(), dtype), number_as(operation, given, dtype).detach()
    if edges.ndim != 1 and (not edges.ndim or edges.shape[:-1] != given.shape[:-1]):
        raise RuntimeError(
            f"{operation}: the sorted tensor must be a vector or match the input in all but the "
            f"last dimension, but the shapes are {edges.shape} and {given.shape}"
        )
    values, size = given.flatten() if edges.ndim == 1 else given, edges.shape[-1]
    count = edges.new_zeros(values.shape, dtype=INT64)
    for bit in reversed(range(size.bit_length())):
        trial = p.minimum(count + (1 << bit), size)
        edge = take_along(edges, edges.ndim - 1, trial - 1)
        count = p.where(edge > values if right else edge >= values, count, trial)
    return cast(count, _INT32 if out_int32 else INT64).reshape(given.shape)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """The position at which each value would go in the last axis of `sorted_sequence`."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side={side!r} is not valid with right={right}")
    edges = numeric("searchsorted", sorted_sequence)
    if sorter is not None:
        sorter, last = to_tensor("searchsorted", sorter), edges.ndim - 1
        if sorter.shape != edges.shape or sorter.dtype != INT64 or not edges.ndim:
            raise RuntimeError(f"searchsorted: sorter must be int64, and of shape {edges.shape}")
        order = checked_index("searchsorted", sorter, last, edges.shape[last], RuntimeError, False)
        edges = take_along(edges, last, order)
    return _bisect("searchsorted", edges, input, right or side == "right", out_int32)


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The number of the interval between sorted `boundaries` that each value falls in."""
    edges = numeric("bucketize", boundaries)
    if edges.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, not of shape {edges.shape}")
    return _bisect("bucketize", edges, input, right, out_int32)
