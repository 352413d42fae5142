"""Making complex numbers, and taking them apart."""

import math
from typing import Any

from fastad.common.dtypes import complex_dtype, real_dtype
from fastad.core.access import as_number, dtype_of, layout_of, stands_for_number
from fastad.core.complexes import is_complex
from fastad.core.conjugates import released, watched
from fastad.core.promotion import Operand
from fastad.core.tensor import Tensor, attribute, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import complexes as c
from fastad.ops.conversion import copy_to_save
from fastad.ops.declaring import in_floats
from fastad.ops.writing import assign, attach_in_place

__all__ = ["complex", "imag", "polar", "real", "view_as_complex", "view_as_real"]


def _part(z: Tensor, which: int) -> Tensor:
    return as_number(c.part(z, param=which), stands_for_number(z))


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor gives itself."""
    z = to_tensor("real", input)
    return _part(z, c.REAL_PART) if is_complex(z) else z


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor."""
    if not is_complex(z := to_tensor("imag", input)):
        raise RuntimeError(f"imag: not implemented for tensors of the real dtype {z.dtype}")
    return _part(z, c.IMAGINARY_PART)


def _set_real(self: Tensor, value: Operand) -> None:
    assign("real", real(self), value)


def _set_imag(self: Tensor, value: Operand) -> None:
    assign("imag", imag(self), value)


attribute(real, _set_real)
attribute(imag, _set_imag)


def _two_reals(operation: str, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    a, b = to_tensor(operation, first), to_tensor(operation, second)
    if dtype_of(a) not in p.REAL or a.dtype != b.dtype:
        raise RuntimeError(
            f"{operation}: expected two tensors of float32 or two of float64, but got {a.dtype} "
            f"and {b.dtype}"
        )
    return a, b


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers with these real and imaginary parts."""
    return c.join(*_two_reals("complex", real, imag))


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with these absolute values, and these angles in radians."""
    size, turn = map(copy_to_save, _two_reals("polar", abs, angle))
    return c.join(size * p.cos(turn), size * p.sin(turn))


def view_as_real(input: Tensor) -> Tensor:
    """A view with one more axis, which holds the real and the imaginary part."""
    if not is_complex(z := to_tensor("view_as_real", input)):
        raise RuntimeError(f"view_as_real: expected a complex tensor, but got {z.dtype}")
    return c.as_pairs(z)


def view_as_complex(input: Tensor) -> Tensor:
    """A view in which a last axis of two adjacent reals has become one complex number."""
    x = to_tensor("view_as_complex", input)
    if dtype_of(x) not in p.REAL or x.shape[-1:] != (2,):
        raise RuntimeError(
            "view_as_complex: expected float32 or float64 with a last dimension of size 2, but got "
            f"{x.dtype} of shape {x.shape}"
        )
    if x.numel() and layout_of(x).strides[-1] != x.dtype.itemsize:
        raise RuntimeError(
            "view_as_complex: the last dimension must have a stride of 1; call contiguous() first"
        )
    return c.from_pairs(x, param=complex_dtype(dtype_of(x)))


def as_other_kind(x: Tensor, dtype: Any) -> Tensor | None:
    """`x.view(dtype)`, if that is between complex numbers and their parts in a dense last axis."""
    own, is_dense = dtype_of(x), layout_of(x).strides[-1:] == (x.dtype.itemsize,)
    if is_dense and own.kind == "c" and real_dtype(own) == dtype:
        return c.as_pairs(x).flatten(-2)
    if is_dense and own in p.REAL and complex_dtype(own) == dtype and x.shape[-1] % 2 == 0:
        return view_as_complex(x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2))
    return None


@method
def conj(input: Tensor) -> Tensor:
    """The complex conjugates. A real tensor gives itself, and unlike in torch any other a copy."""
    return watched(conj_physical(z := to_tensor("conj", input)), z)


@method
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugates, in new memory. A real tensor gives itself."""
    z = to_tensor("conj_physical", input)
    return as_number(c.conj(z), stands_for_number(z)) if is_complex(z) else z


@method
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since `conj` is never put off. From here on it counts as a copy."""
    return released(to_tensor("resolve_conj", input))


@method
def angle(input: Tensor) -> Tensor:
    """The angle of each element, in radians from -pi to pi. That of a negative real is pi."""
    if is_complex(z := to_tensor("angle", input)):
        return p.atan2(imag(z), real(z))
    return in_floats("angle", lambda x: p.where(x != x, x, p.relu(-p.sign(x)) * math.pi), z)


@method
def sgn(input: Tensor) -> Tensor:
    """Each element over its absolute value, or zero. For real numbers that is `sign`."""
    z = to_tensor("sgn", input)
    return c.direction(z, z.abs()) if is_complex(z) else z.sign()


@method
def isreal(input: Tensor) -> Tensor:
    """Whether the imaginary part of each element is zero."""
    z = to_tensor("isreal", input)
    return imag(z) == 0 if is_complex(z) else z.new_ones(z.shape, dtype=bool)


@method
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return watched(conj(z := to_tensor("adjoint", input).mT), z)


@attribute
def mH(self: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return watched(adjoint(self), self)


@attribute
def H(self: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if self.ndim not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, but got shape {self.shape}; use mH for a batch")
    return watched(conj(self.T), self)


attach_in_place(sgn)
attach_in_place(conj_physical)
