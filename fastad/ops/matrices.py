"""Solving, factorising and inverting matrices."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fastad.common.dtypes import real_dtype
from fastad.core.access import dtype_of
from fastad.core.apply import broadcast_shapes, narrowed
from fastad.core.complexes import is_complex, require_real
from fastad.core.read import peek, require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving as f
from fastad.graph.primitives.solving import Triangle
from fastad.ops import complex_matrices
from fastad.ops.arguments import to_int
from fastad.ops.conversion import copy_to_save
from fastad.ops.products import in_one_dtype, reshaped
from fastad.ops.views import along, broadcast

SINGULAR = "the input matrix is singular (its diagonal element {} is zero once factorised)"


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or could not be decomposed."""


class CholeskyResult(NamedTuple):
    """The factor, and the order of the first minor that is not positive definite, or 0."""

    L: Tensor
    info: Tensor


class InverseResult(NamedTuple):
    """The inverse, and the place of the first zero pivot, from 1, or 0."""

    inverse: Tensor
    info: Tensor


class SolveResult(NamedTuple):
    """The solution, and the place of the first zero pivot, from 1, or 0."""

    result: Tensor
    info: Tensor


class TriangularSolution(NamedTuple):
    """The solution, and a copy of the matrix for each."""

    solution: Tensor
    cloned_coefficient: Tensor


class SignedLogarithm(NamedTuple):
    """A determinant's sign, and the logarithm of its absolute value."""

    sign: Tensor
    logabsdet: Tensor


def _with_rows(operation: str, input: Tensor, square: bool) -> Tensor:
    a = to_tensor(operation, input)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{operation}: expected (batches of) {kind}, but got shape {a.shape}")
    return a


def to_matrices(
    operation: str, input: Tensor, square: bool = True, or_complex: bool = False
) -> Tensor:
    a = _with_rows(operation, input, square)
    if not or_complex:
        require_real(operation, a)
    if real_dtype(dtype_of(a)) not in p.REAL:
        raise NotImplementedError(f"{operation}: expected float32 or float64, but got {a.dtype}")
    return a


def require_each(operation: str, holds: Tensor, fault: str) -> None:
    """`holds` has a vector for each matrix. `fault` may name the first false place, from 1."""

    def error() -> LinAlgError:
        failed = ~peek(holds)
        element, place = divmod(int(failed.argmax()), failed.shape[-1])
        which = f" (Batch element {element}):" if failed.ndim > 1 else ""
        return LinAlgError(f"{operation}:{which} {fault.format(place + 1)}")

    require(holds, error)


def identity_for(a: Tensor, size: int) -> Tensor:
    """An identity for each matrix in `a`. The empty sum makes it require grad if `a` does."""
    return a.new_ones((*a.shape[:-2], size)).diag_embed() + a[..., :0].sum(dtype=a.dtype)


def pivots_of(factors: Tensor) -> Tensor:
    """The diagonal. Every factorisation checks it, so this skips the argument checks."""
    *batch, rows, n = factors.shape
    flat = p.reshape(factors.detach(), param=(*batch, rows * n))
    return along(flat, len(batch), range(0, n * n, n + 1))


def _cholesky(operation: str, input: Tensor, upper: bool, check: bool) -> Tensor:
    a = to_matrices(operation, input, or_complex=True)
    a = a.mH if upper else a
    lower = _complex_cholesky(a) if is_complex(a) else f.cholesky(a)
    if check:
        fault = "the input is not positive-definite (the leading minor of order {} is not)"
        require_each(operation, pivots_of(lower).real > 0, fault)
    return lower.mH if upper else lower


def _complex_cholesky(a: Tensor) -> Tensor:
    """As in LAPACK, the diagonal counts as real."""
    is_diagonal = f.identity_like(a.real) == 1
    unread = p.where(is_diagonal, a - a.real, 0).detach()
    lower = complex_matrices.by_real_matrices(f.cholesky, a - unread)
    return p.where(is_diagonal, lower.real, lower)


def linalg_cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `A = L @ L.mT`, or with `upper`, its transpose."""
    return _cholesky("linalg.cholesky", A, upper, check=True)


@method
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `input = L @ L.mT`, or with `upper`, its transpose."""
    return _cholesky("cholesky", input, upper, check=True)


