"""Complex linear algebra where it is hardest, and under SciPy's names."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import fastad
from fastad.scipy import linalg

rng = np.random.default_rng(0)


def draws(*shape):
    return rng.normal(size=(*shape, 2)) @ [1, 1j]


def cofactors(a):
    def cofactor(i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[cofactor(i, j) for j in range(len(a))] for i in range(len(a))])


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7])
def test_the_gradient_of_a_determinant_at_any_rank(n):
    kept = np.arange(n)
    product = draws(n, n - 1) @ draws(n - 1, n) / np.sqrt(2 * n)  # as large as the others
    matrices = np.array([
        draws(n, n), product, draws(n, n) * (kept != 0),
        draws(n, n) * (kept != n // 2)[:, None], draws(n, n) * (kept > 1), np.zeros((n, n)),
    ])  # fmt: skip
    both = fastad.value_and_grad(lambda a: (np.linalg.det(a) * (2 + 1j)).real.sum())
    compiled = fastad.compile(both, strict=True)
    compiled(draws(*matrices.shape))
    for value, gradient in both(matrices), compiled(matrices):
        assert_allclose(value, (np.linalg.det(matrices) * (2 + 1j)).real.sum(), 1e-12)
        assert_allclose(gradient, np.conj([cofactors(a) * (2 + 1j) for a in matrices]), 0, 1e-10)


@pytest.mark.parametrize("n", [3, 4])
def test_the_curvature_of_a_determinant(n):
    a, step = draws(n, n), draws(n, n)
    singular = a * (np.arange(n) != 1)
    curvature = fastad.grad(fastad.grad(lambda t, a: np.linalg.det(a + t * step).imag))

    def expected(a):
        times = np.linspace(-1, 1, n + 1)
        return 2 * np.polyfit(times, np.linalg.det(a + times[:, None, None] * step).imag, n)[-3]

    assert_allclose(curvature(0.0, a), expected(a), 1e-10)
    assert_allclose(curvature(0.0, singular), expected(singular) if n == 3 else np.nan, 1e-10)


@pytest.mark.parametrize(
    "text",
    [
        "s.solve(a, b), s.solve(a.real, b), s.inv(a), s.det(a), s.block_diag(a, b.real)",
        "[s.solve(h, b, low, assume_a=kind) for kind in ('sym', 'her', 'pos') for low in (0, 1)]",
        "[s.solve_triangular(a, b, trans, trans == 'T') for trans in 'NTC']",
        "s.cholesky(h), s.cholesky(h, True), s.cho_solve(s.cho_factor(h), b)",
        "s.eigvalsh(h), s.eigvalsh(h, lower=False), s.eigvalsh(h, h.T), s.eigvalsh(h, h.T, type=2)",
        "[abs(s.eigh(h, a @ a.conj().T, type=k)[1]) for k in (1, 2, 3)]",
    ],
)
def test_scipys_names(text):
    def results(s, a, b):
        h = a + (9 - 1j * a.imag) * np.eye(3)  # its two triangles disagree
        return list(eval(text, {"s": s, "a": a, "b": b, "h": h}))

    def loss(s, a, b):
        return sum(np.sum(abs(each + 1j) ** 2) for each in results(s, a, b))

    a, b, step = draws(3, 3), draws(3), draws(3, 3) * 1e-6
    found = results(linalg, *(fastad.tensor(each, requires_grad=True) for each in (a, b)))
    for ours, theirs in zip(found, results(scipy.linalg, a, b), strict=True):
        assert_allclose(ours.detach().numpy(), theirs, 1e-10, 1e-13, strict=True)
    slope = np.vdot(fastad.grad(lambda a: loss(linalg, a, b))(a), step).real
    change = loss(scipy.linalg, a + step, b) - loss(scipy.linalg, a - step, b)
    assert_allclose(2 * slope, change, 1e-5)
