"""An array in the GPU's memory, which a tensor holds where one on the CPU holds a NumPy array."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from fastad.common import dtypes
from fastad.common.devices import CUDA
from fastad.graph.tasks import Shape
from fastad.kernels.cuda.gpu import gpu, require_gpu
from fastad.kernels.cuda.memory import download, pool, uploaded

# A buffer of every address but zero, so that NumPy can describe memory that it must not touch.
_ADDRESSES: Any = (ctypes.c_char * (1 << 62)).from_address(1)
_NO_BYTES = np.dtype("V0")


class _Layout(np.ndarray):
    """A NumPy array whose elements are read neither by arithmetic nor by printing it."""

    __array_ufunc__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Layout(shape={self.shape}, strides={self.strides}, dtype={self.dtype})"

    __str__ = __repr__


class DeviceArray:
    """Elements at `address`, in memory that `owner` keeps alive. Strides count bytes.

    `layout` is a NumPy array with the same address, shape and strides. It answers questions such
    as `np.may_share_memory`, and must never be read.
    """

    __slots__ = ("__weakref__", "address", "dtype", "form", "layout", "owner", "shape")
    device = CUDA
    __array_ufunc__ = None

    def __init__(
        self,
        owner: object,
        address: int,
        shape: Shape,
        dtype: np.dtype,
        strides: Shape | None = None,
        writeable: bool = True,
    ) -> None:
        self.layout: np.ndarray = _Layout(shape, dtype, _ADDRESSES, max(address - 1, 0), strides)
        self.owner, self.address, self.shape, self.dtype = owner, address, self.layout.shape, dtype
        if not writeable:
            self.layout.flags.writeable = False
        self.form = self.shape, dtype, self.layout.strides, writeable  # all but where it lies

    @staticmethod
    def empty(shape: Shape, dtype: Any) -> DeviceArray:
        dtype = np.dtype(dtype)
        block = pool.allocate(max(int(math.prod(shape)), 0) * dtype.itemsize)
        return DeviceArray(block, block.address, shape, dtype)

    @staticmethod
    def from_host(array: np.ndarray) -> DeviceArray:
        """A contiguous copy. The caller may change `array` straight afterwards."""
        array = np.asarray(array, dtypes.checked_dtype("cuda", array.dtype.newbyteorder("=")), "C")
        block = uploaded(array)
        return DeviceArray(block, block.address, array.shape, array.dtype)

    @staticmethod
    def from_interface(source: Any) -> DeviceArray:
        """The memory of an object with a `__cuda_array_interface__`, which is kept alive."""
        operation, interface = "__cuda_array_interface__", source.__cuda_array_interface__
        require_gpu(operation)
        if interface.get("mask") is not None:
            raise NotImplementedError(f"{operation}: masked arrays are not supported")
        dtype = dtypes.checked_dtype(operation, interface["typestr"])
        (address, read_only), strides = interface["data"], interface.get("strides")
        shape = tuple(interface["shape"])
        if 0 in shape:
            return DeviceArray.empty(shape, dtype)
        array = DeviceArray(source, int(address or 0), shape, dtype, strides, not read_only)
        if any(each % dtype.itemsize for each in (array.address, *array.strides)):
            raise ValueError(f"{operation}: the elements are not aligned; pass a contiguous copy")
        if not array.address or not gpu().can_reach(array.address):
            raise RuntimeError(f"{operation}: the memory is not on GPU 0; copy it there first")
        if (stream := interface.get("stream")) == 0:
            raise ValueError(f"{operation}: stream 0 is ambiguous; it must be None, 1 or 2")
        if stream is not None:
            gpu().follow(stream)
        return array

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.size else 0, not self.flags.writeable),
            "strides": None if self.flags.c_contiguous else self.strides,
            "stream": gpu().stream,
        }

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self.layout.size)
    nbytes = property(lambda self: self.layout.nbytes)
    itemsize = property(lambda self: self.dtype.itemsize)
    strides = property(lambda self: self.layout.strides)
    flags = property(lambda self: self.layout.flags)

    def viewed(self, function: Callable[[np.ndarray], np.ndarray]) -> DeviceArray:
        """The view whose layout is `function(self.layout)`."""
        # Tried first on elements of no bytes, a function that copies has nothing to read.
        at = max(self.address - 1, 0)
        origin = trial = function(np.ndarray(self.shape, _NO_BYTES, _ADDRESSES, at, self.strides))
        while getattr(origin, "base", None) is not None:
            origin = origin.base  # type: ignore[assignment]
        if origin is not _ADDRESSES or not isinstance(trial, np.ndarray):
            raise ValueError("the result would be a copy of the GPU's memory, not a view of it")
        return self.retyped(function)

    def retyped(self, function: Callable[[np.ndarray], np.ndarray]) -> DeviceArray:
        """As `viewed`, for a function that is known never to copy, and may change the dtype."""
        view = function(self.layout)
        address, read_only = view.__array_interface__["data"]
        return DeviceArray(self.owner, address, view.shape, view.dtype, view.strides, not read_only)

    def copy(self) -> DeviceArray:
        """A contiguous copy."""
        (result := DeviceArray.empty(self.shape, self.dtype)).copy_from(self)
        return result

    def copy_from(self, source: DeviceArray) -> None:
        """Take the elements of an array of the same shape and dtype, which must not overlap."""
        if not self.size:
            return
        if self.flags.c_contiguous and source.flags.c_contiguous:
            gpu().copy(self.address, source.address, self.nbytes)
            return
        from fastad.kernels.cuda.copying import copy_strided  # the generators are slow to import

        strides = [self.strides, source.strides]
        copy_strided(self.shape, self.itemsize, strides, self.address, source.address)

    def to_host(self) -> np.ndarray:
        """A contiguous copy, made once all earlier work is done."""
        source = self if self.flags.c_contiguous else self.copy()
        return download(np.empty(self.shape, self.dtype), source.address)

    def tobytes(self) -> bytes:
        return self.to_host().tobytes()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a tensor on cuda:0 cannot be a NumPy array; copy it with .cpu() first")

    def __bool__(self) -> NoReturn:
        self.__array__()

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceArray.from_host, (self.to_host(),)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"
