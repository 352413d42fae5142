"""The exponential and the hyperbolic functions, from exp(x) = 2^n exp(x - n log(2))."""

import math

from fastad.kernels.cpu.maths.coefficients import EXP, LN_2, SINH
from fastad.kernels.cpu.maths.floats import (
    at_least,
    at_most,
    bits_of,
    by_precision,
    format_of,
    horner,
    odd_polynomial,
    polynomial,
    with_sign_of,
)
from fastad.kernels.cpu.vector import Vector


def _count_doublings(x: Vector, offset: int) -> tuple[Vector, Vector]:
    """Integers whose low bits hold n + offset, and n as a float."""
    rounder = format_of(x).rounder + offset
    shifted = x.fma(1 / math.log(2), rounder)
    return bits_of(shifted), shifted - rounder


def _reduce(x: Vector, offset: int) -> tuple[Vector, Vector]:
    """Integers whose low bits hold n + offset, and the rest, x - n log(2)."""
    exponent, n = _count_doublings(x, offset)
    high, low = LN_2[format_of(x).width]
    return exponent, n.fma(-low, n.fma(-high, x))


def _power_of_two(biased_exponent: Vector, like: Vector) -> Vector:
    return (biased_exponent << format_of(like).fraction_bits).view(like.dtype)


def _limit(x: Vector) -> float:
    """Beyond plus or minus this, exp(x) is infinite or zero."""
    return by_precision(x, 105, 746)


def _scale(x: Vector, exponent: Vector) -> Vector:
    """x 2^n, given n plus twice the bias."""
    # Near overflow and among the denormals, 2^n is not a normal float but its two halves are.
    half = exponent >> 1
    return x * _power_of_two(half, x) * _power_of_two(exponent - half, x)


def exp(x: Vector, *, doublings: int = 0) -> Vector:
    """exp(x) 2^doublings"""
    form, limit = format_of(x), _limit(x)
    exponent, rest = _reduce(at_most(at_least(x, -limit), limit), 2 * form.bias + doublings)
    return _scale(horner(rest, (1, 1, *EXP[form.width])), exponent)


def exp2(x: Vector) -> Vector:
    form, limit = format_of(x), by_precision(x, 152, 1077)
    clamped, rounder = at_most(at_least(x, -limit), limit), form.rounder + 2 * form.bias
    shifted = clamped + rounder
    rest = (clamped - (shifted - rounder)) * math.log(2)
    return _scale(horner(rest, (1, 1, *EXP[form.width])), bits_of(shifted))


def precise_exp(x: Vector, correction: Vector) -> Vector:
    """exp(x + correction) for a tiny correction, accurate enough to make whole powers exact."""
    form, limit = format_of(x), _limit(x)
    clamped = at_most(at_least(x, -limit), limit)
    exponent, n = _count_doublings(clamped, 2 * form.bias)
    high, low = LN_2[form.width]
    exact, tiny = n.fma(-high, clamped), n.fma(-low, (x == clamped).where(correction, 0))
    rest, leading = exact + tiny, exact + 1
    lost = (1 - leading) + exact + tiny
    return _scale(leading + (rest * rest).fma(polynomial(rest, EXP), lost), exponent)


def decay(x: Vector) -> Vector:
    """exp(-|x|), which is cheaper than `exp` since it cannot overflow."""
    # 2^n is raised to keep it normal, and the polynomial is lowered to match.
    form, headroom = format_of(x), 64
    exponent, rest = _reduce(at_least(-abs(x), -_limit(x)), form.bias + headroom)
    lowered = [math.ldexp(coefficient, -headroom) for coefficient in (1, 1, *EXP[form.width])]
    return horner(rest, lowered) * _power_of_two(exponent, x)


def _scaled_expm1(x: Vector, doublings: int) -> Vector:
    """expm1(x) 2^doublings, for as long as 2^(n + doublings) is a normal float."""
    exponent, rest = _reduce(x, format_of(x).bias + doublings)
    scale = _power_of_two(exponent, x)
    return (rest * polynomial(rest, EXP)).fma(rest, rest).fma(scale, scale - 2.0**doublings)


def expm1(x: Vector) -> Vector:
    # Halved, because the last finite results have a 2^n that is infinite.
    half = _scaled_expm1(at_most(at_least(x, -40), by_precision(x, 89, 710)), doublings=-1)
    return (abs(x) < 2.0**-60).where(x, half + half)


def tanh(x: Vector) -> Vector:
    magnitude = at_most(abs(x), 20)
    grown = _scaled_expm1(magnitude + magnitude, doublings=0)
    return with_sign_of(grown / (grown + 2), x)


def sinh(x: Vector) -> Vector:
    magnitude = abs(x)
    half = exp(magnitude, doublings=-1)
    return with_sign_of((magnitude < 1).where(odd_polynomial(x, SINH), half - 0.25 / half), x)


def cosh(x: Vector) -> Vector:
    half = exp(abs(x), doublings=-1)
    return half + 0.25 / half
