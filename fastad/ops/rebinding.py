"""Giving a tensor other memory, another shape or another history, as the same object."""

from collections.abc import Callable
from typing import Any

from fastad.core.mode import mode
from fastad.core.node import Leaf
from fastad.core.storage import Storage
from fastad.core.tensor import Tensor, method, to_tensor, wrap
from fastad.ops import views
from fastad.ops.arguments import named


def _data(self: Tensor) -> Tensor:
    return wrap(self._storage.alias(versioned=False), weak=self._weak)


def _set_data(self: Tensor, value: Tensor) -> None:
    storage, edge = to_tensor("data", value)._storage, self._edge()
    if storage.is_alias_of(self._storage):  # as after `x.data -= y`
        return
    if storage.levels or self._storage.levels:
        raise RuntimeError("data: cannot be assigned under vmap; use copy_")
    shape, dtype = storage.array.shape, storage.array.dtype
    is_alike = edge is None or (shape, dtype) == (edge.shape, edge.dtype)
    if not is_alike and (dtype.kind != "f" or not isinstance(edge, Leaf)):
        raise RuntimeError(
            f"data: a tensor of shape {self.shape} and dtype {self.dtype} that requires grad "
            f"cannot take data of shape {shape} and dtype {dtype}; detach it first"
        )
    # Only a recorder needs to know where the memory came from.
    _rebind(self, storage.alias(versioned=False) if mode.recorder else Storage(storage.array))
    self._node, self._base, self._weak = edge if is_alike else Leaf(self), None, False


def _rebind(tensor: Tensor, storage: Storage) -> None:
    if mode.recorder:
        mode.recorder.rebinds(tensor)
    tensor._storage = storage


Tensor.data = property(_data, _set_data)  # type: ignore[attr-defined]


@method
def detach_(self: Tensor) -> Tensor:
    if self._edge() is not None and self._root() is not self:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach() instead")
    self._hooks = self._hooks if self.is_leaf else None
    self._node = self._base = None
    return self


def _attach_reshaping(view: Callable[..., Tensor]) -> None:
    name = f"{view.__name__}_"

    def reshape_in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        edge = self._edge()
        if isinstance(edge, Leaf) and mode.grad_enabled:
            raise RuntimeError(
                f"{name}: a leaf tensor that requires grad is being used in an in-place operation"
            )
        if not mode.grad_enabled and edge is not None:
            _set_data(self, view(self, *args, **kwargs))
            return self
        # The tensor becomes a view of what it was.
        before = wrap(self._storage, edge) if self._root() is self else self
        after = view(before, *args, **kwargs)
        _rebind(self, after._storage)
        self._node, self._base, self._synced = after._node, after._base, after._storage.version
        return self

    method(named(name, reshape_in_place))


for _view in (views.squeeze, views.unsqueeze, views.t, views.transpose):
    _attach_reshaping(_view)
