"""Matrices of every size that has a kernel of its own, and matrices that are degenerate."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from operations import assert_same, differentiable, leaves
from table.linalg import conditioned

import fastad
from fastad import linalg

either_way = pytest.mark.parametrize("replay", [False, True], ids=["eager", "replayed"])


def drawn(shape, dtype="float64", seed=0, definite=False):
    return conditioned(shape, definite)(np.random.default_rng(seed), dtype)


def derivatives(t, function, order=1):
    """The results, then the gradients of their sum, then those of the gradients' sines."""

    def run(*inputs):
        orders = [leaves(function(t, *inputs))]
        for step in range(order):
            total = sum((y.sin() if step else y).sum() for y in differentiable(orders[-1]))
            orders.append(t.autograd.grad(total, inputs, create_graph=True))
        return [leaf.detach() for leaf in leaves(orders)]

    return run


def tensors(t, arrays):
    return [t.tensor(array, requires_grad=True) for array in arrays]


def ours(function, arrays, replay, order=1):
    """A replay is of a tape that was recorded on identity matrices."""
    run = derivatives(fastad, function, order)
    if not replay:
        return run(*tensors(fastad, arrays))
    run = fastad.compile(run, strict=True)
    run(*tensors(fastad, [np.zeros_like(a) + np.eye(*a.shape[-2:], dtype=a.dtype) for a in arrays]))
    results = run(*tensors(fastad, arrays))
    assert run.recordings == 1
    return results


def assert_as_torch(function, arrays, replay, order=1):
    expected = derivatives(torch, function, order)(*tensors(torch, arrays))
    assert_same(ours(function, arrays, replay, order), expected, arrays[0].dtype.name)


def systems(t, a, definite, b):
    return (
        t.linalg.solve(a, b),
        t.linalg.slogdet(a),
        t.det(a),
        t.linalg.cholesky(definite),
        t.linalg.solve_triangular(definite, b, upper=True),
        t.linalg.solve_triangular(definite, b, upper=False, unitriangular=True),
    )


@either_way
@pytest.mark.parametrize(
    ("batch", "n", "width", "dtype"),
    [
        ((), 0, 2, "float64"),
        ((0,), 3, 2, "float64"),
        ((2,), 1, 1, "float32"),
        ((3,), 5, 19, "float64"),
        ((), 10, 1, "float32"),
        ((2,), 11, 1, "float64"),
        ((2,), 13, 18, "float32"),
        ((), 70, 3, "float64"),
    ],
)
def test_systems_in_registers_and_through_lapack(batch, n, width, dtype, replay):
    a, definite = (drawn((*batch, n, n), dtype, definite=flag) for flag in (False, True))
    assert_as_torch(systems, [a, definite, drawn((*batch, n, width), dtype)], replay)


def decompositions(t, a):
    (u, s, vh), (w, v) = t.linalg.svd(a), t.linalg.eigh(a @ a.mT)
    k = s.shape[-1]
    return s, u[..., :k] @ vh[..., :k, :], w, v @ v.mT, t.linalg.qr(a, "complete")


@either_way
@pytest.mark.parametrize("shape", [(1, 1), (2, 45, 33), (3, 70), (0, 3), (3, 0), (0, 2, 2)])
def test_decompositions_of_any_shape(shape, replay):
    assert_as_torch(decompositions, [drawn(shape)], replay, order=0)


def test_systems_under_vmap_share_an_unmapped_matrix():
    a, definite, b = drawn((2, 4, 4)), drawn((4, 4), definite=True), drawn((2, 4, 3))
    mapped = fastad.vmap(lambda a, b: systems(fastad, a, fastad.tensor(definite), b))
    expected = systems(torch, *map(torch.tensor, (a, np.stack([definite] * 2), b)))
    assert_same(mapped(fastad.tensor(a), fastad.tensor(b)), expected)
    with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
        mapped(fastad.tensor(a * [[[1]], [[0]]]), fastad.tensor(b))


def test_derivatives_reuse_one_factorisation():
    def function(t, a):
        return t.linalg.solve(a, a[0]), t.inverse(a), t.det(a), t.logdet(a)

    compiled = fastad.compile(derivatives(fastad, function, order=2), strict=True)
    compiled(*tensors(fastad, [drawn((4, 4), definite=True)]))
    calls = [line for line in compiled.explain().splitlines() if " lu" in line]
    assert len(calls) == 1


def cofactors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[(-1) ** (i + j) * minor(i, j) for j in range(len(a))] for i in range(len(a))])


