"""Complex tensors on the GPU, or on Numba's simulator of one, give what they do on the CPU."""

import pytest
from complex_checks import assert_close, complex_inputs, with_derivatives

import fastad

ROWS = [
    "(x.T * column[:, 0].conj() / (x.T + 2j)).exp().sum(0), x.abs(), x == y, x.to(t.complex64)",
    "small @ y.mH, t.where(mask, x, 1j), x[:, i % 2], t.cat([x, y])",
    "z = x.clone(); z.imag[0] = v.real; z[:, 1] = 2j; z, t.view_as_real(z).sum(0)",
    "t.fft.fft2(small), t.linalg.eigvalsh(definite), t.det(regular)",
]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("row", ROWS)
def test_values_and_gradients(row, is_compiled):
    function, inputs = with_derivatives(row, fastad, 1), complex_inputs(row, fastad)
    expected = function(*inputs)
    moved = [each.detach().cuda().requires_grad_(each.requires_grad) for each in inputs]
    if is_compiled:
        function = fastad.compile(function, strict=True)
        function(*moved)
    found = function(*moved)
    assert all(each.is_cuda for each in found)
    assert_close([each.cpu() for each in found], expected)


def test_only_the_transform_goes_through_the_cpu():
    compiled = fastad.compile(lambda z: fastad.fft.fft((z @ z).exp()), strict=True)
    compiled(fastad.ones(2, 2, dtype=fastad.complex64, device="cuda"))
    (line,) = (line for line in compiled.explain().splitlines() if "CPU" in line)
    assert "fft" in line
