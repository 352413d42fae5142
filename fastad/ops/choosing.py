"""Choosing between values: `where`, `clamp` and their kin."""

import math
from typing import Any, overload

import numpy as np

from fastad.common.dtypes import BOOL
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.complexes import require_real
from fastad.core.promotion import Number, Operand, result_type, to_operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.complexes import join
from fastad.ops.conversion import check_fits, number_as
from fastad.ops.declaring import binary, check_broadcast, export_in_place, in_floats
from fastad.ops.naming import alias, attach
from fastad.ops.writing import attach_in_place

__all__ = ["where"]

maximum = binary("maximum", p.maximum, "The larger of each pair of elements, or NaN if either is.")
minimum = binary("minimum", p.minimum, "The smaller of each pair of elements, or NaN if either is.")


def _choose(operation: str, condition: Operand, input: Operand, other: Operand) -> Tensor:
    if isinstance(condition, bool | np.bool):
        condition = number_as(operation, condition, BOOL)
    condition = to_tensor(operation, condition)
    if condition.dtype != BOOL:
        raise RuntimeError(f"{operation}: expected a boolean condition, not {condition.dtype}")
    choices = to_operand(operation, input), to_operand(operation, other)
    check_broadcast(operation, condition, *choices)
    for choice in choices:
        if isinstance(choice, int):
            check_fits(operation, choice, result_type(*choices))
    return p.where(condition, *choices)


@overload
def where(condition: Operand) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Operand, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Operand, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where `condition` holds and `other` elsewhere, or if alone, its true indices.

    Unlike in torch, the branch that is not taken contributes a zero gradient, even where its own is
    NaN.
    """
    if input is None and other is None:
        return to_tensor("where", condition).nonzero(as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: expected both input and other, or neither")
    return _choose("where", condition, input, other)


def _where_self(self: Tensor, condition: Operand, other: Operand) -> Tensor:
    """This tensor's elements where `condition` holds, and those of `other` elsewhere."""
    return where(condition, self, other)


attach("where", _where_self)


@method
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where `mask` holds.

    Unlike in torch, what it hides contributes a zero gradient, even where its own is NaN.
    """
    input = to_tensor("masked_fill", input)
    value = number_as("masked_fill", value, dtype_of(input))
    if value.ndim:
        raise RuntimeError("masked_fill: the value must be a number or a 0-dim tensor; use where")
    return _choose("masked_fill", mask, value, input)


def _clamp(operation: str, input: Operand, low: Operand | None, high: Operand | None) -> Tensor:
    if low is None and high is None:
        raise RuntimeError(f"{operation}: at least one of 'min' or 'max' must not be None")
    result = to_tensor(operation, input)
    bounds = [to_operand(operation, bound) for bound in (low, high) if bound is not None]
    result = cast(result, result_type(result, *bounds))
    for bound, within in ((low, p.ge), (high, p.le)):
        if bound is not None:
            # A NaN stays, but gets no gradient.
            limit = _choose(operation, p.ne(result, result), result.detach(), bound)
            result = p.where(within(result, limit), result, limit)
    return result


@method
def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element, raised to at least `min` and then lowered to at most `max`."""
    return _clamp("clamp", input, min, max)


@method
def clamp_min(input: Operand, min: Operand) -> Tensor:
    """Each element, raised to at least `min`."""
    return _clamp("clamp_min", input, min, None)


@method
def clamp_max(input: Operand, max: Operand) -> Tensor:
    """Each element, lowered to at most `max`."""
    return _clamp("clamp_max", input, None, max)


def _tensors(operation: str, input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    a, b = to_tensor(operation, input), to_tensor(operation, other)
    check_broadcast(operation, a, b)
    return a, b


@method
def fmax(input: Operand, other: Operand) -> Tensor:
    """The larger of each pair of elements, passing over a NaN."""
    a, b = _tensors("fmax", input, other)
    return p.where((a >= b) | (b != b), a, b)


@method
def fmin(input: Operand, other: Operand) -> Tensor:
    """The smaller of each pair of elements, passing over a NaN."""
    a, b = _tensors("fmin", input, other)
    return p.where((a <= b) | (b != b), a, b)


@method
def heaviside(input: Operand, values: Operand) -> Tensor:
    """0 below zero, 1 above, and `values` at zero. Unlike in torch, `values` gets a gradient."""
    x, at_zero = _tensors("heaviside", input, values)
    return p.where(x == 0, at_zero, cast(x > 0, result_type(x, at_zero)))


@method
def nan_to_num(input: Operand, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """A copy with NaN and infinities replaced, by default with 0 and the dtype's extremes."""
    x = result = to_tensor("nan_to_num", input)
    dtype = dtype_of(x)
    if dtype.kind == "c":
        return join(*(nan_to_num(part, nan, posinf, neginf) for part in (x.real, x.imag)))
    if dtype.kind != "f":
        return x.clone()
    largest = float(np.finfo(dtype).max)
    for found, given, default in (
        (x != x, nan, 0.0),
        (x == math.inf, posinf, largest),
        (x == -math.inf, neginf, -largest),
    ):
        replacement = number_as("nan_to_num", default if given is None else given, dtype)
        result = p.where(found, replacement, result)
    return result


@method
def lerp(input: Operand, end: Operand, weight: Operand) -> Tensor:
    """The point a fraction `weight` of the way from `input` to `end`.

    It steps from the nearer end, so that weights of 0 and 1 give the ends exactly.
    """
    ends, weight = _tensors("lerp", input, end), to_operand("lerp", weight)
    require_real("lerp", *ends, weight)
    if (dtype := result_type(*ends)).kind != "f":
        raise NotImplementedError(f"lerp: not defined for tensors of dtype {dtype}")

    def by_tensor(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
        near = p.absolute(w) < 0.5
        return p.where(near, a, b) + p.where(near, w, w - 1) * (b - a)

    def by_number(a: Tensor, b: Tensor) -> Tensor:
        return a + weight * (b - a) if -0.5 < weight.real < 0.5 else b + (weight - 1) * (b - a)

    if isinstance(weight, Number):
        return in_floats("lerp", by_number, *ends)
    return in_floats("lerp", by_tensor, *ends, weight)


for _function in (masked_fill, clamp, clamp_min, clamp_max, heaviside, nan_to_num, lerp):
    attach_in_place(_function)

clip = alias("clip", clamp)
export_in_place(globals(), "clamp clamp_max clamp_min clip nan_to_num")
