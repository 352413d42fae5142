"""The incomplete gamma and beta functions, and the logarithm of the beta function.

Over the logarithm of a gamma variable, or the logit of a beta variable, the density is smooth and
log-concave. The tail that lies away from its peak is integrated there by a fixed Gauss-Legendre
rule. So any arguments take the same steps, and derivatives of any order are those of the rule.
Everything here computes in float64.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastad.core.mode import switched
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.ops.declaring import in_floats
from fastad.ops.stirling import LARGE, deviance, in_float64, is_near, log_peak, patched

_NODES = 48
_DEPTH = 40.0  # a tail is followed until its density has fallen by e to this power


@functools.cache
def gauss_legendre(count: int) -> tuple[list[float], list[float]]:
    """Nodes and weights on the unit interval."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return ((nodes + 1) / 2).tolist(), (weights / 2).tolist()


class Tail(NamedTuple):
    """The mass on one side of a point, from which the rest follows with all its digits."""

    mass: Tensor
    log_mass: Tensor
    is_lower: Tensor

    def side(self, is_lower: bool) -> Tensor:
        rest = p.where(self.mass < 0.5, 1 - self.mass, -p.expm1(self.log_mass))
        return p.where(p.eq(self.is_lower, is_lower), self.mass, rest)

    def log_side(self, is_lower: bool) -> Tensor:
        rest = p.where(self.mass < 0.5, p.log1p(-self.mass), p.log(-p.expm1(self.log_mass)))
        return p.where(p.eq(self.is_lower, is_lower), self.log_mass, rest)

    def mirrored(self, where: Tensor | bool = True) -> "Tail":
        return self._replace(is_lower=self.is_lower ^ where)

    def replaced(self, where: Tensor, other: "Tail") -> "Tail":
        return Tail(*(p.where(where, new, old) for new, old in zip(other, self, strict=True)))

    def emptied(self, where: Tensor, is_lower: Any) -> "Tail":
        return self.replaced(where, Tail(0, -math.inf, is_lower))  # type: ignore[arg-type]

    def unless(self, is_valid: Tensor) -> "Tail":
        return self.replaced(~is_valid, Tail(math.nan, math.nan, True))  # type: ignore[arg-type]


class _Density(NamedTuple):
    """A gamma variable's density about `point`, or a beta variable's about `point / total`."""

    shape: Tensor
    point: Tensor
    gap: Tensor  # `point - shape`, which is zero at the peak
    chance: Any = None  # `point / total`
    total: Any = None

    @property
    def curvature(self) -> Tensor:
        return self.point if self.total is None else self.point * (1 - self.chance)

    def mapped(self, function: Any) -> "_Density":
        return _Density(*(function(each) for each in self if each is not None))

    def fall(self, step: Tensor) -> Tensor:
        """By how much the log-density is lower after a step in the logarithm or logit."""
        growth, curvature = p.expm1(step), self.curvature
        is_gamma = self.total is None
        rise = self.point * growth if is_gamma else self.total * p.log1p(self.chance * growth)

        def series() -> Tensor:
            skew = 1 if is_gamma else 1 - 2 * self.chance
            spread = 0 if is_gamma else self.chance * (1 - self.chance)
            terms = 1 / 2, skew / 6, (1 - 6 * spread) / 24, skew * (1 - 12 * spread) / 120
            return step * (self.gap + curvature * step * p.polynomial(step, terms))

        cancels = (curvature > 1e3) & (p.absolute(step) < 3e-3)
        return patched(rise - self.shape * step, cancels, series)

    def reach(self) -> Tensor:
        """The step away from the peak that falls by about `_DEPTH`."""
        step = _DEPTH / (p.absolute(self.gap) + p.sqrt(self.curvature) * math.sqrt(_DEPTH / 2))
        step = p.where(self.gap > 0, step, -step)
        for _ in range(2):  # Newton's method, between the logarithms of the step and the fall
            growth, fall = p.expm1(step), self.fall(step)
            growth = growth if self.total is None else growth / (1 + self.chance * growth)
            slope = self.gap + self.curvature * growth
            step = step * p.power(_DEPTH / fall, fall / (step * slope))
        return step

    def integral(self, is_low: Tensor) -> tuple[Tensor, Tensor]:
        """A tail's mass over the density at the point, and the step at which it was cut off.

        From a point that `is_low`, the rule goes down until the density is a plain exponential.
        """
        fixed = self.mapped(Tensor.detach)
        reach = p.where(is_low, -_DEPTH / (fixed.shape + 1), fixed.reach())
        nodes, weights = (constant(np.array(each)) for each in gauss_legendre(_NODES))
        with switched(saves_copies=False):  # these are large, and nobody else can write to them
            # A scalar may be on the CPU beside a GPU's tensors, for as long as it has no axes.
            own = self.mapped(lambda each: (each.unsqueeze(-1) if each.ndim else each).clone())
            mean = (weights * p.exp(-own.fall(reach.unsqueeze(-1) * nodes))).sum(-1)
        return mean * p.absolute(reach), reach


def _log_height(shape: Tensor, point: Tensor, gap: Tensor) -> Tensor:
    """`log(point**shape * exp(-point) / gamma(shape))`."""

    def large() -> Tensor:
        far = gap - shape * p.log(point / shape)
        fall = p.where(is_near(shape, gap), deviance(shape, gap), far)
        return log_peak(shape) + p.log(shape) - fall

    is_large = (shape > LARGE) & (point > shape * 1e-9)
    return patched(shape * p.log(point) - point - p.lgamma(shape), is_large, large)


