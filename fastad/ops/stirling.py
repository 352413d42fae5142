"""Stirling's series and its kin, for where large gamma functions would cancel."""

import functools
import math
from collections.abc import Callable
from typing import Any

from fastad.common.defaults import defaults
from fastad.common.dtypes import FLOAT64
from fastad.core.access import as_number
from fastad.core.apply import cast
from fastad.core.mode import mode
from fastad.core.promotion import is_weak, result_type, to_operand
from fastad.core.read import peek
from fastad.core.tensor import Tensor
from fastad.graph.primitives.basic import polynomial
from fastad.ops.conversion import number_as

LARGE = 100.0  # from here on the series are exact in float64, and below it `lgamma` keeps 13 digits
_ATANH_SERIES = [1 / (2 * k + 3) for k in range(7)]


def in_float64(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A formula of numbers or tensors, computed in float64 and rounded to their floating dtype."""

    @functools.wraps(formula)
    def rounded(*arguments: Any) -> Tensor:
        name = formula.__name__
        operands = [to_operand(name, each) for each in arguments]
        dtype, weak = result_type(*operands), is_weak(operands)
        if dtype.kind != "f":
            dtype = FLOAT64 if weak else defaults.float
        result = formula(*(number_as(name, each, FLOAT64) for each in operands))
        return as_number(cast(result, dtype), weak)

    return rounded


def patched(usual: Tensor, is_rare: Tensor, rare: Callable[[], Tensor]) -> Tensor:
    """`rare()` where `is_rare`, and `usual` elsewhere. Eager code skips a branch without takers."""
    if not mode.observer and not is_rare.is_cuda and not peek(is_rare).any():
        return usual
    return rare().where(is_rare, usual)


def at_least_large(count: Tensor) -> Tensor:
    """Keeps a series finite where it is not used, and so keeps NaN out of second derivatives."""
    return count.where(count > LARGE, LARGE)


def log_peak(count: Tensor) -> Tensor:
    """The logarithm of the Poisson probability of a large count, at a rate that equals it."""
    count = at_least_large(count)
    inverse = count.reciprocal()
    series = inverse * polynomial(inverse * inverse, (1 / 12, -1 / 360, 1 / 1260))
    return -0.5 * (count.log() + math.log(math.tau)) - series


def is_near(count: Tensor, gap: Tensor) -> Tensor:
    """Whether `deviance` holds. Further out, its terms cancel no more than two digits."""
    return gap.abs() < 0.18 * count


def deviance(count: Tensor, gap: Tensor) -> Tensor:
    """`gap - count * log1p(gap / count)`, by which a rate of `count + gap` lowers the peak."""
    near = is_near(count, gap)
    count, gap = count.where(near, 1), gap.where(near, 0)
    ratio = gap / (2 * count + gap)  # the logarithm is twice its atanh
    square = ratio * ratio
    return ratio * (gap - count * (2 * square) * polynomial(square, _ATANH_SERIES))


def digamma_minus_log(shape: Tensor) -> Tensor:
    """By how much the mean of a gamma draw's logarithm differs from the logarithm of its mean."""

    def series() -> Tensor:
        inverse = at_least_large(shape).reciprocal()
        terms = polynomial(inverse * inverse, (1 / 12, -1 / 120, 1 / 252, -1 / 240))
        return -inverse * (0.5 + inverse * terms)

    return patched(shape.digamma() - shape.log(), shape > LARGE, series)
