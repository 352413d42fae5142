"""Student's t-distribution."""

import math
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.gamma_tails import log_standard_gamma
from fastad.distributions.location_scale import LocationScale
from fastad.distributions.utils import broadcast_all
from fastad.ops.environment import result_type
from fastad.ops.random import standard_normal


class StudentT(LocationScale):
    """Student's t-distribution with `df` degrees of freedom, scaled by `scale` about `loc`."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}  # noqa: RUF012

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _standard_draws(self, shape: Size) -> Tensor:
        half = self.df.double() / 2
        return standard_normal(shape) * (0.5 * (half.log() - log_standard_gamma(half, shape))).exp()

    def _log_normaliser(self) -> Tensor:
        """In float64, since its terms cancel when `df` is large."""
        df = self.df.double()
        value = 0.5 * (math.pi * df).log() + (df / 2).lgamma() - ((df + 1) / 2).lgamma()
        return value.to(result_type(self.df, 1.0))

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * (z * z / self.df).log1p() - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = self.df.double() / 2
        spread = (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        log_scale = self.scale.log()
        return log_scale + spread.to(log_scale.dtype) + self._log_normaliser()
