"""The primitives that solve linear systems, with their SciPy functions and derivatives.

`lu` has no derivative. Its factors go to `solve` and `determinant` beside the matrix itself, which
those never read but are differentiated by. So one factorisation serves derivatives of every order.
"""

# mypy: disable-error-code="has-type"

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastad.graph.primitives import basic as p
from fastad.graph.primitives.primitive import Family, Primitive
from fastad.graph.tasks import Shape

Array = np.ndarray


class Triangle(NamedTuple):
    """Which part of a matrix a triangular system is, and whether its diagonal counts as ones.

    The gradient is zero outside that part unless it is `dense`, as torch's `cholesky_solve` has it.
    """

    upper: bool
    transposed: bool = False
    unit: bool = False
    dense: bool = False


@cache
def scipy_routine(name: str, dtype: np.dtype) -> Callable[..., Any]:
    from scipy.linalg import blas, lapack  # slow to import

    name = ("s" if dtype.itemsize == 4 else "d") + name
    return getattr(lapack, name, None) or getattr(blas, name)


def for_each_matrix(function: Callable[..., Any], shape: Shape, *operands: Array) -> Array:
    """Results of `shape`, over the batch axes. LAPACK is never shown an empty matrix."""
    batch = operands[0].shape[:-2]
    if not batch and operands[0].size:
        return np.ascontiguousarray(function(*operands))
    results = np.zeros((*batch, *shape), operands[0].dtype)
    for index in np.ndindex(batch) if operands[0].size else ():
        results[index] = function(*[operand[index] for operand in operands])
    return results


def _cholesky(a: Array) -> Array:
    """The lower triangle's factor. The first minor that fails leaves a pivot not above zero."""
    potrf = scipy_routine("potrf", a.dtype)
    return for_each_matrix(lambda matrix: potrf(matrix.T)[0].T, a.shape[-2:], a)


def _solve_triangular(a: Array, b: Array, triangle: Triangle) -> Array:
    trsm = scipy_routine("trsm", a.dtype)
    upper, transposed, unit, _ = triangle

    def solved(b: Array, a: Array) -> Array:
        return trsm(1, a.T, b.T, side=1, lower=upper, trans_a=transposed, diag=unit).T

    return for_each_matrix(solved, b.shape[-2:], b, a)


def _lu(a: Array) -> Array:
    """A row for each column of L and U together, then the row that each row was swapped with."""
    getrf, n = scipy_routine("getrf", a.dtype), a.shape[-1]

    def packed(matrix: Array) -> Array:
        factors, swaps, _ = getrf(matrix)
        return np.concatenate((factors.T, swaps[None]), dtype=a.dtype)

    return for_each_matrix(packed, (n + 1, n), a)


def _solve(a: Array, factors: Array, b: Array, transposed: bool) -> Array:
    getrs = scipy_routine("getrs", a.dtype)

    def solved(b: Array, factors: Array) -> Array:
        return getrs(factors[:-1].T, factors[-1].astype(np.int32), b, trans=transposed)[0]

    return for_each_matrix(solved, b.shape[-2:], b, factors)


def _determinant(a: Array, factors: Array, part: str) -> Array:
    """The "value", "sign" or "log" of the magnitude of a determinant. The matrix is not empty."""
    pivots = factors.diagonal(0, -2, -1)
    if part == "log":
        return np.log(np.abs(pivots)).sum(-1)
    signed = np.where(factors[..., -1, :] == np.arange(a.shape[-1]), pivots, -pivots)
    return (signed if part == "value" else p.sign.compute(signed)).prod(-1)


def identity_like(a: Any) -> Any:
    return a.new_ones(a.shape[-1]).diag_embed().expand(a.shape)


def symmetric(a: Any) -> Any:
    """The lower triangle and its mirror image."""
    return a.tril() + a.tril(-1).mT


def _cholesky_rule(g: Any, y: Any) -> Any:
    middle = symmetric(p.matmul(y.mT, g)) / 2
    triangle = Triangle(upper=False, transposed=True)
    return solve_triangular(y, solve_triangular(y, middle, param=triangle).mT, param=triangle)


def _by_matrix(by_right_side: Any, solution: Any, transposed: bool) -> Any:
    left, right = (solution, by_right_side) if transposed else (by_right_side, solution)
    return p.matmul(-left, right.mT)


def _triangle_rule(g: Any, a: Any, y: Any, param: Triangle) -> Any:
    dense = _by_matrix(_substituted_rule(g, a, param), y, param.transposed)
    if param.dense:
        return dense
    return dense.triu(int(param.unit)) if param.upper else dense.tril(-int(param.unit))


def _substituted_rule(g: Any, a: Any, param: Triangle) -> Any:
    return solve_triangular(a, g, param=param._replace(transposed=not param.transposed))


def _small_cofactors(a: Any) -> Any:
    """The cofactors up to 3 x 3, as polynomials, whose every derivative is right at any rank."""
    if a.shape[-1] < 2:
        return a.new_ones(a.shape)
    if a.shape[-1] == 2:
        return a.flip(-2, -1) * (2 * identity_like(a) - 1)
    shifted = {(i, j): a.roll((-i, -j), (-2, -1)) for i in (1, 2) for j in (1, 2)}
    return shifted[1, 1] * shifted[2, 2] - shifted[1, 2] * shifted[2, 1]


def _cofactors(a: Any, factors: Any) -> Any:
    """The determinant times the inverse, once each zero pivot is nudged by less than rounding.

    That product is accurate however nearly singular the matrix is (Stewart, "On the adjugate
    matrix", 1998). Its derivative is not, so that is made NaN at a singular matrix.
    """
    limits, pivots = np.finfo(a.dtype.dtype), factors.diagonal(0, -2, -1).abs()
    largest = factors[..., :-1, :].abs().amax((-2, -1)).unsqueeze(-1)
    smallest = p.where(pivots == 0, largest, pivots).amin(-1)[..., None, None]
    nudge = (smallest * float(limits.eps)).clamp(float(limits.tiny))
    on_diagonal = factors.new_ones(factors.shape[-2:]).tril().triu() == 1
    factors = p.where(on_diagonal & (factors == 0), nudge, factors)
    a = a * p.where((pivots == 0).any(-1)[..., None, None], math.nan, a.new_ones(()))
    inverse = solve(a, factors, identity_like(a), param=True)
    return determinant(a, factors, param="value")[..., None, None] * inverse


def _determinant_rule(g: Any, a: Any, b: Any, param: str) -> Any:
    if param == "sign":
        return g.new_zeros(a.shape)
    if param == "log":
        return g[..., None, None] * solve(a, b, identity_like(a), param=True)
    return g[..., None, None] * (_small_cofactors(a) if a.shape[-1] <= 3 else _cofactors(a, b))


cholesky = Primitive("cholesky", Family.ROUTINE, _cholesky, _cholesky_rule)
solve_triangular = Primitive(
    "solve_triangular", Family.ROUTINE, _solve_triangular, _triangle_rule, _substituted_rule
)
lu = Primitive("lu", Family.ROUTINE, _lu)
solve = Primitive(
    "solve",
    Family.ROUTINE,
    _solve,
    lambda g, a, b, y, param: _by_matrix(solve(a, b, g, param=not param), y, param),
    None,
    lambda g, a, b, param: solve(a, b, g, param=not param),
)
determinant = Primitive("determinant", Family.ROUTINE, _determinant, _determinant_rule, None)
