"""The element types, torch's rules for mixing them, and the types of sizes and devices.

Inside fastad a dtype is NumPy's. `DType` is the face that users see.
"""

import math
import operator
import re
import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any, ClassVar

import numpy as np

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
INTEGERS: frozenset[np.dtype] = frozenset(
    map(np.dtype, ("uint8", "int8", "int16", "int32", "int64"))
)
SUPPORTED = INTEGERS.union((BOOL, FLOAT16, FLOAT32, FLOAT64))
DEVICE_NAME = re.compile(r"(cpu|cuda|mps|meta|xpu|xla)(:(0|[1-9]\d*))?")

_RANK = {"b": 0, "u": 1, "i": 1, "f": 2}


class DType:
    """An element type. It also equals its name and its NumPy dtype, and NumPy accepts it."""

    def __init__(self, numpy_dtype: np.dtype) -> None:
        self.dtype = numpy_dtype  # the name under which NumPy looks for it
        self.itemsize = numpy_dtype.itemsize
        self.is_floating_point = numpy_dtype.kind == "f"

    def __repr__(self) -> str:
        return f"fastad.{self.dtype.name}"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other == self.dtype.name
        return isinstance(other, DType | np.dtype | type) and self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return public_dtype, (self.dtype,)


_PUBLIC = {dtype: DType(dtype) for dtype in SUPPORTED}


def public_dtype(dtype: Any) -> DType:
    return _PUBLIC[np.dtype(dtype)]


def checked_dtype(operation: str, dtype: Any) -> np.dtype:
    """The supported NumPy dtype that `dtype` names."""
    try:
        return _PUBLIC[np.dtype(dtype)].dtype
    except (KeyError, TypeError):
        names = ", ".join(sorted(supported.name for supported in SUPPORTED))
        raise TypeError(
            f"{operation}: dtype {dtype} is not supported; use one of {names}"
        ) from None


def outranks(first: np.dtype, second: np.dtype) -> bool:
    """Whether `first` is of a higher kind: floats are above integers, which are above bool."""
    return _RANK[first.kind] > _RANK[second.kind]


def promote_types(first: np.dtype, second: np.dtype) -> np.dtype:
    """Unlike in NumPy, the higher kind wins whatever its width: int64 with float16 is float16."""
    if outranks(first, second):
        return first
    return second if outranks(second, first) else np.promote_types(first, second)


class Size(tuple[int, ...]):
    """A shape that can count its elements."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[int] = ()) -> "Size":
        return super().__new__(cls, map(operator.index, sizes))

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return Size(part) if isinstance(index, slice) else part

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"fastad.Size({list(self)})"


class Symbol(Enum):
    """Constants that programs pass and compare. No tensor has one of the three dtypes here."""

    contiguous_format, preserve_format, channels_last = range(3)
    bfloat16, complex64, complex128 = range(3, 6)

    def __repr__(self) -> str:
        return f"fastad.{self.name}"

    __str__ = __repr__


class device(str):
    """The name of a device, such as "cpu" or "cuda:0", which it also equals."""

    __slots__ = ()
    _known: ClassVar[dict[str, "device"]] = {}  # one object a name, so that guards on it hold

    def __new__(cls, type: str | int, index: int | None = None) -> "device":
        name = f"cuda:{type}" if isinstance(type, int) else type
        if not isinstance(name, str):
            raise TypeError(f"device: expected a name such as 'cpu', not {type!r}")
        name = str(name) if index is None else f"{name}:{index}"
        if not DEVICE_NAME.fullmatch(name):
            raise RuntimeError(f"device: expected a name such as 'cpu' or 'cuda:0', not {name!r}")
        return cls._known.setdefault(name, super().__new__(cls, name))

    @property
    def type(self) -> str:
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(number) if (number := self.partition(":")[2]) else None

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


CPU, CUDA = device("cpu"), device("cuda:0")


class defaults:
    """What `zeros` and its kin make. Every replay checks the `stamp`, which stands for both."""

    float: np.dtype = FLOAT32  # of Python's floats in a tensor, too
    device = CPU
    stamp = sys.intern("float32 cpu")

    @classmethod
    def choose(cls, dtype: np.dtype, device: Any) -> None:
        cls.float, cls.device, cls.stamp = dtype, device, sys.intern(f"{dtype} {device}")
