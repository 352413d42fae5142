"""Norms. Each has a gradient of zero where it is zero."""

import math
from collections.abc import Sequence
from typing import Any

from fastad.common.dtypes import FLOAT64, INEXACT, checked_dtype, promote_types
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.complexes import is_complex, require_real
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives.basic import absolute, sqrt, where
from fastad.graph.primitives.complexes import as_pairs
from fastad.ops.arguments import Dims, to_axes, to_axis
from fastad.ops.matrices import inv_ex, to_matrices
from fastad.ops.naming import axis_method, numpy_keywords
from fastad.ops.reductions import in_working_dtype
from fastad.ops.spectral import svdvals
from fastad.ops.writing import attach_in_place


def floating(operation: str, input: Tensor, dtype: Any, or_complex: bool = False) -> Tensor:
    x = to_tensor(operation, input)
    if not or_complex:
        require_real(operation, x)
    if (own := dtype_of(x)).kind not in INEXACT:
        raise RuntimeError(f"{operation}: expected a floating point tensor, but got {x.dtype}")
    wanted = own if dtype is None else checked_dtype(operation, dtype)
    if promote_types(own, wanted) != wanted:
        raise RuntimeError(f"{operation}: {x.dtype} cannot be cast to {dtype} without narrowing")
    return cast(x, wanted)


def root(squares: Tensor) -> Tensor:
    return where(squares <= 0, 0, sqrt(squares))


def _euclidean(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    """The squares of float32 fit in float64. Those of float64 are scaled if they do not."""
    if dtype_of(x) != FLOAT64:
        return root((cast(x, FLOAT64) ** 2).sum(axes, keepdim))
    trial = (x.detach() ** 2).sum(axes, True)
    scale = where(trial < 2.0**-960, 2.0**600, where(trial == math.inf, 2.0**-530, x.new_ones(())))
    length = root(((x * scale) ** 2).sum(axes, True)) / scale
    return length if keepdim else length.squeeze(axes)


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
    if order == 1 or count <= 1:
        return absolute(x).sum(axes, keepdim)
    if order == 2:
        return _euclidean(x, axes, keepdim)
    if abs(order) == math.inf:
        return absolute(x).amax(axes, keepdim) if order > 0 else absolute(x).amin(axes, keepdim)
    at_zero = 0 if order > 0 else math.inf
    # In units of the term that counts most, no power overflows, and none that matters underflows.
    unit = _reduced(operation, x.detach(), math.inf if order > 0 else -math.inf, axes, True)
    unit = where((unit > 0) & (unit < math.inf), unit, 1)
    total = where(x == 0, at_zero, (absolute(x) / unit) ** order).sum(axes, True)
    length = where(total == at_zero, 0, total ** (1 / order) * unit)
    return length if keepdim else length.squeeze(axes)


def _vector_norm(
    operation: str, input: Tensor, order: Any, dim: Dims, keepdim: bool, dtype: Any = None
) -> Tensor:
    if isinstance(order, str | None) or getattr(order, "shape", ()) != ():
        raise TypeError(f"{operation}: the order of a vector norm must be a number, not {order!r}")
    x = floating(operation, input, dtype, or_complex=True)
    if is_complex(x) and order == 2:  # which, unlike `abs`, is smooth where an element is zero
        axes = to_axes(operation, dim, x.ndim)
        length = _euclidean(as_pairs(x), (*axes, x.ndim), keepdim)
        return cast(length.squeeze(-1) if keepdim else length, dtype_of(x.real))
    x, dtype = in_working_dtype(operation, absolute(x) if is_complex(x) else x)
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
    x = floating(name, A, dtype, or_complex=True)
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


def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number of each matrix in the matrix norm `p`, by default the spectral one."""
    name, order = "linalg.cond", 2 if p is None else p
    is_spectral = not isinstance(order, str) and abs(order) == 2
    a = to_matrices(name, A, square=not is_spectral)
    if 0 in a.shape[-2:]:
        return a.sum((-2, -1))
    if is_spectral:
        values = svdvals(a)
        return values[..., 0] / values[..., -1] if order > 0 else values[..., -1] / values[..., 0]
    inverse, info = inv_ex(a)
    is_regular = info == 0
    inverse = where(is_regular[..., None, None], inverse, 0)
    return where(is_regular, matrix_norm(a, order) * matrix_norm(inverse, order), math.inf)


@axis_method
def renorm(input: Tensor, p: Any, dim: int, maxnorm: Any) -> Tensor:
    """A copy in which each slice along `dim` is scaled down to a `p`-norm of at most `maxnorm`."""
    x = floating("renorm", input, None, or_complex=True)
    if x.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            f"renorm: expected at least 2 dimensions, a positive p and a maxnorm that is not "
            f"negative, but got shape {x.shape}, {p} and {maxnorm}"
        )
    others = [axis for axis in range(x.ndim) if axis != to_axis("renorm", dim, x.ndim)]
    norms = _vector_norm("renorm", x, p, others, True)
    return x * where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


attach_in_place(renorm)
