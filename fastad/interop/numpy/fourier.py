"""`np.fft`. NumPy imports that only when it is used, and so this is imported then too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastad.common.dtypes import FLOAT16, FLOAT32
from fastad.core.apply import cast
from fastad.core.tensor import Tensor
from fastad.interop.numpy.table import Unsupported, implement, inexact, ints
from fastad.ops import fourier

Transform = Callable[..., Tensor]
ALONG_ONE = "fft ifft rfft irfft hfft ihfft".split()  # noqa: SIM905
ALONG_MANY = [name + suffix for name in ALONG_ONE[:4] for suffix in "2n"]


def computed(name: str, a: Tensor, sizes: Any, axes: Any, norm: Any) -> Tensor:
    """The transform `name`, with NumPy's dtypes and its kinds of errors."""
    if a.is_complex() and name.startswith(("rfft", "ihfft")):
        raise TypeError(f"{name}: expected a real input, but got {a.dtype}")
    if name in ALONG_MANY:
        sizes, axes = (None if each is None else ints(each) for each in (sizes, axes))
        if axes and len({axis % (a.ndim or 1) for axis in axes}) < len(axes):
            raise Unsupported("is not supported with a repeated axis")
    elif sizes is not None and sizes < 1:
        raise ValueError(f"{name}: invalid number of data points ({sizes}) specified")
    a = cast(a, FLOAT32) if a.dtype == FLOAT16 else inexact(a)
    try:
        return getattr(fourier, name)(a, sizes, axes, norm)
    except RuntimeError as error:
        if not str(error).startswith("fft."):
            raise
        raise ValueError(str(error)) from None


def _along_one(name: str) -> Transform:
    return lambda a, n=None, axis=-1, norm=None: computed(name, a, n, axis, norm)


def _along_many(name: str) -> Transform:
    default = (-2, -1) if name.endswith("2") else None
    return lambda a, s=None, axes=default, norm=None: computed(name, a, s, axes, norm)


def _shift(shift: Transform) -> Transform:
    return lambda x, axes=None: shift(x, None if axes is None else ints(axes))


implement({
    **{getattr(np.fft, name): _along_one(name) for name in ALONG_ONE},
    **{getattr(np.fft, name): _along_many(name) for name in ALONG_MANY},
    np.fft.fftshift: _shift(fourier.fftshift),
    np.fft.ifftshift: _shift(fourier.ifftshift),
}, takes_complex=True)  # fmt: skip
