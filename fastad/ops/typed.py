"""Torch's older constructors, which are named after a dtype: `FloatTensor` and its kin."""

from typing import Any, overload

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import DType, public_dtype
from fastad.common.size import Size
from fastad.core.tensor import Tensor, method
from fastad.ops.conversion import as_tensor, to
from fastad.ops.creation import zeros
from fastad.ops.environment import set_default_device, set_default_dtype
from fastad.ops.naming import attach


def _from_sizes_or_data(given: tuple[Any, ...], dtype: Any, device: Any) -> Tensor:
    if all(isinstance(size, int | np.integer) for size in given):
        return zeros(given or (0,), dtype=dtype, device=device)
    data = given[0] if len(given) == 1 else given
    if isinstance(data, Size):
        return zeros(data, dtype=dtype, device=device)
    converted = as_tensor(data, dtype, device)
    return converted.view(converted.shape) if converted is data else converted


def _construct(cls: type, *given: Any, device: Any = None) -> Tensor:
    """`Tensor(data)` or `Tensor(*sizes)`, in the default dtype."""
    if cls is not Tensor:
        raise TypeError(f"{cls.__name__}: subclasses of Tensor are not supported; hold a Tensor")
    return _from_sizes_or_data(given, defaults.float, device)


Tensor.__new__ = staticmethod(_construct)  # type: ignore[method-assign]


@method
def new(self: Tensor, *given: Any, device: Any = None) -> Tensor:
    """A tensor of the given data or sizes, with this one's dtype and device."""
    return _from_sizes_or_data(given, self.dtype, self.device if device is None else device)


class TensorType(type):
    """Calling one makes a tensor of its dtype, and every such tensor is an instance of it."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *given: Any, device: Any = None) -> Tensor:
        return _from_sizes_or_data(given, cls.dtype, "cuda" if cls.is_cuda else device)

    def __instancecheck__(cls, instance: Any) -> bool:
        is_of_dtype = isinstance(instance, Tensor) and instance.dtype is cls.dtype
        return is_of_dtype and (instance.is_cuda or not cls.is_cuda)


def tensor_type(name: str, is_cuda: bool = False) -> TensorType:
    dtype = public_dtype(_DTYPES[name])
    kind = f"{dtype.name} tensor{' on the GPU' * is_cuda}"
    doc = f"A {kind} of the given data or sizes. Every {kind} is an instance of it."
    home = "fastad.cuda" if is_cuda else "fastad"
    members = {"dtype": dtype, "is_cuda": is_cuda, "__doc__": doc, "__module__": home}
    return TensorType(name, (), members)


_DTYPES = {
    "BoolTensor": "bool", "ByteTensor": "uint8", "CharTensor": "int8", "ShortTensor": "int16",
    "IntTensor": "int32", "LongTensor": "int64", "HalfTensor": "float16", "FloatTensor": "float32",
    "DoubleTensor": "float64",
}  # fmt: skip
_TYPES = {f"torch.{name}": tensor_type(name) for name in _DTYPES}
_COMPLEX_NAMES = {
    "torch.ComplexFloatTensor": "complex64",
    "torch.ComplexDoubleTensor": "complex128",
}
globals().update({kind.__name__: kind for kind in _TYPES.values()})
__all__ = [*_DTYPES, "set_default_tensor_type"]


def set_default_tensor_type(t: Any) -> None:
    """Choose the default dtype and device by a type such as `DoubleTensor`, or by its name."""
    if not isinstance(kind := _named(t), TensorType):
        raise TypeError(f"set_default_tensor_type: expected a type such as FloatTensor, not {t!r}")
    set_default_device("cuda" if kind.is_cuda else "cpu")
    set_default_dtype(kind.dtype)


def _named(kind: Any) -> Any:
    """The type that a name such as "torch.cuda.FloatTensor" stands for. Anything else stays."""
    if isinstance(kind, str) and (name := kind.removeprefix("torch.cuda.")) in _DTYPES:
        return tensor_type(name, is_cuda=name != kind)
    return _TYPES.get(kind, kind)


@overload
def _type(self: Tensor, dtype: None = None) -> str: ...
@overload
def _type(self: Tensor, dtype: object, non_blocking: bool = False) -> Tensor: ...
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor in another type or dtype, or else torch's name for its own type."""
    if dtype is None:
        if self.is_complex():
            return next(name for name, own in _COMPLEX_NAMES.items() if self.dtype == own)
        return next(name for name, kind in _TYPES.items() if isinstance(self, kind))
    if dtype is Tensor:
        return to(self, dtype=defaults.float)
    if not isinstance(kind := _named(dtype), TensorType):
        return to(self, dtype=_COMPLEX_NAMES.get(kind, kind))
    return to(self, dtype=kind.dtype, device="cuda" if kind.is_cuda else None)


attach("type", _type)
