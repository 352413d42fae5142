"""The primitives that solve linear systems, with their SciPy functions and derivatives.

The factors from `lu` go to `solve` and `determinant` detached, beside the matrix itself, which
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

# After so many halvings, any float64 is less than 1.
MOST_SQUARINGS = 1024
LAPACK_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}  # by NumPy's letter for the dtype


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

    name = LAPACK_LETTERS[dtype.char] + name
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
    """A row for each column of L and U together, then the row that each row was swapped with.

    The matrix is not wide.
    """
    getrf, (m, n) = scipy_routine("getrf", a.dtype), a.shape[-2:]

    def packed(matrix: Array) -> Array:
        factors, swaps, _ = getrf(matrix)
        swaps = swaps if m == n else np.r_[swaps, n:m]
        return np.concatenate((factors.T, swaps[None]), dtype=a.dtype)

    return for_each_matrix(packed, (n + 1, m), a)


def _swap_rows(a: Array, swaps: Array, undo: bool) -> Array:
    """Each row is exchanged in turn with the one that `swaps`, a matrix of one row, names."""

    def swapped(matrix: Array, swaps: Array) -> Array:
        order, pairs = list(range(len(matrix))), list(enumerate(swaps[0].astype(int).tolist()))
        for i, j in reversed(pairs) if undo else pairs:
            order[i], order[j] = order[j], order[i]
        return matrix[order]

    return for_each_matrix(swapped, a.shape[-2:], a, swaps)


def _square(a: Array, counts: Array) -> Array:
    """Each matrix, squared as often as its own count says, which is a matrix of one element."""

    def squared(matrix: Array, count: Array) -> Array:
        return np.linalg.matrix_power(matrix, 2 ** int(count.item())).copy()

    return for_each_matrix(squared, a.shape[-2:], a, counts)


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
    return _product(signed) if part == "value" else p.sign.compute(signed).prod(-1)


def _product(factors: Array) -> Array:
    """Over the last axis. The exponents are kept apart, so that only the result can overflow."""
    fractions, exponents = np.frexp(factors.astype(np.float64))
    product, exponent = 1.0, exponents.sum(-1)
    for start in range(0, factors.shape[-1], 1000):  # so many halves are still a normal float
        product, carry = np.frexp(product * fractions[..., start : start + 1000].prod(-1))
        exponent += carry
    return np.ldexp(product, exponent).astype(factors.dtype)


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


def small_cofactors(a: Any) -> Any:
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
    value = determinant(a.double(), factors.double(), param="value")  # it overflows before they do
    return (value[..., None, None] * inverse).to(a.dtype)


def _determinant_rule(g: Any, a: Any, b: Any, param: str) -> Any:
    if param == "sign":
        return g.new_zeros(a.shape)
    if param == "log":
        return g[..., None, None] * solve(a, b, identity_like(a), param=True)
    return g[..., None, None] * (small_cofactors(a) if a.shape[-1] <= 3 else _cofactors(a, b))


def _lu_rule(g: Any, y: Any) -> Any:
    """Of `L @ U`, in which L has a square on top of any further rows."""
    n, swaps = y.shape[-2] - 1, y.detach()[..., -1:, :]
    both, by_both = y[..., :n, :].mT, g[..., :n, :].mT
    top, rest, by_top, by_rest = (
        each[..., rows, :] for each in (both, by_both) for rows in (slice(n), slice(n, None))
    )
    by_lower = top.tril(-1).mT @ by_top + by_top
    middle = by_lower.tril(-1) + (by_top @ top.triu().mT - rest.mT @ by_rest).triu()
    middle = solve_triangular(top, middle, param=Triangle(upper=False, transposed=True, unit=True))
    stacked = p.update(by_both, middle, param=tuple(map(range, middle.shape)))
    return swap_rows(solve_triangular(top, stacked.mT, param=Triangle(True)).mT, swaps, param=True)


def _square_rule(g: Any, a: Any, b: Any) -> Any:
    """A polynomial of [[A, G], [0, A]] has its derivative along G in the upper right block."""
    *batch, n, _ = a.shape
    first, second, every = range(n), range(n, 2 * n), tuple(map(range, batch))
    windows = (*every, first, first), (*every, second, second), (*every, first, second)
    blocks = p.assemble(a.mT, a.mT, g, param=((*batch, 2 * n, 2 * n), windows, True))
    return p.window(square(blocks, b), param=windows[-1])


cholesky = Primitive("cholesky", Family.ROUTINE, _cholesky, _cholesky_rule)
solve_triangular = Primitive(
    "solve_triangular", Family.ROUTINE, _solve_triangular, _triangle_rule, _substituted_rule
)
lu = Primitive("lu", Family.ROUTINE, _lu, _lu_rule)
swap_rows = Primitive(
    "swap_rows",
    Family.ROUTINE,
    _swap_rows,
    lambda g, b, param: swap_rows(g, b, param=not param),
    None,
)
square = Primitive("square_matrix", Family.ROUTINE, _square, _square_rule, None)
solve = Primitive(
    "solve",
    Family.ROUTINE,
    _solve,
    lambda g, a, b, y, param: _by_matrix(solve(a, b, g, param=not param), y, param),
    None,
    lambda g, a, b, param: solve(a, b, g, param=not param),
)
determinant = Primitive("determinant", Family.ROUTINE, _determinant, _determinant_rule, None)
