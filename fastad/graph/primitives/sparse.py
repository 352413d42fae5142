"""Products with a sparse matrix. Each of the two is the other's derivative.

A matrix is a vector of values and a layout, which is a constant vector of int32: the numbers of
rows and of columns, where each row starts and the last ends, and then the column of each value.
"""

# mypy: disable-error-code="has-type"

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastad.common.lazy import imported
from fastad.graph.primitives.primitive import Family, Primitive

Array = np.ndarray

HEADER = 2  # the numbers before the rows' starts


class Layout(NamedTuple):
    """The parts of a layout, under SciPy's names."""

    shape: tuple[int, int]
    indptr: Array
    indices: Array

    @classmethod
    def of(cls, packed: Array | bytes) -> "Layout":
        flat = np.frombuffer(packed, np.int32) if isinstance(packed, bytes) else packed.reshape(-1)
        rows, columns = flat[:HEADER].tolist()
        return cls((rows, columns), flat[HEADER : HEADER + rows + 1], flat[HEADER + rows + 1 :])

    def packed(self) -> bytes:
        if max(*self.shape, len(self.indices)) >= 2**31:
            raise ValueError("a sparse matrix must have fewer than 2**31 rows, columns and entries")
        parts = self.shape, self.indptr, self.indices
        return b"".join(np.ascontiguousarray(part, np.int32).data for part in parts)

    def rows(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.indptr))

    def matrix(self, values: Array, kind: Any) -> Any:
        """SciPy's CSR array, or its transpose if `kind` is CSC, without its costly checks."""
        matrix = object.__new__(kind)
        shape = self.shape if kind._format == "csr" else self.shape[::-1]
        vars(matrix).update(
            _shape=shape, maxprint=50, indices=self.indices, indptr=self.indptr, data=values
        )
        return matrix


@cache
def _kind(transposed: bool) -> Any:
    return imported("scipy.sparse:csc_array" if transposed else "scipy.sparse:csr_array")


def _product(values: Array, dense: Array, packed: Array, transposed: bool) -> Array:
    layout, kind = Layout.of(packed), _kind(transposed)
    if values.ndim == 1:
        return layout.matrix(np.ascontiguousarray(values), kind) @ dense
    batch = np.broadcast_shapes(values.shape[:-1], dense.shape[:-2])
    values = np.broadcast_to(values, batch + values.shape[-1:])
    dense = np.broadcast_to(dense, batch + dense.shape[-2:])
    result = np.empty((*batch, layout.shape[transposed], dense.shape[-1]), dense.dtype)
    for at in np.ndindex(batch):
        result[at] = layout.matrix(np.ascontiguousarray(values[at]), kind) @ dense[at]
    return result


def _sampled(left: Array, right: Array, packed: Array) -> Array:
    layout = Layout.of(packed)
    lefts, rights = left.repeat(np.diff(layout.indptr), -2), right.take(layout.indices, -2)
    return np.einsum("...k,...k", lefts, rights)


# fmt: off
# The matrix with the values `a` and the layout `c`, or its transpose if `param`, times matrix `b`.
sparse_product = Primitive(
    "sparse_product", Family.ROUTINE, _product,
    lambda g, b, c, param: sampled_product(b, g, c) if param else sampled_product(g, b, c),
    lambda g, a, c, param: sparse_product(a, g, c, param=not param), None, broadcasts=True)
# The elements of `a @ b.T` at the places of the layout `c`.
sampled_product = Primitive(
    "sampled_product", Family.ROUTINE, _sampled,
    lambda g, b, c: sparse_product(g, b, c, param=False),
    lambda g, a, c: sparse_product(g, a, c, param=True), None, broadcasts=True)
# fmt: on

# Unless the matrix is transposed, each of its rows gives a part of the result of its own.
BY_ROWS = sparse_product.name, sampled_product.name
