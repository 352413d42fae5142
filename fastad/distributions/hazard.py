"""What the distributions share that are a rising function of a standard exponential draw."""

from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions.distribution import WithTails
from fastad.distributions.utils import broadcast_all, tail
from fastad.ops.environment import finfo
from fastad.ops.random import floating, open_uniform

_CERTAIN = 1e3  # at this hazard nothing survives, in any dtype


class FromHazard(WithTails):
    """A subclass gives the cumulative hazard, which is `-log(1 - cdf)`, and its inverse."""

    has_rsample = True
    scale: Tensor

    def _hazard(self, value: Tensor) -> Tensor:
        raise self._missing("cdf")

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        raise self._missing("icdf")

    def _is_below(self, value: Tensor) -> Tensor:
        return value < self.support.lower_bound

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = floating("rsample", self.scale.dtype)
        hazard = -open_uniform(self._extended_shape(sample_shape)).log()
        return self._at_hazard(hazard.to(dtype)).clamp(min=finfo(dtype).tiny)

    def _tail(self, value: Any, is_upper: bool) -> Tensor:
        def formula(x: Tensor) -> Tensor:
            log_sf = -self._hazard(x).clamp(max=_CERTAIN)
            return log_sf.exp() if is_upper else -log_sf.expm1()

        value, _ = broadcast_all(value, self.scale)
        self._checked(value.where(value != 0, self.scale))  # survival at time 0 is no error
        return tail(formula, value, self._is_below(value), is_upper)

    def icdf(self, value: Any) -> Tensor:
        return self._at_hazard(-(-broadcast_all(value, self.scale)[0]).log1p())

    def _isf(self, value: Any) -> Tensor:
        return self._at_hazard(-broadcast_all(value, self.scale)[0].log())
