"""Modules that compare two batches of vectors."""

from fastad.core.tensor import Tensor
from fastad.nn.modules.declared import Declared

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class _Comparison(Declared, shows=""):
    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:  # type: ignore[override]
        return self._call(x1, x2)


class CosineSimilarity(_Comparison, calls="cosine_similarity"):
    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(_Comparison, calls="pairwise_distance"):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False

    @property
    def norm(self) -> float:
        return self.p
