"""Activations and layers as functions, as in `torch.nn.functional`."""

import math

from fastad.core.apply import cast
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph import primitives as p
from fastad.ops.elementwise import erf, sigmoid, tanh, where
from fastad.ops.products import checked_product
from fastad.ops.reductions import in_working_dtype, log_softmax, softmax
from fastad.ops.views import broadcast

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


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    x, dtype = in_working_dtype("leaky_relu", input)
    result = where(x > 0, x, x * negative_slope)
    return input.copy_(result) if inplace else cast(result, dtype)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    x, dtype = in_working_dtype("softplus", input)
    if type(beta) is float and beta == 1:
        return cast(where(x > threshold, x, p.softplus(x)), dtype)
    scaled = x * beta
    return cast(where(scaled > threshold, x, p.softplus(scaled) / beta), dtype)


def logsigmoid(input: Tensor) -> Tensor:
    x, dtype = in_working_dtype("logsigmoid", input)
    return cast(-p.softplus(-x), dtype)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    x, dtype = in_working_dtype("silu", input)
    if inplace:
        return input.copy_(silu(x.clone()))
    return cast(sigmoid(x) * x, dtype)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    x, dtype = in_working_dtype("gelu", input)
    if approximate == "none":
        gate = erf(x * math.sqrt(0.5))
    elif approximate == "tanh":
        gate = tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return cast(0.5 * x * (1 + gate), dtype)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = checked_product("linear", input, to_tensor("linear", weight).t())
    if bias is None:
        return product
    bias = to_tensor("linear", bias)
    if bias.dtype is not product.dtype:
        raise RuntimeError(f"linear: expected a bias of dtype {product.dtype}, not {bias.dtype}")
    if bias.shape != product.shape[-1:]:
        bias = broadcast("linear", bias, product.shape)
    return product + bias
