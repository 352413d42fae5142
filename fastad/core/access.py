"""What the catalogues may know of a tensor beyond its public attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.mode import mode
from fastad.core.node import Node
from fastad.core.storage import viewed
from fastad.core.tensor import Tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive, window_shape


def dtype_of(tensor: Tensor) -> np.dtype:
    return tensor._storage.array.dtype


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """A plain tuple, which is faster to index and to slice than a `Size`."""
    return tensor._storage.array.shape


def stands_for_number(value: Any) -> bool:
    """Whether `value` is a tensor in place of a Python number, which promotes as one."""
    return isinstance(value, Tensor) and value._weak


def as_number(new: Tensor, is_number: bool) -> Tensor:
    """A tensor that was just made, marked as standing for a Python number or not."""
    new._weak = is_number
    return new


def raw_array(tensor: Tensor) -> Any:
    """The array on either device, which no recording knows to have been read."""
    return tensor._storage.array


def layout_of(tensor: Tensor) -> Any:
    """The array, for its strides and flags. A recording then depends on them."""
    if mode.recorder:
        mode.recorder.reads_layout(tensor._storage, only_if_written=False)
    return tensor._storage.array


def view_or_copy(source: Tensor, result: Tensor) -> Tensor:
    """`result`, which is one or the other by the layout. That shows if either is written to."""
    if mode.recorder:
        mode.recorder.reads_layout(source._storage, result._storage, only_if_written=True)
    return result


def is_view(tensor: Tensor) -> bool:
    return tensor._storage.parent is not None


def writes_to(tensor: Tensor) -> int:
    """A count of the writes to the tensor's memory."""
    return tensor._storage.clock.writes


def are_alike(first: Tensor, second: Tensor) -> bool:
    """Whether a tape that reads one could read the other."""
    return first._storage.is_like(second._storage)


def are_same_slice(first: Tensor, second: Tensor) -> bool:
    ours, theirs = first._storage, second._storage
    same_step = theirs.primitive is ours.primitive is p.window and theirs.param == ours.param
    return same_step and theirs.parent is ours.parent and first._base is second._base


def is_older(tensor: Tensor, serial: int, in_memory: bool = False) -> bool:
    """Whether a tensor, or with `in_memory` what it is a view of, was made before `serial`."""
    return (tensor._storage.lineage()[-1] if in_memory else tensor._storage).serial < serial


def without_history(tensor: Tensor, versioned: bool = True, kind: type[Tensor] = Tensor) -> Tensor:
    """Another tensor over the same memory. Unless `versioned`, autograd overlooks its writes."""
    return wrap(tensor._storage.alias(versioned), None, tensor._weak, kind)


def with_history(tensor: Tensor, node: Node) -> Tensor:
    """Another tensor over the same memory, whose gradient goes to `node`."""
    return wrap(tensor._storage.alias(), node)


def strided_view(
    tensor: Tensor,
    steps: list[tuple[Primitive, Any]],
    select: Callable[[np.ndarray], np.ndarray],
    index: Tensor | None = None,
) -> Tensor:
    """A view that NumPy cannot make by the `steps` of a tape, but does by `select`.

    `select` also gets the leading axes of `vmap`. A step that is not the last is never read, so it
    needs no strides. A `take` has its positions in `index`.
    """
    whole = tensor._storage.whole.array
    examples = whole.shape[: whole.ndim - tensor.ndim]
    for position, (primitive, param) in enumerate(steps, 1):
        if position < len(steps):
            shape = _shape_after(tensor, primitive, param, index)
            array = np.broadcast_to(np.zeros((), whole.dtype), (*examples, *shape))
        else:
            array = viewed(whole, select)
        at = index._storage if index is not None and primitive is p.take else None
        tensor = tensor._viewed_as(tensor._storage.view(primitive, param, array, at))
    return tensor


def _shape_after(tensor: Tensor, primitive: Primitive, param: Any, index: Any) -> tuple[int, ...]:
    if primitive is p.take:
        return (*tensor.shape[:param], len(index), *tensor.shape[param + 1 :])
    return window_shape(param) if primitive is p.window else param
