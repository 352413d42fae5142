"""The uniform distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all
from fastad.ops.random import rand


class Uniform(Distribution):
    """The uniform distribution from `low` up to, but without, `high`."""

    has_rsample = True

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """The constraint on each parameter: `low` is below `high`."""
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """The interval from `low` to `high`."""
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def stddev(self) -> Tensor:
        return (self.high - self.low) / math.sqrt(12)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        draws = self.icdf(rand(shape, dtype=self.low.dtype, device=self.low.device))
        return draws.where(draws < self.high, self.low)  # rounding may reach the excluded end

    def log_prob(self, value: Any) -> Tensor:
        value = self._checked(value)
        log_prob = densities.uniform(value, self.low, self.high)
        return log_prob.masked_fill(value == self.high, -math.inf)

    def cdf(self, value: Any) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def _sf(self, value: Any) -> Tensor:
        return ((self.high - self._checked(value)) / (self.high - self.low)).clamp(0, 1)

    def _isf(self, value: Any) -> Tensor:
        return self.high - (self.high - self.low) * value

    def icdf(self, value: Any) -> Tensor:
        return self.low + (self.high - self.low) * value

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
