"""A value that has no effect on the result puts no NaN in its derivatives."""

import math

import numpy as np
import pytest
from scipy import special

import fastad
from fastad import func, grad, linalg

TIMES = np.array([0.0, 1.0, 2.5])
GAPPY = np.array([math.nan, 1.0, 3.0])
SEEN = ~np.isnan(GAPPY)
POINT = np.array([0.9, 0.6])


def overwritten(values, index):
    values[index] = 1.0
    return values


def filled(p):
    values = np.zeros_like(p, shape=3)
    for i, datum in enumerate(GAPPY):
        values[i] = (p[0] - datum) ** 2 * p[1]
    values[0] = p[0]
    return values


def shifted_root(p):
    """Its first element is zero, but not as a product."""
    return np.sqrt(p[0] * p[1] + TIMES - p[0] * p[1] + TIMES * p[0])


MODELS = {
    "mask": lambda p: ((p[0] * p[1] - GAPPY) ** 2)[SEEN],
    "positions": lambda p: np.exp(p[0] * GAPPY + p[1])[[2, 1, 2]],
    "slice": lambda p: (p[0] * GAPPY / p[1])[1:],
    "overwrite": lambda p: overwritten(p[0] * GAPPY * p[1], 0),
    "overwrite by positions": lambda p: overwritten(p[0] * GAPPY * p[1], [0]),
    "overwrite of a filled array": filled,
    "root, then positions": lambda p: np.cos(shifted_root(p))[[1, 2]],
    "root, then overwrite": lambda p: overwritten(shifted_root(p) * p[1], 0),
    "root, then maximum": lambda p: np.maximum(shifted_root(p), 0.1),
    "root, then max": lambda p: shifted_root(p).max(),
    "root, then zero weight": lambda p: shifted_root(p) * TIMES,
    "root": lambda p: np.sqrt(2 * TIMES * p[0] / p[1]),
    "root of a number": lambda p: sum(np.sqrt(p[0] * t * p[1]) for t in (0.0, 2.0)),
    "root of a sum": lambda p: np.sqrt((p * TIMES[:, None] ** 2).sum(1)),
    "root of a product": lambda p: np.sqrt(np.outer(TIMES, [1, 2]) @ p),
    "root of a running sum": lambda p: np.sqrt(np.cumsum(p[0] * TIMES)) * p[1],
    "root of a stack": lambda p: np.sqrt(np.stack([p[0] * TIMES, p[1] + TIMES])),
    "root of a rise": lambda p: np.sqrt(p[1] * (1 - np.exp(-p[0] * TIMES))),
    "root of a power": lambda p: np.sqrt(p[1] * TIMES ** p[0]),
    "entropy": lambda p: special.entr(p[0] * TIMES) * p[1],
    "arccos": lambda p: np.arccos(np.cos(p[0] * TIMES)) * p[1],
    "rising dose": lambda p: 1 / (1 + (TIMES / p[0]) ** p[1]),
    "falling dose": lambda p: 1 / (1 + (p[0] / TIMES) ** p[1]),
    "dose in logarithms": lambda p: 1 / (1 + np.exp(-p[1] * np.log(TIMES / p[0]))),
    "activation energy": lambda p: p[1] * np.exp(-p[0] / TIMES),
    "diffusion": lambda p: np.tanh(p[1] / np.sqrt(4 * p[0] * TIMES)),
}


def differences(f, x, h):
    return np.stack([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))], -1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_those_of_finite_differences(name):
    def total(p):
        return np.sum(MODELS[name](p))

    def derivatives(p):
        return (
            grad(total)(p),
            func.jacfwd(total)(p),
            func.hessian(total)(p),
            func.jacrev(grad(total))(p),
        )

    slope = differences(total, POINT, 1e-6)
    curvature = differences(lambda p: differences(total, p, 1e-4), POINT, 1e-4)
    compiled = fastad.compile(derivatives, strict=True)
    compiled(POINT * 1.1)
    for found in derivatives(POINT), compiled(POINT):
        for ours, theirs in zip(found, (slope, slope, curvature, curvature), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, equal_nan=False)
    assert compiled.recordings == 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.cos(np.sqrt(x))[[0]],
        lambda x: np.sqrt(x)[0] ** 2,
        lambda x: np.sqrt(x)[[1]] + np.cos(np.sqrt(x)).sum(),
        lambda x: overwritten(np.sqrt(x), 1) ** 2,
        lambda x: np.sqrt(x) ** 2 * np.array([2.0, 0.0]),
        lambda x: np.sqrt(x * np.array([2.0, 0.0])) ** 2,
    ],
)
def test_a_zero_that_is_no_dropped_value_does_not_hide_an_infinite_slope(f):
    slope = grad(lambda x: f(x).sum())(np.array([0.0, 1.0]))
    assert np.isnan(slope[0])
    assert np.isfinite(slope[1])


