"""The tensors that stand for arrays and floats, as a transformed function gets them.

Their class carries their meaning, and `interop.numpy` gives each class its behaviour.
"""

from typing import Any, Self

import numpy as np

from fastad.common.dtypes import INEXACT, SIGNED_FOR
from fastad.core.tensor import StandIn, Tensor, constant, plain_array, to_tensor

# The arguments whose values may change from one replay to the next.
LIVE_TYPES = (Tensor, np.ndarray, float, np.floating)


class NumberTensor(StandIn):
    """Stands for a Python number."""

    __slots__ = ()


class SettingTensor(NumberTensor):
    """Stands for a float in a dataclass, whose text may be a name or a key, and so is guarded."""

    __slots__ = ()

    def __format__(self, specification: str) -> str:
        return format(self._plain.item(), specification)

    def __repr__(self) -> str:
        return repr(self._plain.item())

    __str__ = __repr__


class ArrayTensor(StandIn):
    """Stands for a NumPy array or, unless it `is_array`, for one of NumPy's scalars."""

    __slots__ = ("_is_array", "_place", "_unsigned")
    _is_array: bool
    _place: Tensor | None  # the view that an element was copied from
    _unsigned: np.dtype | None  # the array's dtype, if the tensor must have a signed one for it

    def __new__(cls, plain: Tensor, is_array: bool = False, unsigned: Any = None) -> Self:
        self = object.__new__(cls)
        self._plain, self._place, self._unsigned = plain, None, unsigned
        self._is_array = is_array or plain._storage.array.ndim > 0
        return self


class ArgumentTensor(ArrayTensor):
    """Stands for an array argument, or for what operators and methods compute from one.

    Code for tensors is given these too, so it also answers to torch's forms of its methods.
    """

    __slots__ = ()


def dressed_like(model: Any, tensor: Tensor) -> Tensor:
    """`tensor`, standing for the same kind of thing as `model`, which it was made from."""
    if isinstance(model, ArrayTensor):
        is_array = model._is_array and not model.ndim
        unsigned = None if tensor.dtype.kind in INEXACT else model._unsigned
        return type(model)(tensor, is_array, unsigned)
    return NumberTensor(tensor) if isinstance(model, NumberTensor) else tensor


def argument_array(value: Any) -> np.ndarray:
    """The array that a tape reads for an argument."""
    if isinstance(value, np.matrix):
        raise TypeError(
            "argument: np.matrix is not supported, since its `*` is a matrix product; pass "
            "np.asarray(matrix), and write `@`"
        )
    array = np.asanyarray(value)
    if array.dtype.kind == "u" and (signed := SIGNED_FOR.get(array.itemsize)):
        if (array := array.astype(signed)).min(initial=0) < 0:
            raise TypeError("argument: uint64 values must be below 2**63; pass x.astype(float)")
        array.flags.writeable = False  # a write to this copy would be lost
    return plain_array("argument", array)


def argument_tensor(value: Any, as_numpy: bool = False) -> Tensor:
    """The tensor for a live argument. With `as_numpy`, an array has none of torch's meaning."""
    if isinstance(value, Tensor):
        return value
    array = argument_array(value)
    if isinstance(value, np.ndarray) and array.dtype == value.dtype:
        return standing_for(value, to_tensor("argument", value), as_numpy)
    copy = array if isinstance(value, np.ndarray) else array.copy()
    return standing_for(value, constant(copy, weak=isinstance(value, float)), as_numpy)


def standing_for(value: Any, tensor: Tensor, as_numpy: bool) -> Tensor:
    """`tensor`, which holds an argument's values, with that argument's meaning."""
    if not isinstance(value, np.ndarray | np.generic):
        return (SettingTensor if as_numpy else NumberTensor)(tensor)
    is_widened = value.dtype.kind == "u" and value.itemsize in SIGNED_FOR
    unsigned = value.dtype.newbyteorder("=") if is_widened else None
    kind = ArrayTensor if as_numpy else ArgumentTensor
    return kind(tensor, isinstance(value, np.ndarray), unsigned)
