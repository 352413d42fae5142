"""The host instruction: a kernel that is a Python function, of the arrays of its operands."""

import ctypes
import math
from typing import Any

import numpy as np

from fastad.graph.tasks import Routine

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64)


class Callback:
    """The task's parameter gets the result's array and then the others. It must not raise.

    They lie in the arena, so they are only valid during the call.
    """

    def __init__(self, task: Routine) -> None:
        kinds: list[Any] = [
            (shape, dtype, ctypes.c_char * (math.prod(shape) * dtype.itemsize))
            for shape, dtype in zip(task.shapes, task.dtypes, strict=True)
        ]

        def run(operands: Any, part: int, parts: int) -> None:
            arrays = [
                np.ndarray(shape, dtype, memory.from_address(operands[position]))
                for position, (shape, dtype, memory) in enumerate(kinds)
            ]
            task.param(*arrays)

        self._function = _KERNEL(run)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value
