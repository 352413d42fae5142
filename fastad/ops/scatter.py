"""Copies with new values at positions that are themselves tensors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import narrowed
from fastad.core.promotion import Operand
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.conversion import number_as
from fastad.ops.declaring import export_in_place
from fastad.ops.indexing import with_picked
from fastad.ops.joining import cat
from fastad.ops.lookup import (
    add_rows,
    bool_mask,
    checked_grid,
    checked_index,
    checked_vector,
    flat_positions,
    integer_index,
    replace_rows,
    take_on,
)
from fastad.ops.naming import axis_method
from fastad.ops.segments import REDUCTIONS, put_reduced
from fastad.ops.views import broadcast, broadcast_tensors, with_an_axis, with_axis
from fastad.ops.writing import attach_in_place

Put = Callable[..., Tensor]  # with the operands of the primitive `put`


def _source_for(operation: str, target: Tensor, given: Operand) -> Tensor:
    source = narrowed(to_tensor(operation, given), target)
    if source.dtype != target.dtype:
        raise RuntimeError(
            f"{operation}: the input and the source must have the same dtype, but got "
            f"{target.dtype} and {source.dtype}"
        )
    return source


def _scattered(
    operation: str, put: Put, input: Tensor, dim: int, index: Tensor, src: Operand
) -> Tensor:
    x, axis = with_an_axis(operation, input, dim)
    positions = checked_grid(operation, index, x.shape, axis)
    if isinstance(src, np.ndarray) or (isinstance(src, Tensor) and not stands_for_number(src)):
        values = _corner(operation, _source_for(operation, x, src), positions)
    else:
        values = broadcast(operation, number_as(operation, src, dtype_of(x)), positions.shape)
    flat = flat_positions(x.shape, axis, positions).flatten()
    return put(x.flatten(), flat, values.flatten(), param=0).reshape(input.shape)


def _corner(operation: str, source: Tensor, positions: Tensor) -> Tensor:
    """The part of the source that the index has positions for."""
    if not positions.numel():
        return source.flatten()[:0]
    source = source if source.ndim else source.unsqueeze(0)
    sizes = zip(positions.shape, source.shape, strict=False)
    if source.ndim != positions.ndim or any(size > most for size, most in sizes):
        raise RuntimeError(
            f"{operation}: an index of shape {positions.shape} must have the dimensions of the "
            f"source's {source.shape}, and be no larger"
        )
    return p.window(source, param=tuple(map(range, positions.shape)))


@axis_method
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy with `src` or `value` put at the positions along `dim` that `index` holds.

    Where a position is repeated, its last value stays. Torch's `reduce="multiply"` raises.
    """
    if (given := value if src is None else src) is None or not (src is None or value is None):
        raise TypeError("scatter: expected either src or value")
    if reduce not in (None, "add"):
        raise NotImplementedError(f"scatter: reduce={reduce!r} is not supported; only 'add' is")
    return _scattered("scatter", add_rows if reduce else replace_rows, input, dim, index, given)


@axis_method
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added at the positions along `dim` that `index` holds."""
    return _scattered("scatter_add", add_rows, input, dim, index, to_tensor("scatter_add", src))


def _reducing(operation: str, reduce: str, include_self: bool, known: Sequence[str]) -> Put:
    if reduce not in known:
        raise RuntimeError(f"{operation}: reduce must be one of {known}, not {reduce!r}")
    return partial(put_reduced, reduce=reduce, include_self=include_self)


@axis_method
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """As `scatter_add`, with the "sum", "prod", "mean", "amax" or "amin" of what meets at a place.

    Without `include_self`, an element of `input` only stays where nothing is sent.
    """
    name = "scatter_reduce"
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    reducing = _reducing(name, reduce, include_self, REDUCTIONS)
    return _scattered(name, reducing, input, dim, index, to_tensor(name, src))


def _with_rows(
    operation: str, put: Put, input: Tensor, dim: int, index: Tensor, source: Tensor
) -> Tensor:
    x, axis = with_an_axis(operation, input, dim)
    positions = checked_vector(operation, index, axis, x.shape[axis])
    rows = _source_for(operation, x, source)
    shape = (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
    if (rows.shape or (1,)) != shape:
        raise RuntimeError(f"{operation}: expected a source of shape {shape}, not {rows.shape}")
    return put(x, positions, rows.reshape(shape), param=axis).reshape(input.shape)


@axis_method
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1
) -> Tensor:
    """A copy with `alpha * source` added to the slices along `dim` that `index` lists."""
    source = to_tensor("index_add", source)
    if type(alpha) is not int or alpha != 1:
        source = source * number_as("index_add", alpha, dtype_of(source))
    return _with_rows("index_add", add_rows, input, dim, index, source)


@axis_method
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `index_add`, with the "prod", "mean", "amax" or "amin" of the slices that meet.

    Without `include_self`, a slice of `input` only stays where nothing is sent.
    """
    reducing = _reducing("index_reduce", reduce, include_self, REDUCTIONS[1:])
    return _with_rows("index_reduce", reducing, input, dim, index, source)


