"""An array argument means what it does in NumPy, whatever else the function says."""

import copy
import math
import textwrap
import types
import warnings

import numpy as np
import pytest
import scipy.sparse
from array_programs import judged
from scipy import optimize

import fastad
from fastad import nn
from fastad.core.calls import run_eagerly

X, Y = np.array([[0.3, -1.2, 2.5, 0.7], [1.1, 0.4, -0.6, 1.9]])
STAMPS = 1_700_000_000 + np.arange(4)
COUNTS = np.array([3, 0, 7, 60_000], np.uint16)
PIXELS = np.array([[0, 17, 130, 255], [9, 3, 80, 1]], np.uint8)


class Labelled:
    """As much of a Series of pandas as NumPy and fastad see."""

    __pandas_priority__ = 3000

    def __init__(self, values):
        self.values = np.asarray(values)

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc(*(each.values if each is self else each for each in inputs), **options)


def program(text):
    """A function of `x` and `a`, with its lines separated by semicolons."""
    *lines, last = text.split("; ")
    names = {"cfg": types.SimpleNamespace(t=4), "sparse": scipy.sparse.eye_array(4).tocsr() * 2}
    names |= globals() | {"copy": copy, "nn": nn, "F": nn.functional}
    body = textwrap.indent("\n".join([*lines, f"return {last}"]), "    ")
    exec(f"def f(x, a=None):\n{body}", names)
    return names["f"]


def assert_as_in_numpy(f, *rest):
    compiled = fastad.compile(f)
    for x in X, Y:
        np.testing.assert_allclose(
            compiled(x.copy(), *rest), f(x.copy(), *rest), 1e-12, strict=True
        )


def add_to(total, term):
    total += term


