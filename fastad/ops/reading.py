"""Tensors as Python's values: numbers, lists, arrays, text and pickles."""

import math
from functools import partial
from typing import Any

import numpy as np

from fastad.common.defaults import defaults
from fastad.common.devices import CPU
from fastad.common.dtypes import BOOL, INEXACT, INT64, complex_dtype
from fastad.core.apply import cast
from fastad.core.batched import levels_of
from fastad.core.complexes import require_real
from fastad.core.escapes import is_differentiated, refuse, refuse_examples, report, report_number
from fastad.core.mode import mode
from fastad.core.read import given, peek, read, shown
from fastad.core.tensor import Tensor, method
from fastad.ops.conversion import tensor


def _single(operation: str, tensor: Tensor, error: type[Exception]) -> Tensor:
    if tensor.numel() != 1:
        raise error(
            f"{operation}: a tensor with {tensor.numel()} elements cannot be converted to a scalar"
        )
    return tensor


def only_element(tensor: Tensor) -> Any:
    return read(_single("item", tensor, RuntimeError)).item()


@method
def item(self: Tensor) -> Any:
    """The only element, as a Python number. A tape guards it, unless it is only handed on."""
    return given("item", self, only_element(self))


@method
def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python's numbers."""
    report(self, "tolist", "use list(x)")
    return given("tolist", self, read(self).tolist())


@method
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """An array over the same memory. `force` allows a tensor on the GPU, or one with a gradient."""
    if self.requires_grad and mode.grad_enabled and not force:
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy() instead")
    if self.device is not CPU and not force:
        raise TypeError(f"numpy: the tensor is on {self.device}; copy it with .cpu() first")
    return given("numpy", self, read(self, exported=self.device is CPU).view())


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if self.requires_grad and mode.grad_enabled:
        refuse("array")
    if levels_of([self]):
        refuse_examples()
    return np.array(numpy(self), dtype, copy=copy)


@method
def __bool__(self: Tensor) -> bool:
    if self.numel() != 1:
        raise RuntimeError(f"bool: the truth of a tensor with {self.numel()} elements is ambiguous")
    return read(cast(self, BOOL)).item()


@method
def __float__(self: Tensor) -> float:
    require_real("float", self)
    if is_differentiated(_single("float", self, ValueError)):
        report_number()
    return given("float", self, float(read(self).item()))


@method
def __complex__(self: Tensor) -> complex:
    if is_differentiated(_single("complex", self, ValueError)):
        report_number()
    return complex(read(self).item())


@method
def __int__(self: Tensor) -> int:
    require_real("int", self)
    # Guarding the integer rather than the float lets more inputs share a tape.
    fits = math.fabs(peek(_single("int", self, ValueError)).flat[0]) < 2**63
    return int(read(cast(self, INT64) if fits else self).item())


@method
def __index__(self: Tensor) -> int:
    if self.dtype.kind in INEXACT or self.numel() != 1:
        raise TypeError("only an integer tensor with one element can be converted to an index")
    return int(read(self).item())


@method
def __format__(self: Tensor, spec: str) -> str:
    if self.ndim == 0 and not levels_of([self]):
        return format(shown(self).item(), spec)
    return object.__format__(self, spec)


@method
def __repr__(self: Tensor) -> str:
    array = shown(self)
    parts = [
        np.array2string(
            array, precision=4, separator=", ", prefix="tensor(", floatmode="maxprec_equal"
        )
    ]
    if not array.size and array.ndim > 1:
        parts.append(f"size={array.shape}")
    if self.device is not CPU:
        parts.append(f"device='{self.device}'")
    if levels := levels_of([self]):
        parts.append(f"batched={tuple(level.size for level in levels)}")
    if array.dtype not in (defaults.float, complex_dtype(defaults.float), INT64, BOOL):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"tensor({', '.join(parts)})"


@method
def __reduce__(self: Tensor) -> tuple[Any, ...]:
    report(self, "pickle", "use clone()")
    remake = partial(tensor, device=str(self.device), requires_grad=self.requires_grad)
    return remake, (read(self),), (None, {"grad": self.grad if self.is_leaf else None})


@method
def __copy__(self: Tensor) -> Tensor:
    if is_differentiated(self):
        return self.view(self.shape)
    return self.detach().requires_grad_(self.requires_grad)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if is_differentiated(self):
        return self.clone()
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors can be copied; use clone() or detach()")
    twin = self.detach().clone().requires_grad_(self.requires_grad)
    twin.grad = None if self.grad is None else self.grad.detach().clone()
    return twin
