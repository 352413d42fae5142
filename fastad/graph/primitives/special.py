"""The NumPy functions of the special primitives: SciPy's, with torch's answers at the edges."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray


@cache
def _scipy() -> Any:
    import scipy.special  # slow to import, and seldom needed

    return scipy.special


def from_scipy(name: str) -> Callable[[Array], Array]:
    return lambda a: getattr(_scipy(), name)(a)


def erfinv(a: Array) -> Array:
    return np.copysign(_scipy().erfinv(a), a)  # SciPy drops the sign of a zero


def lgamma(a: Array) -> Array:
    result = np.where(np.isinf(a), np.inf, _scipy().gammaln(a))
    # Only SciPy's complex function keeps its digits near the zeros at 1 and 2.
    near = np.abs(np.abs(a - 1.5) - 0.5) < 0.2
    result[near] = _scipy().loggamma(a[near].astype(complex)).real + 0
    return result


def digamma(a: Array) -> Array:
    result = _scipy().psi(a)
    if (a < 0).any():
        # SciPy loses the distance to a pole on its left-hand side.
        x = a.astype(np.float64)
        rest = x - np.rint(x)
        reflected = _scipy().psi(1 - x) - np.pi / np.tan(np.pi * rest)
        result = np.where((a < 0) & (rest != 0), reflected.astype(a.dtype), result)
    return result


def zeta(s: Any, q: Any) -> Array:
    dtype, positive = np.result_type(s, q), _scipy().zeta
    s, q = np.asarray(s, np.float64), np.asarray(q, np.float64)
    result = positive(s, np.abs(q))
    if (q < 0).any():
        # SciPy would take a step for every whole number between q and zero.
        is_negative, q = q < 0, np.minimum(q, 0)
        floor = np.floor(q)
        below = positive(s, floor + 1 - q) - positive(s, 1 - q)
        reflected = positive(s, q - floor) + (-1) ** s * below
        result = np.where(is_negative & (s > 1), np.where(q == floor, np.inf, reflected), result)
    return result.astype(dtype)
