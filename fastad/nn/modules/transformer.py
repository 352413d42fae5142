"""The transformer of "Attention Is All You Need", and its parts."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

from fastad.core.tensor import Tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.modules.attention import MultiheadAttention
from fastad.nn.modules.container import ModuleList
from fastad.nn.modules.dropout import Dropout
from fastad.nn.modules.linear import Linear
from fastad.nn.modules.module import Module
from fastad.nn.modules.normalization import LayerNorm
from fastad.ops.creation import full

Mask = Tensor | None
Block = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Block] = {"relu": F.relu, "gelu": F.gelu}


def _attending(
    attention: Module, memory: Tensor | None, mask: Mask, padding: Mask, is_causal: bool
) -> Block:
    """Attention to `memory`, or else to the block's own input."""

    def block(x: Tensor) -> Tensor:
        keys = x if memory is None else memory
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
        return attention(x, keys, keys, need_weights=False, **masks)[0]

    return block


class _Layer(Module):
    """Residual blocks, numbered from 1: one for each attention, and then a feed-forward one."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise RuntimeError(
                f"{type(self).__name__}: the activation must be 'relu', 'gelu' or a function, not "
                f"{activation!r}"
            )
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(
                name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        numbers = range(1, len(self._attentions) + 2)
        for number in numbers:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **shared))
        for number in numbers:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _through(self, x: Tensor, *attentions: Block) -> Tensor:
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = self._modules[f"norm{number}"], self._modules[f"dropout{number}"]
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x


class TransformerEncoderLayer(_Layer):
    """Self-attention and then a feed-forward block, each with a residual and a layer norm."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:
        """`src` after both blocks. The masks are those of `MultiheadAttention`."""
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._through(src, own)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to a memory and a feed-forward block, each residual and normed."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """`tgt` after the three blocks. The masks are those of `MultiheadAttention`."""
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        across = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._through(tgt, own, across)


class _Stack(Module):
    """Copies of one layer in turn, and then perhaps a normalisation."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """A stack of `num_layers` copies of `encoder_layer`, and then any `norm`.

    `enable_nested_tensor` and `mask_check` change nothing, so `eval()` computes padded positions as
    training does, where torch may zero them.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """`src` after every layer, each of which gets the same masks."""
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """A stack of `num_layers` copies of `decoder_layer`, and then any `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """`tgt` after every layer, each of which gets the memory and masks that follow it."""
        return self._through(tgt, *args, **kwargs)


class Transformer(Module):
    """A `TransformerEncoder`, and a `TransformerDecoder` that attends to its output."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def stacked(kind: type[_Stack], layer: type[_Layer], count: int) -> Module:
            sizes, order = (d_model, nhead, dim_feedforward), (batch_first, norm_first)
            first = layer(*sizes, dropout, activation, layer_norm_eps, *order, bias, device, dtype)
            return kind(first, count, LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))

        if custom_encoder is None:
            custom_encoder = stacked(
                TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
            )
        if custom_decoder is None:
            custom_decoder = stacked(
                TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """The decoder's output for `tgt`, with the encoding of `src` as its memory."""
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """A causal mask of `sz` by `sz`: `-inf` above the diagonal, and zeros elsewhere."""
        return full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)
