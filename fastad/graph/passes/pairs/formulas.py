"""The elementary functions of `x + iy`, in real arithmetic.

The sign of a zero picks the side of a branch cut, and nothing overflows long before the result
does. Infinite and NaN operands give what C99 prescribes, as NumPy's functions do. `tanh` and the
inverse functions follow Kahan, "Branch cuts for complex elementary functions", 1987.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.graph.passes.pairs.values import Complex, Real, call
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive

_exp, _log, _log1p, _sqrt, _sin, _cos, _asinh, _atan2, _hypot, _copysign = (
    partial(call, each)
    for each in (
        p.exp, p.log, p.log1p, p.sqrt, p.sin, p.cos, p.asinh, p.atan2, p.hypot, p.copysign
    )
)  # fmt: skip
_FAR = 20  # from here on, `exp(-x)` is nothing beside `exp(x)`


def choose(condition: Real, chosen: Complex, otherwise: Complex) -> Complex:
    return Complex(
        condition.where(chosen.real, otherwise.real), condition.where(chosen.imag, otherwise.imag)
    )


def _is_zero(z: Complex) -> Real:
    return z.real.equals(0) & z.imag.equals(0)


def _is_infinite(x: Real) -> Real:
    return abs(x).equals(math.inf)


def _is_finite(x: Real) -> Real:
    return abs(x) < math.inf


def _has_infinity(z: Complex) -> Real:
    return _is_infinite(z.real) | _is_infinite(z.imag)


def _number(model: Complex, real: float) -> Complex:
    return Complex(model.real.like(real), model.real.like(0))


def _turned(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`f(iz) / i` for an odd `f` with real coefficients, which only exchanges the parts."""

    def exchanged(z: Complex) -> Complex:
        w = function(Complex(z.imag, z.real))
        return Complex(w.imag, w.real)

    return exchanged


