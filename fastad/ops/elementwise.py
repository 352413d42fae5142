"""Arithmetic, rounding and the elementary functions."""

import math
from typing import Any

from fastad.common.dtypes import BOOL, COMPLEX128, FLOAT64, INEXACT
from fastad.core.access import as_number, dtype_of
from fastad.core.apply import apply, as_dtype, scaled
from fastad.core.complexes import is_complex, require_real
from fastad.core.promotion import Number, Operand, is_weak, result_type, to_operand
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.arguments import to_int
from fastad.ops.conversion import copy_to_save, number_as
from fastad.ops.declaring import Unary, binary, check_broadcast, export_in_place, in_floats, unary
from fastad.ops.naming import alias, attach
from fastad.ops.reductions import numeric
from fastad.ops.writing import attach_in_place

__all__ = ["rsub"]


def _rounded(operation: str, primitive: Primitive, input: Operand) -> Tensor:
    require_real(operation, input := numeric(operation, input))
    return apply(primitive, input) if input.dtype.is_floating_point else input.clone()


def _rounding(name: str, primitive: Primitive, doc: str) -> Unary:
    def rounding(input: Operand) -> Tensor:
        return _rounded(name, primitive, input)

    return attach(name, rounding, doc)


def _floating(operation: str, input: Operand) -> Tensor:
    input = to_tensor(operation, input)
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"{operation}: not defined for tensors of dtype {input.dtype}")
    return input


neg = unary("neg", p.neg, "Each element with its sign reversed.")
abs = unary("abs", p.absolute, "The absolute value of each element.")
relu = unary("relu", p.relu, "Each element, or zero if it is negative.")
sqrt = unary("sqrt", p.sqrt, "The square root of each element.")
exp = unary("exp", p.exp, "The exponential of each element.")
exp2 = unary("exp2", p.exp2, "Two to the power of each element.")
log = unary("log", p.log, "The natural logarithm of each element.")
log1p = unary("log1p", p.log1p, "`log(1 + x)` of each element, accurate near zero.")
log2 = unary("log2", p.log2, "The logarithm to base 2 of each element.")
log10 = unary("log10", p.log10, "The logarithm to base 10 of each element.")
sin = unary("sin", p.sin, "The sine of each element, which is in radians.")
cos = unary("cos", p.cos, "The cosine of each element, which is in radians.")
tan = unary("tan", p.tan, "The tangent of each element, which is in radians.")
asin = unary("asin", p.asin, "The inverse sine of each element, in radians.")
acos = unary("acos", p.acos, "The inverse cosine of each element, in radians.")
atan = unary("atan", p.atan, "The inverse tangent of each element, in radians.")
sinh = unary("sinh", p.sinh, "The hyperbolic sine of each element.")
cosh = unary("cosh", p.cosh, "The hyperbolic cosine of each element.")
tanh = unary("tanh", p.tanh, "The hyperbolic tangent of each element.")
asinh = unary("asinh", p.asinh, "Inverse `sinh`. Unlike torch's, its gradient cannot overflow.")
acosh = unary("acosh", p.acosh, "Inverse `cosh`. Unlike torch's, its gradient cannot overflow.")
atanh = unary("atanh", p.atanh, "The inverse hyperbolic tangent of each element.")
floor = _rounding("floor", p.floor, "Each element rounded down to a whole number.")
ceil = _rounding("ceil", p.ceil, "Each element rounded up to a whole number.")
trunc = _rounding("trunc", p.trunc, "Each element rounded towards zero to a whole number.")
mul = binary("mul", p.mul, "The product of each pair of elements.")
copysign = binary("copysign", p.copysign, "The magnitudes of `input` with the signs of `other`.")
atan2 = binary("atan2", p.atan2, "The angle of each point with y = `input` and x = `other`.")
hypot = binary("hypot", p.hypot, "`sqrt(input**2 + other**2)`, without overflow on the way.")


@method
def round(input: Operand, *, decimals: int = 0) -> Tensor:
    """Each element rounded to `decimals` places, with ties going to the even neighbour."""
    if not (decimals := to_int("round", decimals)):
        return _rounded("round", p.rint, input)
    scale = float(f"1e{max(decimals, -decimals)}")  # unlike a power, this overflows quietly

    def formula(x: Tensor) -> Tensor:
        return p.rint(x * scale) / scale if decimals > 0 else p.rint(x / scale) * scale

    return in_floats("round", formula, _floating("round", input))


@method
def frac(input: Operand) -> Tensor:
    """The fractional part of each element, which keeps its sign."""
    x = _floating("frac", input)
    return x - p.trunc(x.detach())


@method
def positive(input: Operand) -> Tensor:
    """The tensor itself, as `+input` gives."""
    input = to_tensor("positive", input)
    if input.dtype == BOOL:
        raise RuntimeError("positive: not defined for tensors of dtype bool")
    return input


