"""The tensor that a transformed function gets for an array or a float."""

from typing import Any

import numpy as np

from fastad.core.tensor import Tensor, constant, plain_array, to_tensor

# The arguments whose values may change from one replay to the next.
LIVE_TYPES = (Tensor, np.ndarray, float, np.floating)


class ArrayTensor(Tensor):
    """A tensor where NumPy would have given an array. `interop.numpy` makes it behave as one."""

    __slots__ = ()


def argument_array(value: Any) -> np.ndarray:
    return plain_array("argument", np.asanyarray(value))


def argument_tensor(value: Any, as_numpy: bool = False) -> Tensor:
    """The tensor for a live argument. With `as_numpy`, an array keeps all of NumPy's meaning."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return standing_for(value, to_tensor("argument", value), as_numpy)
    tensor = constant(argument_array(value).copy(), weak=isinstance(value, float))
    return standing_for(value, tensor, as_numpy)


def standing_for(value: Any, tensor: Tensor, as_numpy: bool) -> Tensor:
    """A new tensor over an argument's values, given the class that carries its meaning."""
    if as_numpy and isinstance(value, np.ndarray | np.generic):
        tensor.__class__ = ArrayTensor
    return tensor
