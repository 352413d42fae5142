"""Sparse Jacobians and Hessians equal the dense ones, and have the patterns that they should."""

import pickle
from dataclasses import dataclass

import pytest
import scipy.optimize
import scipy.sparse

import fastad
import fastad.numpy as np
from fastad import func
from fastad.jit.sparsity.colouring import count, for_hessian, for_jacobian
from fastad.nn import functional as F
from fastad.scipy import sparse

N = 6
RNG = np.random.default_rng(0)
X, OTHER = RNG.uniform(0.5, 1.5, (2, N))
BAND = scipy.sparse.diags_array([1.0, 3.0], offsets=[0, 2], shape=(N, N)).tocsr()
INDEX = np.array([4, 0, 4, 2])


def assert_is(matrix, dense):
    assert type(matrix) is scipy.sparse.csr_array
    matrix.check_format()
    assert matrix.has_canonical_format
    np.testing.assert_allclose(matrix.toarray(), np.reshape(dense, matrix.shape), 1e-11, 1e-12)


def pattern(matrix):
    return matrix.indptr.tolist(), matrix.indices.tolist()


def written(x):
    y = x.copy()
    y[1:3] = x[4:] ** 2
    y[[0, 5]] = x[2]
    return y


def recurrence(x, reverse=False):
    return fastad.scan(lambda c, v: (np.sin(c) * v, c * v), x[0], x[1:], reverse=reverse)[1]


def delayed(x):
    return fastad.scan(lambda c, v: ((c[1], v * v), c[0] * v), (1.0, 1.0), x)[1]


def counted(x):
    return fastad.scan(lambda i, _: (i + 2, x[i] * x[i + 1]), 0, length=3)[1]


def nested(x):
    def row(_, values):
        return None, fastad.scan(lambda c, v: (c * v, c * v), 1.0, values)[1]

    return fastad.scan(row, None, x.reshape(2, 3))[1]


def roots(x):
    return fastad.while_loop(
        lambda y: np.max(abs(y * y - x)) > 1e-13, lambda y: ((y + x / y) / 2,), (x,)
    )[0]


def wide_carry(x):
    carry, ys = fastad.scan(lambda c, v: (np.roll(c, 1) * v, c[0]), np.repeat(x, 200), x[:2])
    return np.concatenate([carry[::200], ys])


def wide_sum(x):
    table = np.repeat(x, 400).reshape(-1, 2)
    return fastad.scan(
        lambda c, i: (c, table[i, 1] * table.T[0, -1] * table[i].sum()), None, 200 * INDEX
    )[1]


