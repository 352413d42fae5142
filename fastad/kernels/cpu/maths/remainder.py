"""The exact remainder of floats, by long division with nearly a whole fraction for each digit."""

import math

from fastad.kernels.cpu.maths.control import repeat
from fastad.kernels.cpu.maths.floats import bits_of, format_of, with_sign_of
from fastad.kernels.cpu.vector import Vector


def fmod(x: Vector, y: Vector) -> Vector:
    """The remainder with the sign of `x`, as in C."""
    form, divisor = format_of(x), abs(y)
    normalised = (divisor < form.smallest_normal).where(divisor * 2.0**form.width, divisor)
    # The divisor's digits, at a scale that keeps each quotient among the exact integers.
    scale = bits_of(x.like(2.0 ** (1 - form.fraction_bits)))
    digits = (bits_of(normalised) & form.fraction_mask | scale).view(x.dtype)

    def step(rest: Vector) -> list[Vector]:
        aligned = digits * (bits_of(rest) & ~form.fraction_mask).view(x.dtype)
        multiple = (aligned > divisor).where(aligned, divisor)
        reduced = (-(rest / multiple).intrinsic("trunc")).fma(multiple, rest)
        reduced = (reduced < 0).where(reduced + multiple, reduced)  # The quotient rounded up.
        return [(rest >= divisor).where(reduced, rest)]

    start = ((abs(x) < math.inf) & (divisor > 0)).where(abs(x), math.nan)
    (remainder,) = repeat(step, [start], lambda rest: rest >= divisor)
    return with_sign_of(remainder, x)
