"""The gamma distribution."""

from collections.abc import Sequence
from typing import Any

from fastad.common.dtypes import DType
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import WithTails
from fastad.distributions.gamma_draws import log_standard_gamma
from fastad.distributions.utils import broadcast_all, tail
from fastad.graph.primitives.basic import polynomial
from fastad.ops.conversion import as_tensor
from fastad.ops.environment import finfo, result_type
from fastad.ops.stirling import LARGE, in_float64, patched
from fastad.special import gammainc, gammaincc

_ENTROPY_SERIES = (0, -1 / 3, -1 / 12, -1 / 90, 1 / 120, 1 / 210, -1 / 252)


@in_float64
def standard_entropy(shape: Tensor) -> Tensor:
    """At the rate 1. The textbook's terms cancel at a large shape, which is nearly normal."""

    def series() -> Tensor:
        as_normal = 0.5 * shape.log() + (0.5 + densities.LOG_SQRT_2PI)
        return as_normal + polynomial(shape.reciprocal(), _ENTROPY_SERIES)

    return patched(shape + shape.lgamma() + (1 - shape) * shape.digamma(), shape > LARGE, series)


class Gamma(WithTails):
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
        return self.mean / self.rate

    def _dtype(self) -> DType:
        return result_type(self.rate, 1.0)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        standard = log_standard_gamma(self.concentration, self._extended_shape(sample_shape)).exp()
        dtype = self._dtype()
        return (standard / self.rate).to(dtype).clamp(min=finfo(dtype).tiny)

    def log_prob(self, value: Any) -> Tensor:
        value = self._checked(as_tensor(value, self._dtype(), self.rate.device))
        return densities.gamma(value, self.concentration, self.rate)

    def _tail(self, value: Any, is_upper: bool) -> Tensor:
        value, of_x = self._checked(value), gammaincc if is_upper else gammainc
        return tail(lambda x: of_x(self.concentration, self.rate * x), value, value < 0, is_upper)

    def entropy(self) -> Tensor:
        return standard_entropy(self.concentration) - self.rate.log()
