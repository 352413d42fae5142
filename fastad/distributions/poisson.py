"""The Poisson distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all, expanded
from fastad.ops.sampling import poisson


class Poisson(Distribution):
    """The Poisson distribution of counts, whose mean is `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}  # noqa: RUF012
    support = constraints.nonnegative_integer

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(expanded(self.rate.detach(), self._extended_shape(sample_shape)))

    def log_prob(self, value: Any) -> Tensor:
        return densities.poisson(self._checked(value), self.rate)
