"""Layers that are matrix products: linear maps and attention."""

import math

import numpy as np

from fastad.core.apply import cast, narrowed
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.nn.functional.dropping import dropout
from fastad.ops.products import checked_product, in_one_dtype
from fastad.ops.reductions import in_working_dtype
from fastad.ops.views import broadcast

_ATTENTION = "scaled_dot_product_attention"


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


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, by default with a scale of `1 / sqrt(width)`.

    `attn_mask` is added to the scores, or is True where attending is allowed. A query that may
    attend to no key gets zeros. Unlike in torch, `is_causal` works beside a mask.
    """
    given = [to_tensor(_ATTENTION, each) for each in (query, key, value)]
    narrowest = min(given, key=Tensor.element_size)
    operands = (in_working_dtype(_ATTENTION, narrowed(each, narrowest)) for each in given)
    (q, dtype), (k, key_dtype), (v, value_dtype) = operands
    if not dtype == key_dtype == value_dtype:
        raise RuntimeError(
            f"{_ATTENTION}: expected one dtype, but got {dtype}, {key_dtype} and {value_dtype}"
        )
    if min(q.ndim, k.ndim, v.ndim) < 2 + enable_gqa:
        raise RuntimeError(
            f"{_ATTENTION}: expected at least {2 + enable_gqa} dimensions, but got shapes "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    if enable_gqa:
        k, v = _with_heads(k, q.shape[-3]), _with_heads(v, q.shape[-3])
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
    scores = checked_product(_ATTENTION, q * scale, k.mT)
    if is_causal:
        scores = p.where(constant(np.tri(*scores.shape[-2:], dtype=bool)), scores, -math.inf)
    if attn_mask is not None:
        scores = _masked(scores, to_tensor(_ATTENTION, attn_mask), dtype)
    if scores.shape[-1]:
        peak = scores.detach().amax(-1, True)
        scores = scores - p.where(peak == -math.inf, 0, peak)
    weights = scores.exp()
    total = weights.sum(-1, True)
    # Dividing after the product saves passes over the weights, which are the largest tensor here.
    mixed = checked_product(_ATTENTION, dropout(weights, dropout_p), v)
    return cast(mixed / (total + (total == 0)), dtype)


def _with_heads(x: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = x.shape
    if not own or heads % own:
        raise RuntimeError(f"{_ATTENTION}: {own} heads cannot be shared by the query's {heads}")
    repeated = x.unsqueeze(-3).expand(*batch, own, heads // own, length, width)
    return repeated.reshape(*batch, heads, length, width)


def _masked(scores: Tensor, mask: Tensor, dtype: np.dtype) -> Tensor:
    if mask.dtype not in ("bool", "float32", dtype):
        raise RuntimeError(
            f"{_ATTENTION}: expected an attn_mask of dtype bool or {dtype}, but got {mask.dtype}"
        )
    mask = broadcast(_ATTENTION, mask, scores.shape)
    return p.where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + mask
