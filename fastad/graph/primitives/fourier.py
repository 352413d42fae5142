"""The discrete Fourier transform along one axis, and the plan by which a kernel computes it."""

# mypy: disable-error-code="has-type"

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastad.common.dtypes import COMPLEX
from fastad.graph.primitives.primitive import Family, Primitive

Array = np.ndarray

# A kernel has unrolled code for these factors. Other lengths go by way of a convolution.
_RADICES = (8, 4, 23, 19, 17, 13, 11, 7, 5, 3, 2)
STRIP = 16  # the most lines that a kernel transforms side by side


class Transform(NamedTuple):
    """Its axis is negative, so batch axes can be put in front. The sums are times `scale`."""

    axis: int
    inverse: bool
    scale: float


def _transformed(z: Array, transform: Transform) -> Array:
    import scipy.fft  # slow to import

    axis, inverse, scale = transform
    if inverse:
        result = scipy.fft.ifft(z, axis=axis, norm="forward")
    else:
        result = scipy.fft.fft(z, axis=axis)
    if scale != 1:
        result[..., None].view(result.real.dtype)[...] *= scale
    return result


fft = Primitive(
    "fft",
    Family.ROUTINE,
    _transformed,
    lambda g, param: fft(g, param=param._replace(inverse=not param.inverse)),
    dtypes=COMPLEX,
)


def radices(n: int) -> list[int] | None:
    """The factor of each stage, or None if `n` has a large prime factor."""
    found = []
    for radix in _RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    if found and found[0] == 8 and found[-1] == 2:  # a stage of two does little for its traffic
        found = [*found[1:-1], 4, 4]
    return found if n == 1 else None


def fast_length(least: int) -> int:
    """The first length from `least` on that is a power of two times 1, 3, 5, 9 or 15."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


def roots_of_unity(powers: Array, n: int) -> Array:
    """`exp(-2 pi i powers / n)`. Whole quarter turns are exact, which keeps the angles small."""
    quarters = (8 * (powers % n) + n) // (2 * n)
    angles = (4 * (powers % n) - quarters * n) * (math.pi / 2 / n)
    return np.exp(-1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4]


@lru_cache(maxsize=8)
def twiddles(n: int, dtype: np.dtype) -> Array:
    """The real and the imaginary parts of each stage's factors, `radix - 1` rows to a stage."""
    tables = []
    for radix in radices(n) or ():
        tables.append(roots_of_unity(np.outer(range(1, radix), np.arange(n // radix)), n).ravel())
        n //= radix
    table = np.concatenate(tables)
    return np.stack([table.real, table.imag]).astype(dtype)


def room_for(shape: tuple[int, ...]) -> int:
    """The size of the result of `fft_of_parts`: both parts, and then the kernel's scratch."""
    _, n, width = shape
    return 2 * math.prod(shape) + (2 * n if width == 1 else 4 * n * min(width, STRIP))


def _of_parts(real: Array, imag: Array, twiddles: Array) -> Array:
    z = np.fft.fft(real + 1j * imag, axis=1)
    result = np.zeros(room_for(real.shape), real.dtype)
    result[: 2 * z.size] = np.concatenate([z.real, z.imag], axis=None)
    return result


# What the passes make of `fft`: forwards, unscaled, and along the middle one of three axes.
fft_of_parts = Primitive("fft_of_parts", Family.ROUTINE, _of_parts)
