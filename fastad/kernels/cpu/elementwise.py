"""Each elementwise primitive as vector code. The operands of one operation share a dtype."""

import operator
from collections.abc import Callable

import numpy as np

from fastad.common.dtypes import BOOL, FLOAT32
from fastad.kernels.cpu.maths import (
    exponential,
    gamma,
    gaussian,
    half,
    integer,
    logarithm,
    philox,
    power,
    remainder,
    special,
    trigonometry,
)
from fastad.kernels.cpu.maths.control import patched
from fastad.kernels.cpu.vector import Vector


def zero_wins(a: Vector, b: Vector) -> Vector:
    """A scalar jumps, since a choice would double each link in the chain of a recurrence."""
    return patched(a * b, a == 0, lambda: a) if a.lanes == 1 else (a == 0).where(a, a * b)


def convert(x: Vector, dtype: np.dtype) -> Vector:
    """`x` in `dtype`, as `reference.cast` has it."""
    if x.dtype == dtype:
        return x
    if x.dtype == np.float16:
        return convert(half.widen(x), dtype)
    if dtype == np.float16:
        return half.narrow(convert(x, FLOAT32))
    if dtype == BOOL:
        return x != 0
    wider, signed = dtype.itemsize > x.dtype.itemsize, x.dtype.kind == "i"
    if _is_float(x) and dtype.kind == "f":
        return x.instruction("fpext" if wider else "fptrunc", dtype)
    if _is_float(x):
        # Out of range, LLVM's conversion is poison, which is harmless only if not selected.
        return convert((abs(x) < 2.0**63).where(x.instruction("fptosi", np.int64), -(2**63)), dtype)
    if dtype.kind == "f":
        return x.instruction("sitofp" if signed else "uitofp", dtype)
    if wider or x.dtype == BOOL:
        return x.instruction("sext" if signed else "zext", dtype)
    return x.instruction("trunc", dtype)


def _is_float(x: Vector) -> bool:
    return x.dtype.kind == "f"


def _add(a: Vector, b: Vector) -> Vector:
    """The sum, also of float16, which reaches `assemble` and `put_add` without a cast."""
    if a.dtype == np.float16:
        return half.narrow(half.widen(a) + half.widen(b))
    return a | b if a.dtype == BOOL else a + b


def _pick(first_wins: Vector, a: Vector, b: Vector) -> Vector:
    """`a` or `b`, or whichever is NaN. A comparison with NaN is false, which already picks `b`."""
    picked = first_wins.where(a, b)
    return (a != a).where(a, picked) if _is_float(a) else picked


def _by_name(*functions: Callable[..., Vector]) -> dict[str, Callable[..., Vector]]:
    return {function.__name__: function for function in functions}


ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    **_by_name(exponential.exp, exponential.exp2, exponential.expm1),
    **_by_name(exponential.sinh, exponential.cosh, exponential.tanh),
    **_by_name(logarithm.log, logarithm.log1p, logarithm.log2, logarithm.log10),
    **_by_name(logarithm.asinh, logarithm.acosh, logarithm.atanh),
    **_by_name(trigonometry.sin, trigonometry.cos, trigonometry.tan),
    **_by_name(trigonometry.asin, trigonometry.acos, trigonometry.atan, trigonometry.atan2),
    **_by_name(special.sigmoid, special.softplus, special.logit),
    **_by_name(gaussian.erf, gaussian.erfc, gaussian.erfcx, gaussian.erfinv, gaussian.ndtri),
    **_by_name(gamma.lgamma, gamma.digamma, gamma.trigamma, gamma.zeta),
    **_by_name(integer.quotient, integer.left_shift, integer.right_shift),
    **_by_name(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    **_by_name(operator.neg, operator.abs, operator.sub, operator.xor, operator.invert),
    **_by_name(power.hypot, philox.philox, Vector.where),
    **{f: operator.methodcaller("intrinsic", f) for f in ("sqrt", "floor", "ceil", "trunc")},
    "round": lambda x: x.intrinsic("roundeven"),
    "sign": lambda x: (x < 0).where(-1, convert(x > 0, x.dtype)),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    "relu": lambda x: (x <= 0).where(0, x),
    "add": _add,
    "mul": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "div": operator.truediv,
    "zero_wins": zero_wins,
    "fmod": lambda a, b: remainder.fmod(a, b) if _is_float(a) else integer.fmod(a, b),
    "pow": lambda a, b: power.power(a, b) if _is_float(a) else integer.power(a, b),
    "maximum": lambda a, b: _pick(a > b, a, b),
    "minimum": lambda a, b: _pick(a < b, a, b),
    "and": operator.and_,
    "or": operator.or_,
}
