"""The tensor that a transformed function gets for an array or a float."""

from typing import Any

import numpy as np

from fastad.core.tensor import Tensor, constant, plain_array, to_tensor

# The arguments whose values may change from one replay to the next.
LIVE_TYPES = (Tensor, np.ndarray, float, np.floating)


def argument_array(value: Any) -> np.ndarray:
    return plain_array("argument", np.asanyarray(value))


def argument_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor | np.ndarray):
        return to_tensor("argument", value)
    return constant(argument_array(value).copy(), weak=isinstance(value, float))
