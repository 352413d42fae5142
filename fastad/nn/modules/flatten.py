"""Modules that merge axes and split them."""

from collections.abc import Sequence

from fastad.core.tensor import Tensor, to_tensor
from fastad.nn.modules.declared import Declared

__all__ = ["Flatten", "Unflatten"]


class Flatten(Declared):
    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return to_tensor("Flatten", input).flatten(self.start_dim, self.end_dim)


class Unflatten(Declared):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return to_tensor("Unflatten", input).unflatten(self.dim, self.unflattened_size)