def _from_first_failure(holds: Tensor) -> tuple[Tensor, Tensor]:
    """The places from the first false one on, and that place as LAPACK's `info`."""
    is_spoiled = p.invert(holds).cumsum(-1) > 0
    return is_spoiled, p.where(is_spoiled.any(-1), (~is_spoiled).sum(-1) + 1, 0).int()


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyResult:
    """The Cholesky factor, and in place of an error, the order of the first bad minor.

    That `info` is 0 for a positive definite matrix. Unlike in torch, a factor that fails is NaN
    from that row on.
    """
    factor = _cholesky("linalg.cholesky_ex", A, upper, check_errors)
    is_spoiled, info = _from_first_failure(pivots_of(factor).real > 0)
    factor = p.where(is_spoiled.unsqueeze(-2 if upper else -1), math.nan, factor)
    return CholeskyResult(factor, info)


def solved(
    operation: str, solve: Callable[..., Tensor], matrices: list[Tensor], b: Tensor, left: bool
) -> Tensor:
    """`solve(*matrices, b)`, or its like from the right, over batches that broadcast."""
    matrices = [narrowed(each, b if is_complex(each) else b.real) for each in matrices]
    a, b = in_one_dtype(operation, matrices[0], b)
    if b.ndim < 2 or a.shape[-1] != b.shape[-2 if left else -1]:
        equation = "AX = B" if left else "XA = B"
        raise RuntimeError(f"{operation}: shapes {a.shape} and {b.shape} do not fit {equation}")
    batch, b = broadcast_shapes(operation, a.shape[:-2], b.shape[:-2]), b if left else b.mT
    n, width = b.shape[-2:]
    if batch and math.prod(a.shape[:-2]) == 1:
        # One wide system is faster than a batch of them, and so is its derivative.
        columns = b.mT.reshape(math.prod(batch) * width, n).mT
        x = solve(*(reshaped(each, each.shape[-2:]) for each in matrices), columns)
        x = x.mT.reshape(*batch, width, n).mT.contiguous()
    else:
        x = solve(*(broadcast(operation, m, (*batch, *m.shape[-2:])) for m in (*matrices, b)))
    return x if left else x.mT


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The `X` with `A @ X = B` for a triangular `A`, or `X @ A = B` unless `left`."""
    name = "linalg.solve_triangular"
    a, triangle = (
        to_matrices(name, A, or_complex=True),
        Triangle(bool(upper), not left, bool(unitriangular)),
    )
    solve = complex_matrices.substituted if is_complex(a) else f.solve_triangular
    return solved(name, partial(solve, param=triangle), [a], to_tensor(name, B), left)


@method
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """The `X` with `A @ X = input` for a triangular `A`, or with `transpose`, for `A.mT`."""
    name, a = "triangular_solve", to_matrices("triangular_solve", A)
    triangle = Triangle(bool(upper), bool(transpose), bool(unitriangular))
    x = solved(name, partial(f.solve_triangular, param=triangle), [a], to_tensor(name, input), True)
    return TriangularSolution(x, a.expand(*x.shape[:-2], -1, -1).clone())


def _solve_with_root(root: Tensor, b: Tensor, upper: bool) -> Tensor:
    for transposed in (upper, not upper):
        b = f.solve_triangular(root, b, param=Triangle(upper, transposed, dense=True))
    return b


@method
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` with `A @ X = input`, where `input2` is the Cholesky factor of `A`."""
    name, solve = "cholesky_solve", partial(_solve_with_root, upper=bool(upper))
    return solved(name, solve, [to_matrices(name, input2)], to_tensor(name, input), True)


@method
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    root = to_matrices("cholesky_inverse", input)
    require_each("cholesky_inverse", p.ne(pivots_of(root), 0), SINGULAR)
    return _solve_with_root(root, f.identity_like(root), bool(upper))


def invertible_factors(operation: str, a: Tensor, check: bool = True) -> Tensor:
    """A complex matrix has the factors of its real one."""
    real = a.detach()
    factors = f.lu(complex_matrices.as_real_matrix(real) if is_complex(a) else real)
    if check:
        require_each(operation, _regular_pivots(a, factors), SINGULAR)
    return factors


