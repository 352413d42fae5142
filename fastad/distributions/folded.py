"""What the distributions share that are the absolute value of a symmetric one."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.location_scale import LocationScale
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import AbsTransform
from fastad.ops.creation import zeros_like


class Folded(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support = constraints.nonnegative
    base_dist: LocationScale
    _family: type[LocationScale]

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(self._family(0, scale, validate_args=False), AbsTransform(), validate_args)

    @property
    def scale(self) -> Tensor:
        """The scale of the symmetric distribution that is folded at zero."""
        return self.base_dist.scale

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    def log_prob(self, value: Any) -> Tensor:
        value = self._checked(value)
        return (self.base_dist.log_prob(value) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Any) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Any) -> Tensor:
        return self.base_dist.icdf((prob + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
