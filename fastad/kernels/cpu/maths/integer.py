"""Integer division and powers, which wrap and never trap."""

from fastad.kernels.cpu.maths.control import repeat
from fastad.kernels.cpu.vector import Vector


def quotient(a: Vector, b: Vector) -> Vector:
    """Truncating division. A zero divisor gives 0."""
    if a.dtype.kind == "u":
        return (b == 0).where(0, _divide("udiv", a, b, b == 0))
    traps = (b == 0) | (b == -1)
    return traps.where(a * b, _divide("sdiv", a, b, traps))


def fmod(a: Vector, b: Vector) -> Vector:
    """The remainder with the sign of `a`. A zero divisor gives 0."""
    if a.dtype.kind == "u":
        return _divide("urem", a, b, b == 0)
    return _divide("srem", a, b, (b == 0) | (b == -1))


def _divide(instruction: str, a: Vector, b: Vector, traps: Vector) -> Vector:
    """Divide by `b`, or by 1 in the lanes where that could trap."""
    value = getattr(a.builder, instruction)(a.value, traps.where(1, b).value)
    return Vector(a.builder, value, a.dtype)


def power(base: Vector, exponent: Vector) -> Vector:
    """The power, by squaring. A negative exponent gives 0 unless the base is 1 or -1."""

    def step(result: Vector, square: Vector, bits: Vector) -> tuple[Vector, ...]:
        return ((bits & 1) != 0).where(result * square, result), square * square, bits >> 1

    negative = exponent < 0
    start = base.like(1), base, negative.where(exponent & 1, exponent)
    result, _, _ = repeat(step, start, lambda result, square, bits: bits != 0)
    return (negative & (abs(base) != 1)).where(0, result)


def _is_in_range(count: Vector) -> Vector:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def left_shift(a: Vector, count: Vector) -> Vector:
    """`a << count`, or as in torch, zero for a count that is negative or too large."""
    return _is_in_range(count).where(a << count, 0)


def right_shift(a: Vector, count: Vector) -> Vector:
    return _is_in_range(count).where(a >> count, (a < 0).where(a.like(-1), 0))
