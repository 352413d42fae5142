"""Views whose elements may overlap: sliding windows, and strides of the user's choice."""

import math
from collections.abc import Sequence

import numpy as np

from fastad.core.access import strided_view
from fastad.core.tensor import Tensor, constant, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_int, to_ints
from fastad.ops.views import with_an_axis


def _spread(x: Tensor, axis: int, sizes: Shape, steps: Shape) -> Tensor:
    """A view with several axes in place of one, on each of which neighbours are a step apart."""
    positions = np.zeros(sizes, np.int64)
    for grid, step in zip(np.indices(sizes, sparse=True), steps, strict=True):
        positions += grid * step
    after = x.ndim - axis - 1

    def select(array: np.ndarray) -> np.ndarray:
        at, strides = array.ndim - after - 1, array.strides
        shape = (*array.shape[:at], *sizes, *array.shape[at + 1 :])
        strides = (*strides[:at], *(strides[at] * step for step in steps), *strides[at + 1 :])
        return np.lib.stride_tricks.as_strided(array, shape, strides)

    shape = (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
    index = constant(positions.reshape(-1))
    return strided_view(x, [(p.take, axis), (p.reshape, shape)], select, index)


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size` elements, `step` apart, along an axis, in a new last axis."""
    x, axis = with_an_axis("unfold", self, dimension)
    size, step, length = to_int("unfold", size), to_int("unfold", step), x.shape[axis]
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(
            f"unfold: size must be from 0 to {length} and step positive, but got {size} and {step}"
        )
    if not self.ndim:
        return x[:size]
    return _spread(x, axis, ((length - size) // step + 1, size), (step, 1)).movedim(axis + 1, -1)


@method
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: None = None
) -> Tensor:
    """A view of a contiguous tensor with the given sizes and strides, from its first element.

    Unlike torch's, it cannot reach beyond the tensor. Slice that in place of a `storage_offset`.
    """
    name, x = "as_strided", to_tensor("as_strided", input)
    sizes, steps = to_ints(name, (size,)), to_ints(name, (stride,))
    if len(sizes) != len(steps) or min((*sizes, *steps), default=0) < 0:
        raise RuntimeError(f"{name}: expected as many sizes as strides, and none negative")
    if storage_offset is not None:
        raise NotImplementedError(f"{name}: storage_offset is not supported; slice the tensor")
    last = sum((count - 1) * step for count, step in zip(sizes, steps, strict=True))
    if math.prod(sizes) and last >= x.numel():
        raise RuntimeError(f"{name}: element {last} is out of bounds for {x.numel()} elements")
    if not last and x.numel():  # only the first element, whatever the layout
        return _spread(x[(0,) * x.ndim].reshape(1), 0, sizes, steps)
    if not x.is_contiguous():
        raise RuntimeError(f"{name}: the tensor must be contiguous; call contiguous() first")
    return _spread(x.reshape(x.numel()), 0, sizes, steps)
