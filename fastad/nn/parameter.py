"""The kinds of tensor that a module registers when they are assigned as its attributes."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastad.core.access import without_history
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.creation import empty

__all__ = ["Buffer", "Parameter"]


class Parameter(Tensor):
    """A leaf over the memory of `data`, which a module registers when it is assigned to one.

    As in torch, its copies and pickles have no `.grad`.
    """

    def __new__(cls, data: Tensor | np.ndarray | None = None, requires_grad: bool = True) -> Self:
        return _over(cls, data).requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass may have a `__new__` that takes anything.
        remake = Parameter if type(self) is Parameter else partial(Parameter.__new__, type(self))
        return remake, (self.detach(), self.requires_grad), vars(self) or None

    def __copy__(self) -> "Parameter":
        return _rebuild(type(self), self, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Parameter":
        return _rebuild(type(self), self.detach().clone(), self.requires_grad)


class Buffer(Tensor):
    """A tensor that a module registers as a buffer when it is assigned to one.

    Unlike torch's, it is a subclass of `Tensor`.
    """

    persistent: bool

    def __new__(cls, data: Tensor | np.ndarray | None = None, *, persistent: bool = True) -> Any:
        buffer = _over(cls, data)
        buffer.persistent = persistent
        return buffer.requires_grad_(getattr(data, "requires_grad", False))


def _over(kind: type[Tensor], data: Tensor | np.ndarray | None) -> Any:
    tensor: Any = without_history(empty(0), kind=kind)
    if data is not None:
        tensor.data = to_tensor(kind.__name__, data)
    return tensor


def _rebuild(kind: type[Parameter], data: Tensor, requires_grad: bool) -> Parameter:
    return Parameter.__new__(kind, data, requires_grad)
