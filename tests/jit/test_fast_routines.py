"""Operations for which a replay takes a quicker way than eager, or than a full sort."""

import numpy as np
import pytest

import fastad
from fastad import linalg


def twice(function, *arguments):
    """The compiled function, and the results of a replay."""
    compiled = fastad.compile(function, strict=True)
    compiled(*(each[::-1].copy() for each in arguments))
    results = compiled(*arguments)
    assert compiled.recordings == 1
    return compiled, results


def matrices():
    a = np.random.default_rng(0).standard_normal((20, 3, 3))
    a[0], a[1], a[2] = np.eye(3), 1, 0
    return a + a.mT


@pytest.mark.parametrize(
    "values",
    [
        lambda a: linalg.eigh(a)[0],
        lambda a: fastad.func.vmap(linalg.svdvals)(a[:, :2]),
        lambda a: linalg.pinv(a)[:, 0],
    ],
)
def test_values_alone_need_no_lapack_and_keep_their_gradient(values):
    both = fastad.value_and_grad(lambda a: (values(a).sin().cumsum(-1) ** 2).sum())
    compiled, results = twice(both, matrices())
    assert "by_rotations" in compiled.explain()
    for found, wanted in zip(results, both(matrices()), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-10, 1e-10)


def test_second_derivatives_of_values_do_not_depend_on_signs():
    slope = fastad.grad(lambda a: (linalg.eigvalsh(a)[:, 0] * linalg.svdvals(a)[:, 1]).sum())
    curve = fastad.grad(lambda a: (slope(a).cumsum(-1) ** 2).sum())
    compiled, found = twice(curve, matrices()[3:])
    assert "by_rotations" in compiled.explain()
    np.testing.assert_allclose(found, curve(matrices()[3:]), 1e-8, 1e-8)


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_vectors_keep_numpys_signs(name):
    decompose, a = getattr(linalg, name), matrices()[3:]
    compiled, parts = twice(lambda a: tuple(decompose(a)), a)
    assert "by_rotations" not in compiled.explain()
    for found, wanted in zip(parts, getattr(np.linalg, name)(a), strict=True):
        np.testing.assert_allclose(found, wanted, 0, 1e-12)
    # Here only the backward pass reads them.
    slope = fastad.grad(lambda w, a: (w * decompose(a)[-1]).sum())
    np.testing.assert_allclose(twice(slope, a, a)[1], parts[-1], 0, 1e-12)


@pytest.mark.parametrize(("dtype", "axis"), [("float32", 0), ("float16", 1), ("int8", 1)])
def test_selections_agree_with_the_stable_sort(dtype, axis):
    x = np.random.default_rng(0).integers(-20, 20, (3, 201)).astype(dtype)
    if dtype != "int8":
        x[1, ::7] = np.nan
    rising, numbers = x.argsort(1, stable=True), (x == x).sum(1)
    falling = 200 - x[:, ::-1].argsort(1, stable=True)[:, ::-1]

    def positions(x):
        x = x if axis else x.T.contiguous()
        tops = (fastad.topk(x, 9, axis, each).indices.movedim(axis, 1) for each in (True, False))
        middles = fastad.median(x, axis), fastad.nanmedian(x, axis), fastad.kthvalue(x, 190, axis)
        return *tops, *(each.indices for each in middles)

    ranks = np.where(numbers < 201, numbers, 100), (numbers - 1) // 2, 189
    wanted = falling[:, :9], rising[:, :9], *(rising[range(3), each] for each in ranks)
    compiled, replayed = twice(lambda x: positions(fastad.as_tensor(x)), x)
    assert "argsort of [3, 201]" not in compiled.explain()
    for results in replayed, positions(fastad.tensor(x)):
        for found, expected in zip(results, wanted, strict=True):
            np.testing.assert_array_equal(found, expected)


def test_quantiles_of_long_rows():
    x = np.random.default_rng(0).standard_normal((3, 300))
    x[1, 5] = np.nan

    def quantiles(x):
        return (
            np.median(x, 1),
            np.nanmedian(x, 1),
            np.quantile(x, [0.1, 0.75], 1),
            np.nanquantile(x, 0.3, 1),
        )

    compiled, results = twice(quantiles, x)
    assert "argsort" not in compiled.explain()
    for found, wanted in zip(results, quantiles(x), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-14)


def test_a_scan_reads_a_repeated_value_where_it_lies():
    t = np.linspace(-1, 1, 11)
    compiled, powers = twice(
        lambda t: fastad.cumprod(fastad.as_tensor(t)[:, None].expand(-1, 20), 1), t
    )
    assert "cumprod of [11, 1]" in compiled.explain()
    np.testing.assert_allclose(powers, t[:, None] ** np.arange(1, 21), 1e-14)


@pytest.mark.parametrize("shape", [(19, 600, 410), (70, 130, 1024)])
def test_few_rows_times_a_large_matrix_at_several_sizes(shape):
    (m, k, n), rng = shape, np.random.default_rng(0)
    product = fastad.compile(lambda a, b: a @ b, strict=True)
    for more in range(3):
        a, b = (rng.integers(-9, 9, each) * 1.0 for each in [(m + more, k), (k, n + more)])
        product(a, b)
        np.testing.assert_array_equal(product(a, b), a @ b)
