"""The normal distribution."""

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.distributions.location_scale import LocationScale
from fastad.ops.random import standard_normal
from fastad.special import ndtr, ndtri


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
        return densities.normal(z)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return ndtr(z)

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return ndtri(level)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + densities.LOG_SQRT_2PI)
