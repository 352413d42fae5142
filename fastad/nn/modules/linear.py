"""Affine layers."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.creation import empty


class Identity(Module):
    """A layer that does nothing. It is built from any arguments, so it can replace another."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        """The input itself."""
        return input


class Weighted(Module):
    """A weight, and a bias for so many `outputs` unless that is None."""

    def __init__(
        self, shape: tuple[int, ...], outputs: int | None, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        bias = None if outputs is None else Parameter(self.weight.new_empty(outputs))
        self.register_parameter("bias", bias)

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew, uniformly within `1 / sqrt(fan_in)` of zero."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Weighted):
    """A layer that maps the last axis from `in_features` to `out_features`, and adds a bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """`input @ weight.T + bias`."""
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}"
        )