def singular_matrices(n):
    a = drawn((n, n))
    first, middle, twins = a.copy(), a.copy(), a.copy()
    first[:, 0], middle[n // 2], twins[-1] = 0, 0, twins[0]
    scaled = np.diag([1e10, *[1e-10] * (n - 2), 0])
    return np.stack([first, middle, twins, scaled, np.eye(n, k=1), a * 0, a * 0 + 1, a])


@either_way
@pytest.mark.parametrize("n", [2, 3, 4, 11])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(n, replay):
    matrices = singular_matrices(n)
    assert_same(
        ours(lambda t, a: t.det(a), [matrices], replay),
        [np.linalg.det(matrices), np.stack(list(map(cofactors, matrices)))],
    )


def test_second_derivatives_of_a_singular_determinant_are_right_or_nan():
    a = singular_matrices(3)[0]
    step = 1e-6 * np.cos(cofactors(a))
    *_, second = ours(lambda t, a: t.det(a), [a], False, order=2)
    np.testing.assert_allclose(second, (cofactors(a + step) - cofactors(a - step)) / 2e-6, 0, 1e-8)
    *_, second = ours(lambda t, a: t.det(a), [singular_matrices(4)[0]], False, order=2)
    assert second.isnan().all()


@either_way
def test_logarithms_of_determinants_that_are_zero_negative_or_huge(replay):
    matrices = np.stack([np.diag(each) for each in ([0, 1.0], [-1, 2.0], [1e200, 1e200])])
    assert_as_torch(lambda t, a: (t.slogdet(a), t.logdet(a), t.det(a)), [matrices], replay, 0)


@pytest.mark.parametrize("n", [3, 12])
@pytest.mark.parametrize(
    ("function", "spoiled", "message"),
    [
        (linalg.inv, 0, "singular"),
        (lambda a: linalg.solve(a, a), 0, "singular"),
        (linalg.cholesky, 0, "not positive-definite.*order 2"),
        (linalg.cholesky, -1, "not positive-definite.*order 2"),
        (linalg.cholesky, np.nan, "not positive-definite.*order 2"),
        (linalg.eigh, np.nan, "non-finite"),
        (linalg.svdvals, np.inf, "non-finite"),
    ],
)
def test_a_bad_matrix_raises_in_replay_too(function, spoiled, message, n, capfd):
    good = np.stack([np.eye(n)] * 3)
    bad = good.copy()
    bad[2, 1, 1] = spoiled
    compiled = fastad.compile(function, strict=True)
    compiled(good)
    for run in (function, compiled):
        with pytest.raises(linalg.LinAlgError, match=f"Batch element 2.*{message}"):
            run(bad)
    compiled(good)
    assert (compiled.recordings, *capfd.readouterr()) == (1, "", "")


@either_way
@pytest.mark.parametrize("n", [3, 12])
def test_nan_spreads_through_its_own_matrix_only(n, replay):
    matrices = drawn((4, n, n))
    matrices[0, 0, 0] = matrices[1, -1, 0] = matrices[2, 0, -1] = np.nan

    def function(t, a):
        corners = t.linalg.qr(a).R[:, -1, -1]
        return t.det(a), t.logdet(a @ a), t.linalg.solve(a, a[3, 0]).sum(-1), corners

    assert_as_torch(function, [matrices], replay, order=0)


@either_way
@pytest.mark.parametrize("n", [3, 12])
def test_cholesky_ex_reports_the_first_bad_minor(n, replay):
    matrices = drawn((3, n, n), definite=True)
    matrices[0, 0, 0] = matrices[2, -1, -1] = -1
    factor, info = ours(lambda t, a: t.linalg.cholesky_ex(a), [matrices], replay, order=0)
    expected = torch.linalg.cholesky_ex(torch.tensor(matrices))
    assert_same(
        [info, factor[1], factor[2, :-1]], [expected.info, expected.L[1], expected.L[2, :-1]]
    )
    assert factor[0].isnan().all()


@either_way
def test_repeated_values_spoil_no_gradient_that_exists(replay):
    def function(t, a):
        return t.linalg.eigvalsh(a), t.linalg.svdvals(a[:2]), t.linalg.pinv(a[:, :2])

    assert_as_torch(function, [2 * np.eye(3)], replay)


def test_the_pseudoinverse_of_a_symmetric_matrix():
    assert_as_torch(lambda t, a: t.linalg.pinv(a @ a.mT, hermitian=True), [drawn((4, 2))], False)
    assert_as_torch(lambda t, a: t.linalg.pinv(a, hermitian=True), [np.eye(3) + 1], False)


def test_the_pseudoinverse_at_a_low_rank():
    assert_as_torch(lambda t, a, b: t.linalg.pinv(a @ b), [drawn((4, 2)), drawn((2, 5))], False, 2)


def test_least_squares_at_a_low_rank():
    a = drawn((6, 3)) * [1, 1, 1e-20]
    assert_as_torch(
        lambda t, a, b: t.linalg.lstsq(a, b, -1, driver="gelsd"), [a, a[:, 0]], False, 0
    )


def test_least_squares_with_residuals():
    def function(t, a, b):
        return t.linalg.lstsq(a, b, driver="gelss")

    assert_as_torch(function, [drawn((6, 3)), drawn((6, 2), seed=1)], False)


@either_way
@pytest.mark.parametrize("order", [0, 0.5, 1, 1.5, 2, 3, -1, np.inf, -np.inf])
def test_norms_at_zeros_ties_and_extremes(order, replay):
    def function(t, x):
        return t.linalg.vector_norm(x, order, 1) + x[:, 0] * 0

    x = np.array([[0, 0, 0], [0, 3, -4], [2, -2, 2], [1, np.inf, 2], [1, np.nan, 2], [1e90] * 3])
    values, gradient = ours(function, [x], replay)
    expected = derivatives(torch, function)(*tensors(torch, [x]))
    assert_same([values, gradient[:3]], [expected[0], expected[1][:3].nan_to_num()])


def test_second_derivatives_of_a_norm_are_zero_at_zero():
    for order in (1.5, 2, 3):
        results = ours(lambda t, x, order=order: x.norm(order), [np.zeros(3)], False, order=2)
        assert not any(result.any() for result in results)


def test_distances_and_their_gradients_between_equal_points():
    points = drawn((2, 4, 3))
    assert_as_torch(lambda t, x: [t.cdist(x, x[0], p) for p in (1, 2, 3)], [points], True)


def test_orders_and_weights_stay_live():
    def function(t, x, number):
        return x.norm(number + 3), t.addmm(x / (x > 0), x, x, beta=number, alpha=number + 1)

    compiled, x = fastad.compile(lambda *args: function(fastad, *args), strict=True), drawn((3, 3))
    for number in (0.5, 0.0, 1.5):
        assert_same(compiled(x, number), function(torch, torch.tensor(x), number))
    assert compiled.recordings == 1


def test_a_chain_is_contracted_from_its_narrow_end():
    tape = fastad.record(lambda a, v: fastad.einsum("ij,jk,k", a, a, v), np.eye(9), np.ones(9))
    products = [row for row in str(tape).splitlines() if "matmul" in row]
    assert len(products) == 2
    assert not any("9, 9" in row for row in products)


@pytest.mark.parametrize(
    "source",
    [
        *("t.einsum('ij,jk', x, x)", "t.einsum('i', x)", "t.einsum('ii', x)", "t.einsum('i.', x)"),
        *("t.einsum('ij->k', x)", "t.einsum('ij->ii', x)", "t.einsum('ij,j', x)", "t.einsum('i')"),
        *("t.einsum(x, [0, 52])", "t.tensordot(x, x, 1)", "t.tensordot(x, x, 3)", "x.inner(x.T)"),
        *("t.tensordot(x, x, ([0, 0], [0, 1]))", "t.linalg.multi_dot([x, x])", "x.cross(x, 0)"),
        *("t.addmm(x, x, x.T)", "t.addmm(a.double(), a, a)", "t.cdist(x, a)", "t.cdist(x, x, -1)"),
        *("x.long().norm()", "x.double().norm(dtype=t.float32)", "x[:0].norm(-1)", "x.norm('no')"),
        *("t.linalg.norm(x, 3)", "t.linalg.norm(x[None], 2)", "t.linalg.norm(x[0], 'fro')"),
        *(
            "x.det()",
            "a.long().inverse()",
            "t.linalg.solve(a, x.T)",
            "t.linalg.solve(a, a.double())",
        ),
        *("t.linalg.cholesky(x[0])", "t.linalg.eigh(a, 'X')", "t.linalg.qr(x, 'full')"),
        *("t.linalg.solve(a, a[0], left=False)", "t.cholesky_solve(a[0], a)"),
    ],
)
def test_bad_arguments_raise_what_torch_does(source):
    def error(t):
        with pytest.raises((RuntimeError, ValueError)) as raised:
            eval(source, {"t": t, "x": t.ones(2, 3), "a": t.eye(2)})
        return isinstance(raised.value, ValueError)

    assert error(fastad) == error(torch)


def test_threads_replay_lapack_at_once():
    compiled = fastad.compile(lambda a: (linalg.inv(a), linalg.svdvals(a)), strict=True)
    matrices = [drawn((20, 20), seed=seed) * (1 + seed) for seed in range(40)]
    compiled(matrices[0])
    with ThreadPoolExecutor(4) as pool:
        for a, results in zip(matrices, pool.map(compiled, matrices), strict=True):
            assert_same(results, [np.linalg.inv(a), np.linalg.svdvals(a)])
    assert compiled.recordings == 1


REPLAY_THEN_FORK = """
import os, sys, numpy as np, fastad
assert "scipy.linalg" not in sys.modules
inverse, a = fastad.compile(fastad.inverse, strict=True), np.eye(120) + 1
def works(): return np.allclose(inverse(a) @ a, np.eye(120)) and inverse.recordings == 1
assert works() and works()
if os.fork() == 0:
    os._exit(0 if works() else 1)
assert os.wait()[1] == 0 and works()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_cached_kernel_finds_lapack_in_another_process_and_after_a_fork():
    compiled = fastad.compile(fastad.inverse, strict=True)
    compiled(np.eye(120)), compiled(np.eye(120))
    subprocess.run([sys.executable, "-c", REPLAY_THEN_FORK], check=True, timeout=200)