@method
def sign(input: Operand) -> Tensor:
    """-1, 0 or 1, by the sign of each element."""
    input = to_tensor("sign", input)
    return input.clone() if input.dtype == BOOL else p.sign(input)


@method
def square(input: Operand) -> Tensor:
    """The square of each element."""
    return p.power(input, 2)


@method
def reciprocal(input: Operand) -> Tensor:
    """One divided by each element."""
    return p.div(1, copy_to_save(input))


@method
def expm1(input: Operand) -> Tensor:
    """`exp(x) - 1` of each element, accurate near zero.

    Unlike torch's, its gradient keeps its digits far below zero.
    """
    return p.expm1(copy_to_save(input))


@method
def rsqrt(input: Operand) -> Tensor:
    """One divided by the square root of each element."""
    return p.power(copy_to_save(input), -0.5)


@method
def deg2rad(input: Operand) -> Tensor:
    """Angles in degrees, converted to radians."""
    require_real("deg2rad", input)
    return scaled(p.mul, to_tensor("deg2rad", input), math.pi / 180)


@method
def rad2deg(input: Operand) -> Tensor:
    """Angles in radians, converted to degrees."""
    require_real("rad2deg", input)
    return scaled(p.mul, to_tensor("rad2deg", input), 180 / math.pi)


def _times_alpha(operation: str, input: Operand, other: Operand, alpha: Any) -> Any:
    if type(alpha) is int and alpha == 1:
        return other
    operands = to_operand(operation, input), to_operand(operation, other)
    dtype = result_type(*operands)
    if dtype.kind != "c":
        require_real(f"{operation} of real tensors", alpha)
    if dtype.kind not in INEXACT and result_type(to_operand(operation, alpha)).kind == "f":
        raise RuntimeError(f"{operation}: alpha must be an integer for tensors of dtype {dtype}")
    return scaled(
        p.mul, number_as(operation, other, dtype), bool(alpha) if dtype == BOOL else alpha
    )


def _factor_first(operation: str, keyword: Any, *given: Any, count: int) -> tuple[Any, ...]:
    """The arguments in torch's old order, as in `x.add_(alpha, other)`: a factor, then tensors."""
    factor, *tensors = given
    are_tensors = len(tensors) == count and all(isinstance(each, Tensor) for each in tensors)
    if not are_tensors or getattr(factor, "shape", None) or keyword != 1:
        raise TypeError(f"{operation}: too many positional arguments; give the factor by keyword")
    return given


@method
def add(input: Operand, other: Operand, *older: Operand, alpha: Any = 1) -> Tensor:
    """`input + alpha * other`."""
    if older:
        alpha, other = _factor_first("add", alpha, other, *older, count=1)
    return p.add(input, _times_alpha("add", input, other, alpha))


@method
def sub(input: Operand, other: Operand, *older: Operand, alpha: Any = 1) -> Tensor:
    """`input - alpha * other`."""
    if older:
        alpha, other = _factor_first("sub", alpha, other, *older, count=1)
    return p.sub(input, _times_alpha("sub", input, other, alpha))


def rsub(input: Operand, other: Operand, *, alpha: Any = 1) -> Tensor:
    """`other - alpha * input`."""
    return p.sub(other, _times_alpha("rsub", other, input, alpha))


def _add_scaled(operation: str, primitive: Primitive, value: Any, *tensors: Operand) -> Tensor:
    def formula(x: Tensor, a: Tensor, b: Tensor, factor: Tensor) -> Tensor:
        return x + apply(primitive, factor * a, b)

    operands = [to_tensor(operation, each) for each in tensors]
    if (dtype := result_type(*operands)).kind == "f":
        return in_floats(operation, formula, *operands, value)
    if dtype == BOOL:
        raise NotImplementedError(f"{operation}: not defined for tensors of dtype bool")
    check_broadcast(operation, *operands)
    return formula(*(number_as(operation, each, dtype) for each in (*operands, value)))


@method
def addcmul(
    input: Operand, tensor1: Operand, tensor2: Operand, *older: Operand, value: Any = 1
) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    if older:
        value, tensor1, tensor2 = _factor_first("addcmul", value, tensor1, tensor2, *older, count=2)
    return _add_scaled("addcmul", p.mul, value, input, tensor1, tensor2)


@method
def addcdiv(
    input: Operand, tensor1: Operand, tensor2: Operand, *older: Operand, value: Any = 1
) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    if older:
        value, tensor1, tensor2 = _factor_first("addcdiv", value, tensor1, tensor2, *older, count=2)
    dtype = result_type(to_tensor("addcdiv", tensor1), to_tensor("addcdiv", tensor2))
    if dtype.kind not in INEXACT:
        raise RuntimeError("addcdiv: integer division is not supported; cast an operand to a float")
    return _add_scaled("addcdiv", p.div, value, input, tensor1, tensor2)


