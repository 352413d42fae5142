"""Matrix products."""

import math
from typing import Any

from fastad.common.dtypes import INEXACT
from fastad.core.access import dtype_of, shape_of
from fastad.core.apply import apply, apply_to_floats, broadcast_shapes, cast, narrowed
from fastad.core.promotion import result_type
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import to_axis
from fastad.ops.conversion import number_as
from fastad.ops.joining import stack
from fastad.ops.naming import alias
from fastad.ops.views import broadcast
from fastad.ops.writing import attach_in_place


def in_one_dtype(operation: str, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.dtype is not b.dtype:
        a, b = narrowed(a, b), narrowed(b, a)
        if a.dtype is not b.dtype:
            raise RuntimeError(
                f"{operation}: expected the same dtype, but got {a.dtype} and {b.dtype}"
            )
    return a, b


@method
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, as `@` gives it, of vectors, matrices or batches that broadcast."""
    return checked_product("matmul", input, other)


def checked_product(operation: str, input: Tensor, other: Tensor, *ndims: int) -> Tensor:
    a, b = to_tensor(operation, input), to_tensor(operation, other)
    left, right, dtype = shape_of(a), shape_of(b), dtype_of(a)
    if left[1:] == right[:1] and dtype is dtype_of(b) and dtype in p.REAL and not ndims:
        if len(right) == 2:
            return apply_to_floats(p.matmul, a, b)
        if len(right) == 1:
            column = apply_to_floats(p.matmul, a, apply(p.reshape, b, param=(*right, 1)))
            return apply(p.reshape, column, param=left[:1])
    shapes = f"shapes {left} and {right}"
    if 0 in (a.ndim, b.ndim) or (ndims and (a.ndim, b.ndim) != ndims):
        wanted = "{} and {}".format(*ndims) if ndims else "at least 1"
        raise RuntimeError(
            f"{operation}: expected tensors of {wanted} dimensions, but got {shapes}"
        )
    a, b = in_one_dtype(operation, a, b)
    rows, columns = left[-2:-1], right[-1:] if b.ndim > 1 else ()
    if (inner := left[-1]) != right[-2 if columns else 0]:
        raise RuntimeError(f"{operation}: {shapes} cannot be multiplied; their inner sizes differ")
    if b.ndim <= 2:
        # One tall product is faster than a batch of them, and so is its derivative.
        batch = left[:-2]
        a = reshaped(a, (math.prod(left[:-1]), inner))
        b = reshaped(b, (inner, math.prod(columns)))
    else:
        batch = broadcast_shapes(operation, left[:-2], right[:-2])
        a = broadcast(operation, a, (*batch, math.prod(rows), inner))
        b = broadcast(operation, b, (*batch, inner, *columns))
    return reshaped(p.matmul(a, b), (*batch, *rows, *columns))


def reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor if tensor.shape == shape else p.reshape(tensor, param=shape)


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return checked_product("mm", input, mat2, 2, 2)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return checked_product("mv", input, vec, 2, 1)


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return checked_product("dot", input, tensor, 1, 1)


@method
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors. The first is conjugated."""
    return checked_product("vdot", to_tensor("vdot", input).conj(), other, 1, 1)


def _batched_product(operation: str, input: Tensor, other: Tensor) -> Tensor:
    a, b = to_tensor(operation, input), to_tensor(operation, other)
    if a.shape[:1] != b.shape[:1]:
        raise RuntimeError(
            f"{operation}: shapes {a.shape} and {b.shape} have different batch sizes"
        )
    return checked_product(operation, a, b, 3, 3)


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of each pair of matrices in two batches of one length."""
    return _batched_product("bmm", input, mat2)


def _outer_product(operation: str, input: Tensor, other: Tensor) -> Tensor:
    a, b = to_tensor(operation, input), to_tensor(operation, other)
    if (a.ndim, b.ndim) != (1, 1):
        raise RuntimeError(
            f"{operation}: expected two vectors, but got shapes {a.shape} and {b.shape}"
        )
    return a.unsqueeze(1) * b


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of products of each element of `input` with each of `vec2`."""
    return _outer_product("outer", input, vec2)


ger = alias("ger", outer)


def _weighted(operation: str, tensor: Tensor, weight: Any) -> Tensor:
    """A weight of zero drops the tensor, even its NaNs."""
    if isinstance(weight, int | float) and weight == 1:
        return tensor
    weight = number_as(operation, weight, dtype_of(tensor))
    if weight.ndim:
        raise TypeError(f"{operation}: alpha and beta must be numbers, not of shape {weight.shape}")
    return p.zero_wins(weight, tensor) if tensor.dtype.kind in INEXACT else weight * tensor


def _added(operation: str, input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    input = to_tensor(operation, input)
    input, product = in_one_dtype(operation, input, product)
    addend = broadcast(operation, _weighted(operation, input, beta), product.shape)
    return addend + _weighted(operation, product, alpha)


@method
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    return _added("addmm", input, checked_product("addmm", mat1, mat2, 2, 2), beta, alpha)


@method
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`."""
    return _added("addmv", input, checked_product("addmv", mat, vec, 2, 1), beta, alpha)


@method
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    input, product = to_tensor("addr", input), _outer_product("addr", vec1, vec2)
    dtype = result_type(input, product)
    return _added("addr", cast(input, dtype), cast(product, dtype), beta, alpha)


@method
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added("baddbmm", input, _batched_product("baddbmm", batch1, batch2), beta, alpha)


@method
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    products = _batched_product("addbmm", batch1, batch2)
    return _added("addbmm", input, p.total(products, param=(0,)), beta, alpha)


for _function in (addmm, addmv, addr, baddbmm, addbmm):
    attach_in_place(_function)


@method
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block for each element of `input`, which scales `other`."""
    a, b = to_tensor("kron", input), to_tensor("kron", other)
    ndim = max(a.ndim, b.ndim)
    blocks, sizes = ((1,) * (ndim - each.ndim) + each.shape for each in (a, b))
    a = a.reshape([extent for count in blocks for extent in (count, 1)])
    b = b.reshape([extent for size in sizes for extent in (1, size)])
    return (a * b).reshape([count * size for count, size in zip(blocks, sizes, strict=True)])


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner product of each pair of vectors along `dim`. Those of `x` are conjugated."""
    a, b = to_tensor("linalg.vecdot", x), to_tensor("linalg.vecdot", y)
    a, b = in_one_dtype("linalg.vecdot", a, b)
    return (a.conj() * b).sum(dim, dtype=a.dtype)


def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of each pair of vectors of length 3 along `dim`."""
    a, b = to_tensor("cross", input), to_tensor("cross", other)
    a, b = in_one_dtype("cross", a, b)
    axis = to_axis("cross", dim, a.ndim)
    if a.ndim != b.ndim or {each.shape[axis : axis + 1] for each in (a, b)} != {(3,)}:
        raise RuntimeError(
            f"cross: shapes {a.shape} and {b.shape} must have the same number of dimensions, and "
            f"length 3 in dimension {dim}"
        )
    u, v = a.unbind(axis), b.unbind(axis)
    return stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products along `dim`, by default the first axis of length 3."""
    shape = to_tensor("cross", input).shape
    first = shape.index(3) if 3 in shape else -1
    return linalg_cross(input, other, dim=first if dim is None else dim)
