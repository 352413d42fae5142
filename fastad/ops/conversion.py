"""Turning data into tensors, and tensors into copies and other dtypes."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.devices import DEVICE_NAME
from fastad.common.devices import device as to_device
from fastad.common.dtypes import COMPLEX128, FLOAT64, SUPPORTED, checked_dtype, promote_types
from fastad.common.symbols import Symbol
from fastad.core.access import dtype_of, raw_array, stands_for_number, without_history
from fastad.core.apply import cast
from fastad.core.batched import levels_of
from fastad.core.devices import checked_device, moved, settled
from fastad.core.escapes import report
from fastad.core.lines import warn
from fastad.core.mode import mode
from fastad.core.promotion import Number, result_type, to_operand
from fastad.core.storage import Storage
from fastad.core.tensor import StandIn, Tensor, attribute, constant, method, to_tensor, wrap
from fastad.graph.primitives import basic as p
from fastad.ops.arguments import memory_order
from fastad.ops.joining import stack
from fastad.ops.naming import attach

__all__ = ["as_tensor", "from_numpy", "is_tensor", "tensor"]


def chosen_dtype(operation: str, dtype: Any, default: np.dtype) -> np.dtype:
    return default if dtype is None else checked_dtype(operation, dtype)


def cast_as_asked(tensor: Tensor, dtype: np.dtype) -> Tensor:
    """A cast that the user has asked for, which may drop imaginary parts, but not silently."""
    if dtype_of(tensor).kind == "c" and dtype.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part; write .real for that"
        warn(message, np.exceptions.ComplexWarning)
        tensor = clone(tensor.real)
    return cast(tensor, dtype)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor that shares the array's memory."""
    if isinstance(ndarray, Tensor):  # which stands for an array
        return to_tensor("from_numpy", ndarray).view(ndarray.shape)
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(ndarray).__name__}")
    return to_tensor("from_numpy", ndarray)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` itself, or a tensor over its memory, if its dtype allows; otherwise a copy."""
    wanted = None if dtype is None else checked_dtype("as_tensor", dtype)
    return settled("as_tensor", _convert("as_tensor", data, wanted), device)


def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A copy of `data`, with no history. Arrays keep their dtype, and floats get the default.

    Tensors in a list are read as numbers if each has one element, as in torch, or else stacked.
    """
    wanted = None if dtype is None else checked_dtype("tensor", dtype)
    if (
        type(data) is np.ndarray
        and data.dtype in SUPPORTED
        and wanted is None
        and not mode.observer
    ):
        return settled("tensor", wrap(Storage(data.copy())), device).requires_grad_(requires_grad)
    converted = _convert("tensor", data, wanted)
    report(converted, "tensor", "use clone() or to(dtype)")
    made = p.clone(converted.detach(), param="C")
    return settled("tensor", made, device).requires_grad_(requires_grad)


def _convert(operation: str, data: Any, dtype: np.dtype | None) -> Tensor:
    if not isinstance(data, Tensor | np.ndarray) and hasattr(data, "__cuda_array_interface__"):
        data = _over_gpu_memory(data)
    elif not isinstance(data, Tensor) and hasattr(data, "__array__"):
        data = np.asanyarray(data)
        if dtype is not None and data.dtype.kind in "ufc" and data.dtype not in SUPPORTED:
            data = data.astype(dtype)
    if isinstance(data, Tensor | np.ndarray):
        converted = to_tensor(operation, data)
        return cast_as_asked(
            converted, _leaf_dtype(operation, converted) if dtype is None else dtype
        )
    leaves = _leaves(operation, data)
    if dtype is None:
        kinds = {_leaf_dtype(operation, leaf) for leaf in leaves}
        dtype = reduce(promote_types, kinds) if kinds else defaults.float
    if any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves):
        parts = [_convert(operation, part, dtype) for part in data]
        if all(map(_reads_as_number, data)):
            parts = [part.reshape(()) for part in parts]
        for part in parts:
            report(part, f"{operation} of a list of tensors", "use stack(tensors)")
        # Stacking keeps them live on a tape, where reading their values would guard them.
        return stack([part.detach() for part in parts])
    try:
        return constant(mode.quietly(np.array, data, dtype))
    except OverflowError as error:
        raise RuntimeError(f"{operation}: a value would overflow {dtype}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{operation}: the data does not form an array: {error}") from None


def _reads_as_number(item: Any) -> bool:
    """Of an item in a list. An array keeps its axes, and so does a tensor that stands for one."""
    if isinstance(item, Tensor) and not isinstance(item, StandIn):
        return item.numel() == 1
    return not isinstance(item, Sequence) and not getattr(item, "ndim", 0)


def _over_gpu_memory(source: Any) -> Tensor:
    from fastad.kernels.cuda.array import DeviceArray

    if mode.recorder:
        mode.recorder.refuse("it reads another library's GPU array", "call as_tensor on it outside")
    return wrap(Storage(DeviceArray.from_interface(source)))


@attribute
def __cuda_array_interface__(self: Tensor) -> dict[str, Any]:
    """A description of the GPU memory, by which other libraries can use it."""
    if not self.is_cuda or levels_of([self]):
        raise AttributeError("__cuda_array_interface__: the tensor is not on the GPU; use .cuda()")
    if self.requires_grad:
        raise RuntimeError("__cuda_array_interface__: the tensor requires grad; use .detach()")
    if mode.recorder:
        mode.recorder.refuse("it hands GPU memory to another library")
    return raw_array(self).__cuda_array_interface__


def _leaves(operation: str, data: Any) -> list[Any]:
    """One leaf for each type of number in nested sequences, and every array and tensor."""
    leaves: dict[int, Any] = {}
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, Tensor | np.ndarray):
            leaves[id(value)] = value
        elif isinstance(value, Number | np.number | np.bool):
            leaves[id(type(value))] = value
        elif isinstance(value, Sequence) and not isinstance(value, str | bytes):
            pending.extend(value)
        else:
            raise TypeError(f"{operation}: invalid data type {type(value).__name__!r}")
    return list(leaves.values())


def _leaf_dtype(operation: str, leaf: Any) -> np.dtype:
    if isinstance(leaf, np.ndarray | np.generic):
        return checked_dtype(operation, leaf.dtype.newbyteorder("="))
    if isinstance(leaf, Tensor):
        is_number = stands_for_number(leaf) and leaf.dtype in (FLOAT64, COMPLEX128)
        return result_type(dtype_of(leaf).type().item()) if is_number else dtype_of(leaf)
    return result_type(leaf)


def check_fits(operation: str, number: Number, dtype: np.dtype) -> None:
    """As in torch, a small negative number may wrap around into uint8."""
    if isinstance(number, complex):
        if dtype.kind not in "bc":
            raise RuntimeError(f"{operation}: the complex {number} cannot be converted to {dtype}")
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not (limits.min or -limits.max) <= number <= limits.max:
            raise RuntimeError(
                f"{operation}: {number} cannot be converted to {dtype} without overflow"
            )


def number_as(operation: str, value: Any, dtype: np.dtype) -> Tensor:
    """A number, or a tensor or array, as a tensor of `dtype`."""
    value = to_operand(operation, value)
    if isinstance(value, Tensor):
        return cast(value, dtype)
    check_fits(operation, value, dtype)
    return constant(mode.quietly(np.array, int(value) % 256 if dtype.kind == "u" else value, dtype))


@method
def clone(input: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy in memory of its own, through which gradients flow."""
    return p.clone(to_tensor("clone", input), param=memory_order("clone", memory_format))


def copy_to_save(value: Any) -> Any:
    """`value` for a rule to save where torch saves none, so that no later write can spoil it."""
    is_saved = isinstance(value, Tensor) and mode.grad_enabled and value.requires_grad
    return clone(value) if is_saved and not stands_for_number(value) else value


@method
def detach(input: Tensor) -> Tensor:
    """A tensor over the same memory, through which no gradient flows."""
    input = to_tensor("detach", input)
    return without_history(input)


@method
def to(
    self: Tensor,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """The tensor in another dtype or on another device, or itself if nothing changes.

    It takes `to(dtype)`, `to(device)`, `to(device, dtype)` or `to(tensor)`, and then the two flags.
    A copy is safe to use on return, which `non_blocking` allows too.
    """
    flags = [target for target in targets if isinstance(target, bool)]
    if len(flags) > 2 or len(targets) - len(flags) > 2:
        raise TypeError("to: expected at most a device, a dtype, non_blocking and copy")
    copy = flags[1] if len(flags) == 2 else copy
    for target in targets[: len(targets) - len(flags)]:
        if isinstance(target, Tensor | np.ndarray):
            dtype, device = target.dtype, target.device
        elif isinstance(target, int) or (isinstance(target, str) and DEVICE_NAME.match(target)):
            device = target
        elif target is not None:
            dtype = target
    result = cast_as_asked(self, chosen_dtype("to", dtype, dtype_of(self)))
    result = result if device is None else moved(result, checked_device("to", device))
    if memory_order("to", memory_format) == "C":
        result = result.contiguous()
    # Once given a dtype, a Python float no longer promotes as a number.
    return clone(self) if result is self and (copy or stands_for_number(self)) else result


@method
def astype(self: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    """The tensor in another dtype, as in NumPy. Torch has only `to`."""
    return to(self, dtype=dtype, copy=copy)


@method
def copy(self: Tensor) -> Tensor:
    """A copy, as in NumPy. Torch calls it `clone`."""
    return clone(self)


def _attach_conversion(name: str, target: Any) -> None:
    def convert(self: Tensor, memory_format: Any = None) -> Tensor:
        return to(self, target, memory_format=memory_format)

    kind = "on the CPU" if name == "cpu" else f"in dtype {target}"
    doc = f"The tensor {kind}: itself if it is so already, or else a copy."
    attach(name, convert, "Raises: there is no bfloat16." if name == "bfloat16" else doc)


for _name, _target in {
    "double": "float64", "float": "float32", "half": "float16", "long": "int64", "int": "int32",
    "short": "int16", "char": "int8", "byte": "uint8", "bool": "bool", "cpu": "cpu",
    "cfloat": "complex64", "cdouble": "complex128", "bfloat16": Symbol.bfloat16,
}.items():  # fmt: skip
    _attach_conversion(_name, _target)


@method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """The tensor on the GPU: itself if it is there already, or else a copy."""
    if device is not None and to_device(device).type != "cuda":
        raise RuntimeError(f"cuda: expected a CUDA device, not '{device}'")
    return moved(self, checked_device("cuda", "cuda" if device is None else device))


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return to(self, other)


@method
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is float16, float32 or float64."""
    return to_tensor("is_floating_point", input).dtype.is_floating_point


@method
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return dtype_of(to_tensor("is_complex", input)).kind == "c"


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a `Tensor`."""
    return isinstance(obj, Tensor)
