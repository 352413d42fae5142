"""The exponential distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all, tail
from fastad.ops.creation import zeros_like
from fastad.ops.random import floating, open_uniform


class Exponential(Distribution):
    """The exponential distribution of waiting times, whose mean is `1 / rate`."""

    arg_constraints = {"rate": constraints.positive}  # noqa: RUF012
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.rate)

    @property
    def stddev(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = -open_uniform(self._extended_shape(sample_shape)).log()
        return standard.to(floating("rsample", self.rate.dtype)) / self.rate

    def log_prob(self, value: Any) -> Tensor:
        return densities.exponential(self._checked(value), self.rate)

    def cdf(self, value: Any) -> Tensor:
        value = self._checked(value)
        return tail(lambda x: -(-self.rate * x).expm1(), value, value < 0)

    def _sf(self, value: Any) -> Tensor:
        value = self._checked(value)
        return tail(lambda x: (-self.rate * x).exp(), value, value < 0, is_upper=True)

    def _isf(self, value: Any) -> Tensor:
        return -to_tensor("icdf", value).log() / self.rate

    def icdf(self, value: Any) -> Tensor:
        return -(-to_tensor("icdf", value)).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()
