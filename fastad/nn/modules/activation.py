"""A module for each activation in `nn.functional`."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn.modules.declared import Declared, with_options
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.creation import empty


class Sigmoid(Declared, calls="sigmoid"):
    """A layer that gives `1 / (1 + exp(-x))` of each element."""


class LogSigmoid(Declared, calls="logsigmoid"):
    """A layer that gives `log(sigmoid(x))` of each element, without overflow."""


class Tanh(Declared, calls="tanh"):
    """A layer that gives the hyperbolic tangent of each element."""


class Tanhshrink(Declared, calls="tanhshrink"):
    """A layer that gives `x - tanh(x)` of each element."""


class Softsign(Declared, calls="softsign"):
    """A layer that gives `x / (1 + abs(x))` of each element."""


@with_options
class _InPlace(Declared):
    inplace: bool = False


class ReLU(_InPlace, calls="relu"):
    """A layer that sets negative elements to zero."""


class ReLU6(_InPlace, calls="relu6"):
    """A layer that clamps its input between 0 and 6. Unlike torch's, it is not a `Hardtanh`."""


class SELU(_InPlace, calls="selu"):
    """A layer that gives `1.0507 * elu(x, 1.6733)`, for self-normalising networks."""


class SiLU(_InPlace, calls="silu"):
    """A layer that gives `x * sigmoid(x)` of each element, also called swish."""


class Mish(_InPlace, calls="mish"):
    """A layer that gives `x * tanh(softplus(x))` of each element."""


class Hardsigmoid(_InPlace, calls="hardsigmoid", shows=""):
    """A layer that gives `x / 6 + 1 / 2`, clamped between 0 and 1."""


class Hardswish(_InPlace, calls="hardswish", shows=""):
    """A layer that gives `x * hardsigmoid(x)` of each element."""


@with_options
class _Exponential(Declared):
    alpha: float = 1.0
    inplace: bool = False


class ELU(_Exponential, calls="elu"):
    """A layer that keeps a positive `x`, and otherwise gives `alpha * (exp(x) - 1)`."""


class CELU(_Exponential, calls="celu"):
    """A layer that keeps a positive `x`, and otherwise gives `alpha * (exp(x / alpha) - 1)`."""


@with_options
class _Shrink(Declared, shows="{lambd}"):
    lambd: float = 0.5


class Hardshrink(_Shrink, calls="hardshrink"):
    """A layer that zeroes the elements within `lambd` of zero."""


class Softshrink(_Shrink, calls="softshrink"):
    """A layer that moves each element `lambd` towards zero, and no further than zero."""


@with_options
class _AlongAxis(Declared):
    dim: int | None = None


class Softmax(_AlongAxis, calls="softmax"):
    """A layer that gives `exp(x)`, scaled to sum to 1 along `dim`."""


class Softmin(_AlongAxis, calls="softmin"):
    """A layer that gives the softmax of `-x` along `dim`."""


class LogSoftmax(_AlongAxis, calls="log_softmax"):
    """A layer that gives the logarithm of the softmax along `dim`, without overflow."""


@with_options
class GLU(Declared, calls="glu"):
    """A layer that multiplies the first half along `dim` by the sigmoid of the second half."""

    dim: int = -1


@with_options
class GELU(Declared, calls="gelu"):
    """A layer that gives `x` times the standard normal cdf at `x`, or its "tanh" estimate."""

    approximate: str = "none"


@with_options
class LeakyReLU(Declared, calls="leaky_relu"):
    """A layer that multiplies negative elements by `negative_slope`."""

    negative_slope: float = 0.01
    inplace: bool = False


@with_options
class Softplus(Declared, calls="softplus"):
    """A layer that gives `log(1 + exp(beta * x)) / beta`, or `x` once `beta * x > threshold`."""

    beta: float = 1.0
    threshold: float = 20.0


@with_options
class Hardtanh(Declared, calls="hardtanh"):
    """A layer that clamps between `min_val` and `max_val`. It lacks their older names."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def _keep(self, options: dict[str, Any]) -> None:
        super()._keep(options)
        if self.max_val <= self.min_val:
            raise AssertionError(f"Hardtanh: max_val must exceed min_val, but got {self}")


@with_options
class Threshold(Declared, calls="threshold"):
    """A layer that puts `value` in place of the elements that are at most `threshold`."""

    threshold: float
    value: float
    inplace: bool = False


class PReLU(Module):
    """A layer that multiplies negative elements by a learned slope: one, or one a channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        """The input with its negative elements multiplied by `weight`."""
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
