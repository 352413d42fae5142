"""Matrix products."""

import math

from fastad.core.apply import broadcast_shapes
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph import primitives as p
from fastad.ops.views import broadcast

__all__ = ["bmm", "dot", "matmul", "mm", "mv", "outer"]


@method
def matmul(input: Tensor, other: Tensor) -> Tensor:
    return checked_product("matmul", input, other)


def checked_product(operation: str, input: Tensor, other: Tensor, *ndims: int) -> Tensor:
    a, b = to_tensor(operation, input), to_tensor(operation, other)
    shapes = f"shapes {a.shape} and {b.shape}"
    if 0 in (a.ndim, b.ndim) or (ndims and (a.ndim, b.ndim) != ndims):
        wanted = "{} and {}".format(*ndims) if ndims else "at least 1"
        raise RuntimeError(
            f"{operation}: expected tensors of {wanted} dimensions, but got {shapes}"
        )
    if a.dtype is not b.dtype:
        raise RuntimeError(f"{operation}: expected the same dtype, but got {a.dtype} and {b.dtype}")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    if (inner := a.shape[-1]) != b.shape[-2 if columns else 0]:
        raise RuntimeError(f"{operation}: {shapes} cannot be multiplied; their inner sizes differ")
    if b.ndim <= 2:
        # One tall product is faster than a batch of them, and so is its derivative.
        batch = a.shape[:-2]
        a = _reshaped(a, (math.prod(a.shape[:-1]), inner))
        b = _reshaped(b, (inner, math.prod(columns)))
    else:
        batch = broadcast_shapes(operation, a.shape[:-2], b.shape[:-2])
        a = broadcast(operation, a, (*batch, math.prod(rows), inner))
        b = broadcast(operation, b, (*batch, inner, *columns))
    return _reshaped(p.matmul(a, b), (*batch, *rows, *columns))


def _reshaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return tensor if tensor.shape == shape else p.reshape(tensor, param=shape)


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return checked_product("mm", input, mat2, 2, 2)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    return checked_product("mv", input, vec, 2, 1)


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return checked_product("dot", input, tensor, 1, 1)


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    if to_tensor("bmm", input).shape[:1] != to_tensor("bmm", mat2).shape[:1]:
        raise RuntimeError(f"bmm: shapes {input.shape} and {mat2.shape} have different batch sizes")
    return checked_product("bmm", input, mat2, 3, 3)


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    a, b = to_tensor("outer", input), to_tensor("outer", vec2)
    if (a.ndim, b.ndim) != (1, 1):
        raise RuntimeError(f"outer: expected two vectors, but got shapes {a.shape} and {b.shape}")
    return a.unsqueeze(1) * b