EXACT = {
    "stencil": lambda x: x[1:-1] * (x[2:] - x[:-2]),
    "broadcast": lambda x: np.outer(x[:2], x[2:]),
    "reduction": lambda x: np.exp(x.reshape(2, 3).T).sum(1),
    "arrow": lambda x: np.append(x * x[0], np.sum(x**2)),
    "index": lambda x: x[INDEX] ** 2 * x[:4],
    "bincount": lambda x: np.bincount(INDEX, x[:4] ** 2),
    "writes": written,
    "cumsum": lambda x: np.cumsum(x.reshape(2, 3) ** 2, 1),
    "cumprod": lambda x: np.cumprod(x[::-1]),
    "product": lambda x: x[:4].reshape(2, 2) @ x[2:].reshape(2, 2),
    "solve": lambda x: np.linalg.solve(np.eye(2) + 1, x.reshape(2, 3) ** 2),
    "batch": lambda x: np.linalg.solve(x.reshape(3, 1, 2) + np.eye(2), X.reshape(3, 2, 1)),
    "convolution": lambda x: F.conv1d(x[None, None] ** 2, np.ones((1, 1, 2)), stride=2),
    "spreading": lambda x: F.conv_transpose1d(x[None, None] ** 2, np.ones((1, 1, 2))),
    "sparse": lambda x: np.tanh(sparse.csr_array(BAND) @ x) * (sparse.csr_array(BAND).T @ x),
    "values": lambda x: sparse.diags_array([x, x[1:]], offsets=[0, 1]) @ x,
    "detach": lambda x: x * np.flip(x.detach()),
    "vmap": lambda x: func.vmap(lambda row: row * row[0])(x.reshape(3, 2)),
    "scan": recurrence,
    "reversed": lambda x: recurrence(x, True),
    "delayed": delayed,
    "counted": counted,
    "scanned index": lambda x: fastad.scan(lambda c, i: (c, x[i] ** 2), None, INDEX, reverse=True)[
        1
    ],
    "nested": nested,
    "while": roots,
    "wide carry": wide_carry,
    "wide sum": wide_sum,
    "constant": lambda x: x.detach() * 2,
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("name", EXACT)
def test_a_pattern_has_just_the_entries_that_can_be_other_than_zero(name):
    jacobian, dense = func.sparse_jacobian(EXACT[name]), func.jacrev(EXACT[name])(X)
    assert_is(matrix := jacobian(X), dense)
    assert pattern(matrix) == pattern(scipy.sparse.csr_array(dense.reshape(matrix.shape)))
    assert pattern(jacobian.sparsity(0 * X + 1)) == pattern(matrix)


@pytest.mark.parametrize("name", ["arrow", "writes", "cumprod", "batch", "values", "scan", "while"])
def test_a_hessian_eagerly_and_replayed(name):
    def cost(x):
        return np.sum(np.sin(EXACT[name](x)))

    hessian = fastad.compile(func.sparse_hessian(cost), strict=True)
    for x in X, OTHER:
        assert_is(hessian(x), func.hessian(cost)(x))
    assert pattern(hessian.sparsity(X)) == pattern(hessian(OTHER)) and hessian.recordings == 1


CHOOSING = {
    "where": (lambda x: np.where(x[:3] > 1, x[:3], x[3:] ** 2), 6),
    "relu": (lambda x: np.maximum(x - 1, 0), 6),
    "cond": (lambda x: fastad.cond(x[0] > 1, lambda: x[:3] ** 2, lambda: x[3:] * 2), 6),
    "sort": (lambda x: np.sort(x[:3]), 9),
    "sorted rows": (lambda x: np.sort(x.reshape(2, 3)), 18),
    "largest of columns": (lambda x: fastad.max(x.reshape(2, 3), 0).values, 6),
    "gathered": (lambda x: np.take_along_axis(y := x.reshape(3, 2), np.argsort(-y, 0), 0), 18),
    "argmax": (lambda x: x[np.argmax(x)] * x[0], 6),
    "steps": (
        lambda x: fastad.while_loop(lambda y: y[0] < 1, lambda y: (np.roll(y, 1) + 0.1,), (x[:3],))[
            0
        ],
        9,
    ),
}


@pytest.mark.parametrize("name", CHOOSING)
def test_the_pattern_is_the_same_whatever_the_values_choose(name):
    function, entries = CHOOSING[name]
    eager = func.sparse_jacobian(function)
    compiled = fastad.compile(eager, strict=True)
    ones = eager.sparsity(X)
    assert ones.nnz == entries and (ones.data == 1).all()
    for x in np.linspace(0, 2, N), np.linspace(2, 0, N):
        for matrix in eager(x), compiled(x):
            assert_is(matrix, func.jacrev(function)(x))
            assert pattern(matrix) == pattern(ones)
    assert compiled.recordings == 1


@pytest.mark.parametrize("select", [lambda x: fastad.topk(x, 2), lambda x: fastad.median(x, 1)])
def test_a_selection_stays_within_its_long_row(select):
    x = np.sin(np.arange(180.0))
    jacobian = func.sparse_jacobian(lambda x: select(x.reshape(3, 60)).values)
    ones = jacobian.sparsity(x)
    assert ones.nnz == 60 * ones.shape[0]
    assert_is(jacobian(x), func.jacrev(lambda x: select(x.reshape(3, 60)).values)(x))


def test_a_python_branch_that_changes_the_pattern_warns():
    jacobian = func.sparse_jacobian(lambda x: x[:2] if x[0] > 0 else x[1:3])
    jacobian(X), jacobian(OTHER)
    with pytest.warns(UserWarning, match="the pattern differs"):
        assert_is(jacobian(-X), np.eye(2, N, 1))


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_replay_follows_an_index_that_changes(is_captured, in_loop):
    index = INDEX.copy()

    def picked(x, given=None):
        own = index if is_captured else given
        return fastad.scan(lambda c, i: (c, x[i] ** 2), None, own)[1] if in_loop else x[own] ** 2

    jacobian = fastad.compile(func.sparse_jacobian(picked))
    for _ in range(5):
        arguments = (X,) if is_captured else (X, index)
        assert_is(matrix := jacobian(*arguments), np.diag(2 * X)[index])
        assert matrix.nnz == len(index)
        index[:] = (index + 1) % N


def test_an_index_that_changes_between_the_steps_of_an_outer_loop():
    def step(i, _):
        return i + 1, func.sparse_jacobian(lambda x: x[i] ** 2)(X).toarray()[0]

    rows = fastad.compile(lambda: fastad.scan(step, 0, length=N)[1])()
    np.testing.assert_allclose(rows, np.diag(2 * X))


class Rolled(fastad.autograd.Function):
    """Its gradient has another pattern than its value."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g.roll(1)


class InNumpy(Rolled):
    @staticmethod
    def backward(ctx, g):
        return np.roll(g.numpy(), 1)


class Once(Rolled):
    backward = staticmethod(fastad.autograd.function.once_differentiable(Rolled.backward))


def hooked(x):
    y = x * 1
    y.register_hook(lambda g: g.roll(1))
    return y


def test_a_hook_that_leaves_tensors_is_dense():
    def first(x):
        y = x * 1
        y.register_hook(lambda g: fastad.tensor(np.roll(g.numpy(), 1)))
        return y[0]

    assert_is(matrix := func.sparse_jacobian(first)(X), np.eye(N)[1])
    assert matrix.nnz == N


@pytest.mark.parametrize(
    ("inner", "is_dense"),
    [(Rolled.apply, 0), (Once.apply, 0), (InNumpy.apply, 1), (hooked, 0)],
)
def test_the_users_own_derivatives_count(inner, is_dense):
    def function(x):
        return inner(x * x[0]).repeat(2)

    x = fastad.tensor(X)
    for jacobian in func.sparse_jacobian(function), fastad.compile(func.sparse_jacobian(function)):
        assert_is(matrix := jacobian(x), func.jacrev(function)(x).numpy())
        assert matrix.nnz == 2 * (N * N if is_dense else 2 * N - 1)


def test_a_function_in_numpy_may_use_a_sparse_jacobian():
    class Differences(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return func.sparse_jacobian(np.diff)(x.numpy()) @ x.numpy()

    compiled = fastad.compile(Differences.apply, strict=True)
    for x in X, OTHER:
        np.testing.assert_allclose(compiled(x), np.diff(x))
    assert compiled.recordings == 1


def test_blocks_nest_as_those_of_the_dense_transforms():
    @dataclass
    class Pair:
        a: np.ndarray
        b: float

    def function(pair, y):
        return {"first": pair.a * pair.b, "second": y[1:] * pair.a[:2]}

    def cost(x, y):
        return np.sum(x[:3] * y**2)

    pair, y = Pair(X, 2.0), np.float32([1, 2, 3])
    ours = fastad.compile(func.sparse_jacobian(function, (0, 1)))(pair, y)
    for key, (by_pair, by_y) in func.jacrev(function, (0, 1))(pair, y).items():
        assert_is(ours[key][0].a, by_pair.a), assert_is(ours[key][0].b, by_pair.b)
        assert ours[key][1].dtype == np.float32 and np.allclose(ours[key][1].toarray(), by_y)
    ours, dense = func.sparse_hessian(cost, (0, 1))(X, X[3:]), func.hessian(cost, (0, 1))(X, X[3:])
    for i, j in np.ndindex(2, 2):
        assert_is(ours[i][j], dense[i][j])


def test_a_model_with_parameters_gives_scipys_matrix():
    model, x = fastad.nn.Linear(2, 2).double(), fastad.tensor(X).reshape(3, 2)
    compiled = fastad.compile(func.sparse_jacobian(model), strict=True)
    for matrix in func.sparse_jacobian(model)(x), compiled(x), compiled(x):
        assert_is(matrix, np.kron(np.eye(3), model.weight.detach().numpy()))


def test_within_a_transform_the_matrix_has_gradients():
    def cost(x, jacobian):
        return np.sum((jacobian(EXACT["arrow"])(x) @ x) ** 2)

    expected = fastad.grad(cost)(X, func.jacrev)
    for gradient in fastad.grad(cost), fastad.compile(fastad.grad(cost), strict=True):
        np.testing.assert_allclose(gradient(X, func.sparse_jacobian), expected)


def test_a_result_may_be_changed_and_a_transform_pickled():
    jacobian = pickle.loads(pickle.dumps(fastad.compile(func.sparse_jacobian(np.diff))))
    for _ in range(3):
        assert_is(matrix := jacobian(X), np.diff(np.eye(N)).T)
        matrix.data[::2] = 0
        matrix.eliminate_zeros()
    assert jacobian.sparsity(X).nnz == 2 * (N - 1)


def test_least_squares_takes_the_jacobian_and_its_pattern():
    def residuals(x):
        return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])

    jacobian = fastad.compile(func.sparse_jacobian(residuals))
    for options in {"jac": jacobian}, {"jac_sparsity": jacobian.sparsity(X)}:
        np.testing.assert_allclose(scipy.optimize.least_squares(residuals, X, **options).x, 1, 1e-5)


def test_an_argument_may_be_empty():
    assert func.sparse_jacobian(lambda x: np.cumsum(x.sum() + X))(X[:0]).shape == (N, 0)


def test_misuse_is_named():
    with pytest.raises(RuntimeError, match="must return one number"):
        func.sparse_hessian(np.sin)(X)
    with pytest.raises(NotImplementedError, match="put the vmap inside"):
        func.vmap(func.sparse_jacobian(np.sin))(np.ones((2, 3)))
    with pytest.raises(TypeError, match="floating point"):
        func.sparse_jacobian(np.sin)(3)


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (np.diff, 2),
        (lambda x: x[1:] * x[0], 2),
        (lambda x: np.append(x, x.sum()), 2),
        (lambda x: np.append(x * x[0], x.sum()), 3),
        (lambda x: fastad.scan(lambda c, _: (c * x[0] + x[1], c), x[2], length=2000)[1], 3),
    ],
)
def test_long_rows_and_columns_cost_few_passes(function, passes):
    colouring = for_jacobian(func.sparse_jacobian(function).sparsity(np.zeros(2000)), True)
    assert count(colouring.rows) + count(colouring.columns) == passes


@pytest.mark.parametrize(
    ("cost", "passes"),
    [
        (lambda x: np.sum(np.sin(x[:-1] * x[-1])), 2),
        (lambda x: np.sum(np.diff(x) ** 4), 3),
        (lambda x: np.sum((x[100:].reshape(100, -1) - x[:100, None]) ** 4), 2),
    ],
)
def test_a_hessians_dense_rows_cost_few_passes(cost, passes):
    assert count(for_hessian(func.sparse_hessian(cost).sparsity(np.ones(2000))).rows) == passes


@pytest.mark.parametrize("seed", range(30))
def test_any_pattern_is_recovered_from_its_colours(seed):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(40, 40)) * (rng.random((40, 40)) < rng.choice([0.02, 0.1, 0.5]))
    dense[rng.integers(40, size=seed % 3)] = dense[:, rng.integers(40, size=seed % 2)] = 2
    for full, colour in (
        (dense[:30], lambda x: for_jacobian(x, True)),
        (dense + dense.T, for_hessian),
    ):
        rows, columns, places = colour(matrix := scipy.sparse.csr_array(full))
        sums = [full[rows == each].sum(0) for each in range(count(rows))]
        sums += [full[:, columns == each].sum(1) for each in range(count(columns))]
        np.testing.assert_array_equal(np.concatenate(sums)[places], matrix.data)