@axis_method
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with `source` in place of the slices along `dim` that `index` lists."""
    return _with_rows("index_copy", replace_rows, input, dim, index, source)


@axis_method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` throughout the slices along `dim` that `index` lists."""
    x, axis = with_an_axis("index_fill", input, dim)
    positions = checked_vector("index_fill", index, axis, x.shape[axis], from_end=True)
    if (value := number_as("index_fill", value, dtype_of(x))).ndim:
        raise RuntimeError("index_fill: the value must be a number or a 0-dim tensor")
    if not value.requires_grad:
        rows = broadcast(
            "index_fill", value, (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
        )
        return replace_rows(x, positions, rows, param=axis).reshape(input.shape)
    # With a mask, a position that is repeated counts once in the value's gradient.
    unmarked = positions.new_zeros(x.shape[axis], dtype="bool")
    mask = p.put(unmarked, positions, unmarked.new_ones(len(positions)), param=0)
    return p.where(mask.reshape(len(mask), *[1] * (x.ndim - 1 - axis)), value, x).reshape(
        input.shape
    )


@method
def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy with `values` assigned at `indices`, or with `accumulate`, added there."""
    x = to_tensor("index_put", input)
    if not isinstance(indices, Sequence) or not indices:
        raise TypeError("index_put: indices must be a non-empty tuple of tensors")
    picks = tuple(to_tensor("index_put", index) for index in indices)
    values = _source_for("index_put", x, values)
    return with_picked("index_put", x, picks, values, add_rows if accumulate else replace_rows)


@method
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` at the positions `index` in the flattened tensor, or added there."""
    x = to_tensor("put", input)
    positions = checked_index("put", integer_index("put", index).flatten(), 0, x.numel())
    if (values := _source_for("put", x, source).flatten()).shape != positions.shape:
        raise IndexError(f"put: got {len(positions)} positions, but {len(values)} values")
    placing = add_rows if accumulate else replace_rows
    return placing(x.flatten(), positions, values, param=0).reshape(x.shape)


def _with_view(operation: str, input: Tensor, src: Tensor, view: Callable[..., Tensor]) -> Tensor:
    result, values = to_tensor(operation, input), to_tensor(operation, src)
    # Under `vmap`, either may be the one that differs between examples.
    result = p.where(values.new_ones((), dtype="bool"), result, False).contiguous()
    if (part := view(result)).shape != values.shape:
        raise RuntimeError(f"{operation}: expected src of shape {part.shape}, not {values.shape}")
    part.copy_(values)
    return result


@method
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of what `diagonal` gives."""
    return _with_view("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))


@axis_method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of the slice at `index` along `dim`."""
    return _with_view("select_scatter", input, src, lambda x: x.select(dim, index))


@axis_method
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of the part `start:end:step` along `dim`."""
    x, axis = with_axis("slice_scatter", input, dim, IndexError)
    index = (*[slice(None)] * axis, slice(start, end, step))
    return _with_view("slice_scatter", x, src, lambda x: x[index])


@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the elements of `source`, in order, at the places where `mask` holds.

    It needs no count of the mask, so one tape serves every mask.
    """
    name = "masked_scatter"
    x, mask = broadcast_tensors(to_tensor(name, input), bool_mask(name, mask))
    values = _source_for(name, x, source).flatten()
    counts = mask.flatten().cumsum(0).reshape(mask.shape)
    require(
        counts <= len(values),
        lambda: RuntimeError(f"{name}: the mask wants more than the source's {len(values)} values"),
    )
    return p.where(mask, take_on(cat([values.new_zeros(1), values]), 0, counts), x)


for _put in scatter, scatter_add, index_add, index_copy, index_fill, index_put, put:
    attach_in_place(_put, saves_nothing=True, puts_rows=True)
attach_in_place(masked_scatter, saves_nothing=True)
attach_in_place(scatter_reduce)
attach_in_place(index_reduce)
export_in_place(globals(), "index_put")
