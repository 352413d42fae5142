"""`fastad.scipy.linalg` against SciPy and its finite differences, eagerly and replayed."""

import numpy as np
import pytest
import scipy.linalg

import fastad
from fastad import func
from fastad.scipy import linalg


def matrices(seed, *shape):
    """Either triangle is that of a definite matrix, and the two differ."""
    a = np.random.default_rng(seed).uniform(-1, 1, shape)
    return a + np.diag(np.arange(shape[-1]) + shape[-1])


def function_of(row, library):
    return eval(f"lambda a, b: ({row})", {"la": library, "np": np})


def flat(results):
    parts = results if isinstance(results, tuple) else (results,)
    return np.concatenate(
        [flat(part) if isinstance(part, tuple) else np.ravel(part) for part in parts]
    )


ROWS = [
    "la.cholesky(a), la.cholesky(b, lower=True), la.cho_factor(a), la.cho_factor(b, True)",
    "la.cho_solve(la.cho_factor(a), b), la.cho_solve((a, True), b[0])",
    "la.solve(a[::-1], b[0]), la.solve(a, b[:, :2], transposed=True), la.solve(a[0, 0], b[0, 0])",
    "la.solve(a, b, assume_a='pos'), la.solve(a, b, True, assume_a='sym')",
    "la.solve(a, b, assume_a='tridiagonal'), la.solve(a, b, assume_a='lower triangular')",
    "la.solve_triangular(a, b), la.solve_triangular(a, b[0], 'T', True, unit_diagonal=True)",
    "la.lu_factor(a[::-1]), la.lu_factor(a[::-1, :2]), la.lu_factor(a[1::-1])",
    "la.lu_solve(la.lu_factor(a[::-1]), b[0]), la.lu_solve(la.lu_factor(np.roll(a, 1, 0)), b, 1)",
    "la.inv(a), la.det(a / 8)",
    "la.eigh(a)[1] ** 2, la.eigh(b, lower=False)[0], la.eigvalsh(a, subset_by_index=[1, 2])",
    "la.eigh(a, b), la.eigh(a, b, type=2, lower=False), la.eigh(a / 8, b, type=3)",
    "la.eigh(a, eigvals_only=True, subset_by_value=(-1, 100)), la.eigh(a, driver='evd')",
    "la.expm(a / 20), la.expm(b.T - a), la.expm(-3 * a), la.expm(a[0, 0] / 4)",
    "la.block_diag(a, b[0], 2, [[1, b[0, 0]]])",
]


@pytest.mark.parametrize("row", ROWS)
def test_values_and_two_derivatives(row):
    a, b, da, db = (matrices(seed, 3, 3) for seed in range(4))

    def along(library):
        return lambda t, a, b: flat(function_of(row, library)(a + t * da, b + t * db))

    def total(t, a, b):
        return np.sum(np.sin(along(linalg)(t, a, b)))

    def derivatives(t, a, b):
        slope = fastad.grad(total)
        return along(linalg)(t, a, b), slope(t, a, b), fastad.grad(slope)(t, a, b)

    h = 1e-4
    low, middle, high = (np.sin(along(scipy.linalg)(t, a, b)).sum() for t in (-h, 0, h))
    compiled = fastad.compile(derivatives, strict=True)
    compiled(0.125, b, a)
    for values, slope, curvature in derivatives(0.0, a, b), compiled(0.0, a, b):
        np.testing.assert_allclose(values, along(scipy.linalg)(0, a, b), 1e-11, 1e-13)
        assert slope == pytest.approx((high - low) / (2 * h), 1e-5)
        assert curvature == pytest.approx((high - 2 * middle + low) / h**2, 1e-4)
    assert compiled.recordings == 1


def test_matrices_that_are_too_large_to_unroll():
    row = "la.lu_factor(a[::-1]), la.eigh(a), la.eigh(b, lower=False), la.solve(a, b)"
    row += ", la.expm(b - a), la.det(a / 16)"
    a, b = matrices(0, 12, 12), matrices(1, 12, 12)
    compiled = fastad.compile(function_of(row, linalg), strict=True)
    compiled(b, a)
    np.testing.assert_allclose(
        flat(compiled(a, b)), flat(function_of(row, scipy.linalg)(a, b)), 1e-9
    )
    assert compiled.recordings == 1


