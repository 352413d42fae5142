"""Device functions that libdevice lacks. The simulator calls them as they are.

For a GPU they are compiled with the words of `intrinsics.py` in place of those imported here.
The arguments and the result of each have one type.
"""

import math
from typing import Any

from numpy import int64

from fastad.kernels.cuda.language.simulated import VOCABULARY, like, pointer, select, sinpi

copysign, exp, fabs, floor = (VOCABULARY[name] for name in ("copysign", "exp", "fabs", "floor"))
log, log1p, pow, rint = (VOCABULARY[name] for name in ("log", "log1p", "pow", "rint"))

_SERIES_FROM = 10  # from here on, the asymptotic series below reach float64's precision
_LOW_WORD = 0xFFFFFFFF


def locate(table: int, slot: int, offset: int) -> int:
    return (0 if slot < 0 else pointer(table, int64)[slot]) + offset


def sigmoid(x: Any) -> Any:
    decay, one = exp(-fabs(x)), like(x, 1)
    return select(x < like(x, 0), decay, one) / (one + decay)


def softplus(x: Any) -> Any:
    return select(x > like(x, 0), x, like(x, 0)) + log1p(exp(-fabs(x)))


def logit(x: Any) -> Any:
    """The log of the odds. Near one half it comes from their excess over 1, to keep digits."""
    one = like(x, 1)
    if fabs(x - like(x, 0.5)) < like(x, 0.25):
        return log1p((x + x - one) / (one - x))
    return log(x) - log1p(-x)


def digamma(x: Any) -> Any:
    """The digamma function: x is reflected, raised one step at a time, and put in a series."""
    zero, half, one = like(x, 0), like(x, 0.5), like(x, 1)
    if x == zero:
        return copysign(like(x, math.inf), -x)
    total = zero
    if x < zero:
        if x == floor(x):
            return like(x, math.nan)
        rest = x - rint(x)
        total, x = like(x, -math.pi) * sinpi(half - fabs(rest)) / sinpi(rest), one - x
    while x < like(x, _SERIES_FROM):
        total, x = total - one / x, x + one
    z = one / (x * x)
    series = like(x, 1 / 132) + z * (like(x, -691 / 32760) + z * like(x, 1 / 12))
    series = like(x, 1 / 252) + z * (like(x, -1 / 240) + z * series)
    series = like(x, 1 / 12) + z * (like(x, -1 / 120) + z * series)
    return total + log(x) - (half / x + z * series)


def _positive_trigamma(x: Any) -> Any:
    total, one = like(x, 0), like(x, 1)
    while x < like(x, _SERIES_FROM):
        total, x = total + one / x / x, x + one
    z = one / x / x
    series = like(x, -691 / 2730) + z * (like(x, 7 / 6) + z * like(x, -3617 / 510))
    series = like(x, -1 / 30) + z * (like(x, 5 / 66) + z * series)
    series = like(x, 1 / 6) + z * (like(x, -1 / 30) + z * (like(x, 1 / 42) + z * series))
    return total + ((one + z * series) / x + z * like(x, 0.5))


def trigamma(x: Any) -> Any:
    if not x < like(x, 0):
        return _positive_trigamma(x)
    if x == floor(x):
        return like(x, math.inf)
    pole = like(x, math.pi) / sinpi(x - rint(x))
    return pole * pole - _positive_trigamma(like(x, 1) - x)


def _corrected(rest: Any, s: Any, end: Any) -> Any:
    """The ratio of two neighbouring corrections in Euler and Maclaurin's formula, times `rest`."""
    return rest * (s / end) * ((s + like(s, 1)) / end)


def _positive_zeta(s: Any, q: Any) -> Any:
    """The first terms of the sum of (q + k)^-s, and the rest by Euler and Maclaurin's formula."""
    total = raised = like(s, 0)
    end = q
    for k in range(2 * _SERIES_FROM):
        end = q + like(s, k)
        raised = pow(end, like(s, 1) - s)
        total += raised / end
    if raised == like(s, 0):
        return total
    rest = like(s, 1 / 74724249600)
    rest = like(s, -691 / 1307674368000) + _corrected(rest, s + like(s, 11), end)
    rest = like(s, 1 / 47900160) + _corrected(rest, s + like(s, 9), end)
    rest = like(s, -1 / 1209600) + _corrected(rest, s + like(s, 7), end)
    rest = like(s, 1 / 30240) + _corrected(rest, s + like(s, 5), end)
    rest = like(s, -1 / 720) + _corrected(rest, s + like(s, 3), end)
    rest = like(s, 1 / 12) + _corrected(rest, s + like(s, 1), end)
    return total + raised * (like(s, 1) / (s - like(s, 1)) + (rest * s / end - like(s, 0.5)) / end)


def zeta(s: Any, q: Any) -> Any:
    one, whole = like(s, 1), floor(q)
    if not s > one:
        return select(s == one, like(s, math.inf), like(s, math.nan))
    if not q < like(s, 0):
        return _positive_zeta(s, fabs(q))
    if q == whole or s != floor(s):
        return select(q == whole, like(s, math.inf), like(s, math.nan))
    # The terms on either side of zero. Those below it end at q.
    below = _positive_zeta(s, whole + one - q) - _positive_zeta(s, one - q)
    is_even = floor(s * like(s, 0.5)) == s * like(s, 0.5)
    return _positive_zeta(s, q - whole) + select(is_even, below, -below)


def remainder(a: Any, b: Any) -> Any:
    """The remainder with the sign of `a`, or 0 for a zero divisor."""
    if b == 0 or b == -1:
        return int64(0)
    floored = a % b
    return floored - b if floored != 0 and (a < 0) != (b < 0) else floored


def quotient(a: Any, b: Any) -> Any:
    """Truncating division. A zero divisor gives 0."""
    return a * b if b == 0 or b == -1 else (a - remainder(a, b)) // b


def integer_power(base: Any, exponent: Any) -> Any:
    """The power, by squaring. A negative exponent gives 0 unless the base is 1 or -1."""
    if exponent < 0:
        if base != 1 and base != -1:
            return int64(0)
        exponent &= 1
    result = int64(1)
    while exponent:
        if exponent & 1:
            result *= base
        base, exponent = base * base, exponent >> 1
    return result


def left_shift(a: Any, count: Any) -> Any:
    """The shifted bits. As in torch, none are left if the count is negative or too large."""
    return a << count if 0 <= count < 64 else int64(0)


def right_shift(a: Any, count: Any) -> Any:
    return a >> (count if 0 <= count < 64 else 63)


def philox(key: Any, counter: Any) -> Any:
    """Half a block of Philox4x32-10 (Salmon and others, 2011)."""
    k0, k1, c0, c1 = key, key >> 32, counter, counter >> 32
    c2 = c3 = int64(0)
    for _ in range(10):
        first, second = (c0 & _LOW_WORD) * 0xD2511F53, (c2 & _LOW_WORD) * 0xCD9E8D57
        c0, c1, c2, c3 = (second >> 32) ^ c1 ^ k0, second, (first >> 32) ^ c3 ^ k1, first
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0 & _LOW_WORD | c1 << 32
