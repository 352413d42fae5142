"""A float's mantissa, its exponent and its neighbours. All are exact, by way of float64."""

import math
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import FLOAT64
from fastad.core.apply import cast
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.declaring import check_broadcast, export_in_place, in_floats
from fastad.ops.reductions import in_working_dtype
from fastad.ops.writing import attach_in_place

_STRIDE = 1000  # a power of two that a float64 holds, in either direction


class Frexp(NamedTuple):
    """The parts of `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


def _times_power(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power alone may be out of range. Only the last can round."""
    last = exponent.clamp(-_STRIDE, _STRIDE)
    middle = (exponent - last).clamp(-_STRIDE, _STRIDE)
    first = (exponent - last - middle).clamp(-_STRIDE, _STRIDE)
    return x * p.exp2(first) * p.exp2(middle) * p.exp2(last)


def _exponent(x: Tensor) -> Tensor:
    """That of `frexp`, as a float. A logarithm may be rounded across a whole number."""
    size = x.detach().abs()
    size = p.where((size > 0) & (size < math.inf), size, 0.5)
    guess = p.floor(p.log2(size))
    scaled = _times_power(size, -guess)
    return guess + (scaled >= 1) + (scaled >= 2)


@method
def ldexp(input: Operand, other: Operand) -> Tensor:
    """`input * 2 ** other`, also where the power alone would overflow."""

    def formula(x: Tensor, exponent: Tensor) -> Tensor:
        return _times_power(cast(x, FLOAT64), cast(exponent, FLOAT64))

    return in_floats("ldexp", formula, input, other)


@method
def frexp(input: Tensor) -> Frexp:
    """Each element as a mantissa, of a size from 0.5 to below 1, and an int32 exponent."""
    x, dtype = in_working_dtype("frexp", input)
    exponent = _exponent(x := cast(x, FLOAT64))
    return Frexp(cast(_times_power(x, -exponent), dtype), exponent.int())


@method
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element of `input`, in the direction of `other`."""
    start, goal = to_tensor("nextafter", input), to_tensor("nextafter", other)
    check_broadcast("nextafter", start, goal)
    _, dtype = in_working_dtype("nextafter", start.detach() + goal.detach())
    limits, x, y = np.finfo(dtype), *(each.to(dtype).double() for each in (start, goal))
    # Below a power of two, floats are twice as close, so measure the gap on the way there.
    is_outward = p.where(x > 0, y > x, y < x)
    place = p.where(is_outward, x, x * (1 - float(limits.eps) / 2)).abs().clamp(float(limits.tiny))
    gap = _times_power(x.new_ones(()), _exponent(place) - (limits.nmant + 1))
    moved = p.where(y > x, x + gap, x - gap)
    moved = p.where(moved == 0, moved * x.detach().sign(), moved)
    moved = p.where(x.isinf(), p.copysign(float(limits.max), x.detach()), moved)
    return cast(p.where((x < y) | (x > y), moved, p.where(x == y, y, x + y).detach()), dtype)


attach_in_place(ldexp)
attach_in_place(nextafter)
export_in_place(globals(), "ldexp")
