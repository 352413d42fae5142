"""The distribution whose logarithm is normal."""

from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.normal import Normal
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """The exponential of a draw from `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    base_dist: Normal

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of a draw's logarithm."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of a draw's logarithm."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale**2).exp()

    @property
    def variance(self) -> Tensor:
        return -(-(self.scale**2)).expm1() * (2 * (self.loc + self.scale**2)).exp()

    def log_prob(self, value: Any) -> Tensor:
        return densities.log_normal(self._checked(value), self.loc, self.scale)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
