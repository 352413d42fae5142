"""Activations. At a kink, each takes the derivative that torch takes."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

from fastad.core.access import dtype_of
from fastad.core.apply import cast, narrowed
from fastad.core.read import is_seen_within
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives import basic as p
from fastad.nn.functional.encoding import is_class
from fastad.ops.arguments import to_axis
from fastad.ops.conversion import number_as
from fastad.ops.naming import named
from fastad.ops.random import rand
from fastad.ops.reductions import in_working_dtype, numeric

Activation = Callable[..., Tensor]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activated(operation: str, input: Tensor, inplace: bool, formula: Activation) -> Tensor:
    x = to_tensor(operation, input)
    # The derivative may need the old value, which working in place is about to destroy.
    x, dtype = in_working_dtype(operation, x.clone() if inplace else x)
    return stored(input, cast(formula(x), dtype), inplace)


def stored(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return to_tensor("copy_", input).copy_(result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """The input with its negative elements set to zero."""
    x = to_tensor("relu", input)
    return x.relu_() if inplace else x.relu()


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))` of each element."""
    return to_tensor("sigmoid", input).sigmoid()


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return to_tensor("tanh", input).tanh()


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """The input with its negative elements multiplied by `negative_slope`."""
    return _activated("leaky_relu", input, inplace, lambda x: p.where(x > 0, x, x * negative_slope))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """The input with its negative elements multiplied by `weight`: one slope, or one a channel."""
    x, slopes = narrowed(to_tensor("prelu", input), weight), to_tensor("prelu", weight)
    channels = x.shape[1] if x.ndim > 1 else 1
    if slopes.shape not in ((), (1,), (channels,)) or slopes.dtype is not x.dtype:
        raise RuntimeError(
            f"prelu: expected one {x.dtype} weight, or one for each of {channels} channels, but "
            f"got {slopes.dtype} of shape {slopes.shape}"
        )
    slopes = slopes.reshape(() if slopes.numel() == 1 else (channels, *[1] * (x.ndim - 2)))
    return _activated("prelu", x, False, lambda x: p.where(x > 0, x, x * slopes))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""
    return _activated("elu", input, inplace, lambda x: p.where(x > 0, x, alpha * x.expm1()))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(x, 1.6733)`, whose constants keep activations at mean 0 and variance 1."""
    return _activated("selu", input, inplace, lambda x: _SELU_SCALE * elu(x, _SELU_ALPHA))


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return _activated(
        "celu", input, inplace, lambda x: p.where(x > 0, x, alpha * (x / alpha).expm1())
    )


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds `threshold`."""
    x, dtype = in_working_dtype("softplus", input)
    if type(beta) is float and beta == 1:
        is_smooth = type(threshold) in (int, float) and is_seen_within(x, min(threshold, 20))
        return cast(p.softplus(x) if is_smooth else p.where(x > threshold, x, p.softplus(x)), dtype)
    scaled = x * beta
    return cast(p.where(scaled > threshold, x, p.softplus(scaled) / beta), dtype)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))` of each element, without overflow."""
    return _activated("logsigmoid", input, False, lambda x: -p.softplus(-x))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)` of each element, also called swish."""
    return _activated("silu", input, inplace, lambda x: x.sigmoid() * x)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))` of each element."""
    return _activated("mish", input, inplace, lambda x: p.softplus(x).tanh() * x)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the standard normal cdf at `x`, or times its estimate if `approximate="tanh"`."""
    x, dtype = in_working_dtype("gelu", input)
    if approximate == "none":
        gate = (x * math.sqrt(0.5)).erf()
    elif approximate == "tanh":
        gate = (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()
    else:
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return cast(0.5 * x * (1 + gate), dtype)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of the input along `dim`, times the sigmoid of the second half."""
    x, dtype = in_working_dtype("glu", input)
    axis = to_axis("glu", dim, x.ndim)
    if x.ndim == 0 or x.shape[axis] % 2:
        raise RuntimeError(f"glu: dimension {dim} of the shape {x.shape} cannot be halved")
    values, gates = x.chunk(2, axis)
    return cast(values * gates.sigmoid(), dtype)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + abs(x))` of each element."""
    x = to_tensor("softsign", input)
    return x / (x.abs() + 1)


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)` of each element."""
    x = to_tensor("tanhshrink", input)
    return x - x.tanh()


