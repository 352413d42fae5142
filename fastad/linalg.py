"""Linear algebra, as in `torch.linalg`."""

from fastad.common.lazy import answer_other_names
from fastad.core.tensor import Tensor, to_tensor
from fastad.ops.einsum import multi_dot
from fastad.ops.matrices import (
    LinAlgError,
    cholesky_ex,
    det,
    inv,
    matrix_power,
    slogdet,
    solve,
    solve_triangular,
)
from fastad.ops.matrices import linalg_cholesky as cholesky
from fastad.ops.norms import linalg_norm as norm
from fastad.ops.norms import matrix_norm, vector_norm
from fastad.ops.products import linalg_cross as cross
from fastad.ops.products import matmul, vecdot
from fastad.ops.spectral import eigh, eigvalsh, lstsq, matrix_rank, pinv, qr, svd, svdvals

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv",
    "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "vecdot", "vector_norm",
]  # fmt: skip


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal of each matrix, by default in the last two axes."""
    return to_tensor("linalg.diagonal", A).diagonal(offset, dim1, dim2)


answer_other_names(__name__)
