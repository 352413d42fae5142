"""The special functions: error functions, the gamma function and their kin."""

import math
from collections.abc import Callable
from typing import Any

from fastad.common.dtypes import BOOL
from fastad.core.complexes import is_complex
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_int
from fastad.ops.comparisons import isinf
from fastad.ops.conversion import copy_to_save
from fastad.ops.declaring import export_in_place, in_floats, unary
from fastad.ops.naming import attach
from fastad.ops.writing import attach_in_place

__all__ = ["polygamma"]

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]

erf = unary("erf", p.erf, "The error function of each element.")
erfc = unary("erfc", p.erfc, "`1 - erf(x)` of each element, accurate where that is tiny.")
lgamma = unary("lgamma", p.lgamma, "The logarithm of the gamma function's absolute value.")
digamma = unary("digamma", p.digamma, "The derivative of `lgamma` at each element.")
sigmoid = unary("sigmoid", p.sigmoid, "`1 / (1 + exp(-x))` of each element.")


@method
def erfinv(input: Operand) -> Tensor:
    """The inverse of `erf` at each element."""
    return copy_to_save(p.erfinv(input))


def erfcx(input: Operand) -> Tensor:
    """`exp(x**2) * erfc(x)` of each element, without overflow for large `x`."""
    return p.erfcx(input)


def ndtr(input: Operand) -> Tensor:
    """The standard normal distribution function. Its lower tail has more digits than torch's."""
    return in_floats("ndtr", lambda x: p.erfc(x * -math.sqrt(0.5)) * 0.5, input)


def ndtri(input: Operand) -> Tensor:
    """The standard normal quantile of each probability."""
    return p.ndtri(input)


def log_ndtr(input: Operand) -> Tensor:
    """The logarithm of `ndtr`, accurate far into both tails."""

    def formula(x: Tensor) -> Tensor:
        t = x * math.sqrt(0.5)
        lower = p.log(p.erfcx(-t) * 0.5) - x * (x * 0.5)
        return p.where(x < -1, lower, p.log1p(p.erfc(t) * -0.5))

    return in_floats("log_ndtr", formula, input)


def zeta(input: Operand, other: Operand) -> Tensor:
    """Hurwitz's zeta function. As in torch, only `other` can be differentiated."""
    return p.zeta(input, other)


def polygamma(n: int, input: Operand) -> Tensor:
    """The `n`th derivative of `digamma` at each element."""
    if (n := to_int("polygamma", n)) < 0:
        raise RuntimeError(f"polygamma: the order must not be negative, but got {n}")
    if n < 2:
        return p.trigamma(input) if n else p.digamma(input)
    factor = (-1) ** (n + 1) * (float(math.factorial(n)) if n <= 170 else math.inf)
    # In float64, since zeta leaves the range of float32 long before its product with n! does.
    return in_floats(
        "polygamma", lambda x: factor * p.zeta(n + 1, x.double()), to_tensor("polygamma", input)
    )


def _polygamma_self(self: Tensor, n: int) -> Tensor:
    return polygamma(n, self)


attach_in_place(attach("polygamma", _polygamma_self, polygamma.__doc__))


@method
def mvlgamma(input: Operand, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    x, order = to_tensor("mvlgamma", input), to_int("mvlgamma", p)
    if order < 1:
        raise RuntimeError(f"mvlgamma: p has to be greater than or equal to 1, but got {order}")
    if x.dtype == BOOL:
        raise RuntimeError("mvlgamma: not defined for tensors of dtype bool")

    def formula(x: Tensor) -> Tensor:
        total = sum((lgamma(x - j / 2) for j in range(1, order)), start=lgamma(x))
        return total + order * (order - 1) / 4 * math.log(math.pi)

    return in_floats("mvlgamma", formula, x)


@method
def logit(input: Operand, eps: Any = None) -> Tensor:
    """`log(x / (1 - x))` of each element, which is first clamped to `[eps, 1 - eps]` if given."""

    def formula(x: Tensor, low: Tensor | None = None) -> Tensor:
        if low is not None:
            # As in torch, a negative eps clamps nothing.
            low = p.where(low < 0, -math.inf, low)
            x = p.where(x < low, low, p.where(x > 1 - low, 1 - low, x))
        return p.logit(x)

    return in_floats("logit", formula, to_tensor("logit", input), *(() if eps is None else (eps,)))


def _log_of_sum(a: Tensor, b: Tensor, softplus: Callable[[Tensor], Tensor]) -> Tensor:
    # Either order gives the same smooth function, so a tie has the right derivatives.
    first = a > b
    high, low = p.where(first, a, b), p.where(first, b, a)
    return p.where(p.eq(a, b) & isinf(a), p.maximum(a, b), high + softplus(low - high))


@method
def logaddexp(input: Operand, other: Operand) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow.

    Unlike torch's, its gradient at equal infinities is not NaN.
    """
    return in_floats("logaddexp", lambda a, b: _log_of_sum(a, b, p.softplus), input, other)


@method
def logaddexp2(input: Operand, other: Operand) -> Tensor:
    """`log2(2**input + 2**other)`, without overflow."""

    def softplus(x: Tensor) -> Tensor:
        return p.log1p(p.exp2(x)) / math.log(2)

    return in_floats("logaddexp2", lambda a, b: _log_of_sum(a, b, softplus), input, other)


def _times_log(x: Tensor, y: Tensor, log: Callable[[Tensor], Tensor], pole: int) -> Tensor:
    """Zero where `x` is, unless `y` is NaN. Where the logarithm fails, that has no gradient."""
    undefined = p.eq(x, 0) & ~p.gt(y, pole)
    return p.where(undefined, p.where(y != y, y, 0), p.zero_wins(x, log(y)))


@method
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, or 0 where `input` is. Unlike in torch, 0 and 0 have a gradient."""
    return in_floats("xlogy", lambda x, y: _times_log(x, y, p.log, 0), input, other)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, or 0 where `input` is."""
    return in_floats("xlog1py", lambda x, y: _times_log(x, y, p.log1p, -1), input, other)


def entr(input: Operand) -> Tensor:
    """`-x * log(x)` of each element: 0 at zero, and `-inf` below."""
    return in_floats("entr", lambda x: p.where(x < 0, -math.inf, p.zero_wins(x, -p.log(x))), input)


@method
def sinc(input: Operand) -> Tensor:
    """`sin(pi * x) / (pi * x)` of each element, and 1 at zero."""

    def formula(x: Tensor) -> Tensor:
        # Near zero the quotient's derivatives cancel, and the series' do not.
        angle = x * math.pi
        series = p.polynomial(angle * angle, _SINC_SERIES)
        return p.where(p.absolute(angle) < 1, series, p.sin(angle) / angle)

    if is_complex(input):
        return formula(to_tensor("sinc", input))
    return in_floats("sinc", formula, input)


for _function in (erf, erfc, erfinv, lgamma, digamma, mvlgamma, sigmoid, logit, xlogy, sinc):
    attach_in_place(_function)
export_in_place(globals(), "erf erfc logit sigmoid sinc xlogy")
