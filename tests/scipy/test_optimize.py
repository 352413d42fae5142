"""The finders of roots, against SciPy's and against closed forms."""

import numba
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import fastad
from fastad import func
from fastad.scipy.optimize import brentq, fixed_point, newton, root

CUBE_ROOTS = {
    "brentq": lambda a: brentq(lambda x: x**3 - a, 0, 9),
    "secant": lambda a: newton(lambda x, a: x**3 - a, 2, args=(a,)),
    "halley": lambda a: newton(lambda x: x**3 - a, 2, lambda x: 3 * x**2, fprime2=lambda x: 6 * x),
    "del2": lambda a: fixed_point(lambda x: np.sqrt(a / x), 2),
    "root": lambda a: root(lambda x: [x[0] * x[1] - a, x[0] ** 2 - x[1]], [1, 1]).x[0],
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_three_derivatives_of_each_example(name):
    def derivatives(a):
        first = fastad.grad(CUBE_ROOTS[name])
        second = func.jacfwd(first)
        return CUBE_ROOTS[name](a), first(a), second(a), fastad.grad(second)(a)

    def expected(a):
        return [a ** (1 / 3 - n) * c for n, c in enumerate([1, 1 / 3, -2 / 9, 10 / 27])]

    compiled = fastad.compile(func.vmap(derivatives))
    for a in np.array([[0.5, 8, 30], [2, 3, 100]]):
        assert_allclose(compiled(a), expected(a), 1e-7)
    assert compiled.recordings == 1
    assert_allclose(derivatives(5.0), expected(5), 1e-7)


@pytest.mark.parametrize("name", CUBE_ROOTS)
@pytest.mark.parametrize("wrap", [lambda f: f, fastad.compile])
def test_backward_reaches_a_captured_tensor(name, wrap):
    a = fastad.tensor([1.0, 8.0], dtype=fastad.float64, requires_grad=True)
    function = wrap(lambda: sum(CUBE_ROOTS[name](each) for each in a))
    (slopes,) = fastad.autograd.grad(function(), a, create_graph=True)
    slopes.sum().backward()
    assert_allclose([slopes.detach(), a.grad], [[1 / 3, 1 / 12], [-2 / 9, -1 / 144]], 1e-7)


def test_a_gradient_around_vmap_and_around_scan():
    def total(scale, xs):
        mapped = func.vmap(lambda x: CUBE_ROOTS["root"](scale * x))(xs)
        _, scanned = fastad.scan(lambda _, x: (None, CUBE_ROOTS["brentq"](scale * x)), None, xs)
        return np.sum(mapped + scanned)

    compiled, xs = fastad.compile(func.hessian(total)), np.array([1.0, 8, 27])
    assert_allclose([compiled(1.0, xs), compiled(8.0, xs)], [-8 / 3, -1 / 12], 1e-7)
    assert compiled.recordings == 1 and "unrolled" not in compiled.explain()


def test_a_root_within_a_root_in_native_code():
    compiled = fastad.compile(
        fastad.grad(lambda a: brentq(lambda x: CUBE_ROOTS["root"](x) - a, 1, 99))
    )
    native = compiled.native(2.0)
    assert_allclose(numba.njit(lambda a: native(a))(3.0), 27, 1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: np.exp(x) - a,
        lambda x, a: (x - a) ** 3,
        lambda x, a: np.arctan(99 * (x - a)),
        lambda x, a: np.sin(3 * x) + (x - a) / 2,
        lambda x, a: (x + 3) * a,
    ],
)
def test_brentq_takes_scipys_steps(function):
    def found(a):
        return brentq(function, -3, 4, a, maxiter=500, full_output=True)[1]

    ours, theirs = fastad.compile(found)(1.3), found(1.3)
    assert_allclose(ours.root, theirs.root, atol=4e-12)
    assert ours.flag == theirs.flag and ours.function_calls <= theirs.function_calls + 1


def helical_valley(x):
    turns = np.arctan2(x[1], x[0]) / (2 * np.pi)
    return [10 * (x[2] - 10 * turns), 10 * (np.hypot(x[0], x[1]) - 1), x[2]]


@pytest.mark.parametrize(
    ("function", "start"),
    [
        (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),
        (lambda x: [1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001], [0, 1]),
        (helical_valley, [-1, 0.1, 0]),
        (lambda x: [x[0] ** 2 + x[1] - 2, x[0] ** 2 - x[1] + x[0] * x[1] - 1], [0, 0]),
        (lambda x: np.arctan(x), [20]),
        (lambda x: np.log(x) - 1, [50]),
        (lambda x: x - 3, [3]),
    ],
)
def test_root_solves_hard_systems(function, start):
    found = fastad.compile(lambda x0: root(function, x0))(np.array(start, float))
    assert found.success and found["status"] == 1 and "converged" in found.message
    assert_allclose([found.fun, function(found.x)], 0, atol=1e-10)


