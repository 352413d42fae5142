"""Reduces an angle of any size to n pi / 2 + rest, with |rest| at most about pi / 4."""

import math

import numpy as np
from llvmlite import ir

from fastad.common.dtypes import FLOAT64, INT64
from fastad.kernels.cpu.emitter import counted_loop, global_bytes
from fastad.kernels.cpu.extent import I64
from fastad.kernels.cpu.maths.coefficients import HALF_PI, TWO_OVER_PI
from fastad.kernels.cpu.maths.control import spill
from fastad.kernels.cpu.maths.floats import bits_of, by_precision, format_of
from fastad.kernels.cpu.vector import Vector

_WINDOW = ir.IntType(192)
_POINT = _WINDOW.width - 2  # Bits after the binary point. The two before it are the quadrant.
_PIECE = 48  # Bits that are converted to a float at a time.
# 2 / pi as a little-endian integer, with a window's worth of leading zeros.
_DIGITS = bytearray.fromhex(TWO_OVER_PI)[::-1] + bytes(_WINDOW.width // 8)


def reduce_angle(angle: Vector) -> tuple[Vector, Vector]:
    """Integers whose two low bits are those of n, and the rest. The angle is not negative."""
    form = format_of(angle)
    shifted = angle.fma(2 / math.pi, form.rounder)
    n, rest = shifted - form.rounder, angle
    for part in HALF_PI[form.width]:
        rest = n.fma(-part, rest)

    def is_huge(x: Vector) -> Vector:
        """Whether three floats of pi / 2 are too few."""
        return (x > by_precision(x, 2.0**17, 2.0**40)) & (x < math.inf)

    angles, quadrants, rests = spill(angle), spill(bits_of(shifted)), spill(rest)
    builder, is_rare = angle.builder, is_huge(angle).any()
    with builder.if_then(is_rare, likely=False), counted_loop(builder, angle.lanes) as lane:
        single = angles.step(lane).load(1)
        with builder.if_then(is_huge(single).lane(0)):
            quadrant, exact_rest = _reduce_huge(single.instruction("fpext", FLOAT64))
            quadrants.step(lane).store(quadrant.instruction("trunc", form.unsigned))
            rests.step(lane).store(exact_rest.instruction("fptrunc", angle.dtype))
    return quadrants.load(angle.lanes), rests.load(angle.lanes)


def _reduce_huge(angle: Vector) -> tuple[Vector, Vector]:
    """Payne and Hanek's reduction of one float64."""
    builder, turns = angle.builder, _quarter_turns(angle)

    def word(value: ir.Value) -> Vector:
        return Vector.splat(builder, builder.trunc(value, I64), INT64, 1)

    def piece(number: int) -> Vector:
        """Some bits after the point. The first piece is signed, as n is rounded to nearest."""
        weight = _PIECE * (number + 1)
        bits = word(builder.lshr(turns, _WINDOW(_POINT - weight))) << 64 - _PIECE
        bits = bits.view(np.uint64 if number else np.int64) >> 64 - _PIECE
        return bits.instruction("sitofp", FLOAT64) * 2.0**-weight

    first, second, third = map(piece, range(3))
    high = first + second
    low = (first - high) + second + third
    half_pi, correction, _ = HALF_PI[64]
    quadrant = (word(builder.lshr(turns, _WINDOW(_POINT - 1))) + 1) >> 1
    return quadrant, high.fma(half_pi, low.fma(half_pi, high * correction))


def _quarter_turns(angle: Vector) -> ir.Value:
    """angle 2 / pi, modulo 4, in fixed point.

    It needs only a window on the bits of 2 / pi: earlier ones add multiples of 4, and later ones
    add next to nothing. The window starts on a byte, and the angle is shifted to make up for that.
    """
    builder, form, bits = angle.builder, format_of(angle), bits_of(angle)
    significand = bits & form.fraction_mask | 1 << form.fraction_bits
    exponent = (bits >> form.fraction_bits) - (form.bias + form.fraction_bits)
    skipped_bits = (4 * len(TWO_OVER_PI) - _POINT) - exponent
    start = global_bytes(builder, "two_over_pi", _DIGITS).step(((skipped_bits + 7) >> 3).lane(0))
    window = builder.load(start.address, typ=_WINDOW, align=1)
    return builder.mul(window, builder.zext((significand << (-skipped_bits & 7)).lane(0), _WINDOW))
