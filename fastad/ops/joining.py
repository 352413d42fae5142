"""Putting tensors side by side."""

from collections.abc import Sequence
from itertools import accumulate

from fastad.core.apply import cast
from fastad.core.promotion import result_type
from fastad.core.tensor import Tensor, to_tensor
from fastad.dtypes import promote_types
from fastad.graph import primitives as p
from fastad.graph.tasks import Shape
from fastad.ops.arguments import numpy_keywords, to_axis

__all__ = ["cat", "concat", "concatenate", "stack"]


def _promoted(operation: str, tensors: Sequence[Tensor], if_empty: type[Exception]) -> list[Tensor]:
    if not isinstance(tensors, Sequence):
        raise TypeError(f"{operation}: expected a list or tuple, not {type(tensors).__name__}")
    if not tensors:
        raise if_empty(f"{operation}: expected a non-empty list of tensors")
    parts = [to_tensor(operation, part) for part in tensors]
    dtype = result_type(*parts)
    for part in parts:
        dtype = dtype if part._weak else promote_types(dtype, part._storage.array.dtype)
    return [cast(part, dtype) for part in parts]


def _place(parts: list[Tensor], shape: Shape, axis: int, places: Sequence[int | range]) -> Tensor:
    before, after = tuple(map(range, shape[:axis])), tuple(map(range, shape[axis + 1 :]))
    windows = tuple((*before, place, *after) for place in places)
    return p.assemble(*parts, param=(shape, windows, True))


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = _promoted("cat", tensors, ValueError)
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
    parts = _promoted("stack", tensors, RuntimeError)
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
