"""The Cauchy distribution."""

import math
from typing import Any

from fastad.core.tensor import Tensor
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
        return (math.pi * (level - 0.5)).tan()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(z * z).log1p() - math.log(math.pi)

    def cdf(self, value: Any) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def entropy(self) -> Tensor:
        return self.scale.log() + math.log(4 * math.pi)
