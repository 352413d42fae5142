"""`spsolve`, by SciPy's SuperLU, which a replay calls as a host instruction."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.sparse.linalg

from fastad.autograd.function import Function
from fastad.common.dtypes import FLOAT32, FLOAT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.arguments import ArgumentTensor
from fastad.core.devices import moved
from fastad.core.entries import with_hook
from fastad.core.lines import warn
from fastad.core.read import read
from fastad.core.tensor import Tensor, to_tensor
from fastad.graph.primitives.sparse import Layout
from fastad.interop.numpy.table import Unsupported, array
from fastad.ops.joining import stack
from fastad.scipy.sparse._entries import checked
from fastad.scipy.sparse._making import csr_array, has_tensors
from fastad.scipy.sparse._solution import Form, System, Values
from fastad.scipy.sparse._tensors import as_matrix, dressed, is_sparse


@lru_cache(maxsize=1)  # the derivatives solve with the same matrix, and so may the next step
def _factors(layout: bytes, values: bytes, dtype: np.dtype, ordering: str | None) -> Any:
    """Of the transpose, whose columns these rows are. None if it is singular."""
    matrix = checked(Layout.of(layout)).matrix(np.frombuffer(values, dtype), scipy.sparse.csc_array)
    try:
        return scipy.sparse.linalg.splu(matrix.copy(), ordering)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None


def _substituted(ordering: str | None, form: Form, values: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not b.size:
        return b.copy()
    if (factors := _factors(form.layout, values.tobytes(), values.dtype, ordering)) is None:
        warn("Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning)
        return np.full(b.shape, np.nan, b.dtype)
    return np.ascontiguousarray(factors.solve(b, "N" if form.is_transposed else "T"))


class _SuperLU(Function):
    """Has no derivative: it is given plain values."""

    @staticmethod
    def forward(ctx: Any, ordering: str | None, form: Form, values: Tensor, b: Tensor) -> Tensor:
        x = with_hook(False, _substituted, ordering, form, read(values), read(b))
        return moved(to_tensor("spsolve", x), b.device)

    @staticmethod
    def vmap(info: Any, in_dims: Any, ordering: Any, form: Form, values: Tensor, b: Tensor) -> Any:
        """Examples that share the matrix become more right sides."""
        if in_dims[2] is None:
            size, height, width = b.shape
            columns = b.movedim(0, 1).reshape(height, size * width)
            return _SuperLU.apply(ordering, form, values, columns).reshape(height, size, width), 1
        sides = [b] * info.batch_size if in_dims[3] is None else b
        return stack(
            [_SuperLU.apply(ordering, form, *each) for each in zip(values, sides, strict=True)]
        ), 0


def _solver(ordering: str | None, form: Form, values: Values, b: Tensor) -> tuple[Tensor, None]:
    return _SuperLU.apply(ordering, form, *values, b), None


def floating(*tensors: Tensor) -> np.dtype:
    """The dtype in which SciPy would solve."""
    return FLOAT32 if all(np.can_cast(dtype_of(x), FLOAT32) for x in tensors) else FLOAT64


def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """The solution of `A @ x = b`. If `A` is singular, it warns and gives NaN, as SciPy does."""
    if not has_tensors((A, b)):
        return scipy.sparse.linalg.spsolve(A, b, permc_spec, use_umfpack)
    if is_sparse(b):
        raise Unsupported("spsolve: with tensors, `b` must be dense; pass b.toarray()")
    matrix, sides = as_matrix(A if is_sparse(A) else csr_array(ArgumentTensor(array(A)))), array(b)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"matrix must be square (has shape {matrix.shape})")
    if sides.ndim not in (1, 2) or len(sides) != matrix.shape[0]:
        raise ValueError(f"matrix - rhs dimension mismatch ({matrix.shape} - {sides.shape})")
    form, values = Form.split(matrix)
    dtype, columns = floating(values, sides), sides if sides.ndim == 2 else sides.unsqueeze(1)
    system = System(
        partial(_solver, permc_spec), form, [cast(values, dtype).to(sides.device).clone()]
    )
    x = system.solved(cast(columns, dtype))
    x = (x.squeeze(1) if x.shape[1] == 1 else x).clone()  # so that it may be written to
    return dressed(x, b if isinstance(b, Tensor) else matrix.data)
