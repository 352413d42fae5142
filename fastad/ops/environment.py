"""Dtypes, devices and sizes, as users name them."""

from typing import Any

import numpy as np

from fastad.common import dtypes
from fastad.common.defaults import defaults
from fastad.common.devices import CPU, device
from fastad.common.dtypes import DType, checked_dtype, public_dtype
from fastad.common.size import Size
from fastad.common.symbols import Symbol
from fastad.core import promotion
from fastad.core.devices import checked_device
from fastad.core.mode import mode
from fastad.core.tensor import Tensor, attribute, method, to_tensor

__all__ = [
    "Size", "bfloat16", "can_cast", "channels_last", "contiguous_format",
    "device", "finfo", "get_default_device", "get_default_dtype", "iinfo", "preserve_format",
    "promote_types", "result_type", "set_default_device", "set_default_dtype",
]  # fmt: skip

contiguous_format, preserve_format, channels_last, bfloat16 = Symbol


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)


class finfo(_Limits):
    """The limits of a floating point dtype, as Python's numbers."""

    def __init__(self, type: Any = None) -> None:
        dtype = defaults.float if type is None else dtypes.real_dtype(checked_dtype("finfo", type))
        if dtype.kind != "f":
            raise TypeError(f"finfo: expected a floating point dtype, not {dtype}; use iinfo")
        limits = np.finfo(dtype)
        self.resolution, self.eps = 10.0**-limits.precision, float(limits.eps)
        self.min, self.max = float(limits.min), float(limits.max)
        self.smallest_normal = self.tiny = float(limits.tiny)
        self.bits, self.dtype = limits.bits, dtype.name


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        dtype = checked_dtype("iinfo", type)
        if dtype not in dtypes.INTEGERS:
            raise TypeError(f"iinfo: expected an integer dtype, not {dtype}")
        limits = np.iinfo(dtype)
        self.min, self.max, self.bits, self.dtype = limits.min, limits.max, limits.bits, dtype.name


def result_type(tensor: Any, other: Any) -> DType:
    """The dtype that arithmetic on two tensors or numbers gives."""
    operands = (promotion.to_operand("result_type", each) for each in (tensor, other))
    return public_dtype(promotion.result_type(*operands))


def promote_types(type1: Any, type2: Any) -> DType:
    """The dtype in which tensors of two dtypes are combined."""
    pair = (checked_dtype("promote_types", each) for each in (type1, type2))
    return public_dtype(dtypes.promote_types(*pair))


def can_cast(from_: Any, to: Any) -> bool:
    """Whether a result of dtype `from_` may be written to a tensor of dtype `to`."""
    return not dtypes.outranks(checked_dtype("can_cast", from_), checked_dtype("can_cast", to))


def get_default_dtype() -> DType:
    """The dtype of Python's floats in a tensor, and of `zeros` and its kin."""
    return public_dtype(defaults.float)


def set_default_dtype(d: Any) -> None:
    """Choose the dtype of Python's floats in a tensor, and of `zeros` and its kin."""
    if (dtype := checked_dtype("set_default_dtype", d)).kind != "f":
        raise TypeError(f"set_default_dtype: expected a floating point dtype, not {dtype}")
    _choose(dtype, defaults.device)


def get_default_device() -> device:
    """The device on which `zeros`, `tensor` and their kin put a tensor."""
    return defaults.device


def set_default_device(device: Any) -> None:
    """Choose where `zeros`, `tensor` and their kin put a tensor. None is the CPU."""
    _choose(defaults.float, checked_device("set_default_device", device or CPU))


def _choose(dtype: np.dtype, device: device) -> None:
    if mode.recorder:
        mode.recorder.refuse("it sets the default dtype or device", "set it before the call")
    defaults.choose(dtype, device)


_outer_devices: list[device] = []


def _enter(self: device) -> device:
    """A recording may do this, since the block puts the default back."""
    chosen = checked_device("device", self)
    _outer_devices.append(defaults.device)
    defaults.choose(defaults.float, chosen)
    return self


def _exit(self: device, *error: Any) -> None:
    defaults.choose(defaults.float, _outer_devices.pop())


device.__enter__, device.__exit__ = _enter, _exit  # type: ignore[assignment]


@method
def element_size(self: Tensor) -> int:
    """The number of bytes in one element."""
    return self.dtype.itemsize


@method
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 on the CPU."""
    return -1 if to_tensor("get_device", input).device is CPU else 0


@attribute
def is_cpu(self: Tensor) -> bool:
    """Whether the tensor is on the CPU."""
    return self.device is CPU


@attribute
def is_cuda(self: Tensor) -> bool:
    """Whether the tensor is on the GPU."""
    return self.device is not CPU


@method
def share_memory_(self: Tensor) -> Tensor:
    """This tensor, moved with its views to memory that child processes share. Arrays stay behind.

    It looks through all of Python's objects for those views. A tensor on the GPU is left alone.
    """
    from fastad.core.sharing import share

    share([self])
    return self


@method
def is_shared(self: Tensor) -> bool:
    """Whether the tensor is in memory that child processes share."""
    from fastad.core import sharing

    return sharing.is_shared(self)


@attribute
def is_mps(self: Tensor) -> bool:
    """False, since fastad cannot use Apple's GPUs."""
    return False


@attribute
def is_sparse(self: Tensor) -> bool:
    """False, since fastad has no sparse tensors."""
    return False
