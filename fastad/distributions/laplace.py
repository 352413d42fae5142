"""The Laplace distribution."""

import math

from fastad.common.size import Size
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions.location_scale import LocationScale
from fastad.ops.random import open_uniform

__all__ = ["Laplace"]


def _quantile(level: Tensor) -> Tensor:
    return (2 * level).log().where(level < 0.5, -(2 - 2 * level).log())


class Laplace(LocationScale):
    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def _standard_draws(self, shape: Size) -> Tensor:
        return _quantile(open_uniform(shape))

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        return (z.exp() / 2).where(z < 0, 1 - (-z).exp() / 2)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * _quantile(to_tensor("icdf", value))

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + math.log(2))