def test_random_programs_and_their_refactorings():
    outcomes = [judged(seed, replays=seed % 15 == 0) for seed in range(120)]
    assert not [why for verdict, why in outcomes if verdict == "wrong"]
    assert sum(verdict == "right" for verdict, _ in outcomes) > 100  # not all refused


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "total = x[0]; for i in range(1, cfg.t): total += x[i]; x / total",
        "z = x + fastad.pi; z[0], z[1] = z[1], z[0]; z",
        "z = 2 * x; copy.copy(z)[0] = 0; z + copy.deepcopy({0: x})[0]",
        "z = np.outer(x, x); z[0, ::-1][:2] = 0; np.fliplr(z)[1, 0] = 1; z",
        "z = np.outer(x, x); np.einsum('ii->i', z)[:2] = 0; z[:, 0].ravel()[3] = 9; z",
        "z = np.outer(x, Y); z += z.T; z.flat[::5] += x; z.flat[[1, 2]] = 7; z * sum(x.flat)",
        "z = x.copy(); np.diff(z, 0)[0] = 4; z.flatten()[1] = 5; z",
        "z = np.zeros_like(x); add_to(z, 3 * x); add_to(z[1:], x[0]); add_to(z[0], 1); z",
        "z = x.copy(); z.put([0, 0, -1], x[1:3]); np.putmask(z, Y > 1, x[:3] ** 2); z * x.nbytes",
        "z = np.outer(x, Y); np.put_along_axis(z, z.argsort()[:, :1], x[:, None], 1); z",
        "z = x.copy(); np.subtract.at(z, [0, 0], x[2:]); z.compress(Y > 0)",
        "z = np.zeros_like(x); z[[0, 0, 1, 1]] = x; z",
        "level = 9 * x[0]; first = level; level -= x[1]; np.stack([first, level])",
        "z = x.reshape(2, 2); z.max(axis=0, keepdims=True) * z.std(axis=0) * z.var(ddof=0)",
        "x * range(4) * [1, 2, 3, 4] * (x.dtype.kind == 'f')",
        "z = x.copy(); z += Labelled(Y); z[Labelled(Y > 1)] = Labelled([5, 6]); z",
    ],
)
def test_views_copies_and_keywords(text):
    f = program(text)
    assert_as_in_numpy(f)

    def loss(x):
        return np.sum(np.sin(f(x)))

    slopes = [(loss(X + h) - loss(X - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(fastad.grad(loss)(X), slopes, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("text", "a"),
    [
        ("abs(a - 1_700_000_000.5) * x + (a - a.mean())", STAMPS),
        ("x[2] * a * 30_000", np.ones(2, np.float16)),
        ("x.astype(np.float32) * a", np.float64(1 + 1e-9)),
        ("x.astype(np.float32) * a", 1 + 1e-9),
        ("np.sum(a > -1) + np.sum(a < 256) + a / 255", PIXELS),
        ("(a - x) ** 2 + a.mean() + (a - 1) * 1.0", COUNTS),
        ("x[a] + a @ x", np.array([1, 0, 3, 3], np.uint64)),
        ("x * {0.5: 2}.get(a, 3) * (a in {0.5}) * (1 + a.is_integer()) * a.real", 0.5),
        ("x * ((a > 0) * (a < 1) + (a > 0)) + x[0].min(axis=0)", 0.5),
        ("(a > 9) ** 2 * ((a > 9) @ (x > 1))[:, None]", PIXELS),
        ("z, w = np.ones_like(a), np.roll(a, 1); z.squeeze().fill(2); w.fill(3); x * z * w", 0.5),
        ("sparse @ x", None),
    ],
)
def test_dtypes_and_numbers(text, a):
    assert_as_in_numpy(program(text), a)


def test_scipy_fits_float32_data_from_an_integer_start():
    t, y = np.arange(6, dtype=np.float32), 3.0 * np.arange(6) - 2
    residuals = fastad.compile(lambda p: p[0] * t + p[1] - y)
    for jacobian in "2-point", fastad.func.jacfwd(residuals):
        np.testing.assert_allclose(optimize.least_squares(residuals, [1, 1], jacobian).x, [3, -2])
    np.testing.assert_array_equal(fastad.grad(lambda x: np.sum(x**2))(np.array([1, 2])), [2, 4])


def test_float32_is_factorised_in_float64():
    design = np.stack([np.linspace(1990, 2020, 200), np.ones(200)], 1).astype(np.float32)
    for f, a in [
        (np.linalg.pinv, np.ones((4, 4), np.float32)),
        (lambda y: np.linalg.lstsq(design, y)[0], design @ np.float32([0.5, 3])),
    ]:
        np.testing.assert_allclose(run_eagerly(f, (a,), {}), f(a), 1e-5, strict=True)


@pytest.mark.parametrize(
    ("text", "a", "message"),
    [
        ("z = np.zeros(4); add_to(z, x); z", None, "cannot write to a NumPy array"),
        ("z = np.zeros(4); (lambda y: add_to(y, x))(z); z", None, "cannot write to a NumPy array"),
        ("z = np.zeros(4); for _ in range(2): add_to(term=x, total=z); z", None, "cannot write"),
        ("z = np.zeros((2, 4)); for row in z: row += x; z", None, "cannot write to a NumPy array"),
        ("x * Labelled(Y)", None, r"Labelled.*\.to_numpy\(\)"),
        ("np.matrix(np.eye(4)) * x[:, None]", None, "matrix.*write `@`"),
        ("x", np.eye(4).view(np.matrix), "np.matrix is not supported"),
        ("x * a", np.array([2**63], np.uint64), "uint64.*astype"),
        ("a += 1; x", COUNTS, "uint16 cannot be written"),
        ("np.asarray(a)[0] = 1; x", COUNTS, "read-only"),
        ("(x * 2)[:2] = np.ma.ones(2); x", None, "writing to an array .* MaskedArray. Convert"),
        ("(x * 2).resize((2, 2)); x", None, "x.resize is not supported"),
    ],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_what_cannot_have_numpys_meaning_raises(text, a, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        fastad.grad(lambda x, a: np.sum(program(text)(x, a)))(X, a)


@pytest.mark.parametrize("text", ["x.std()", "x.sort()", "x[None].max(0)", "x.repeat(2)"])
def test_a_call_that_both_libraries_accept_warns_wherever_it_is(text):
    namespace = {}
    exec(compile(f"def f(x): {text}", text, "exec"), namespace)
    with pytest.warns(UserWarning, match="as in torch"):
        run_eagerly(namespace["f"], (X,), {})


@pytest.mark.parametrize(
    "text",
    [
        "x.std(False) + x.var(True) + x.argsort(0, True) + x.sort(0, True)[0] + x.sum(0, True)",
        "z = x * 1; z[0].zero_(); z[1].view(1).add_(1); z[2].detach().mul_(3); z",
        "z = x.reshape(2, 2) * 1; z.flatten().add_(1); z",
        "nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 2), nn.PReLU())(a / 255)",
        "nn.GRU(4, 2)(a / 255 - 0.5)[0]",
        "F.scaled_dot_product_attention(fastad.ones(1, 4), a / 255, a / 255)",
        "x * fastad.allclose(fastad.tensor(PIXELS) / 255, a / 255)",
    ],
)
def test_code_for_tensors_takes_arrays(text):
    def run(*args):
        fastad.manual_seed(0)
        return fastad.as_tensor(run_eagerly(program(text), args, {})).detach()

    with warnings.catch_warnings(action="error"):
        found = run(X, PIXELS)
    np.testing.assert_allclose(found, run(fastad.tensor(X), fastad.tensor(PIXELS)), 1e-5)


def test_a_column_may_be_written_over_a_row():
    m = fastad.arange(16).reshape(4, 4)
    m[1] = m[:, 3]
    assert m[1].tolist() == [3, 7, 11, 15]


def test_a_log_density_may_be_minus_infinity():
    value, slope = fastad.value_and_grad(lambda x: x.sum() if x[1] > 0 else -math.inf)(X)
    assert value == -math.inf and not slope.any()
