"""NumPy code as people write it, where NumPy does not hand the call over to tensors."""

import math
import operator
import pickle
import re
import warnings

import numpy as np
import pytest
import scipy.integrate

import fastad

X = np.random.default_rng(0).normal(size=(6, 4))
COUNTS = np.arange(8).reshape(2, 4)
FIRST, SECOND = np.random.default_rng(1).uniform(0.5, 1.5, (2, 4))


def assert_differentiated(loss):
    step, alone = fastad.compile(fastad.value_and_grad(loss)), fastad.compile(loss)
    for x in FIRST, SECOND:
        value, gradient = step(x)
        np.testing.assert_allclose(alone(given := x.copy()), value, rtol=1e-12)
        np.testing.assert_array_equal(given, x)
        differences = [(loss(x + h) - loss(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)]
        np.testing.assert_allclose(value, loss(x), rtol=1e-12)
        np.testing.assert_allclose(gradient, differences, atol=1e-6)
    assert step.recordings == 1


def accumulates(x):
    total = first = x[0] * 2
    total += np.sum(x)
    return total * first


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: x[::-1] @ X[0],
        lambda x: np.sum(x.dot(X.T) ** 2),
        lambda x: x.std(ddof=1) + x.var(ddof=0),
        lambda x: np.sum(x.cumsum() ** 2) + x.max(),
        lambda x: np.sum(x.reshape(2, 2).transpose() * X[:2, :2]),
        lambda x: np.sum((1 - (x > 1)) * x) * (x > 1).mean(),
        lambda x: np.sum((COUNTS @ x) ** 2) + np.sum(x @ COUNTS.T) + (X[0] > 0) @ x,
        accumulates,
    ],
)
def test_what_torch_would_reject_has_numpys_meaning(loss):
    assert_differentiated(loss)


def sums_from_an_element(x):
    total = x[0]
    for each in x[1:]:
        total += each
    return total * x[0]


def swaps(x):
    z = x.copy()
    z[0], z[1] = z[1], z[0]
    z[2] *= z[3]
    return z @ X[0]


def steps_in_place(x):
    state, path = x[:2] * 1.0, []
    for _ in range(3):
        u, v = state
        state[0] = u + x[2] * v
        state[1] = v - x[3] * np.sin(u)
        path.append(state[0])
    return np.sum(np.stack(path) ** 2)


def scales_a_flattened_copy(x):
    flat = x.flatten()
    flat *= 3
    return flat @ x


@pytest.mark.parametrize(
    "loss", [sums_from_an_element, swaps, steps_in_place, scales_a_flattened_copy]
)
def test_what_numpy_copies_is_a_copy(loss):
    assert_differentiated(loss)


@pytest.mark.parametrize("alias", [lambda total: {"all": total[:2]}, lambda total: {"all": total}])
def test_an_array_with_another_name_is_not_replaced_by_a_tensor(alias):
    def loss(x):
        total = np.zeros(4)
        held = alias(total)
        total += np.sin(x)
        return np.sum(held["all"]) + x[0]

    with pytest.raises(NotImplementedError, match="like=x"):
        fastad.grad(loss)(FIRST)
    np.testing.assert_allclose(fastad.compile(loss)(FIRST), loss(FIRST))


def test_an_element_is_a_view_in_code_for_tensors():
    counts, x, zero = fastad.zeros(2), np.zeros(2), np.zeros(())

    def count(zero):
        first = counts[0]
        first += 1
        zero += 1

    def shift(x):
        first = x[0]
        first += 1

    fastad.compile(count)(zero)
    fastad.compile(lambda x: x[1].add_(2))(x)
    fastad.compile(shift)(fastad.from_numpy(x))
    assert (counts.tolist(), zero, x.tolist()) == ([1, 0], 1, [1, 2])


