"""The circular functions and their inverses."""

import math

from fastad.kernels.cpu.maths.coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TAN
from fastad.kernels.cpu.maths.floats import (
    flip_sign,
    format_of,
    odd_polynomial,
    polynomial,
    sign_bit,
    with_sign_of,
)
from fastad.kernels.cpu.maths.quadrant import reduce_angle
from fastad.kernels.cpu.vector import Vector


def _sine(quadrant: Vector, rest: Vector) -> Vector:
    square = rest * rest
    cosine = polynomial(square, COS).fma(square, 1)
    value = ((quadrant & 1) == 0).where(odd_polynomial(rest, SIN, square), cosine)
    return flip_sign(value, (quadrant & 2) << format_of(rest).width - 2)


def sin(x: Vector) -> Vector:
    return flip_sign(_sine(*reduce_angle(abs(x))), sign_bit(x))


def cos(x: Vector) -> Vector:
    quadrant, rest = reduce_angle(abs(x))
    return _sine(quadrant + 1, rest)


def tan(x: Vector) -> Vector:
    quadrant, rest = reduce_angle(abs(x))
    tangent = odd_polynomial(rest, TAN)
    return flip_sign(((quadrant & 1) == 0).where(tangent, -1 / tangent), sign_bit(x))


def _from_right_angles(count: int, angle: Vector) -> Vector:
    """count pi / 2 - angle"""
    high, low, _ = HALF_PI[format_of(angle).width]
    return (count * high - angle) + count * low


def _small_arcsine(x: Vector) -> tuple[Vector, Vector]:
    """Where |x| is below 1/2, and asin |x| there. Elsewhere it is half of acos |x|."""
    magnitude = abs(x)
    small = magnitude < 0.5
    square = small.where(x * x, magnitude.fma(-0.5, 0.5))
    return small, odd_polynomial(small.where(magnitude, square.intrinsic("sqrt")), ASIN, square)


def asin(x: Vector) -> Vector:
    small, angle = _small_arcsine(x)
    return with_sign_of(small.where(angle, _from_right_angles(1, angle + angle)), x)


def acos(x: Vector) -> Vector:
    small, angle = _small_arcsine(x)
    large = (x < 0).where(math.pi - (angle + angle), angle + angle)
    return small.where(_from_right_angles(1, with_sign_of(angle, x)), large)


def _first_quadrant(rise: Vector, run: Vector) -> Vector:
    """atan(rise / run), for sides that are not negative, nor both zero or infinite."""
    steep = rise > run
    angle = odd_polynomial(steep.where(run, rise) / steep.where(rise, run), ATAN)
    return steep.where(math.pi / 2 - angle, angle)


def atan(x: Vector) -> Vector:
    return with_sign_of(_first_quadrant(abs(x), x.like(1)), x)


def atan2(y: Vector, x: Vector) -> Vector:
    rise, run = abs(y), abs(x)
    angle = (rise == run).where((y == 0).where(rise, math.pi / 4), _first_quadrant(rise, run))
    return with_sign_of((sign_bit(x) == 0).where(angle, math.pi - angle), y)
