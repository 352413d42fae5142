"""The Laplace distribution."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.distributions.location_scale import LocationScale


class Laplace(LocationScale):
    """The Laplace distribution, whose density is proportional to `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return (2 * level).log().where(level < 0.5, -(2 - 2 * level).log())

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return densities.laplace(z)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        beyond = z.where(z < 0, -z).exp() / 2
        return beyond.where(z < 0, 1 - beyond)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(2))
