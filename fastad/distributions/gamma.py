"""The gamma distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.common.dtypes import DType
from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.gamma_tails import gamma_cdf, log_standard_gamma
from fastad.distributions.utils import broadcast_all
from fastad.ops.conversion import as_tensor
from fastad.ops.environment import finfo, result_type


class Gamma(Distribution):
    """The gamma distribution with the shape `concentration` and the mean `concentration / rate`.

    Draws have two derivatives in the concentration. Below 1 their gradient is unbiased, but another
    estimator than torch's.
    """

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}  # noqa: RUF012
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate**2

    def _dtype(self) -> DType:
        return result_type(self.rate, 1.0)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = log_standard_gamma(self.concentration, self._extended_shape(sample_shape)).exp()
        dtype = self._dtype()
        return (standard / self.rate).to(dtype).clamp(min=finfo(dtype).tiny)

    def log_prob(self, value: Any) -> Tensor:
        value = self._checked(as_tensor(value, self._dtype(), self.rate.device))
        concentration, rate = self.concentration, self.rate
        log_normaliser = concentration.lgamma() - concentration.xlogy(rate)
        return (concentration - 1).xlogy(value) - rate * value - log_normaliser

    def cdf(self, value: Any) -> Tensor:
        return gamma_cdf(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()
