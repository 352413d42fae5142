"""The kernel of the FFT at each vector width, with its operands next to pages that fault."""

import numpy as np
import pytest
from fences import call
from kernel_checks import TARGETS, fenced_copy, kernel_of

from fastad.graph.primitives import fourier
from fastad.graph.tasks import Routine
from fastad.kernels.cpu.emit import emit


@pytest.mark.parametrize("target", ["128x16", "256x16", "512x32"])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 120, 1), "float64"), ((1, 21, 1), "float32"), ((2, 24, 19), "float32")],
)
def test_a_transform_is_numpys(shape, dtype, target):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    twiddles = fourier.twiddles(shape[1], real.dtype)
    arrays = [np.zeros(fourier.room_for(shape), dtype), real, imag, twiddles]
    task = Routine("fft_of_parts", None, tuple(each.shape for each in arrays), (real.dtype,) * 4)
    kernel = kernel_of(emit(task, TARGETS[target]), TARGETS[target])
    expected = np.fft.fft(real + 1j * imag, axis=1)
    for at_end in False, True:
        call(kernel, *(operands := [fenced_copy(each, at_end) for each in arrays]))
        x, y = operands[0][: 2 * real.size].reshape(2, *shape)
        np.testing.assert_allclose(x + 1j * y, expected, atol=200 * np.finfo(dtype).eps)
