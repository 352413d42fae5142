"""Layers that are matrix products: linear and bilinear maps."""

from fastad.core.recipes import with_recipes
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.products import checked_product, in_one_dtype
from fastad.ops.views import broadcast


@with_recipes
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for a weight of (outputs, inputs)."""
    product = checked_product("linear", input, to_tensor("linear", weight).t())
    return _with_bias("linear", product, bias)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` of each pair of vectors, for each output `k`."""
    a, b, w = (to_tensor("bilinear", each) for each in (input1, input2, weight))
    if w.ndim != 3 or a.shape[:-1] != b.shape[:-1] or a.shape[-1:] + b.shape[-1:] != w.shape[1:]:
        raise RuntimeError(
            f"bilinear: inputs of shapes {a.shape} and {b.shape} do not fit a weight of {w.shape}"
        )
    halfway = checked_product("bilinear", a, w.transpose(0, 1).flatten(1))
    halfway, b = in_one_dtype("bilinear", halfway.unflatten(-1, w.shape[::2]), b)
    return _with_bias("bilinear", (halfway * b.unsqueeze(-2)).sum(-1, dtype=b.dtype), bias)


def _with_bias(operation: str, product: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return product
    bias = to_tensor(operation, bias)
    if bias.dtype is not product.dtype:
        raise RuntimeError(
            f"{operation}: expected a bias of dtype {product.dtype}, not {bias.dtype}"
        )
    if bias.shape != product.shape[-1:]:
        bias = broadcast(operation, bias, product.shape)
    return product + bias
