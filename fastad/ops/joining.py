"""Putting tensors side by side, and cutting them apart."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, overload

import numpy as np

from fastad.common.dtypes import promote_types
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import cast
from fastad.core.promotion import result_type
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import to_axis, to_int, to_ints, to_sizes
from fastad.ops.naming import axis_method, named, numpy_keywords
from fastad.ops.views import along, with_axis

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "cat", "column_stack", "concat", "concatenate",
    "dstack", "hstack", "split", "stack", "vstack",
]  # fmt: skip


def in_common_dtype(
    operation: str, tensors: Sequence[Tensor], if_empty: type[Exception]
) -> list[Tensor]:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"{operation}: expected a list or tuple, not {type(tensors).__name__}")
    if not tensors:
        raise if_empty(f"{operation}: expected a non-empty list of tensors")
    parts = [to_tensor(operation, part) for part in tensors]
    dtype = result_type(*parts)
    for part in parts:
        dtype = dtype if stands_for_number(part) else promote_types(dtype, dtype_of(part))
    return [cast(part, dtype) for part in parts]


def _place(parts: list[Tensor], shape: Shape, axis: int, places: Sequence[int | range]) -> Tensor:
    before, after = tuple(map(range, shape[:axis])), tuple(map(range, shape[axis + 1 :]))
    windows = tuple((*before, place, *after) for place in places)
    return p.assemble(*parts, param=(shape, windows, True))


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors joined end to end along an axis that they have."""
    parts = in_common_dtype("cat", tensors, ValueError)
    if any(part.ndim == 0 for part in parts):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated; use stack")
    first = next((part.shape for part in parts if part.shape != (0,)), (0,))
    axis = to_axis("cat", dim, len(first))
    before, after = first[:axis], first[axis + 1 :]
    # As in torch, an empty vector fits beside anything.
    parts = [part.reshape(*before, 0, *after) if part.shape == (0,) else part for part in parts]
    for position, part in enumerate(parts):
        if (part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (len(first), before, after):
            raise RuntimeError(
                f"cat: sizes must match except in dimension {axis}, but tensor {position} has "
                f"shape {part.shape} beside {first}"
            )
    ends = list(accumulate(part.shape[axis] for part in parts))
    return _place(parts, (*before, ends[-1], *after), axis, list(map(range, [0, *ends], ends)))


@numpy_keywords
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    parts = in_common_dtype("stack", tensors, RuntimeError)
    first = parts[0].shape
    axis = to_axis("stack", dim, len(first) + 1)
    for position, part in enumerate(parts):
        if part.shape != first:
            raise RuntimeError(
                f"stack: tensors must be of equal size, but tensor {position} has shape "
                f"{part.shape} beside {first}"
            )
    return _place(parts, (*first[:axis], len(parts), *first[axis:]), axis, range(len(parts)))


concat = concatenate = cat


def _at_least(name: str, shapes: Callable[[Shape], list[Shape]]) -> Callable[..., Any]:
    """`shapes` gives the new shape of a tensor with no axes, with one, and so on."""

    def widened(given: Tensor) -> Tensor:
        x = to_tensor(name, given)
        choices = shapes(x.shape)
        return p.reshape(x, param=choices[x.ndim]) if x.ndim < len(choices) else x

    @overload
    def at_least(tensor: Tensor, /) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def at_least(*tensors: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]: ...
    def at_least(*tensors: Any) -> Any:
        given = tensors[0] if len(tensors) == 1 else tensors
        return tuple(map(widened, given)) if isinstance(given, Sequence) else widened(given)

    return named(name, at_least, f"Each tensor, with axes of size 1 added until it is {name[-2:]}.")


atleast_1d = _at_least("atleast_1d", lambda shape: [(1,)])
atleast_2d = _at_least("atleast_2d", lambda shape: [(1, 1), (1, *shape)])
atleast_3d = _at_least("atleast_3d", lambda shape: [(1, 1, 1), (1, *shape, 1), (*shape, 1)])


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their second axis, or their first if they are vectors."""
    parts = atleast_1d(in_common_dtype("hstack", tensors, RuntimeError))
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their first axis, with vectors taken as rows."""
    return cat(atleast_2d(in_common_dtype("vstack", tensors, RuntimeError)))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their third axis, after `atleast_3d`."""
    return cat(atleast_3d(in_common_dtype("dstack", tensors, RuntimeError)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their second axis, with vectors taken as columns."""
    parts = in_common_dtype("column_stack", tensors, RuntimeError)
    return cat([part if part.ndim > 1 else part.reshape(part.numel(), 1) for part in parts], 1)


@numpy_keywords
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts, of one size or of each size in a list."""
    tensor, axis = with_axis("split", tensor, dim, RuntimeError)
    size, sections = tensor.shape[axis], to_sizes("split", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, Sequence) and (step := sections[0]):
        sections = tuple(min(step, size - start) for start in range(0, max(size, 1), step))
    if sum(sections) != size:
        raise RuntimeError(f"split: sizes {sections} do not add up to the dimension's {size}")
    ends = list(accumulate(sections))
    return tuple(along(tensor, axis, part) for part in map(range, [0, *ends], ends))


def _split_self(self: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts, of one size or of each size in a list."""
    return split(self, split_size, dim)


axis_method(named("split", _split_self))


@axis_method
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` consecutive parts, all but the last of one size."""
    input, axis = with_axis("chunk", input, dim, RuntimeError)
    if to_int("chunk", chunks) <= 0:
        raise RuntimeError(f"chunk: expected a positive number of chunks, but got {chunks}")
    return split(input, -(-input.shape[axis] // chunks) or [0] * chunks, axis)


@axis_method
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the parts between given indices, or of so many nearly equal parts."""
    input, axis = with_axis("tensor_split", input, dim, RuntimeError)
    size, cuts = input.shape[axis], indices_or_sections
    if isinstance(cuts, Sequence) or np.ndim(cuts):
        ends = to_ints("tensor_split", (cuts if isinstance(cuts, Sequence) else cuts.tolist(),))
    elif (sections := to_int("tensor_split", cuts)) > 0:
        ends = tuple(i * (size // sections) + min(i, size % sections) for i in range(1, sections))
    else:
        raise RuntimeError(f"tensor_split: expected a positive number of sections, not {sections}")
    parts = map(slice, (0, *ends), (*ends, size))
    return tuple(along(input, axis, range(size)[part]) for part in parts)


@axis_method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive parts, of each size in a list."""
    return split(input, list(split_sizes), dim)


def _split_evenly(operation: str, input: Tensor, cuts: Any, axis: int) -> tuple[Tensor, ...]:
    if (x := to_tensor(operation, input)).ndim <= axis:
        raise RuntimeError(f"{operation}: expected more than {axis} dimensions, but got {x.shape}")
    if not isinstance(cuts, Sequence) and (to_int(operation, cuts) <= 0 or x.shape[axis] % cuts):
        raise RuntimeError(f"{operation}: a size of {x.shape[axis]} is not divisible by {cuts}")
    return tensor_split(x, cuts, axis)


@method
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """As `tensor_split` on the second axis, or a vector's first. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, int(np.ndim(input) > 1))


@method
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """As `tensor_split` on the first of at least two axes. Sections must be equal."""
    if np.ndim(input) < 2:
        raise RuntimeError(f"vsplit: expected at least 2 dimensions, but got {np.shape(input)}")
    return _split_evenly("vsplit", input, indices_or_sections, 0)


@method
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """As `tensor_split` on the third axis. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)
