"""A sparse matrix whose values are a tensor."""

import operator
from typing import Any, NoReturn, Self

import numpy as np
import scipy.sparse

from fastad.common.dtypes import BOOL, FLOAT16, FLOAT32, INT64
from fastad.core.access import dtype_of
from fastad.core.apply import cast
from fastad.core.arguments import ArgumentTensor, ArrayTensor
from fastad.core.fields import Openable
from fastad.core.mode import mode, switched
from fastad.core.read import peek, read
from fastad.core.tensor import StandIn, Tensor, undressed
from fastad.graph.primitives.sparse import Layout, sparse_product
from fastad.interop.numpy.table import Unsupported, array, inexact, note_read, promoted
from fastad.jit.loops.trial import active_recorder
from fastad.ops.joining import cat
from fastad.scipy.sparse._entries import added_up, as_operand, compressed, fixed, matches, taken

# By their formats, the subclasses of SciPy's arrays that take tensors. They enter themselves.
TAKING_TENSORS: dict[str, Any] = {}
_WIDER: dict[np.dtype, np.dtype] = {BOOL: INT64, FLOAT16: FLOAT32}  # for a product
_STATE = "_shape", "data", "indices", "indptr", "coords", "offsets"


def dressed(result: Tensor, *given: Any) -> Tensor:
    """With NumPy's meaning, unless a plain tensor took part."""
    kinds = {type(each) for each in given if isinstance(each, Tensor)}
    if not all(issubclass(kind, StandIn) for kind in kinds):
        return result
    return (ArrayTensor if ArrayTensor in kinds else ArgumentTensor)(result)


def is_sparse(value: Any) -> bool:
    return isinstance(value, TensorArray) or scipy.sparse.issparse(value)


def as_matrix(matrix: Any) -> "TensorArray":
    """One of SciPy's matrices, or ours. A replay reads the values of a CSR or CSC matrix live."""
    if isinstance(matrix, TensorArray):
        return matrix
    if matrix.ndim != 2:
        raise Unsupported(f"a sparse array with {matrix.ndim} axes cannot meet a tensor")
    if matrix.dtype.kind == "c":
        raise Unsupported("a complex sparse matrix cannot meet a tensor; use its .real and .imag")
    if mode.recorder:
        mode.recorder.reads_attributes(_STATE)
    if matrix.format not in ("csr", "csc"):
        for part in *vars(matrix).values(), *getattr(matrix, "coords", ()):
            if isinstance(part, np.ndarray):
                note_read(part)
        matrix = matrix.tocsr()
    starts, shape = fixed(matrix.indptr), matrix.shape[:: 1 if matrix.format == "csr" else -1]
    layout = Layout(shape, starts, fixed(matrix.indices)[: starts[-1]])
    values = array(matrix.data)
    values = values if len(values) == starts[-1] else values[: int(starts[-1])]
    return TensorArray.of(ArgumentTensor(values), layout.packed(), matrix.format)


def from_entries(values: Tensor, rows: Any, columns: Any, shape: Any, *given: Any) -> "TensorArray":
    data, layout = compressed(undressed(values), rows, columns, shape)
    return TensorArray.of(dressed(data, *given), layout)


