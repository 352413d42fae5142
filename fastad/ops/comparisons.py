"""Comparisons, logic and tests of values."""

import math
from typing import Any

from fastad.common.defaults import defaults
from fastad.common.dtypes import BOOL, INEXACT
from fastad.core.access import stands_for_number
from fastad.core.apply import apply, cast, narrowed
from fastad.core.complexes import is_complex, require_real
from fastad.core.promotion import Operand, to_operand
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.ops.declaring import Binary, binary, check_broadcast, unary
from fastad.ops.naming import alias, attach
from fastad.ops.writing import attach_in_place


def _logical(name: str, primitive: Primitive, doc: str) -> Binary:
    def logical(input: Operand, other: Operand) -> Tensor:
        return apply(
            primitive, cast(to_tensor(name, input), BOOL), cast(to_tensor(name, other), BOOL)
        )

    return attach(name, logical, doc)


eq = binary("eq", p.eq, "Whether each element equals that of `other`.")
ne = binary("ne", p.ne, "Whether each element differs from that of `other`.")
lt = binary("lt", p.lt, "Whether each element is less than that of `other`.")
le = binary("le", p.le, "Whether each element is at most that of `other`.")
gt = binary("gt", p.gt, "Whether each element is greater than that of `other`.")
ge = binary("ge", p.ge, "Whether each element is at least that of `other`.")
bitwise_and = binary("bitwise_and", p.bitwise_and, "The bits that are set in both operands.")
bitwise_or = binary("bitwise_or", p.bitwise_or, "The bits that are set in either operand.")
bitwise_xor = binary("bitwise_xor", p.bitwise_xor, "The bits that are set in just one operand.")
bitwise_left_shift = binary("bitwise_left_shift", p.left_shift, "The bits moved `other` up.")
bitwise_right_shift = binary("bitwise_right_shift", p.right_shift, "The bits moved `other` down.")
bitwise_not = unary("bitwise_not", p.invert, "Each element with its bits inverted.")
logical_and = _logical("logical_and", p.bitwise_and, "Whether both of each pair are nonzero.")
logical_or = _logical("logical_or", p.bitwise_or, "Whether either of each pair is nonzero.")
logical_xor = _logical("logical_xor", p.bitwise_xor, "Whether just one of each pair is nonzero.")


@method
def logical_not(input: Operand) -> Tensor:
    """Whether each element is zero."""
    return p.invert(cast(to_tensor("logical_not", input), BOOL))


@method
def isnan(input: Operand) -> Tensor:
    """Whether each element is NaN."""
    return p.ne(input, input)


@method
def isinf(input: Operand) -> Tensor:
    """Whether each element is infinite, of either sign."""
    if is_complex(input):
        return isinf(input.real) | isinf(input.imag)
    return p.eq(p.absolute(p.mul(input, 1.0)), math.inf)


@method
def isfinite(input: Operand) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    if is_complex(input):
        return isfinite(input.real) & isfinite(input.imag)
    return p.lt(p.absolute(p.mul(input, 1.0)), math.inf)


@method
def isposinf(input: Operand) -> Tensor:
    """Whether each element is positive infinity."""
    require_real("isposinf", input)
    return p.eq(to_tensor("isposinf", input), math.inf)


@method
def isneginf(input: Operand) -> Tensor:
    """Whether each element is negative infinity."""
    require_real("isneginf", input)
    return p.eq(to_tensor("isneginf", input), -math.inf)


@method
def signbit(input: Operand) -> Tensor:
    """Whether each element has its sign bit set, as negative numbers and -0.0 do."""
    return p.lt(p.copysign(1, to_tensor("signbit", input).detach()), 0)


def _tolerance(operation: str, name: str, value: Any) -> Any:
    value = to_operand(operation, value)
    error = RuntimeError(f"{operation}: {name} must be greater than or equal to zero")
    if isinstance(value, Tensor):
        require(value >= 0, lambda: error)
    elif not value >= 0:
        raise error
    return value


def _close(operation: str, input: Any, other: Any, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    a, b = to_tensor(operation, input).detach(), to_tensor(operation, other).detach()
    a, b = narrowed(a, b), narrowed(b, a)
    if a.dtype != b.dtype and not (stands_for_number(a) or stands_for_number(b)):
        raise RuntimeError(f"{operation}: dtype {a.dtype} did not match {b.dtype}")
    rtol, atol = _tolerance(operation, "rtol", rtol), _tolerance(operation, "atol", atol)
    check_broadcast(operation, a, b)
    same = (a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b
    if a.dtype.kind not in INEXACT:
        a, b = cast(a, defaults.float), cast(b, defaults.float)
    gap = p.absolute(a - b)
    return same | ((gap < math.inf) & (gap <= atol + p.absolute(rtol * b)))


@method
def isclose(
    input: Operand, other: Operand, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether each element is within `atol + rtol * abs(other)` of that of `other`."""
    return _close("isclose", input, other, rtol, atol, equal_nan)


@method
def allclose(
    input: Operand, other: Operand, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds for every element."""
    return bool(_close("allclose", input, other, rtol, atol, equal_nan).all())


@method
def equal(input: Operand, other: Operand) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    a, b = to_tensor("equal", input), to_tensor("equal", other)
    return a.shape == b.shape and bool(p.eq(a, b).all())


for _function in (
    eq, ne, lt, le, gt, ge, logical_and, logical_or, logical_xor, logical_not,
    bitwise_and, bitwise_or, bitwise_xor, bitwise_not, bitwise_left_shift, bitwise_right_shift,
):  # fmt: skip
    attach_in_place(_function, saves_nothing=True)

less, less_equal = alias("less", lt), alias("less_equal", le)
greater, greater_equal = alias("greater", gt), alias("greater_equal", ge)
not_equal = alias("not_equal", ne)
