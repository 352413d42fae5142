"""Powers of floats, from |x|^y = exp(y log |x|).

The exponential magnifies an error in its argument up to 745 times, so that needs extra precision.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fastad.kernels.cpu.maths.coefficients import LN_2, PRECISE_LOG
from fastad.kernels.cpu.maths.exponential import exp, precise_exp
from fastad.kernels.cpu.maths.floats import by_precision, in_double, polynomial, with_sign_of
from fastad.kernels.cpu.maths.logarithm import log, split, with_limits
from fastad.kernels.cpu.vector import Vector

_TWO_THIRDS = 2 / 3, float(Fraction(2, 3) - Fraction(2 / 3))


@dataclass
class _Wide:
    """The number `high + low`, with about twice the precision of either."""

    high: Vector
    low: Vector

    def __add__(self, smaller: _Wide) -> _Wide:
        """The sum, if the left operand is zero or the larger in magnitude."""
        high = self.high + smaller.high
        return _Wide(high, (self.high - high) + smaller.high + (self.low + smaller.low))

    def __mul__(self, other: _Wide | Vector) -> _Wide:
        if isinstance(other, _Wide):
            product = self * other.high
            return _Wide(product.high, self.high.fma(other.low, product.low))
        high = self.high * other
        return _Wide(high, self.low.fma(other, self.high.fma(other, -high)))


def _wide_log(x: Vector) -> _Wide:
    """k log(2) + 2 atanh(s), where s = (m - 1) / (m + 1), to about 64 bits."""
    k, m = split(x)
    excess, reciprocal = m - 1, 1 / (m + 1)
    rough = excess * reciprocal
    s = _Wide(rough, (-rough).fma(excess, rough.fma(-2, excess)) * reciprocal)
    square = s * s
    series = _Wide(*map(x.like, _TWO_THIRDS)) + square * polynomial(square.high, PRECISE_LOG)
    log_m = _Wide(s.high * 2, s.low * 2) + s * square * series
    total = _Wide(*map(x.like, LN_2[64])) * k + log_m
    return _Wide(with_limits(total.high, x), total.low)


def _positive_power(x: Vector, y: Vector) -> Vector:
    if x.dtype == np.float32:
        return in_double(lambda x, y: exp(y * log(x)), x, y)
    exponent = _wide_log(x) * y
    return (y == 1).where(x, precise_exp(exponent.high, exponent.low))


def _is_whole(y: Vector) -> Vector:
    return y.intrinsic("trunc") == y


def power(x: Vector, y: Vector) -> Vector:
    """x^y, with the special cases of C's `pow`."""
    magnitude = ((y == 0) | (abs(x) == 1)).where(1, _positive_power(abs(x), y))
    whole = _is_whole(y)
    signed = (whole & ~_is_whole(y * 0.5)).where(with_sign_of(magnitude, x), magnitude)
    return (~whole & (x < 0) & (x > -math.inf)).where(math.nan, signed)


def hypot(a: Vector, b: Vector) -> Vector:
    """sqrt(a^2 + b^2), scaled by a power of two where the squares would overflow or underflow."""
    limit, factor = by_precision(a, 2.0**50, 2.0**500), by_precision(a, 2.0**90, 2.0**600)
    size = abs(a) + abs(b)
    large, small = size > limit, size < 1 / limit
    scale = large.where(1 / factor, small.where(a.like(factor), 1))
    unscale = large.where(factor, small.where(a.like(1 / factor), 1))
    x, y = a * scale, b * scale
    length = x.fma(x, y * y).intrinsic("sqrt") * unscale
    return ((abs(a) == math.inf) | (abs(b) == math.inf)).where(math.inf, length)
