"""LU factors, and solving with them. Inside, a pivot is a float in a row, counted from 0."""

from functools import partial
from typing import NamedTuple

from fastad.core.access import dtype_of
from fastad.core.apply import cast, in_order
from fastad.core.read import require
from fastad.core.tensor import Tensor, method, to_tensor
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving as f
from fastad.graph.primitives.solving import Triangle
from fastad.ops.joining import cat
from fastad.ops.lookup import positions_along
from fastad.ops.matrices import SINGULAR, identity_for, require_each, solved, to_matrices

__all__ = ["lu", "lu_unpack"]


class LUFactors(NamedTuple):
    """Both triangles in one matrix, and the row that each row was swapped with, from 1."""

    LU: Tensor
    pivots: Tensor


class PLU(NamedTuple):
    """The factors of `P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


def factorised(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both triangles, and the int32 pivots, counted from 0."""
    m, n = a.shape[-2:]
    if not (k := min(m, n)):
        return a.clone(), a.new_zeros((*a.shape[:-2], 0), dtype="int32")
    packed = f.lu(a[..., :m])
    both, swaps = packed[..., :k, :].mT, packed.detach()[..., k:, :]
    if n > m:
        rest = f.swap_rows(a[..., m:], swaps, param=False)
        both = cat([both, f.solve_triangular(both, rest, param=Triangle(False, unit=True))], -1)
    return p.clone(both, param="C"), swaps[..., 0, :k].int()


def _as_swaps(operation: str, pivots: Tensor, factors: Tensor, first: int) -> Tensor:
    """A pivot for every row, from a user's, which are counted from `first`."""
    pivots, (*batch, m, n) = to_tensor(operation, pivots), factors.shape
    if dtype_of(pivots).kind not in "iu" or pivots.shape != (*batch, min(m, n)):
        raise RuntimeError(
            f"{operation}: expected integer pivots of shape {(*batch, min(m, n))}, but got "
            f"{pivots.dtype} of shape {pivots.shape}"
        )
    require(
        (pivots >= first) & (pivots < m + first),
        lambda: RuntimeError(f"{operation}: pivots must be from {first} to {m + first - 1}"),
    )
    staying = positions_along(factors, len(batch))[n:, 0].expand(*batch, -1)
    return cast(cat([pivots - first, staying], -1), dtype_of(factors)).unsqueeze(-2)


def _factors(operation: str, A: Tensor, pivot: bool) -> LUFactors:
    if not pivot:
        raise NotImplementedError(f"{operation}: pivot=False is not supported")
    both, pivots = factorised(to_matrices(operation, A, square=False))
    return LUFactors(both, pivots + 1)


def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactors:
    """The LU factors of each matrix, in the form that `lu_solve` takes."""
    name = "linalg.lu_factor"
    factors = _factors(name, A, pivot)
    require_each(name, p.ne(factors.LU.detach().diagonal(0, -2, -1), 0), SINGULAR)
    return factors


def lu(A: Tensor, pivot: bool = True) -> LUFactors:
    """Torch's older `linalg.lu_factor`, which also takes a singular matrix."""
    return _factors("lu", A, pivot)


def linalg_lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """A permutation `P`, a lower triangle `L` with ones on its diagonal, and an upper one `U`."""
    return lu_unpack(*_factors("linalg.lu", A, pivot))


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PLU:
    """The `P`, `L` and `U` in the results of `linalg.lu_factor`. Those not wanted are empty."""
    both = to_matrices("lu_unpack", LU_data, square=False)
    m, k = both.shape[-2], min(both.shape[-2:])
    permutation, lower, upper = (both.new_zeros(0) for _ in range(3))
    if unpack_pivots:
        swaps = _as_swaps("lu_unpack", LU_pivots, both, first=1)
        permutation = f.swap_rows(identity_for(both.detach(), m), swaps, param=True)
    if unpack_data:
        lower = both[..., :k].tril(-1) + both.new_ones(m, k).tril().triu()
        upper = both[..., :k, :].triu()
    return PLU(permutation, lower, upper)


def _substituted(both: Tensor, swaps: Tensor, b: Tensor, transposed: bool) -> Tensor:
    triangles = [Triangle(False, transposed, unit=True), Triangle(True, transposed)]
    b = b if transposed else f.swap_rows(b, swaps, param=False)
    for triangle in reversed(triangles) if transposed else triangles:
        b = f.solve_triangular(both, b, param=triangle)
    return f.swap_rows(b, swaps, param=True) if transposed else b


def solved_by_factors(
    operation: str, LU: Tensor, pivots: Tensor, B: Tensor, first: int, left: bool, adjoint: bool
) -> Tensor:
    both = to_matrices(operation, LU)
    matrices = [both, _as_swaps(operation, pivots, both, first)]
    solve = partial(_substituted, transposed=bool(adjoint) == bool(left))
    return in_order(solved(operation, solve, matrices, to_tensor(operation, B), left))


def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """The `X` with `A @ X = B`, or `X @ A = B` unless `left`, from the `lu_factor` of `A`.

    With `adjoint`, `A.mT` takes the place of `A`.
    """
    return solved_by_factors("linalg.lu_solve", LU, pivots, B, 1, left, adjoint)


@method
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The `X` with `A @ X = input`, from the `linalg.lu_factor` of `A`."""
    return solved_by_factors("lu_solve", LU_data, LU_pivots, input, 1, True, False)
