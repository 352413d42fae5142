"""Products with the patches of an image, which kernels read in place rather than copy out.

An image has the shape (*batch, samples, *pixels, channels). Its patches form a matrix with a row
for each position of a sliding window, and a column for each tap of the window and channel. The
three products here are each other's derivatives.
"""

# mypy: disable-error-code="has-type"

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastad.graph.primitives.basic import NUMBER
from fastad.graph.primitives.primitive import Family, Primitive

Array = np.ndarray

# NumPy does have to copy patches. It takes so few samples at a time that they stay in the cache.
_CHUNK_BYTES = 1 << 18


class Sliding(NamedTuple):
    """How a window moves along one axis of `size` pixels, which includes any padding."""

    size: int
    taps: int
    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        return (self.size - self.reach) // self.stride + 1

    def seen_by(self, tap: int) -> range:
        """The pixel under one tap, at each position."""
        start = tap * self.dilation
        return range(start, start + (self.positions - 1) * self.stride + 1, self.stride)


Slidings = tuple[Sliding, ...]


def _windows(image: Array, axes: Slidings) -> Array:
    """A view of the shape (*batch, samples, *positions, *taps, channels)."""
    first = image.ndim - len(axes) - 1
    moves = [(axis.positions, axis.stride) for axis in axes]
    moves += [(axis.taps, axis.dilation) for axis in axes]
    counts = [count for count, _ in moves]
    pairs = zip(moves, image.strides[first:-1] * 2, strict=True)
    strides = [step * own for (_, step), own in pairs]
    shape = (*image.shape[:first], *counts, image.shape[-1])
    return as_strided(image, shape, (*image.strides[:first], *strides, image.strides[-1]))


def _chunks(windows: Array, axes: Slidings) -> Iterator[tuple[slice, ...]]:
    """Indices that select a few samples at a time."""
    *batch, samples = windows.shape[: -2 * len(axes) - 1]
    step = max(1, _CHUNK_BYTES * samples // max(windows.nbytes, 1))
    for start in range(0, samples, step):
        yield (*[slice(None)] * len(batch), slice(start, start + step))


def _matrix(array: Array, row_axes: int, column_axes: int) -> Array:
    *batch, rows = *array.shape[: -row_axes - column_axes], array.shape[:-column_axes][-row_axes:]
    return array.reshape(*batch, math.prod(rows), math.prod(array.shape[-column_axes:]))


def _patches(windows: Array, axes: Slidings) -> Array:
    rank = len(axes) + 1
    if windows.shape[-1] > 1:
        return _matrix(windows, rank, rank)
    # With one channel, the runs that can be copied lie along the positions.
    return _matrix(np.moveaxis(windows, range(-2 * rank, -rank), range(-rank, 0)), rank, rank).mT


def _convolve(image: Array, filters: Array, axes: Slidings) -> Array:
    windows = _windows(np.ascontiguousarray(image), axes)
    result = np.empty((*windows.shape[: -len(axes) - 1], filters.shape[-1]), image.dtype)
    for chunk in _chunks(windows, axes):
        rows = _matrix(result[chunk], len(axes) + 1, 1)
        np.matmul(_patches(windows[chunk], axes), filters, out=rows)
    return result


def _spread(responses: Array, filters: Array, axes: Slidings) -> Array:
    taps = [axis.taps for axis in axes]
    channels = filters.shape[-1] // math.prod(taps)
    shape = (*responses.shape[: -len(axes) - 1], *(axis.size for axis in axes), channels)
    image = np.zeros(shape, responses.dtype)
    windows = _windows(image, axes)
    for chunk in _chunks(windows, axes):
        rows = _matrix(responses[chunk], len(axes) + 1, 1)
        for number, tap in enumerate(np.ndindex(*taps)):
            pixels = windows[chunk][..., *tap, :]
            columns = filters[..., number * channels : (number + 1) * channels]
            pixels += (rows @ columns).reshape(pixels.shape)
    return image


def _correlate(image: Array, responses: Array, axes: Slidings) -> Array:
    rank, windows = len(axes) + 1, _windows(np.ascontiguousarray(image), axes)
    shape = (*windows.shape[: -2 * rank], math.prod(windows.shape[-rank:]), responses.shape[-1])
    result = np.zeros(shape, image.dtype)
    for chunk in _chunks(windows, axes):
        result += _patches(windows[chunk], axes).mT @ _matrix(responses[chunk], rank, 1)
    return result


# The parameter is a `Sliding` for each axis of pixels.
# fmt: off
# patches(a) @ b, as an image of responses.
convolve = Primitive("convolve", Family.ROUTINE, _convolve,
                     lambda g, b, param: spread(g, b.mT, param=param),
                     lambda g, a, param: correlate(a, g, param=param), dtypes=NUMBER)
# The image made by adding each row of a @ b to its patch.
spread = Primitive("spread", Family.ROUTINE, _spread,
                   lambda g, b, param: convolve(g, b.mT, param=param),
                   lambda g, a, param: correlate(g, a, param=param).mT, dtypes=NUMBER)
# patches(a).T @ b.
correlate = Primitive("correlate", Family.ROUTINE, _correlate,
                      lambda g, b, param: spread(b, g.mT, param=param),
                      lambda g, a, param: convolve(a, g, param=param), dtypes=NUMBER)
# fmt: on

# Which of a task's operands, counting its result as 0, are the image, filters and responses.
ROLES = {"convolve": (1, 2, 0), "spread": (0, 2, 1), "correlate": (1, 0, 2)}
