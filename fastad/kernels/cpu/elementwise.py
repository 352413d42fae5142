"""Each elementwise primitive as vector code. The operands of one operation share a dtype."""

import operator
from collections.abc import Callable

import numpy as np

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
from fastad.kernels.cpu.vector import BOOL, Vector


def convert(x: Vector, dtype: np.dtype) -> Vector:
    """The cast primitive. A float reaches any integer type by way of int64, and then wraps."""
    if x.dtype == dtype:
        return x
    if x.dtype == np.float16:
        return convert(half.widen(x), dtype)
    if dtype == np.float16:
        return half.narrow(convert(x, np.dtype(np.float32)))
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
    """The one operation that meets float16 uncast: `assemble` and `put_add` sum what they store."""
    if a.dtype == np.float16:
        return half.narrow(half.widen(a) + half.widen(b))
    return a | b if a.dtype == BOOL else a + b


def _pick(first_wins: Vector, a: Vector, b: Vector) -> Vector:
    """`a` or `b`, or whichever is NaN. A comparison with NaN is false, which already picks `b`."""
    picked = first_wins.where(a, b)
    return (a != a).where(a, picked) if _is_float(a) else picked


ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "sigmoid": special.sigmoid,
    "softplus": special.softplus,
    "logit": special.logit,
    "erf": gaussian.erf,
    "erfc": gaussian.erfc,
    "erfcx": gaussian.erfcx,
    "erfinv": gaussian.erfinv,
    "ndtri": gaussian.ndtri,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "trigamma": gamma.trigamma,
    "zeta": gamma.zeta,
    "hypot": power.hypot,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "round": lambda x: x.intrinsic("roundeven"),
    "neg": operator.neg,
    "abs": abs,
    "sign": lambda x: (x < 0).where(-1, convert(x > 0, x.dtype)),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    "relu": lambda x: (x <= 0).where(0, x),
    "add": _add,
    "sub": operator.sub,
    "mul": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "div": operator.truediv,
    "zero_wins": lambda a, b: (a == 0).where(a, a * b),
    "quotient": integer.quotient,
    "fmod": lambda a, b: remainder.fmod(a, b) if _is_float(a) else integer.fmod(a, b),
    "pow": lambda a, b: power.power(a, b) if _is_float(a) else integer.power(a, b),
    "maximum": lambda a, b: _pick(a > b, a, b),
    "minimum": lambda a, b: _pick(a < b, a, b),
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "where": Vector.where,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "invert": operator.invert,
    "left_shift": integer.left_shift,
    "right_shift": integer.right_shift,
    "philox": philox.philox,
}
