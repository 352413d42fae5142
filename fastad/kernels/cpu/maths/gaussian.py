"""The error function, its complements and its inverses."""

import math

from fastad.kernels.cpu.maths import coefficients as c
from fastad.kernels.cpu.maths.control import patched
from fastad.kernels.cpu.maths.exponential import decay, precise_exp
from fastad.kernels.cpu.maths.floats import at_most, by_precision, polynomial, with_sign_of
from fastad.kernels.cpu.maths.logarithm import log
from fastad.kernels.cpu.vector import Vector


def erf(x: Vector) -> Vector:
    magnitude = at_most(abs(x), by_precision(x, 4, 6))
    near = polynomial(magnitude * magnitude, c.ERF).fma(magnitude, magnitude)
    far = 1 - decay(polynomial(magnitude - 1, c.LOG_ERFC))
    return with_sign_of((magnitude < 1).where(near, far), x)


def _positive_erfcx(x: Vector) -> Vector:
    """erfcx on the half line, mapped to an interval after Shepherd and Laframboise (1981)."""
    bounded = at_most(x, 2.0**60)
    t = bounded / (bounded + 3)
    return t.fma(polynomial(t.fma(2, -1), c.ERFCX), 0.5) / (x + 0.5)


def _exp_of_product(a: Vector, b: Vector) -> Vector:
    """exp(a b), without the product's rounding error, which the exponential would magnify."""
    product = a * b
    return precise_exp(product, a.fma(b, -product))


def erfc(x: Vector) -> Vector:
    tail = _positive_erfcx(abs(x)) * _exp_of_product(x, -x)
    return (x < 0).where(2 - tail, tail)


def erfcx(x: Vector) -> Vector:
    mirrored = _positive_erfcx(abs(x))
    return (x < 0).where(_exp_of_product(x, x).fma(2, -mirrored), mirrored)


def _inverse_ratio(complement: Vector) -> Vector:
    """erfinv(x) / x, given 1 - x^2. It is smooth in w = -log(1 - x^2), as Giles (2011) found."""
    w = -log(complement)

    def tail() -> Vector:
        root = w.intrinsic("sqrt")
        v = 1 / root.intrinsic("sqrt")
        far = polynomial(v - 17 / 32, c.FAR_ERFINV)
        farthest = polynomial(v - 5 / 16, c.FARTHEST_ERFINV)
        return ((w < 25).where(far, farthest) + 1) * root

    return patched(polynomial(w - 3.125, c.ERFINV), w > 6.25, tail)


def erfinv(x: Vector) -> Vector:
    return x * _inverse_ratio(x.fma(-x, 1))


def ndtri(p: Vector) -> Vector:
    centred = p.fma(2, -1)
    return centred * math.sqrt(2) * _inverse_ratio((p * 4).fma(-p, p * 4))
