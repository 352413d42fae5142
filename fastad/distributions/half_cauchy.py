"""The absolute value of a centred Cauchy distribution."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.folded import Folded
from fastad.ops.creation import full_like


class HalfCauchy(Folded):
    """The absolute value of a draw from `Cauchy(0, scale)`."""

    _family = Cauchy

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / (math.pi / 2)

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return (math.pi / 2 * level).tan()

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
