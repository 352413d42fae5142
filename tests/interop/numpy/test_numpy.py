"""NumPy's functions on tensors give NumPy's answers, with gradients, eagerly and replayed."""

import operator

import numpy as np
import pytest
import scipy.special
from numpy_programs import ARGUMENTS, BINARY, FUNCTIONS, UFUNCS, UNARY, program

import fastad
from fastad.core.trees import leaves


def values(tree):
    return [np.asarray(x.detach() if fastad.is_tensor(x) else x) for x in leaves(tree)]


def assert_same(found, expected, rtol=1e-11):
    for ours, theirs in zip(values(found), values(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol / 100, strict=True)


def variables(dtype=float):
    return [fastad.tensor(each, dtype, requires_grad=True) for each in ARGUMENTS]


@pytest.mark.parametrize("text", UFUNCS + FUNCTIONS, ids=lambda text: text[:30])
def test_values_and_gradients(text):
    function, rng = program(text), np.random.default_rng(1)
    found = function(*(inputs := variables()))
    assert_same(found, function(*ARGUMENTS))
    steps = [rng.normal(size=each.shape) for each in ARGUMENTS]
    ahead, behind = (
        values(function(*(x + h * step for x, step in zip(ARGUMENTS, steps, strict=True))))
        for h in (1e-6, -1e-6)
    )
    for result, a, b in zip(leaves(found), ahead, behind, strict=True):
        if a.dtype.kind == "f":
            weights, slope = rng.normal(size=a.shape), 0
            if getattr(result, "requires_grad", False):
                total = (result * weights).sum()
                grads = fastad.autograd.grad(total, inputs, retain_graph=True, allow_unused=True)
                pairs = zip(grads, steps, strict=True)
                slope = sum(np.vdot(grad, step) for grad, step in pairs if grad is not None)
            assert slope == pytest.approx(np.vdot(a - b, weights) / 2e-6, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("text", FUNCTIONS, ids=lambda text: text[:30])
def test_float32_promotes_as_in_numpy(text):
    expected = program(text)(*(each.astype(np.float32) for each in ARGUMENTS))
    found = program(text)(*variables(np.float32))
    assert [x.dtype for x in values(found)] == [x.dtype for x in values(expected)]


def on_tensors(function, *arrays):
    """Under vmap even integers stay tensors."""
    results = fastad.vmap(function)(*(fastad.from_numpy(each[None]) for each in arrays))
    return [each[0] for each in leaves(results)]


@pytest.mark.parametrize("name", UNARY.split() + BINARY.split())
def test_ufuncs_of_integers_and_special_values(name):
    ufunc = getattr(np, name)
    odd = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -2.5, 1.0, 8.0])
    for first, second in [
        (np.array([1, 2, 5]), np.array([3, 2, 1], np.int32)),
        (np.array([1, 2, 5], np.int16), np.array([3, 2, 1], np.float32)),
        (odd[:, None], odd),
    ]:
        operands = (first, second)[: ufunc.nin]
        with np.errstate(all="ignore"):
            assert_same(on_tensors(ufunc, *operands), ufunc(*operands), rtol=1e-6)


@pytest.mark.parametrize(
    "function", [np.sum, np.mean, np.var, np.median, np.cumsum, np.max, np.linalg.norm, np.diff]
)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64])
def test_functions_of_integers(function, dtype):
    x = np.array([[100, 0, 90], [3, 120, 0]]).astype(dtype)
    assert_same(on_tensors(function, x), function(x))


def test_a_numpy_loss_is_recorded_once_and_reads_its_data_live():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3)), rng.integers(0, 2, 20)

    def loss(w):
        p = scipy.special.expit(np.dot(X, w))
        fit = np.mean(np.where(y, np.log(p), np.log1p(-p)))
        return np.var(np.exp(X @ w)) + np.max(np.abs(w)) + np.sum(np.maximum(w, X)) - fit

    step = fastad.compile(fastad.value_and_grad(loss), strict=True)
    for _ in range(3):
        X[:], y[:], w = rng.normal(size=X.shape), rng.integers(0, 2, 20), rng.normal(size=3)
        value, gradient = step(w)
        assert value == pytest.approx(loss(w), rel=1e-12)
        slopes = [(loss(w + h) - loss(w - h)) / 2e-6 for h in np.eye(3) * 1e-6]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6)
    assert step.recordings == 1


