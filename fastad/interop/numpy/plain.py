"""An array's attributes on a plain tensor, which is what a NumPy function gets for its argument.

Torch's meaning comes first. A call that only an array accepts gets NumPy's, and one that the two
would answer differently gets a warning.
"""

import contextlib
import functools
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastad.core.access import raw_array
from fastad.core.tensor import Tensor, method
from fastad.interop.numpy.callers import array_call, expects_copies, is_numpy_code
from fastad.interop.numpy.methods import NUMPYS
from fastad.interop.numpy.table import Count
from fastad.ops import views

_ONLY_TORCHS = {"dim", "keepdim", "correction", "unbiased", "descending"}
_DIFFERENCES = {
    **dict.fromkeys(("var", "std"), "divides by n - 1"),
    **dict.fromkeys(("max", "min"), "gives values and indices"),
    "sort": "leaves x as it is",
    "repeat": "tiles x",
    "nonzero": "gives one matrix",
}
_ACCEPTS_MORE = """__getitem__ __matmul__ __rsub__ cumprod cumsum dot flatten mean round take
    transpose"""
_ARRAYS = NUMPYS | {"__matmul__": np.matmul}  # an `ArrayTensor` leaves a plain operand to torch
_plain_iter = Tensor.__iter__


@method
def astype(self: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    """The tensor in another dtype, as in NumPy. Torch has only `to`."""
    return self.to(dtype=dtype, copy=copy)


@method
def copy(self: Tensor) -> Tensor:
    """A copy, as in NumPy. Torch calls it `clone`."""
    return self.clone()


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    parts = _plain_iter(self)
    is_copied = self.ndim == 1 and expects_copies(sys._getframe(1), self)
    return map(Tensor.clone, parts) if is_copied else parts


class _Size:
    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is None:
            return views.size
        count = Count(raw_array(tensor).size)
        count.tensor = tensor
        return count


Tensor.size = _Size()  # type: ignore[assignment, method-assign]


def _differs(name: str, args: Any, kwargs: dict[str, Any], result: Any) -> bool:
    if name in ("max", "min") and isinstance(result, Tensor):
        return False
    is_torchs = any(isinstance(each, bool) for each in args) or "as_tuple" in kwargs
    return not is_torchs and _ONLY_TORCHS.isdisjoint(kwargs)


def _widen(name: str) -> None:
    torchs, difference = getattr(Tensor, name), _DIFFERENCES.get(name)

    @functools.wraps(torchs)
    def either(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        try:
            result = torchs(self, *args, **kwargs)
        except (TypeError, ValueError, RuntimeError):
            if array_call(sys._getframe(1)) and _ONLY_TORCHS.isdisjoint(kwargs):
                with contextlib.suppress(Exception):  # if neither accepts it, torch says why
                    return _ARRAYS[name](self, *args, **kwargs)
            raise
        is_copy = name == "flatten" or (name == "__getitem__" and not result.ndim)
        if is_copy and expects_copies(sys._getframe(1), self):
            return result.clone()
        if difference and _differs(name, args, kwargs, result) and is_numpy_code(sys._getframe(1)):
            warnings.warn(
                f"x.{name}(...) {difference} here, as in torch, since arrays are passed in as "
                f"tensors; for NumPy's meaning, write np.{name}(x, ...)",
                stacklevel=2,
            )
        return result

    either.__module__, either.__qualname__ = Tensor.__module__, f"Tensor.{name}"  # for pickle
    setattr(Tensor, name, either)


def _spare_scalars(name: str) -> None:
    """NumPy's scalars never change, so `total = first; total += 1` must leave `first` alone."""
    torchs = getattr(Tensor, name)

    @functools.wraps(torchs)
    def augmented(self: Tensor, other: Any) -> Any:
        is_scalar = not self.ndim and expects_copies(sys._getframe(1), self)
        return NotImplemented if is_scalar else torchs(self, other)

    setattr(Tensor, name, augmented)


for _name in (*_DIFFERENCES, *_ACCEPTS_MORE.split()):
    _widen(_name)
for _name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or":
    _spare_scalars(f"__i{_name}__")
