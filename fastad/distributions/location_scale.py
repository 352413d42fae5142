"""What the families share that shift and scale one standard distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor, to_tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import WithTails
from fastad.distributions.utils import broadcast_all, tail
from fastad.ops.random import floating, open_uniform


class LocationScale(WithTails):
    """A subclass describes the standard distribution, whose values are called `z`.

    It is symmetric about zero, unless the subclass also gives the upper tail.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _standard_icdf(self, level: Tensor) -> Tensor:
        raise self._missing("icdf")

    def _standard_isf(self, level: Tensor) -> Tensor:
        return -self._standard_icdf(level)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        raise self._missing("cdf")

    def _standard_sf(self, z: Tensor) -> Tensor:
        return self._standard_cdf(-z)

    def _standard_draws(self, shape: Size) -> Tensor:
        return self._standard_icdf(open_uniform(shape))

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        raise self._missing("log_prob")

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        z = self._standard_draws(self._extended_shape(sample_shape))
        return self.loc + self.scale * z.to(floating("rsample", self.loc.dtype))

    def log_prob(self, value: Any) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return self._standard_log_prob(z) - self.scale.log()

    def _tail(self, value: Any, is_upper: bool) -> Tensor:
        value, of_z = self._checked(value), self._standard_sf if is_upper else self._standard_cdf
        return tail(
            lambda x: of_z((x - self.loc) / self.scale), value, value == -math.inf, is_upper
        )

    def _isf(self, value: Any) -> Tensor:
        return self.loc + self.scale * self._standard_isf(to_tensor("icdf", value))

    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * self._standard_icdf(to_tensor("icdf", value))
