"""Sparse matrices and their solvers, against SciPy's values and the dense derivatives."""

import copy
import pickle

import numba
import pytest
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator, MatrixRankWarning

import fastad
import fastad.numpy as np
from fastad import func
from fastad.scipy import sparse
from fastad.scipy.sparse.linalg import cg, spsolve

RNG = np.random.default_rng(0)
ROWS, COLUMNS = np.array([3, 0, 3, 1, 0, 3]), np.array([1, 2, 4, 0, 2, 0])  # one place twice
VALUES, X, Y = RNG.normal(size=6), RNG.normal(size=5), RNG.normal(size=4)
WIDE = RNG.normal(size=(5, 37))
PLAIN = scipy.sparse.random_array((4, 5), density=0.5, rng=RNG)
assert_close = np.testing.assert_allclose

EXPRESSIONS = """
A @ x; y @ A; A.T @ y; A @ WIDE; WIDE.T @ A.T; A.T @ WIDE[:4]; A.dot(x[::-1]); A @ np.arange(5)
(2 * A - A / x[0]) @ x; (-A * x) @ x; (y[:, None] * A) @ x; A * np.outer(y, x); A + np.outer(y, x)
A + PLAIN; PLAIN - A; A.T + A.T; A * PLAIN; A @ A.T; PLAIN.T @ A; sum([A, A]); A.tocsc(); A.copy()
A.sum(); A.sum(0); A.T.sum(-1); A.diagonal(2); A.diagonal(-3); A.astype(np.float32) @ np.float32(X)
s.csr_array(PLAIN) @ x; y @ s.coo_array(PLAIN); s.csr_array(PLAIN).T @ y; s.csc_array(PLAIN) * x[0]
(s.diags_array([1.0, 2.0], offsets=[0, 1], shape=(5, 5)) * 2 + scipy.sparse.eye_array(5)).T @ x
s.diags_array(x); s.diags_array([y, x, x[0]], offsets=[-1, 0, 2]); s.csr_array(np.outer(y, x))
s.diags_array([x[0], -2, x[1]], offsets=[-1, 0, 1], shape=(3, 5), format="csc", dtype=float)
s.csr_array((v, [4, 0, 0, 2, 1, 3], [0, 3, 3, 6])) @ x; s.csc_array((v, COLUMNS, [0, 2, 6]), (7, 2))
s.csr_array((v[:0], ([], [])), shape=(4, 5)) @ x + y; A @ WIDE[:, :0]
(B := A.T.tocoo()).data * x[B.row] * y[B.col]
"""


def evaluated(text, library):
    def function(v, x, y):
        matrix = library.csr_array((v, (ROWS, COLUMNS)), shape=(4, 5))
        result = eval(text, {**globals(), "s": library, "A": matrix, "v": v, "x": x, "y": y})
        return result.toarray() if hasattr(result, "toarray") else result

    return function


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_values_and_slopes_are_scipys(line):
    given, steps = (VALUES, X, Y), tuple(RNG.normal(size=size) for size in (6, 5, 4))
    texts = line.split("; ")

    def slopes(*given):
        return [func.jvp(evaluated(text, sparse), given, steps) for text in texts]

    for results in slopes(*given), fastad.compile(slopes, strict=True)(*given):
        for text, (value, slope) in zip(texts, results, strict=True):
            lower, middle, upper = (
                evaluated(text, scipy.sparse)(
                    *(x + h * d for x, d in zip(given, steps, strict=True))
                )
                for h in (-1e-4, 0, 1e-4)
            )
            is_single = middle.dtype == np.float32
            assert_close(value, middle, 1e-6 if is_single else 1e-13, 1e-14, strict=True)
            assert_close(slope, (upper - lower) / 2e-4, 1e-5, 5e-3 if is_single else 1e-7)


