"""Linear algebra, as in `torch.linalg`."""

from fastad.common.lazy import answer_other_names
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.einsum import multi_dot
from fastad.ops.lu import linalg_lu as lu
from fastad.ops.lu import linalg_lu_solve as lu_solve
from fastad.ops.lu import lu_factor
from fastad.ops.matrices import (
    LinAlgError,
    cholesky_ex,
    det,
    inv,
    inv_ex,
    matrix_power,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
)
from fastad.ops.matrices import linalg_cholesky as cholesky
from fastad.ops.matrix_exponential import linalg_matrix_exp as matrix_exp
from fastad.ops.norms import cond, matrix_norm, vector_norm
from fastad.ops.norms import linalg_norm as norm
from fastad.ops.products import linalg_cross as cross
from fastad.ops.products import matmul, vecdot
from fastad.ops.spectral import eigh, eigvalsh, lstsq, matrix_rank, pinv, svdvals
from fastad.ops.spectral import linalg_qr as qr
from fastad.ops.spectral import linalg_svd as svd
from fastad.ops.structured import vander

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eigh",
    "eigvalsh", "inv", "inv_ex", "lstsq", "lu", "lu_factor", "lu_solve", "matmul", "matrix_exp",
    "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet",
    "solve", "solve_ex", "solve_triangular", "svd", "svdvals", "vander", "vecdot", "vector_norm",
]  # fmt: skip


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix, by default in the last two axes."""
    return to_tensor("linalg.diagonal", A).diagonal(offset, dim1, dim2)


answer_other_names(__name__)
