"""Modules that normalise each example by itself."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.functional.arguments import Sizes
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.arguments import to_shape
from fastad.ops.creation import ones, zeros


class Normalizing(Module):
    """Perhaps scales the result by a `weight`, and then perhaps shifts it by a `bias`."""

    def __init__(self, shape: Sizes, scales: bool, shifts: bool, device: Any, dtype: Any) -> None:
        super().__init__()
        weight, bias = (
            Parameter(make(shape, device=device, dtype=dtype)) for make in (ones, zeros)
        )
        self.register_parameter("weight", weight if scales else None)
        self.register_parameter("bias", bias if scales and shifts else None)

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros, where the layer has them."""
        if self.weight is not None:
            init.ones_(self.weight)
        if getattr(self, "bias", None) is not None:
            init.zeros_(self.bias)


class LayerNorm(Normalizing):
    """A layer that standardises over the last axes `normalized_shape`, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = to_shape(type(self).__name__, (normalized_shape,))
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        """The input standardised over its last axes, times `weight`, plus `bias`."""
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, "
            f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        )


class RMSNorm(Normalizing):
    """A layer that divides by the root mean square over the last axes, and then scales."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = to_shape(type(self).__name__, (normalized_shape,))
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        del self.bias

    def forward(self, x: Tensor) -> Tensor:
        """`x` over its root mean square on the axes `normalized_shape`, times `weight`."""
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        shape = self.normalized_shape
        return f"{shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(Normalizing):
    """A layer that standardises each sample's channels in `num_groups`, then scales and shifts."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels=} must be divisible by {num_groups=}")
        super().__init__(num_channels, affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine

    def forward(self, input: Tensor) -> Tensor:
        """The input standardised in each group of channels, times `weight`, plus `bias`."""
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}, "
            f"bias={self.bias is not None}"
        )
