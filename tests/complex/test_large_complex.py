"""Sizes at which eager code and the compiler take other paths."""

import numpy as np
import pytest
import torch

import fastad

# fmt: off
PROGRAMS = {
    "abs": lambda t, z: z.abs(),
    "where": lambda t, z: t.where(z.real > 0, z, z.T * 1j),
    "angle": lambda t, z: z.angle() * z.sgn(),
    "sums": lambda t, z: z.sum(0) * z.mean(1) + z.cumsum(0)[7],
    "products": lambda t, z: z @ z.mH + t.outer(z[0], z[:, 1]) + z @ z[2],
    "slices": lambda t, z: z[1:] * z[:-1] + z[1:].flip(1).conj(),
    "lookups": lambda t, z: z[t.arange(5000) * 7 % 300] * z[0],
    "solve": lambda t, z: t.linalg.solve(z + 100 * t.eye(300), z),
}
# fmt: on


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_large_gradient_is_torchs(name, dtype):
    def gradient(t):
        return t.func.grad(lambda z: (PROGRAMS[name](t, z) - 1).abs().square().sum())

    first, z = np.random.default_rng(0).normal(size=(2, 300, 600)).view(complex).astype(dtype)
    expected = gradient(torch)(torch.tensor(z)).numpy()
    compiled = fastad.compile(gradient(fastad), strict=True)
    compiled(fastad.tensor(first))
    for function in gradient(fastad), compiled:
        error = np.linalg.norm(function(fastad.tensor(z)).numpy() - expected)
        assert error < 100 * np.finfo(dtype).eps * np.linalg.norm(expected)
    assert compiled.recordings == 1


def test_a_long_sum_down_columns_keeps_its_digits():
    z = fastad.full((1_000_000, 2), 0.1 + 0.3j)
    compiled = fastad.compile(lambda z: z.sum(0))
    for total in z.sum(0), compiled(z), compiled(z):
        np.testing.assert_allclose(total.numpy(), 1e5 + 3e5j, 1e-6)
