"""Eigenvalues, singular values and QR, and the least squares built on them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastad.common.dtypes import INT64
from fastad.core.access import dtype_of
from fastad.core.complexes import is_complex
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral as d
from fastad.graph.primitives.primitive import Primitive
from fastad.ops import complex_matrices
from fastad.ops.conversion import copy_to_save, number_as
from fastad.ops.joining import cat
from fastad.ops.matrices import holds_vectors, identity_for, require_each, solved, to_matrices
from fastad.ops.products import checked_product


class Eigenpairs(NamedTuple):
    """Rising eigenvalues, and their eigenvectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SingularValueDecomposition(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class SingularVectors(NamedTuple):
    """The factors of `U @ diag(S) @ V.mT`."""

    U: Tensor
    S: Tensor
    V: Tensor


class QR(NamedTuple):
    """The orthonormal and the upper triangular factor."""

    Q: Tensor
    R: Tensor


class LeastSquares(NamedTuple):
    """The solution, with the other results that the driver fills in."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def iterated(
    operation: str, primitive: Primitive, a: Tensor, full: bool, signed: bool = True
) -> list[Tensor]:
    """The parts of a decomposition that needs finite input, and might not converge.

    The vectors have LAPACK's signs if they are `signed`.
    """
    is_finite = a.isfinite()
    is_read = is_finite if primitive is d.svd else ~(~is_finite).tril()
    require_each(operation, is_read.flatten(-2), "the input matrix has non-finite values")
    # A replay may reach the kernel before the check.
    finite = p.where(is_finite, a, 0)
    if is_complex(a):
        packed, parts = complex_matrices.decomposed(primitive.name, finite, full)
        require_each(operation, ~packed[..., :1].isnan(), "the algorithm failed to converge")
        return parts
    packed = unsigned = primitive(finite, param=full)
    if d.fits_rotations(primitive, a.shape, full):
        unsigned = d.UNSIGNED[primitive](finite, packed.detach(), param=full)
    require_each(operation, ~unsigned[..., :1].isnan(), "the algorithm failed to converge")
    parts = d.unpacked(primitive.name, packed if signed else unsigned, a.shape, full)
    if signed and unsigned is not packed:
        parts[-1] = unsigned[..., -min(a.shape[-2:]) :]
    # Copies, so that a write to one part does not spoil the others.
    return [part.clone() for part in parts]


def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The rising eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    The vectors may differ from torch's in sign, and a matrix that is not finite raises.
    """
    a = to_matrices("linalg.eigh", A, or_complex=True)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"linalg.eigh: expected UPLO to be 'L' or 'U', but got {UPLO!r}")
    is_upper = UPLO in "Uu"
    lower = a.mH if is_upper else a
    vectors, values = iterated("linalg.eigh", d.eigh, lower, is_upper and is_complex(a))
    return Eigenpairs(values, vectors)


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of each symmetric matrix. Only one triangle is read."""
    return eigh(A, UPLO).eigenvalues


def linalg_svd(A: Tensor, full_matrices: bool = True) -> SingularValueDecomposition:
    """The `U`, falling `S` and `Vh` of each matrix, with `A = U @ diag(S) @ Vh`.

    The vectors may differ from torch's in sign, and a matrix that is not finite raises.
    """
    a = to_matrices("linalg.svd", A, square=False, or_complex=True)
    is_empty = 0 in a.shape[-2:]
    u, vh, values = iterated("linalg.svd", d.svd, a, bool(full_matrices) and not is_empty)
    if full_matrices and is_empty:
        u, vh = identity_for(a, a.shape[-2]), identity_for(a, a.shape[-1])
    return SingularValueDecomposition(u, values, vh)


@method
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularVectors:
    """As `linalg.svd`, but with `V` for `Vh`, and reduced if `some`. Unwanted vectors are zeros."""
    u, values, vh = linalg_svd(input, compute_uv and not some)
    if not compute_uv:
        u, vh = (u.new_zeros((*values.shape[:-1], n, n)) for n in input.shape[-2:])
    return SingularVectors(u, values, vh.mH)


def svdvals(A: Tensor) -> Tensor:
    """The singular values of each matrix, the largest first."""
    return linalg_svd(A, full_matrices=False).S


def linalg_qr(A: Tensor, mode: str = "reduced") -> QR:
    """The orthonormal `Q` and upper triangular `R` of each matrix, with `A = Q @ R`.

    Unlike in torch, `mode="r"` has a gradient.
    """
    a = to_matrices("linalg.qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    (m, n), full = a.shape[-2:], mode == "complete"
    if full and not n:
        return QR(identity_for(a, m), a.clone())
    a = copy_to_save(a) if n > m else a
    leading = a[..., :m]  # the columns that decide Q
    q, r = d.unpacked("qr", d.qr(leading, param=full), leading.shape, full)
    r = r[..., : q.shape[-1], :].triu()
    r = cat([r, q.mT @ a[..., m:]], -1) if n > m else r
    return QR(a.new_zeros(0) if mode == "r" else q.clone(), r)


@method
def qr(input: Tensor, some: bool = True) -> QR:
    """As `linalg.qr`, in the mode "reduced" if `some`, and otherwise "complete"."""
    return linalg_qr(input, "reduced" if some else "complete")


def _significant(operation: str, a: Tensor, values: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values count as more than zero."""
    dtype = dtype_of(a)
    atol = number_as(operation, 0 if atol is None else atol, dtype)
    if rtol is None:
        rtol = p.where(atol > 0, 0, atol.new_full((), np.finfo(dtype).eps * max(a.shape[-2:])))
    relative = number_as(operation, rtol, dtype).unsqueeze(-1) * values[..., :1]
    return values > p.maximum(atol.unsqueeze(-1), relative)


