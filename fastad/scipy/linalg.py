"""`scipy.linalg`. Where SciPy reads one triangle of a matrix, only that has a gradient.

The `overwrite` options are only permissions, so they are accepted and nothing is overwritten.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from fastad import linalg
from fastad.autograd.modes import no_grad
from fastad.common.aliases import otherwise_theirs
from fastad.common.dtypes import COMPLEX64, FLOAT32, FLOAT64, complex_dtype, promote_types
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.lines import warn
from fastad.core.read import everywhere, require
from fastad.core.tensor import Tensor, constant
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving as f
from fastad.graph.primitives import spectral as d
from fastad.interop.numpy.table import Unsupported, array, inexact, ints, only, promoted
from fastad.ops.joining import atleast_1d, atleast_2d
from fastad.ops.lu import factorised, solved_by_factors
from fastad.ops.matrices import (
    SINGULAR,
    invertible_factors,
    pivots_of,
    require_each,
    solve_factorised,
    solved,
)
from fastad.ops.naming import named
from fastad.ops.spectral import iterated
from fastad.ops.structured import along_diagonal
from fastad.scipy._overriding import overrides

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "expm", "inv",
    "lu_factor", "lu_solve", "solve", "solve_triangular",
]  # fmt: skip

Solver = Callable[..., Tensor]  # of a matrix of right sides, and `transposed=`

_SYMMETRIC = "sym", "symmetric", "her", "hermitian"
_DEFINITE = "pos", "positive definite"
# The lowest and the highest diagonal that each other structure has.
_BANDS = {
    "diagonal": (0, 0), "tridiagonal": (-1, 1), "upper triangular": (0, None),
    "lower triangular": (None, 0),
    **dict.fromkeys((None, "gen", "general", "banded"), (None, None)),
}  # fmt: skip


def _floats(check_finite: bool, *given: Any) -> list[Tensor]:
    """In the dtype in which SciPy would call LAPACK."""
    tensors = list(map(array, given))
    is_single = all(np.can_cast(dtype_of(each), COMPLEX64) for each in tensors)
    dtype = FLOAT32 if is_single else FLOAT64
    dtype = complex_dtype(dtype) if any(each.is_complex() for each in tensors) else dtype
    for each in tensors if check_finite else ():
        require(each.isfinite(), lambda: ValueError("array must not contain infs or NaNs"))
    return [cast(each, dtype) for each in tensors]


def _square(name: str, a: Tensor) -> Tensor:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{name}: expected a square matrix, but got shape {a.shape}")
    return a


def _mirrored(a: Tensor, lower: bool, is_hermitian: bool = True) -> Tensor:
    if not (is_hermitian and a.is_complex()):
        return f.symmetric(a if lower else a.mT)
    below = (a if lower else a.mH).tril(-1)
    return below + below.mH + a.real.tril().triu()


def _by_columns(name: str, solve: Solver, a: Tensor, b: Tensor) -> Tensor:
    """Only a `b` with one axis is a vector."""
    columns = b.unsqueeze(-1) if b.ndim == 1 else b
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(f"{name}: shapes of a {a.shape} and b {b.shape} are incompatible")
    np.broadcast_shapes(a.shape[:-2], columns.shape[:-2])  # for its ValueError
    return solve(columns).squeeze(-1) if b.ndim == 1 else solve(columns)


def _with_root(root: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """Solve by the lower Cholesky factor. The transpose of the matrix is its conjugate."""
    root = root.conj() if transposed else root
    halfway = linalg.solve_triangular(root, b, upper=False)
    return linalg.solve_triangular(root.mH, halfway, upper=True)


def _solver(name: str, a: Tensor, assume_a: str | None, lower: bool) -> Solver:
    """Factorises the part of `a` that the structure reads, and warns if it is nearly singular."""
    if assume_a in (*_SYMMETRIC, *_DEFINITE):
        a = _mirrored(a, lower, assume_a not in ("sym", "symmetric"))
    elif assume_a in _BANDS:
        lowest, highest = _BANDS[assume_a]
        a = a if lowest is None else a.triu(lowest)
        a = a if highest is None else a.tril(highest)
    else:
        raise ValueError(f"{name}: {assume_a} is not a recognized matrix structure")
    if assume_a in _DEFINITE:
        solve: Solver = partial(_with_root, linalg.cholesky(a))
    else:
        solve = partial(_with_factors, name, [a, invertible_factors(name, a)])
    if a.numel() and not everywhere(_is_well_conditioned(a, solve)):
        message = f"{name}: an ill-conditioned matrix was detected; the result may not be accurate"
        warn(message, scipy.linalg.LinAlgWarning)
    return solve


def _with_factors(name: str, both: list[Tensor], b: Tensor, transposed: bool = False) -> Tensor:
    return solved(name, partial(solve_factorised, transposed=bool(transposed)), both, b, left=True)


@no_grad
def _is_well_conditioned(a: Tensor, solve: Solver) -> Tensor:
    """By one step of Hager's estimate of the 1-norm of the inverse, which is never too high."""
    n, dtype = a.shape[-1], dtype_of(a)
    probe = constant((np.linspace(1, 2, n) * (-1) ** np.arange(n)).astype(dtype)[:, None])
    found = solve(probe.to(a.device))
    signs = found.sgn().conj() if a.is_complex() else p.copysign(a.new_ones(()), found)
    column_sums = solve(signs, transposed=True)
    condition = column_sums.abs().amax((-2, -1)) * a.abs().sum(-2).amax(-1)
    return ~(condition * float(np.finfo(dtype).eps) > 1)


