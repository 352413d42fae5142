"""The Dirichlet distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.gamma_tails import log_standard_gamma
from fastad.distributions.utils import inside_unit_interval
from fastad.ops.creation import eye
from fastad.ops.random import floating


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def mean_logs(concentration: Tensor) -> Tensor:
    """The expected logarithm of each share."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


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
        return self.concentration * (total - self.concentration) / (total**2 * (total + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = log_standard_gamma(self.concentration, self._extended_shape(sample_shape))
        return inside_unit_interval(
            logs.softmax(-1).to(floating("rsample", self.concentration.dtype))
        )

    def log_prob(self, value: Any) -> Tensor:
        logs = (self.concentration - 1).xlogy(self._checked(value))
        return logs.sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        logs = (self.concentration - 1) * mean_logs(self.concentration)
        return log_beta(self.concentration) - logs.sum(-1)