def _symmetric_if(operation: str, input: Tensor, hermitian: bool) -> Tensor:
    """As in torch, the gradient treats the two triangles alike, though only the lower is read."""
    a = to_matrices(operation, input, square=hermitian)
    return a + (f.symmetric(a) - a).detach() if hermitian else a


def matrix_rank(
    A: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Tensor:
    """The number of singular values above both `atol` and `rtol` times the largest."""
    a = _symmetric_if("linalg.matrix_rank", A, hermitian).detach()
    return _significant("linalg.matrix_rank", a, svdvals(a), atol, rtol).sum(-1)


def _pseudoinverse(
    operation: str, a: Tensor, atol: Any, rtol: Any, b: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """With the rank. It is applied to `b` a factor at a time, since its own rounding would show.

    Singular vectors have no derivative where values repeat, so they are fixed. They only pick bases
    of the columns and rows of `a`, between which it can be inverted.
    """
    u, vh, values = iterated("linalg.svd", d.svd, a.detach(), False, signed=False)
    kept = _significant(operation, a, values, atol, rtol)
    scales = p.where(kept, 1 / values, 0).unsqueeze(-2)
    columns, rows = u * kept.unsqueeze(-2), vh.mT * kept.unsqueeze(-2)
    change = a - a.detach()  # zero, but with a derivative
    columns, rows = columns + change @ vh.mT * scales, rows + change.mT @ u * scales
    core = columns.mT @ a @ rows
    core = p.where(kept, values, 1).diag_embed() + (core - core.detach())
    projected = columns.mT if b is None else checked_product(operation, columns.mT, b)
    matrices = [core, f.lu(core.detach())]
    scaled = solved(operation, partial(f.solve, param=False), matrices, projected, left=True)
    return rows @ scaled, kept.sum(-1)


def pinv(
    A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """The pseudoinverse of each matrix, with singular values below the tolerance taken as 0."""
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.pinv: rcond is another name for rtol, and excludes atol and rtol")
    rtol = rtol if rcond is None else rcond
    if is_complex(A) and not hermitian:
        z = to_matrices("linalg.pinv", A, square=False, or_complex=True)
        if rtol is None and atol is None:
            rtol = np.finfo(dtype_of(z)).eps * max(z.shape[-2:])
        return complex_matrices.by_real_matrices(partial(pinv, atol=atol, rtol=rtol), z)
    return _pseudoinverse("linalg.pinv", _symmetric_if("linalg.pinv", A, hermitian), atol, rtol)[0]


@method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """As `linalg.pinv`, with a relative tolerance of `rcond`."""
    return pinv(input, rcond)


def lstsq(A: Tensor, B: Tensor, rcond: Any = None, *, driver: str | None = None) -> LeastSquares:
    """The `X` that minimises the norm of `A @ X - B`, with residuals, rank and singular values.

    Unlike in torch, every driver solves by singular values. It only decides which other results are
    not empty.
    """
    name = "linalg.lstsq"
    a, b = to_matrices(name, A, square=False), to_tensor(name, B)
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{name}: driver must be gels, gelsy, gelsd or gelss, not {driver!r}")
    is_vector = holds_vectors(a, b)
    b = b.unsqueeze(-1) if is_vector else b
    if b.shape[-2:-1] != a.shape[-2:-1]:
        raise RuntimeError(f"{name}: shapes {a.shape} and {b.shape} do not fit AX = B")
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for the dtype's precision
        rcond = np.finfo(dtype_of(a)).eps
    (x, rank), (m, n) = _pseudoinverse(name, a, None, rcond, b), a.shape[-2:]
    has_residuals = m > n and driver not in (None, "gelsy") and p.eq(rank, n).all()
    return LeastSquares(
        x.squeeze(-1) if is_vector else x,
        ((a @ x - b) ** 2).sum(-2) if has_residuals else x.flatten()[:0],
        a.new_zeros(0, dtype=INT64) if driver == "gels" else rank.expand(x.shape[:-2]),
        svdvals(a.detach()) if driver in ("gelsd", "gelss") else a.new_zeros(0),
    )
