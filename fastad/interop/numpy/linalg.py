"""NumPy's products and `np.linalg`."""

import functools
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad import linalg
from fastad.common.dtypes import FLOAT64, promote_types, real_dtype
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.tensor import Tensor
from fastad.core.trees import tree_map
from fastad.interop.numpy.table import array, implement, implements, inexact, only, promoted
from fastad.ops import products
from fastad.ops.einsum import einsum, inner, tensordot
from fastad.ops.reductions import accumulable
from fastad.ops.views import broadcast_tensors

# With the names of NumPy's fields.
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")


def paired(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The product in one dtype. Of booleans, it says where any term is true."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        a, b = promoted(a, b)
        return product(a.long(), b.long()) != 0 if a.dtype == "bool" else product(a, b)

    return multiply


def _dot(a: Tensor, b: Tensor) -> Tensor:
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, ([a.ndim - 1], [b.ndim - 2]))


def _tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    dims = [np.atleast_1d(side).tolist() for side in axes] if np.iterable(axes) else axes
    a, b = promoted(a, b)
    return tensordot(a, b, dims)


@implements(np.einsum, arrays=0, is_view=True)
def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Tensor:
    """`optimize` only chooses the order of the work."""
    listed = list(operands)
    places = slice(1, None) if isinstance(listed[0], str) else slice(0, len(listed) - 1, 2)
    listed[places] = promoted(*(array(each, dtype) for each in listed[places]))
    return cast(einsum(*listed), dtype_of(listed[places][0]))


def _cross(a: Tensor, b: Tensor, *, axis: int = -1) -> Tensor:
    u, v = broadcast_tensors(*(each.movedim(axis, -1) for each in promoted(a, b)))
    if u.shape[-1] == 2:
        return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]
    return linalg.cross(u, v).movedim(-1, axis)


@implements(np.trace)
def _trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return accumulable(a, dtype).diagonal(offset, axis1, axis2).sum(-1, dtype=dtype)


def _in_double(solve: Callable[..., Any], arrays: int = 1) -> Callable[..., Any]:
    """NumPy factorises in float64 whatever the dtype, and its cut-offs count on that."""

    @functools.wraps(solve)
    def rounded(*args: Any, **kwargs: Any) -> Any:
        given = promoted(*map(inexact, args[:arrays]))
        dtype = dtype_of(given[0])
        wide = (cast(each, promote_types(dtype, FLOAT64)) for each in given)
        results = solve(*wide, *args[arrays:], **kwargs)
        narrow = {"f": real_dtype(dtype), "c": dtype}
        return tree_map(lambda y: cast(y, narrow.get(y.dtype.kind, y.dtype.dtype)), results)

    return rounded


def _solve(a: Tensor, b: Tensor) -> Tensor:
    """Only a `b` with one axis is a vector, where torch would take a batch of them."""
    return linalg.solve(a, b if b.ndim == 1 else b[(None,) * (a.ndim - b.ndim)])


def _lstsq(a: Tensor, b: Tensor, rcond: Any = None) -> tuple[Tensor, ...]:
    solution, residuals, rank, _ = linalg.lstsq(a, b, rcond, driver="gelsd")
    return solution, residuals, rank.int(), linalg.svdvals(a)


def _svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return linalg.svd(a, full_matrices) if compute_uv else linalg.svdvals(a)


def _qr(a: Tensor, mode: str = "reduced") -> Any:
    only("mode", mode, "reduced", "complete", "r")
    return linalg.qr(a).R if mode == "r" else linalg.qr(a, mode)


def _mirrored(a: Tensor, upper: bool) -> Tensor:
    """NumPy reads one triangle, so only that has a gradient. Torch shares it between the two."""
    a = a.mH if upper else a
    return a.tril() + a.tril(-1).mH


def _eigh(a: Tensor, UPLO: str = "L") -> EighResult:
    only("UPLO", UPLO, "L", "U", "l", "u")
    return EighResult(*linalg.eigh(_mirrored(a, UPLO in "Uu"), UPLO if a.is_complex() else "L"))


def _pinv(a: Tensor, rcond: Any, hermitian: bool) -> Tensor:
    return linalg.pinv(_mirrored(a, False) if hermitian else a, rtol=rcond)


def _rounding(a: Tensor) -> float:
    """The share of the largest singular value below which another may be a rounding error."""
    return max(a.shape[-2:]) * float(np.finfo(dtype_of(inexact(a))).eps)


def _matrix_rank(A: Tensor, tol: Any = None) -> Tensor:
    return linalg.matrix_rank(cast(A, FLOAT64), atol=tol, rtol=_rounding(A) * (tol is None))


@implements(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    return linalg.norm(inexact(x), ord, axis, keepdims)


@implements(np.linalg.multi_dot, arrays=0)
def _multi_dot(arrays: Any) -> Tensor:
    return linalg.multi_dot(promoted(*map(array, arrays)))


implement({
    np.dot: paired(_dot),
    np.vdot: paired(lambda a, b: a.flatten().conj() @ b.flatten()),
    np.inner: paired(inner),
    np.outer: paired(lambda a, b: a.flatten().outer(b.flatten())),
    np.kron: paired(products.kron),
    np.tensordot: _tensordot,
    np.cross: _cross,
    np.linalg.matmul: paired(products.matmul),
    np.linalg.outer: paired(products.outer),
    np.linalg.vecdot: lambda x1, x2, *, axis=-1: linalg.vecdot(
        *(each.movedim(axis, -1) for each in promoted(x1, x2))
    ),
    np.linalg.tensordot: _tensordot,
    np.linalg.cross: _cross,
    np.linalg.solve: _in_double(_solve, 2),
    np.linalg.lstsq: _in_double(_lstsq, 2),
}, arrays=2)  # fmt: skip
_FACTORISING: dict[Any, Any] = {
    np.linalg.inv: lambda a: linalg.inv(a),
    np.linalg.det: lambda a: linalg.det(a),
    np.linalg.slogdet: lambda a: SlogdetResult(*linalg.slogdet(a)),
    np.linalg.cholesky: lambda a, *, upper=False: linalg.cholesky(_mirrored(a, upper), upper=upper),
    np.linalg.eigh: _eigh,
    np.linalg.eigvalsh: lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues,
    np.linalg.cond: lambda x, p=None: linalg.cond(x, p),
    np.linalg.svd: _svd,
    np.linalg.svdvals: lambda x: linalg.svdvals(x),
    np.linalg.qr: _qr,
}
implement({function: _in_double(solve) for function, solve in _FACTORISING.items()})
implement({
    np.linalg.pinv: lambda a, rcond=None, hermitian=False, *, rtol=1e-15: _in_double(_pinv)(
        a, rcond if rcond is not None else _rounding(a) if rtol is None else rtol, hermitian
    ),
    np.linalg.matrix_power: lambda a, n: linalg.matrix_power(
        _in_double(linalg.inv)(a) if n < 0 else a, abs(n)
    ),
    np.linalg.matrix_rank: _matrix_rank,
    np.linalg.trace: lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype),
    np.linalg.vector_norm: lambda x, *, axis=None, keepdims=False, ord=2: linalg.vector_norm(
        inexact(x), ord, axis, keepdims
    ),
    np.linalg.matrix_norm: lambda x, *, keepdims=False, ord="fro": _norm(
        x, ord, (-2, -1), keepdims
    ),
})  # fmt: skip
