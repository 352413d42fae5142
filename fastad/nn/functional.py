"""Activations and layers as functions, as in `torch.nn.functional`."""

import math

from fastad.core.tensor import Tensor, to_tensor
from fastad.graph import primitives as p
from fastad.ops.elementwise import erf, sigmoid, tanh, where
from fastad.ops.products import matmul
from fastad.ops.reductions import log_softmax, softmax

__all__ = [
    "gelu",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    x = to_tensor("relu", input)
    return x.relu_() if inplace else x.relu()


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    x = to_tensor("leaky_relu", input)
    return where(x > 0, x, x * negative_slope)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    x = to_tensor("softplus", input)
    if type(beta) is float and beta == 1:
        return where(x > threshold, x, p.softplus(x))
    scaled = x * beta
    return where(scaled > threshold, x, p.softplus(scaled) / beta)


def logsigmoid(input: Tensor) -> Tensor:
    return -p.softplus(-to_tensor("logsigmoid", input))


def silu(input: Tensor) -> Tensor:
    return sigmoid(input) * input


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    x = to_tensor("gelu", input)
    if approximate == "none":
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(input, to_tensor("linear", weight).t())
    return product if bias is None else product + bias
