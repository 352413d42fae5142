"""Giving a tensor other memory, another shape or another history, as the same object."""

from collections.abc import Callable

from fastad.common.dtypes import INEXACT
from fastad.core.mode import mode
from fastad.core.node import Leaf
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, to_tensor, wrap


def set_data(tensor: Tensor, value: Tensor) -> None:
    storage, edge = to_tensor("data", value)._storage, tensor._edge()
    if storage.is_alias_of(tensor._storage):  # as after `x.data -= y`
        return
    if storage.levels or tensor._storage.levels:
        raise RuntimeError("data: cannot be assigned under vmap; use copy_")
    shape, dtype = storage.array.shape, storage.array.dtype
    is_alike = edge is None or (shape, dtype) == (edge.shape, edge.dtype)
    if not is_alike and (dtype.kind not in INEXACT or not isinstance(edge, Leaf)):
        raise RuntimeError(
            f"data: a tensor of shape {tensor.shape} and dtype {tensor.dtype} that requires grad "
            f"cannot take data of shape {shape} and dtype {dtype}; detach it first"
        )
    # Only an observer needs to know where the memory came from.
    _rebind(tensor, storage.alias(versioned=False) if mode.observer else Storage(storage.array))
    tensor._node, tensor._base, tensor._weak = edge if is_alike else Leaf(tensor), None, False


def _rebind(tensor: Tensor, storage: Storage) -> None:
    if mode.recorder:
        mode.recorder.rebinds(tensor)
    tensor._storage = storage


def cut_history(tensor: Tensor) -> Tensor:
    if tensor._edge() is not None and tensor._root() is not tensor:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach() instead")
    tensor._hooks = tensor._hooks if tensor.is_leaf else None
    tensor._node = tensor._base = None
    return tensor


def become_view(name: str, tensor: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """Turn a tensor into a view of what it was."""
    edge = tensor._edge()
    if isinstance(edge, Leaf) and mode.grad_enabled:
        raise RuntimeError(
            f"{name}: a leaf tensor that requires grad is being used in an in-place operation"
        )
    if not mode.grad_enabled and edge is not None:
        set_data(tensor, view(tensor))
        return tensor
    after = view(wrap(tensor._storage, edge) if tensor._root() is tensor else tensor)
    _rebind(tensor, after._storage)
    tensor._node, tensor._base, tensor._synced = after._node, after._base, after._storage.version
    return tensor
