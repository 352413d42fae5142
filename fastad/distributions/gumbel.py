"""The Gumbel distribution."""

import math

import numpy as np

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.distributions.location_scale import LocationScale

_FAR = 10.0  # so far below the mode, the cdf is 0 in any dtype


class Gumbel(LocationScale):
    """The distribution of the largest of many draws, whose mode is `loc`.

    Unlike torch's, it is not a `TransformedDistribution`, and its `cdf` holds in both tails.
    """

    @property
    def mean(self) -> Tensor:
        return self.loc + np.euler_gamma * self.scale

    @property
    def stddev(self) -> Tensor:
        return math.pi / math.sqrt(6) * self.scale

    @property
    def variance(self) -> Tensor:
        return self.stddev**2

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return densities.gumbel(z)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).clamp(max=_FAR).exp()).exp()

    def _standard_sf(self, z: Tensor) -> Tensor:
        return -(-(-z).clamp(max=_FAR).exp()).expm1()

    def _standard_icdf(self, level: Tensor) -> Tensor:
        return -(-level.log()).log()

    def _standard_isf(self, level: Tensor) -> Tensor:
        return -(-(-level).log1p()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)