class TensorArray(Openable):
    """Behaves as SciPy's `csr_array`, or as `csc_array`, for which the layout is the transpose's.

    Its entries never depend on its values, so a zero stays an entry.
    """

    __slots__ = ("_data", "_format", "_layout")
    __array_ufunc__ = None  # so that NumPy leaves operators to this
    ndim = 2
    _data: Any
    _format: str
    _layout: bytes  # which a replay compares by value

    @classmethod
    def of(cls, data: Tensor, layout: bytes, format: str = "csr") -> Self:
        self = cls()
        self._data, self._layout, self._format = data, layout, format
        return self

    def _closed(self) -> Any:
        """Where a transform gives arrays, this is SciPy's."""
        if self._data.ndim != 1:
            raise Unsupported("a sparse matrix cannot be stacked; stack its `.data` instead")
        is_array = isinstance(self._data, np.ndarray)
        return self._scipys(self._data, TAKING_TENSORS[self._format]) if is_array else self

    def _scipys(self, values: np.ndarray, kind: Any) -> Any:
        shape, starts, indices = Layout.of(self._layout)
        values = values.astype(FLOAT32) if values.dtype == FLOAT16 else values  # which SciPy lacks
        return Layout(shape, starts.copy(), indices.copy()).matrix(values, kind)

    # What it is

    @property
    def data(self) -> Tensor:
        return self._data

    @property
    def format(self) -> str:
        return self._format

    @property
    def indices(self) -> np.ndarray:
        return Layout.of(self._layout).indices

    @property
    def indptr(self) -> np.ndarray:
        return Layout.of(self._layout).indptr

    @property
    def shape(self) -> tuple[int, int]:
        height, width = Layout.of(self._layout).shape
        return (height, width) if self._format == "csr" else (width, height)

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self._data)

    @property
    def nnz(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<{self._format}_array of shape {self.shape}, with a tensor of {self.nnz} values>"

    @property
    def coords(self) -> tuple[np.ndarray, np.ndarray]:
        layout = Layout.of(self._layout)
        major, minor = layout.rows(), layout.indices.astype(np.int64)
        return (major, minor) if self._format == "csr" else (minor, major)

    row = property(lambda self: self.coords[0])
    col = property(lambda self: self.coords[1])

    def _with(self, values: Tensor, *given: Any) -> "TensorArray":
        return TensorArray.of(dressed(values, self._data, *given), self._layout, self._format)

    def _unsupported(self, *args: Any) -> NoReturn:
        raise Unsupported(
            "a sparse matrix of tensors has products, sums and scaling, but no indexing and no "
            "comparison; use its `.data` or `.toarray()`, or for SciPy's own matrix `.detach()`"
        )

    __getitem__ = __setitem__ = __eq__ = __ne__ = __lt__ = __gt__ = _unsupported
    __hash__ = object.__hash__

    # Other forms

    def detach(self) -> Any:
        """SciPy's matrix with these values, which has no gradient."""
        return self._scipys(read(self._data).copy(), TAKING_TENSORS[self._format])

    def copy(self) -> "TensorArray":
        return self._with(undressed(self._data).clone())

    def astype(self, dtype: Any) -> "TensorArray":
        return self._with(array(self._data, dtype).clone())

    def transpose(self) -> "TensorArray":
        return TensorArray.of(self._data, self._layout, "csc" if self._format == "csr" else "csr")

    T = property(transpose)

    def tocsr(self, copy: bool = False) -> "TensorArray":
        if self._format == "csr":
            return self.copy() if copy else self
        return from_entries(self._data, *self.coords, self.shape, self._data)

    def tocsc(self, copy: bool = False) -> "TensorArray":
        return self.transpose().tocsr(copy).transpose()

    def tocoo(self, copy: bool = False) -> "TensorArray":
        """Itself, since its `row` and `col` are in the order of its `data`."""
        return self.copy() if copy else self

    def toarray(self) -> Tensor:
        (rows, columns), (height, width) = self.coords, self.shape
        flat = added_up(undressed(self._data), rows * width + columns, height * width)
        return dressed(flat.reshape(height, width).clone(), self._data)

    todense = toarray

    def diagonal(self, k: int = 0) -> Tensor:
        (rows, columns), (height, width) = self.coords, self.shape
        found = np.flatnonzero(columns - rows == k)
        size = max(min(height + min(k, 0), width - max(k, 0)), 0)
        values = taken(undressed(self._data), found)
        return dressed(added_up(values, np.minimum(rows, columns)[found], size).clone(), self._data)

    def sum(self, axis: int | None = None) -> Tensor:
        if axis is None:
            return dressed(undressed(self._data).sum(), self._data)
        if axis not in range(-2, 2):
            raise ValueError(f"sum: axis {axis} is out of range for a matrix")
        matrix = self if axis % 2 else self.transpose()
        return matrix @ np.ones(matrix.shape[1], self.dtype)

    # Products

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._times_sparse(as_matrix(other))
        values, dense = promoted(self._data, array(other))
        if dense.ndim not in (1, 2) or len(dense) != self.shape[1]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {dense.shape}")
        values = values.to(dense.device) if dense.is_cuda else values
        dtype = _WIDER.get(dtype_of(values), dtype_of(values))
        columns = cast(dense if dense.ndim == 2 else dense.unsqueeze(1), dtype)
        # An array may be written to afterwards, however it was used.
        with switched(saves_copies=mode.saves_copies or isinstance(other, StandIn)):
            product = sparse_product(
                cast(values, dtype), columns, as_operand(self._layout), param=self._format == "csc"
            )
        product = product if dense.ndim == 2 else product.squeeze(1)
        return dressed(product, other if isinstance(other, Tensor) else self._data)

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return as_matrix(other) @ self
        dense = other if isinstance(other, Tensor) else dressed(array(other), self._data)
        if dense.ndim not in (1, 2) or dense.shape[-1] != self.shape[0]:
            raise ValueError(f"matmul: dimension mismatch between {dense.shape} and {self.shape}")
        return self.transpose() @ dense if dense.ndim == 1 else (self.transpose() @ dense.T).T

    def _times_sparse(self, other: "TensorArray") -> "TensorArray":
        if self.shape[1] != other.shape[0]:
            raise ValueError(f"matmul: dimension mismatch between {self.shape} and {other.shape}")
        (rows, inner), (others_inner, columns) = self.coords, other.coords
        ours, theirs = matches(inner, others_inner)
        shape = self.shape[0], other.shape[1]
        return self._of_pairs(other, ours, theirs, rows[ours], columns[theirs], shape)

    def _of_pairs(self, other: "TensorArray", ours: Any, theirs: Any, *entries: Any) -> Any:
        """With the products of some pairs of values at the given entries."""
        left, right = promoted(self._data, other._data)
        products = taken(left, ours) * taken(right, theirs)
        return from_entries(products, *entries, self._data, other._data)

    # Scaling and sums

    def _same_shape(self, name: str, other: Any) -> "TensorArray":
        if other.shape != self.shape:
            raise ValueError(f"{name}: inconsistent shapes {self.shape} and {other.shape}")
        return as_matrix(other)

    def _at_entries(self, name: str, dense: Any) -> list[Tensor]:
        """Its own values, and those of something that broadcasts to its shape."""
        values, other = promoted(self._data, dense)
        if other.ndim > 2 or np.broadcast_shapes(other.shape, self.shape) != self.shape:
            raise ValueError(f"{name}: inconsistent shapes {self.shape} and {other.shape}")
        if other.numel() == 1:
            return [values, other.reshape(())]
        (rows, columns), (height, width) = self.coords, (1, *other.shape)[-2:]
        places = rows * (height > 1) * width + columns * (width > 1)
        return [values, taken(other.reshape(-1), places)]

    def multiply(self, other: Any) -> "TensorArray":
        if not is_sparse(other):
            return self._with(operator.mul(*self._at_entries("multiply", other)), other)
        other, width = self._same_shape("multiply", other), self.shape[1]
        (rows, columns), (others_rows, others_columns) = self.coords, other.coords
        ours, theirs = matches(rows * width + columns, others_rows * width + others_columns)
        return self._of_pairs(other, ours, theirs, rows[ours], columns[ours], self.shape)

    __mul__ = __rmul__ = multiply

    def __truediv__(self, other: Any) -> "TensorArray":
        if is_sparse(other):
            raise Unsupported("a sparse matrix cannot be divided by another; use `.toarray()`")
        values, divisors = self._at_entries("divide", other)
        return self._with(inexact(values) / inexact(divisors), other)

    def __neg__(self) -> "TensorArray":
        return self._with(-undressed(self._data))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int | float) and other == 0:  # as `sum` starts
            return self.copy()
        if not is_sparse(other):
            if not np.ndim(other):
                raise NotImplementedError("adding a scalar to a sparse array is not supported")
            return dressed(operator.add(*promoted(self.toarray(), other)), self._data, other)
        other = self._same_shape("add", other)
        values = promoted(self._data, other._data)
        if (self._layout, self._format) == (other._layout, other._format):
            return self._with(operator.add(*values), other._data)
        rows, columns = np.concatenate([self.coords, other.coords], 1)
        return from_entries(cat(values), rows, columns, self.shape, self._data, other._data)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return -(-self + other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other


class DerivativeArray(TensorArray):
    """A sparse Jacobian or Hessian. Outside transforms it is SciPy's own, even for tensors."""

    __slots__ = ()

    def _closed(self) -> Any:
        if mode.call and not mode.in_function:
            return super()._closed()
        values = self._data
        if isinstance(values, Tensor):  # in a callback, it comes from a tape of its own
            values = peek(values) if mode.recorder and not active_recorder() else read(values)
        return self._scipys(values, scipy.sparse.csr_array)
