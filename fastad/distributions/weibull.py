"""The Weibull distribution."""

from typing import Any

import numpy as np

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.hazard import FromHazard
from fastad.distributions.utils import broadcast_all
from fastad.graph.primitives.basic import polynomial
from fastad.ops.stirling import in_float64, patched

# Of lgamma(1 + 2 * t) - 2 * lgamma(1 + t), over t**2. They come from zeta at 2, 3, 4 and 5.
_SPREAD_SERIES = [
    (-1) ** k * zeta * (2**k - 2) / k
    for k, zeta in enumerate((1.6449340668482264, 1.2020569031595942, 1.0823232337, 1.0369278), 2)
]


@in_float64
def _variance(scale: Tensor, shape: Tensor) -> Tensor:
    t = shape.reciprocal()
    first, second = (1 + t).lgamma(), (1 + 2 * t).lgamma()
    spread = patched(second - 2 * first, t < 1e-3, lambda: t * t * polynomial(t, _SPREAD_SERIES))
    return scale**2 * second.exp() * -(-spread).expm1()


@in_float64
def _log_prob(x: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
    """A large shape would magnify the rounding of the quotient."""
    return densities.weibull(x / scale, shape) - scale.log()


class Weibull(FromHazard):
    """The distribution of lifetimes that outlast `x` with `exp(-(x / scale) ** concentration)`.

    Unlike torch's, it is not a `TransformedDistribution`, and below a `concentration` of 1 its
    `mode` is 0.
    """

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}  # noqa: RUF012
    support = constraints.positive

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        super().__init__(self.scale.shape, validate_args=validate_args)

    def _hazard(self, value: Tensor) -> Tensor:
        z, shape = value / self.scale, self.concentration
        # At zero the power's slopes are zero or infinite, unless it is the identity.
        return z.where(shape == 1, 0).where(z == 0, z.masked_fill(z == 0, 1) ** shape)

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * hazard ** self.concentration.reciprocal()

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + self.concentration.reciprocal()).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        shape = self.concentration
        return self._at_hazard((shape - 1) / shape).masked_fill(shape <= 1, 0)

    @property
    def variance(self) -> Tensor:
        return _variance(self.scale, self.concentration)

    def log_prob(self, value: Any) -> Tensor:
        return _log_prob(self._checked(value), self.scale, self.concentration)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return 1 + np.euler_gamma * (1 - shape.reciprocal()) + self.scale.log() - shape.log()
