"""What the functions share: the layout of a float, and polynomials."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastad.kernels.cpu.vector import Vector

Table = Mapping[int, Sequence[float]]


class Format(NamedTuple):
    """A float is a sign, an exponent plus `bias`, and a fraction."""

    width: int
    fraction_bits: int
    bias: int
    unsigned: type

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1

    @property
    def rounder(self) -> float:
        """The addend that rounds a number to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.fraction_bits


_FORMATS = {4: Format(32, 23, 127, np.uint32), 8: Format(64, 52, 1023, np.uint64)}


def format_of(x: Vector) -> Format:
    return _FORMATS[x.dtype.itemsize]


def by_precision(x: Vector, single: float, double: float) -> float:
    return single if x.dtype == np.float32 else double


def in_double(function: Callable[..., Vector], *operands: Vector) -> Vector:
    """`function` computed in float64, and rounded to the dtype of the operands."""
    if operands[0].dtype == np.float64:
        return function(*operands)
    wide = function(*(each.instruction("fpext", np.float64) for each in operands))
    return wide.instruction("fptrunc", np.float32)


def bits_of(x: Vector) -> Vector:
    return x.view(format_of(x).unsigned)


def sign_bit(x: Vector) -> Vector:
    return bits_of(x) & (1 << format_of(x).width - 1)


def flip_sign(x: Vector, sign: Vector) -> Vector:
    """`x`, negated where the top bit of `sign`, its only one, is set."""
    return (bits_of(x) ^ sign).view(x.dtype)


def with_sign_of(magnitude: Vector, x: Vector) -> Vector:
    """A cheaper `copysign`, for a `magnitude` that is not negative unless `x` is."""
    return (bits_of(magnitude) | sign_bit(x)).view(x.dtype)


def at_least(x: Vector, low: float) -> Vector:
    """The larger of the two. NaN passes through."""
    return (x < low).where(low, x)


def at_most(x: Vector, high: float) -> Vector:
    """The smaller of the two. NaN passes through."""
    return (x > high).where(high, x)


def horner(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The polynomial with these coefficients, from the constant term up."""
    if len(coefficients) >= 10:
        # Odd and even powers apart: the processor overlaps two chains of half the length.
        # The two largest terms still come last, which keeps the rounding error down.
        square = x * x
        even, odd = horner(square, coefficients[2::2]), horner(square, coefficients[3::2])
        return odd.fma(x, even).fma(x, coefficients[1]).fma(x, coefficients[0])
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def polynomial(x: Vector, table: Table) -> Vector:
    return horner(x, table[format_of(x).width])


def odd_polynomial(x: Vector, table: Table, square: Vector | None = None) -> Vector:
    """x + x^3 P(x^2), with the largest term added last."""
    square = x * x if square is None else square
    return (square * polynomial(square, table)).fma(x, x)
