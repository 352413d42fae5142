"""Conversions between float16 and float32, on the bits, as not every processor has them."""

import numpy as np

from fastad.kernels.cpu.vector import Vector

_DROPPED_BITS = 23 - 10
_BIAS_DIFFERENCE = (127 - 15) << 23
_SIGN, _INFINITY, _NAN, _SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def widen(x: Vector) -> Vector:
    bits = x.instruction("zext", np.int32)
    magnitude = bits & (_SIGN - 1)
    aligned = magnitude << _DROPPED_BITS
    normal = (magnitude < _INFINITY).where(aligned + _BIAS_DIFFERENCE, aligned | 0x7F800000)
    denormal = (magnitude.instruction("sitofp", np.float32) * 2.0**-24).view(np.int32)
    unsigned = (magnitude < _SMALLEST_NORMAL).where(denormal, normal)
    return (unsigned | (bits & _SIGN) << 16).view(np.float32)


def narrow(x: Vector) -> Vector:
    """The nearest float16, with ties to even."""
    magnitude = abs(x)
    bits = magnitude.view(np.int32)
    rounding = ((bits >> _DROPPED_BITS) & 1) + (2 ** (_DROPPED_BITS - 1) - 1)
    normal = (bits - _BIAS_DIFFERENCE + rounding) >> _DROPPED_BITS
    # Floats just above 0.5 are spaced as float16's denormals are, so the addition rounds.
    denormal = (magnitude + 0.5).view(np.int32) & (_SIGN - 1)
    unsigned = (magnitude < 2.0**-14).where(denormal, normal.intrinsic("smin", _INFINITY))
    sign = (x.view(np.int32) >> 16) & _SIGN
    return ((x != x).where(_NAN, unsigned) | sign).instruction("trunc", np.float16)
