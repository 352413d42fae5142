"""What the distributions share that are the absolute value of a symmetric one."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.location_scale import LocationScale
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import AbsTransform
from fastad.distributions.utils import broadcast_all, tail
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

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise self._missing("cdf")

    def _standard_icdf(self, level: Tensor) -> Tensor:
        """For the lower half of the levels, which the family's own would round away."""
        raise self._missing("icdf")

    def cdf(self, value: Any) -> Tensor:
        value = self._checked(value)
        return tail(lambda x: self._standard_cdf(x / self.scale), value, value < 0)

    def _sf(self, value: Any) -> Tensor:
        return 2 * self.base_dist._sf(self._checked(value).clamp(min=0))

    def icdf(self, prob: Any) -> Tensor:
        level, _ = broadcast_all(prob, self.scale)
        is_low = level < 0.5
        low = self.scale * self._standard_icdf(level.where(is_low, 0))
        return low.where(is_low, self._isf(1 - level))

    def _isf(self, value: Any) -> Tensor:
        return self.base_dist._isf(value / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
