"""Torch's old wrapper around tensors, which much published code still calls."""

from typing import Any

from fastad.core.tensor import Tensor, to_tensor


class _OfAnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_OfAnyTensor):
    """Torch's old wrapper, which gives a plain leaf `Tensor` over the memory of `data`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        return to_tensor("Variable", data).detach().requires_grad_(requires_grad)
