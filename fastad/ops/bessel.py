"""The Bessel functions of orders 0 and 1, each a polynomial near zero and another far from it.

Derivatives are those of the polynomials. The recurrences between orders would cancel, at zero and
for large arguments of the scaled forms.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, method
from fastad.graph.primitives import basic as p
from fastad.ops import bessel_coefficients as c
from fastad.ops.declaring import export_in_place, in_floats
from fastad.ops.writing import attach_in_place


def _fitted(table: Mapping[int, Sequence[float]], x: Tensor) -> Tensor:
    return p.polynomial(x, table[8 * x.dtype.itemsize])


def _near_i(order: int, x: Tensor) -> Tensor:
    return x * _fitted(c.I1, x * x) if order else _fitted(c.I0, x * x)


def bessel_i(order: int, x: Tensor, is_scaled: bool = False) -> Tensor:
    """The modified function of the first kind. Its scale is `exp(-abs(x))`."""
    size = p.absolute(x)
    near = _near_i(order, x)
    far = _fitted((c.FAR_I0, c.FAR_I1)[order], 1 / size) / p.sqrt(size)
    if is_scaled:
        near = near * p.exp(-size)
    else:
        half = p.exp(size * 0.5)  # the whole would overflow before the product does
        far = p.where(half < math.inf, far * half * half, half)
    return p.where(size <= 12, near, p.where(x < 0, -far, far) if order else far)


def bessel_k(order: int, x: Tensor, is_scaled: bool = False) -> Tensor:
    """The modified function of the second kind. Its scale is `exp(x)`."""
    singular = p.zero_wins(_near_i(order, x), p.log(x))
    regular = _fitted((c.K0, c.K1)[order], x * x)
    near = regular / p.absolute(x) + singular if order else regular - singular
    far = _fitted((c.FAR_K0, c.FAR_K1)[order], 1 / (x + 1) - 0.25) / p.sqrt(x)
    if is_scaled:
        return p.where(x <= 1, near * p.exp(x), far)
    return p.where(x <= 1, near, far * p.exp(-x))


def bessel_j(order: int, x: Tensor) -> Tensor:
    """The function of the first kind. Near its zeros, its error is absolute."""
    size = p.absolute(x)
    near = _fitted((c.J0, c.J1)[order], x * x - 32)
    inverse = 1 / size
    # The phase is shifted by the angle-sum formula, since a subtraction would round it.
    sine, cosine = p.sin(size), p.cos(size)
    first, second = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    first = first * _fitted((c.COS_J0, c.COS_J1)[order], inverse * inverse)
    second = second * _fitted((c.SIN_J0, c.SIN_J1)[order], inverse * inverse)
    far = (first - second * inverse) / p.sqrt(size)
    if order:
        near, far = x * near, p.where(x < 0, -far, far)
    return p.where(size <= 8, near, far)


@method
def i0(input: Operand) -> Tensor:
    """The modified Bessel function of the first kind and order 0. At infinity it is infinite."""
    return in_floats("i0", partial(bessel_i, 0), input)


def i1(input: Operand) -> Tensor:
    """The modified Bessel function of the first kind and order 1. At infinity it is infinite."""
    return in_floats("i1", partial(bessel_i, 1), input)


def i0e(input: Operand) -> Tensor:
    """`exp(-abs(x)) * i0(x)` of each element, without overflow."""
    return in_floats("i0e", partial(bessel_i, 0, is_scaled=True), input)


def i1e(input: Operand) -> Tensor:
    """`exp(-abs(x)) * i1(x)` of each element, without overflow."""
    return in_floats("i1e", partial(bessel_i, 1, is_scaled=True), input)


attach_in_place(i0)
export_in_place(globals(), "i0")
