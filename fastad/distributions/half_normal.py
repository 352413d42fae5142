"""The absolute value of a centred normal distribution."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions.folded import Folded
from fastad.distributions.normal import Normal


class HalfNormal(Folded):
    """The absolute value of a draw from `Normal(0, scale)`."""

    _family = Normal

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (z * math.sqrt(0.5)).erf()

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return math.sqrt(2) * level.erfinv()

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * (1 - 2 / math.pi)
