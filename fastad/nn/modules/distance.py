"""Modules that compare two batches of vectors."""

from fastad.core.tensor import Tensor
from fastad.nn.modules.declared import Declared, with_options


class _Comparison(Declared, shows=""):
    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        """One number for each pair of vectors in `x1` and `x2`."""
        return self._call(x1, x2)


@with_options
class CosineSimilarity(_Comparison, calls="cosine_similarity"):
    """A module that gives the cosine of the angle between two inputs' vectors along `dim`."""

    dim: int = 1
    eps: float = 1e-8


@with_options
class PairwiseDistance(_Comparison, calls="pairwise_distance"):
    """A module that gives the `p`-norm of `x1 - x2 + eps` along the last axis."""

    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False

    @property
    def norm(self) -> float:
        """The order `p` of the norm, under torch's name for it."""
        return self.p