@pytest.mark.parametrize(
    "term",
    [
        "np.dot(y, y)",
        "np.sum(np.maximum(0, y))",
        "np.dot(np.ones(3), y)",
        "np.sum(np.log(y) * w[0])",
    ],
)
def test_what_numpy_itself_computes_is_never_stale(term):
    y, w = np.ones(3), np.arange(1.0, 4)
    loss = eval(f"lambda w: np.sum(np.dot(y, w) + {term})", {"np": np, "y": y})
    compiled = fastad.compile(loss)
    for recordings in (1, 2):
        y += 1
        assert compiled(w) == pytest.approx(loss(w))
        assert compiled(w + 1) == pytest.approx(loss(w + 1))
        assert compiled.recordings == recordings


def writing(x):
    p = np.exp(x)
    p /= p.sum()
    out = np.zeros_like(x)
    out[0], out[1:] = x[1] * x[2], p[1:]
    first = out[0]
    out[:2] += [x[0], 1]
    total = before = np.sum(out * out)
    total += first
    grid = np.zeros((3, 3), like=x)
    np.fill_diagonal(grid, x)
    np.add.at(grid, ([0, 0], [1, 1]), x[:2])
    np.multiply(grid, p, out=grid, where=np.eye(3) > 0)
    running = np.zeros(3)
    running += np.sin(x)
    running *= x
    return total * before + np.sum(grid**2) + np.sum(running)


def test_results_can_be_written_to():
    step = fastad.compile(fastad.value_and_grad(writing), strict=True)
    for x in np.array([[0.3, -0.2, 0.9], [1.0, 0.5, -0.4]]):
        slopes = [(writing(x + h) - writing(x - h)) / 2e-6 for h in np.eye(3) * 1e-6]
        for function in (step, fastad.value_and_grad(writing)):
            assert_same(function(x), (writing(x), np.array(slopes)), rtol=1e-7)
    assert step.recordings == 1


def stores_in_an_array(x):
    out = np.zeros(2)
    out[0] = x[0]
    return np.sum(out * x)


def adds_to_a_shared_array(x):
    total = other = np.zeros(2)
    total += np.exp(x)
    return np.sum(other * x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.poly, "numpy.poly is not supported"),
        (scipy.special.dawsn, "scipy.special.dawsn is not supported"),
        (np.frompyfunc(abs, 1, 1), "not supported"),
        (lambda x: np.pad(x, 1, "median"), "mode='median'"),
        (lambda x: np.cov(x, fweights=[1, 2]), "fweights"),
        (lambda x: np.exp(x, where=[True, False]), "where"),
        (lambda x: np.sort(x * 1j), "complex"),
        (lambda x: np.add(x, np.ma.array([1, 2])), "MaskedArray"),
        (lambda x: np.exp(x, out=np.zeros(2)), "like=x"),
        (lambda x: np.add.reduceat(x, [0]), "add.reduceat"),
        (lambda x: np.exp(x).tobytes(), "x.tobytes is not supported"),
        (lambda x: np.array([x[0], x[1]]), "requires grad"),
        (lambda x: np.add(x, x.max(0)), "values alone"),
        (adds_to_a_shared_array, "like=x"),
    ],
)
@pytest.mark.filterwarnings("ignore:x.max")
def test_what_would_drop_a_gradient_raises(function, message):
    with pytest.raises((TypeError, RuntimeError), match=message):
        fastad.grad(function)(np.ones(2))


def test_an_array_refuses_an_element_with_a_gradient():
    with pytest.raises(ValueError, match=r"storing in a NumPy array .*fastad\.numpy"):
        fastad.grad(stores_in_an_array)(np.ones(2))


def test_linear_algebra_raises_numpys_error():
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.cholesky(-fastad.eye(2, requires_grad=True))


def test_an_unsupported_function_is_guarded_in_a_recording():
    compiled = fastad.compile(lambda x: x * scipy.special.dawsn(x))
    for x in (np.ones(2), np.zeros(2) + 3):
        assert_same(compiled(x), x * scipy.special.dawsn(x))
    assert compiled.recordings == 2


def test_tensors_that_need_no_grad_give_arrays():
    t, losses = fastad.tensor([1.0, 2.0]), np.zeros(1)
    for result in (np.exp(t), np.concatenate([t, t]), np.fft.fft(t), np.add(np.ones(2), t)):
        assert type(result) is np.ndarray
    np.testing.assert_allclose(t, [1, 2])
    with fastad.no_grad():
        assert type(np.sum(t.requires_grad_())) is np.float32
    losses[0] = t.sum()
    assert losses[0] == 3


