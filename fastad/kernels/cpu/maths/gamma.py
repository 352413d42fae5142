"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

Up to 3, the zeros and poles are explicit factors of a polynomial. Beyond, a polynomial in 1 / x^2
corrects Stirling's formula. Negative arguments are rare: they are reflected off the hot path, in
float64, where the error near a zero is a few ulp of the terms that cancel.
"""

import math
from collections.abc import Callable

import numpy as np

from fastad.kernels.cpu.maths import coefficients as c
from fastad.kernels.cpu.maths.control import patched, repeat
from fastad.kernels.cpu.maths.floats import (
    flip_sign,
    format_of,
    in_double,
    odd_polynomial,
    polynomial,
    sign_bit,
)
from fastad.kernels.cpu.maths.logarithm import log, log1p_near_zero, split
from fastad.kernels.cpu.maths.power import power
from fastad.kernels.cpu.vector import Vector

_STIRLING_FROM = 3
_ZETA_TERMS = 10


def _reflecting(x: Vector, positive: Callable[..., Vector], other: Callable[..., Vector]) -> Vector:
    """`positive(x)`, or `other(x)` below zero. Zero fills idle lanes, so it must be cheap."""
    return patched(positive(x), x < 0, lambda: in_double(other, x))


def _sine_and_cosine(x: Vector) -> tuple[Vector, Vector]:
    """sin(pi d) and cos(pi d), where d is `x` less the nearest whole number."""
    rest = x - x.intrinsic("roundeven")
    near = abs(rest) < 0.25
    angle = near.where(abs(rest), 0.5 - abs(rest)) * math.pi
    square = angle * angle
    sine, cosine = odd_polynomial(angle, c.SIN, square), polynomial(square, c.COS).fma(square, 1)
    return flip_sign(near.where(sine, cosine), sign_bit(rest)), near.where(cosine, sine)


def _positive_lgamma(x: Vector) -> Vector:
    k, m = split(x)
    log_m, below_one = log1p_near_zero(m - 1), x < 1
    high, low = c.LN_2[format_of(x).width]
    # Below 1, it is lgamma(x + 1) - log(x).
    from_one, from_two = below_one.where(x, x - 1), x - below_one.where(x.like(1), 2)
    minus_log = below_one.where(k.fma(-high, -log_m), 0)
    near = (from_one * from_two).fma(polynomial(from_two, c.LGAMMA), minus_log)
    inverse = 1 / x
    series = polynomial(inverse * inverse, c.STIRLING)
    correction = inverse.fma(series, math.log(math.tau) / 2 - 0.5)
    far = (x - 0.5).fma(k.fma(high, -1) + k.fma(low, log_m), correction)
    return (x <= _STIRLING_FROM).where(near, far)


def lgamma(x: Vector) -> Vector:
    def reflected(x: Vector) -> Vector:
        sine, mirrored = _sine_and_cosine(x)[0], _positive_lgamma(-x)
        # The product would underflow, and this close to zero the function is even.
        value = (x > -(2.0**-60)).where(mirrored, -log(abs(sine * x) / math.pi) - mirrored)
        return (x == x.intrinsic("floor")).where(math.inf, value)

    return (x == 0).where(math.inf, _reflecting(x, _positive_lgamma, reflected))


def _positive_digamma(x: Vector) -> Vector:
    high, low = c.DIGAMMA_ROOT[format_of(x).width]
    is_near = x <= _STIRLING_FROM
    from_root, fitted = (x - high) - low, polynomial(x - 1.5, c.DIGAMMA)
    numerator = from_root * x.fma(fitted, 1 / c.DIGAMMA_ROOT[64][0])
    quotient = is_near.where(numerator, 1) / is_near.where(x.fma(x, x), x)
    series = quotient.fma(polynomial(quotient * quotient, c.FAR_DIGAMMA), -0.5)
    return is_near.where(quotient, quotient.fma(series, log(x)))


def digamma(x: Vector) -> Vector:
    def reflected(x: Vector) -> Vector:
        sine, cosine = _sine_and_cosine(x)
        value = _positive_digamma(1 - x) - cosine * math.pi / sine
        return (sine == 0).where(math.nan, value)

    pole = flip_sign(x.like(-math.inf), sign_bit(x))
    return (x == 0).where(pole, _reflecting(x, _positive_digamma, reflected))


def _positive_trigamma(x: Vector) -> Vector:
    # Near zero, it is 1 / x^2 + trigamma(x + 1).
    inverse = 1 / x
    square = inverse * inverse
    near = inverse.fma(inverse, polynomial(x - 1.5, c.TRIGAMMA) / x.fma(x + 2, 1))
    far = square.fma(inverse.fma(polynomial(square, c.FAR_TRIGAMMA), 0.5), inverse)
    return (x <= _STIRLING_FROM).where(near, far)


def trigamma(x: Vector) -> Vector:
    def reflected(x: Vector) -> Vector:
        pole = math.pi / _sine_and_cosine(x)[0]
        value = pole.fma(pole, -_positive_trigamma(1 - x))
        return (x == x.intrinsic("floor")).where(math.inf, value)

    return _reflecting(x, _positive_trigamma, reflected)


def _positive_zeta(s: Vector, q: Vector) -> Vector:
    """The first terms of the sum of (q + k)^-s, and the rest by Euler and Maclaurin's formula."""

    def step(total: Vector, raised: Vector, k: Vector) -> tuple[Vector, ...]:
        raised = power(q + k, 1 - s)
        return total + raised / (q + k), raised, k + 1

    zero = q.like(0)
    total, raised, _ = repeat(step, (zero, zero, zero), lambda total, raised, k: k < _ZETA_TERMS)
    inverse = 1 / (q + (_ZETA_TERMS - 1))
    term, rest = raised * inverse * inverse * s, raised * inverse * -0.5
    for k, coefficient in enumerate(c.EULER_MACLAURIN[64]):
        rest = term.fma(coefficient, rest)
        term = term * ((s + (2 * k + 1)) * inverse) * ((s + (2 * k + 2)) * inverse)
    return total + (raised == 0).where(0, raised / (s - 1) + rest)


def zeta(s: Vector, q: Vector) -> Vector:
    """The sum of (q + k)^-s. Each base is rounded, so in float64 the error is about `s` ulp."""
    if q.dtype == np.float32:
        return in_double(zeta, s, q)
    floor = q.intrinsic("floor")

    def reflected() -> Vector:
        """The terms on either side of zero. Those below it end at q."""
        below = _positive_zeta(s, floor + 1 - q) - _positive_zeta(s, 1 - q)
        is_even = (s * 0.5).intrinsic("floor") == s * 0.5
        value = _positive_zeta(s, q - floor) + is_even.where(below, -below)
        return (q == floor).where(math.inf, (s == s.intrinsic("floor")).where(value, math.nan))

    value = patched(_positive_zeta(s, q), q < 0, reflected)
    return (s > 1).where(value, (s == 1).where(s.like(math.inf), math.nan))
