"""The truncated normal distribution, which may lie far out in a tail."""

import math

from fastad.core.tensor import Tensor
from fastad.distributions import densities
from fastad.graph.primitives import basic as p
from fastad.ops.incomplete import Tail, gauss_legendre
from fastad.ops.special import log_ndtr, logaddexp, ndtr
from fastad.ops.stirling import patched
from fastad.scipy.stats._standard import Standard, distribution

_FAR = 1e100  # stands for infinity, at which derivatives would be zero times infinity


def _log_mass(low: Tensor, high: Tensor) -> Tensor:
    """Of the standard normal distribution, between two finite points."""
    middle, width = (low + high) / 2, high - low
    is_right = middle > 0
    outer, inner = p.where(is_right, -high, low), p.where(is_right, -low, high)
    aside = log_ndtr(inner) + p.log1p(-p.exp(log_ndtr(outer) - log_ndtr(inner)))
    wide = p.where(inner > 0, p.log1p(-ndtr(outer) - ndtr(-inner)), aside)

    def narrow() -> Tensor:
        steps = (
            (width * (node - 0.5), weight) for node, weight in zip(*gauss_legendre(4), strict=True)
        )
        mean = sum(weight * p.exp(-step * (middle + step / 2)) for step, weight in steps)
        return densities.normal(middle) + p.log(width * mean)

    return patched(wide, width * (p.absolute(middle) + 2) < 0.2, narrow)


def _inverse_log_ndtr(log_mass: Tensor) -> Tensor:
    def far() -> Tensor:
        """Newton's method from the asymptote. Each step doubles the derivatives that are right."""
        z = -p.sqrt(-2 * log_mass - p.log(-4 * math.pi * log_mass))
        for _ in range(3):
            ratio = p.erfcx(z * -math.sqrt(0.5)) * math.sqrt(math.pi / 2)
            z = z - (log_ndtr(z) - log_mass) * ratio
        return z

    return patched(p.ndtri(p.exp(log_mass)), log_mass < -50, far)


class TruncatedNormal(Standard):
    def __init__(self, a: Tensor, b: Tensor) -> None:
        self.low, self.high = a, b
        self.a, self.b = p.where(a < -_FAR, -_FAR, a), p.where(b > _FAR, _FAR, b)
        self.log_total = _log_mass(self.a, self.b)

    def conditions(self) -> list[Tensor]:
        return [self.low < self.high]

    def log_density(self, z: Tensor) -> Tensor:
        return densities.normal(z) - self.log_total

    def tail(self, z: Tensor) -> Tail:
        lower, upper = _log_mass(self.a, z), _log_mass(z, self.b)
        is_lower = lower < upper
        log_mass = p.where(is_lower, lower, upper) - self.log_total
        return Tail(p.exp(log_mass), log_mass, is_lower)

    def quantile(self, mass: Tensor, is_lower: bool) -> Tensor:
        shares = p.log(mass), p.log1p(-mass)
        below, above = shares if is_lower else shares[::-1]
        lower = logaddexp(log_ndtr(self.a), below + self.log_total)
        upper = logaddexp(log_ndtr(-self.b), above + self.log_total)
        is_left = lower < upper
        z = _inverse_log_ndtr(p.where(is_left, lower, upper))
        z = p.where(is_left, z, -z)
        # Rounding must not take a draw out of the support, nor must the cure take its gradient.
        return z + (p.minimum(p.maximum(z, self.a), self.b) - z).detach()


truncnorm = distribution("truncnorm", TruncatedNormal)
