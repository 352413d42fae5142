"""`scipy.fft`. These are its functions that take tensors, beside `fftshift` and `ifftshift`."""

from typing import Any

import scipy.fft

from fastad.common.aliases import otherwise_theirs
from fastad.core.tensor import Tensor
from fastad.interop.numpy.fourier import computed
from fastad.scipy._overriding import Function, overrides

__all__ = [
    "fft", "fft2", "fftn", "hfft", "ifft", "ifft2", "ifftn", "ihfft", "irfft", "irfft2", "irfftn",
    "rfft", "rfft2", "rfftn",
]  # fmt: skip


def _overriding(name: str, formula: Function) -> Function:
    formula.__name__ = formula.__qualname__ = name
    formula.__doc__ = f"As `numpy.fft.{name}`. `overwrite_x` and `workers` change nothing."
    return overrides(getattr(scipy.fft, name), takes_complex=True)(formula)


def _along_one(name: str) -> Function:
    def transform(
        x: Tensor, n: Any = None, axis: int = -1, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None,
    ) -> Tensor:  # fmt: skip
        return computed(name, x, n, axis, norm)

    return _overriding(name, transform)


def _along_many(name: str) -> Function:
    default = (-2, -1) if name.endswith("2") else None

    def transform(
        x: Tensor, s: Any = None, axes: Any = default, norm: Any = None, overwrite_x: bool = False,
        workers: Any = None,
    ) -> Tensor:  # fmt: skip
        return computed(name, x, s, axes, norm)

    return _overriding(name, transform)


fft, ifft, rfft, irfft = map(_along_one, ("fft", "ifft", "rfft", "irfft"))
hfft, ihfft = map(_along_one, ("hfft", "ihfft"))
fft2, ifft2, rfft2, irfft2 = map(_along_many, ("fft2", "ifft2", "rfft2", "irfft2"))
fftn, ifftn, rfftn, irfftn = map(_along_many, ("fftn", "ifftn", "rfftn", "irfftn"))

otherwise_theirs(__name__)
