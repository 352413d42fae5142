"""A module for each activation in `nn.functional`."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn.modules.declared import Declared
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.creation import empty

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh",
    "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid",
    "Softmax", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class Sigmoid(Declared, calls="sigmoid"): ...


class LogSigmoid(Declared, calls="logsigmoid"): ...


class Tanh(Declared, calls="tanh"): ...


class Tanhshrink(Declared, calls="tanhshrink"): ...


class Softsign(Declared, calls="softsign"): ...


class _InPlace(Declared):
    inplace: bool = False


class ReLU(_InPlace, calls="relu"): ...


class ReLU6(_InPlace, calls="relu6"): ...


class SELU(_InPlace, calls="selu"): ...


class SiLU(_InPlace, calls="silu"): ...


class Mish(_InPlace, calls="mish"): ...


class Hardsigmoid(_InPlace, calls="hardsigmoid", shows=""): ...


class Hardswish(_InPlace, calls="hardswish", shows=""): ...


class _Exponential(Declared):
    alpha: float = 1.0
    inplace: bool = False


class ELU(_Exponential, calls="elu"): ...


class CELU(_Exponential, calls="celu"): ...


class _Shrink(Declared, shows="{lambd}"):
    lambd: float = 0.5


class Hardshrink(_Shrink, calls="hardshrink"): ...


class Softshrink(_Shrink, calls="softshrink"): ...


class _AlongAxis(Declared):
    dim: int | None = None


class Softmax(_AlongAxis, calls="softmax"): ...


class Softmin(_AlongAxis, calls="softmin"): ...


class LogSoftmax(_AlongAxis, calls="log_softmax"): ...


class GLU(Declared, calls="glu"):
    dim: int = -1


class GELU(Declared, calls="gelu"):
    approximate: str = "none"


class LeakyReLU(Declared, calls="leaky_relu"):
    negative_slope: float = 0.01
    inplace: bool = False


class Softplus(Declared, calls="softplus"):
    beta: float = 1.0
    threshold: float = 20.0


class Hardtanh(Declared, calls="hardtanh"):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def _keep(self, options: dict[str, Any]) -> None:
        super()._keep(options)
        if self.max_val <= self.min_val:
            raise AssertionError(f"Hardtanh: max_val must exceed min_val, but got {self}")


class Threshold(Declared, calls="threshold"):
    threshold: float
    value: float
    inplace: bool = False


class PReLU(Module):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
