"""Attention. Long sequences go by blocks of queries, whose weights a gradient computes again."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastad.core.apply import cast, narrowed
from fastad.core.tensor import Tensor, constant, to_tensor
from fastad.graph.primitives import basic as p
from fastad.jit.loops.scans import scan
from fastad.nn.functional.dropping import dropout
from fastad.ops.joining import cat
from fastad.ops.products import checked_product
from fastad.ops.reductions import in_working_dtype
from fastad.ops.views import broadcast

_ATTENTION = "scaled_dot_product_attention"
_MOST_SCORES, _BLOCK = 512 * 512, 64  # of one head at once; the queries in a block
_STRETCHES = 4  # of causal queries. Each leaves out the keys that none of its queries may see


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
    attend to no key gets zeros. Unlike in torch, `is_causal` works beside a mask. On the CPU, its
    memory is linear in the length, in a gradient too.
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
    (length, _), (keys, _) = q.shape[-2:], k.shape[-2:]
    if attn_mask is not None:
        attn_mask = _checked_mask(to_tensor(_ATTENTION, attn_mask), dtype, q, k)
    places = constant(np.arange(length)[:, None]) if is_causal else None
    is_long = length * keys > _MOST_SCORES and length > _BLOCK and keys == v.shape[-2]
    attend = _in_stretches if is_long and not q.is_cuda else _attended
    return cast(attend(k, v, dropout_p, q * scale, attn_mask, places), dtype)


def _attended(
    k: Tensor, v: Tensor, dropout_p: float, q: Tensor, mask: Tensor | None, places: Tensor | None
) -> Tensor:
    """If it is causal, `places` is a column of the queries' positions."""
    scores = checked_product(_ATTENTION, q, k.mT)
    if places is not None:
        scores = p.where(places >= constant(np.arange(k.shape[-2])), scores, -math.inf)
    if mask is not None:
        scores = p.where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + mask
    if scores.shape[-1]:
        peak = scores.detach().amax(-1, True)
        scores = scores - p.where(peak == -math.inf, 0, peak)
    weights = scores.exp()
    total = weights.sum(-1, True)
    # Dividing after the product saves passes over the weights, which are the largest tensor here.
    return checked_product(_ATTENTION, dropout(weights, dropout_p), v) / (total + (total == 0))


def _in_stretches(
    k: Tensor, v: Tensor, dropout_p: float, q: Tensor, mask: Tensor | None, places: Tensor | None
) -> Tensor:
    length, results = q.shape[-2], []
    whole = length - length % _BLOCK
    size = whole if places is None else _BLOCK * math.ceil(whole / _BLOCK / _STRETCHES)
    starts = sorted({*range(0, whole, size), whole} - {length})
    for rows in map(slice, starts, [*starts[1:], length]):
        seen = slice(None if places is None else rows.stop)
        attend = partial(_attended, k[..., seen, :], v[..., seen, :], dropout_p)
        parts = (
            q[..., rows, :],
            None if mask is None else mask[..., rows, seen],
            None if places is None else places[rows],
        )
        results.append(attend(*parts) if rows.start == whole else _in_blocks(attend, parts))
    return cat(results, -2)


def _in_blocks(attend: Callable[..., Tensor], parts: tuple[Tensor | None, ...]) -> Tensor:
    blocks = [x if x is None else x.unflatten(-2, (-1, _BLOCK)).movedim(-3, 0) for x in parts]
    _, results = scan(lambda _, block: (None, attend(*block)), None, blocks, checkpoint=1)
    return results.movedim(0, -3).flatten(-3, -2)


def _with_heads(x: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = x.shape
    if not own or heads % own:
        raise RuntimeError(f"{_ATTENTION}: {own} heads cannot be shared by the query's {heads}")
    repeated = x.unsqueeze(-3).expand(*batch, own, heads // own, length, width)
    return repeated.reshape(*batch, heads, length, width)


def _checked_mask(mask: Tensor, dtype: np.dtype, q: Tensor, k: Tensor) -> Tensor:
    """With an axis for the queries and one for the keys."""
    if mask.dtype not in ("bool", "float32", dtype):
        raise RuntimeError(
            f"{_ATTENTION}: expected an attn_mask of dtype bool or {dtype}, but got {mask.dtype}"
        )
    pairs = q.shape[-2], k.shape[-2]
    batch = checked_product(_ATTENTION, q[..., :0, :], k[..., :0, :].mT).shape[:-2]
    broadcast(_ATTENTION, mask, (*batch, *pairs))  # which raises unless it fits
    return mask.expand(*mask.shape[:-2], *pairs)
