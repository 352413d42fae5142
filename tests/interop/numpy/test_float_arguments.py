"""Arithmetic on float arguments gives Python's number, or warns where Python has none."""

import itertools
import operator

import numba
import numpy as np
import pytest

import fastad

VALUES = 3.0, 0.0, -0.0, -4.0, 0.5, -0.5, -1.0
OPERATORS = operator.truediv, operator.floordiv, operator.mod, operator.pow

pytestmark = pytest.mark.filterwarnings("error")


def assert_as_in_python(f, transformed, *args):
    try:
        expected = f(*args)
    except ZeroDivisionError:
        cause = "ZeroDivisionError"
    else:
        cause = "complex number" if isinstance(expected, complex) else None
    if cause:
        with pytest.warns(RuntimeWarning, match=cause) as caught:
            transformed(*args)
        assert [each.filename for each in caught] == [__file__]
    else:
        assert transformed(*args) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize("operate", OPERATORS)
def test_two_arguments(operate):
    def f(a, b):
        return operate(a, b)

    compiled = fastad.compile(f)
    for a, b in itertools.product(VALUES, VALUES):
        assert_as_in_python(f, compiled, a, b)
        assert_as_in_python(f, lambda a, b: fastad.value_and_grad(f)(a, b)[0], a, b)
    assert compiled.recordings == (3 if operate is operator.pow else 2)


@pytest.mark.parametrize("operate", OPERATORS)
@pytest.mark.parametrize("number", [2, 0, -1, 0.5, -1.5])
def test_an_argument_and_a_constant(operate, number):
    for f in lambda a: operate(a, number), lambda a: operate(number, a):
        compiled = fastad.compile(f)
        for a in VALUES:
            assert_as_in_python(f, compiled, a)


def test_what_cannot_fail_has_no_guard():
    compiled = fastad.compile(lambda a: a**2 / 3 + 2**a + a % 2.5 + a // 2)
    compiled(1.0)
    assert "guard" not in str(compiled._tapes[0].tape)


def test_numpys_floats_keep_numpys_meaning():
    compiled = fastad.compile(lambda a, b: (a / b, a**0.5))
    np.testing.assert_equal(compiled(np.float64(-4), np.float64(0)), (-np.inf, np.nan))


def test_complex_powers_need_no_warning():
    assert fastad.compile(lambda a: (a + 0j) ** 0.5)(-4.0) == pytest.approx(2j)


@pytest.mark.parametrize("values", [(0.0, 2.0, 0.0), (2.0, 0.0, 4.0)])
def test_a_branch_that_is_not_taken_is_quiet(values):
    def inverse(a):
        return fastad.cond(a != 0, lambda: 1 / a, lambda: 0 * a)

    compiled = fastad.compile(fastad.value_and_grad(inverse))
    for a in values:
        assert compiled(a) == ((1 / a, -1 / a**2) if a else (0, 0))
    assert compiled.recordings == 1


def test_a_branch_that_was_recorded_untaken_still_warns():
    compiled = fastad.compile(lambda a, b: fastad.cond(a > 0, lambda: a / b, lambda: a))
    assert compiled(-1.0, 0.0) == -1 and compiled(1.0, 2.0) == 0.5 and compiled.recordings == 1
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert compiled(1.0, 0.0) == np.inf


def test_a_late_step_of_a_loop_warns():
    def harmonic(start):
        def step(carry, _):
            return (carry[0] - 1, carry[1] + 1 / carry[0]), None

        return fastad.scan(step, (start, 0.0), length=5)[0][1]

    compiled = fastad.compile(harmonic)
    for start in 5.0, 7.5, 3.0, 6.0:
        assert_as_in_python(lambda a: sum(1 / (a - i) for i in range(5)), compiled, start)


def test_native_code_cannot_warn_and_goes_on():
    native = fastad.compile(lambda a, b: a / b).native(1.0, 2.0)
    divide = numba.njit(lambda a, b: native(a, b))
    assert (divide(3.0, 2.0), divide(1.0, 0.0)) == (1.5, np.inf)
