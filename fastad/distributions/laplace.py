"""The Laplace distribution."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions.location_scale import LocationScale


class Laplace(LocationScale):
    """The Laplace distribution, whose density is proportional to `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return (2 * level).log().where(level < 0.5, -(2 - 2 * level).log())

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def cdf(self, value: Any) -> Tensor:
        z = self._standardised(value)
        return (z.exp() / 2).where(z < 0, 1 - (-z).exp() / 2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(2))
