"""Student's t-distribution."""

import math
from typing import Any

from fastad.common.size import Size
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.gamma_draws import log_standard_gamma
from fastad.distributions.location_scale import LocationScale
from fastad.distributions.utils import broadcast_all
from fastad.ops.random import standard_normal
from fastad.ops.stirling import digamma_minus_log, in_float64

_AS_IF_NORMAL = 1e30  # half the degrees of freedom, beyond which they make no difference


@in_float64
def _standard_entropy(df: Tensor) -> Tensor:
    half = (df / 2).clamp(max=_AS_IF_NORMAL)
    step = digamma_minus_log(half + 0.5) - digamma_minus_log(half) + (0.5 / half).log1p()
    return (half + 0.5) * step - densities.student_t_peak(df)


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
        finite = self.scale**2 * (1 + 2 / (self.df - 2))
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _standard_draws(self, shape: Size) -> Tensor:
        half = (self.df.double() / 2).clamp(max=_AS_IF_NORMAL)
        return standard_normal(shape) * (0.5 * (half.log() - log_standard_gamma(half, shape))).exp()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return densities.student_t(z, self.df)

    def entropy(self) -> Tensor:
        return self.scale.log() + _standard_entropy(self.df)
