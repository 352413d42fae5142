"""The normal distribution."""

import math
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions.location_scale import LocationScale
from fastad.ops.random import standard_normal

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


class Normal(LocationScale):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def _standard_draws(self, shape: Size) -> Tensor:
        return standard_normal(shape)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - LOG_SQRT_2PI

    def cdf(self, value: Any) -> Tensor:
        return 0.5 * (self._standardised(value) * -math.sqrt(0.5)).erfc()

    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * to_tensor("icdf", value) - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_SQRT_2PI)
