"""The element types, and torch's rules for mixing them.

Inside fastad a dtype is NumPy's. `DType` is the face that users see.
"""

from typing import Any

import numpy as np

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INTEGERS = frozenset[np.dtype](map(np.dtype, ("uint8", "int8", "int16", "int32", "int64")))
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
COMPLEX = frozenset[np.dtype]((COMPLEX64, COMPLEX128))
SUPPORTED = INTEGERS.union((BOOL, FLOAT16, FLOAT32, FLOAT64), COMPLEX)
INEXACT = "fc"  # the kinds that have derivatives
# By their size, the dtype in which a tensor holds the unsigned integers that it has none for.
SIGNED_FOR: dict[int, np.dtype] = {2: np.dtype(np.int32), 4: INT64, 8: INT64}

_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class DType:
    """An element type. It also equals its name and its NumPy dtype, and NumPy accepts it."""

    def __init__(self, numpy_dtype: np.dtype) -> None:
        self.dtype = numpy_dtype  # the name under which NumPy looks for it
        self.itemsize, self._name = numpy_dtype.itemsize, numpy_dtype.name
        self.is_floating_point = numpy_dtype.kind == "f"
        self.is_complex = numpy_dtype.kind == "c"

    def __getattr__(self, name: str) -> Any:
        """Code for arrays asks for NumPy's attributes."""
        if name not in ("char", "kind", "name", "str", "type"):
            raise AttributeError(f"'DType' object has no attribute {name!r}")
        return getattr(self.dtype, name)

    def __repr__(self) -> str:
        return f"fastad.{self._name}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == self._name
        return isinstance(other, (np.dtype, DType, type)) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> str:
        return self._name


_PUBLIC = {dtype: DType(dtype) for dtype in SUPPORTED}


def public_dtype(dtype: Any) -> DType:
    return _PUBLIC[dtype if isinstance(dtype, np.dtype) else np.dtype(dtype)]


def checked_dtype(operation: str, dtype: Any) -> np.dtype:
    """The supported NumPy dtype that `dtype` names."""
    try:
        return dtype.dtype if type(dtype) is DType else _PUBLIC[np.dtype(dtype)].dtype
    except (KeyError, TypeError):
        names = ", ".join(sorted(supported.name for supported in SUPPORTED))
        raise TypeError(
            f"{operation}: dtype {dtype} is not supported; use one of {names}"
        ) from None


def real_dtype(dtype: np.dtype) -> np.dtype:
    """That of a complex dtype's parts. Any other stays as it is."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def complex_dtype(dtype: np.dtype) -> np.dtype:
    """The narrowest complex dtype that holds a floating or complex one."""
    return COMPLEX128 if real_dtype(dtype) == FLOAT64 else COMPLEX64


def outranks(first: np.dtype, second: np.dtype) -> bool:
    """Whether `first` is of a higher kind. They rise from bool to integer, float and complex."""
    return _RANK[first.kind] > _RANK[second.kind]


def promote_types(first: np.dtype, second: np.dtype) -> np.dtype:
    """Unlike in NumPy, the higher kind wins whatever its width: int64 with float16 is float16."""
    if first.kind in INEXACT and second.kind in INEXACT:
        return np.promote_types(first, second)
    if outranks(first, second):
        return first
    return second if outranks(second, first) else np.promote_types(first, second)
