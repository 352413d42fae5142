"""A table of vectors, looked up by index."""

from typing import Any, Self

from fastad.core.tensor import Tensor, to_tensor
from fastad.nn import functional as F
from fastad.nn import init
from fastad.nn.modules.declared import unusual
from fastad.nn.modules.module import Module
from fastad.nn.parameter import Parameter
from fastad.ops.creation import empty


class Embedding(Module):
    """A learned table of `num_embeddings` vectors, which are looked up by index.

    Unlike in torch, the gradient is a dense tensor even with `sparse`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"Embedding: {padding_idx=} is not within {num_embeddings=}")
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"Embedding: the weight has shape {_weight.shape}, not {shape}")
        table = empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """An `Embedding` over the memory of the matrix `embeddings`, which by default is frozen.

        The further arguments are the constructor's, from `padding_idx` on.
        """
        table = to_tensor("from_pretrained", embeddings)
        if table.ndim != 2:
            raise AssertionError(f"from_pretrained: expected a matrix, not shape {table.shape}")
        kwargs.update(_weight=table, _freeze=freeze)
        return cls(table.shape[0], table.shape[1], *args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw the table anew from the standard normal, with zeros in the row `padding_idx`."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()

    def forward(self, input: Tensor) -> Tensor:
        """The vector for each index in `input`, along a new last axis."""
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return F.embedding(input, self.weight, *options, self.sparse)

    def extra_repr(self) -> str:
        options = unusual(
            self,
            padding_idx=None,
            max_norm=None,
            norm_type=2,
            scale_grad_by_freq=False,
            sparse=False,
        )
        return f"{self.num_embeddings}, {self.embedding_dim}{options}"
