"""Copies between arrays on the GPU, whatever their strides."""

from functools import lru_cache

import numpy as np

from fastad.graph.tasks import Loop, Result, Shape, Term
from fastad.kernels.cuda.generate import plan
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.language.source import ABSOLUTE
from fastad.kernels.cuda.loading import Loaded
from fastad.kernels.cuda.shapes import element_strides


def copy_strided(shape: Shape, itemsize: int, strides: list[Shape], *addresses: int) -> None:
    """Copy to the first address from the second. Each has its `strides`, in bytes."""
    if itemsize > 8:  # no integer is as wide as a complex128
        shape, itemsize, strides = (*shape, 2), 8, [(*each, 8) for each in strides]
    bits = np.dtype(f"int{8 * itemsize}")  # so that dtypes of one width share a kernel
    gpu().launch(_kernel(shape, bits, *strides).bound(0, [(ABSOLUTE, at) for at in addresses]))


@lru_cache(maxsize=1024)
def _kernel(shape: Shape, dtype: np.dtype, *byte_strides: Shape) -> Loaded:
    strides = tuple(element_strides(shape, dtype, each) for each in byte_strides)
    loop = Loop(shape, strides, (Term("load", dtype, (1,)),), (Result(0, 0, None),))
    copy = plan(loop.merged())
    assert copy is not None and not copy.scratch_bytes
    return Loaded(copy)
