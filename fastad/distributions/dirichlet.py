"""The Dirichlet distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.gamma import standard_entropy
from fastad.distributions.gamma_draws import log_standard_gamma
from fastad.distributions.utils import inside_unit_interval, sum_of_others
from fastad.ops.creation import eye
from fastad.ops.random import floating
from fastad.ops.stirling import in_float64


@in_float64
def _entropy(shapes: Tensor) -> Tensor:
    """The shares are of gamma draws, and independent of their total. So nothing large cancels."""
    total, rest = shapes.sum(-1), shapes.shape[-1] - 1
    return standard_entropy(shapes).sum(-1) - standard_entropy(total) - rest * total.digamma()


class Dirichlet(Distribution):
    """A distribution of shares that sum to 1, along the last axis of `concentration`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}  # noqa: RUF012
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Any, validate_args: bool | None = None) -> None:
        self.concentration = to_tensor("Dirichlet", concentration)
        if not (shape := self.concentration.shape):
            raise ValueError("Dirichlet: concentration must be at least one-dimensional")
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        """The likeliest shares, or the first corner where every corner is a mode."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = eye(1, excess.shape[-1], dtype=excess.dtype, device=excess.device)[0]
        is_at_corners = (self.concentration < 1).all(-1, keepdim=True)
        return corner.where(is_at_corners, excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, keepdim=True)
        return self.mean * (sum_of_others(self.concentration) / total) / (total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = log_standard_gamma(self.concentration, self._extended_shape(sample_shape))
        shares = logs.softmax(-1).to(floating("rsample", self.concentration.dtype))
        return inside_unit_interval(shares)

    def log_prob(self, value: Any) -> Tensor:
        return densities.dirichlet(self._checked(value), self.concentration)

    def entropy(self) -> Tensor:
        return _entropy(self.concentration)
