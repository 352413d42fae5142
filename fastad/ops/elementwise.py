"""Arithmetic, comparisons, logic and the elementwise functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.core.apply import apply, as_dtype, broadcast_shapes, cast, scaled
from fastad.core.promotion import Number, Operand, is_weak, result_type, to_operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.dtypes import BOOL
from fastad.graph import primitives as p
from fastad.graph.primitive import Primitive
from fastad.ops.arguments import named
from fastad.ops.conversion import check_fits, kept_safe, number_as
from fastad.ops.reading import require
from fastad.ops.writing import attach_in_place

__all__ = [
    "abs",
    "acos",
    "add",
    "asin",
    "atan",
    "atan2",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clamp",
    "clip",
    "cos",
    "cosh",
    "div",
    "eq",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "fmod",
    "ge",
    "gt",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "masked_fill",
    "maximum",
    "minimum",
    "mul",
    "ne",
    "neg",
    "pow",
    "reciprocal",
    "relu",
    "remainder",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "sub",
    "tan",
    "tanh",
    "trunc",
    "where",
]  # fmt: skip

Unary = Callable[[Operand], Tensor]
Binary = Callable[[Operand, Operand], Tensor]


def _attach(name: str, function: Any) -> Any:
    return method(named(name, function))


def _unary(name: str, primitive: Primitive) -> Unary:
    return _attach(name, lambda input: apply(primitive, input))


def _binary(name: str, primitive: Primitive) -> Binary:
    return _attach(name, lambda input, other: apply(primitive, input, other))


def _rounding(name: str, primitive: Primitive) -> Unary:
    def rounded(input: Operand) -> Tensor:
        input = to_tensor(name, input)
        if input.dtype == BOOL:
            raise NotImplementedError(f"{name}: not defined for tensors of dtype bool")
        return input.clone() if input._storage.array.dtype.kind in "iu" else apply(primitive, input)

    return _attach(name, rounded)


def _logical(name: str, primitive: Primitive) -> Binary:
    def logical(input: Operand, other: Operand) -> Tensor:
        return apply(
            primitive, cast(to_tensor(name, input), BOOL), cast(to_tensor(name, other), BOOL)
        )

    return _attach(name, logical)


neg, abs, relu = _unary("neg", p.neg), _unary("abs", p.absolute), _unary("relu", p.relu)
sqrt, exp = _unary("sqrt", p.sqrt), _unary("exp", p.exp)
log, log1p = _unary("log", p.log), _unary("log1p", p.log1p)
log2, log10 = _unary("log2", p.log2), _unary("log10", p.log10)
sin, cos, tan = _unary("sin", p.sin), _unary("cos", p.cos), _unary("tan", p.tan)
asin, acos, atan = _unary("asin", p.asin), _unary("acos", p.acos), _unary("atan", p.atan)
sinh, cosh, tanh = _unary("sinh", p.sinh), _unary("cosh", p.cosh), _unary("tanh", p.tanh)
sigmoid, erf = _unary("sigmoid", p.sigmoid), _unary("erf", p.erf)
floor, ceil = _rounding("floor", p.floor), _rounding("ceil", p.ceil)
trunc, round = _rounding("trunc", p.trunc), _rounding("round", p.rint)

mul, atan2 = _binary("mul", p.mul), _binary("atan2", p.atan2)
maximum, minimum = _binary("maximum", p.maximum), _binary("minimum", p.minimum)
eq, ne, lt = _binary("eq", p.eq), _binary("ne", p.ne), _binary("lt", p.lt)
le, gt, ge = _binary("le", p.le), _binary("gt", p.gt), _binary("ge", p.ge)
bitwise_and, bitwise_or = _binary("bitwise_and", p.bitwise_and), _binary("bitwise_or", p.bitwise_or)
bitwise_xor, bitwise_not = _binary("bitwise_xor", p.bitwise_xor), _unary("bitwise_not", p.invert)
logical_and, logical_or = (
    _logical("logical_and", p.bitwise_and),
    _logical("logical_or", p.bitwise_or),
)
logical_xor = _logical("logical_xor", p.bitwise_xor)


@method
def logical_not(input: Operand) -> Tensor:
    return p.invert(cast(to_tensor("logical_not", input), BOOL))


@method
def sign(input: Operand) -> Tensor:
    input = to_tensor("sign", input)
    return input.clone() if input.dtype == BOOL else p.sign(input)


@method
def square(input: Operand) -> Tensor:
    return p.power(input, 2)


@method
def reciprocal(input: Operand) -> Tensor:
    return p.div(1, kept_safe(input))


@method
def expm1(input: Operand) -> Tensor:
    return p.expm1(kept_safe(input))


@method
def rsqrt(input: Operand) -> Tensor:
    return p.power(kept_safe(input), -0.5)


@method
def isnan(input: Operand) -> Tensor:
    return p.ne(input, input)


@method
def isinf(input: Operand) -> Tensor:
    return p.eq(p.absolute(p.mul(input, 1.0)), math.inf)


@method
def isfinite(input: Operand) -> Tensor:
    return p.lt(p.absolute(p.mul(input, 1.0)), math.inf)


def _times_alpha(operation: str, input: Operand, other: Operand, alpha: Any) -> Any:
    if type(alpha) is int and alpha == 1:
        return other
    operands = to_operand(operation, input), to_operand(operation, other)
    dtype = result_type(*operands)
    if dtype.kind != "f" and result_type(to_operand(operation, alpha)).kind == "f":
        raise RuntimeError(f"{operation}: alpha must be an integer for tensors of dtype {dtype}")
    return scaled(
        p.mul, number_as(operation, other, dtype), bool(alpha) if dtype == BOOL else alpha
    )


@method
def add(input: Operand, other: Operand, *, alpha: Any = 1) -> Tensor:
    return p.add(input, _times_alpha("add", input, other, alpha))


@method
def sub(input: Operand, other: Operand, *, alpha: Any = 1) -> Tensor:
    return p.sub(input, _times_alpha("sub", input, other, alpha))


@method
def pow(input: Operand, exponent: Operand) -> Tensor:
    base, exponent = to_operand("pow", input), to_operand("pow", exponent)
    dtype = result_type(base, exponent)
    if isinstance(exponent, int) and exponent < 0 and dtype.kind != "f":
        raise RuntimeError("pow: integers to negative integer powers are not allowed")
    if dtype == BOOL and not (isinstance(base, Tensor) and isinstance(exponent, Tensor)):
        return p.bitwise_or(base, p.eq(exponent, False))
    if isinstance(base, Number):
        base = number_as("pow", base, dtype)
        base._weak = is_weak([exponent])
    return p.power(base, exponent)


def _divisible(operation: str, input: Operand, other: Operand) -> tuple[Any, Any, bool]:
    """The operands, and whether they are integers, which cannot be divided by zero."""
    a, b = to_operand(operation, input), to_operand(operation, other)
    broadcast_shapes(operation, np.shape(a), np.shape(b))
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
    return p.fmod(*_divisible("fmod", input, other)[:2])


@method
def remainder(input: Operand, other: Operand) -> Tensor:
    a, b, _ = _divisible("remainder", input, other)
    rest = p.fmod(a, b)
    return p.where(_signs_differ(rest, b), rest + b, rest)


@method
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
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
    return div(input, other, rounding_mode="floor")


def _choose(operation: str, condition: Operand, input: Operand, other: Operand) -> Tensor:
    if isinstance(condition, bool | np.bool):
        condition = number_as(operation, condition, BOOL)
    condition = to_tensor(operation, condition)
    if condition.dtype != BOOL:
        raise RuntimeError(f"{operation}: expected a boolean condition, not {condition.dtype}")
    choices = to_operand(operation, input), to_operand(operation, other)
    shapes = {condition.shape, *(each.shape for each in choices if isinstance(each, Tensor))}
    if len(shapes) > 1:
        broadcast_shapes(operation, *shapes)
    for choice in choices:
        if isinstance(choice, int):
            check_fits(operation, choice, result_type(*choices))
    return p.where(condition, *choices)


def where(condition: Operand, input: Operand, other: Operand) -> Tensor:
    """The branch that is not taken contributes a zero gradient, even where its own is NaN."""
    return _choose("where", condition, input, other)


_attach("where", lambda self, condition, other: where(condition, self, other))


@method
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    input = to_tensor("masked_fill", input)
    value = number_as("masked_fill", value, input._storage.array.dtype)
    if value.ndim:
        raise RuntimeError("masked_fill: the value must be a number or a 0-dim tensor; use where")
    return _choose("masked_fill", mask, value, input)


@method
def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of 'min' or 'max' must not be None")
    result = to_tensor("clamp", input)
    bounds = [to_operand("clamp", bound) for bound in (min, max) if bound is not None]
    result = cast(result, result_type(result, *bounds))
    for bound, within in ((min, p.ge), (max, p.le)):
        if bound is not None:
            # A NaN stays, but gets no gradient.
            limit = _choose("clamp", isnan(result), result.detach(), bound)
            result = p.where(within(result, limit), result, limit)
    return result


clip = Tensor.clip = clamp  # type: ignore[attr-defined]

for _name in """
    add sub mul div pow fmod remainder floor_divide neg abs sign relu sqrt rsqrt square reciprocal
    exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh sigmoid erf floor ceil
    trunc round clamp masked_fill bitwise_and bitwise_or bitwise_xor
""".split():  # noqa: SIM905
    attach_in_place(globals()[_name], saves_nothing=_name in ("add", "sub", "neg"))
Tensor.clip_ = Tensor.clamp_  # type: ignore[attr-defined]