@pytest.mark.parametrize("coupling", [0.0, 0.2])
def test_a_long_vector_may_be_elementwise_or_not(coupling):
    data = np.linspace(1, 2, 40)

    def total(c):
        return np.sum(
            fixed_point(lambda x: data + c * x[::-1], data, method="iteration", xtol=1e-12)
        )

    assert_allclose(func.hessian(total)(coupling), 2 * data.sum() / (1 - coupling) ** 3, 1e-9)


def test_newton_solves_each_element():
    def total(a):
        return np.sum(newton(lambda x: x**2 - a, np.ones(len(a))))

    a = np.linspace(1, 50, 100_000)
    assert_allclose(fastad.compile(fastad.grad(total))(a), 0.5 / np.sqrt(a), 1e-7)


def test_a_failure_of_root_has_no_gradient():
    def found(a):
        result = root(lambda x: x**2 - a, 1)
        return result.x[0], result

    compiled = fastad.compile(fastad.grad(found, has_aux=True))
    assert_allclose(compiled(4.0)[0], 0.25)
    slope, result = compiled(-1.0)
    assert np.isnan(slope) and not result.success and "progress" in result.message
    assert compiled.recordings == 1


@pytest.mark.parametrize("end", [3, 1e9])
def test_a_jump_across_zero_has_no_gradient(end):
    jump = fastad.grad(lambda a: brentq(lambda x: np.where(x < a, -1, 1) + x * a / 9, 0, end))
    assert np.isnan(fastad.compile(jump)(1.0))


@pytest.mark.parametrize(
    ("function", "value", "slope"),
    [
        (lambda x: np.exp(x.astype(np.float32)), 1.0001, 1.0001),
        (lambda x: np.tanh(x.astype(np.float32)), 0.999, 1 - 0.999**2),
        (lambda x: x + 1e10 - 1e10, 0.1234567, 1),
    ],
)
def test_rounding_is_no_jump(function, value, slope):
    def inverse(value):
        return brentq(lambda x, value: function(x) - value, -30, 30, (value,))

    assert_allclose(fastad.compile(fastad.grad(inverse))(np.array(value)), 1 / slope, 1e-4)


@pytest.mark.parametrize(
    ("find", "error", "message"),
    [
        (lambda a: brentq(lambda x: x**2 - a, 0, 3), ValueError, "different signs"),
        (lambda a: brentq(lambda x: x - np.sqrt(a), 0, 3), ValueError, "NaN"),
        (lambda a: brentq(lambda x: (x - a) ** 3, -2, 4, maxiter=2), RuntimeError, "converge"),
        (lambda a: newton(lambda x: x**2 - a, 3.0, lambda x: 2 * x), RuntimeError, "converge"),
        (lambda a: fixed_point(lambda x: x + x**2 - a, 0.9), RuntimeError, "converge"),
    ],
)
def test_a_replay_raises_as_scipy_does(find, error, message):
    compiled = fastad.compile(find)
    assert_allclose(compiled(1.0), find(1.0))
    for function in find, compiled:
        with pytest.raises(error, match=message), np.errstate(invalid="ignore"):
            function(-1.0)


def test_newton_warns_of_elements_that_fail():
    def roots(a):
        return newton(lambda x: x**2 - a, np.full(2, 3.0), lambda x: 2 * x, full_output=True)

    with pytest.warns(RuntimeWarning, match="some"):
        found = fastad.compile(roots)(np.array([4.0, -1]))
    assert found.root[0] == 2 and found.converged.tolist() == [True, False]


def test_other_names_and_plain_calls_are_scipys():
    assert fastad.scipy.optimize.minimize is scipy.optimize.minimize
    assert type(root(np.sin, 3, method="broyden1")) is scipy.optimize.OptimizeResult
    with pytest.raises(NotImplementedError, match="broyden1"):
        fastad.grad(lambda a: root(lambda x, a: x - a, 3, (a,), "broyden1").x)(1.0)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: newton(lambda x: np.exp(x) - a, -4),
        lambda a: fixed_point(lambda x: a * np.exp(x), 5),
    ],
)
def test_no_gradient_where_scipy_mistakes_small_steps_for_a_root(solve):
    value, slope = fastad.value_and_grad(solve)(2.0)
    assert_allclose(value, solve(2.0))
    assert np.isnan(slope)


def test_a_large_unknown_does_not_hide_a_small_one():
    def solve(a):
        return root(lambda x: [x[0] - 1e9, np.exp(x[1]) - a], [1e9, 3]).x[1]

    assert_allclose(fastad.value_and_grad(solve)(2.0), [np.log(2), 0.5], 1e-9)


def test_a_pattern_that_changes_when_equations_couple_warns():
    def settled(a):
        return fixed_point(lambda x: a * np.roll(x, 1) + 1, np.ones(33), method="iteration")

    jacobian = fastad.compile(func.sparse_jacobian(settled))
    assert jacobian(np.zeros(33)).nnz == 33
    with pytest.warns(UserWarning, match="pattern differs"):
        assert jacobian(np.full(33, 0.5)).nnz == 33 * 33
