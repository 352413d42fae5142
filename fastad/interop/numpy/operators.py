"""Python's operators and indexing on the tensors that stand for arrays and numbers.

They give what NumPy and Python would, unless a plain tensor takes part: that has torch's meaning,
as it does beside a real array.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT32, FLOAT64, INEXACT
from fastad.core.access import dtype_of, stands_for_number
from fastad.core.apply import cast
from fastad.core.arguments import ArgumentTensor, ArrayTensor, NumberTensor
from fastad.core.batched import levels_of
from fastad.core.complexes import is_complex
from fastad.core.mode import mode
from fastad.core.promotion import Number, result_type
from fastad.core.tensor import StandIn, Tensor, undressed
from fastad.core.write import write
from fastad.interop.numpy.dispatch import REFLECTED, as_arrays, dispatch, saving_copies
from fastad.interop.numpy.making import writable
from fastad.interop.numpy.numbers import CHECKS
from fastad.interop.numpy.table import (
    Unsupported,
    array,
    is_pandas,
    is_scalar,
    positions,
    without_labels,
)
from fastad.interop.numpy.ufuncs import ARITHMETIC, COMPARISONS, ufunc_entry
from fastad.ops.conversion import cast_as_asked
from fastad.ops.indexing import get_items, set_items

_OPERANDS = Tensor, np.ndarray, np.generic, int, float, complex, list, tuple, range


def is_key(value: Any) -> bool:
    """NumPy would have given an integer or a bool, which Python takes by value."""
    return is_scalar(value) and dtype_of(value).kind not in INEXACT


def _hash(self: StandIn) -> int:
    """A number finds its entry in a dict or a set. One with a derivative must not, in a cache."""
    is_number = is_scalar(self) or isinstance(self, NumberTensor)
    if not is_number or self.requires_grad or levels_of([self]):
        return object.__hash__(self)
    if not is_key(self) and mode.call and mode.call.has_converted_fields:
        mode.call.has_hashed = True  # so it runs again, and no cache has a tensor for the float
        return object.__hash__(self)
    return hash(self.item())


def _kind(*operands: Any) -> type[ArrayTensor]:
    """Code for tensors may go on with the result, unless it came from NumPy's functions alone."""
    kinds = set(map(type, operands))
    return ArrayTensor if ArrayTensor in kinds and ArgumentTensor not in kinds else ArgumentTensor


def _promotes_alike(self: ArrayTensor, other: Any) -> bool:
    """The common case, in which torch's operator gives NumPy's result: floats of one dtype."""
    dtype = dtype_of(self)
    if dtype is not FLOAT64 and (dtype is not FLOAT32 or stands_for_number(self)):
        return False
    if isinstance(other, ArrayTensor):
        return dtype_of(other) is dtype
    if type(other) is np.ndarray:
        return other.dtype is dtype
    return type(other) in (int, float) or isinstance(other, NumberTensor)


def _note_widening(result: Any, operands: Any) -> None:
    if mode.call and isinstance(result, Tensor) and dtype_of(result).kind in INEXACT:
        given = [
            each.item() if isinstance(each, np.generic) else each
            for each in operands
            if isinstance(each, Tensor | np.number | Number)
        ]
        given += [array(np.zeros(1, each.dtype)) for each in operands if type(each) is np.ndarray]
        mode.call.has_widened |= result_type(*given) != dtype_of(result)


def _binary(name: str, ufunc: np.ufunc, is_reflected: bool) -> Callable[..., Any]:
    torchs = getattr(Tensor, REFLECTED[ufunc] if is_reflected else f"__{name}__")
    pythons, entry = getattr(operator, f"__{name}__"), ufunc_entry(ufunc, "__call__")

    def operate(self: StandIn, other: Any) -> Any:
        if isinstance(other, Tensor) and not isinstance(other, StandIn):
            return torchs(self._plain, other)
        if isinstance(self, ArrayTensor):
            if _promotes_alike(self, other):
                return _kind(self, other)(saving_copies(torchs, self._plain, undressed(other)))
        elif isinstance(other, NumberTensor | Number) and not isinstance(other, np.generic):
            operands = self._plain, undressed(other)
            number = NumberTensor(torchs(*operands))
            if name in CHECKS:
                CHECKS[name](*(operands[::-1] if is_reflected else operands))
            return number
        if name == "mul" and isinstance(other, list | tuple) and is_key(self):
            return other * self.item()
        if not isinstance(other, _OPERANDS) and not is_pandas(other):
            return NotImplemented

        def compute(*given: Any) -> Any:
            return as_arrays(entry, given, {}, _kind(*given))

        given: Any = (other, self) if is_reflected else (self, other)
        if name == "pow" and self.ndim and self.dtype == "bool" and type(given[1]) is int:
            given = (self.astype(np.int8), 2) if other == 2 else given  # NumPy calls `square`
        result = dispatch(ufunc.__name__, pythons, compute, given, {}, prefers_tensors=True)
        _note_widening(result, given)
        return result

    return operate