def test_a_datum_that_is_differentiated_holds_nothing():
    mixed = grad(grad(lambda rate, t: fastad.asin(rate * t)), 1)
    assert mixed(2.0, 0.0) == 1


def test_each_example_has_its_own_zeros():
    slopes = fastad.vmap(grad(lambda rate, t: (rate * t).sqrt()), (None, 0))
    np.testing.assert_allclose(slopes(np.array(4.0), TIMES), np.sqrt(TIMES) / 4)


def growth(rate, times, floor=0.0):
    """Sixty roots and poles, each of which a zero time holds, through all the steps before it."""
    size = 0.0
    for t in times:
        size = size + (rate * t + size).sqrt() + (-1 / (rate * t + floor)).exp()
    return size.sum()


@pytest.mark.parametrize(("dtype", "floor"), [("float64", 0.0), ("float32", 1e-30)])
@pytest.mark.parametrize("transform", [grad, func.jacfwd])
def test_a_long_simulation_is_protected_from_when_it_meets_a_zero(transform, dtype, floor):
    rng, rate = np.random.default_rng(0), fastad.tensor(1.5, dtype=dtype)
    compiled = fastad.compile(slope := transform(growth), strict=True)
    for zeros, recordings in (0, 1), (0, 1), (1, 2), (7, 2), (30, 2), (0, 2):
        times = fastad.tensor(rng.uniform(0.5, 1, (30, 2)))
        times[:zeros, 0] = 0
        high, low = (growth(rate.double() + h, times, floor).item() for h in (1e-6, -1e-6))
        for each in slope, compiled:
            assert each(rate, times.to(dtype), floor).item() == pytest.approx(
                (high - low) / 2e-6, 1e-5
            )
        assert compiled.recordings == recordings


def test_a_long_simulation_that_meets_no_zero_pays_one_guard():
    times = fastad.ones(30, 2)
    tape = fastad.record(grad(lambda rate: growth(rate, times)), fastad.tensor(1.5))
    names = [tape.primitives[opcode] for opcode in tape.opcodes]
    assert names.count("guard") == 1 and "where" not in names


def test_a_value_may_be_dropped_outside_the_compiled_function():
    squares = fastad.compile(lambda p: (p - GAPPY) ** 2, strict=True)
    for _ in range(3):
        p = fastad.zeros(1, dtype="float64", requires_grad=True)
        squares(p)[SEEN].sum().backward()
        assert p.grad.item() == -8


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x[1:] ** 2 - x[:-1].exp()).sum(),
        lambda x: ((y := x.sin())[1:] * y[:-1]).sum(),
        lambda x: (x * TIMES).relu().tanh().sum(),
        lambda x: (np.eye(3) @ x).softmax(0).log().sum(),
    ],
)
def test_other_tapes_pay_nothing(f):
    tape = fastad.record(grad(f), fastad.ones(3, dtype="float64"))
    assert "zero_wins" not in {tape.primitives[opcode] for opcode in tape.opcodes}


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda a: linalg.cholesky_ex(a).L.diagonal(0, -2, -1).log().sum(-1), 0.25),
        (fastad.logdet, 0.5),
    ],
)
def test_a_matrix_that_is_dropped_has_a_zero_gradient(f, slope):
    matrices = fastad.tensor(np.stack([2 * np.eye(2), -np.ones((2, 2))]))
    compiled = fastad.compile(first := grad(lambda a: f(a)[0]), strict=True)
    for each in first, compiled, compiled:
        np.testing.assert_allclose(each(matrices), [slope * np.eye(2), np.zeros((2, 2))])


@pytest.mark.parametrize("factorise", [linalg.qr, linalg.lu])
def test_the_factors_of_a_singular_matrix_may_be_dropped(factorise):
    matrices = fastad.tensor(np.array([[[2.0, 1], [1, 3]], [[0, 0], [0, 0]]]))
    alone = grad(lambda a: factorise(a)[-1].sum())(matrices[0])
    compiled = fastad.compile(first := grad(lambda a: factorise(a)[-1][0].sum()), strict=True)
    for each in first, compiled, compiled:
        np.testing.assert_allclose(each(matrices), [alone, np.zeros((2, 2))])


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0])
def test_the_derivatives_of_a_power_commute(exponent):
    def power(x, y):
        return x**y

    log = math.log(3)
    mixed = 3 ** (exponent - 1) * (1 + exponent * log)
    third = 3 ** (exponent - 2) * (2 * exponent - 1 + exponent * (exponent - 1) * log)
    for f in grad(grad(power), 1), grad(grad(power, 1)):
        assert f(3.0, exponent) == pytest.approx(mixed)
        assert grad(f)(3.0, exponent) == pytest.approx(third)
    assert grad(grad(grad(power)), 1)(3.0, exponent) == pytest.approx(third)
