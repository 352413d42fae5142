"""The Pareto distribution."""

import math
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints, densities
from fastad.distributions.hazard import FromHazard
from fastad.distributions.utils import broadcast_all


class Pareto(FromHazard):
    """The distribution from `scale` upwards that exceeds `x` with `(scale / x) ** alpha`.

    Unlike torch's, it is not a `TransformedDistribution`.
    """

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}  # noqa: RUF012

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(self.scale.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """The numbers from `scale` up."""
        return constraints.greater_than_eq(self.scale)

    def _hazard(self, value: Tensor) -> Tensor:
        return self.alpha * densities.log_ratio(value, self.scale).clamp(min=0)

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * (hazard / self.alpha).exp()

    @property
    def mean(self) -> Tensor:
        return (self.scale * self.alpha / (self.alpha - 1)).masked_fill(self.alpha <= 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha
        finite = (self.scale / (alpha - 1)) ** 2 * (alpha / (alpha - 2))
        return finite.masked_fill(alpha <= 2, math.inf)

    def log_prob(self, value: Any) -> Tensor:
        value = self._checked(value)
        log_prob = densities.pareto(value, self.scale, self.alpha)
        return log_prob.masked_fill(self._is_below(value), -math.inf)

    def entropy(self) -> Tensor:
        return 1 + self.alpha.reciprocal() + self.scale.log() - self.alpha.log()
