"""The sigmoid, its integral softplus, and its inverse."""

import math

from fastad.kernels.cpu.maths.coefficients import SOFTPLUS
from fastad.kernels.cpu.maths.exponential import decay
from fastad.kernels.cpu.maths.floats import at_least, format_of, with_sign_of
from fastad.kernels.cpu.maths.logarithm import log1p, log1p_near_zero
from fastad.kernels.cpu.vector import Vector


def sigmoid(x: Vector) -> Vector:
    small = decay(x)
    return (x < 0).where(small, 1) / (small + 1)


def softplus(x: Vector) -> Vector:
    return at_least(x, 0) + log1p_near_zero(decay(x), SOFTPLUS)


def logit(x: Vector) -> Vector:
    """log(x / (1 - x)), from the excess of the larger odds over 1, to keep the digits near 1/2."""
    form, centred, smaller = format_of(x), x.fma(2, -1), (x < 0.5).where(x, 1 - x)
    denormal = smaller < form.smallest_normal  # The odds would overflow.
    excess = abs(centred / denormal.where(smaller * 2.0**form.width, smaller))
    magnitude = log1p(excess) + denormal.where(x.like(form.width * math.log(2)), 0)
    return (smaller < 0).where(math.nan, with_sign_of(magnitude, centred))
