"""The exponential of a matrix, by scaling and squaring around a Padé approximant.

The bounds are from Al-Mohy and Higham, "A new scaling and squaring algorithm for the matrix
exponential", 2009. The number of squarings is an operand, so one tape serves every norm.
"""

import math

import numpy as np

from fastad.common.dtypes import FLOAT64
from fastad.core.apply import cast
from fastad.core.complexes import is_complex
from fastad.core.tensor import Tensor, method
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import solving as f
from fastad.ops import complex_matrices
from fastad.ops.matrices import to_matrices
from fastad.ops.reductions import in_working_dtype

_DEGREE = 13
_COEFFICIENTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_REACH = 4.0  # the size up to which the approximant and its derivative are exact in float64


def _halvings(a: Tensor) -> Tensor:
    """How many bring each matrix within reach.

    The size is taken from the norms of powers, which for a skewed matrix are far below its own.
    """
    entries, tiny = a.detach().abs(), float(np.finfo(FLOAT64).tiny)
    peak = entries.amax((-2, -1), True) + tiny
    entries = entries / peak
    sums, roots = entries.sum(-2, True), []
    for power in range(2, 7):
        sums = sums @ entries
        roots += [p.log2(sums.amax(-1, True) + tiny) / power] if power >= 5 else []
    count = p.ceil(p.maximum(*roots) + p.log2(peak / _REACH))
    return p.where(count > 0, p.minimum(count, f.MOST_SQUARINGS), 0)


def _approximant(a: Tensor) -> Tensor:
    identity, second = f.identity_like(a), a @ a
    fourth = second @ second
    sixth = fourth @ second

    def polynomial_in_square(c: list[float]) -> Tensor:
        high = sixth @ (c[6] * sixth + c[5] * fourth + c[4] * second)
        return high + c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity

    even = polynomial_in_square(_COEFFICIENTS[::2])
    odd = a @ polynomial_in_square(_COEFFICIENTS[1::2])
    below = even - odd
    return f.solve(below, f.lu(below.detach()), even + odd, param=False)


@method
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix. It is computed in float64 whatever the dtype."""
    if is_complex(input):
        z = to_matrices("matrix_exp", input, or_complex=True)
        return complex_matrices.by_real_matrices(matrix_exp, z)
    x, dtype = in_working_dtype("matrix_exp", input)
    a = cast(to_matrices("matrix_exp", x), FLOAT64)
    if a.shape[-1] <= 1:
        return cast(p.exp(a), dtype)
    count = _halvings(a)
    return cast(f.square(_approximant(a * p.exp2(-count)), count), dtype)


def linalg_matrix_exp(A: Tensor) -> Tensor:
    """The exponential of each square matrix. It is computed in float64 whatever the dtype."""
    return matrix_exp(A)
