"""Copies between arrays on the GPU, whatever their strides."""

from functools import lru_cache

import numpy as np

from fastad.graph.tasks import Loop, Result, Shape, Term
from fastad.kernels.cuda.array import DeviceArray, element_strides
from fastad.kernels.cuda.generate import plan
from fastad.kernels.cuda.gpu import gpu
from fastad.kernels.cuda.kernel import ABSOLUTE
from fastad.kernels.cuda.loading import Loaded


def copy_into(target: DeviceArray, source: DeviceArray) -> None:
    """They have one shape and dtype, and do not overlap."""
    if not target.size:
        return
    if target.flags.c_contiguous and source.flags.c_contiguous:
        gpu().copy(target.address, source.address, target.nbytes)
        return
    bits = np.dtype(f"int{8 * target.itemsize}")  # so that dtypes of one width share a kernel
    kernel = _kernel(target.shape, bits, target.strides, source.strides)
    gpu().launch(kernel.bound(0, [(ABSOLUTE, target.address), (ABSOLUTE, source.address)]))


@lru_cache(maxsize=1024)
def _kernel(shape: Shape, dtype: np.dtype, *byte_strides: Shape) -> Loaded:
    strides = tuple(element_strides(shape, dtype, each) for each in byte_strides)
    loop = Loop(shape, strides, (Term("load", dtype, (1,)),), (Result(0, 0, None),))
    copy = plan(loop.merged())
    assert copy is not None and not copy.scratch_bytes
    return Loaded(copy)
