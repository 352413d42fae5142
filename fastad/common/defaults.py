"""The default dtype and device."""

import sys
from typing import Any

import numpy as np

from fastad.common.devices import CPU
from fastad.common.dtypes import FLOAT32


class defaults:
    """What `zeros` and its kin make. Every replay checks the `stamp`, which stands for both."""

    float: np.dtype = FLOAT32  # of Python's floats in a tensor, too
    device = CPU
    stamp = sys.intern("float32 cpu")

    @classmethod
    def choose(cls, dtype: np.dtype, device: Any) -> None:
        cls.float, cls.device, cls.stamp = dtype, device, sys.intern(f"{dtype} {device}")
