"""Torch's older constructors, which are named after a dtype: `FloatTensor` and its kin."""

from typing import Any, overload

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.dtypes import DType, public_dtype
from fastad.common.size import Size
from fastad.core.lines import warn
from fastad.core.tensor import Tensor, method
from fastad.ops.conversion import as_tensor, to
from fastad.ops.creation import zeros
from fastad.ops.naming import attach


def _may_be_a_shape(data: Any) -> bool:
    """`shape` is a plain tuple. A longer one is far more likely to be a batch."""
    is_short = type(data) is tuple and 0 < len(data) <= 5
    return is_short and all(type(each) is int and each > 0 for each in data)


def _from_sizes_or_data(given: tuple[Any, ...], dtype: Any, device: Any) -> Tensor:
    if all(isinstance(size, int | np.integer) for size in given):
        return zeros(given or (0,), dtype=dtype, device=device)
    data = given[0] if len(given) == 1 else given
    if isinstance(data, Size):
        return zeros(data, dtype=dtype, device=device)
    converted = as_tensor(data, dtype, device)
    if converted.is_floating_point() and _may_be_a_shape(data):
        warn(
            f"{data} is read as values, also if it is a tensor's `shape`; pass `x.size()` for a "
            "shape, or a list for values"
        )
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

    def __call__(cls, *given: Any, device: Any = None) -> Tensor:
        return _from_sizes_or_data(given, cls.dtype, device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _tensor_type(name: str, dtype: str) -> TensorType:
    doc = f"A {dtype} tensor of the given data or sizes. Every {dtype} tensor is an instance of it."
    return TensorType(name, (), {"dtype": public_dtype(dtype), "__doc__": doc})


_DTYPES = {
    "BoolTensor": "bool", "ByteTensor": "uint8", "CharTensor": "int8", "ShortTensor": "int16",
    "IntTensor": "int32", "LongTensor": "int64", "HalfTensor": "float16", "FloatTensor": "float32",
    "DoubleTensor": "float64",
}  # fmt: skip
_TYPES = {f"torch.{name}": _tensor_type(name, dtype) for name, dtype in _DTYPES.items()}
globals().update({kind.__name__: kind for kind in _TYPES.values()})
__all__ = list(_DTYPES)


@overload
def _type(self: Tensor, dtype: None = None) -> str: ...
@overload
def _type(self: Tensor, dtype: object, non_blocking: bool = False) -> Tensor: ...
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor in another type or dtype, or else torch's name for its own type."""
    if dtype is None:
        return next(name for name, kind in _TYPES.items() if isinstance(self, kind))
    if dtype is Tensor:
        return to(self, dtype=defaults.float)
    kind = _TYPES.get(dtype, dtype)
    return to(self, dtype=kind.dtype if isinstance(kind, TensorType) else kind)


attach("type", _type)
