"""A Fourier transform of any length, from those that a kernel can compute."""

import math

import numpy as np

from fastad.graph.passes.pairs.values import Complex, Real
from fastad.graph.primitives import basic as p
from fastad.graph.primitives import fourier as f


def transformed(z: Complex, transform: f.Transform) -> Complex:
    shape, axis = z.real.shape, transform.axis
    if 0 in shape:
        return z
    lines = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis:][1:])
    z = z.each(lambda x: x.reshaped(lines))
    z = _backwards(z) if transform.inverse else _forwards(z)
    return z.each(lambda x: x.reshaped(shape) * transform.scale)


def _backwards(z: Complex) -> Complex:
    """With the parts exchanged before and after, a transform turns the other way."""
    w = _forwards(Complex(z.imag, z.real))
    return Complex(w.imag, w.real)


def _forwards(z: Complex) -> Complex:
    """Along the middle one of three axes."""
    x, n, size = z.real, z.real.shape[1], math.prod(z.real.shape)
    if n == 1:
        return z
    if f.radices(n) is None:
        return _by_convolution(z)
    twiddles = x.writer.constant(f.twiddles(n, x.dtype))
    both = x.then(f.fft_of_parts, None, (f.room_for(x.shape),), z.imag, twiddles)
    return Complex(*(both.window((range(at, at + size),)).reshaped(x.shape) for at in (0, size)))


def _by_convolution(z: Complex) -> Complex:
    """Bluestein's method: `2jk = j**2 + k**2 - (k - j)**2`, so the sum is a convolution."""
    before, n, after = z.real.shape
    length = f.fast_length(2 * n - 1)
    window = range(before), range(n), range(after)

    def column(values: np.ndarray) -> Complex:
        parts = values.real, values.imag
        return Complex(*(z.real.writer.constant(x[:, None].astype(z.real.dtype)) for x in parts))

    def padded(x: Real) -> Real:
        shape = before, length, after
        return x.then(p.assemble, (shape, (window,), True), shape)

    chirp = f.roots_of_unity(np.arange(n) ** 2, 2 * n)
    taps = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _forwards((z * column(chirp)).each(padded)) * column(np.fft.fft(taps) / length)
    return _backwards(spectrum).each(lambda x: x.window(window)) * column(chirp)
