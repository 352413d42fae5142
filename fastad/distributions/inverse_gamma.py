"""The distribution whose reciprocal is a gamma distribution."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.gamma import Gamma, standard_entropy
from fastad.distributions.transformed_distribution import TransformedDistribution
from fastad.distributions.transforms import PowerTransform


class InverseGamma(TransformedDistribution):
    """The reciprocal of a draw from `Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    base_dist: Gamma

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args=False)
        super().__init__(base, PowerTransform(-1.0), validate_args)

    @property
    def concentration(self) -> Tensor:
        """The shape of the gamma distribution."""
        return self.base_dist.concentration

    @property
    def rate(self) -> Tensor:
        """The rate of the gamma distribution, which is this one's scale."""
        return self.base_dist.rate

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).masked_fill(self.concentration <= 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return ((self.rate / (shape - 1)) ** 2 / (shape - 2)).masked_fill(shape <= 2, math.inf)

    def log_prob(self, value: Any) -> Tensor:
        return densities.inverse_gamma(self._checked(value), self.concentration, self.rate)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return standard_entropy(shape) - 2 * shape.digamma() + self.rate.log()
