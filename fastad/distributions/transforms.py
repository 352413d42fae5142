"""Invertible functions with their Jacobians, from which distributions are made."""

import math
from typing import Any

from fastad.core.apply import broadcast_shapes
from fastad.core.promotion import to_operand
from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.distribution import Distribution
from fastad.distributions.event_transforms import (
    CorrCholeskyTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SoftmaxTransform,
    StickBreakingTransform,
)
from fastad.distributions.shaping_transforms import (
    CatTransform,
    IndependentTransform,
    ReshapeTransform,
    StackTransform,
)
from fastad.distributions.transform import ComposeTransform, Fixed, Transform
from fastad.distributions.utils import broadcast_all, inside_unit_interval, sum_last
from fastad.graph.tasks import Shape
from fastad.nn.functional import logsigmoid

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform",
    "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip


identity_transform = ComposeTransform([])


class ExpTransform(Fixed):
    """The transform `exp(x)`, onto the positive numbers."""

    codomain, bijective, sign = constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Fixed):
    """The transform `sigmoid(x)`, whose results are kept strictly between 0 and 1."""

    codomain, bijective, sign = constraints.unit_interval, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        y = inside_unit_interval(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return densities.logistic(x)


class TanhTransform(Fixed):
    """The transform `tanh(x)`, onto the numbers between -1 and 1.

    Use `cache_size=1` for draws, which may round to 1 or -1, where the inverse is infinite.
    """

    codomain, bijective, sign = constraints.interval(-1.0, 1.0), True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return densities.logistic(2 * x) + math.log(4)


class SoftplusTransform(Fixed):
    """The transform `log(1 + exp(x))`, onto the positive numbers."""

    codomain, bijective, sign = constraints.positive, True, 1

    def _call(self, x: Tensor) -> Tensor:
        return -logsigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class AbsTransform(Fixed):
    """The transform `abs(x)`, whose inverse gives the positive of the two arguments."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


def _sign(value: Any) -> Any:
    return value.sign() if isinstance(value, Tensor) else (value > 0) - (value < 0)


class AffineTransform(Transform):
    """The transform `loc + scale * x`, on events of `event_dim` axes."""

    bijective = True

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = (to_operand("AffineTransform", each) for each in (loc, scale))
        self.domain = self.codomain = constraints.with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale, _ = broadcast_all(self.scale, x)
        return sum_last(scale.abs().log(), self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        own = (getattr(each, "shape", ()) for each in (self.loc, self.scale))
        return broadcast_shapes("AffineTransform", shape, *own)

    inverse_shape = forward_shape

    def _identity(self) -> list[Any]:
        return [self.loc, self.scale, self.event_dim]


class PowerTransform(Transform):
    """The transform `x ** exponent` of the positive numbers."""

    domain = codomain = constraints.positive
    bijective = True

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = to_operand("PowerTransform", exponent)

    @property
    def sign(self) -> Any:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        exponent, _ = broadcast_all(self.exponent, x)
        return exponent.abs().log() + (exponent - 1).xlogy(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes("PowerTransform", shape, getattr(self.exponent, "shape", ()))

    inverse_shape = forward_shape

    def _identity(self) -> list[Any]:
        return [self.exponent]


class CumulativeDistributionTransform(Transform):
    """The `cdf` of `distribution`, which makes its draws uniform, as a copula needs."""

    codomain, bijective, sign = constraints.unit_interval, True, 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    @property
    def domain(self) -> constraints.Constraint:
        """The support of the distribution."""
        return self.distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
