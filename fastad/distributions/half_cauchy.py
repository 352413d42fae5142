"""The absolute value of a centred Cauchy distribution."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions.cauchy import Cauchy
from fastad.distributions.folded import Folded
from fastad.ops.creation import full_like

__all__ = ["HalfCauchy"]


class HalfCauchy(Folded):
    _family = Cauchy

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.inf)

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
