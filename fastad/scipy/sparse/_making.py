"""The makers of sparse matrices. Without tensors they give SciPy's, which then take tensors too."""

from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.sparse

from fastad.core.entries import with_hook
from fastad.core.tensor import Tensor
from fastad.core.trees import leaves
from fastad.graph.primitives.sparse import Layout
from fastad.interop.numpy.table import Unsupported, array, inexact, promoted, tensors_in
from fastad.ops.joining import cat
from fastad.scipy.sparse._entries import checked, fixed
from fastad.scipy.sparse._tensors import (
    TAKING_TENSORS,
    TensorArray,
    as_matrix,
    dressed,
    from_entries,
)

_OPERATIONS = (
    "__add__", "__matmul__", "__mul__", "__radd__", "__rmatmul__", "__rmul__", "__rsub__",
    "__sub__", "__truediv__", "dot", "multiply",
)  # fmt: skip
_IN_PLACE = "__imul__", "__itruediv__"


def has_tensors(value: Any) -> bool:
    return any(isinstance(leaf, Tensor | TensorArray) for leaf in leaves(value))


def _either(name: str, scipys: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(scipys)
    def operation(self: Any, other: Any) -> Any:
        if type(other) is np.ndarray or not has_tensors(other):
            return scipys(self, other)
        return NotImplemented if name in _IN_PLACE else getattr(as_matrix(self), name)(other)

    return operation


class _Kind(ABCMeta):
    """Among a class's instances are SciPy's own arrays of its format, and those of tensors."""

    def __instancecheck__(cls: Any, value: Any) -> bool:
        if cls is not TAKING_TENSORS[cls._format]:
            return super().__instancecheck__(value)
        if isinstance(value, TensorArray):
            return value.format == cls._format
        return isinstance(value, cls.__bases__[-1])


class _TakesTensors:
    _format: str

    def __init_subclass__(cls) -> None:
        if TAKING_TENSORS.setdefault(cls._format, cls) is cls:
            for name in *_OPERATIONS, *_IN_PLACE:
                setattr(cls, name, _either(name, getattr(cls, name)))
            # SciPy makes its results of other formats with these.
            setattr(_TakesTensors, f"_{cls._format}_container", cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if has_tensors(args[:1] or kwargs.get("arg1")):
            return _of_tensors(cls._format, *args, **kwargs)
        return super().__new__(cls)


class csr_array(_TakesTensors, scipy.sparse.csr_array, metaclass=_Kind):
    """SciPy's matrix of compressed rows. It takes tensors as values, and as operands."""


class csc_array(_TakesTensors, scipy.sparse.csc_array, metaclass=_Kind):
    """SciPy's matrix of compressed columns. It takes tensors as values, and as operands."""


class coo_array(_TakesTensors, scipy.sparse.coo_array, metaclass=_Kind):
    """SciPy's matrix of coordinates. It takes tensors as operands, and as values gives CSR."""


class dia_array(_TakesTensors, scipy.sparse.dia_array, metaclass=_Kind):
    """What `diags_array` gives for plain numbers."""


def _of_tensors(
    format: str,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    *,
    maxprint: Any = None,
) -> TensorArray:
    if isinstance(arg1, TensorArray):
        matrix = arg1
    elif not isinstance(arg1, tuple):
        matrix = _of_dense(arg1)
    elif len(arg1) == 2:
        matrix = _of_coordinates(arg1[0], arg1[1], shape)
    elif len(arg1) == 3 and format != "coo":
        matrix = _of_pointers(format, arg1[0], *map(fixed, arg1[1:]), shape=shape)
    else:
        raise TypeError(f"{format}_array: invalid input format")
    if shape is not None and tuple(shape) != matrix.shape:
        raise ValueError(f"{format}_array: inconsistent shapes {tuple(shape)} and {matrix.shape}")
    matrix = matrix if dtype is None else matrix.astype(dtype)
    return matrix.tocsc(copy) if format == "csc" else matrix.tocsr(copy)


def _of_dense(dense: Any) -> TensorArray:
    """Every element is an entry, since one that is zero now has a gradient too."""
    if (values := array(dense)).ndim != 2:
        raise Unsupported(f"a sparse array of tensors must have two axes, not {values.ndim}")
    rows, columns = np.indices(values.shape).reshape(2, -1)
    return from_entries(values.reshape(-1).clone(), rows, columns, values.shape, *tensors_in(dense))


def _of_coordinates(data: Any, coords: Any, shape: Any) -> TensorArray:
    values, places = array(data), tuple(map(fixed, coords))
    model = with_hook(False, scipy.sparse.coo_array, (np.zeros(values.shape), places), shape)
    if model.ndim != 2:
        raise Unsupported(f"a sparse array of tensors must have two axes, not {model.ndim}")
    return from_entries(values, *model.coords, model.shape, *tensors_in(data))


def _of_pointers(format: str, data: Any, *index: np.ndarray, shape: Any) -> TensorArray:
    values, kind = array(data), getattr(scipy.sparse, f"{format}_array")
    model = with_hook(False, kind, (np.zeros(values.shape), *index), shape)
    layout = Layout(model.shape[:: 1 if format == "csr" else -1], model.indptr, model.indices)
    values = values if len(values) == model.nnz else values[: model.nnz]
    return TensorArray.of(dressed(values, *tensors_in(data)), checked(layout).packed(), format)


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, **dtype: Any
) -> Any:
    """SciPy's matrix with the given diagonals, which may be tensors. It also takes `dtype`."""
    if not has_tensors(diagonals):
        matrix = scipy.sparse.diags_array(
            diagonals, offsets=offsets, shape=shape, format=format, **dtype
        )
        return TAKING_TENSORS[matrix.format](matrix) if matrix.format in TAKING_TENSORS else matrix
    offsets = fixed(offsets)
    parts = promoted(*diagonals) if offsets.ndim else [array(diagonals)]
    if not dtype:
        parts = list(map(inexact, parts))
    blanks = [np.zeros(part.shape) for part in parts]
    height, width = shape = scipy.sparse.diags_array(
        blanks if offsets.ndim else blanks[0], offsets=offsets[()], shape=shape, dtype=float
    ).shape
    entries, values = [], []
    for part, offset in zip(parts, offsets.reshape(-1).tolist(), strict=True):
        rows = np.arange(max(-offset, 0), min(height, width - offset))
        entries.append((rows, rows + offset))
        values.append(part.reshape(-1)[: len(rows)].expand(len(rows)))
    matrix = from_entries(cat(values), *np.concatenate(entries, 1), shape, *tensors_in(diagonals))
    return _of_tensors(format, matrix, **dtype)
