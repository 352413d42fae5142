"""Attention with several heads."""

import math
from typing import Any

from fastad.core.tensor import Tensor, to_tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.modules.dropout import check_probability
from fastad.nn.modules.linear import Linear
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.creation import empty
from fastad.ops.joining import cat

_NAME = "MultiheadAttention"


class MultiheadAttention(Module):
    """Attention in `num_heads` heads, between learned projections of its inputs and its output."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"{_NAME}: {embed_dim=} and {num_heads=} must be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"{_NAME}: {embed_dim=} must be divisible by {num_heads=}")
        check_probability(self, dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        are_alike = self.kdim == self.vdim == embed_dim
        for name, is_present, shape in (
            ("in_proj_weight", are_alike, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not are_alike, (embed_dim, embed_dim)),
            ("k_proj_weight", not are_alike, (embed_dim, self.kdim)),
            ("v_proj_weight", not are_alike, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            parameter = Parameter(empty(shape, device=device, dtype=dtype)) if is_present else None
            self.register_parameter(name, parameter)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        """The attended values, and the attention's weights, or None without `need_weights`.

        A mask is added to the scores, or is True where attending is not allowed. `is_causal` needs
        an `attn_mask`, which unlike in torch is always applied as it is.
        """
        if is_causal and attn_mask is None:
            raise RuntimeError(f"{_NAME}: is_causal describes attn_mask, so that must be given too")
        inputs = [to_tensor(_NAME, each) for each in (query, key, value)]
        is_batched = inputs[0].ndim == 3
        q, k, v = self._projected(self._batch_first(inputs))
        mask = self._mask(attn_mask, key_padding_mask, q, k.shape[1], is_batched)
        k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
        q, k, v = map(self._heads, (q, k, v))
        if mask is not None and mask.shape[-1] < k.shape[-2]:
            mask = F.pad(mask, (0, k.shape[-2] - mask.shape[-1]))
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q / math.sqrt(self.head_dim)) @ k.mT
            weights = F.dropout(_shares(scores, mask), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        joined = mixed.transpose(1, 2).flatten(2)
        output = F.linear(joined, self.out_proj.weight, self.out_proj.bias)
        if not is_batched:
            return output[0], None if weights is None else weights[0]
        return output if self.batch_first else output.transpose(0, 1).contiguous(), weights

    def _batch_first(self, inputs: list[Tensor]) -> list[Tensor]:
        if (ndims := {each.ndim for each in inputs}) in ({2}, {3}):
            if ndims == {2}:
                q, k, v = (each.unsqueeze(0) for each in inputs)
            else:
                q, k, v = (each if self.batch_first else each.transpose(0, 1) for each in inputs)
            widths = q.shape[2], k.shape[2], v.shape[2]
            are_paired = len(q) == len(k) and k.shape[:2] == v.shape[:2]
            if are_paired and widths == (self.embed_dim, self.kdim, self.vdim):
                return [q, k, v]
        raise AssertionError(
            f"{_NAME}: expected a 2D or 3D query, key and value with one batch size, a value for "
            f"each key, and {self.embed_dim}, {self.kdim} and {self.vdim} features, but got shapes "
            + ", ".join(str(each.shape) for each in inputs)
        )

    def _projected(self, inputs: list[Tensor]) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(F.linear, inputs, weights, biases))

    def _extended(self, sequence: Tensor, learned: Tensor | None) -> Tensor:
        """Keys or values, with the learned one and the zero one that may follow them."""
        shape = len(sequence), 1, self.embed_dim
        extras = [] if learned is None else [learned.expand(shape)]
        extras += [sequence.new_zeros(shape)] if self.add_zero_attn else []
        return cat([sequence, *extras], 1) if extras else sequence

    def _heads(self, sequence: Tensor) -> Tensor:
        return sequence.reshape(*sequence.shape[:2], self.num_heads, self.head_dim).transpose(1, 2)

    def _mask(
        self, attention: Any, padding: Any, q: Tensor, keys: int, is_batched: bool
    ) -> Tensor | None:
        """Both masks as one term, which broadcasts to (batch, heads, queries, keys)."""
        (batch, queries, _), heads = q.shape, self.num_heads
        if attention is not None:
            shapes = (queries, keys), (batch * heads, queries, keys)
            attention = _additive("attn_mask", attention, q, RuntimeError, *shapes)
            if attention.ndim == 3:
                attention = attention.reshape(batch, heads, queries, keys)
        if padding is None:
            return attention
        shape = (batch, keys) if is_batched else (keys,)
        padding = _additive("key_padding_mask", padding, q, AssertionError, shape)
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if attention is None else attention + padding


def _shares(scores: Tensor, mask: Tensor | None) -> Tensor:
    """A query that may attend to no key gets zeros, as it does if the weights are not wanted."""
    if mask is None:
        return scores.softmax(-1)
    is_empty = (mask == -math.inf).all(-1, True)
    return (scores + mask.masked_fill(is_empty, 0)).softmax(-1) * ~is_empty


def _additive(name: str, mask: Any, like: Tensor, error: type[Exception], *shapes: Any) -> Tensor:
    mask = to_tensor(_NAME, mask)
    if mask.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise error(f"{_NAME}: {name} must have shape {expected}, not {mask.shape}")
    if mask.is_floating_point():
        return mask.to(like.dtype)
    if mask.dtype != "bool":
        raise AssertionError(f"{_NAME}: {name} must be bool or floating point, not {mask.dtype}")
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)
