"""Shapes, and tensors that share another's memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, overload

from fastad.common.size import SIZES, Size
from fastad.core.access import layout_of, raw_array, shape_of, view_or_copy
from fastad.core.apply import broadcast_shapes as common_shape
from fastad.core.apply import can_view, in_order
from fastad.core.tensor import Tensor, attribute, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import (
    Dims,
    is_empty_list,
    memory_order,
    to_axes,
    to_axis,
    to_int,
    to_ints,
    to_shape,
)
from fastad.ops.naming import alias, axis_method

__all__ = ["broadcast_shapes", "broadcast_tensors"]


@overload
def size(self: Tensor, dim: None = None) -> Size: ...
@overload
def size(self: Tensor, dim: int) -> int: ...
@axis_method
def size(self: Tensor, dim: int | None = None) -> Any:
    """The shape as a `Size`, or the size of one axis.

    Unlike in torch, `x.size` without a call is the number of elements, as in NumPy.
    """
    if dim is not None and self.ndim == 0:
        raise IndexError(f"size: dimension {dim} was given, but the tensor has no dimensions")
    shape = raw_array(self).shape
    return SIZES[shape] if dim is None else shape[to_axis("size", dim, len(shape))]


class Count(int):
    """`tensor.size`: the number of elements as in NumPy, and when called, torch's method."""

    tensor: Tensor

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return size(self.tensor, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _CountOrMethod:
    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is None:
            return size
        count = Count(raw_array(tensor).size)
        count.tensor = tensor
        return count


Tensor.size = _CountOrMethod()  # type: ignore[assignment, method-assign]


@method
def dim(self: Tensor) -> int:
    """The number of axes."""
    return self.ndim


@method
def numel(input: Tensor) -> int:
    """The number of elements."""
    return raw_array(to_tensor("numel", input)).size


@method
def __len__(self: Tensor) -> int:
    if self.ndim == 0:
        raise TypeError("len() of a 0-d tensor")
    return self.shape[0]


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if self.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    return iter(unbind(self))


@method
def is_contiguous(self: Tensor) -> bool:
    """Whether the elements lie in memory row after row, with no gaps."""
    return layout_of(self).flags.c_contiguous


@overload
def stride(self: Tensor, dim: None = None) -> Shape: ...
@overload
def stride(self: Tensor, dim: int) -> int: ...
@method
def stride(self: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours lie in memory, on each axis or on `dim`."""
    strides = tuple(step // self.dtype.itemsize for step in layout_of(self).strides)
    return strides if dim is None else strides[with_axis("stride", self, dim, IndexError)[1]]


@method
def contiguous(self: Tensor, *, memory_format: Any = None) -> Tensor:
    """The tensor itself if `is_contiguous`, or else a copy that is."""
    if memory_format is not None:
        memory_order("contiguous", memory_format)
    return view_or_copy(self, in_order(self))


def _inferred(operation: str, count: int, given: Shape) -> Shape:
    known = math.prod(size for size in given if size != -1)
    if given.count(-1) > 1:
        raise RuntimeError(f"{operation}: only one dimension can be inferred, but got {given}")
    shape = tuple(count // known if size == -1 and known else size for size in given)
    if min(shape, default=0) < 0 or math.prod(shape) != count:
        raise RuntimeError(f"{operation}: shape {given} is invalid for input of size {count}")
    return shape


@method
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: a view if possible. One size may be -1."""
    input = to_tensor("reshape", input)
    shape = _inferred("reshape", numel(input), to_ints("reshape", sizes, shape))
    return view_or_copy(input, p.reshape(input, param=shape))


@method
def view(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view in another shape, which raises if the strides allow none. One size may be -1."""
    if not can_view(self, shape := _inferred("view", numel(self), to_ints("view", sizes, size))):
        raise RuntimeError(
            f"view: size {shape} is not compatible with the tensor's shape {self.shape} and "
            "strides; use reshape instead"
        )
    return reshape(self, shape)


@method
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """The tensor with the axes from `start_dim` to `end_dim` merged into one."""
    shape = to_tensor("flatten", input).shape
    start, end = (to_axis("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@method
def ravel(input: Tensor) -> Tensor:
    """The elements in a contiguous vector, which is a view if possible."""
    return reshape(contiguous(to_tensor("ravel", input)), -1)


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one axis split into several, of the given `sizes`."""
    input, axis = with_axis("unflatten", input, dim, RuntimeError)
    if not (given := to_ints("unflatten", (sizes,))):
        raise RuntimeError("unflatten: sizes must be non-empty")
    parts = _inferred("unflatten", input.shape[axis], given)
    return p.reshape(input, param=(*input.shape[:axis], *parts, *input.shape[axis + 1 :]))


@axis_method
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """A view without the axes of size 1, or without those among `dim`."""
    input = to_tensor("squeeze", input)
    axes = () if is_empty_list(dim) else to_axes("squeeze", dim, input.ndim)
    shape = tuple(size for axis, size in enumerate(input.shape) if size != 1 or axis not in axes)
    return p.reshape(input, param=shape)


@axis_method
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of size 1 at `dim`."""
    input = to_tensor("unsqueeze", input)
    axis = to_axis("unsqueeze", dim, input.ndim + 1)
    return p.reshape(input, param=(*input.shape[:axis], 1, *input.shape[axis:]))


@method
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the given order."""
    input = to_tensor("permute", input)
    given = to_ints("permute", order, dims)
    axes = tuple(to_axis("permute", dim, input.ndim) for dim in given)
    if sorted(axes) != list(range(input.ndim)):
        raise RuntimeError(f"permute: {given} does not list each of {input.ndim} dimensions once")
    return p.permute(input, param=axes)


@method
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    input = to_tensor("transpose", input)
    first, second = to_axis("transpose", dim0, input.ndim), to_axis("transpose", dim1, input.ndim)
    swapped = {first: second, second: first}
    return p.permute(input, param=tuple([swapped.get(i, i) for i in range(input.ndim)]))


@method
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """A view with two axes swapped, as `transpose` gives."""
    return transpose(input, axis0, axis1)


@method
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with the axes `source` moved to `destination`, and the others in order."""
    input = to_tensor("movedim", input)
    origins, places = (
        [to_axis("movedim", dim, input.ndim) for dim in to_ints("movedim", (dims,))]
        for dims in (source, destination)
    )
    if not len(origins) == len(set(origins)) == len(places) == len(set(places)):
        raise RuntimeError(
            f"movedim: source {source} and destination {destination} must list the same number of "
            "dimensions, none repeated"
        )
    moved = dict(zip(places, origins, strict=True))
    others = (axis for axis in range(input.ndim) if axis not in origins)
    order = [moved[place] if place in moved else next(others) for place in range(input.ndim)]
    return p.permute(input, param=tuple(order))


@method
def t(input: Tensor) -> Tensor:
    """A view of a matrix with rows and columns swapped, or of a vector as it is."""
    if to_tensor("t", input).ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, but the tensor has {input.ndim}")
    return (
        p.permute(to_tensor("t", input), param=(1, 0))
        if input.ndim == 2
        else transpose(input, 0, -1)
    )


@attribute
def T(self: Tensor) -> Tensor:
    """A view with all the axes in reverse order."""
    return permute(self, range(self.ndim)[::-1])


@attribute
def mT(self: Tensor) -> Tensor:
    """A view with the last two axes swapped. Unlike in torch, a 0-dim tensor raises."""
    if self.ndim < 2:
        raise RuntimeError(f"mT: expected a matrix or a batch of them, but got shape {self.shape}")
    return transpose(self, -2, -1)


attribute(t, name="H")
attribute(mT, name="mH")
alias("ndimension", dim)
alias("nelement", numel)
moveaxis, swapdims = alias("moveaxis", movedim), alias("swapdims", transpose)


def broadcast(operation: str, tensor: Tensor, shape: Shape) -> Tensor:
    """`tensor` repeated to `shape`, which is the tensor itself if it has that shape."""
    if shape_of(tensor) == shape:
        return tensor
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(f"{operation}: shape {tensor.shape} cannot be broadcast to {shape}")
    repeats = math.prod(shape) != numel(tensor)
    return (p.expand if repeats else p.reshape)(tensor, param=shape)


@method
def expand(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """A view that repeats axes of size 1 without copying. A size of -1 keeps an axis.

    Unlike in torch, any write through it raises.
    """
    given = to_ints("expand", sizes, size)
    own = (-1,) * (len(given) - self.ndim) + self.shape
    shape = tuple(own[axis] if extent == -1 else extent for axis, extent in enumerate(given))
    result = broadcast("expand", self, to_shape("expand", shape))
    return p.reshape(self, param=shape) if result is self else result


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view that repeats the tensor to the shape `size`, as `expand` gives."""
    return expand(to_tensor("broadcast_to", input), size)


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape that tensors of these shapes broadcast to, in a plain tuple."""
    name = "broadcast_shapes"
    return common_shape(name, *(to_shape(name, (shape,)) for shape in shapes))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, each expanded to the shape that they broadcast to."""
    parts = [to_tensor("broadcast_tensors", part) for part in tensors]
    shape = common_shape("broadcast_tensors", *(part.shape for part in parts))
    return tuple(broadcast("broadcast_tensors", part, shape) for part in parts)


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(self, other.shape)


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of `other`."""
    return view(self, other.shape)


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return reshape(self, other.shape)


def with_axis(
    operation: str, input: Tensor, dim: int, error: type[Exception]
) -> tuple[Tensor, int]:
    input = to_tensor(operation, input)
    if input.ndim == 0:
        raise error(f"{operation}: cannot be applied to a 0-dim tensor")
    return input, to_axis(operation, dim, input.ndim)


def with_an_axis(operation: str, input: Tensor, dim: int) -> tuple[Tensor, int]:
    """For operations that take a 0-dim tensor as a vector of one element."""
    input = to_tensor(operation, input)
    return input if input.ndim else unsqueeze(input, 0), to_axis(operation, dim, input.ndim)


def along(tensor: Tensor, axis: int, part: int | range) -> Tensor:
    """One index or a range of them on one axis, which the caller has checked."""
    window: list[int | range] = list(map(range, tensor.shape))
    window[axis] = part
    return p.window(tensor, param=tuple(window))


def out_of_bounds(operation: str, index: int, axis: int, size: int) -> str:
    return f"{operation}: index {index} is out of bounds for dimension {axis} with size {size}"


@axis_method
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that axis."""
    input, axis = with_axis("select", input, dim, IndexError)
    index, size = to_int("select", index), input.shape[axis]
    if not -size <= index < size:
        raise IndexError(out_of_bounds("select", index, axis, size))
    return along(input, axis, index % size)


@axis_method
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    input, axis = with_axis("narrow", input, dim, RuntimeError)
    start, length, size = to_int("narrow", start), to_int("narrow", length), input.shape[axis]
    if not -size <= start <= size:
        raise IndexError(out_of_bounds("narrow", start, axis, size))
    start += size if start < 0 else 0
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: length {length} from {start} exceeds dimension size {size}")
    return along(input, axis, range(start, start + length))


@axis_method
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that axis."""
    input, axis = with_axis("unbind", input, dim, IndexError)
    return tuple(along(input, axis, index) for index in range(input.shape[axis]))