def _log_summit(shape: Tensor) -> Tensor:
    """`_log_height` at the peak."""
    usual = shape * (p.log(shape) - 1) - p.lgamma(shape)
    return patched(usual, shape > LARGE, lambda: log_peak(shape) + p.log(shape))


def _log_factorial(x: Tensor) -> Tensor:
    """With the digits of a tiny `x`, which `1 + x` drops."""
    rounded = 1 + x
    return p.lgamma(rounded) - np.euler_gamma * p.where(x < 1, x - (rounded - 1), 0).detach()


def log_rising(start: Tensor, count: Tensor) -> Tensor:
    """`lgamma(start + count) - lgamma(start)`, without its cancellation."""
    end = start + count

    def large() -> Tensor:
        return _log_height(start, end, count) - _log_summit(end) + count * p.log(end)

    def short() -> Tensor:
        rule = zip(*gauss_legendre(3), strict=True)
        return count * sum(weight * p.digamma(start + node * count) for node, weight in rule)

    result = patched(p.lgamma(end) - p.lgamma(start), (start > LARGE) & (end > 0), large)
    return patched(result, p.absolute(count) < 0.02 * start, short)


@in_float64
def betaln(a: Tensor, b: Tensor) -> Tensor:
    is_first = a < b
    less, more = p.where(is_first, a, b), p.where(is_first, b, a)
    return p.lgamma(less) - log_rising(more, less)


def _tail(density: _Density, log_height: Tensor, base: Tensor, hazard: Tensor, factor: Any) -> Tail:
    """Up to a point of 1, the lower tail is `base**shape * exp(factor) / shape!` or a little less.

    That form keeps the digits of the upper tail of a tiny shape, and the derivatives at zero.
    `hazard` is by how much the log-density lies below its asymptote.
    """
    shape, is_low = density.shape, density.point <= 1
    integral, reach = density.integral(is_low)
    log_mass = log_height + p.log(integral)
    shortfall = shape * p.exp(-hazard) * integral + p.expm1(shape * reach)
    rest = factor - _log_factorial(shape) + p.log1p(shortfall)
    log_low = p.where(p.eq(base, 0), -math.inf, shape * p.log(base) + rest)
    low = Tail(p.power(base, shape) * p.exp(rest), log_low, is_low)
    return Tail(p.exp(log_mass), log_mass, density.gap <= 0).replaced(is_low, low)


def gamma_tail(a: Tensor, x: Tensor) -> Tail:
    """A tail of the standard gamma distribution with the shape `a`."""
    gap = x - a
    tail = _tail(_Density(a, x, gap), _log_height(a, x, gap), x, x, 0)
    tail = tail.emptied(p.eq(a, 0) | gap.isinf(), gap < 0)
    return tail.unless((a >= 0) & (x >= 0) & (a + x > 0) & p.eq(gap, gap))


def beta_tail(a: Tensor, b: Tensor, x: Tensor, y: Tensor | None = None) -> Tail:
    """A tail of the beta distribution. `y` is `1 - x`, if that is known with more digits."""
    y = 1 - x if y is None else y
    is_mirrored = y < x
    own, other = p.where(is_mirrored, b, a), p.where(is_mirrored, a, b)
    chance = p.where(is_mirrored, y, x)
    total, rest = a + b, 1 - chance
    point, gap = total * chance, other * chance - own * rest
    heights = _log_height(own, point, gap) + _log_height(other, total * rest, -gap)
    tail = _tail(
        _Density(own, point, gap, chance, total),
        heights - _log_summit(total),
        base=p.zero_wins(chance, total / rest),
        hazard=-total * p.log1p(-chance),
        factor=log_rising(other, own) - own * p.log(total),
    ).mirrored(is_mirrored)
    is_at_zero, is_at_one = p.eq(a, 0) | b.isinf(), p.eq(b, 0) | a.isinf()
    tail = tail.emptied(is_at_zero | is_at_one, p.where(is_at_zero, p.eq(x, 0), y > 0))
    return tail.unless((a >= 0) & (b >= 0) & (x >= 0) & (y >= 0) & ~(is_at_zero & is_at_one))


def _side(name: str, tail: Callable[..., Tail], is_lower: bool, *operands: Operand) -> Tensor:
    return in_floats(name, lambda *xs: tail(*map(Tensor.double, xs)).side(is_lower), *operands)


def gammainc(input: Operand, other: Operand) -> Tensor:
    """The regularised lower incomplete gamma function. Unlike torch's, `input` has derivatives."""
    return _side("gammainc", gamma_tail, True, input, other)


def gammaincc(input: Operand, other: Operand) -> Tensor:
    """`1 - gammainc(input, other)`, accurate where that is tiny."""
    return _side("gammaincc", gamma_tail, False, input, other)


def betainc(a: Operand, b: Operand, x: Operand) -> Tensor:
    return _side("betainc", beta_tail, True, a, b, x)


def betaincc(a: Operand, b: Operand, x: Operand) -> Tensor:
    return _side("betaincc", beta_tail, False, a, b, x)