def cost(v, x, is_dense=False):
    matrix = sparse.coo_array((v, (ROWS, COLUMNS)), shape=(4, 5))
    matrix = matrix.toarray() if is_dense else matrix
    return np.sum(np.sin(matrix.T @ np.tanh(matrix @ x)))


def test_third_derivatives():
    third = func.jacrev(func.hessian(lambda z, is_dense: cost(z[:6], z[6:], is_dense)))
    z = np.concatenate([VALUES, X])
    for each in third, fastad.compile(third, strict=True):
        assert_close(each(z, False), third(z, True), atol=1e-12)


@pytest.mark.parametrize("dims", [(0, None), (None, 0), (0, 0)])
def test_vmap(dims):
    given = [
        x if d is None else np.stack([x, 2 * x, -x]) for x, d in zip((VALUES, X), dims, strict=True)
    ]
    mapped = func.vmap(fastad.grad(cost, (0, 1)), (*dims, None))
    for each in mapped, fastad.compile(mapped, strict=True):
        for ours, dense in zip(each(*given, False), mapped(*given, True), strict=True):
            assert_close(ours, dense, atol=1e-13)


def test_a_product_that_threads_divide():
    plain = scipy.sparse.random_array((999, 700), density=0.06, format="csr", rng=RNG)
    x, y = RNG.normal(size=700), RNG.normal(size=999)

    def form(v):
        return y @ (sparse.csr_array((v, plain.indices, plain.indptr), plain.shape) @ x)

    value, gradient = fastad.compile(fastad.value_and_grad(form))(plain.data)
    assert_close(value, y @ plain @ x)
    assert_close(gradient, y[plain.tocoo().row] * x[plain.indices])


def test_in_a_loop_and_natively():
    def last(v, is_dense=False):
        matrix = sparse.diags_array([v[:5], v[2:]], offsets=[0, 1])
        matrix = matrix.toarray() if is_dense else matrix
        return fastad.scan(lambda x, _: (np.tanh(matrix @ x), None), X, length=9)[0].sum()

    gradient = fastad.compile(fastad.grad(last), strict=True)
    native = gradient.native(VALUES)
    assert_close(numba.njit(lambda v: native(v))(2 * VALUES), fastad.grad(last)(2 * VALUES, True))
    assert "unrolled" not in gradient.explain()


def test_a_matrix_goes_in_and_out_of_transforms():
    build = fastad.compile(lambda v: sparse.diags_array(v * 2), strict=True)
    apply = fastad.compile(lambda matrix, x: matrix @ x, strict=True)
    for scale in 1.0, 2.0:
        matrix = build(scale * X)
        assert isinstance(matrix, scipy.sparse.csr_array)
        assert_close(matrix.diagonal(), 2 * scale * X)
        values = fastad.tensor(scale * X, requires_grad=True)
        apply(build(values), fastad.tensor(X)).sum().backward()
        assert_close(values.grad, 2 * X)
        assert_close(apply(build(values), fastad.tensor(X)).detach(), 2 * scale * X * X)
    assert (build.recordings, apply.recordings) == (2, 1)
    rows = func.vmap(apply, (None, 0))(build(values), fastad.eye(5))
    assert_close(rows.detach(), np.diag(4 * X))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_a_replay_follows_a_matrix_that_changes(format):
    matrix = sparse.diags_array([X, Y], offsets=[0, 1], format=format)
    gradient = fastad.compile(fastad.grad(lambda x: np.sum(matrix @ x)))
    for change in "data *= 2", "data *= 2", "data = m.data + 1", "resize(4, 5)", "data[0] = 7":
        assert_close(gradient(X), matrix.sum(0))
        exec(f"m.{change}", {"m": matrix})
        assert_close(gradient(X), matrix.sum(0))