def divide(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which never squares the divisor."""
    is_wide = abs(b.real) >= abs(b.imag)
    larger, smaller = is_wide.where(b.real, b.imag), is_wide.where(b.imag, b.real)
    is_zero = _is_zero(b)
    ratio = is_zero.where(0, smaller / larger)
    scale = is_zero.where(math.inf, 1 / (larger + smaller * ratio))
    x, y = is_zero.where(0, a.real * ratio), is_zero.where(0, a.imag * ratio)
    real, imag = is_wide.where(a.real + y, x + a.imag), is_wide.where(a.imag - x, y - a.real)
    return Complex(real * scale, imag * scale)


def _growth(x: Real) -> tuple[Real, Real]:
    """Two factors of `exp(x)`, so that a small sine can come between them and an overflow."""
    is_large = x > math.log(np.finfo(x.dtype).max) - 1
    first = _exp(is_large.where(x * 0.5, x))
    return first, is_large.where(first, 1)


def exp(z: Complex) -> Complex:
    (first, second), y = _growth(z.real), z.imag
    has_no_angle = _is_infinite(z.real) & ~_is_finite(y)
    imag = (has_no_angle & (z.real < 0)).where(_copysign(0, y), first * _sin(y) * second)
    return Complex(has_no_angle.where(first, first * _cos(y) * second), y.equals(0).where(y, imag))


def expm1(z: Complex) -> Complex:
    far, half = exp(z), _sin(z.imag * 0.5)
    near = call(p.expm1, z.real) * _cos(z.imag) - 2 * half * half
    return Complex((abs(z.real) < 1).where(near, far.real - 1), far.imag)


def log(z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    larger, smaller = call(p.maximum, x, y), call(p.minimum, x, y)
    is_near_one = (larger > 0.5) & (larger < 2)
    ratio = larger.equals(smaller).where(1, smaller / larger)
    rest = is_near_one.where((larger - 1) * (larger + 1) + smaller * smaller, ratio * ratio)
    size = is_near_one.where(0, _log(larger)) + 0.5 * _log1p(rest)
    return Complex(_has_infinity(z).where(math.inf, size), _atan2(z.imag, z.real))


def log1p(z: Complex) -> Complex:
    x, y = z.real, z.imag
    far, is_small = log(Complex(x + 1, y)), (abs(x) < 0.5) & (abs(y) < 0.5)
    return Complex(is_small.where(0.5 * _log1p(x * (2 + x) + y * y), far.real), far.imag)


def sqrt(z: Complex) -> Complex:
    limits, larger = np.finfo(z.real.dtype), call(p.maximum, abs(z.real), abs(z.imag))
    is_huge, is_tiny = larger > float(limits.max) / 4, larger < float(limits.tiny) * 4
    scale = is_huge.where(0.5, is_tiny.where(2.0**32, larger.like(1)))
    x, y = abs(z.real) * scale * scale, z.imag * scale * scale
    major = abs(y).equals(math.inf).where(math.inf, _sqrt((x + _hypot(x, y)) * 0.5) / scale)
    minor = (major.equals(0) | abs(y).equals(math.inf)).where(major, abs(z.imag) / (2 * major))
    is_left = z.real < 0
    return Complex(is_left.where(minor, major), _copysign(is_left.where(major, minor), z.imag))


def _hyperbolic(x: Real, by_sinh: Real, by_cosh: Real) -> tuple[Real, Real]:
    """`sinh(x) * by_sinh` and `cosh(x) * by_cosh`. A factor of zero wins over inf and NaN."""
    is_far = abs(x) > _FAR
    first, second = _growth(abs(x))
    odd = is_far.where(_copysign(0.5 * first, x), call(p.sinh, x))
    even = is_far.where(0.5 * first, 0.5 * (first + 1 / first))
    by_sinh = (x.equals(0) & ~_is_finite(by_sinh)).where(1, by_sinh)
    return (
        by_sinh.equals(0).where(_copysign(1, x) * by_sinh, odd * by_sinh * second),
        by_cosh.equals(0).where(by_cosh, even * by_cosh * second),
    )


def _cosine_beside(z: Complex) -> Real:
    """Of the imaginary part. An infinity stays one, even if it has no direction."""
    return (_is_infinite(z.real) & ~_is_finite(z.imag)).where(1, _cos(z.imag))


def sinh(z: Complex) -> Complex:
    return Complex(*_hyperbolic(z.real, _cosine_beside(z), _sin(z.imag)))


def cosh(z: Complex) -> Complex:
    imag, real = _hyperbolic(z.real, _sin(z.imag), _cosine_beside(z))
    return Complex(real, imag)


def tanh(z: Complex) -> Complex:
    x, y, is_far = z.real, z.imag, abs(z.real) > _FAR
    slope = (_is_infinite(x) & ~_is_finite(y)).where(_copysign(0, y), call(p.tan, y))
    secant, s = 1 + slope * slope, call(p.sinh, x)
    below = 1 + secant * s * s
    real = is_far.where(_copysign(1, x), secant * _sqrt(1 + s * s) * s / below)
    imag = is_far.where(4 * slope / secant * _exp(-2 * abs(x)), slope / below)
    real = (is_far & ~_is_finite(slope)).where(math.nan, real)
    return Complex(x.equals(0).where(x, real), y.equals(0).where(y, imag))


def _roots(z: Complex) -> tuple[Complex, Complex]:
    """Of `1 - z` and `1 + z`."""
    return sqrt(Complex(1 - z.real, -z.imag)), sqrt(Complex(1 + z.real, z.imag))


def _asinh_of_area(a: Complex, b: Complex) -> Real:
    """Of the imaginary part of `conj(a) * b`, which may itself be too large to hold."""
    half = a.real * 0.5 * b.imag - a.imag * 0.5 * b.real
    is_huge = abs(half) > 1e10
    area = is_huge.where(half, a.real * b.imag - a.imag * b.real)
    return _asinh(area) + _copysign(is_huge.where(math.log(2), half.like(0)), half)


def asin(z: Complex) -> Complex:
    a, b = _roots(z)
    near = Complex(
        z.real.equals(0).where(z.real, _atan2(z.real, (a * b).real)), _asinh_of_area(a, b)
    )
    far = Complex(_atan2(z.real, abs(z.imag)), _copysign(math.inf, z.imag))
    return choose(_has_infinity(z), far, near)


def acos(z: Complex) -> Complex:
    a, b = _roots(z)
    angle = z.real.equals(0).where(math.pi / 2, 2 * _atan2(a.real, b.real))
    far = Complex(_atan2(abs(z.imag), z.real), _copysign(math.inf, -z.imag))
    return choose(_has_infinity(z), far, Complex(angle, _asinh_of_area(b, a)))


def acosh(z: Complex) -> Complex:
    w = acos(z)
    return Complex(abs(w.imag), _copysign(w.real, z.imag))


def atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    gap, reach = _hypot(1 - x, y), _hypot(1 + x, y)
    size = (gap < 0.1).where(2 * (_log(reach) - _log(gap)), _log1p(x / gap / gap * 4))
    angle = _atan2(y / reach * 2, (1 - x) * ((1 + x) / reach) - y * (y / reach))
    is_far = _has_infinity(z)
    size = (is_far | x.equals(0)).where(0, size)
    angle = (is_far & y.equals(y)).where(_copysign(math.pi, y), angle)
    return Complex(_copysign(size * 0.25, z.real), angle * 0.5)


def sigmoid(z: Complex) -> Complex:
    is_left, one = z.real < 0, _number(z, 1)
    small = exp(choose(is_left, z, -z))
    return divide(choose(is_left, small, one), one + small)


def power(a: Complex, b: Complex) -> Complex:
    at_zero = (b.real > 0).where(0, b.real.like(math.nan))
    result = choose(_is_zero(a), Complex(at_zero, at_zero), exp(b * log(a)))
    return choose(_is_zero(b), _number(a, 1), result)


# By the real primitive that the row's is the twin of.
FORMULAS: dict[Primitive, Callable[..., Any]] = {
    p.add: Complex.__add__, p.sub: Complex.__sub__, p.mul: Complex.__mul__, p.neg: Complex.__neg__,
    p.div: divide, p.power: power, p.sqrt: sqrt, p.where: choose, p.sigmoid: sigmoid,
    p.eq: lambda a, b: a.real.equals(b.real) & a.imag.equals(b.imag),
    p.ne: lambda a, b: call(p.ne, a.real, b.real) | call(p.ne, a.imag, b.imag),
    p.zero_wins: lambda a, b: choose(_is_zero(a), a, a * b),
    p.exp: exp, p.expm1: expm1, p.exp2: lambda z: exp(z.each(lambda x: x * math.log(2))),
    p.log: log, p.log1p: log1p,
    p.log2: lambda z: log(z).each(lambda x: x / math.log(2)),
    p.log10: lambda z: log(z).each(lambda x: x / math.log(10)),
    p.sinh: sinh, p.cosh: cosh, p.tanh: tanh,
    p.sin: _turned(sinh), p.cos: lambda z: cosh(Complex(-z.imag, z.real)), p.tan: _turned(tanh),
    p.asin: asin, p.acos: acos, p.atan: _turned(atanh),
    p.asinh: _turned(asin), p.acosh: acosh, p.atanh: atanh,
}  # fmt: skip