def test_a_method_that_only_tensors_have_marks_code_for_tensors():
    def edited(x):
        y = x.exp()
        first, flat = y[0], y.flatten()
        first += 1
        flat[1] = 5
        return y

    assert fastad.compile(edited)(np.zeros(3)).tolist() == [2, 5, 1]


@pytest.mark.parametrize("whole", [np.arange(1, 5), np.array([True, True])], ids=["int", "bool"])
@pytest.mark.parametrize("combine", [operator.mul, operator.truediv, operator.pow, operator.mod])
def test_a_float_beside_numpys_integers_is_float64(whole, combine):
    def both_ways(a):
        return combine(a, whole), combine(whole, a)

    compiled = fastad.compile(both_ways)
    for a in 0.31, 0.77:
        np.testing.assert_allclose(compiled(a), both_ways(a), rtol=1e-14, strict=True)
    assert compiled.recordings == 1


def test_a_call_with_tensors_keeps_torchs_errors():
    with pytest.raises(ValueError, match="step must be greater than zero"):
        fastad.grad(lambda x: np.sum(x[::-1]))(fastad.tensor(FIRST))


@pytest.mark.parametrize(
    ("loss", "cure"),
    [
        (lambda x: np.sum(x) / x.std(), r"np\.std\(x"),
        (lambda x: np.sum(x.max(0)[0]), r"np\.max\(x"),
        (lambda x: np.sum(x.repeat(2)), r"np\.repeat\(x"),
        (lambda x: np.exp(float(x[0])) * x[1], "no gradient"),
        (lambda x: math.exp(x[0]) * x[1], "no gradient"),
    ],
)
def test_another_meaning_than_numpys_warns_at_the_users_line(loss, cure):
    with pytest.warns(UserWarning, match=cure) as caught:
        fastad.compile(fastad.grad(loss))(FIRST)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: fastad.var(x),
        lambda x: x.clone().var() * np.ones(()),
        lambda x: np.sum(x.var(correction=1)),
        lambda x: x.var(dim=0) * (x[0].item() > 0) * math.isfinite(x[0]),
    ],
)
def test_torchs_style_does_not_warn(loss):
    with warnings.catch_warnings(action="error"):
        value, _ = fastad.value_and_grad(loss)(FIRST)
    np.testing.assert_allclose(value, FIRST.var(ddof=1))


@pytest.mark.parametrize(
    "term",
    [
        lambda a: np.float64(a),
        lambda a: (out := np.empty(2), out.fill(a)),
        lambda a: scipy.integrate.quad(lambda t: a * t, 0, 1),
    ],
)
def test_a_library_may_not_make_a_number_of_a_variable(term):
    with pytest.raises((RuntimeError, ValueError)) as caught:
        fastad.grad(lambda x: (term(x[0]), x.sum())[1])(FIRST)
    assert "lose its gradient" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * {0: 2, 1: 3, 2: 4, 3: 5}[np.argmax(x)],
        lambda x: x * len([0] * np.argmax(x)),
        lambda x: x * np.abs(x).item(1),
        lambda x: np.abs(x).view(np.int64),
        lambda x: divmod(np.abs(x), 0.3)[1],
    ],
)
def test_code_for_arrays_can_follow_numpys_functions_in_a_recording(function):
    compiled = fastad.compile(function)
    for x in FIRST, SECOND, SECOND[::-1]:
        np.testing.assert_array_equal(compiled(x), function(x))


def test_widened_methods_pickle():
    assert pickle.loads(pickle.dumps(fastad.Tensor.var)) is fastad.Tensor.var


def test_anomaly_detection_follows_numpys_functions_without_a_gradient():
    function = fastad.compile(lambda x: np.sum(np.log(x - 1)) + np.sum(np.union1d(x, X[0])))
    with fastad.autograd.detect_anomaly():
        assert np.isfinite(function(FIRST + 1))
        assert type(np.exp(fastad.ones(2))) is np.ndarray
        with pytest.raises(RuntimeError, match=re.escape(f"made by `log` at {__file__}")):
            function(FIRST - 1)