def test_without_tensors_a_matrix_is_scipys():
    matrix = sparse.csr_array(PLAIN)
    assert isinstance(matrix, scipy.sparse.csr_array) and isinstance(PLAIN, sparse.coo_array)
    assert type(matrix @ X) is np.ndarray and not isinstance(PLAIN, sparse.csr_array)
    for twin in pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix), matrix[:, :].tocoo():
        assert_close(fastad.grad(lambda x, twin=twin: (twin @ x).sum())(X), PLAIN.sum(0))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("PLAIN @ x", RuntimeError, r"fastad\.scipy\.sparse\.csr_array\(S\)"),
        ("y @ PLAIN", RuntimeError, r"fastad\.scipy\.sparse\.csr_array\(S\)"),
        ("y.detach() @ PLAIN", TypeError, r"fastad\.scipy\.sparse\.csr_array\(S\)"),
        ("fastad.grad(lambda m: m.sum())(A)", TypeError, "pass its `.data`"),
        ("s.csr_array(1j * PLAIN) @ x", NotImplementedError, "complex sparse matrix"),
        ("A @ y", ValueError, "dimension mismatch"),
        ("A + A.T", ValueError, "inconsistent shapes"),
        ("A + 1", NotImplementedError, "adding a scalar"),
        ("A[0]", NotImplementedError, "no indexing"),
        ("s.csr_array((v, (ROWS, COLUMNS)), shape=(3, 5))", ValueError, "exceeds"),
        ("s.csr_array((v, ROWS + 2, [0, 6]), shape=(1, 5))", ValueError, "out of range"),
        ("s.diags_array([x, y[:2]], offsets=[0, 1])", ValueError, "Diagonal length"),
        ("spsolve(A, y)", ValueError, "must be square"),
        ("spsolve(A @ A.T, x)", ValueError, "dimension mismatch"),
        ("cg(A @ A.T, x)", ValueError, "incompatible"),
        ("cg(A @ A.T, y, atol=-1)", ValueError, "atol"),
    ],
)
def test_misuse_is_named(text, error, message):
    with pytest.raises(error, match=message):
        func.jacrev(evaluated(text, sparse), (0, 1, 2))(VALUES, X, Y)


def stiffness(k, skew=0.0):
    return sparse.diags_array([-k[1:-1], k[:-1] + k[1:], (skew - 1) * k[1:-1]], offsets=[-1, 0, 1])


def by_operator(matrix, b):
    return cg(LinearOperator(matrix.shape, lambda x: matrix @ x, dtype=float), b, rtol=1e-13)[0]


def preconditioned(matrix, b):
    return cg(matrix, b, "Mb", rtol=0, atol=1e-13, M=sparse.diags_array(1 / matrix.diagonal()))[0]


SOLVERS = {
    "spsolve": (spsolve, 0.3),
    "spsolve of columns": (
        lambda matrix, b: spsolve(matrix.tocsc(), np.outer(b, [1, 2]))[:, 0],
        0.3,
    ),
    "cg": (lambda matrix, b: cg(matrix, b, rtol=1e-13)[0], 0),
    "cg of a dense matrix": (lambda matrix, b: cg(matrix.toarray(), b, b, rtol=1e-13)[0], 0),
    "cg of an operator": (by_operator, 0),
    "preconditioned cg": (preconditioned, 0),
}
K = RNG.uniform(1, 2, 5)


def compliance(k, solve, skew):
    return np.sum(np.sin(solve(stiffness(k, skew), k[1:] * Y)))


def densely(matrix, b):
    return np.linalg.solve(matrix.toarray(), b)


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solve_has_the_dense_derivatives(name):
    solve, skew = SOLVERS[name]
    both = fastad.compile(fastad.value_and_grad(compliance), strict=True)
    for k in K, K**2:
        expected = fastad.value_and_grad(compliance)(k, densely, skew)
        assert_close(np.hstack(both(k, solve, skew)), np.hstack(expected), 1e-9)
    assert both.recordings == 1 and "unrolled" not in both.explain()
    third = func.jacrev(func.hessian(compliance))
    assert_close(third(K, solve, skew), third(K, densely, skew), 1e-7, 1e-10)


