"""Copies with new values at positions that are themselves tensors."""

from collections.abc import Sequence

import numpy as np

from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import narrowed
from fastad.core.promotion import Operand
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.conversion import number_as
from fastad.ops.declaring import export_in_place
from fastad.ops.indexing import with_picked
from fastad.ops.joining import cat
from fastad.ops.lookup import bool_mask, checked_grid, checked_vector, flat_positions, take_on
from fastad.ops.naming import axis_method
from fastad.ops.views import broadcast, broadcast_tensors, with_an_axis
from fastad.ops.writing import attach_in_place


def _source_for(operation: str, target: Tensor, given: Operand) -> Tensor:
    source = narrowed(to_tensor(operation, given), target)
    if source.dtype != target.dtype:
        raise RuntimeError(
            f"{operation}: the input and the source must have the same dtype, but got "
            f"{target.dtype} and {source.dtype}"
        )
    return source


def _scattered(
    operation: str, put: Primitive, input: Tensor, dim: int, index: Tensor, src: Operand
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
    return _scattered("scatter", p.put_add if reduce else p.put, input, dim, index, given)


@axis_method
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added at the positions along `dim` that `index` holds."""
    return _scattered("scatter_add", p.put_add, input, dim, index, to_tensor("scatter_add", src))


def _with_rows(
    operation: str, put: Primitive, input: Tensor, dim: int, index: Tensor, source: Tensor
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
    return _with_rows("index_add", p.put_add, input, dim, index, source)


@axis_method
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with `source` in place of the slices along `dim` that `index` lists."""
    return _with_rows("index_copy", p.put, input, dim, index, source)


@axis_method
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` throughout the slices along `dim` that `index` lists."""
    x, axis = with_an_axis("index_fill", input, dim)
    positions = checked_vector("index_fill", index, axis, x.shape[axis], from_end=True)
    if (value := number_as("index_fill", value, dtype_of(x))).ndim:
        raise RuntimeError("index_fill: the value must be a number or a 0-dim tensor")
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
    return with_picked("index_put", x, picks, values, p.put_add if accumulate else p.put)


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


for _put in (scatter, scatter_add, index_add, index_copy, index_fill, index_put, masked_scatter):
    attach_in_place(_put, saves_nothing=True)
export_in_place(globals(), "index_put")