def traced(row, a, b):
    """Through tensors, which a transform makes of its arrays."""
    return fastad.compile(function_of(row, linalg))(a, b)


@pytest.mark.parametrize(
    "name", ["solve", "solve_triangular", "cholesky", "inv", "det", "expm", "eigvalsh"]
)
def test_each_matrix_of_a_batch(name):
    a, b = matrices(0, 2, 3, 3), matrices(1, 3, 3)[:, :2]
    row = f"la.{name}(a, b)" if "solve" in name else f"la.{name}(a)"
    expected = [function_of(row, scipy.linalg)(each, b) for each in a]
    np.testing.assert_allclose(traced(row, a, b), expected, 1e-11)
    np.testing.assert_allclose(
        fastad.vmap(function_of(row, linalg), (0, None))(a, b), expected, 1e-11
    )


@pytest.mark.parametrize("dtype", ["float32", "int16", "int64"])
def test_dtypes(dtype):
    row = "la.inv(a), la.solve(a, b), la.cholesky(a), la.det(a), la.expm(a), la.block_diag(a, b)"
    a, b = matrices(0, 3, 3).astype(dtype), np.ones(3, np.float32)
    for ours, theirs in zip(traced(row, a, b), function_of(row, scipy.linalg)(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize(
    "row",
    [
        *("la.cholesky(-a)", "la.cho_factor(a * np.nan)", "la.cholesky(a[:2])", "la.inv(a * 0)"),
        *("la.solve(a * 0, b)", "la.solve(a, b[:2])", "la.solve(a, b, assume_a='no')", "la.det(b)"),
        *("la.solve(a, b * np.inf)", "la.solve_triangular(a * 0, b)", "la.eigh(a, -a)"),
        *("la.eigh(a, subset_by_index=(1, 3))", "la.eigh(a, driver='gv')", "la.expm(b)"),
        *("la.cho_solve((a, True), b[:2])", "la.lu_solve(la.lu_factor(a), b[:2])"),
    ],
)
def test_errors_are_scipys(row):
    a, b = matrices(0, 3, 3), np.ones(3)
    with pytest.raises(ValueError) as theirs:
        function_of(row, scipy.linalg)(a, b)
    with pytest.raises(theirs.type) as ours:
        traced(row, a, b)
    assert ours.type is theirs.type


def test_a_replay_raises_and_warns():
    solve, b = fastad.compile(linalg.solve), np.ones(2)
    for _ in range(2):
        np.testing.assert_allclose(solve(np.eye(2), b), b)
    with pytest.raises(np.linalg.LinAlgError):
        solve(np.ones((2, 2)), b)
    with pytest.raises(ValueError, match="infs or NaNs"):
        solve(np.eye(2), b * np.nan)
    with pytest.warns(scipy.linalg.LinAlgWarning, match="ill-conditioned"):
        solve(np.array([[1, 1], [1, 1 + 3e-16]]), b)
    with pytest.warns(scipy.linalg.LinAlgWarning, match="exactly zero"):
        traced("la.lu_factor(a)", np.ones((2, 2)), b)


def test_one_tape_gives_the_exponential_at_every_norm():
    def both(a, direction):
        return func.jvp(linalg.expm, (a,), (direction,))

    compiled, direction = fastad.compile(both, strict=True), matrices(0, 2, 2)
    rates = np.array([[-1.0, 1.0], [0.3, -0.3]])
    for a in *(rates * scale for scale in (0, 1e-9, 1, 50, 1e5)), np.array([[1, 1e8], [0, -1]]):
        value, slope = compiled(a, direction)
        np.testing.assert_allclose(value, scipy.linalg.expm(a), 1e-10)
        np.testing.assert_allclose(slope, scipy.linalg.expm_frechet(a, direction)[1], 1e-6)
    assert np.isnan(compiled(rates * np.nan, direction)[0]).all()
    assert compiled.recordings == 1
