"""The Cauchy distribution."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.distributions.location_scale import LocationScale
from fastad.ops.creation import full_like


class Cauchy(LocationScale):
    """The Cauchy distribution with median `loc`, whose quartiles lie `scale` to either side."""

    @property
    def mean(self) -> Tensor:
        """NaN for each distribution, since the tails are too heavy for a mean."""
        return full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return full_like(self.loc, math.inf)

    def _standard_icdf(self, level: Tensor) -> Tensor:
        # The tangent's pole lies between floats, so a tail takes the reciprocal's zero.
        is_central = (level - 0.5).abs() < 0.25
        tangent = (math.pi * (level - 0.5).where(is_central, level.minimum(1 - level))).tan()
        far = tangent.masked_fill(is_central, 1).reciprocal()
        far = far.where(level > 0.5, -far).masked_fill((level < 0) | (level > 1), math.nan)
        return tangent.where(is_central, far)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return densities.cauchy(z)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return z.new_ones(()).atan2(-z) / math.pi

    def entropy(self) -> Tensor:
        return self.scale.log() + math.log(4 * math.pi)
