"""Modules that merge axes and split them."""

from collections.abc import Sequence

from fastad.core.tensor import Tensor, to_tensor
from fastad.nn.modules.declared import Declared, with_options


@with_options
class Flatten(Declared):
    """A layer that merges a range of axes into one: by default, all but the batch."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        """The input with the axes from `start_dim` to `end_dim` merged."""
        return to_tensor("Flatten", input).flatten(self.start_dim, self.end_dim)


@with_options
class Unflatten(Declared):
    """A layer that splits the axis `dim` into axes of the sizes `unflattened_size`."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        """The input with the axis `dim` split."""
        return to_tensor("Unflatten", input).unflatten(self.dim, self.unflattened_size)
