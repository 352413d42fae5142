"""The von Mises distribution."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.core.tensor import Tensor
from fastad.distributions import constraints
from fastad.distributions.distribution import Distribution
from fastad.distributions.utils import broadcast_all
from fastad.graph.primitives.basic import polynomial
from fastad.ops.random import floating, open_uniform
from fastad.ops.sampling import first_accepted
from fastad.ops.stirling import in_float64, patched
from fastad.special import i0e, i1e

_ROUNDS = 20  # each accepts at least 65.7%
_NARROW = 1e3  # the concentration from which the series in its reciprocal are exact


def _series(concentration: Tensor, *terms: float) -> Tensor:
    return polynomial(concentration.clamp(min=_NARROW).reciprocal(), (0, *terms))


@in_float64
def _log_peak(concentration: Tensor) -> Tensor:
    def narrow() -> Tensor:
        rest = _series(concentration, 1 / 8, 1 / 16, 25 / 384, 13 / 128)
        return 0.5 * (concentration / math.tau).log() - rest

    return patched(-(math.tau * i0e(concentration)).log(), concentration > _NARROW, narrow)


@in_float64
def _variance(concentration: Tensor) -> Tensor:
    return patched(
        1 - i1e(concentration) / i0e(concentration),
        concentration > _NARROW,
        lambda: _series(concentration, 1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32),
    )


class VonMises(Distribution):
    """The distribution of angles whose density is proportional to `exp(concentration * cos)`.

    The cosine is of the angle from `loc`. Draws lie between -pi and pi.
    """

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}  # noqa: RUF012
    support = constraints.real

    def __init__(self, loc: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        """The circular mean, which is `loc`."""
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance: 1 less the mean cosine of the angle from `loc`."""
        return _variance(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Rejection from a wrapped Cauchy (Best and Fisher, 1979), in half angles, which keep
        # their digits at any concentration.
        twice = 2 * self.concentration.detach().double()
        least = 0.5 + 0.5 / (twice.hypot(twice.new_ones(())) + twice)
        u, v = open_uniform((2, _ROUNDS, *self._extended_shape(sample_shape))).unbind()
        tangent = (least / (least + twice)).sqrt() * (math.pi * (u - 0.5)).tan()
        height = least + twice * tangent**2 / (1 + tangent**2)
        tangent = first_accepted(tangent, v < height * (1 - height).exp(), 0.0)
        angle = self.loc.detach().double() + 2 * tangent.atan()
        angle = angle - math.tau * (angle / math.tau).round()
        return angle.to(floating("sample", self.loc.dtype))

    def log_prob(self, value: Any) -> Tensor:
        sine = ((self._checked(value) - self.loc) / 2).sin()
        return _log_peak(self.concentration) - 2 * self.concentration * sine**2
