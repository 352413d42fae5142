"""Copies with their elements flipped, rolled or repeated."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastad.common.dtypes import INT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import Dims, to_axes, to_int, to_ints, to_shape, to_sizes
from fastad.ops.joining import cat
from fastad.ops.lookup import integer_index, take_on
from fastad.ops.naming import axis_method
from fastad.ops.views import along, broadcast, with_axis

__all__ = ["meshgrid"]


@method
def flip(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the given axes reversed."""
    input = to_tensor("flip", input)
    given = to_ints("flip", order, dims)
    axes = to_axes("flip", given, input.ndim) if given else ()
    window = tuple(range(n)[:: -1 if i in axes and n else 1] for i, n in enumerate(input.shape))
    return p.clone(p.window(input, param=window), param="C")


@method
def flipud(input: Tensor) -> Tensor:
    """A copy with the first axis reversed."""
    return flip(*with_axis("flipud", input, 0, RuntimeError))


@method
def fliplr(input: Tensor) -> Tensor:
    """A copy with the second axis reversed."""
    if (input := to_tensor("fliplr", input)).ndim < 2:
        raise RuntimeError(f"fliplr: expected at least 2 dimensions, but got shape {input.shape}")
    return flip(input, 1)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned `k` quarter turns, from the first axis in `dims` towards the second."""
    x, turns = to_tensor("rot90", input), to_int("rot90", k) % 4
    if len(dims) != 2 or len(to_axes("rot90", dims, x.ndim)) != 2:
        raise RuntimeError(f"rot90: expected two dimensions of {x.shape}, but got {dims}")
    reversed_axes = [(), dims[:1], dims, dims[1:]][turns]
    return flip(x.transpose(*dims) if turns % 2 else x, reversed_axes)


@method
def __reversed__(self: Tensor) -> Tensor:
    return flip(self, 0)


@method
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """A copy with the elements moved `shifts` places along `dims`, wrapping round the end."""
    x, distances = to_tensor("roll", input), to_ints("roll", (shifts,))
    given = () if dims is None else to_ints("roll", (dims,))
    if len(distances) != max(len(given), 1):
        raise RuntimeError(f"roll: shifts {shifts} and dims {dims} must be of the same length")
    if not given:
        return roll(x.flatten(), distances, 0).reshape(x.shape)
    for distance, dim in zip(distances, given, strict=True):
        x, axis = with_axis("roll", x, dim, IndexError)
        size = x.shape[axis]
        cut = -distance % max(size, 1)
        x = cat([along(x, axis, range(cut, size)), along(x, axis, range(cut))], axis)
    return x


def _repeated(x: Tensor, spaced: Shape, filled: Shape, shape: Shape) -> Tensor:
    """Give `x` axes of size 1, repeat it along those, and merge them with their neighbours."""
    copies = p.expand(p.reshape(x, param=spaced), param=to_shape("repeat", filled))
    return p.reshape(p.clone(copies, param="C"), param=shape)


@method
def repeat(self: Tensor, *sizes: Any, repeats: Sequence[int] | None = None) -> Tensor:
    """The whole tensor, copied the given number of times along each axis, as by NumPy's `tile`."""
    counts = to_sizes("repeat", sizes, repeats)
    if len(counts) < self.ndim:
        raise RuntimeError(f"repeat: {counts} has fewer dimensions than the shape {self.shape}")
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self.shape, strict=True))
    spaced = tuple(extent for _, size in pairs for extent in (1, size))
    return _repeated(self, spaced, sum(pairs, ()), tuple(count * size for count, size in pairs))


@method
def tile(input: Tensor, *sizes: Any, dims: Sequence[int] | None = None) -> Tensor:
    """As `repeat`, but leading axes that are given no count appear once."""
    x, counts = to_tensor("tile", input), to_sizes("tile", sizes, dims)
    return repeat(x, (1,) * (x.ndim - len(counts)) + counts)


@axis_method
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim`, or each element, `repeats` times in a row.

    The total of a tensor of `repeats` decides a shape, so each total has its own tape.
    """
    name = "repeat_interleave"
    x = to_tensor(name, input)
    if repeats is None:
        if x.ndim != 1 or dim is not None:
            raise RuntimeError(f"{name}: without repeats, expected only a vector of counts")
        return cast(_owners(x, len(x), output_size), dtype_of(x))
    x, axis = (x.flatten(), 0) if dim is None else with_axis(name, x, dim, IndexError)
    if isinstance(repeats, Tensor | np.ndarray):
        return take_on(x, axis, _owners(repeats, x.shape[axis], output_size))
    (count,) = to_sizes(name, (to_int(name, repeats),))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if output_size not in (None, size * count):
        raise RuntimeError(f"{name}: output_size is {output_size}, but should be {size * count}")
    spaced, filled = (*before, size, 1, *after), (*before, size, count, *after)
    return _repeated(x, spaced, filled, (*before, size * count, *after))


def _owners(repeats: Tensor, size: int, output_size: int | None) -> Tensor:
    """Each position below `size`, as often as it is to be repeated."""
    name = "repeat_interleave"
    counts = broadcast(name, cast(integer_index(name, repeats), INT64), (size,))
    require(counts >= 0, lambda: RuntimeError(f"{name}: repeats cannot be negative"))
    total = int(counts.sum()) if output_size is None else to_int(name, output_size)
    require(
        p.eq(counts.sum(), total),
        lambda: RuntimeError(f"{name}: output_size is {total}, which is not the total of repeats"),
    )
    zeros, ones = counts.new_zeros(total + 1), counts.new_ones(size)
    endings = p.put_add(zeros, counts.cumsum(0), ones, param=0)
    return along(endings, 0, range(total)).cumsum(0)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """The coordinates of the grid that the vectors span, in a tensor for each of them."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    lines = [to_tensor("meshgrid", line) for line in given]
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if not lines or any(line.ndim > 1 or line.dtype != lines[0].dtype for line in lines):
        raise RuntimeError("meshgrid: expected one or more scalars or vectors, all of one dtype")
    shape = tuple(line.numel() for line in lines)
    grids = [
        broadcast("meshgrid", line.reshape(line.numel(), *[1] * (len(shape) - 1 - axis)), shape)
        for axis, line in enumerate(lines)
    ]
    return tuple(grid.transpose(0, 1) if indexing == "xy" and shape[1:] else grid for grid in grids)