@overrides(scipy.linalg.solve, arrays=2, takes_complex=True)
def solve(
    a: Tensor,
    b: Tensor,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    """The `x` with `a @ x = b`. Only "pos" is solved faster than a general matrix."""
    a, b = _floats(check_finite, atleast_2d(a), atleast_1d(b))
    only("transposed and a complex matrix", bool(transposed) and a.is_complex(), False)
    solver = partial(_solver("solve", _square("solve", a), assume_a, lower), transposed=transposed)
    return b / a.reshape(()) if a.shape == (1, 1) else _by_columns("solve", solver, a, b)


@overrides(scipy.linalg.inv, takes_complex=True)
def inv(
    a: Tensor,
    overwrite_a: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    lower: bool = False,
) -> Tensor:
    """The inverse of each square matrix."""
    (a,) = _floats(check_finite, _square("inv", a))
    only("assume_a", assume_a, *{*_SYMMETRIC, *_DEFINITE, *_BANDS} - {"diagonal", "tridiagonal"})
    return _solver("inv", a, assume_a, lower)(f.identity_like(a))


@overrides(scipy.linalg.det, takes_complex=True)
def det(a: Tensor, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The determinant of each square matrix, in double precision."""
    wide = cast(_square("det", a), promote_types(dtype_of(a), FLOAT64))
    return linalg.det(*_floats(check_finite, wide))


def _is_transposed(trans: Any) -> bool:
    only("trans", trans, 0, 1, 2, "N", "T", "C")
    return trans not in (0, "N")


@overrides(scipy.linalg.solve_triangular, arrays=2, takes_complex=True)
def solve_triangular(
    a: Tensor,
    b: Tensor,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The `x` with `a @ x = b`, or with `trans`, `a.T @ x = b`, for a triangular `a`."""
    name = "solve_triangular"
    a, b = _floats(check_finite, _square(name, a), b)
    if not unit_diagonal:
        require_each(name, p.ne(pivots_of(a), 0), SINGULAR)
    a = a.conj() if trans in (2, "C") else a
    a, upper = (a.mT, lower) if _is_transposed(trans) else (a, not lower)
    solver = partial(linalg.solve_triangular, a, upper=upper, unitriangular=unit_diagonal)
    return _by_columns(name, solver, a, b)


def _root(name: str, a: Tensor, lower: bool, check_finite: bool) -> Tensor:
    (a,) = _floats(check_finite, _square(name, atleast_2d(a)))
    root = linalg.cholesky(_mirrored(a, lower))
    return root if lower else root.mH


@overrides(scipy.linalg.cholesky, takes_complex=True)
def cholesky(
    a: Tensor, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Tensor:
    """The upper triangular `u` with `a = u.conj().T @ u`, or with `lower`, its adjoint."""
    return _root("cholesky", a, lower, check_finite)


@overrides(scipy.linalg.cho_factor, takes_complex=True)
def cho_factor(
    a: Tensor, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """`a` with its Cholesky factor in one triangle, and `lower`, for `cho_solve`."""
    root = _root("cho_factor", a, lower, check_finite)
    is_factor = constant(np.tri(root.shape[-1], dtype=bool))
    return p.where(is_factor if lower else is_factor.mT, root, a.to(root.dtype)), lower


@overrides(scipy.linalg.cho_solve, arrays=0, takes_complex=True)
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """The `x` with `a @ x = b`, from the `cho_factor` of `a`."""
    factor, lower = c_and_lower
    c, b = _floats(check_finite, factor, b)
    _square("cho_solve", c)
    if isinstance(lower, int | np.bool):
        root = c if lower else c.mH
    else:  # SciPy's own factors of a batch come with a flag for each matrix
        root = p.where(array(lower, bool)[..., None, None], c, c.mH)
    return _by_columns("cho_solve", partial(_with_root, root), c, b)


@overrides(scipy.linalg.lu_factor)
def lu_factor(
    a: Tensor, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, Tensor]:
    """Both LU factors in one matrix, and the row that each row was swapped with, for `lu_solve`."""
    if a.ndim < 2:
        raise ValueError(f"lu_factor: expected a matrix, but got shape {a.shape}")
    both, pivots = factorised(*_floats(check_finite, a))
    if not everywhere(p.ne(both.detach().diagonal(0, -2, -1), 0)):
        message = "lu_factor: a diagonal number is exactly zero, so the matrix is singular"
        warn(message, scipy.linalg.LinAlgWarning)
    return both, pivots


@overrides(scipy.linalg.lu_solve, arrays=0)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """The `x` with `a @ x = b`, or with `trans`, `a.T @ x = b`, from the `lu_factor` of `a`."""
    name, (factors, pivots) = "lu_solve", lu_and_piv
    both, b = _floats(False, factors, *_floats(check_finite, b))
    options: dict[str, Any] = {"first": 0, "left": True, "adjoint": _is_transposed(trans)}
    solver = partial(solved_by_factors, name, _square(name, both), array(pivots), **options)
    return _by_columns(name, solver, both, b)


def _wanted(values: Tensor, by_index: Any, by_value: Any) -> Any:
    """The index of the eigenvalues that were asked for."""
    if by_value is not None:
        if by_index is not None:
            raise ValueError("eigh: either index or value subset can be requested")
        low, high = by_value
        if not -math.inf <= low < high:
            raise ValueError(f"eigh: requested eigenvalue bounds {by_value} are not valid")
        only("a batch and subset_by_value", values.ndim > 1, False)
        return (values > low) & (values <= high)
    if by_index is None:
        return slice(None)
    first, last = ints(by_index)
    if not 0 <= first <= last < values.shape[-1]:
        raise ValueError(f"eigh: requested eigenvalue indices {by_index} are not valid")
    return slice(first, last + 1)


def _eigenpairs(a: Tensor, lower: bool, driver: str) -> tuple[Tensor, Tensor]:
    """By SciPy's own routine, and from its side of the matrix, which decide the vectors' signs."""
    if a.is_complex():  # a loss may not depend on the phases
        return linalg.eigh(a)
    vectors, values = iterated("eigh", d.eigh_evr if driver == "evr" else d.eigh, a, not lower)
    return values, vectors


def _generalised(a: Tensor, b: Tensor, lower: bool, type: int) -> tuple[Tensor, Tensor]:
    if type not in (1, 2, 3):
        raise ValueError('eigh: "type" keyword only accepts 1, 2, and 3')
    if b.shape[-2:] != a.shape[-2:]:
        raise ValueError(f"eigh: wrong b dimensions {b.shape}, should be {a.shape}")
    root = linalg.cholesky(_mirrored(b, lower))
    whitened = partial(linalg.solve_triangular, root, upper=False)
    reduced = whitened(whitened(a).mH) if type == 1 else root.mH @ a @ root
    values, vectors = _eigenpairs(reduced, lower, "evd")
    if type == 3:
        return values, root @ vectors
    return values, linalg.solve_triangular(root.mH, vectors, upper=True)


def _eigh(
    a: Tensor,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """The rising eigenvalues of a symmetric `a`, or of `a` against a definite `b`, and the vectors.

    A subset is cut from the whole. Its vectors may differ from SciPy's in sign, as may those of the
    drivers "ev", "evx", "gv" and "gvx". So may complex vectors that have a gradient.
    """
    drivers = ("ev", "evd", "evr", "evx") if b is None else ("gv", "gvd", "gvx")
    if driver not in (None, *drivers):
        raise ValueError(f"eigh: the driver of this problem is one of {drivers}, not {driver!r}")
    a, *metric = _floats(check_finite, _square("eigh", a), *([] if b is None else [b]))
    if a.is_complex() and not (eigvals_only or any(x.requires_grad for x in (a, *metric))):
        cure = "Call np.linalg.eigh"  # only a gradient shows that the phases do not matter
        raise Unsupported("is not supported with complex eigenvectors", cure)
    if metric:
        values, vectors = _generalised(_mirrored(a, lower), metric[0], lower, type)
    else:
        values, vectors = _eigenpairs(_mirrored(a, lower), lower, driver or "evr")
    wanted = _wanted(values, subset_by_index, subset_by_value)
    return values[..., wanted] if eigvals_only else (values[..., wanted], vectors[..., wanted])


eigh = overrides(scipy.linalg.eigh, takes_complex=True)(named("eigh", _eigh))
_eigenvalues = partial(_eigh, eigvals_only=True)
eigvalsh = overrides(scipy.linalg.eigvalsh, takes_complex=True)(
    named("eigvalsh", _eigenvalues, "The eigenvalues that `eigh` gives.")
)


@overrides(scipy.linalg.expm, takes_complex=True)
def expm(A: Tensor) -> Tensor:
    """The exponential of each square matrix."""
    a = inexact(A.reshape(1, 1) if A.numel() == 1 and A.ndim < 2 else A)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise linalg.LinAlgError(f"expm: expected a square matrix, but got shape {a.shape}")
    return linalg.matrix_exp(*_floats(False, a))


@overrides(scipy.linalg.block_diag, arrays=0, takes_complex=True)
def block_diag(*arrs: Any) -> Tensor:
    """A matrix with the given ones along its diagonal. A vector counts as a row."""
    return along_diagonal(list(atleast_2d(promoted(*map(array, arrs)))))


otherwise_theirs(__name__)
