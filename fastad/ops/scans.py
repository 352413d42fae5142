"""Running sums, products and extremes, and differences."""

from typing import Any

import numpy as np

from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import scans
from fastad.graph.primitives.primitive import Primitive
from fastad.graph.primitives.scans import Walk, arrivals, departures
from fastad.ops.arguments import to_int
from fastad.ops.joining import cat
from fastad.ops.lookup import positions_along
from fastad.ops.naming import axis_method, named, numpy_keywords
from fastad.ops.ordering import Selection, selected
from fastad.ops.reductions import accumulable, in_working_dtype, with_axes
from fastad.ops.views import with_an_axis, with_axis
from fastad.ops.writing import attach_in_place


def _accumulated(primitive: Primitive, input: Tensor, dim: int, dtype: Any) -> Tensor:
    source, _ = with_axes(primitive.name, input, None, dtype)
    x, axis = with_an_axis(primitive.name, accumulable(source, dtype), dim)
    result = primitive(x, param=Walk(axis - x.ndim))
    return result if source.ndim else result.reshape(())


@axis_method
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running sum along `dim`."""
    return _accumulated(scans.cumsum, input, dim, dtype)


@axis_method
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running product along `dim`."""
    return _accumulated(scans.cumprod, input, dim, dtype)


def _attach_in_place(primitive: Primitive) -> None:
    """In place, integers keep their dtype rather than widen."""

    def same_dtype(self: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
        if dtype not in (None, self.dtype):
            raise RuntimeError(f"{primitive.name}_: dtype must be the tensor's own, {self.dtype}")
        return _accumulated(primitive, self, dim, self.dtype)

    attach_in_place(numpy_keywords(named(primitive.name, same_dtype)), primitive is scans.cumsum)


_attach_in_place(scans.cumsum)
_attach_in_place(scans.cumprod)


def _records(primitive: Primitive, input: Tensor, dim: int) -> Selection:
    """As in torch, the last of equal values or of NaNs holds the record."""
    source = to_tensor(primitive.name, input)
    x, axis = with_an_axis(primitive.name, source.detach(), dim)
    walk = Walk(axis - x.ndim)
    is_record = p.eq(x, primitive(x, param=walk)) | p.ne(x, x)
    holders = scans.cummax(p.where(is_record, positions_along(x, axis), 0), param=walk)
    return selected(source, axis, holders)


@axis_method
def cummax(input: Tensor, dim: int) -> Selection:
    """The largest value so far along `dim`, and its index."""
    return _records(scans.cummax, input, dim)


@axis_method
def cummin(input: Tensor, dim: int) -> Selection:
    """The smallest value so far along `dim`, and its index."""
    return _records(scans.cummin, input, dim)


@axis_method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The logarithm of the running sum of exponentials along `dim`.

    Each sum is scaled by the peak so far, so none overflows or loses its small terms. Unlike
    torch's, the gradient over a leading `-inf` is not NaN.
    """
    source, dtype = in_working_dtype("logcumsumexp", input)
    x, axis = with_an_axis("logcumsumexp", source, dim)
    walk, largest = Walk(axis - x.ndim), float(np.finfo(dtype_of(x)).max)
    peak = scans.cummax(x.detach(), param=walk)
    shift = p.minimum(p.maximum(peak, -largest), largest)
    rescalings = p.exp(departures(shift, walk) - arrivals(shift, walk))
    total = scans.linked(rescalings, p.exp(x - shift), walk)
    # Only a run of -inf sums to zero. Its result is its peak, and its gradient zero, not 0 / 0.
    return cast(p.log(total + p.eq(total, 0)) + peak, dtype).reshape(source.shape)


@axis_method
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences between neighbours along `dim`, taken `n` times."""
    x, axis = with_axis("diff", input, dim, RuntimeError)
    if (n := to_int("diff", n)) < 0:
        raise RuntimeError(f"diff: the order must be non-negative, but got {n}")
    if n == 0:
        return x.clone()
    if prepend is not None or append is not None:
        x = cat([part for part in (prepend, x, append) if part is not None], axis)
    walk, subtract = Walk(axis - x.ndim), p.ne if x.dtype == "bool" else p.sub
    for _ in range(min(n, max(x.shape[axis], 1))):
        x = subtract(arrivals(x, walk), departures(x, walk))
    return x
