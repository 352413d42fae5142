"""The methods of the tensors that stand for arrays and numbers.

One that arrays have is NumPy's, and gives a stand-in. One that only tensors have, or a call that
only torch accepts, is the plain tensor's, and gives a plain tensor.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fastad.core.access import is_older, writes_to
from fastad.core.arguments import ArgumentTensor, ArrayTensor, NumberTensor, dressed_like
from fastad.core.lines import warn
from fastad.core.mode import next_serial
from fastad.core.read import given
from fastad.core.tensor import StandIn, Tensor, forward_attribute, undressed
from fastad.graph.primitives import basic as p
from fastad.interop.numpy.dispatch import computed, dispatch
from fastad.interop.numpy.making import writable
from fastad.interop.numpy.operators import setitem
from fastad.interop.numpy.table import FUNCTIONS, Entry, Unsupported
from fastad.ops.complexes import as_other_kind
from fastad.ops.reading import only_element

_SAME_AS_FUNCTIONS = """all any argmax argmin argsort astype clip cumprod cumsum diagonal dot max
    mean min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
    choose put"""
_TORCHS_KEYWORDS = {"dim", "keepdim", "correction", "unbiased", "descending", "as_tuple"}
_READERS = {"item", "tolist", "numpy"}  # a recording follows their results, from their caller on
_NUMPYS_KEYWORDS = {"axis", "keepdims", "ddof"}


def _is_axis(x: Tensor, args: Any) -> bool:
    return len(args) == 1 and isinstance(args[0], int | np.integer)


def _has_no_flag(x: Tensor, args: Any) -> bool:
    return not any(isinstance(each, bool) for each in args)


# Where both libraries accept a call and differ: what torch does, and for which arguments.
_DIFFERENCES: dict[str, tuple[str, Callable[[Tensor, Any], bool]]] = {
    **dict.fromkeys(("var", "std"), ("divides by n - 1", _has_no_flag)),
    **dict.fromkeys(("max", "min"), ("gives values and indices", _is_axis)),
    "sort": ("leaves x as it is", _has_no_flag),
    "repeat": ("tiles x", lambda x, args: len(args) < 2 or (len(args) == 2 and args[1] < x.ndim)),
    "nonzero": ("gives one matrix", _has_no_flag),
    "transpose": (
        "swaps two axes",
        lambda x, args: x.ndim == len(args) == 2 and args[0] % 2 < args[1] % 2,
    ),
}  # fmt: skip


def _is_view(result: Any, start: int) -> bool:
    return isinstance(result, Tensor) and is_older(result, start, in_memory=True)


def _of_the_tensor(name: str) -> Callable[..., Any]:
    """Where NumPy has made a copy and torch a view, its writes and views reach the original."""

    @functools.wraps(getattr(Tensor, name))
    def call(self: StandIn, *args: Any, **kwargs: Any) -> Any:
        plain, place = self._plain, getattr(self, "_place", None)
        version, start = (None, 0) if place is None else (writes_to(plain), next_serial())
        result = getattr(plain, name)(*map(undressed, args), **kwargs)
        if place is not None and writes_to(plain) != version:
            place.copy_(plain)
        elif place is not None and result is not plain and _is_view(result, start):
            return getattr(place, name)(*map(undressed, args), **kwargs)
        return self if result is plain and name.endswith("_") else result

    return call


def _of_the_array(name: str, entry: Entry) -> Callable[..., Any]:
    """The method that `entry` computes, or torch's where the arguments are only for that."""
    torchs: Any = getattr(Tensor, name, None)
    difference, is_ambiguous = _DIFFERENCES.get(name, ("", _has_no_flag))

    def numpys(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    def compute(self: ArrayTensor, *args: Any, **kwargs: Any) -> Any:
        return computed(entry, (self, *args), kwargs, kind=type(self))

    def call(self: ArrayTensor, *args: Any, **kwargs: Any) -> Any:
        may_be_torchs = torchs is not None and self._unsigned is None
        if torchs and not _TORCHS_KEYWORDS.isdisjoint(kwargs):
            return torchs(self._plain, *args, **kwargs)
        is_argument = may_be_torchs and isinstance(self, ArgumentTensor)
        if is_argument and difference and _NUMPYS_KEYWORDS.isdisjoint(kwargs):
            with contextlib.suppress(TypeError, RuntimeError):  # if only NumPy accepts the call
                if is_ambiguous(self, args):
                    return _warned(name, difference, torchs(self._plain, *args, **kwargs))
        if is_argument and not (difference and "axis" in kwargs):
            try:
                return compute(self, *args, **kwargs)
            except (TypeError, ValueError):
                with contextlib.suppress(TypeError, ValueError, RuntimeError, IndexError):
                    return torchs(self._plain, *args, **kwargs)
        return dispatch(f"x.{name}", numpys, compute, (self, *args), kwargs, prefers_tensors=True)

    return call


def _warned(name: str, difference: str, result: Any) -> Any:
    function = "tile" if name == "repeat" else name
    warn(
        f"x.{name}(...) {difference} here, as in torch, since arrays are passed in as tensors; "
        f"for NumPy's meaning, write np.{name}(x, ...), and for torch's, fastad.{function}(x, ...)"
    )
    return ArgumentTensor(result) if isinstance(result, Tensor) else result


def _packed(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


def _reshape(a: Tensor, *sizes: Any, order: str = "C") -> Tensor:
    return FUNCTIONS[np.reshape](a, _packed(sizes), order)


def _transpose(a: Tensor, *axes: Any) -> Tensor:
    if len(axes) == 2 != a.ndim:
        raise ValueError("transpose: axes don't match array")
    return FUNCTIONS[np.transpose](a, _packed(axes) if axes else None)


def _sort(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    writable(a).copy_(FUNCTIONS[np.sort](a, operator.index(axis), kind))


_flattened = _of_the_array("flatten", Entry(FUNCTIONS[np.ravel].compute, takes_complex=True))


def _flatten(self: ArrayTensor, *args: Any, **kwargs: Any) -> Any:
    flat = _flattened(self, *args, **kwargs)
    if isinstance(flat, ArgumentTensor) and not args and not kwargs:
        flat._place = self._plain.flatten()
    return flat


def _copy(self: ArrayTensor, order: str = "C") -> Tensor:
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"copy: order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return dressed_like(self, p.clone(self._plain, param=order))


def _view(self: ArrayTensor, *args: Any, **kwargs: Any) -> Any:
    if not args and not kwargs:
        return self[...] if self._is_array else self
    is_torchs = "size" in kwargs or (args and isinstance(args[0], int | np.integer | tuple | list))
    if is_torchs:
        return StandIn.view(self, *args, **kwargs)
    wanted = kwargs.get("dtype", args[0] if len(args) == 1 else None)
    if wanted is not None and (view := as_other_kind(self._plain, wanted)) is not None:
        return dressed_like(self, view)
    return np.asarray(self).view(*args, **kwargs)


def _item(self: ArrayTensor, *place: Any) -> Any:
    element = undressed(self.ravel()[place] if len(place) == 1 else self[place] if place else self)
    return given("item", element, only_element(element))


def _array(self: ArrayTensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if self._unsigned is None:
        return self._plain.__array__(dtype, copy)
    narrow = self._plain.__array__().astype(self._unsigned)
    narrow.flags.writeable = False  # a write to this copy would be lost
    return np.array(narrow, dtype, copy=copy)


class _Flat:
    """`x.flat`: the elements in C's order, to read and to write."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.numel()

    def __iter__(self) -> Any:
        return (self.base[place] for place in np.ndindex(self.base.shape))

    def __getitem__(self, index: Any) -> Any:
        return self.base.flatten("C")[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        flat = self.base.flatten("C")
        flat[index] = np.resize(values, flat[index].shape)  # too few are repeated
        self.base[...] = flat.reshape(self.base.shape)

    def __getattr__(self, name: str) -> Any:
        return getattr(self[:], name)


def _anything_else(self: ArrayTensor, name: str) -> Any:
    """Whatever else arrays have reads the values, which is guarded and refuses a gradient."""
    if name.startswith("_") or not hasattr(np.ndarray, name):
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    if name in ("base", "resize", "setflags"):  # these would be about another array
        raise AttributeError(f"x.{name} is not supported, since arrays are passed in as tensors")

    def unsupported(self: ArrayTensor) -> None:
        raise Unsupported("is not supported")

    return dispatch(f"x.{name}", lambda x: getattr(np.asarray(x), name), unsupported, (self,), {})


def _of_the_number(self: NumberTensor, name: str) -> Any:
    if name.startswith("_") or not hasattr(float, name):
        raise AttributeError(f"'Tensor' object has no attribute {name!r}")
    return getattr(self.item(), name)


def _conjugate(self: StandIn) -> Tensor:
    return dressed_like(self, self._plain.conj()) if self.is_complex() else self


def _part(name: str) -> property:
    def read(self: ArrayTensor) -> Any:
        if self.is_complex():
            return dressed_like(self, getattr(self._plain, name))
        return self if name == "real" else np.imag(self)

    def assign(self: ArrayTensor, value: Any) -> None:
        if name == "imag" and not self.is_complex():
            raise TypeError("array does not have imaginary part to set")
        setitem(read(self), ..., value)

    return property(read, assign)


def _data(self: ArrayTensor) -> Tensor:
    return (self._plain if self._place is None else self._place).data


for _name, _attribute in vars(Tensor).items():
    if isinstance(_attribute, property) and _name not in vars(StandIn):
        forward_attribute(_name)
    elif isinstance(_attribute, FunctionType) and _name[0] != "_" and _name not in _READERS:
        setattr(StandIn, _name, _of_the_tensor(_name))
for _name, _entry in {
    **{name: FUNCTIONS[getattr(np, name)] for name in _SAME_AS_FUNCTIONS.split()},
    "reshape": Entry(_reshape, is_view=True, takes_complex=True),
    "transpose": Entry(_transpose, is_view=True, takes_complex=True),
    "sort": Entry(_sort, arrays=0),
}.items():
    setattr(ArrayTensor, _name, _of_the_array(_name, _entry))
for _name, _attribute in {
    "T": property(lambda self: self.transpose()),
    "mT": property(lambda self: self.swapaxes(-2, -1)),
    **{name: _part(name) for name in ("real", "imag")},
    "data": property(_data, vars(StandIn)["data"].fset),
    "dtype": property(lambda self: self._plain.dtype if self._unsigned is None else self._unsigned),
    "copy": _copy,
    "compress": lambda self, condition, axis=None: np.compress(condition, self, axis),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.dtype.itemsize * self.numel()),
    "flatten": _flatten,
    "flat": property(_Flat, lambda self, values: _Flat(self).__setitem__(slice(None), values)),
    **dict.fromkeys(("conj", "conjugate"), _conjugate),
    **dict.fromkeys(("__copy__", "__deepcopy__"), lambda self, memo=None: _copy(self, "K")),
    "fill": lambda self, value: setitem(self, ..., value) if self._is_array else None,
    "view": _view,
    "item": _item,
    "__array__": _array,
    "__getattr__": _anything_else,
}.items():
    setattr(ArrayTensor, _name, _attribute)
for _name, _attribute in {
    "conjugate": _conjugate,
    "real": property(lambda self: NumberTensor(self._plain.real) if self.is_complex() else self),
    "imag": property(lambda self: NumberTensor(self._plain.imag) if self.is_complex() else 0.0),
    "__getattr__": _of_the_number,
}.items():
    setattr(NumberTensor, _name, _attribute)
