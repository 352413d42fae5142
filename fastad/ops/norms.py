"""Norms and distances. Each has a gradient of zero where it is zero."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.dtypes import checked_dtype, promote_types
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives.basic import absolute, sqrt, where
from fastad.ops.arguments import Dims, to_axes, to_axis
from fastad.ops.naming import axis_method, numpy_keywords
from fastad.ops.products import checked_product, in_one_dtype
from fastad.ops.reductions import in_working_dtype
from fastad.ops.spectral import svdvals

__all__ = ["cdist"]

# From this many points on, `cdist` may use a matrix product, which is faster but less accurate.
_POINTS_FOR_A_PRODUCT = {
    "use_mm_for_euclid_dist": 0,
    "use_mm_for_euclid_dist_if_necessary": 26,
    "donot_use_mm_for_euclid_dist": math.inf,
}


def _widened(operation: str, input: Tensor, dtype: Any) -> Tensor:
    x = to_tensor(operation, input)
    own = dtype_of(x)
    if own.kind != "f":
        raise RuntimeError(f"{operation}: expected a floating point tensor, but got {x.dtype}")
    wanted = own if dtype is None else checked_dtype(operation, dtype)
    if promote_types(own, wanted) != wanted:
        raise RuntimeError(f"{operation}: {x.dtype} cannot be cast to {dtype} without narrowing")
    return cast(x, wanted)


def _root(squares: Tensor) -> Tensor:
    return where(squares <= 0, 0, sqrt(squares))


def _reduced(operation: str, x: Tensor, order: Any, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    """A live `order` is only compared here, so all the ordinary ones share a tape."""
    count = math.prod(x.shape[axis] for axis in axes)
    if not count and (order < 0 or order == math.inf):
        raise RuntimeError(
            f"{operation}: cannot compute the {order} norm over an empty dimension of {x.shape}, "
            "because it has no identity"
        )
    if order == 0:
        return where(x == 0, 0, x**0).sum(axes, keepdim)
    if order == 1 or count == 1:
        return absolute(x).sum(axes, keepdim)
    if order == 2:
        return _root((x**2).sum(axes, keepdim))
    if abs(order) == math.inf:
        return absolute(x).amax(axes, keepdim) if order > 0 else absolute(x).amin(axes, keepdim)
    at_zero = 0 if order > 0 else math.inf
    total = where(x == 0, at_zero, absolute(x) ** order).sum(axes, keepdim)
    return where(total == at_zero, 0, total ** (1 / order))


def _vector_norm(
    operation: str, input: Tensor, order: Any, dim: Dims, keepdim: bool, dtype: Any = None
) -> Tensor:
    if isinstance(order, str | None) or getattr(order, "shape", ()) != ():
        raise TypeError(f"{operation}: the order of a vector norm must be a number, not {order!r}")
    x, dtype = in_working_dtype(operation, _widened(operation, input, dtype))
    return cast(_reduced(operation, x, order, to_axes(operation, dim, x.ndim), keepdim), dtype)


@numpy_keywords
def vector_norm(
    x: Tensor, ord: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of order `ord` over `dim`, by default over all the elements."""
    return _vector_norm("linalg.vector_norm", x, ord, dim, keepdim, dtype)


@numpy_keywords
def matrix_norm(
    A: Tensor, ord: Any = "fro", dim: Dims = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of each matrix, of order "fro", "nuc", or plus or minus 1, 2 or `inf`."""
    name = "linalg.matrix_norm"
    x = _widened(name, A, dtype)
    if x.ndim < 2 or not isinstance(dim, Sequence) or len(dim) != 2:
        raise RuntimeError(f"{name}: expected two dimensions of {x.shape}, but got dim={dim}")
    axes, (rows, columns) = to_axes(name, dim, x.ndim), (to_axis(name, i, x.ndim) for i in dim)
    is_named = isinstance(ord, str)
    if ord not in ("fro", "nuc") if is_named else abs(ord) not in (1, 2, math.inf):
        raise RuntimeError(f"{name}: order {ord} is not supported")
    if is_named and ord == "fro":
        return _vector_norm(name, x, 2, axes, keepdim)
    if is_named or abs(ord) == 2:
        sizes = svdvals(x.movedim((rows, columns), (-2, -1)))
    else:
        along, across = (rows, columns) if abs(ord) == 1 else (columns, rows)
        sizes = absolute(x).sum(along, True).movedim(across, -1)
    if is_named or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
    return result.reshape(kept)


@numpy_keywords
def linalg_norm(
    A: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A vector norm over one dimension, or a matrix norm over two."""
    x = to_tensor("linalg.norm", A)
    dims = range(x.ndim) if dim is None else dim if isinstance(dim, Sequence) else (dim,)
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: expected one or two dimensions, but got {tuple(dims)}")
    if ord is not None and (len(dims) == 2 or isinstance(ord, str)):
        return matrix_norm(x, ord, dims, keepdim, dtype=dtype)
    return _vector_norm("linalg.norm", x, 2 if ord is None else ord, dims, keepdim, dtype)


@axis_method
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The norm of order `p` over `dim`.

    Unlike in `linalg.norm`, a number always means a vector norm.
    """
    if not isinstance(p, str):
        return _vector_norm("norm", input, 2 if p is None else p, dim, keepdim, dtype)
    if p == "fro" and not (isinstance(dim, Sequence) and len(dim) > 2):
        return _vector_norm("norm", input, 2, dim, keepdim, dtype)
    return linalg_norm(input, p, dim, keepdim, dtype=dtype)


@method
def dist(input: Tensor, other: Tensor, p: Any = 2) -> Tensor:
    """The vector norm of order `p` of `input - other`."""
    difference = to_tensor("dist", input) - to_tensor("dist", other)
    return _vector_norm("dist", difference, p, None, False)


def cdist(
    x1: Tensor, x2: Tensor, p: Any = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    With `p=inf`, ties have other gradients than in torch.
    """
    a, b = _widened("cdist", x1, None), _widened("cdist", x2, None)
    a, b = in_one_dtype("cdist", a, b)
    if compute_mode not in _POINTS_FOR_A_PRODUCT:
        raise ValueError(f"cdist: {compute_mode!r} is not a valid value for compute_mode")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise RuntimeError(f"cdist: shapes {a.shape} and {b.shape} must be rows of equal length")
    if not p >= 0:
        raise RuntimeError(f"cdist: p must be non-negative, but got {p}")
    if p == 2 and max(a.shape[-2], b.shape[-2]) >= _POINTS_FOR_A_PRODUCT[compute_mode]:
        squares = (a**2).sum(-1, True) + (b**2).sum(-1, True).mT
        return _root(squares - 2 * checked_product("cdist", a, b.mT))
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    return _vector_norm("cdist", differences, p if a.shape[-1] else 1, -1, False)