def test_operators_keep_torchs_meaning():
    t, counts = fastad.tensor([0.1, 2.0]), np.array([1, 2])
    total = counts
    total += t
    products = counts * t, operator.mul(counts, t), np.float64(2) * t[0], sum([counts, t]), total
    assert all(type(each) is fastad.Tensor and each.dtype == "float32" for each in products)
    assert counts.tolist() == [1, 2]
    assert (counts > t).tolist() == [True, False] and np.float64(0.1) == t[0]


def test_size_is_a_number_and_a_method():
    x = fastad.ones(2, 3)
    assert (x.size, x.size(), x.size(dim=1), fastad.Tensor.size(x, 0)) == (6, (2, 3), 3, 2)


def test_fastads_functions_take_numpys_results():
    x = fastad.tensor([[0.5, 1.0, 3.0], [2.0, 0.1, 0.2]], requires_grad=True)
    for function in (fastad.std, fastad.ravel, fastad.median, lambda a: a.max(dim=1).values):
        assert_same(function(np.exp(x)), function(x.exp()))
    assert type(fastad.nn.functional.softplus(np.exp(x))) is fastad.Tensor


def test_a_function_of_a_float_argument_promotes_as_a_number():
    compiled = fastad.compile(lambda x, d: x / np.sqrt(d))
    for d in (4.0, 16.0):
        assert_same(compiled(fastad.ones(()), d), np.float32(d**-0.5))
    assert compiled.recordings == 1


def test_numpy_itself_computes_inside_a_function():
    class Exp(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return fastad.from_numpy(np.exp(x))

    compiled = fastad.compile(Exp.apply)
    for x in (np.ones(2), np.zeros(2)):
        assert_same(compiled(x), np.exp(x))
    assert compiled.recordings == 1


class Wrapper:
    """Another library's array, which hands NumPy's calls on to what it holds."""

    def __init__(self, held):
        self.held = held

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function, types, args, options):
        def opened(value):
            if isinstance(value, list):
                return list(map(opened, value))
            return value.held if value is self else value

        return Wrapper(function(*map(opened, args), **{k: opened(v) for k, v in options.items()}))


@pytest.mark.parametrize(
    "call",
    [
        np.multiply,
        np.multiply.outer,
        np.dot,
        lambda x, y: np.multiply(np.exp(x), y),
        lambda x, y: np.concatenate([x, y]),
        lambda x, y: np.average(x, weights=y),
    ],
)
def test_an_unknown_array_type_gets_its_turn(call):
    x, y = np.array([1.0, 2.0]), np.array([3.0, 5.0])
    found = fastad.grad(lambda x: np.sum(call(x, Wrapper(y)).held))(x)
    np.testing.assert_array_equal(found, fastad.grad(lambda x: np.sum(call(x, y)))(x))


def test_a_subclass_without_an_override_is_still_refused_by_name():
    with pytest.raises(NotImplementedError, match="MaskedArray"):
        np.add(fastad.ones(2, requires_grad=True), np.ma.ones(2))


@pytest.mark.parametrize("period", [None, -2.5])
def test_interp_with_a_table_that_is_not_finite(period):
    knots, x = np.arange(4.0), np.r_[-1:4.5:0.5, np.inf, np.nan]
    choices = [np.nan, np.inf, -np.inf, 1.0, 2.5]
    tables = np.random.default_rng(0).choice(choices, (200, 4))
    found = fastad.vmap(lambda table: np.interp(x, knots, table, period=period))(tables)
    with np.errstate(invalid="ignore"):
        assert_same(found, np.stack([np.interp(x, knots, each, period=period) for each in tables]))


def test_a_gap_in_a_table_leaves_the_other_gradients_of_interp():
    def total(x, table):
        return np.sum(np.interp(x, np.arange(4.0), table))

    found = fastad.grad(total, (0, 1))(np.array([0, 0.25, 1, 3]), np.array([5, 7, np.nan, 8]))
    assert_same(found, (np.array([2.0, 2, 0, 0]), np.array([1.75, 1.25, 0, 1])))
    assert_same(on_tensors(lambda x: np.interp(x, [1], [4]), np.arange(3)), [np.full(3, 4.0)])