@pytest.mark.parametrize("name", ["spsolve", "cg of an operator"])
def test_a_batch_of_hessians_is_replayed(name):
    hessians, ks = func.vmap(func.hessian(compliance), (0, None, None)), np.stack([K, K**2])
    compiled = fastad.compile(hessians, strict=True)
    for each in ks, ks + 1:
        assert_close(
            compiled(each, *SOLVERS[name]), hessians(each, densely, SOLVERS[name][1]), 1e-8
        )
    assert compiled.recordings == 1


@pytest.mark.parametrize("options", [{}, {"maxiter": 2}, {"maxiter": 4}, {"atol": 0.5}, {"x0": Y}])
def test_cg_stops_where_scipys_does(options):
    solve = fastad.compile(lambda k, b: cg(stiffness(k), b, **options), strict=True)
    for b in Y, 0 * Y, Y * np.nan:
        (x, info), expected = solve(K, b), scipy.sparse.linalg.cg(stiffness(K), b, **options)
        assert_close(x, expected[0], 1e-10)
        assert info == expected[1]
    assert solve.recordings == 1


def test_a_cg_that_fails_has_no_finite_gradient_even_natively():
    def total(k, b):
        x, info = cg(stiffness(k), b, maxiter=2)
        return x.sum(), info

    native = fastad.compile(fastad.grad(total, has_aux=True)).native(K, Y)
    gradient, info = native(K, Y)
    assert info == 2 and np.isnan(gradient).all()
    gradient, info = native(K, np.linalg.eigh(stiffness(K).toarray())[1][:, 0].copy())
    assert info == 0 and np.isfinite(gradient).all()


def test_an_operator_that_has_changed_by_the_backward_pass_is_noticed():
    def twice(b):
        for scale in 1.0, 2.0:
            b, _ = cg(LinearOperator((4, 4), lambda x: scale * x, dtype=float), b)  # noqa: B023
        return b.sum()

    with pytest.raises(RuntimeError, match="now uses other values"):
        fastad.grad(twice)(Y)


def test_operators_may_be_written_in_numpy():
    plain = stiffness(K).tocsc()
    inverse = LinearOperator((4, 4), scipy.sparse.linalg.splu(plain).solve)
    by_preconditioner = fastad.grad(lambda b: cg(plain, b, M=inverse)[0].sum())
    assert_close(by_preconditioner(Y), inverse @ np.ones(4))
    assert_close(fastad.grad(lambda b: cg(inverse, b)[0].sum())(Y), plain.sum(0), atol=1e-12)


@pytest.mark.filterwarnings("ignore::fastad.ReplayWarning")
def test_a_later_backward_pass_finds_what_an_operator_captures():
    def total(w):
        return cg(LinearOperator((4, 4), lambda x: w * x, dtype=float), np.ones(4))[0].sum()

    for function in total, *[fastad.compile(total)] * 2:
        w = fastad.tensor(RNG.uniform(1, 2, 4), requires_grad=True)
        function(w).backward()
        assert_close(w.grad, -(w.detach() ** -2), 1e-4)


def test_cg_calls_back_in_each_step():
    ours, theirs = [], []
    cg(stiffness(K), fastad.tensor(Y), callback=ours.append)
    cg(stiffness(K), Y, callback=lambda x: theirs.append(x.copy()))
    assert_close(np.stack(ours), theirs)


def test_a_singular_matrix_warns_in_a_replay_too():
    solve = fastad.compile(lambda k: spsolve(stiffness(k), Y), strict=True)
    assert_close(solve(K), scipy.sparse.linalg.spsolve(stiffness(K).tocsr(), Y))
    for _ in range(2):
        with pytest.warns(MatrixRankWarning):
            assert np.isnan(solve(np.array([0.0, 1, 1, 1, 0]))).all()
    assert solve.recordings == 1
