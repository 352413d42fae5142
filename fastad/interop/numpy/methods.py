"""An array's attributes, on an `ArrayTensor`.

Without a gradient `np.exp(x)` is an array, so `np.exp(x).std()` must mean the same with one.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastad.core.access import stands_for_number
from fastad.core.arguments import ArrayTensor
from fastad.core.lines import PACKAGE
from fastad.core.tensor import Tensor
from fastad.interop.numpy.dispatch import ARITHMETIC, COMPARISONS, as_arrays, call_ufunc
from fastad.interop.numpy.table import Entry, array, positions

_FUNCTIONS = """all any argmax argmin argsort astype clip conj copy cumprod cumsum diagonal dot max
    mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
NUMPYS: dict[str, Any] = {}  # each attribute with NumPy's meaning


class _ForUsers:
    """An attribute that fastad's own code does not see, since that counts on torch's meaning."""

    def __init__(self, name: str, numpys: Any) -> None:
        self.name, self.numpys = name, numpys

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        is_inside = sys._getframe(1).f_code.co_filename.startswith(PACKAGE)
        chosen = getattr(Tensor, self.name, self.numpys) if is_inside else self.numpys
        return chosen.__get__(tensor, owner)


def _attach(name: str, numpys: Any) -> None:
    NUMPYS[name] = numpys
    setattr(ArrayTensor, name, _ForUsers(name, numpys))


def _as_function(name: str) -> Callable[..., Any]:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if "dim" in kwargs or "keepdim" in kwargs:
            return getattr(Tensor, name)(self, *args, **kwargs)
        return getattr(np, name)(self, *args, **kwargs)

    return call


def _is_key(self: Tensor) -> bool:
    """NumPy would have given an integer or a bool, which Python takes by value."""
    return not self.ndim and not self.dtype.is_floating_point


def _binary(name: str, ufunc: Any, is_reflected: bool) -> Callable[..., Any]:
    def operate(self: Tensor, other: Any) -> Any:
        if (
            isinstance(other, Tensor)
            and not isinstance(other, ArrayTensor)
            and not stands_for_number(other)
        ):
            return getattr(Tensor, name)(self, other)  # as between an array and a tensor
        if name in ("__mul__", "__rmul__") and isinstance(other, list | tuple) and _is_key(self):
            return other * self.item()
        if not isinstance(
            other, Tensor | np.ndarray | np.generic | int | float | complex | list | tuple
        ):
            return NotImplemented
        return call_ufunc(ufunc, "__call__", (other, self) if is_reflected else (self, other), {})

    return operate


def _in_place(ufunc: Any) -> Callable[..., Any]:
    def operate(self: Tensor, other: Any) -> Any:
        # NumPy's functions give scalars rather than arrays without axes, and those never change.
        return ufunc(self, other, out=self) if self.ndim else NotImplemented

    return operate


def _numpy_index(index: Any) -> list[Any]:
    """Beside an array of positions, NumPy takes an integer for one too."""
    items = list(index) if isinstance(index, tuple) else [index]
    if not any(np.ndim(item) for item in items):
        return items
    return [positions([item]) if type(item) is int else item for item in items]


def _picked(a: Tensor, index: Any) -> Tensor:
    """Torch has no negative steps, so those read from a flipped copy."""
    items = _numpy_index(index)
    counts = [
        0 if item is None or item is ... else np.ndim(item) if _is_mask(item) else 1
        for item in items
    ]
    axis = 0
    for place, item in enumerate(items):
        if (
            isinstance(item, slice)
            and axis < a.ndim
            and (part := range(a.shape[axis])[item]).step < 0
        ):
            last = a.shape[axis] - 1
            a, items[place] = a.flip(axis), slice(last - part.start, last - part.stop, -part.step)
        axis += a.ndim - sum(counts) if item is ... else counts[place]
    return a[tuple(items)]


def _is_mask(item: Any) -> bool:
    return not isinstance(item, slice) and getattr(item, "dtype", None) == "bool"


def _getitem(self: Tensor, index: Any) -> Tensor:
    return as_arrays(Entry(partial(_picked, index=index), arrays=0, is_view=True), (self,), {})


def _setitem(self: Tensor, index: Any, value: Any) -> None:
    self[tuple(_numpy_index(index))] = array(value, self.dtype)


def _index(self: Tensor) -> int:
    if self.ndim:
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return self.__index__()


def _sort(self: Tensor, *args: Any, **kwargs: Any) -> None:
    self.copy_(np.sort(self, *args, **kwargs))


def _view(self: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_torchs = args and isinstance(args[0], int | tuple | list)
    return self.view(*args, **kwargs) if is_torchs else np.asarray(self).view(*args, **kwargs)


def _of_the_array(self: Tensor, name: str) -> Any:
    """Whatever else arrays have reads the values, which is guarded and refuses a gradient."""
    if name.startswith("_") or not hasattr(np.ndarray, name):
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    return getattr(np.asarray(self), name)


def _packed(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


for _name in _FUNCTIONS.split():
    _attach(_name, _as_function(_name))
for _name, _ufunc in ARITHMETIC.items():
    _attach(f"__{_name}__", _binary(f"__{_name}__", _ufunc, False))
    _attach(f"__r{_name}__", _binary(f"__r{_name}__", _ufunc, True))
    _attach(f"__i{_name}__", _in_place(_ufunc))
for _name, _ufunc in COMPARISONS.items():
    _attach(f"__{_name}__", _binary(f"__{_name}__", _ufunc, False))
for _name, _attribute in {
    "T": property(np.transpose),
    "mT": property(np.matrix_transpose),
    "real": property(np.real),
    "reshape": lambda self, *shape, **options: np.reshape(self, _packed(shape), **options),
    "transpose": lambda self, *axes: np.transpose(self, _packed(axes) if axes else None),
    "flatten": lambda self, order="C": np.copy(np.ravel(self, order)),
    "fill": lambda self, value: _setitem(self, ..., value),
    "sort": _sort,
    "view": _view,
    "item": lambda self, *place: (self[place] if len(place) != 1 else self.flatten()[place]).item(),
    "__hash__": lambda self: hash(self.item()) if _is_key(self) else hash(self),
    "__divmod__": lambda self, other: np.divmod(self, other),
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "__iter__": lambda self: (_getitem(self, place) for place in range(len(self))),
    "__index__": _index,
    "__neg__": lambda self: np.negative(self),
    "__abs__": lambda self: np.absolute(self),
    "__invert__": lambda self: np.invert(self),
    "__round__": lambda self, ndigits=None: round(self.item(), ndigits),
    "__getattr__": _of_the_array,
}.items():
    _attach(_name, _attribute)
