"""Python's operators on tensors."""

from collections.abc import Callable
from types import MethodType
from typing import Any, get_args

import numpy as np

from fastad.common.dtypes import INEXACT
from fastad.core.access import stands_for_number
from fastad.core.apply import apply_elementwise, cast
from fastad.core.escapes import SPARSE_CURE
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Primitive
from fastad.ops import elementwise as e
from fastad.ops.conversion import copy_to_save
from fastad.ops.naming import attach
from fastad.ops.products import matmul

_OPERANDS = get_args(Operand)
_TENSORS_AND_NUMBERS = Tensor, float, int, np.generic, complex


def _beside(name: str, tensor: Tensor, array: np.ndarray) -> Any:
    """A float times NumPy's integers is float64, where torch's integers would give float32."""
    if name == "mul" and isinstance(array, np.matrix) and tensor.ndim:
        raise TypeError(
            "`*` of an np.matrix is a matrix product, but that of a tensor is not; convert it with "
            "np.asarray(matrix), and write `@` or `*`"
        )
    if array.dtype.kind in "biu" and stands_for_number(tensor) and tensor.dtype.kind in INEXACT:
        return cast(to_tensor("operator", array), np.dtype(float))
    return array


def _attach_binary(name: str, function: Callable[..., Tensor], in_place: str | None = None) -> None:
    if isinstance(function, Primitive) and function.maps_floats:
        function = MethodType(apply_elementwise, function)  # the quickest way to call it

    def forward(self: Tensor, other: Operand) -> Tensor:
        if isinstance(other, _TENSORS_AND_NUMBERS):
            return function(self, other)
        if isinstance(other, np.ndarray):
            return function(self, _beside(name, self, other))
        if name == "matmul" and type(other).__module__.startswith("scipy.sparse._"):
            raise TypeError(f"matmul: SciPy's own matrices do not take tensors; {SPARSE_CURE}")
        return NotImplemented

    def reflected(self: Tensor, other: Operand) -> Tensor:
        if isinstance(other, _TENSORS_AND_NUMBERS):
            return function(other, self)
        if isinstance(other, np.ndarray):
            return function(_beside(name, self, other), self)
        return NotImplemented

    def augmented(self: Tensor, other: Operand) -> Tensor:
        # A float argument is immutable, like the float that it stands for.
        if stands_for_number(self) or in_place is None or not isinstance(other, _OPERANDS):
            return NotImplemented
        return getattr(self, in_place)(other)

    attach(f"__{name}__", forward)
    if name not in ("eq", "ne", "lt", "le", "gt", "ge"):
        attach(f"__r{name}__", reflected)
        attach(f"__i{name}__", augmented)


def _divide(a: Any, b: Any) -> Tensor:
    # Torch takes `2 / x` as a reciprocal, which does not save `x`.
    return apply_elementwise(p.div, a, copy_to_save(b) if isinstance(a, (int, float)) else b)


_attach_binary("add", p.add, "add_")
_attach_binary("sub", p.sub, "sub_")
_attach_binary("mul", p.mul, "mul_")
_attach_binary("truediv", _divide, "div_")
_attach_binary("floordiv", e.floor_divide, "floor_divide_")
_attach_binary("mod", e.remainder, "remainder_")
_attach_binary("pow", e.pow, "pow_")
_attach_binary("and", p.bitwise_and, "bitwise_and_")
_attach_binary("or", p.bitwise_or, "bitwise_or_")
_attach_binary("xor", p.bitwise_xor, "bitwise_xor_")
_attach_binary("lshift", p.left_shift, "bitwise_left_shift_")
_attach_binary("rshift", p.right_shift, "bitwise_right_shift_")
_attach_binary("matmul", matmul)
for _comparison in p.COMPARISONS:
    _attach_binary(_comparison.name, _comparison)


@method
def __rdiv__(self: Tensor, other: Operand) -> Tensor:
    return _divide(other, self)


@method
def __neg__(self: Tensor) -> Tensor:
    return p.neg(self)


@method
def __pos__(self: Tensor) -> Tensor:
    return self


@method
def __abs__(self: Tensor) -> Tensor:
    return p.absolute(self)


@method
def __invert__(self: Tensor) -> Tensor:
    if self.dtype.kind in INEXACT:
        raise TypeError(
            f"~ (invert) is only defined for integer and bool tensors, not {self.dtype}"
        )
    return p.invert(self)


@method
def __contains__(self: Tensor, element: Operand) -> bool:
    return bool(p.eq(self, element).any())
