"""A captured array is live only once Python has made the same tape from other contents."""

import types

import numpy as np
import pytest
from replay_checks import assert_close, assert_follows, tensor, vector

import fastad
from fastad.kernels.runtime.spans import WHOLE_BYTES, Span, spans_of

X = vector()


def runs_of(capsys):
    return capsys.readouterr().out.count("ran")


@pytest.mark.parametrize("size", [3, 5000, 100_000])
@pytest.mark.parametrize("wrap", [lambda f: f, fastad.grad], ids=["value", "gradient"])
def test_python_runs_ever_more_rarely_for_a_live_array(size, wrap, capsys):
    batch, rng = np.ones(size), np.random.default_rng(0)
    f = fastad.compile(wrap(lambda x: (print("ran"), (x[0] * batch).sum())[1]), strict=True)
    for _ in range(128):
        rng.random(out=batch)
        np.testing.assert_allclose(np.ravel(f(np.ones(1)))[0], batch.sum())
    assert f.recordings == 1
    assert 8 <= runs_of(capsys) <= 10


def test_an_array_that_does_not_change_costs_no_run(capsys):
    batch = vector()
    f = fastad.compile(lambda x: (print("ran"), x * batch)[1])
    for _ in range(5):
        f(X)
    assert runs_of(capsys) == 1


@pytest.mark.parametrize(
    "part", ["y.max()", "max(y)", "np.abs(y).max()", "y.argmax()", "y[2]", "(y > 50).any()"]
)
def test_what_numpy_makes_of_it_may_stay_the_same_for_long(part):
    y = np.array([1.0, 2, 9])
    function = eval(f"lambda x: x * y + {part}", {"np": np, "y": y})
    f = fastad.compile(function)
    for step in range(20):
        y[0] = step / 20
        assert_close(f(X), function(X))
    for position in 2, 1:
        y[position] = 100 - position
        assert_close(f(X), function(X))


def sign(values):
    first = values[0]
    return 1 if first > 0.1 else -1


@pytest.mark.filterwarnings("ignore::fastad.ReplayWarning")
@pytest.mark.parametrize(
    "part",
    """1 if y[0] > 0.1 else -1 | y[k] > 0.1 | M[0, 1] > 0.1 | data.y[0] > 0.1 | sign(y)
    table["y"][0] > 0.1 | sum(1 for each in y if each > 0.1) | len(y[y > 0.1]) | 0 in y
    int(y[0] + 0.9) | round(y @ y) > 0 | y[-1] | M.T[2][0] | (1 - M[:, 2])[0]
    (lambda v: (x * v)[0] * (v[0] > 0.1))(y)""".replace("\n", "|").split("|"),
)
def test_what_python_reads_of_a_live_array_is_never_trusted(part):
    y, rng = np.ones(3), np.random.default_rng(0)
    names = {"y": y, "M": y[None], "k": 0, "sign": sign}
    names |= {"table": {"y": y}, "data": types.SimpleNamespace(y=y)}
    function = eval(f"lambda x: x * y * ({part})", names)
    f = fastad.compile(function)
    for step in range(22):
        y[:2] = rng.uniform(0.5, 1, 2)
        y *= step != 20
        assert_close(f(X), function(X))


@pytest.mark.parametrize(
    "body",
    [
        "return x * y if x[0] > 0 else x + y",
        "return fastad.mul(x, y) if x[0] > 0 else fastad.div(x, other=y)",
        "return x * y / len(y) / y.shape[0] * (y is not None)",
        "return x * M[0] + M.T.reshape(-1) * x + x * np.asarray(y).ravel()",
        "return x * data.y + table['y'] * x",
        "v = y; w = v.T; return x / v.size * w",
        "h = M\n for _ in range(2): h = h * x\n return h.sum() * h[0, 0]",
        "return sum([x * row for row in M])",
        "a, b = y, M; return a * x + b @ x",
        "return (lambda a, b: a * b)(x, b=y) + fastad.cat([x, fastad.as_tensor(y)])[3:]",
    ],
)
def test_an_array_that_only_tensors_read_stays_live(body, capsys):
    y = vector(1)
    names = {"np": np, "fastad": fastad, "y": y, "M": y[None]}
    names |= {"table": {"y": y}, "data": types.SimpleNamespace(y=y)}
    exec(f"def f(x):\n print('ran')\n {body}", names)
    f = fastad.compile(names["f"], strict=True)
    for _ in range(16):
        y += 1
        found = f(X)
    assert runs_of(capsys) <= 7
    assert_close(found, names["f"](X))


def test_a_block_or_a_column_of_a_large_array_that_numpy_reads():
    y = np.zeros((500, 500))
    function = lambda x: (y * x[0]).sum() + (1 - y).sum()  # noqa: E731
    f = fastad.compile(function)
    for part in np.s_[:0], np.s_[7:10], np.s_[333:336], np.s_[:, 1], np.s_[:, 404]:
        y[part] += 1
        assert_close(f(X), function(X))