@method
def pow(input: Operand, exponent: Operand) -> Tensor:
    """Each element to the power of `exponent`."""
    if type(input) is Tensor and type(exponent) in (int, float) and dtype_of(input).kind == "f":
        return p.power(input, exponent)
    base, exponent = to_operand("pow", input), to_operand("pow", exponent)
    dtype = result_type(base, exponent)
    if isinstance(exponent, int) and exponent < 0 and dtype.kind not in INEXACT:
        raise RuntimeError("pow: integers to negative integer powers are not allowed")
    if dtype == BOOL and not (isinstance(base, Tensor) and isinstance(exponent, Tensor)):
        return p.bitwise_or(base, p.eq(exponent, False))
    if isinstance(base, Number):
        base = as_number(number_as("pow", base, dtype), is_weak([exponent]))
    return p.power(base, exponent)


@method
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """Each element to the power of `exponent`, computed in float64."""
    operands = to_operand("float_power", input), to_operand("float_power", exponent)
    dtype = COMPLEX128 if any(map(is_complex, operands)) else FLOAT64
    wide = [each.to(dtype) if isinstance(each, Tensor) else each for each in operands]
    return pow(*wide)


def _divisible(operation: str, input: Operand, other: Operand) -> tuple[Any, Any, bool]:
    """The operands, and whether they are integers, which cannot be divided by zero."""
    a, b = to_operand(operation, input), to_operand(operation, other)
    check_broadcast(operation, a, b)
    require_real(operation, a, b)
    whole = (dtype := result_type(a, b)).kind != "f"
    if dtype == BOOL:
        raise NotImplementedError(f"{operation}: not defined for tensors of dtype bool")
    if whole:
        a, b = as_dtype(a, dtype), as_dtype(b, dtype)
        require(
            p.ne(b, 0),
            lambda: RuntimeError(f"{operation}: ZeroDivisionError: integer division by zero"),
        )
    return a, b, whole


def _signs_differ(rest: Tensor, divisor: Any) -> Tensor:
    return p.ne(rest, 0) & p.ne(p.lt(rest, 0), divisor < 0)


@method
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder of dividing by `other`, with the sign of `input`."""
    return p.fmod(*_divisible("fmod", input, other)[:2])


@method
def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder of dividing by `other`, with the sign of `other`, as `%` gives."""
    a, b, _ = _divisible("remainder", input, other)
    rest = p.fmod(a, b)
    return p.where(_signs_differ(rest, b), rest + b, rest)


@method
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded if `rounding_mode` is "trunc" or "floor"."""
    if rounding_mode is None:
        return p.div(input, other)
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(
            f"div: rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}"
        )
    a, b, whole = _divisible("div", input, other)
    towards_zero = p.quotient(a, b) if whole else p.trunc(p.div(a, b))
    if rounding_mode == "trunc":
        return towards_zero
    rest = p.fmod(a, b)
    if not whole:
        # `a / b` can round up to a whole number that is too large, as 1 / 0.1 does.
        exact = p.rint(p.div(p.add(a, -rest), b))
        towards_zero = p.where(p.eq(b, 0) | p.eq(exact, 0), towards_zero, exact)
    return p.where(_signs_differ(rest, b), towards_zero - 1, towards_zero)


@method
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, rounded down. Its gradient is zero, where torch raises."""
    return div(input, other, rounding_mode="floor")


@method
def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, in floating point even for integers."""
    return p.div(input, other)


for _function in (
    add, sub, mul, div, true_divide, floor_divide, fmod, remainder, pow, float_power, addcmul,
    addcdiv, neg, abs, sign, copysign, relu, sqrt, rsqrt, square, reciprocal, hypot, exp, exp2,
    expm1, log, log1p, log2, log10, sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, asinh,
    acosh, atanh, deg2rad, rad2deg, floor, ceil, trunc, round, frac,
):  # fmt: skip
    attach_in_place(_function, saves_nothing=_function in (add, sub, neg))

subtract, multiply, divide = alias("subtract", sub), alias("multiply", mul), alias("divide", div)
absolute, negative = alias("absolute", abs), alias("negative", neg)
fix = alias("fix", trunc)
arcsin, arccos, arctan = alias("arcsin", asin), alias("arccos", acos), alias("arctan", atan)
arcsinh, arccosh = alias("arcsinh", asinh), alias("arccosh", acosh)
arctanh, arctan2 = alias("arctanh", atanh), alias("arctan2", atan2)

export_in_place(
    globals(),
    """
    abs acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh ceil cos cosh
    deg2rad exp exp2 expm1 fix floor frac log log10 log1p log2 neg negative rad2deg reciprocal relu
    round rsqrt sin sinh sqrt square tan tanh trunc
    """,
)
