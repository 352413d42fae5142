"""Device functions that libdevice lacks. The simulator calls them as they are.

For a GPU they are compiled with the words of `intrinsics.py` in place of those imported here.
The arguments and the result of each have one type.
"""

import math
from typing import Any

from numpy import float64, int64, uint32, uint64

from fastad.kernels.cuda.simulated import VOCABULARY, like, pointer, select

copysign, exp, fabs, floor = (VOCABULARY[name] for name in ("copysign", "exp", "fabs", "floor"))
log, log1p, pow, rint, tan = (VOCABULARY[name] for name in ("log", "log1p", "pow", "rint", "tan"))


def locate(table: int, slot: int, offset: int) -> int:
    return (0 if slot < 0 else pointer(table, int64)[slot]) + offset


def sigmoid(x: Any) -> Any:
    decay, one = exp(-fabs(x)), like(x, 1)
    return select(x < like(x, 0), decay, one) / (one + decay)


def softplus(x: Any) -> Any:
    return select(x > like(x, 0), x, like(x, 0)) + log1p(exp(-fabs(x)))


def logit(x: Any) -> Any:
    """Near one half, from the excess of the odds over 1, which keeps the digits."""
    one = like(x, 1)
    if fabs(x - like(x, 0.5)) < like(x, 0.25):
        return log1p((x + x - one) / (one - x))
    return log(x) - log1p(-x)


def _tan_pi(x: Any) -> Any:
    return tan((x - rint(x)) * like(x, math.pi))


def digamma(x: Any) -> Any:
    """Reflected to the right, moved up past 10, and finished by the asymptotic series."""
    zero, one = like(x, 0), like(x, 1)
    if x == zero:
        return copysign(like(x, math.inf), -x)
    total = zero
    if x < zero:
        if x == floor(x):
            return like(x, math.nan)
        total, x = like(x, -math.pi) / _tan_pi(x), one - x
    while x < like(x, 10):
        total, x = total - one / x, x + one
    square, series = one / (x * x), zero
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + like(x, coefficient)) * square
    return total + log(x) - like(x, 0.5) / x - series