def _clipped(x: Tensor, low: Any, high: Any) -> Tensor:
    """Unlike `clamp`, this is flat at the bounds themselves."""
    return p.where(x <= low, low, p.where(x >= high, high, x))


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """The input clamped between `min_val` and `max_val`, with no gradient at either bound."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    x = numeric("hardtanh", input)
    if x.dtype == "uint8" and min_val < 0:
        raise RuntimeError(f"hardtanh: uint8 cannot hold the negative limit {min_val}")
    low, high = (number_as("hardtanh", bound, dtype_of(x)) for bound in (min_val, max_val))
    return stored(x, _clipped(x, low, high), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """The input clamped between 0 and 6."""
    return hardtanh(to_tensor("relu6", input), 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`x / 6 + 1 / 2` of each element, clamped between 0 and 1."""
    return _activated("hardsigmoid", input, inplace, lambda x: (_clipped(x, -3, 3) + 3) / 6)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)` of each element."""
    return _activated("hardswish", input, inplace, lambda x: x * hardsigmoid(x))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """The input with the elements that are within `lambd` of zero set to zero."""
    return _activated("hardshrink", input, False, lambda x: p.where(x.abs() <= lambd, 0, x))


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """The input with each element moved `lambd` towards zero, and no further than zero."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but got {lambd}")
    x, dtype = in_working_dtype("softshrink", input)
    return cast(p.where(x.abs() <= lambd, 0, p.where(x > 0, x - lambd, x + lambd)), dtype)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """The input with `value` in place of the elements that are at most `threshold`."""
    x = numeric("threshold", input)
    limit, fill = (number_as("threshold", each, dtype_of(x)) for each in (threshold, value))
    return stored(x, p.where(x <= limit, fill, x), inplace)


def _in_place(function: Any) -> Activation:

    @functools.wraps(function)
    def in_place(*args: Any, **kwargs: Any) -> Tensor:
        return function(*args, **kwargs, inplace=True)

    *parameters, _ = inspect.signature(function).parameters.values()
    vars(in_place)["__signature__"] = inspect.Signature(parameters, return_annotation=Tensor)
    doc = f"`{function.__name__}` in place: overwrites `input` and returns it."
    return named(f"{function.__name__}_", in_place, doc)


celu_, elu_, relu_, selu_ = map(_in_place, (celu, elu, relu, selu))
hardtanh_, leaky_relu_, threshold_ = map(_in_place, (hardtanh, leaky_relu, threshold))


def _along_dim(operation: str, formula: Activation, doc: str) -> Activation:
    def normalised(
        input: Tensor,
        dim: int | None = None,
        _stacklevel: int = 3,
        dtype: Any = None,
        *,
        axis: int | None = None,
    ) -> Tensor:
        if dim is not None and axis is not None:
            raise TypeError(f"{operation}: got both dim= and axis=")
        x = to_tensor(operation, input)
        if (dim := axis if dim is None else dim) is None:
            message = f"{operation}: an implicit choice of dimension is deprecated; pass dim="
            warnings.warn(message, stacklevel=_stacklevel - 1)  # torch warns from one call deeper
            dim = 0 if x.ndim in (0, 1, 3) else 1
        return formula(x, dim, dtype)

    return named(operation, normalised, doc)


softmax = _along_dim("softmax", Tensor.softmax, "`exp(input)`, scaled to sum to 1 along `dim`.")
softmin = _along_dim("softmin", lambda x, *rest: (-x).softmax(*rest), "The `softmax` of `-input`.")
log_softmax = _along_dim("log_softmax", Tensor.log_softmax, "The logarithm of `softmax`.")


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class: the softmax of `logits` plus Gumbel noise, over `tau`.

    With `hard` the draw is one-hot, and has the gradient of the soft one.
    """
    if eps != 1e-10:
        warnings.warn("gumbel_softmax: eps is deprecated and has no effect", stacklevel=2)
    x, dtype = in_working_dtype("gumbel_softmax", logits)
    # A draw of exactly zero would be infinitely unlikely noise.
    noise = -(-rand(x.shape, dtype=x.dtype, device=x.device).clamp(min=2.0**-64).log()).log()
    soft = ((x + noise) / tau).softmax(dim)
    if not hard:
        return cast(soft, dtype)
    axis = to_axis("gumbel_softmax", dim, x.ndim)
    chosen = is_class(soft.argmax(axis), x.shape[axis], axis)
    return cast(chosen + (soft - soft.detach()), dtype)