def _regular_pivots(a: Tensor, factors: Tensor) -> Tensor:
    holds = p.ne(pivots_of(factors), 0)
    return holds[..., 0::2] & holds[..., 1::2] if is_complex(a) else holds


def solve_factorised(a: Tensor, factors: Tensor, b: Tensor, transposed: bool) -> Tensor:
    if not is_complex(a):
        return f.solve(a, factors, b, param=transposed)
    # The transpose of the real matrix stands for the conjugate transpose.
    columns = complex_matrices.as_real_columns(b.conj() if transposed else b)
    x = f.solve(complex_matrices.as_real_matrix(a), factors, columns, param=transposed)
    z = complex_matrices.from_real_columns(x)
    return z.conj() if transposed else z


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether the right side `b` is a vector, or has one for each matrix in `a`."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def _solve(operation: str, A: Tensor, B: Tensor, left: bool, check: bool) -> tuple[Tensor, Tensor]:
    """With the factors."""
    a, b = to_matrices(operation, A, or_complex=True), to_tensor(operation, B)
    if is_vector := holds_vectors(a, b):
        if not left:
            raise RuntimeError(f"{operation}: with left=False, B must be matrices, not {b.shape}")
        b = b.unsqueeze(-1).expand(*a.shape[:-2], -1, 1)
    factors = invertible_factors(operation, a, check)
    x = solved(operation, partial(solve_factorised, transposed=not left), [a, factors], b, left)
    return x.squeeze(-1) if is_vector else x, factors


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` with `A @ X = B` for a square `A`, or `X @ A = B` unless `left`."""
    return _solve("linalg.solve", A, B, left, check=True)[0]


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveResult:
    """The result of `solve`, and in place of an error, an `info` that is 0 if `A` is regular."""
    x, factors = _solve("linalg.solve_ex", A, B, left, check_errors)
    return SolveResult(x, _from_first_failure(_regular_pivots(x, factors))[1])


def _inverse(operation: str, A: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    a = copy_to_save(to_matrices(operation, A, or_complex=True))
    factors = invertible_factors(operation, a, check)
    return solve_factorised(a, factors, f.identity_like(a), False), factors


def inv(A: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `LinAlgError`."""
    return _inverse("linalg.inv", A, check=True)[0]


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseResult:
    """The result of `inv`, and in place of an error, an `info` that is 0 if `A` is regular."""
    x, factors = _inverse("linalg.inv_ex", A, check_errors)
    return InverseResult(x, _from_first_failure(_regular_pivots(x, factors))[1])


@method
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `linalg.LinAlgError`."""
    return inv(input)


def _determinant(operation: str, input: Tensor, *parts: str) -> list[Tensor]:
    a = to_matrices(operation, input, or_complex=True)
    if not a.shape[-1]:
        return [a.real.sum((-2, -1)) if part == "log" else a.sum((-2, -1)) + 1 for part in parts]
    if is_complex(a):
        return [complex_matrices.determinant(a, part) for part in parts]
    factors = f.lu(a.detach())
    return [f.determinant(a, factors, param=part) for part in parts]


@method
def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix.

    Unlike in torch, a singular matrix's gradient is its cofactor matrix at any rank. Above 3 x 3,
    its higher derivatives are NaN.
    """
    return _determinant("det", input, "value")[0]


@method
def slogdet(input: Tensor) -> SignedLogarithm:
    """The sign of each determinant, and the logarithm of its absolute value."""
    return SignedLogarithm(*_determinant("slogdet", input, "sign", "log"))


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant, or NaN where that is negative."""
    sign, logarithm = _determinant("logdet", input, "sign", "log")
    if is_complex(sign):
        return logarithm + sign.log()
    return p.where(sign < 0, math.nan, logarithm)


@method
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix to the integer power `n`, which may be negative."""
    a, n = _with_rows("matrix_power", input, square=True), to_int("matrix_power", n)
    if n == 0:
        return identity_for(a, a.shape[-1])
    result = base = a if n > 0 else inv(a)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result.clone() if n == 1 else result
