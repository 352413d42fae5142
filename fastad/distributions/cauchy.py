"""The Cauchy distribution."""

import math

from fastad.common.size import Size
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions.location_scale import LocationScale
from fastad.ops.creation import full_like
from fastad.ops.random import open_uniform

__all__ = ["Cauchy"]


def _quantile(level: Tensor) -> Tensor:
    return (math.pi * (level - 0.5)).tan()


class Cauchy(LocationScale):
    @property
    def mean(self) -> Tensor:
        return full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return full_like(self.loc, math.inf)

    def _standard_draws(self, shape: Size) -> Tensor:
        return _quantile(open_uniform(shape))

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(z * z).log1p() - math.log(math.pi)

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * _quantile(to_tensor("icdf", value))

    def entropy(self) -> Tensor:
        return self.scale.log() + math.log(4 * math.pi)
