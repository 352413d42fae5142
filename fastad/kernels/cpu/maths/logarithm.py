"""Logarithms, from log(2^k m) = k log(2) + log(m), with m between sqrt(1/2) and sqrt(2)."""

import math

import numpy as np

from fastad.kernels.cpu.maths.coefficients import LOG, LOG10_2
from fastad.kernels.cpu.maths.floats import Table, bits_of, format_of, polynomial, with_sign_of
from fastad.kernels.cpu.vector import Vector


def log1p_near_zero(x: Vector, table: Table = LOG) -> Vector:
    """log(1 + x) over the interval that `table` was fitted to."""
    if x.dtype == np.float32:
        return (x * polynomial(x, table)).fma(x, x)  # x + x^2 P(x)
    # In float64 it pays to divide, for a series less than half as long:
    # log(1 + x) = 2 atanh(s) = 2 s + s^3 P(s^2), in which 2 s = x - s x.
    s = x / (x + 2)
    square = s * s
    return square.fma(polynomial(square, table), -x).fma(s, x)


def _split_bits(bits: Vector, dtype: np.dtype) -> tuple[Vector, Vector]:
    """k and m, from the bits of a positive float whose exponent field may be negative."""
    form = format_of(bits)
    lowest_m = int(dtype.type(math.sqrt(0.5)).view(form.unsigned))
    if dtype == np.float32:
        offset = bits - lowest_m
        k = (offset.view(np.int32) >> form.fraction_bits).instruction("sitofp", dtype)
    else:
        # AVX2 can neither shift nor convert an int64, so k + 2048 becomes the low bits of 2^52.
        offset = bits + (2**63 - lowest_m)
        raised = offset >> form.fraction_bits
        k = (raised | int(np.float64(2**52).view(np.uint64))).view(dtype) - (2.0**52 + 2048)
    return k, ((offset & form.fraction_mask) + lowest_m).view(dtype)


def split(x: Vector) -> tuple[Vector, Vector]:
    """k and m for a positive, finite `x`. Any other gives finite nonsense."""
    form = format_of(x)
    normalised = bits_of(x * 2.0**form.width) - (form.width << form.fraction_bits)
    return _split_bits((x < form.smallest_normal).where(normalised, bits_of(x)), x.dtype)


def with_limits(logarithm: Vector, x: Vector, pole: float = 0) -> Vector:
    """`logarithm`, corrected where `x` is NaN, infinite, or not above the pole."""
    outside = (x == pole).where(x.like(-math.inf), math.nan)
    return (x <= pole).where(outside, (x < math.inf).where(logarithm, x))


def log(x: Vector) -> Vector:
    k, m = split(x)
    return with_limits(k.fma(math.log(2), log1p_near_zero(m - 1)), x)


def log2(x: Vector) -> Vector:
    k, m = split(x)
    return with_limits(log1p_near_zero(m - 1).fma(1 / math.log(2), k), x)


def log10(x: Vector) -> Vector:
    k, m = split(x)
    high, low = LOG10_2[format_of(x).width]
    return with_limits(k.fma(high, log1p_near_zero(m - 1).fma(1 / math.log(10), k * low)), x)


def log1p(x: Vector) -> Vector:
    bits = bits_of(x + 1)
    k, m = _split_bits(bits, x.dtype)
    # The sum dropped low bits of x, so take m - 1 = x 2^-k + (2^-k - 1) from x itself.
    # Four times 2^-k is a normal float for every k.
    scale = (bits_of(x.like(4)) - (bits - bits_of(m))).view(x.dtype)
    small = log1p_near_zero(x.fma(scale, scale - 4) * 0.25)
    return with_limits(with_sign_of(k.fma(math.log(2), small), x), x, pole=-1)


def _area(magnitude: Vector, excess: Vector) -> Vector:
    """log(1 + excess), which tends to log(2 magnitude) before the squares in `excess` overflow."""
    huge = magnitude > 2.0**30
    return log1p(huge.where(magnitude - 1, excess)) + huge.where(excess.like(math.log(2)), 0)


def asinh(x: Vector) -> Vector:
    magnitude = abs(x)
    excess = magnitude.fma(magnitude / (x.fma(x, 1).intrinsic("sqrt") + 1), magnitude)
    return with_sign_of(_area(magnitude, excess), x)


def acosh(x: Vector) -> Vector:
    return (x < 1).where(math.nan, _area(x, (x - 1) + x.fma(x, -1).intrinsic("sqrt")))


def atanh(x: Vector) -> Vector:
    magnitude = abs(x)
    return with_sign_of(log1p((magnitude + magnitude) / (1 - magnitude)) * 0.5, x)