def _to_store(value: Any, dtype: Any = None) -> Tensor:
    try:
        return array(without_labels(value), dtype)
    except Unsupported as error:
        raise Unsupported(f"writing to an array {error}. {error.cure}") from None


def _in_place(name: str) -> Callable[..., Any]:
    def operate(self: ArrayTensor, other: Any) -> Any:
        if is_scalar(self):
            return NotImplemented
        target, other = writable(self), without_labels(other)
        if (result := saving_copies(getattr(self, f"__{name}__"), other)) is NotImplemented:
            return result
        value, dtype = _to_store(result), dtype_of(target)
        if value.shape != target.shape:
            raise ValueError(
                f"{name}: an array of shape {target.shape} cannot hold a result of {value.shape}"
            )
        if not np.can_cast(dtype_of(value), dtype, "same_kind"):
            raise TypeError(
                f"{name}: an array of {dtype} cannot hold a result of {dtype_of(value)}"
            )
        write(name, target, cast(value, dtype), from_target=True)
        return self

    return operate


def _unary(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    pythons, entry = getattr(operator, name), ufunc_entry(ufunc, "__call__")

    def operate(self: StandIn) -> Any:
        if isinstance(self, NumberTensor):
            return NumberTensor(pythons(self._plain))

        def compute(given: Any) -> Any:
            return as_arrays(entry, (given,), {}, _kind(given))

        return dispatch(ufunc.__name__, pythons, compute, (self,), {}, prefers_tensors=True)

    return operate


def _numpy_index(index: Any) -> tuple[Any, ...]:
    """Beside an array of positions, NumPy takes an integer for one too.

    That shows only if a slice lies between them, which puts the axes that they pick first.
    """
    items = tuple(map(without_labels, index if isinstance(index, tuple) else (index,)))
    picks = [
        at
        for at, item in enumerate(items)
        if not isinstance(item, slice | None) and item is not ...
    ]
    if not picks or picks[-1] - picks[0] < len(picks) or not any(map(_has_axes, items)):
        return items
    return tuple(
        positions([item]) if at in picks and not _has_axes(item) else item
        for at, item in enumerate(items)
    )


def _has_axes(item: Any) -> bool:
    return isinstance(item, list | tuple) or bool(getattr(item, "ndim", 0))


def _getitem(self: ArrayTensor, index: Any) -> ArrayTensor:
    items = _numpy_index(index)
    part = get_items(self._plain if self._is_array else self._plain.clone(), items, as_numpy=True)
    if part.ndim or any(item is ... for item in items):
        return type(self)(part, True, self._unsigned)
    element = type(self)(part.clone(), False, self._unsigned)
    element._place = part
    return element


def setitem(self: ArrayTensor, index: Any, value: Any) -> None:
    target = writable(self)
    if is_complex(value) and type(value) is not complex:
        value = cast_as_asked(array(value), dtype_of(target))
    saving_copies(set_items, target, _numpy_index(index), _to_store(value, target.dtype), True)


def _iter(self: ArrayTensor) -> Any:
    return (_getitem(self, place) for place in range(len(self)))


def _index(self: ArrayTensor) -> int:
    if self.ndim:
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return self._plain.__index__()


for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    setattr(StandIn, f"__{_name}__", _binary(_name, _ufunc, False))
for _name, _ufunc in ARITHMETIC.items():
    setattr(StandIn, f"__r{_name}__", _binary(_name, _ufunc, True))
    setattr(ArrayTensor, f"__i{_name}__", _in_place(_name))
for _name, _ufunc in {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.abs,
    "invert": np.invert,
}.items():
    setattr(StandIn, f"__{_name}__", _unary(_name, _ufunc))
for _name, _attribute in {
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__hash__": _hash,
    "__round__": lambda self, ndigits=None: round(self.item(), ndigits),
    **dict.fromkeys(("__copy__", "__deepcopy__"), lambda self, memo=None: self),
    "__pandas_priority__": 5000,  # above a DataFrame's, so that pandas leaves operators to these
}.items():
    setattr(StandIn, _name, _attribute)
for _name, _attribute in {
    "__getitem__": _getitem,
    "__setitem__": setitem,
    "__iter__": _iter,
    "__reversed__": lambda self: self[::-1],
    "__contains__": lambda self, value: bool(np.any(self == value)),
    "__index__": _index,
}.items():
    setattr(ArrayTensor, _name, _attribute)