def test_an_array_that_has_changed_a_tape_is_never_trusted():
    y = np.array([1.0, 2, 3])
    function = lambda x: x * y + round(y @ y / 100)  # noqa: E731
    f = fastad.compile(function)
    for level in [1, 20, *np.linspace(20, 20.01, 20), 40]:
        y[:] = level
        assert_close(f(X), function(X))


@pytest.mark.parametrize("size", [8193, 3_000_000])
def test_a_refill_is_noticed_at_any_size(size):
    y = np.zeros(size)
    assert_follows(lambda x: (y * x[0] + (1 - y) * x[1]).mean(), lambda: y.fill(1), 2)
    assert_follows(lambda x: x * y[5], lambda: y.fill(2), 2)


def test_a_recurrence_whose_first_state_is_an_array():
    A = np.array([[1.0, 2.0], [3.0, 4.0]])

    def f(x):
        state = np.ones(2)
        for i in range(3):
            state = A @ state + x[i]
        return state

    assert_follows(f, lambda: A.__imul__(2), 2)


def test_each_branch_is_confirmed_by_itself():
    y = vector()
    f = fastad.compile(lambda x: x * y if x.sum() > 0 else x + y)
    for step in range(40):
        y += 1
        assert_close(f(X * (-1) ** step), y - X if step % 2 else X * y)
    assert f.recordings == 2


def test_an_array_that_the_tape_writes_to():
    total = np.zeros(3)
    f = fastad.compile(lambda x: fastad.from_numpy(total).add_(x))
    for _ in range(20):
        f(X)
    assert_close(total, 20 * X)
    assert f.recordings == 1


def test_a_function_that_leaves_for_numpy_beside_a_live_array():
    class Exp(fastad.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = np.exp(x.detach().numpy())
            return ctx.y

        @staticmethod
        def backward(ctx, g):
            return g.numpy() * ctx.y

    y = vector()
    f = fastad.compile(fastad.grad(lambda x: Exp.apply(x * y).sum()))
    for _ in range(4):
        y *= 0.9
        assert_close(f(X), y * np.exp(X * y))
    assert f.recordings == 1


def test_an_array_that_is_reshaped_or_resized_in_place():
    y = np.arange(6.0)
    f = fastad.compile(lambda x: x * y)
    f(2.0)
    y.resize(2, 3)
    assert f(2.0).shape == (2, 3)
    y.resize(100_000, refcheck=False)
    assert f(2.0).shape == (100_000,)


def test_a_tape_reads_a_live_array_and_refuses_a_frozen_one():
    y, count = vector(), tensor()
    live = fastad.record(lambda x: x * y, X)
    frozen = fastad.record(lambda x: (count.add_(1), x * (1 - y))[1], X)
    y += 1
    assert_close(live.forward(X), X * y)
    with pytest.raises(fastad.GuardError, match="`y` changed"):
        frozen.forward(X)
    assert_close(count, vector() + 1)


@pytest.mark.parametrize("seed", range(40))
def test_a_change_to_any_element_of_a_small_view_is_noticed_and_no_other(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, rng.integers(0, 4))
    base = np.zeros(shape, rng.choice(["u1", "f4", "f8", ">f8"]))
    steps = tuple(slice(None, None, rng.choice([1, 1, 2, -1, -3])) for _ in shape)
    view = base[(*steps, ...)].transpose(rng.permutation(len(shape)))
    covered = [
        address + item * step + byte
        for address, size, items, step, _, _ in spans_of(view)[2:].tolist()
        for item in range(items)
        for byte in range(size)
    ]
    view[...] = np.frombuffer(b"\1" * view.itemsize, view.dtype)[0]
    wanted = np.flatnonzero(base.reshape(-1).view(np.uint8)) + base.ctypes.data
    assert sorted(covered) == wanted.tolist()


@pytest.mark.parametrize("shape", [(1 << 20,), (4096, 64), (64, 4096), (512, 512)])
def test_the_sample_of_a_large_array_is_small_and_within_it(shape):
    array = np.zeros(shape)
    for view in array, array.T, array[..., ::2], array[::-1], array[..., :-1]:
        rows = spans_of(view)[2:]
        assert (rows[:, Span.ITEM_BYTES] * rows[:, Span.ITEMS]).sum() <= WHOLE_BYTES
        ends = rows[:, Span.ADDRESS] + (rows[:, Span.ITEMS] - 1) * rows[:, Span.STEP]
        offsets = np.array([rows[:, Span.ADDRESS], ends]) - array.ctypes.data
        assert offsets.min() >= 0 and (offsets + rows[:, Span.ITEM_BYTES]).max() <= array.nbytes
