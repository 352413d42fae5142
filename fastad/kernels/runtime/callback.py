"""The kernel of a callback, which returns to Python in the middle of a replay."""

import ctypes
import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastad.graph.tasks import Callback
from fastad.kernels.runtime import subnormals

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64)


class PythonKernel:
    """Code at `address` that calls a callback's function, which must not raise.

    The function's arrays lie in the arena, so they are valid only during the call.
    """

    def __init__(self, task: Callback) -> None:
        kinds: list[Any] = [
            (shape, dtype, ctypes.c_char * (math.prod(shape) * dtype.itemsize))
            for shape, dtype in zip(task.shapes, task.dtypes, strict=True)
        ]

        def run(operands: Any, part: int, parts: int) -> None:
            arrays = [
                np.ndarray(shape, dtype, memory.from_address(operands[position]))
                for position, (shape, dtype, memory) in enumerate(kinds)
            ]
            with subnormals.switched(False) if subnormals.setting[0] else nullcontext():
                task.param(*arrays)

        self._function = _KERNEL(run)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value
